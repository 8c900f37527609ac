-- Probabilities of a yes-or-no label, and of every class.
CREATE VIEW penguins AS SELECT * FROM 'sql/penguins.csv';

-- The file writes an unknown sex as NA. In a text column that is a value, so make it NULL:
-- rows without a label are left out of the fit.
CREATE VIEW birds AS SELECT * REPLACE (nullif(sex, 'NA') AS sex) FROM penguins;
SELECT rows, notes FROM tabpfn_fit('sex', birds, target => 'sex', positive => 'female');

SELECT species, body_mass_g, prediction, round(probability, 2) AS probability_female
FROM tabpfn_predict('sex', birds)
WHERE sex IS NULL;

-- One call fits and predicts, and keeps no model.
SELECT bill_length_mm, prediction, round(probabilities['Chinstrap'], 2) AS chinstrap
FROM tabpfn_predict(
    (SELECT species, bill_length_mm FROM penguins),
    (SELECT * FROM (VALUES (36), (44), (52)) AS new(bill_length_mm)),
    target => 'species', probabilities => true
);
