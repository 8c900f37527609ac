//! Streams a file as blocks of rows that all fit its header.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::ListingTableConfig;
use encoding_rs::{Decoder, DecoderResult};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::{GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::Problem;
use super::layout::Layout;
use super::options::Options;
use super::rows::{Position, Rows};

const BLOCK_BYTES: usize = 1 << 20;
/// Keeps a quote that is never closed from pulling the rest of the file into memory.
const MAX_ROW_BYTES: usize = 64 << 20;
const TOTAL_LABELS: [&str; 5] = ["total", "totals", "grand total", "sum", "summe"];

/// The name of a file, for messages.
#[derive(Clone)]
pub struct FileName(String);

impl FileName {
    pub fn describe(&self, problem: Problem) -> String {
        format!("{}: {}", self.0, problem.0)
    }

    pub fn error(&self, problem: Problem) -> DataFusionError {
        DataFusionError::Execution(self.describe(problem))
    }
}

pub struct Reader {
    pub name: FileName,
    pub layout: Layout,
    text: Text,
    options: Arc<Options>,
}

impl Reader {
    pub async fn open(store: &dyn ObjectStore, file: &ObjectMeta, options: &Arc<Options>) -> Result<Self> {
        let mut compression = FileCompressionType::from(options.standard.compression);
        if !compression.is_compressed()
            && let (_, Some(suffix)) =
                ListingTableConfig::infer_file_extension_and_compression_type(file.location.as_ref())?
        {
            compression = suffix.parse()?;
        }
        let response = store.get(&file.location).await?;
        let bytes = match response.payload {
            GetResultPayload::Stream(bytes) => bytes.map_err(DataFusionError::from).boxed(),
            // The store's own stream hands a local file from thread to thread in pieces of 8 KiB.
            GetResultPayload::File(file, _) => stream::try_unfold(file, async |file| {
                let mut block = Vec::with_capacity(BLOCK_BYTES);
                (&file).take(BLOCK_BYTES as u64).read_to_end(&mut block)?;
                Ok((!block.is_empty()).then(|| (Bytes::from(block), file)))
            })
            .boxed(),
        };

        let name = FileName(file.location.filename().unwrap_or_default().to_owned());
        let mut text = Text {
            bytes: compression.convert_stream(bytes)?,
            decoder: options.encoding.new_decoder(),
            line_end: options.standard.terminator.unwrap_or(b'\n').into(),
            pending: String::new(),
            line: 1,
            ended: false,
        };
        let layout = loop {
            text.fill(&name).await?;
            let layout = Layout::find(&text.pending, options).map_err(|problem| name.error(problem))?;
            if !layout.names.is_empty() || text.ended || text.pending.len() > MAX_ROW_BYTES {
                break layout;
            }
        };
        if layout.names.iter().any(|name| name.contains('\0')) {
            return Err(name.error(text.wrong_encoding(1)));
        }
        text.advance(layout.data_start);
        let mut reader = Self { name, layout, text, options: Arc::clone(options) };
        if reader.layout.names.is_empty() {
            // Fails unless the file is really empty.
            reader.next_block().await?;
        }
        Ok(reader)
    }

    /// Applies `work` to several blocks at a time, and yields the results in the file's order.
    pub fn map_blocks<T: Send + 'static>(
        self,
        work: impl Fn(Rows) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let work = Arc::new(work);
        stream::try_unfold(self, async |mut reader| Ok(reader.next_block().await?.map(|rows| (rows, reader))))
            .map_ok(move |rows| {
                let work = Arc::clone(&work);
                let task = SpawnedTask::spawn(async move { work(rows) });
                async {
                    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
                }
            })
            .try_buffered(rayon::current_num_threads().min(8))
            .boxed()
    }

    async fn next_block(&mut self) -> Result<Option<Rows>> {
        while !(self.text.ended && self.text.pending.is_empty()) {
            self.text.fill(&self.name).await?;
            let block = self.split().map_err(|problem| self.name.error(problem))?;
            if !block.rows.is_empty() {
                return Ok(Some(block));
            }
        }
        Ok(None)
    }

    fn split(&mut self) -> Result<Rows, Problem> {
        let text = &self.text;
        let mut block =
            Rows::split(&text.pending, text.line, self.layout.delimiter, &self.options, usize::MAX);
        let unsplit = text.pending.len() - block.end.offset;
        if block.misquoted || unsplit > if text.ended { 0 } else { MAX_ROW_BYTES } {
            let cause = format!("a quote that opens a cell on line {} does not close it", block.end.line);
            return Err(Problem::with_options(
                cause,
                r"(quote '') if quotes are plain text, or (escape '\')",
            ));
        }
        // The last row waits for the next block, since only the end of the file shows it to be a total.
        let held_back = if text.ended { None } else { block.rows.pop() };
        if text.ended {
            self.drop_total(&mut block)?;
        }
        self.text.advance(held_back.map_or(block.end, |row| row.start));
        self.check_lengths(&block)?;
        Ok(block)
    }

    fn check_lengths(&self, block: &Rows) -> Result<(), Problem> {
        let width = self.layout.names.len();
        let pads = self.options.standard.truncated_rows == Some(true);
        let Some(row) = block.rows.iter().find(|row| {
            !(pads || self.layout.row_lengths.contains(&row.len))
                || row.len > width && block.extent(row) > width
        }) else {
            return Ok(());
        };
        let (line, len, delimiter) = (row.start.line, row.len, self.layout.delimiter.escape_ascii());
        let cause = format!("expected {width} cells separated by '{delimiter}' on line {line}, found {len}");
        let layout = "(delimiter ...) or (skip_rows ...) if the header was not found";
        Err(if len < width {
            Problem::with_options(
                cause,
                &format!("(truncated_rows true) to fill short rows with NULL, or {layout}"),
            )
        } else {
            Problem::with_options(format!("{cause}; quote cells that hold the delimiter"), layout)
        })
    }

    fn drop_total(&self, block: &mut Rows) -> Result<(), Problem> {
        let Some((last, earlier)) = block.rows.split_last() else { return Ok(()) };
        let first_filled = block.cells(last).enumerate().find(|(_, cell)| !cell.is_empty());
        let is_total = first_filled.is_some_and(|(column, label)| {
            TOTAL_LABELS.iter().any(|total| total.eq_ignore_ascii_case(label.trim_end_matches(':')))
                && block.cells(last).any(|cell| cell.contains(|c: char| c.is_ascii_digit()))
                && !earlier.iter().any(|row| block.cell(row, column) == label)
        });
        match self.options.skip_total {
            Some(true) if is_total => drop(block.rows.pop()),
            None if is_total => {
                let cause = format!("line {} looks like a total of the rows above it", last.start.line);
                return Err(Problem::with_options(cause, "(skip_total true) or (skip_total false)"));
            }
            _ => {}
        }
        Ok(())
    }
}

