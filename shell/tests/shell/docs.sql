SET tabpfn.estimators = 2;

CREATE TABLE customers AS
SELECT value AS id, value AS customer_id, 20 + value * 7 % 50 AS age, value * 7 % 50 < 20 AS churned
FROM generate_series(1, 60);
CREATE VIEW prospects AS SELECT * EXCLUDE (churned) FROM customers;
CREATE VIEW last_month AS SELECT age + 1 AS age, churned FROM customers WHERE id < 30;
CREATE VIEW campaign AS SELECT age, id % 2 = 0 AS mailed, id % 3 = 0 AS visited FROM customers;
CREATE VIEW patients AS SELECT age, nullif(age + 40, 67) AS weight, CASE WHEN id > 5 THEN churned END AS smoker FROM customers;
CREATE VIEW tickets AS
SELECT concat('order ', id, CASE WHEN churned THEN ' was billed twice on my card' ELSE ' has still not arrived' END) AS message,
       CASE WHEN churned THEN 'billing' ELSE 'shipping' END AS team
FROM customers;
CREATE TABLE orders AS
SELECT value AS order_id, value * value % 59 + 1 AS customer_id, CAST(CAST(19700 + value AS INT) AS DATE) AS placed
FROM generate_series(1, 150);

CREATE TABLE plans AS
SELECT value % 2 AS shop, CAST(CAST(19700 + value / 2 AS INT) AS DATE) AS day, 5 + value % 3 AS price, value % 11 = 0 AS holiday
FROM generate_series(0, 87);
CREATE TABLE sales AS SELECT *, 40 - 3 * price AS units FROM plans WHERE day < DATE '2024-01-08' AND shop = 0;

CREATE TABLE fitted AS SELECT * FROM tabpfn_fit('churn', customers, target => 'churned');
SELECT * FROM tabpfn_save('churn', 'buckets/bucket/churn.safetensors');
COPY prospects TO 'prospects.csv';
COPY prospects TO 'prospects.parquet';
COPY sales TO 'sales.parquet';
COPY sales TO 'exports/2024-01.csv';
COPY sales TO 'buckets/shop/sales/all.parquet';
COPY (SELECT id AS patient, age AS gene, churned AS kind FROM customers) TO 'genes.parquet';
