-- Measure a model, tune it, and ask why it answers as it does.
CREATE TABLE penguins AS SELECT row_number() OVER () AS id, * FROM 'sql/penguins.csv' WHERE sex <> 'NA';

-- By folds, beside a baseline that always gives the same answer.
SELECT * FROM tabpfn_evaluate(penguins, target => 'sex', folds => 3, estimators => 2);

-- A threshold for F1, chosen on out-of-fold predictions, and then measured on a later year.
CREATE MODEL sex OPTIONS (target = 'sex', exclude = ['year'], tune = 'f1', estimators = 2) AS
SELECT * FROM penguins WHERE year < 2009;
CREATE VIEW later AS SELECT * FROM penguins WHERE year = 2009;
SELECT * FROM tabpfn_evaluate('sex', later);

SELECT * FROM tabpfn_importance('sex', later, trials => 50);

-- One bird: what moved its score from the baseline, and the birds that the model went by.
CREATE VIEW bird AS SELECT * FROM later ORDER BY id LIMIT 1;
SELECT feature, attribution, baseline, score FROM tabpfn_explain('sex', bird) ORDER BY abs(attribution) DESC;
SELECT neighbor['id'] AS id, neighbor['sex'] AS sex, weight FROM tabpfn_neighbors('sex', bird, k => 3);
