//! Puts a [`Flattening`] above training rows or rows to predict.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Field;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use tabpfn_engine::{ColumnIndex, listed};
use tabpfn_relational::{Instant, Kind};

use super::Flattening;
use super::operator::{Flatten, Use};
use crate::errors::{at_planning, refused};
use crate::plan::{Rows, check_names, reading};

impl Flattening {
    /// `rows` and their features, with past labels from the rows themselves.
    pub fn training(&self, function: &'static str, rows: LogicalPlan, prefix: &str) -> Result<LogicalPlan> {
        self.clone().apply(function, rows, prefix, Use::Training)
    }

    /// `rows` and their features, with past labels from what [`Self::history`] gave. Rows are independent,
    /// and one more than a horizon past the end of the data is refused unless there is an `as_of`.
    pub fn predicting(
        &self,
        function: &'static str,
        rows: LogicalPlan,
        history: Option<RecordBatch>,
        as_of: Option<Instant>,
    ) -> Result<LogicalPlan> {
        self.plan.check().map_err(refused)?;
        if self.key.len() != self.plan.schema().tables()[0].primary_key.len() {
            return plan_err!("the key does not fit the feature plan; fit the model again");
        }
        if self.tables.len() + usize::from(history.is_some()) != self.plan.schema().tables().len() {
            return plan_err!("the label history does not fit the feature plan; fit the model again");
        }
        let (index, mut this) = (ColumnIndex::new(rows.schema().fields()), self.clone());
        let lacks = |names: &[String]| names.iter().any(|name| matches!(index.find(name), Ok(None)));
        // The entity's own table can be scored, at one time.
        if lacks(&this.key) {
            this.key.clone_from(&self.plan.schema().tables()[0].primary_key);
        }
        this.time.take_if(|time| as_of.is_some() && lacks(std::slice::from_ref(time)));
        if lacks(&this.key) || lacks(this.time.as_slice()) {
            return plan_err!(
                "the rows need the key and time that the model was fitted with, {}; name them so with AS, or give \
                 one time with as_of. Their columns are {}",
                listed(self.key.iter().chain(&self.time)),
                index.names()
            );
        }
        Self { as_of: as_of.or(self.as_of), ..this }.apply(function, rows, "", Use::Predicting { history })
    }

    /// As [`Self::predicting`], with past labels from the query `train` that this was parsed for.
    pub fn predicting_after(
        &self,
        function: &'static str,
        rows: LogicalPlan,
        train: LogicalPlan,
    ) -> Result<LogicalPlan> {
        if self.past_label.is_none() {
            return self.predicting(function, rows, None, None);
        }
        if !train.get_parameter_names()?.is_empty() {
            return plan_err!(
                "with entity and horizon, the training query takes no parameters; call tabpfn_fit first"
            );
        }
        let columns = self.history_columns(train.schema().as_arrow())?;
        let labels = LogicalPlanBuilder::from(train).select(columns)?.build()?;
        self.clone().apply(function, rows, "", Use::PredictingAfter(labels.into()))
    }

    fn apply(
        mut self,
        function: &'static str,
        rows: LogicalPlan,
        prefix: &str,
        usage: Use,
    ) -> Result<LogicalPlan> {
        let columns = rows.schema().fields();
        let index = ColumnIndex::new(columns);
        for name in &mut self.key {
            *name = columns[index.require("key", name).map_err(at_planning)?].name().clone();
        }
        if let Some(name) = &mut self.time {
            let time = &columns[index.require("time", name).map_err(at_planning)?];
            check_time(time)?;
            name.clone_from(time.name());
        }
        let fields = self.features().iter().map(|f| f.field().with_name(format!("{prefix}{}", f.name())));
        let fields = fields.collect();
        check_names(&rows, &fields, "leave it out, or add prefix => 'p_' to tabpfn_flatten")?;
        let target = self.past_label.as_ref().filter(|_| matches!(usage, Use::Training));
        let needs = self.key.iter().chain(&self.time).chain(target).cloned().collect();
        let extended = Rows::Extended { needs, independent: target.is_none() };
        reading(Flatten { function, flattening: self.into(), usage }, rows, extended, fields)
    }
}

/// Refuses a column that could never be read as times.
pub(crate) fn check_time(field: &Field) -> Result<()> {
    match (field.name(), field.data_type()) {
        (_, data_type) if data_type.is_null() || Kind::of(data_type).is_some_and(|k| k != Kind::Number) => {
            Ok(())
        }
        (name, other) => plan_err!(
            "the time column '{name}' is {other}, not a date or timestamp; convert it with to_timestamp or make_date"
        ),
    }
}
