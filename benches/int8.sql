-- The size, speed and error of an int8 cache. Set tabpfn.weights first.
SET tabpfn.estimators = 1;
CREATE TABLE t AS SELECT row_number() OVER () AS id, * FROM tabpfn_synthetic(rows => 5000, features => 20, classes => 2);
CREATE TABLE train AS SELECT * FROM t WHERE id <= 4000;
CREATE TABLE test AS SELECT * FROM t WHERE id > 4000;

SELECT cache_bytes FROM tabpfn_fit('usual', train, target => 'target');
SELECT cache_bytes FROM tabpfn_fit('small', train, target => 'target', cache => 'int8');
CREATE TABLE usual AS SELECT * FROM tabpfn_predict('usual', test);
CREATE TABLE small AS SELECT * FROM tabpfn_predict('small', test);
SELECT probability FROM tabpfn_predict('usual', test) LIMIT 1;
SELECT probability FROM tabpfn_predict('small', test) LIMIT 1;
SELECT max(abs(usual.probability - small.probability)) AS largest_change FROM usual JOIN small USING (id);
