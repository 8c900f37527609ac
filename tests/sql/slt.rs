//! Runs the sqllogictest files, each in a session of its own.

use async_trait::async_trait;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::{DataFusionError, Result};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::Session;

#[async_trait]
impl AsyncDB for Session {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let result = self.try_run(sql).await?;
        let options = FormatOptions::new().with_null("NULL");
        let columns = result.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let cell = |text: String| if text.is_empty() { "(empty)".into() } else { text };
        let row = |row| columns.iter().map(|column| cell(column.value(row).to_string())).collect();
        let types = vec![DefaultColumnType::Any; columns.len()];
        Ok(DBOutput::Rows { types, rows: (0..result.num_rows()).map(row).collect() })
    }

    async fn shutdown(&mut self) {}
}

/// Runs every record of a file in `slt/`, and fails with all that went wrong.
pub async fn check(name: &str) {
    let script = sqllogictest::parse_file(format!("tests/sql/slt/{name}.slt")).unwrap();
    let mut runner = Runner::new(|| async { Ok(Session::new().await) });
    let mut failures = Vec::new();
    for record in script {
        failures.extend(runner.run_async(record).await.err().map(|error| error.to_string()));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// A test for each named file.
macro_rules! files {
    ($($name:ident),*) => {$(
        #[tokio::test]
        async fn $name() {
            $crate::slt::check(stringify!($name)).await;
        }
    )*};
}
pub(crate) use files;

files!(
    calls,
    column_names,
    column_types,
    embed,
    evaluate,
    explain,
    extreme_values,
    labels,
    models,
    neighbors,
    plans,
    predict,
    read_only,
    related_models,
    sampling,
    text_columns,
    tuning
);
