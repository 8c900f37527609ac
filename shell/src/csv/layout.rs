//! Finds the delimiter and the header from the first rows of a file.

use std::collections::HashSet;

use super::Problem;
use super::cell::{DecimalMark, Kinds, is_marker};
use super::options::Options;
use super::rows::{Position, Row, Rows};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 1000;

pub struct Layout {
    pub delimiter: u8,
    pub names: Vec<String>,
    /// The numbers of cells that a row may have. Trailing separators make them exceed the number of names.
    pub row_lengths: [usize; 3],
    pub data_start: Position,
}

impl Layout {
    pub fn find(text: &str, options: &Options) -> Result<Self, Problem> {
        let mut lines = text.split_inclusive(if text.contains('\n') { '\n' } else { '\r' }).peekable();
        let excel_hint =
            lines.peek().and_then(|line| match line.trim_matches(['"', '\r', '\n']).as_bytes() {
                [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, ..] if delimiter.is_ascii() => {
                    Some(*delimiter)
                }
                _ => None,
            });
        let skipped_lines = options.skip_rows.unwrap_or(excel_hint.is_some().into());
        let skipped_bytes: usize = lines.take(skipped_lines).map(str::len).sum();
        let text = &text[skipped_bytes..];

        let read = |delimiter| Reading::new(text, skipped_lines + 1, delimiter, options);
        let delimiter = options.delimiter.or(excel_hint).map_or_else(|| choose_delimiter(text, read), Ok)?;
        let mut layout = read(delimiter).layout(options)?;
        layout.data_start.offset += skipped_bytes;
        Ok(layout)
    }
}

/// Takes the delimiter that makes the most regular table with the fewest lines above it. A sniffer always
/// answers, even where two delimiters fit or the table has one column; those files must not be misread.
fn choose_delimiter(text: &str, read: impl Fn(u8) -> Reading) -> Result<u8, Problem> {
    let ambiguous = |a: u8, b: u8| {
        let [a, b] = [a, b].map(|delimiter| delimiter.escape_ascii().to_string());
        let cause = format!("the delimiter could be '{a}' or '{b}'");
        Problem::with_options(cause, &format!("(delimiter '{a}') or (delimiter '{b}')"))
    };
    let readings = DELIMITERS.map(read);
    let rank = |reading: &Reading| {
        (
            reading.ragged_share(reading.top),
            reading.start(reading.top).line,
            reading.is_prose(text, reading.top),
        )
    };
    let mut tables: Vec<_> = readings.iter().filter(|reading| reading.is_table()).collect();
    let best = tables.iter().map(|reading| rank(reading)).min();
    tables.retain(|reading| Some(rank(reading)) == best);
    tables.sort_by_key(|reading| reading.width());

    match tables[..] {
        [only] => Ok(only.delimiter),
        [.., other, widest] if widest.delimiter == b',' && widest.width() > other.width() => Ok(b','),
        [.., other, widest] => Err(ambiguous(widest.delimiter, other.delimiter)),
        [] => match readings[1..].iter().find(|reading| reading.splits_evenly(text)) {
            Some(reading) => Err(ambiguous(b',', reading.delimiter)),
            // Spreadsheets that write decimal commas do not quote them, even in a single column.
            None => Ok(if readings[1].is_one_column_of_decimals() { b';' } else { b',' }),
        },
    }
}

/// The first rows as one delimiter splits them.
struct Reading {
    delimiter: u8,
    sample: Rows,
    /// The first row of the table; rows above it are titles.
    top: usize,
}

impl Reading {
    fn new(text: &str, first_line: usize, delimiter: u8, options: &Options) -> Self {
        let sample = Rows::split(text, first_line, delimiter, options, SAMPLE_ROWS);
        let mut reading = Self { delimiter, sample, top: 0 };
        if options.skip_rows.is_none() && options.has_header != Some(false) {
            reading.top = reading.header_below_titles(text).unwrap_or(0);
        }
        reading
    }

    /// The first row that is as full as the table's rows, if it is a header and the rows above it are not.
    fn header_below_titles(&self, text: &str) -> Option<usize> {
        let rows = &self.sample.rows;
        // An index column often has no name.
        let filled = |row: &Row| 1 + self.sample.cells(row).skip(1).filter(|cell| !cell.is_empty()).count();
        let usual = usual_length(&rows[rows.len() / 2..])?;
        let full = rows.iter().filter(|row| row.len == usual).map(filled).max()?;
        let top = rows.iter().position(|row| filled(row) >= full)?;
        if top == 0 || top + 1 == rows.len() || self.ragged_share(top) >= 50 {
            return None;
        }
        let only_titles = rows[..top].iter().all(|row| self.sample.extent(row) == 1);
        let only_comments = rows[..top].iter().all(|row| self.sample.cell(row, 0).starts_with('#'));
        let under_title = (only_comments || top == 1 && only_titles && !self.is_prose(text, top))
            && self.has_only_names(top);
        (self.is_set_apart(top) || under_title).then_some(top)
    }

    /// One line over text like `a;b` may as well name a single column of lists as be the title of a table.
    fn is_table(&self) -> bool {
        self.width() > 1
            && (self.delimiter == b',' || self.cells(0).count() > 1 || self.is_set_apart(self.top))
    }

