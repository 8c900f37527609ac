//! Recognises columns that name rows and so say nothing about them.

const LAST_WORDS: [&str; 8] = ["id", "uuid", "guid", "key", "pk", "no", "nr", "number"];
const WHOLE_NAMES: [&str; 7] = ["", "index", "idx", "row", "rownum", "rownames", "unnamed0"];

/// Whether a column of unique whole numbers or texts is named like an identifier. `dense` says that
/// its numbers nearly run on, which tells `customerid` from `amountpaid`.
pub(crate) fn named_like_one(name: &str, dense: bool) -> bool {
    let mut spaced = String::new();
    for (previous, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        if previous.is_lowercase() && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
    }
    let words: Vec<_> =
        spaced.split(|letter: char| !letter.is_alphanumeric()).filter(|w| !w.is_empty()).collect();
    WHOLE_NAMES.contains(&words.concat().as_str())
        || words.first() == Some(&"id")
        || words.last().is_some_and(|last| {
            LAST_WORDS.contains(last) || (dense && last.len() > 5 && last.ends_with("id"))
        })
}
