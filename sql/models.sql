-- Settings, and how to list, inspect and free models.
SET tabpfn.estimators = 8;
SHOW tabpfn.weights;

CREATE OR REPLACE MODEL kind OPTIONS (target = 'species', categorical = ['year']) AS
SELECT row_number() OVER () AS bird_id, * FROM 'sql/penguins.csv';

SELECT * FROM tabpfn_columns('kind');
SHOW MODELS;

-- The filter and the limit run first, so only three rows are predicted.
EXPLAIN ANALYZE
SELECT prediction FROM tabpfn_predict('kind', (SELECT * FROM 'sql/penguins.csv')) WHERE island = 'Dream' LIMIT 3;

DROP MODEL kind;
