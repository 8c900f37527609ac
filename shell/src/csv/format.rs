//! Takes the place of DataFusion's CSV format in the session.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{GetExt, Result, Statistics, plan_err};
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSinkConfig, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use object_store::{ObjectMeta, ObjectStore};

use super::Problem;
use super::cell::Kinds;
use super::options::Options;
use super::reader::Reader;
use super::scan::{KnownMarks, Scan};
use super::survey::Survey;
use crate::report;

pub fn register(ctx: &SessionContext) -> Result<()> {
    for extension in ["csv", "tsv", "txt"] {
        ctx.state_ref().write().register_file_format(Arc::new(Factory { extension }), true)?;
    }
    Ok(())
}

#[derive(Debug)]
struct Factory {
    extension: &'static str,
}

impl GetExt for Factory {
    fn get_ext(&self) -> String {
        self.extension.to_owned()
    }
}

impl FileFormatFactory for Factory {
    fn create(&self, state: &dyn Session, options: &HashMap<String, String>) -> Result<Arc<dyn FileFormat>> {
        let options = Arc::new(Options::parse(state, options)?);
        Ok(Arc::new(Format { extension: self.extension, options, marks: KnownMarks::default() }))
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(CsvFormat::default())
    }
}

#[derive(Debug)]
struct Format {
    extension: &'static str,
    options: Arc<Options>,
    marks: KnownMarks,
}

#[async_trait]
impl FileFormat for Format {
    fn get_ext(&self) -> String {
        self.extension.to_owned()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        Ok(self.get_ext() + &compression.get_ext())
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        Some(self.options.standard.compression.into())
    }

    async fn infer_schema(
        &self,
        _: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        let limit = self.options.standard.schema_infer_max_rec.unwrap_or(usize::MAX);
        let mut files: Vec<_> = files.iter().collect();
        files.sort_by_key(|file| &file.location);
        let (mut names, mut kinds) = (Vec::new(), HashMap::<String, Kinds>::new());
        for file in files {
            let reader = Reader::open(store.as_ref(), file, &self.options).await?;
            let (file_name, found) = (reader.name.clone(), &reader.layout.names);
            if names.is_empty() {
                names.clone_from(found);
            } else if !found.is_empty()
                && (found.len() != names.len() || !found.iter().all(|n| names.contains(n)))
            {
                let cause = format!("has the columns {found:?} but the files before it have {names:?}");
                return Err(file_name.error(Problem(format!("{cause}; read them as separate tables"))));
            }

            let survey = Survey::take(reader, &self.options, limit).await?;
            let mark = self.options.decimal.map_or_else(|| survey.decimal_mark(None), Ok);
            let mark = mark.map_err(|problem| file_name.error(problem))?;
            self.marks.insert(file, mark);
            for column in &survey.columns {
                *kinds.entry(column.name.clone()).or_default() |= survey.kinds(column, mark);
                if let Some(warning) = column.warning(mark) {
                    report(format_args!("warning: {}", file_name.describe(warning)));
                }
            }
        }
        if names.is_empty() {
            return plan_err!(
                "the CSV file is empty; to read it as a table without rows, declare its columns"
            );
        }
        let data_type = |name| if limit == 0 { DataType::Utf8 } else { kinds[name].data_type() };
        let fields = names.iter().map(|name| Field::new(name, data_type(name), true));
        Ok(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
    }

    async fn infer_stats(
        &self,
        _: &dyn Session,
        _: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        _: &ObjectMeta,
    ) -> Result<Statistics> {
        Ok(Statistics::new_unknown(&schema))
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        Arc::new(Scan::new(schema, Arc::clone(&self.options), self.marks.clone()))
    }

    async fn create_physical_plan(
        &self,
        _: &dyn Session,
        scan: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(DataSourceExec::from_data_source(scan))
    }

    async fn create_writer_physical_plan(
        &self,
        input: Arc<dyn ExecutionPlan>,
        state: &dyn Session,
        sink: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.options.read_only {
            return plan_err!(
                "the CSV options decimal, encoding, skip_rows, skip_total, trim and an empty quote are only \
                 for reading; leave them out to write"
            );
        }
        let delimiter = self.options.delimiter.unwrap_or(if self.extension == "tsv" { b'\t' } else { b',' });
        let writer =
            CsvFormat::default().with_options(self.options.standard.clone()).with_delimiter(delimiter);
        writer.create_writer_physical_plan(input, state, sink, order).await
    }
}
