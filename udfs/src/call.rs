//! The arguments of one call. A function takes what it knows, and whatever is left is refused.

use std::collections::{BTreeMap, VecDeque};
use std::str::FromStr;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, UnaryOperator, Value};
use tabpfn_engine::listed;

use crate::settings::Settings;
use crate::tables::plan_table;

pub(crate) struct Call<'a> {
    context: &'a mut dyn RelationPlannerContext,
    /// How the function is called, for messages.
    usage: &'static str,
    positional: VecDeque<Expr>,
    options: BTreeMap<String, Expr>,
    /// The options that the function has asked for.
    known: Vec<&'static str>,
}

/// A constant that an option can hold.
pub(crate) trait Constant: Sized {
    const EXPECTED: &'static str;
    fn read(expr: &Expr) -> Option<Self>;
}

impl<'a> Call<'a> {
    pub fn new(
        arguments: Vec<FunctionArg>,
        usage: &'static str,
        context: &'a mut dyn RelationPlannerContext,
    ) -> Result<Self> {
        let (mut positional, mut options) = (VecDeque::new(), BTreeMap::new());
        for argument in arguments {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => positional.push_back(value),
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
                | FunctionArg::ExprNamed {
                    name: Expr::Identifier(name),
                    arg: FunctionArgExpr::Expr(value),
                    ..
                } => {
                    if options.insert(name.value.to_lowercase(), value).is_some() {
                        return plan_err!("the option {name} is given twice");
                    }
                }
                other => return plan_err!("cannot read the argument {other}; call it as {usage}"),
            }
        }
        Ok(Self { context, usage, positional, options, known: Vec::new() })
    }

    pub fn settings(&self) -> Settings {
        Settings::of(self.context.context_provider().options())
    }

    pub fn context(&mut self) -> &mut dyn RelationPlannerContext {
        self.context
    }

    pub fn has(&self, option: &str) -> bool {
        self.options.contains_key(option)
    }

    /// Tells `f('model', data)` from the form of a function that fits a model of its own.
    pub fn starts_with_kept_model(&self) -> Result<bool> {
        match self.positional.front().and_then(quoted) {
            Some(_) if self.has("target") => plan_err!(
                "a kept model takes no target; to fit in this call, give a table or a bracketed query first"
            ),
            name => Ok(name.is_some()),
        }
    }

    pub fn model(&mut self) -> Result<String> {
        self.text("a model's name")
    }

    pub fn text(&mut self, what: &str) -> Result<String> {
        let argument = self.next(what)?;
        quoted(&argument).filter(|text| !text.is_empty()).ok_or_else(|| {
            plan_datafusion_err!(
                "expected {what} in single quotes, not {argument}; call it as {}",
                self.usage
            )
        })
    }

    pub fn table(&mut self) -> Result<LogicalPlan> {
        let table = self.next("a table")?;
        self.planned(table)
    }

    pub fn table_option(&mut self, name: &'static str) -> Result<Option<LogicalPlan>> {
        self.take(name).map(|table| self.planned(table)).transpose()
    }

    fn planned(&mut self, table: Expr) -> Result<LogicalPlan> {
        let table = plan_table(table, self.context)?;
        if !table.all_out_ref_exprs().is_empty() {
            return plan_err!(
                "a table argument cannot refer to the outer query; join inside the argument instead"
            );
        }
        Ok(table)
    }

    /// The name of one of the session's tables, as opposed to its rows.
    pub fn table_name(&mut self) -> Result<String> {
        match self.next("a table's name")? {
            name @ (Expr::Identifier(_) | Expr::CompoundIdentifier(_)) => Ok(name.to_string()),
            other => quoted(&other).ok_or_else(|| {
                plan_datafusion_err!("expected a table's name, not {other}; call it as {}", self.usage)
            }),
        }
    }

    fn next(&mut self, what: &str) -> Result<Expr> {
        self.positional
            .pop_front()
            .ok_or_else(|| plan_datafusion_err!("{what} is missing; call it as {}", self.usage))
    }

    fn take(&mut self, name: &'static str) -> Option<Expr> {
        if !self.known.contains(&name) {
            self.known.push(name);
        }
        self.options.remove(name)
    }

    pub fn option<T: Constant>(&mut self, name: &'static str) -> Result<Option<T>> {
        let read = |value| {
            T::read(&value).ok_or_else(|| plan_datafusion_err!("{name} takes {}, not {value}", T::EXPECTED))
        };
        self.take(name).map(read).transpose()
    }

    /// The name of the weights. A read-only session has only its own and the built-in ones.
    pub fn weights(&mut self) -> Result<String> {
        let Settings { weights, read_only, .. } = self.settings();
        match self.option::<String>("weights")? {
            Some(other) if read_only && other != weights && !other.eq_ignore_ascii_case("builtin") => {
                plan_err!(
                    "tabpfn.read_only is set, so no other weights can be opened; remove the option weights"
                )
            }
            named => Ok(named.unwrap_or(weights)),
        }
    }

    /// An option that is one of a few words.
    pub fn choice<T: Copy>(&mut self, name: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(word) = self.option::<String>(name)? else { return Ok(None) };
        match choices.iter().find(|(choice, _)| word.eq_ignore_ascii_case(choice)) {
            Some(&(_, value)) => Ok(Some(value)),
            None => plan_err!(
                "{name} cannot be '{word}'; the choices are {}",
                listed(choices.iter().map(|c| c.0))
            ),
        }
    }

    /// Refuses what no one has taken.
    pub fn finish(&self) -> Result<()> {
        match (self.positional.front(), self.options.keys().next()) {
            (Some(extra), _) => plan_err!("the argument {extra} is one too many; call it as {}", self.usage),
            (_, Some(option)) => {
                plan_err!("there is no option '{option}'; the options are {}", listed(&self.known))
            }
            _ => Ok(()),
        }
    }

    pub fn missing<T>(&self, option: &str) -> Result<T> {
        plan_err!("the option {option} is missing; call it as {}", self.usage)
    }
}

