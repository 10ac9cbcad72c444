//! Makes a plan's arithmetic exact, for SQL and for steps alike.
//!
//! DataFusion lets integers wrap, and compares floats by their bits: it has two zeros, and NaNs on both sides of the
//! numbers. Here an integer that does not fit stops the job, the zeros are equal, and every NaN is one value above
//! all others.

mod kernel;
mod sliding;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::functions_aggregate::correlation::CorrelationAccumulator;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{merge_schema, split_conjunction};
use datafusion::logical_expr::{
    AggregateUDF, Distinct, Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, Operator, Projection, Volatility, cast,
    create_udaf,
};
use datafusion::optimizer::AnalyzerRule;

use self::kernel::Kernel;
pub(super) use self::kernel::{from_rank, rank, settled};
use super::ops::distinct_rows;
use super::ops::ends::End;

/// Runs once the types are settled.
#[derive(Debug)]
pub(super) struct Exact;

impl AnalyzerRule for Exact {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(|plan| rewrite(plan).map(Transformed::yes))?.data)
    }

    fn name(&self) -> &str {
        "exact"
    }
}

/// DataFusion's `corr`, always with running means. For groups it would otherwise subtract sums of squares, which
/// leaves nothing of large values that lie close together, such as times.
pub(super) fn correlation() -> AggregateUDF {
    let state = Vec::from_iter([DataType::UInt64].into_iter().chain(vec![DataType::Float64; 5]));
    create_udaf(
        "corr",
        vec![DataType::Float64; 2],
        Arc::new(DataType::Float64),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(CorrelationAccumulator::try_new()?))),
        Arc::new(state),
    )
}

fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (inputs, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    let types = Types(&inputs);
    let mut plan = plan
        .map_expressions(|expression| {
            let name = names.save(&expression);
            let rewritten = expression.transform_up(|part| Ok(Transformed::yes(types.exact(part))))?;
            Ok(rewritten.update_data(|expression| name.restore(expression)))
        })?
        .data;

    let mut finishers = Vec::new();
    let mut widen = |functions: &mut Vec<Expr>| {
        for function in functions {
            let name = names.save(function);
            finishers.push(types.widen(function));
            *function = name.restore(std::mem::take(function));
        }
    };
    match &mut plan {
        LogicalPlan::Aggregate(aggregate) => {
            for key in aggregate.group_expr.iter_mut().filter(|key| !matches!(key, Expr::GroupingSet(_))) {
                let name = names.save(key);
                types.settle(key);
                *key = name.restore(std::mem::take(key));
            }
            widen(&mut aggregate.aggr_expr);
        }
        LogicalPlan::Window(window) => widen(&mut window.window_expr),
        LogicalPlan::Sort(sort) => sort.expr.iter_mut().for_each(|key| types.settle(&mut key.expr)),
        LogicalPlan::Join(join) => {
            join.on.iter_mut().flat_map(|(left, right)| [left, right]).for_each(|key| types.settle(key));
        }
        // A subquery that refers to its outer query can become a join only if it has none of our stages.
        LogicalPlan::Distinct(Distinct::All(input)) if input.all_out_ref_exprs().is_empty() => {
            return Ok(distinct_rows(input)?);
        }
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let floats = input.schema().fields().iter().map(|field| field.data_type().is_floating());
            let kernels = floats.map(|is_float| is_float.then_some(Kernel::Settle)).collect();
            *input = Arc::new(finish(LogicalPlan::clone(input), kernels)?);
        }
        _ => {}
    }
    if finishers.iter().any(Option::is_some) { finish(plan.recompute_schema()?, finishers) } else { Ok(plan) }
}

/// Applies the kernels to the last columns of `plan`, one each, and keeps the names.
fn finish(plan: LogicalPlan, kernels: Vec<Option<Kernel>>) -> Result<LogicalPlan> {
    let columns = plan.schema().columns();
    let kernels = std::iter::repeat_n(None, columns.len() - kernels.len()).chain(kernels);
    let finish = |(column, kernel): (Column, Option<Kernel>)| match kernel {
        Some(kernel) => kernel.call(vec![Expr::Column(column.clone())]).alias_qualified(column.relation, column.name),
        None => Expr::Column(column),
    };
    let columns = columns.into_iter().zip(kernels).map(finish).collect();
    Ok(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(plan))?))
}

/// The columns that an operator's expressions may use.
struct Types<'a>(&'a DFSchema);

