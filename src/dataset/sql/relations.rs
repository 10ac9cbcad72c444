//! What `FROM` can name: a path, a bound dataset, a reader such as `read_csv(…)`, or a model over any of them.

use std::collections::HashMap;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use arrow::datatypes::FieldRef;
use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, Ident, ObjectName, Spanned, Statement, TableFactor, TableFunctionArgs, Value,
    visit_relations,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::Sql;
use super::arguments::Arguments;
use crate::dataset::frame::Frame;
use crate::dataset::lower::{Lowering, Wants};
use crate::engine::lock;
use crate::io::{self, Format, Source};
use crate::{Error, Result};

pub(super) const MODELS: [&str; 3] = ["classify", "embed", "generate"];

const READERS: [(&str, Format); 8] = [
    ("read_csv", Format::Csv),
    ("read_csv_auto", Format::Csv),
    ("read_parquet", Format::Parquet),
    ("read_json", Format::JsonLines),
    ("read_json_auto", Format::JsonLines),
    ("read_ndjson", Format::JsonLines),
    ("read_arrow", Format::Arrow),
    ("read_xlsx", Format::Xlsx),
];

pub(super) fn calls_a_model(statement: &Statement) -> bool {
    let is_model = |name: &ObjectName| MODELS.contains(&name.to_string().to_ascii_lowercase().as_str());
    visit_relations(statement, |name| if is_model(name) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

pub(super) struct Relations {
    sql: Sql,
    lowering: Lowering,
    wants: Wants,
    /// Set to let DataFusion plan the next relation, which is the only way to ask it for a `WITH` clause's.
    stands_back: AtomicBool,
    columns: Mutex<Vec<FieldRef>>,
    /// The bound datasets, by where the query names them. A query may be planned several times, and lowering a
    /// user's function can call it.
    lowered: Mutex<HashMap<Span, Frame>>,
}

type Context<'a> = &'a mut dyn RelationPlannerContext;

impl Relations {
    pub(super) fn new(sql: Sql, lowering: Lowering, wants: Wants) -> Self {
        Self {
            sql,
            lowering,
            wants,
            stands_back: AtomicBool::new(false),
            columns: Mutex::default(),
            lowered: Mutex::default(),
        }
    }

    /// The columns of every relation so far.
    pub(super) fn columns(&self) -> Vec<FieldRef> {
        lock(&self.columns).clone()
    }

    /// The rows of `name` or of `name(arguments)`, with their hidden columns.
    fn frame(&self, name: &ObjectName, arguments: Option<TableFunctionArgs>, context: Context<'_>) -> Result<Frame> {
        let text = spelling(name);
        let Some(arguments) = arguments else { return self.named(name, &text, context) };
        let function = text.to_ascii_lowercase();
        if MODELS.contains(&function.as_str()) {
            let arguments = Arguments::new(&function, &arguments.args)?;
            let (model, reads_photos) = arguments.named.model(&self.sql.options)?;
            let input = match arguments.paths() {
                Some(inputs) if reads_photos => self.lowering.scan(Source::Images { inputs }, self.wants)?,
                Some(inputs) => self.tables(inputs)?,
                None => self.input(arguments.input, context)?,
            };
            return self.lowering.infer(input, model);
        }
        let reader = READERS.iter().find(|(reader, _)| *reader == function);
        if reader.is_none() && function != "read_images" {
            return self.by_datafusion(name, Some(arguments), context).map(Frame::new).map_err(|error| {
                let known = "read_csv, read_parquet, read_json, read_arrow, read_xlsx, read_images, classify, embed, generate, \
                             range and generate_series";
                Error::Invalid(format!("cannot read FROM {text}(…): {error}. The functions are {known}."))
            });
        }
        let arguments = Arguments::new(&function, &arguments.args)?;
        self.lowering.scan(arguments.source(reader.map(|&(_, format)| format), &self.sql.csv)?, self.wants)
    }

    /// As in DuckDB, a name is first a `WITH` clause's, then a table's, and then a path: of tables, or else of photos.
    fn named(&self, name: &ObjectName, text: &str, context: Context<'_>) -> Result<Frame> {
        if !is_string(name) {
            if let Ok(plan) = self.by_datafusion(name, None, context) {
                return Ok(Frame::new(plan));
            }
            let bound = |same: fn(&str, &str) -> bool| self.sql.tables.iter().rfind(|(name, _)| same(name, text));
            if let Some((_, dataset)) = bound(|a, b| a == b).or_else(|| bound(str::eq_ignore_ascii_case)) {
                let known = lock(&self.lowered).get(&name.span()).cloned();
                let frame = known.map_or_else(|| self.lowering.dataset(dataset, self.wants), Ok)?;
                lock(&self.lowered).insert(name.span(), frame.clone());
                return Ok(frame);
            }
            if !text.contains(['.', '/']) {
                let names = Vec::from_iter(self.sql.tables.iter().map(|(name, _)| name.as_str()));
                let found = if names.is_empty() { String::new() } else { format!("; found {}", names.join(", ")) };
                return Err(Error::Invalid(format!("no table \"{text}\"{found}. A path goes in 'single quotes'.")));
            }
        }
        let inputs = vec![text.to_owned()];
        self.tables(inputs.clone()).or_else(|error| {
            let listed = inputs.clone();
            match matches!(error, Error::Io(io::Error::Invalid { .. }))
                && self.lowering.options.cancel.race(move || Ok(io::are_photos(&listed)))?
            {
                true => self.lowering.scan(Source::Images { inputs }, self.wants),
                false => Err(error),
            }
        })
    }

    fn tables(&self, inputs: Vec<String>) -> Result<Frame> {
        self.lowering.scan(Source::Table { inputs, format: self.sql.format, csv: self.sql.csv.clone() }, self.wants)
    }

    /// A model's first argument, when it is not a path.
    fn input(&self, input: &Expr, context: Context<'_>) -> Result<Frame> {
        match input {
            Expr::Nested(inner) => self.input(inner, context),
            Expr::Identifier(name) => self.frame(&vec![name.clone()].into(), None, context),
            Expr::CompoundIdentifier(name) => self.frame(&name.clone().into(), None, context),
            Expr::Function(call) if let FunctionArguments::List(list) = &call.args => {
                self.frame(&call.name, Some(TableFunctionArgs { args: list.args.clone(), settings: None }), context)
            }
            Expr::Subquery(query) => {
                let derived =
                    TableFactor::Derived { lateral: false, subquery: query.clone(), alias: None, sample: None };
                super::with_bare_names(Frame::new(context.plan(derived)?))
            }
            Expr::Value(value) if let Value::DoubleQuotedString(name) = &value.value => {
                self.frame(&vec![Ident::with_span(value.span, name)].into(), None, context)
            }
            _ => Err(Error::Invalid(format!("a model reads a 'path', a table or a (subquery), not {input}"))),
        }
    }

    fn by_datafusion(
        &self,
        name: &ObjectName,
        args: Option<TableFunctionArgs>,
        context: Context<'_>,
    ) -> Result<LogicalPlan> {
        self.stands_back.store(true, Relaxed);
        Ok(context.plan(TableFactor::Table {
            name: name.clone(),
            alias: None,
            args,
            with_hints: Vec::new(),
            version: None,
            with_ordinality: false,
            partitions: Vec::new(),
            json_path: None,
            sample: None,
            index_hints: Vec::new(),
        })?)
    }
}

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: Context<'_>,
    ) -> datafusion::error::Result<RelationPlanning> {
        let (name, alias, args) = match relation {
            TableFactor::Table { name, alias, args, .. } if !self.stands_back.swap(false, Relaxed) => {
                (name, alias, args)
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        let mut frame = self.frame(&name, args, context)?.visible()?;
        lock(&self.columns).extend(frame.schema().fields().iter().cloned());
        if alias.is_none() {
            frame = frame.then(|plan| plan.alias(TableReference::bare(default_alias(&spelling(&name)))))?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(frame.plan, alias))))
    }
}

impl fmt::Debug for Relations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Relations")
    }
}

/// Whether it is in single quotes, which make it a path.
pub(super) fn is_string(name: &ObjectName) -> bool {
    name.0.first().and_then(|part| part.as_ident()).is_some_and(|it| it.quote_style == Some('\''))
}

/// The name without its quotes.
pub(super) fn spelling(name: &ObjectName) -> String {
    Vec::from_iter(name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str()))).join(".")
}

/// `tx` for `data/tx.csv.gz` and for `data/tx/`. A glob keeps all of its path, so that two of them differ.
fn default_alias(path: &str) -> Arc<str> {
    let last = path.trim_end_matches('/').rsplit('/').next().unwrap_or(path);
    last.split('.').next().filter(|stem| !stem.is_empty() && !path.contains('*')).unwrap_or(path).into()
}
