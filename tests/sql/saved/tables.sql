-- The tables that the saved models were fitted on. They have a column of every reading.
CREATE TABLE mixed AS
SELECT value AS id, value * 37 % 100 AS x, value % 3 AS few, ['red', 'green', 'blue', NULL][value % 4 + 1] AS colour,
       concat('w', value * 7 % 45) AS word, CASE WHEN value % 9 = 0 THEN 'NA' ELSE CAST(value * 3 % 50 AS TEXT) END AS spelt,
       concat(value % 28 + 1, '/', value % 12 + 1, '/2024') AS day, value * 37 % 100 + value % 4 * 10 > 60 AS flag,
       exp(value * 37 % 100 / 40.0) + value % 3 AS amount
FROM generate_series(1, 120);
CREATE TABLE shops AS SELECT value AS id, value % 2 AS size FROM generate_series(1, 10);
CREATE TABLE sales AS
SELECT id % 10 + 1 AS shop, DATE '2024-01-01' + CAST(id AS INT) AS day, colour, amount FROM mixed;
CREATE TABLE visits AS SELECT id, id AS shop, DATE '2024-04-30' AS time FROM shops
