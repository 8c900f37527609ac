-- Who will not order in the next 30 days? From raw tables to scores, with no feature engineering.

-- A made-up shop: each customer orders at a pace of their own, and some slow down and then stop.
CREATE TABLE customers AS
SELECT value AS customer_id, 20 + value * 37 % 50 AS age, ['basic', 'plus'][1 + value % 2] AS plan
FROM generate_series(1, 150);

CREATE TABLE orders AS
SELECT customer_id * 1000 + day AS order_id, customer_id, DATE '2024-01-01' + CAST(day AS INT) AS placed,
       10.0 + day * customer_id % 90 AS amount
FROM (SELECT customer_id, value AS day, 100 + customer_id * 53 % 600 AS last_day FROM customers, generate_series(0, 365))
WHERE day < last_day
  AND (day * day * 31 + day * customer_id * 17 + customer_id * 101) % 997 % 100
      < CASE WHEN day > last_day - 30 THEN 4 ELSE 8 + customer_id % 12 END;

-- Declare the keys and event times once.
SELECT * FROM tabpfn_relate('customers', primary_key => 'customer_id');
SELECT * FROM tabpfn_relate('orders', primary_key => 'order_id', time => 'placed',
                            foreign_keys => {'customer_id': 'customers'});

-- 1. What each active customer did next, every 30 days. The rows at the end of the data have no label yet.
CREATE TABLE lapses AS
SELECT * FROM tabpfn_labels(entity => 'customers', events => 'orders', label => 'count(*) = 0',
                            horizon => INTERVAL '30 days');

-- 2. Fit. Each row gets features from strictly before its own time.
SELECT model, rows, features, notes FROM tabpfn_fit('churn', lapses, target => 'label', entity => 'customers');

-- 3. Score the customers as they are now.
SELECT key AS customer_id, round(probability, 3) AS risk
FROM tabpfn_predict('churn', (SELECT key, time FROM lapses WHERE label IS NULL))
ORDER BY probability DESC LIMIT 5;

-- The features are ordinary columns, named as their recipes.
SELECT key, time, "count(orders, 30d)", "days_since(max(orders.placed))", "last(orders.amount)"
FROM tabpfn_flatten(lapses, entity => 'customers')
WHERE key = 1 ORDER BY time LIMIT 5;
