-- Predict a number, with an 80% interval.
CREATE VIEW penguins AS SELECT * FROM 'sql/penguins.csv';

CREATE MODEL mass OPTIONS (target = 'body_mass_g') AS
SELECT * EXCLUDE (year) FROM penguins WHERE year < 2009;

CREATE TABLE scored AS
SELECT * FROM tabpfn_predict('mass', penguins, quantiles => [0.1, 0.9])
WHERE year = 2009 AND body_mass_g IS NOT NULL;

SELECT species, sex, body_mass_g, round(q10) AS low, round(prediction) AS expected, round(q90) AS high
FROM scored LIMIT 5;

SELECT round(avg(abs(prediction - body_mass_g))) AS mean_error_g,
       round(avg(CAST(body_mass_g BETWEEN q10 AND q90 AS INT)), 2) AS share_in_interval
FROM scored;
