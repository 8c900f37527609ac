-- How the files of format version 1 were made, after tables.sql. Never make them again: they stand for
-- the models that users hold. A new version adds files of its own.
SET tabpfn.estimators = 2;
SET tabpfn.precision = 'i16';
CREATE MODEL builtin OPTIONS (target = 'flag', exclude = ['amount'], tune = 'f1', balance = true) AS SELECT * FROM mixed;
CREATE MODEL constant OPTIONS (target = 'y') AS SELECT x, 2.5 AS y FROM mixed;
SELECT * FROM tabpfn_distill('mlp', 'builtin', kind => 'mlp', rows => 500);
SET tabpfn.precision = 'bf16';
CREATE MODEL regressor OPTIONS (target = 'amount', estimators = 4, weights = 'engine/fixtures/weights/v3-regressor.safetensors')
AS SELECT id, x, few, colour, amount FROM mixed;
SELECT * FROM tabpfn_distill('trees', 'regressor', kind => 'trees', rows => 500);
SET tabpfn.precision = 'f32';
SET tabpfn.weights = 'engine/fixtures/weights/v3.5.safetensors';
CREATE MODEL int8 OPTIONS (target = 'colour', cache = 'int8') AS SELECT id, x, few, colour FROM mixed;
SELECT * FROM tabpfn_relate('shops', primary_key => 'id');
SELECT * FROM tabpfn_relate('sales', time => 'day', foreign_keys => {'shop': 'shops'});
CREATE MODEL related OPTIONS (target = 'label', entity = 'shops', key = 'shop', estimators = 1, depth = 3) AS
SELECT key AS shop, time, label
FROM tabpfn_labels(entity => 'shops', events => 'sales', label => 'sum(amount)', horizon => INTERVAL '20 days');

SELECT * FROM tabpfn_save('builtin', 'tests/sql/saved/1-builtin.safetensors');
SELECT * FROM tabpfn_save('constant', 'tests/sql/saved/1-constant.safetensors');
SELECT * FROM tabpfn_save('mlp', 'tests/sql/saved/1-mlp.safetensors');
SELECT * FROM tabpfn_save('regressor', 'tests/sql/saved/1-regressor.safetensors');
SELECT * FROM tabpfn_save('trees', 'tests/sql/saved/1-trees.safetensors');
SELECT * FROM tabpfn_save('int8', 'tests/sql/saved/1-int8.safetensors');
SELECT * FROM tabpfn_save('related', 'tests/sql/saved/1-related.safetensors');