pub(crate) fn quoted(expr: &Expr) -> Option<String> {
    if let Expr::Value(value) = expr { value.value.clone().into_string() } else { None }
}

pub(crate) fn number<T: FromStr>(expr: &Expr) -> Option<T> {
    match expr {
        Expr::Value(value) if let Value::Number(digits, _) = &value.value => digits.parse().ok(),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            format!("-{}", number::<String>(expr)?).parse().ok()
        }
        _ => None,
    }
}

/// Text in quotes, or a bare name.
impl Constant for String {
    const EXPECTED: &'static str = "text in single quotes";

    fn read(expr: &Expr) -> Option<Self> {
        if let Expr::Identifier(name) = expr { Some(name.value.clone()) } else { quoted(expr) }
    }
}

impl Constant for bool {
    const EXPECTED: &'static str = "true or false";

    fn read(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::Value(value) if let Value::Boolean(flag) = value.value => Some(flag),
            _ => None,
        }
    }
}

impl Constant for usize {
    const EXPECTED: &'static str = "a whole number that is not negative";

    fn read(expr: &Expr) -> Option<Self> {
        number(expr)
    }
}

/// `None` for `'auto'`.
pub(crate) struct CountOrAuto(pub Option<usize>);

impl Constant for CountOrAuto {
    const EXPECTED: &'static str = "a count or 'auto'";

    fn read(expr: &Expr) -> Option<Self> {
        let auto = || quoted(expr).filter(|word| word.eq_ignore_ascii_case("auto")).map(|_| None);
        number(expr).map(Some).or_else(auto).map(Self)
    }
}

/// A class label of any type, as text.
pub(crate) struct Label(pub String);

impl Constant for Label {
    const EXPECTED: &'static str = "one of the target's labels";

    fn read(expr: &Expr) -> Option<Self> {
        quoted(expr)
            .or_else(|| number(expr))
            .or_else(|| bool::read(expr).map(|flag| flag.to_string()))
            .map(Self)
    }
}

impl Constant for Vec<String> {
    const EXPECTED: &'static str = "a list of column names such as ['a', 'b']";

    fn read(expr: &Expr) -> Option<Self> {
        items(expr).iter().map(String::read).collect()
    }
}

impl Constant for Vec<f64> {
    const EXPECTED: &'static str = "a list of numbers such as [0.1, 0.9]";

    fn read(expr: &Expr) -> Option<Self> {
        items(expr).iter().map(number).collect()
    }
}

/// A single value counts as a list of one.
pub(crate) fn items(expr: &Expr) -> &[Expr] {
    if let Expr::Array(array) = expr { &array.elem } else { std::slice::from_ref(expr) }
}
