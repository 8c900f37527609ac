//! Passes over a whole file to find its column types and its decimal mark.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use futures::TryStreamExt;

use super::Problem;
use super::cell::DecimalMark::{self, Comma, Point};
use super::cell::{Kinds, is_amount};
use super::options::Options;
use super::reader::Reader;
use super::rows::Rows;

pub struct Survey {
    pub columns: Vec<Column>,
    delimiter: u8,
}

#[derive(Default)]
pub struct Column {
    pub name: String,
    /// With a decimal point and with a decimal comma.
    tallies: [Tally; 2],
    /// A number such as `1,234`, whose value depends on the decimal mark.
    ambiguous: Option<Example>,
    has_comma: bool,
}

#[derive(Default)]
struct Tally {
    kinds: Kinds,
    /// The number of numbers, booleans, dates and amounts such as `$5`, less that of other cells.
    values_over_texts: isize,
    first_text: Option<Example>,
}

struct Example {
    line: usize,
    cell: String,
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "'{}' on line {}", self.cell, self.line)
    }
}

impl Survey {
    /// Reads no more than `limit` rows.
    pub async fn take(reader: Reader, options: &Arc<Options>, limit: usize) -> Result<Self> {
        let column = |name: &String| Column { name: name.clone(), ..Column::default() };
        let mut columns: Vec<_> = reader.layout.names.iter().map(column).collect();
        let (delimiter, width, options) = (reader.layout.delimiter, columns.len(), Arc::clone(options));
        let mut blocks = reader.map_blocks(move |mut block| {
            block.rows.truncate(limit);
            Ok((block.rows.len(), survey_block(&block, width, &options)))
        });
        let mut rows = 0;
        while rows < limit
            && let Some((count, found)) = blocks.try_next().await?
        {
            rows += count;
            columns.iter_mut().zip(found).for_each(|(column, later)| column.merge(later));
        }
        Ok(Self { columns, delimiter })
    }

    /// The mark that the file's numbers agree on. `declared` says which columns are declared as numbers.
    pub fn decimal_mark(&self, declared: Option<&[bool]>) -> Result<DecimalMark, Problem> {
        let numbers = |mark: DecimalMark| {
            let columns = self.columns.iter().enumerate().filter(move |(index, column)| match declared {
                Some(is_number) => is_number[*index] && column.tally(mark).first_text.is_none(),
                None => column.tally(mark).kinds.data_type().is_numeric(),
            });
            columns.map(|(_, column)| column)
        };
        let point = numbers(Point).find_map(|column| column.tally(Comma).first_text.as_ref());
        // Points alone, as in an IP address, prove nothing beside decimal points or comma delimiters.
        let comma = numbers(Comma)
            .filter(|column| column.has_comma || point.is_none() && self.delimiter != b',')
            .find_map(|column| column.tally(Point).first_text.as_ref());
        // `1.234` is in doubt only where semicolons suggest a country that groups thousands with points.
        let ambiguous = numbers(Point)
            .filter(|column| column.has_comma || self.delimiter == b';')
            .find_map(|column| column.ambiguous.as_ref());

        let cause = match (point, comma, ambiguous) {
            (Some(point), Some(comma), _) if self.delimiter != b',' => {
                format!("{point} and {comma} disagree on the decimal mark")
            }
            (None, None, Some(number)) => {
                format!("the separator in {number} could mark decimals or thousands")
            }
            (None, Some(_), _) => return Ok(Comma),
            _ => return Ok(Point),
        };
        Err(Problem::with_options(cause, "(decimal '.') or (decimal ',')"))
    }

    pub fn kinds(&self, column: &Column, mark: DecimalMark) -> Kinds {
        let kinds = column.tally(mark).kinds;
        let is_telephone = self.delimiter == b',' && kinds - Kinds::MARKER == Kinds::SPACED_INTEGER;
        if is_telephone { Kinds::TEXT } else { kinds }
    }
}

fn survey_block(block: &Rows, width: usize, options: &Options) -> Vec<Column> {
    let mut columns: Vec<_> = (0..width).map(|_| Column::default()).collect();
    for row in &block.rows {
        for (column, cell) in columns.iter_mut().zip(block.cells(row)) {
            if !options.is_null(cell) {
                column.add(cell.trim(), row.start.line, options);
            }
        }
    }
    columns
}

impl Column {
    /// Says why a column that is mostly numbers, booleans or dates is text.
    pub fn warning(&self, mark: DecimalMark) -> Option<Problem> {
        let example = self.tally(mark).first_text.as_ref()?;
        let is_mostly_values =
            |tally: &Tally| tally.values_over_texts > 0 && !tally.kinds.contains(Kinds::CODE);
        let message = || Problem(format!("column \"{}\" is read as text because of {example}", self.name));
        self.tallies.iter().any(is_mostly_values).then(message)
    }

    fn tally(&self, mark: DecimalMark) -> &Tally {
        &self.tallies[mark as usize]
    }

    fn add(&mut self, cell: &str, line: usize, options: &Options) {
        if options.is_marker(cell) {
            return self.tallies.iter_mut().for_each(|tally| tally.kinds |= Kinds::MARKER);
        }
        let example = || Example { line, cell: cell.chars().take(40).collect() };
        let with_point = Kinds::of(cell, Point);
        let separator = cell.bytes().rfind(|&b| b == b'.' || b == b',');
        let with_comma = if separator.is_some() { Kinds::of(cell, Comma) } else { with_point };
        self.has_comma |= separator == Some(b',');
        if with_point != with_comma && !(with_point | with_comma).contains(Kinds::TEXT) {
            self.ambiguous.get_or_insert_with(example);
        }
        for (tally, kind) in self.tallies.iter_mut().zip([with_point, with_comma]) {
            tally.kinds |= kind;
            if kind == Kinds::TEXT {
                tally.first_text.get_or_insert_with(example);
            }
            tally.values_over_texts += if kind != Kinds::TEXT || is_amount(cell) { 1 } else { -1 };
        }
    }

    fn merge(&mut self, later: Self) {
        self.ambiguous = self.ambiguous.take().or(later.ambiguous);
        self.has_comma |= later.has_comma;
        for (tally, later) in self.tallies.iter_mut().zip(later.tallies) {
            tally.kinds |= later.kinds;
            tally.values_over_texts += later.values_over_texts;
            tally.first_text = tally.first_text.take().or(later.first_text);
        }
    }
}
