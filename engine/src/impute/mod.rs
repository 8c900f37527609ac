//! Fills a table's missing values. Each column is predicted from the others as they were given, by a model of
//! the rows where it is known.

mod answers;
mod column;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{cast, filter_record_batch, interleave};
use arrow::datatypes::Schema;

use crate::error::refuse;
use crate::predictor::ROWS_AT_ONCE;
use crate::table::values::Storage;
use crate::{ColumnIndex, Error, Fit, FitOptions, Job, Result};
use column::Column;

/// Each takes a fit on all the others, so the work grows with the square of their number.
const MAX_INCOMPLETE_COLUMNS: usize = 500;

/// The columns of a table that are to be filled, and how.
#[derive(Debug)]
pub struct Impute {
    options: FitOptions,
    columns: Vec<usize>,
    /// The columns that are filled as categories, whatever they hold.
    declared: Vec<usize>,
    /// A column that was asked for by name is filled or refused. Others may be left as they are.
    named: bool,
}

/// One column's fit, whose table is read. [`Self::run`] does the network's work.
pub struct Filling {
    fit: Fit,
    column: Column,
    data: RecordBatch,
    position: usize,
}

impl Impute {
    /// Checks all that can be checked without the rows. The target and the task of `options` are not used.
    /// Without `columns`, it fills the numbers and categories that `options` do not exclude.
    pub fn new(schema: &Schema, columns: Option<&[String]>, mut options: FitOptions) -> Result<Self> {
        let index = ColumnIndex::new(schema.fields());
        let can_be_filled = |at: &usize| {
            use Storage::*;
            matches!(
                Storage::of(schema.field(*at).data_type()),
                Some(Null | Boolean | Integer | Fraction | Text)
            )
        };
        let (excluded, named) = (index.require_all("exclude", &options.exclude)?, columns.is_some());
        let mut columns = match columns {
            Some(names) => index.require_all("columns", names)?,
            None => {
                (0..schema.fields().len()).filter(|at| can_be_filled(at) && !excluded.contains(at)).collect()
            }
        };
        let features =
            options.features.as_ref().map(|names| index.require_all("features", names)).transpose()?;
        let declared = index.require_all("categorical", &options.categorical)?;
        // For a column that is filled and no feature, `categorical` says only how to fill it.
        let only_filled = |at: &usize| {
            let is_feature = !excluded.contains(at) && features.as_ref().is_none_or(|all| all.contains(at));
            columns.contains(at) && !is_feature
        };
        let read_so = declared.iter().filter(|at| !only_filled(at));
        options.categorical = read_so.map(|&at| schema.field(at).name().clone()).collect();
        match features {
            Some(features) if !named => columns.retain(|at| features.iter().any(|feature| feature != at)),
            Some(_) => {}
            None => {
                let nested = schema.fields().iter().filter(|field| Storage::of(field.data_type()).is_none());
                options.exclude.extend(nested.map(|field| field.name().clone()));
            }
        }
        columns.dedup();
        if let Some(field) = columns.iter().find(|at| !can_be_filled(at)).map(|&at| schema.field(at)) {
            let (name, data_type) = (field.name(), field.data_type());
            refuse!("columns: '{name}' is {data_type}, and only numbers, booleans and text can be filled");
        }
        let impute = Self { options, columns, declared, named };
        // The others would report the same mistakes in the options.
        for &position in impute.columns.iter().take(2) {
            impute.options_for(schema, position).select(schema)?;
        }
        Ok(impute)
    }

    /// The positions of the columns that have something to fill in `data`.
    pub fn incomplete(&self, data: &RecordBatch, job: &Job) -> Result<Vec<usize>> {
        let mut incomplete = Vec::new();
        for &position in &self.columns {
            job.check()?;
            incomplete.extend(self.read(data, position)?.map(|_| position));
        }
        if incomplete.len() > MAX_INCOMPLETE_COLUMNS {
            refuse!(
                "{} columns have missing values and the limit is {MAX_INCOMPLETE_COLUMNS}; name fewer in columns",
                incomplete.len()
            );
        }
        Ok(incomplete)
    }

    /// Plans one of the [`Self::incomplete`] columns.
    pub fn plan(&self, data: &RecordBatch, position: usize, job: &Job) -> Result<Filling> {
        let name = data.schema_ref().field(position).name();
        let Some(column) = self.read(data, position)? else { refuse!("'{name}' has nothing to fill") };
        let (mut fields, mut arrays) = (data.schema_ref().fields().to_vec(), data.columns().to_vec());
        let field = fields[position].as_ref().clone().with_data_type(column.labels.data_type().clone());
        (fields[position], arrays[position]) = (field.with_nullable(true).into(), column.labels.clone());
        let schema = Arc::new(Schema::new(fields));
        let options = FitOptions { task: Some(column.kind.task()), ..self.options_for(&schema, position) };
        let fit = Fit::plan(&schema, &[RecordBatch::try_new(schema.clone(), arrays)?], &options, job);
        Ok(Filling { fit: fit.map_err(|error| blame(name, error))?, column, data: data.clone(), position })
    }

    fn options_for(&self, schema: &Schema, position: usize) -> FitOptions {
        let target = schema.field(position).name().clone();
        FitOptions { target, task: None, ..self.options.without(schema, position) }
    }

    fn read(&self, data: &RecordBatch, position: usize) -> Result<Option<Column>> {
        let (field, declared) =
            (data.schema_ref().field(position), self.declared.binary_search(&position).is_ok());
        match Column::read(field, data.column(position), declared, self.named)? {
            Err(cause) if self.named => refuse!("cannot fill '{}': {cause}", field.name()),
            verdict => Ok(verdict.ok().flatten()),
        }
    }
}

impl Filling {
    /// The estimated peak of [`Self::run`].
    pub fn bytes(&self) -> usize {
        self.fit.bytes()
    }

    /// The whole column in its own type, with its missing values filled.
    pub fn run(self, job: &Job) -> Result<ArrayRef> {
        let Self { fit, column, data, position } = self;
        let (field, model) = (data.schema_ref().field(position), fit.run(job)?);
        let mut pieces = vec![column.given.clone()];
        let mut sources: Vec<_> = (0..data.num_rows()).map(|row| (0, row)).collect();
        for start in (0..data.num_rows()).step_by(ROWS_AT_ONCE) {
            let count = ROWS_AT_ONCE.min(data.num_rows() - start);
            let missing = column.missing.slice(start, count);
            for (answer, row) in missing.values().set_indices().enumerate() {
                sources[start + row] = (pieces.len(), answer);
            }
            let answers =
                column.kind.answers(&model, &filter_record_batch(&data.slice(start, count), &missing)?, job);
            pieces
                .push(cast(&answers.map_err(|error| blame(field.name(), error))?, column.given.data_type())?);
        }
        let filled = interleave(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)), &sources)?;
        Ok(cast(&filled, field.data_type())?)
    }
}

fn blame(column: &str, error: Error) -> Error {
    error.within(format_args!("cannot fill '{column}':"))
}