/// The decoded text that has not been split into rows yet.
struct Text {
    bytes: BoxStream<'static, Result<Bytes>>,
    decoder: Decoder,
    line_end: char,
    pending: String,
    /// The line on which `pending` starts.
    line: usize,
    ended: bool,
}

impl Text {
    /// Adds at least a block, and as much again as is pending, so that a huge row is not split over and over.
    async fn fill(&mut self, name: &FileName) -> Result<()> {
        tokio::task::yield_now().await;
        let target = BLOCK_BYTES.max(2 * self.pending.len());
        while !self.ended && self.pending.len() < target {
            let bytes =
                self.bytes.try_next().await.map_err(|error| name.error(Problem(error.to_string())))?;
            self.ended = bytes.is_none();
            let bytes = bytes.unwrap_or_default();
            self.pending
                .reserve(self.decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(0));
            let (outcome, _) =
                self.decoder.decode_to_string_without_replacement(&bytes, &mut self.pending, self.ended);
            if outcome != DecoderResult::InputEmpty {
                return Err(name.error(self.wrong_encoding(self.line + self.pending.matches('\n').count())));
            }
            if self.ended && !self.pending.ends_with(self.line_end) {
                self.pending.truncate(self.pending.trim_end_matches(['\r', '\n']).len());
                self.pending.push(self.line_end);
            }
        }
        Ok(())
    }

    fn advance(&mut self, to: Position) {
        self.pending.drain(..to.offset);
        self.line = to.line;
    }

    fn wrong_encoding(&self, line: usize) -> Problem {
        let cause = format!("line {line} is not {} text", self.decoder.encoding().name());
        Problem::with_options(cause, "(encoding 'windows-1252'), 'utf-16le' or whichever the file has")
    }
}
