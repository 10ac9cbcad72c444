//! How many rows a plan gives, as far as the lengths of its tables tell.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{FetchType, LogicalPlan, SkipType};

use super::inference::InferenceNode;
use super::node::extension;
use super::stage::StageNode;

/// The number of rows that `plan` gives or, unless it must be `exact`, an upper bound on it.
pub(super) fn rows(plan: &LogicalPlan, lengths: &[(Arc<dyn TableProvider>, u64)], exact: bool) -> Option<u64> {
    let below = || plan.inputs().into_iter().map(|input| rows(input, lengths, exact)).sum::<Option<u64>>();
    let (rows, fetch) = match plan {
        LogicalPlan::Limit(limit) => match (limit.get_skip_type(), limit.get_fetch_type()) {
            (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) => {
                (below().map(|rows| rows.saturating_sub(skip as u64)), fetch)
            }
            _ => (None, None),
        },
        LogicalPlan::Sort(sort) => (below(), sort.fetch),
        LogicalPlan::TableScan(scan) => {
            let table = source_as_provider(&scan.source).ok()?;
            let known = lengths.iter().find(|(other, _)| Arc::ptr_eq(other, &table));
            (known.filter(|_| scan.filters.is_empty()).map(|&(_, rows)| rows), scan.fetch)
        }
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => (below(), None),
        _ if extension::<InferenceNode>(plan).is_some() => (below(), None),
        _ if extension::<StageNode>(plan).is_some_and(|node| node.operator.row_for_row()) => (below(), None),
        _ => (extension::<StageNode>(plan).and_then(|node| node.operator.most_rows()).filter(|_| !exact), None),
    };
    rows.into_iter().chain(fetch.filter(|_| rows.is_some() || !exact).map(|rows| rows as u64)).min()
}
