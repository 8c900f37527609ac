-- Learn penguin species from the 2007 and 2008 field seasons, then name those of 2009.
CREATE VIEW penguins AS SELECT * FROM 'sql/penguins.csv';

SELECT model, task, rows, features, classes, seconds
FROM tabpfn_fit('kind', (SELECT * FROM penguins WHERE year < 2009), target => 'species', exclude => ['year']);

-- The five birds that the model is least sure of.
SELECT island, bill_length_mm, body_mass_g, species, prediction, round(confidence, 2) AS confidence
FROM tabpfn_predict('kind', penguins)
WHERE year = 2009
ORDER BY confidence LIMIT 5;

SELECT count(*) AS birds, count(*) FILTER (WHERE prediction = species) AS correct
FROM tabpfn_predict('kind', penguins)
WHERE year = 2009;