    /// Whether the later rows would make a table, although no header was found for it.
    fn splits_evenly(&self, text: &str) -> bool {
        let later = &self.sample.rows[self.sample.rows.len() / 2..];
        later.first().is_some_and(|first| first.len > 1 && later.iter().all(|row| row.len == first.len))
            && !self.is_prose(text, self.sample.rows.len() - 1)
    }

    /// Whether a space follows a delimiter in the row, as it does in a sentence.
    fn is_prose(&self, text: &str, row: usize) -> bool {
        text.as_bytes()[self.start(row).offset..self.start(row + 1).offset]
            .windows(2)
            .any(|pair| pair == [self.delimiter, b' '])
    }

    /// Whether a later row stands out as a header: by an empty row above it, or by the values below.
    fn is_set_apart(&self, row: usize) -> bool {
        let after_gap = self.start(row).line > self.start(row - 1).line + 1;
        after_gap && self.stray_value(row).is_none() || self.has_only_names(row) && self.names_values(row)
    }

    fn cells(&self, row: usize) -> impl Iterator<Item = &str> {
        self.sample.rows.get(row).into_iter().flat_map(|row| self.sample.cells(row))
    }

    fn start(&self, row: usize) -> Position {
        self.sample.rows.get(row).map_or(self.sample.end, |row| row.start)
    }

    fn width(&self) -> usize {
        self.cells(self.top).count()
    }

    fn has_only_names(&self, row: usize) -> bool {
        self.cells(row).all(|cell| cell.is_empty() || is_name(cell))
    }

    /// Whether the row has a name over a column of numbers, booleans or dates.
    fn names_values(&self, row: usize) -> bool {
        self.cells(row).enumerate().any(|(column, cell)| {
            let below = || self.sample.rows[row + 1..].iter().map(|row| self.sample.cell(row, column));
            is_name(cell) && below().any(is_value) && !below().any(is_name)
        })
    }

    /// A cell that suggests the row is data. Rising years are column names.
    fn stray_value(&self, row: usize) -> Option<&str> {
        let values: Vec<_> = self.cells(row).filter(|cell| is_value(cell)).collect();
        let is_year = |cell: &&str| cell.parse().is_ok_and(|year: u16| (1800..2200).contains(&year));
        let are_years = values.len() > 1 && values.iter().all(is_year) && values.is_sorted_by(|a, b| a < b);
        values.first().copied().filter(|_| !are_years && !self.names_values(row))
    }

    /// The percentage of rows below the header that are shorter than it or have values beyond it.
    fn ragged_share(&self, header: usize) -> usize {
        let Some((header, below)) = self.sample.rows[header..].split_first() else { return 0 };
        let extent = self.sample.extent(header);
        let ragged = below.iter().filter(|row| row.len < extent || self.sample.extent(row) > header.len);
        (100 * (ragged.count() + usize::from(self.sample.misquoted))).div_ceil(below.len() + 1)
    }

    fn is_one_column_of_decimals(&self) -> bool {
        let cells = || self.sample.rows.iter().skip(1).map(|row| self.sample.cell(row, 0));
        self.sample.rows.iter().all(|row| row.len == 1)
            && cells().any(|cell| cell.contains(','))
            && !cells().any(is_name)
    }

    fn layout(&self, options: &Options) -> Result<Layout, Problem> {
        let (sample, delimiter) = (&self.sample, self.delimiter);
        let Some(top) = sample.rows.get(self.top) else {
            return Ok(Layout { delimiter, names: Vec::new(), row_lengths: [0; 3], data_start: sample.end });
        };
        if options.has_header.is_none()
            && let Some(value) = self.stray_value(self.top)
        {
            let cause =
                format!("line {} may be data rather than a header, as it holds '{value}'", top.start.line);
            return Err(Problem::with_options(cause, "(has_header false) or (has_header true)"));
        }

        let has_header = options.has_header.unwrap_or(true);
        let data = &sample.rows[self.top + usize::from(has_header)..];
        let used = sample.rows[self.top..].iter().map(|row| sample.extent(row)).max().unwrap_or(0);
        let width = if has_header { used.clamp(1, top.len) } else { top.len };
        let mut taken = HashSet::new();
        let names = (0..width).map(|column| {
            let given = Some(sample.cell(top, column)).filter(|name| has_header && !name.is_empty());
            let base = given.map_or_else(|| format!("column_{}", column + 1), str::to_owned);
            let (mut name, mut copy) = (base.clone(), 1);
            while !taken.insert(name.clone()) {
                copy += 1;
                name = format!("{base}_{copy}");
            }
            name
        });
        Ok(Layout {
            delimiter,
            names: names.collect(),
            row_lengths: [width, top.len, usual_length(data).unwrap_or(0).max(width)],
            data_start: self.start(self.top + usize::from(has_header)),
        })
    }
}

/// The most frequent number of cells.
fn usual_length(rows: &[Row]) -> Option<usize> {
    let mut lengths: Vec<_> = rows.iter().map(|row| row.len).collect();
    lengths.sort_unstable();
    lengths.chunk_by(|a, b| a == b).max_by_key(|run| run.len()).map(|run| run[0])
}

fn is_value(cell: &str) -> bool {
    DecimalMark::BOTH.iter().any(|&mark| Kinds::of(cell, mark) != Kinds::TEXT)
}

fn is_name(cell: &str) -> bool {
    !cell.is_empty() && !is_marker(cell) && !is_value(cell)
}
