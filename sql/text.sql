-- Free text as a feature: which team should get a support ticket?

-- Made-up tickets. No two are worded alike.
CREATE TABLE tickets AS
SELECT id, ['basic', 'plus'][1 + id % 2] AS plan, ['billing', 'delivery', 'accounts'][1 + kind] AS team,
       concat(['Hello, ', 'Hi there. ', 'Urgent: ', '', 'Dear team, '][1 + id % 5],
              ['I was charged twice', 'the invoice has the wrong amount', 'my refund has not been paid', 'the payment failed',
               'my parcel has not arrived', 'the courier left the box in the rain', 'tracking shows no movement', 'it was shipped to my old address',
               'I cannot log in', 'the password reset link has expired', 'my account is locked', 'the sign-in code never comes'][1 + 4 * kind + id / 3 % 4],
              ['. Please help', ', again', '. What now?', '. Thanks', ' since Monday', '!', '. Can you look?'][1 + id % 7],
              ' (ref ', 1000 + id, ')') AS message
FROM (SELECT value AS id, value % 3 AS kind FROM generate_series(1, 240));

-- To add a pretrained sentence encoder, which also knows words that these tickets lack (a download of 90 MB):
-- SET tabpfn.text_encoder = 'sentence-transformers/all-MiniLM-L6-v2';

-- Columns of prose are recognised, so there is nothing to declare.
SELECT model, features, notes FROM tabpfn_fit('routing', tickets, target => 'team');
SELECT name, read_as, detail FROM tabpfn_columns('routing') WHERE role = 'feature';

-- New wordings, with a slip of the pen.
CREATE TABLE inbox (plan TEXT, message TEXT) AS VALUES
    ('plus', 'Why were two payments charged to my card?'),
    ('basic', 'The parcell never arrived'),
    ('basic', 'Locked out after a password reset');

SELECT message, prediction, round(confidence, 2) AS confidence FROM tabpfn_predict('routing', inbox);

-- A text counts as one feature.
SELECT feature, round(importance, 2) AS importance FROM tabpfn_importance('routing', tickets);
