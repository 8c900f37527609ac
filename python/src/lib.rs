//! The native part of the Python package: the shell's session, with Arrow tables going in and out.

mod threads;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use arrow_pyarrow::{PyArrowType, Table};
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, ParamValues, Result, ScalarValue, TableReference};
use datafusion::datasource::MemTable;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;
use datafusion_tabpfn::Script;
use futures::{StreamExt, TryStreamExt};
use pyo3::exceptions::{PyException, PyMemoryError, PyValueError};
use pyo3::prelude::*;

use threads::wait;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::create_exception!(datafusion_tabpfn, Error, PyException, "A statement or a table could not be used.");

fn exception(error: DataFusionError) -> PyErr {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => PyMemoryError::new_err(tabpfn_sql::message(&error)),
        _ => Error::new_err(tabpfn_sql::message(&error)),
    }
}

#[pyclass(frozen)]
struct Session(SessionContext);

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, threads: Option<NonZeroUsize>, memory_limit: Option<&str>) -> PyResult<Self> {
        let limit = memory_limit.map(str::parse::<bytesize::ByteSize>).transpose();
        let limit =
            limit.map_err(|_| PyValueError::new_err("memory_limit must be bytes, or such as '4g'"))?;
        threads::set_count(threads)?;
        let limit = limit.map(|limit| limit.as_u64() as usize);
        wait(py, async move { tabpfn_sql::open(tabpfn_sql::runtime(limit)?) }).map(Self)
    }

    fn register_table(&self, py: Python, name: String, table: PyArrowType<Table>) -> PyResult<()> {
        let (ctx, (batches, schema)) = (self.0.clone(), table.0.into_inner());
        wait(py, async move { replace(&ctx, &name, Arc::new(MemTable::try_new(schema, vec![batches])?)) })
    }

    fn register_files(&self, py: Python, name: String, location: String) -> PyResult<()> {
        let ctx = self.0.clone();
        wait(
            py,
            async move { replace(&ctx, &name, ctx.table_provider(TableReference::bare(location)).await?) },
        )
    }

    /// `parameters` has one row, or no columns.
    fn sql(
        &self,
        py: Python,
        text: String,
        parameters: PyArrowType<RecordBatch>,
    ) -> PyResult<PyArrowType<Table>> {
        let ctx = self.0.clone();
        let script = async move {
            let (mut script, parameters) = (Script::new(&text), values(&parameters.0)?);
            let mut last = Table::try_new(Vec::new(), Schema::empty().into())?;
            while let Some(statement) = script.next_statement(&ctx)? {
                last = collect(tabpfn_sql::execute(&ctx, statement, parameters.clone()).await?).await?;
                // Lets an interruption through between statements that never wait.
                tokio::task::yield_now().await;
            }
            Ok(PyArrowType(last))
        };
        wait(py, script)
    }
}

fn replace(ctx: &SessionContext, name: &str, table: Arc<dyn TableProvider>) -> Result<()> {
    ctx.deregister_table(name)?;
    ctx.register_table(name, table).map(drop)
}

fn values(row: &RecordBatch) -> Result<Option<ParamValues>> {
    let columns = row.schema_ref().fields().iter().zip(row.columns());
    let values =
        columns.map(|(field, column)| Ok((field.name().clone(), ScalarValue::try_from_array(column, 0)?)));
    let values = values.collect::<Result<HashMap<_, _>>>()?;
    Ok((!values.is_empty()).then(|| values.into()))
}

/// PyArrow cannot sort, filter or join a table that has views at any depth.
fn without_views(field: &FieldRef) -> FieldRef {
    fn plain(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Utf8View => DataType::LargeUtf8,
            DataType::BinaryView => DataType::LargeBinary,
            DataType::List(item) => DataType::List(without_views(item)),
            DataType::LargeList(item) => DataType::LargeList(without_views(item)),
            DataType::FixedSizeList(item, size) => DataType::FixedSizeList(without_views(item), *size),
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(without_views).collect()),
            DataType::Map(entries, sorted) => DataType::Map(without_views(entries), *sorted),
            DataType::Dictionary(key, value) => DataType::Dictionary(key.clone(), plain(value).into()),
            other => other.clone(),
        }
    }
    Arc::new(field.as_ref().clone().with_data_type(plain(field.data_type())))
}

async fn collect(stream: SendableRecordBatchStream) -> Result<Table> {
    let schema = Arc::new(Schema::new(Vec::from_iter(stream.schema().fields().iter().map(without_views))));
    let convert = |batch: Result<RecordBatch>| -> Result<_> {
        let batch = batch?;
        let columns = batch.columns().iter().zip(schema.fields());
        let columns =
            columns.map(|(column, field)| cast(column, field.data_type())).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
    };
    Ok(Table::try_new(stream.map(convert).try_collect().await?, schema)?)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add_class::<Session>()
}
