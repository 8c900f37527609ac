-- Forecast two weeks of sales for each shop, with and without the offers that are planned.
-- The sales are made up: a trend, a weekend peak, a lift from offers, and noise.
CREATE TABLE sales AS
SELECT shop, DATE '2024-01-01' + CAST(n AS INT) AS day, offer,
       round(size * (1 + n / 200.0 + CASE WHEN n % 7 >= 5 THEN 0.5 ELSE 0 END + CASE WHEN offer THEN 0.4 ELSE 0 END)
             + (n + size) * (n + size) * 53 % 13) AS units
FROM (SELECT value AS n, value * value * value * 37 % 101 < 25 AS offer FROM range(126)),
     (VALUES ('harbour', 80), ('station', 200)) AS shops(shop, size);

CREATE VIEW past AS SELECT * FROM sales WHERE day < '2024-04-22';
CREATE VIEW planned AS SELECT shop, day, offer FROM sales WHERE day >= '2024-04-22';

-- The step, the trend and the weekly season are found in the data.
CREATE TABLE plain AS
SELECT * FROM tabpfn_forecast(past, time => 'day', target => 'units', horizon => 14, series => ['shop']);

-- Columns that `future` shares with the data are covariates.
CREATE TABLE informed AS
SELECT * FROM tabpfn_forecast(past, time => 'day', target => 'units', horizon => 14, series => ['shop'], future => planned);

SELECT day, offer, units, round(q10) AS low, round(prediction) AS expected, round(q90) AS high
FROM informed JOIN sales USING (shop, day) WHERE sales.shop = 'station' ORDER BY day;

SELECT sales.shop, round(avg(abs(plain.prediction - units)), 1) AS mean_error,
       round(avg(abs(informed.prediction - units)), 1) AS mean_error_with_offers
FROM sales JOIN plain USING (shop, day) JOIN informed USING (shop, day) GROUP BY 1 ORDER BY 1;
