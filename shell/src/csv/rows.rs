//! Splits text into rows and cells, keeping each row's line number for messages.

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};

use super::options::Options;

/// The rows of a stretch of text, without the empty ones.
pub struct Rows {
    pub rows: Vec<Row>,
    /// Where splitting stopped: at the end of the text, or at a row that is cut off or badly quoted.
    pub end: Position,
    /// Whether text follows a closing quote in the row at `end`.
    pub misquoted: bool,
    cells: String,
    bounds: Vec<usize>,
    trim: bool,
}

#[derive(Clone, Copy)]
pub struct Position {
    pub offset: usize,
    pub line: usize,
}

pub struct Row {
    pub start: Position,
    pub len: usize,
    first_cell: usize,
}

impl Rows {
    pub fn split(text: &str, first_line: usize, delimiter: u8, options: &Options, limit: usize) -> Self {
        let standard = &options.standard;
        let mut parser = ReaderBuilder::new()
            .delimiter(delimiter)
            .quoting(options.quote.is_some())
            .quote(standard.quote)
            .double_quote(standard.double_quote.unwrap_or(true))
            .escape(standard.escape)
            .terminator(standard.terminator.map_or(Terminator::CRLF, Terminator::Any))
            .build();
        let ends_line = |b: u8| standard.terminator.map_or(b == b'\n' || b == b'\r', |end| b == end);
        let skips_spaces = options.trim && delimiter != b' ';

        let input = text.as_bytes();
        let (mut cells, mut bounds, mut rows) = (vec![0; input.len()], vec![0], Vec::new());
        let (mut at, mut line, mut written, mut misquoted) = (0, first_line, 0, false);
        let end = 'rows: loop {
            while at < input.len() && ends_line(input[at]) {
                line += usize::from(!input[at..].starts_with(b"\r\n"));
                at += 1;
            }
            let start = Position { offset: at, line };
            if at == input.len() || rows.len() == limit {
                break start;
            }
            if Some(input[at]) == standard.comment {
                let Some(length) = input[at..].iter().position(|&b| ends_line(b)) else { break start };
                at += length;
                continue;
            }

            let (first_cell, first_byte) = (bounds.len() - 1, written);
            let last_quoted = loop {
                // The parser would take the quotes in `1, "a"` for text.
                while skips_spaces && input.get(at) == Some(&b' ') {
                    at += 1;
                }
                if at == input.len() {
                    break 'rows start;
                }
                if bounds.len() - 1 == first_cell && ends_line(input[at]) {
                    continue 'rows;
                }
                let (outcome, read, wrote) = parser.read_field(&input[at..], &mut cells[written..]);
                let ReadFieldResult::Field { record_end } = outcome else { break 'rows start };
                let quoted = Some(input[at]) == options.quote;
                if quoted {
                    let raw = &input[at..at + read - 1];
                    misquoted = raw.trim_ascii_end().last() != Some(&standard.quote);
                    if misquoted {
                        break 'rows start;
                    }
                    line += raw.iter().filter(|&&b| b == b'\n').count();
                }
                (at, written) = (at + read, written + wrote);
                bounds.push(written);
                if record_end {
                    at -= 1;
                    break quoted;
                }
            };
            let len = bounds.len() - 1 - first_cell;
            // A lone `""` is how a NULL is written in a table of one column.
            if !cells[first_byte..written].iter().all(u8::is_ascii_whitespace) || len == 1 && last_quoted {
                rows.push(Row { start, len, first_cell });
            }
        };

        cells.truncate(written);
        let cells = String::from_utf8(cells).expect("only ASCII characters were removed");
        Self { rows, end, misquoted, cells, bounds, trim: options.trim }
    }

    /// Empty past the end of the row.
    pub fn cell(&self, row: &Row, column: usize) -> &str {
        if column >= row.len {
            return "";
        }
        let index = row.first_cell + column;
        let cell = &self.cells[self.bounds[index]..self.bounds[index + 1]];
        if self.trim { cell.trim() } else { cell }
    }

    pub fn cells<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a str> {
        (0..row.len).map(move |column| self.cell(row, column))
    }

    /// The number of cells up to the last that is not empty.
    pub fn extent(&self, row: &Row) -> usize {
        (0..row.len).rfind(|&column| !self.cell(row, column).is_empty()).map_or(0, |last| last + 1)
    }
}
