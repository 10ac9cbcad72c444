//! SQL's commonest window functions, as a sort and one pass over its rows: the ranks, and statistics of floats over a
//! frame that ends at the current row.
//!
//! DataFusion makes scalars for every partition and every row, which takes ten times as long. It keeps any window that
//! has another function or frame.

mod pass;

use arrow::datatypes::{DataType, Field};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, ident,
};
use datafusion::optimizer::AnalyzerRule;

use self::pass::{Function, Pass, Reach};
use super::expr::time_type;
use super::frame::Frame;
use super::ops::Statistic;
use super::ops::period::{DAY, tick};
use crate::io::HIDDEN;

/// Runs once the types are settled.
#[derive(Debug)]
pub(super) struct Windows;

impl AnalyzerRule for Windows {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let own = if let LogicalPlan::Window(window) = &plan { rewrite(window)? } else { None };
            Ok(own.map_or_else(|| Transformed::no(plan), Transformed::yes))
        })?;
        Ok(rewritten.data)
    }

    fn name(&self) -> &str {
        "windows"
    }
}

fn rewrite(window: &Window) -> Result<Option<LogicalPlan>> {
    let input = window.input.schema();
    let calls = window.window_expr.iter().map(|call| match call.clone().unalias_nested().data {
        Expr::WindowFunction(call) => Some(*call),
        _ => None,
    });
    let Some(calls) = calls.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let Some(WindowFunction { params: first, .. }) = calls.first() else { return Ok(None) };

    // The pass finds its columns by name, so whatever has no name of its own gets one.
    let mut columns = Vec::from_iter(input.columns().into_iter().map(Expr::Column));
    let mut name = |value: &Expr| match value {
        Expr::Column(column) if input.fields_with_unqualified_name(&column.name).len() == 1 => column.name.clone(),
        _ => {
            let name = format!("{HIDDEN}window_{}", columns.len());
            columns.push(value.clone().alias(&name));
            name
        }
    };
    let functions = calls.iter().map(|call| {
        let has_same_keys = call.params.partition_by == first.partition_by && call.params.order_by == first.order_by;
        function(call, input, &mut name).filter(|_| has_same_keys)
    });
    let Some(functions) = functions.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let partition = Vec::from_iter(first.partition_by.iter().map(&mut name));
    let order = Vec::from_iter(first.order_by.iter().map(|key| name(&key.expr)));
    let keys = order.iter().zip(&first.order_by).map(|(name, key)| key.with_expr(ident(name)));
    let keys = Vec::from_iter(partition.iter().map(|name| ident(name).sort(true, false)).chain(keys));

    let results = &window.schema.fields()[input.fields().len()..];
    let results = Vec::from_iter(results.iter().map(|field| Field::clone(field)));
    let mut rows = Frame::new(LogicalPlan::clone(&window.input)).project(columns)?;
    if !keys.is_empty() {
        rows = rows.then(|plan| plan.sort(keys))?;
    }
    let rows = rows.through(Pass { partition, order, functions, results })?;
    Ok(Some(rows.project(window.schema.columns().into_iter().map(Expr::Column).collect())?.plan))
}

fn function(call: &WindowFunction, input: &DFSchema, name: impl FnOnce(&Expr) -> String) -> Option<Function> {
    let params = Some(&call.params).filter(|params| params.filter.is_none() && !params.distinct)?;
    Some(match (call.fun.name(), &params.args[..]) {
        ("row_number", []) => Function::RowNumber,
        ("rank", []) => Function::Rank,
        ("dense_rank", []) => Function::DenseRank,
        (function, [value]) if value.get_type(input).ok()? == DataType::Float64 => {
            let key = params.order_by.first().and_then(|key| key.expr.get_type(input).ok());
            let (statistic, reach) = (Statistic::of_floats(function)?, reach(&params.window_frame, key)?);
            let with_peers = params.window_frame.units == WindowFrameUnits::Range;
            Function::Moving { statistic, column: name(value), reach, with_peers }
        }
        _ => return None,
    })
}

/// `key` is the type of the first key of the order.
fn reach(frame: &WindowFrame, key: Option<DataType>) -> Option<Reach> {
    let (WindowFrameBound::Preceding(distance), WindowFrameBound::CurrentRow) = (&frame.start_bound, &frame.end_bound)
    else {
        return None;
    };
    let whole = || match distance.cast_to(&DataType::UInt64) {
        Ok(ScalarValue::UInt64(count)) => count,
        _ => None,
    };
    match (frame.units, distance, key) {
        (WindowFrameUnits::Groups, ..) => None,
        _ if distance.is_null() => Some(Reach::All),
        (WindowFrameUnits::Rows, ..) => Some(Reach::Rows(whole()?.checked_add(1)?.try_into().ok()?)),
        (_, _, Some(key)) if key.is_signed_integer() => Some(Reach::Within(whole()?, DataType::Int64)),
        // Months differ in length, and so do the days of a time zone.
        (_, ScalarValue::IntervalMonthDayNano(Some(length)), Some(key))
            if length.months == 0 && (length.days == 0 || !matches!(key, DataType::Timestamp(_, Some(_)))) =>
        {
            let times = time_type(&Field::new("", key, true)).ok()?;
            let nanoseconds = i64::from(length.days).checked_mul(DAY)?.checked_add(length.nanoseconds)?;
            Some(Reach::Within((nanoseconds / tick(&times)).try_into().ok()?, times))
        }
        _ => None,
    }
}
