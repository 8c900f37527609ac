//! Converts a file's rows to record batches of the table's types.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, NullArray, RecordBatch, RecordBatchOptions, StringBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig, FileSource};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::projection::ProjectionExprs;
use datafusion::physical_plan::{PhysicalExpr, apply_expression_roots};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};
use parking_lot::Mutex;

use super::Problem;
use super::cell::DecimalMark;
use super::options::Options;
use super::reader::Reader;
use super::rows::Rows;
use super::survey::Survey;

/// The decimal marks of a table's files, which take a pass over each file to find.
#[derive(Clone, Debug, Default)]
pub struct KnownMarks(Arc<Mutex<HashMap<Path, (ObjectMeta, DecimalMark)>>>);

impl KnownMarks {
    pub fn insert(&self, file: &ObjectMeta, mark: DecimalMark) {
        self.0.lock().insert(file.location.clone(), (file.clone(), mark));
    }

    fn get(&self, file: &ObjectMeta) -> Option<DecimalMark> {
        self.0.lock().get(&file.location).filter(|(surveyed, _)| surveyed == file).map(|(_, mark)| *mark)
    }
}

#[derive(Clone)]
pub struct Scan {
    schema: TableSchema,
    projection: SplitProjection,
    options: Arc<Options>,
    marks: KnownMarks,
    metrics: ExecutionPlanMetricsSet,
}

impl Scan {
    pub fn new(schema: TableSchema, options: Arc<Options>, marks: KnownMarks) -> Self {
        let projection = SplitProjection::unprojected(&schema);
        Self { schema, projection, options, marks, metrics: ExecutionPlanMetricsSet::new() }
    }

    async fn read(
        self,
        store: &dyn ObjectStore,
        file: &ObjectMeta,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let mut reader = Reader::open(store, file, &self.options).await?;
        let (name, table) = (reader.name.clone(), self.schema.file_schema());
        if reader.layout.names.is_empty() {
            return Ok(stream::empty().boxed());
        }
        let positions = self.positions(&reader.layout.names).map_err(|problem| name.error(problem))?;

        let mut is_number = vec![false; reader.layout.names.len().max(positions.len())];
        for (field, &position) in table.fields().iter().zip(&positions) {
            is_number[position] = field.data_type().is_numeric();
        }
        let mark = match self.options.decimal.or_else(|| self.marks.get(file)) {
            Some(mark) => mark,
            None if !is_number.contains(&true) => DecimalMark::Point,
            None => {
                let survey = Survey::take(reader, &self.options, usize::MAX).await?;
                let mark = survey.decimal_mark(Some(&is_number)).map_err(|problem| name.error(problem))?;
                self.marks.insert(file, mark);
                reader = Reader::open(store, file, &self.options).await?;
                mark
            }
        };

        let schema = Arc::new(table.project(&self.projection.file_indices)?);
        Ok(reader.map_blocks(move |block| {
            let columns = schema.fields().iter().zip(&self.projection.file_indices);
            let columns =
                columns.map(|(field, &index)| convert(&block, positions[index], field, mark, &self.options));
            let columns = columns.collect::<Result<_, _>>().map_err(|problem| name.error(problem))?;
            let size = RecordBatchOptions::new().with_row_count(Some(block.rows.len()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &size)?)
        }))
    }

    /// Where each of the table's columns is in the file: by name if the file has them all, else in order.
    fn positions(&self, names: &[String]) -> Result<Vec<usize>, Problem> {
        let fields = self.schema.file_schema().fields();
        let position_of: HashMap<_, _> = names.iter().zip(0..).collect();
        if let Some(positions) = fields.iter().map(|field| position_of.get(field.name()).copied()).collect() {
            return Ok(positions);
        }
        if names.len() == fields.len()
            || names.len() < fields.len() && self.options.standard.truncated_rows == Some(true)
        {
            return Ok((0..fields.len()).collect());
        }
        let (found, expected) = (names.len(), fields.len());
        Err(Problem(format!(
            "has {found} columns, {names:?}, but the table has {expected}; declare them all"
        )))
    }
}

fn convert(
    block: &Rows,
    position: usize,
    field: &Field,
    mark: DecimalMark,
    options: &Options,
) -> Result<ArrayRef, Problem> {
    let data_type = field.data_type();
    let (is_text, is_number) = (data_type.is_string() || data_type.is_binary(), data_type.is_numeric());
    let mut cells = StringBuilder::with_capacity(block.rows.len(), 8 * block.rows.len());
    for row in &block.rows {
        match block.cell(row, position) {
            cell if options.is_null(cell) => cells.append_null(),
            cell if is_text => cells.append_value(cell),
            cell if options.is_marker(cell.trim()) => cells.append_null(),
            cell if is_number => cells.append_value(mark.plain(cell.trim())),
            cell => cells.append_value(cell.trim()),
        }
    }
    let cells = cells.finish();
    let values = match data_type {
        DataType::Null => Arc::new(NullArray::new(cells.len())),
        _ => cast(&cells, data_type).map_err(|error| Problem(error.to_string()))?,
    };

    // The cast gives NULL for what it cannot parse.
    let nulls = values.logical_nulls().filter(|nulls| nulls.null_count() > cells.null_count());
    match nulls.and_then(|nulls| (0..cells.len()).find(|&row| nulls.is_null(row) && cells.is_valid(row))) {
        None => Ok(values),
        Some(row) => {
            let (line, cell) = (block.rows[row].start.line, block.cell(&block.rows[row], position));
            Err(Problem(format!(
                "'{cell}' on line {line} does not fit column \"{}\" of type {data_type}; declare another type, \
                 or give the option null_regex or decimal",
                field.name()
            )))
        }
    }
}

impl FileSource for Scan {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let opener = Arc::new(Opener { scan: self.clone(), store });
        ProjectionOpener::try_new(self.projection.clone(), opener, self.schema.file_schema())
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    /// Blocks are sized in bytes, and DataFusion splits the batches that come out too long.
    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    /// A range of bytes could start inside a quoted cell.
    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        let merged = self.projection.source.try_merge(projection)?;
        let projection = SplitProjection::new(self.schema.file_schema(), &merged);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.projection.source.iter(), visit)
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "csv"
    }
}

struct Opener {
    scan: Scan,
    store: Arc<dyn ObjectStore>,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (scan, store) = (self.scan.clone(), Arc::clone(&self.store));
        Ok(Box::pin(async move { scan.read(store.as_ref(), &file.object_meta).await }))
    }
}
