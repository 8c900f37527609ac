//! Related tables through SQL.

crate::slt::files!(
    relational_declarations,
    relational_flatten,
    relational_keys,
    relational_labels,
    relational_leaks
);
