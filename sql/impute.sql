-- Fill the gaps in a table from its other columns.

-- The file writes a missing sex as NA, which among words is just another word.
CREATE TABLE penguins AS
SELECT row_number() OVER () AS id, * REPLACE (nullif(sex, 'NA') AS sex) FROM 'sql/penguins.csv';

SET tabpfn.estimators = 2;
CREATE TABLE filled AS SELECT * FROM tabpfn_impute(penguins);

SELECT count(*) AS birds, count(penguins.sex) AS sexed_before, count(filled.sex) AS sexed_after
FROM penguins JOIN filled USING (id);

-- To see how far to trust it, hide some known values and compare. `columns` picks what is filled.
CREATE VIEW hidden AS SELECT * REPLACE (CASE WHEN id % 5 > 0 THEN body_mass_g END AS body_mass_g) FROM penguins;

SELECT round(avg(abs(guess.body_mass_g - penguins.body_mass_g))) AS grams_off,
       round(avg(abs((SELECT avg(body_mass_g) FROM hidden) - penguins.body_mass_g))) AS grams_off_by_the_mean
FROM tabpfn_impute(hidden, columns => ['body_mass_g']) AS guess JOIN penguins USING (id)
WHERE guess.id % 5 = 0;
