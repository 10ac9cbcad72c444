//! Two datasets as one: the rows of both, or their rows side by side.

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, JoinType, ScalarValue};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, ident, lit, when};
use serde::{Deserialize, Serialize};

use super::columns::aliased;
use super::strings;
use crate::dataset::frame::Frame;
use crate::dataset::{Dataset, Step};
use crate::io::PARTITION;
use crate::{Error, Result};

/// How the rows of two datasets are matched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Join {
    /// Which rows are kept though nothing matches them.
    pub how: JoinKind,
    /// The columns that must be equal. A null equals nothing.
    pub on: Vec<String>,
    /// Their names in the right dataset, if they differ. Keys that have one name become one column.
    pub right_on: Vec<String>,
    /// Put after the name of a left column that the right has too.
    pub left_suffix: String,
    /// Put after the name of a right column that the left has too. The default is `_right`.
    pub right_suffix: String,
}

/// Which rows a join keeps though nothing matches them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JoinKind {
    /// None.
    #[default]
    Inner,
    /// Those of the left.
    Left,
    /// Those of the right. The result is then in the right's order.
    Right,
    /// All. Those of the right come last.
    Outer,
}

impl Join {
    /// A join on columns that both datasets have.
    pub fn new(how: JoinKind, on: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { how, on: strings(on), ..Self::default() }
    }
}

impl Default for Join {
    fn default() -> Self {
        let (on, right_on) = (Vec::new(), Vec::new());
        Self { how: JoinKind::Inner, on, right_on, left_suffix: String::new(), right_suffix: "_right".into() }
    }
}

impl Dataset {
    /// These rows, then those of `other`. Columns are matched by name, and are null where a side lacks them.
    pub fn union(self, other: Self) -> Self {
        self.then(Step::Union(other))
    }

    /// Each row, in order, beside each row of `right` that matches it. It is fastest if `right` fits in memory, and
    /// spills to disk if not.
    pub fn join(self, right: Self, join: Join) -> Self {
        self.then(Step::Join(right, join))
    }
}

impl Frame {
    pub(in crate::dataset) fn union(self, other: Self) -> Result<Self> {
        let mut columns = Vec::from_iter(self.fields().map(|field| (field.name().clone(), field.data_type().clone())));
        for field in other.fields() {
            match columns.iter_mut().find(|(name, _)| name == field.name()) {
                Some((name, kind)) => *kind = common_type(kind, field.data_type(), &format!("the two {name:?}"))?,
                None => columns.push((field.name().clone(), field.data_type().clone())),
            }
        }
        // A side whose partitions are not counted in advance becomes one.
        let align = |side: Self, first_partition: usize| {
            let mut aligned = Vec::new();
            for (name, kind) in &columns {
                let value = if side.has(name) { ident(name) } else { lit(ScalarValue::Null) };
                aligned.push(value.cast_to(kind, side.plan.schema())?.alias(name));
            }
            let own = if side.has(PARTITION) && side.partitions.is_some() { ident(PARTITION) } else { lit(0_u64) };
            aligned.push((own + lit(first_partition as u64)).alias(PARTITION));
            side.project(aligned)
        };
        let [before, after] = [&self, &other].map(|side| side.partitions.unwrap_or(1));
        let (first, second) = (align(self, 0)?, align(other, before)?);
        Ok(Self { partitions: Some(before + after), ..first.then(|plan| plan.union(second.plan))? })
    }

    pub(in crate::dataset) fn join(self, right: Self, join: &Join) -> Result<Self> {
        let right_on = if join.right_on.is_empty() { &join.on } else { &join.right_on };
        if join.on.is_empty() || join.on.len() != right_on.len() {
            return Err(Error::Invalid(
                "a join needs at least one key, and as many on the right as on the left".into(),
            ));
        }
        let of = |side: &str, field: &Field| Expr::Column(Column::new(Some(side), field.name()));
        let (mut equalities, mut shared) = (Vec::new(), Vec::new());
        for (left_name, right_name) in join.on.iter().zip(right_on) {
            let left = self.field(left_name, "Join on some of those.")?;
            let right = right.field(right_name, "Join on some of those, which are the right side's.")?;
            let both = format!("the keys {left_name:?} and {right_name:?}");
            let kind = common_type(left.data_type(), right.data_type(), &both)?;
            // A condition on one side's key reaches the other's only if both are bare columns.
            let [left, right] = [("left", left), ("right", right)].map(|(side, key)| match *key.data_type() == kind {
                true => of(side, key),
                false => cast(of(side, key), kind.clone()),
            });
            equalities.push(left.clone().eq(right.clone()));
            if left_name == right_name {
                let key = match join.how {
                    JoinKind::Inner | JoinKind::Left => left,
                    JoinKind::Right => right,
                    JoinKind::Outer => when(left.clone().is_null(), right).otherwise(left)?,
                };
                shared.push((left_name, key));
            }
        }

        let key = |field: &Field| shared.iter().find(|(name, _)| *name == field.name()).map(|(_, key)| key.clone());
        let name = |field: &Field, other: &Self, suffix: &str| {
            format!("{}{}", field.name(), if other.has(field.name()) { suffix } else { "" })
        };
        let lefts = self.fields().map(|field| match key(field) {
            Some(key) => (field.name().clone(), key),
            None => (name(field, &right, &join.left_suffix), of("left", field)),
        });
        let rights = right.fields().filter(|field| key(field).is_none());
        let rights = rights.map(|field| (name(field, &self, &join.right_suffix), of("right", field)));
        let columns = aliased(lefts.chain(rights).collect(), "Give the join other suffixes.")?;

        let left = self.visible()?.then(|plan| plan.alias("left"))?;
        let right = right.visible()?.then(|plan| plan.alias("right"))?;
        let (first, second, kind) = match join.how {
            JoinKind::Inner => (left, right, JoinType::Inner),
            JoinKind::Left => (left, right, JoinType::Left),
            JoinKind::Right => (right, left, JoinType::Left),
            JoinKind::Outer => (left, right, JoinType::Full),
        };
        first.then(|plan| plan.join_on(second.plan, kind, equalities))?.project(columns)
    }
}

/// The type that holds the values of both. SQL would also mix text with numbers, and round to the coarser type.
pub(super) fn common_type(a: &DataType, b: &DataType, columns: &str) -> Result<DataType> {
    use DataType::{Date32, Date64, Dictionary, Float64, Null, Timestamp};

    let both = |test: fn(&DataType) -> bool| test(a) && test(b);
    let common = match (a, b) {
        _ if a == b => Some(a.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => Some(common_type(values, other, columns)?),
        (Timestamp(a, zone), Timestamp(b, other)) => {
            (zone.is_some() == other.is_some()).then(|| Timestamp(*a.max(b), zone.clone()))
        }
        (time @ Timestamp(..), Date32 | Date64) | (Date32 | Date64, time @ Timestamp(..)) => Some(time.clone()),
        _ if both(DataType::is_numeric) && (a.is_floating() || b.is_floating()) => Some(Float64),
        _ if [DataType::is_numeric, DataType::is_string, DataType::is_binary, DataType::is_nested]
            .into_iter()
            .any(both) =>
        {
            comparison_coercion(a, b)
        }
        _ => None,
    };
    common.ok_or_else(|| Error::Invalid(format!("{columns} hold {a} and {b}, which do not mix. Cast one of them.")))
}
