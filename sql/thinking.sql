-- Spend more time on a fit, for a lower error.
CREATE TABLE penguins AS SELECT * FROM 'sql/penguins.csv' WHERE sex <> 'NA';
CREATE VIEW earlier AS SELECT * EXCLUDE (year) FROM penguins WHERE year = 2007;
CREATE VIEW later AS SELECT * FROM penguins WHERE year > 2007;

CREATE MODEL plain OPTIONS (target = 'sex') AS SELECT * FROM earlier;

-- The fit tries views of the table on rows that it holds out. The notes name those that the members got.
SELECT estimators, seconds, notes FROM tabpfn_fit('thoughtful', earlier, target => 'sex', thinking => 'low');

-- It is a model like any other. Whether the time was well spent shows on rows that neither has seen.
SELECT plain.metric, plain.value AS plain, thoughtful.value AS thoughtful
FROM tabpfn_evaluate('plain', later) AS plain
JOIN tabpfn_evaluate('thoughtful', later) AS thoughtful USING (metric)
WHERE plain.metric IN ('log_loss', 'roc_auc')
ORDER BY 1;
