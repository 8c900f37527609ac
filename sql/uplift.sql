-- Whom should we send a coupon? Those whose spending it changes, who need not be those who spend most.

-- A made-up trial. Half of the customers got a coupon. It adds 15 for those who have been away for over 30 days.
CREATE TABLE trial AS
SELECT *, 10.0 + visits * 3 + CASE WHEN arm = 'coupon' AND days_away > 30 THEN 15 ELSE 0 END + id * 7 % 11 AS spent
FROM (SELECT value AS id, value * 37 % 61 AS days_away, value * 53 % 13 AS visits, ['coupon', 'none'][1 + value % 2] AS arm
      FROM generate_series(1, 400));

CREATE TABLE customers (name TEXT, days_away INT, visits INT) AS VALUES ('Ada', 5, 12), ('Ben', 50, 2), ('Cy', 45, 9);

-- `treated` says which arm is which. True and false, 1 and 0, or yes and no would not need it.
SELECT name, round(effect, 1) AS effect
FROM tabpfn_uplift(trial, customers, target => 'spent', treatment => 'arm', treated => 'coupon')
ORDER BY effect DESC;

-- Is the ranking better than chance, which scores 0? Compare the learners, 't', 's' and 'x', in the same way.
SELECT * FROM tabpfn_evaluate(trial, target => 'spent', treatment => 'arm', treated => 'coupon', learner => 't',
                              folds => 3, estimators => 2);
