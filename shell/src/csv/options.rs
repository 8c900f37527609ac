//! What the user has said about a file. Whatever is `None` here is found from the file.

use std::collections::HashMap;

use datafusion::catalog::Session;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::config::{ConfigFileType, CsvOptions};
use encoding_rs::{Encoding, UTF_8};
use regex::Regex;

use super::cell::{DecimalMark, is_marker};

#[derive(Debug)]
pub struct Options {
    /// The options that DataFusion knows.
    pub standard: CsvOptions,
    /// Whether any option was given that DataFusion's writer would not honour.
    pub read_only: bool,
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    pub has_header: Option<bool>,
    pub skip_rows: Option<usize>,
    pub skip_total: Option<bool>,
    pub decimal: Option<DecimalMark>,
    pub encoding: &'static Encoding,
    pub trim: bool,
    nulls: Option<Regex>,
}

impl Options {
    pub fn parse(state: &dyn Session, given: &HashMap<String, String>) -> Result<Self> {
        let mut rest = given.clone();
        let boolean = |text: &str| text.to_lowercase().parse::<bool>().ok();
        let skip_rows = take(&mut rest, "skip_rows", "a number of lines", |text| text.parse().ok())?;
        let skip_total = take(&mut rest, "skip_total", "true or false", boolean)?;
        let trim = take(&mut rest, "trim", "true or false", boolean)?;
        let decimal = take(&mut rest, "decimal", "'.' or ','", |text| match text {
            "." => Some(DecimalMark::Point),
            "," => Some(DecimalMark::Comma),
            _ => None,
        })?;
        let encoding = take(&mut rest, "encoding", "a name such as 'windows-1252'", |text| {
            Encoding::for_label_no_replacement(text.as_bytes())
        })?;
        let unquoted = rest.get("format.quote").is_some_and(String::is_empty);
        if unquoted {
            rest.remove("format.quote");
        }
        if let Some(delimiter) = rest.get_mut("format.delimiter") {
            *delimiter = delimiter.replace(r"\t", "\t");
        }

        let mut table_options = state.default_table_options();
        table_options.set_config_format(ConfigFileType::CSV);
        table_options.alter_with_string_hash_map(&rest)?;
        let standard = table_options.csv;
        let special = [Some(standard.delimiter), Some(standard.quote), standard.escape, standard.terminator];
        if !special.iter().chain([&standard.comment]).flatten().all(u8::is_ascii) {
            return plan_err!(
                "a CSV delimiter, quote, escape, terminator or comment must be an ASCII character"
            );
        }
        let literal = standard.null_value.as_deref().map(|value| format!("^{}$", regex::escape(value)));
        let nulls = standard.null_regex.clone().or(literal).map(|pattern| Regex::new(&pattern)).transpose();

        Ok(Self {
            read_only: rest.len() < given.len(),
            delimiter: rest.contains_key("format.delimiter").then_some(standard.delimiter),
            quote: (!unquoted).then_some(standard.quote),
            has_header: standard.has_header.or((!state.config_options().catalog.has_header).then_some(false)),
            skip_rows,
            skip_total,
            decimal,
            encoding: encoding.unwrap_or(UTF_8),
            trim: trim.unwrap_or(true),
            nulls: nulls
                .map_err(|error| plan_datafusion_err!("the CSV option null_regex is invalid: {error}"))?,
            standard,
        })
    }

    /// Whether the cell is NULL in a column of any type.
    pub fn is_null(&self, cell: &str) -> bool {
        cell.is_empty() || self.nulls.as_ref().is_some_and(|nulls| nulls.is_match(cell))
    }

    /// Whether the cell is NULL unless its column is text.
    pub fn is_marker(&self, cell: &str) -> bool {
        self.nulls.is_none() && is_marker(cell)
    }
}

fn take<T>(
    options: &mut HashMap<String, String>,
    name: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(text) = options.remove(&format!("format.{name}")) else { return Ok(None) };
    parse(&text)
        .map(Some)
        .ok_or_else(|| plan_datafusion_err!("the CSV option {name} takes {expected}, not '{text}'"))
}