impl Types<'_> {
    fn of(&self, value: &Expr) -> DataType {
        value.get_type(self.0).unwrap_or(DataType::Null)
    }

    /// Gives a float one zero and one NaN, so that it can be compared by its bits.
    fn settle(&self, value: &mut Expr) {
        if self.of(value).is_floating() {
            *value = Kernel::Settle.call(vec![std::mem::take(value).unalias()]);
        }
    }

    fn exact(&self, mut expression: Expr) -> Expr {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, Minus, Multiply, NotEq, Plus};

        // DataFusion can turn a correlated subquery into a join only if it sees the bare columns.
        let is_correlated = expression.contains_outer();
        if let Expr::AggregateFunction(call) = &mut expression
            && let Some(filter) = call.params.filter.as_deref_mut().filter(|it| self.of(it) != DataType::Boolean)
        {
            *filter = cast(std::mem::take(filter), DataType::Boolean);
        }
        match &mut expression {
            Expr::BinaryExpr(pair) => match pair.op {
                Plus | Minus | Multiply if self.of(&pair.left).is_integer() && self.of(&pair.right).is_integer() => {
                    let operands = [&mut pair.left, &mut pair.right].map(|operand| std::mem::take(&mut **operand));
                    return Kernel::Checked(pair.op).call(operands.into());
                }
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom if !is_correlated => {
                    self.settle(&mut pair.left);
                    self.settle(&mut pair.right);
                }
                _ => {}
            },
            Expr::Negative(value) if self.of(value).is_signed_integer() => {
                return Kernel::Negate.call(vec![std::mem::take(&mut **value)]);
            }
            Expr::Between(range) => {
                [&mut range.expr, &mut range.low, &mut range.high].into_iter().for_each(|part| self.settle(part));
            }
            Expr::InList(test) => test.list.iter_mut().chain([&mut *test.expr]).for_each(|part| self.settle(part)),
            Expr::AggregateFunction(call) if call.params.distinct => {
                call.params.args.iter_mut().for_each(|argument| self.settle(argument));
            }
            Expr::AggregateFunction(call) => return self.by_place(call).unwrap_or(expression),
            Expr::WindowFunction(call) => {
                let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
                call.params.partition_by.iter_mut().chain(order).for_each(|key| self.settle(key));
                let slides = !call.params.window_frame.start_bound.is_unbounded() && !call.params.distinct;
                let is_float = matches!(&call.params.args[..], [value] if self.of(value) == DataType::Float64);
                if slides
                    && is_float
                    && let Some(function) = sliding::function(call.fun.name())
                {
                    call.fun = Arc::new(function).into();
                }
            }
            _ => {}
        }
        expression
    }

    /// What `arg_min` and `arg_max` of a number or a time come to, as an aggregate that can be split over the cores.
    fn by_place(&self, call: &AggregateFunction) -> Option<Expr> {
        let ([value], [key], Some(filter)) = (&call.params.args[..], &call.params.order_by[..], &call.params.filter)
        else {
            return None;
        };
        let is_present = |part: &Expr| split_conjunction(filter).contains(&&part.clone().is_not_null());
        let kind = self.of(&key.expr);
        let has_places = kind.is_signed_integer()
            || kind.is_floating()
            || matches!(kind, DataType::Timestamp(..) | DataType::Date32);
        if call.func.name() != "first_value" || !has_places || !is_present(value) || !is_present(&key.expr) {
            return None;
        }
        let place = Kernel::Place { descending: !key.asc }.call(vec![key.expr.clone()]);
        End::First.of(value.clone(), place).filter(Expr::clone(filter)).build().ok()
    }

    /// Has an aggregate work in a type in which it is exact, and says how to get back from that type.
    fn widen(&self, function: &mut Expr) -> Option<Kernel> {
        let (name, arguments) = match function {
            Expr::Alias(alias) => return self.widen(&mut alias.expr),
            Expr::AggregateFunction(call) => (call.func.name(), &mut call.params.args),
            Expr::WindowFunction(call) => (call.fun.name(), &mut call.params.args),
            _ => return None,
        };
        let [argument] = &mut arguments[..] else { return None };
        let kind = self.of(argument);
        match name {
            "sum" if kind.is_integer() => {
                *argument = Kernel::Widen.call(vec![std::mem::take(argument)]);
                Some(Kernel::Narrow(kind))
            }
            "min" | "max" if kind.is_floating() => {
                *argument = Kernel::Rank.call(vec![std::mem::take(argument)]);
                Some(Kernel::FromRank(kind))
            }
            _ => None,
        }
    }
}
