//! Prints results on standard output.

use std::io::{self, Write};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches_with_options;
use datafusion::arrow::{csv, json};
use datafusion::config;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use indicatif::ProgressBar;

/// A table is laid out in memory, so it shows no more rows than this.
const TABLE_ROWS: usize = 1000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// Returns the number of rows.
pub async fn print(
    mut batches: SendableRecordBatchStream,
    format: Format,
    table_options: &config::FormatOptions,
    bar: &ProgressBar,
) -> Result<usize> {
    let schema = batches.schema();
    let mut table = vec![RecordBatch::new_empty(Arc::clone(&schema))];
    let mut json =
        json::WriterBuilder::new().with_explicit_nulls(true).build::<_, json::writer::JsonArray>(vec![]);
    let has_columns = !schema.fields().is_empty();
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        match format {
            _ if !has_columns || batch.num_rows() == 0 => {}
            Format::Table if rows >= TABLE_ROWS => {}
            Format::Table => table.push(batch.slice(0, batch.num_rows().min(TABLE_ROWS - rows))),
            Format::Csv => bar.suspend(|| write_csv(&batch, rows == 0))?,
            Format::Json => {
                json.write(&map_columns(&batch, with_text_keys)?)?;
                bar.suspend(|| write(&std::mem::take(json.get_mut())))?;
            }
        }
        rows += batch.num_rows();
    }
    bar.finish_and_clear();
    match format {
        _ if !has_columns => {}
        Format::Table => {
            let mut text =
                format!("{}\n", pretty_format_batches_with_options(&table, &table_options.try_into()?)?);
            if rows > TABLE_ROWS {
                text +=
                    &format!("The first {TABLE_ROWS} of {rows} rows; the csv and json formats print all.\n");
            }
            write(text.as_bytes())?;
        }
        Format::Csv if rows == 0 => write_csv(&RecordBatch::new_empty(schema), true)?,
        Format::Csv => {}
        Format::Json => {
            json.finish()?;
            write(&[json.get_ref().as_slice(), b"\n"].concat())?;
        }
    }
    Ok(rows)
}

/// Arrow's writers get a buffer, not standard output, since they turn a closed pipe into a plain message.
fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    Ok(stdout.flush()?)
}

fn write_csv(batch: &RecordBatch, header: bool) -> Result<()> {
    let mut writer = csv::WriterBuilder::new().with_header(header).build(Vec::new());
    writer.write(&map_columns(batch, flat)?)?;
    write(&writer.into_inner())
}

fn map_columns(batch: &RecordBatch, convert: fn(&ArrayRef) -> Result<ArrayRef>) -> Result<RecordBatch> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, column)| Ok((field.name(), convert(column)?)));
    Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
}

/// CSV has no lists, structs or maps, so they are spelled as in a table.
fn flat(column: &ArrayRef) -> Result<ArrayRef> {
    if !column.data_type().is_nested() {
        return Ok(Arc::clone(column));
    }
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new())?;
    let cells = (0..column.len()).map(|row| formatter.value(row).try_to_string());
    Ok(Arc::new(StringArray::from(cells.collect::<Result<Vec<_>, _>>()?)))
}

/// JSON keys are text, whereas the keys of a map of class probabilities have the label's type.
fn with_text_keys(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(cast(column, &text_keyed(column.data_type()))?)
}

fn text_keyed(data_type: &DataType) -> DataType {
    let typed = |field: &FieldRef, data_type| Arc::new(field.as_ref().clone().with_data_type(data_type));
    let inner = |field: &FieldRef| typed(field, text_keyed(field.data_type()));
    match data_type {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(inner(item), *size),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        DataType::Map(entries, sorted) if let DataType::Struct(pair) = entries.data_type() => {
            let pair = [typed(&pair[0], DataType::Utf8), inner(&pair[1])];
            DataType::Map(typed(entries, DataType::Struct(pair.into())), *sorted)
        }
        other => other.clone(),
    }
}
