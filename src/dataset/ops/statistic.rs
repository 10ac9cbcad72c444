//! What can be computed over many rows, and which columns and names a request for it comes to.

use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::dataset::frame::Frame;
use crate::{Error, Result};

/// A function of many rows. Each passes over nulls, and takes NaN for a value above all others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Statistic {
    /// The number of rows.
    Rows,
    /// The number of values that are not null.
    Count,
    /// The sum. One of integers stops the job if it does not fit in 64 bits.
    Sum,
    /// The smallest value.
    Min,
    /// The largest value.
    Max,
    /// The mean.
    Mean,
    /// The standard deviation.
    Std {
        /// 1 for a sample's, 0 for a population's.
        ddof: u8,
    },
    /// The variance.
    Var {
        /// 1 for a sample's, 0 for a population's.
        ddof: u8,
    },
    /// Pearson's correlation, over the rows that have both values.
    Corr {
        /// The other column.
        with: String,
    },
    /// The first value, in input order.
    First,
    /// The last value, in input order.
    Last,
}

/// A statistic of one column, or of each column that it suits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Aggregate {
    /// What is computed.
    pub function: Statistic,
    /// By default, every column that is not a key and whose type suits the function.
    #[serde(default)]
    pub column: Option<String>,
    /// The result's name, in which `{}` stands for the column's. By default it is such as `count()` or `sum(x)`. It
    /// is the column's own for `Var`, `First` and `Last`, and over time, unless two results would then share it.
    #[serde(default)]
    pub name: Option<String>,
}

impl Aggregate {
    /// The number of rows.
    pub fn rows() -> Self {
        Self::all(Statistic::Rows)
    }

    /// A statistic of one column.
    pub fn of(function: Statistic, column: impl Into<String>) -> Self {
        Self { column: Some(column.into()), ..Self::all(function) }
    }

    /// A statistic of each column that it suits.
    pub fn all(function: Statistic) -> Self {
        Self { function, column: None, name: None }
    }

    /// Names the result.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }
}

impl Statistic {
    /// What the aggregate of SQL with this name computes, if it is a sum, a mean or a spread.
    pub(in crate::dataset) fn of_floats(name: &str) -> Option<Self> {
        Some(match name {
            "sum" => Self::Sum,
            "avg" => Self::Mean,
            "var" => Self::Var { ddof: 1 },
            "var_pop" => Self::Var { ddof: 0 },
            "stddev" => Self::Std { ddof: 1 },
            "stddev_pop" => Self::Std { ddof: 0 },
            _ => return None,
        })
    }

    pub(super) fn name(&self) -> &str {
        match self {
            Self::Rows | Self::Count => "count",
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::Mean => "mean",
            Self::Std { .. } => "std",
            Self::Var { .. } => "var",
            Self::Corr { .. } => "corr",
            Self::First => "first",
            Self::Last => "last",
        }
    }

    fn suits(&self, kind: &DataType) -> bool {
        match self {
            Self::Rows | Self::Count | Self::First | Self::Last => true,
            Self::Min | Self::Max => !kind.is_nested(),
            _ => is_number(kind),
        }
    }
}

/// In arithmetic, true is 1.
pub(super) fn is_number(kind: &DataType) -> bool {
    kind.is_numeric() || kind == &DataType::Boolean
}

/// What a list of aggregates is computed over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Over {
    Groups,
    Periods,
    Windows,
}

/// One column of a result.
#[derive(Clone, Debug)]
pub(in crate::dataset) struct Measure {
    pub(in crate::dataset) function: Statistic,
    /// Empty for [`Statistic::Rows`].
    pub(in crate::dataset) column: String,
    pub(in crate::dataset) name: String,
}

impl Frame {
    /// Spells the aggregates out over these columns. `keys` are passed over unless they are named.
    pub(super) fn measures(&self, aggregates: &[Aggregate], keys: &[String], over: Over) -> Result<Vec<Measure>> {
        let mut pairs = Vec::new();
        for aggregate in aggregates {
            let columns = self.measured(aggregate, keys, over)?;
            pairs.extend(columns.into_iter().map(|column| (aggregate, column)));
        }
        let keeps_name = |aggregate: &Aggregate| match aggregate.function {
            _ if aggregate.name.is_some() => false,
            Statistic::Rows | Statistic::Corr { .. } => false,
            Statistic::Var { .. } | Statistic::First | Statistic::Last => true,
            _ => over != Over::Groups,
        };
        let measures = pairs.iter().map(|(aggregate, column)| {
            let sharing = || pairs.iter().filter(|(other, same)| same == column && keeps_name(other)).count();
            let name = match (&aggregate.name, &aggregate.function) {
                (Some(name), _) => name.replace("{}", column),
                _ if keeps_name(aggregate) && sharing() == 1 && !keys.contains(column) => column.clone(),
                (_, Statistic::Corr { with }) => format!("corr({column},{with})"),
                (_, function) => format!("{}({column})", function.name()),
            };
            Measure { function: aggregate.function.clone(), column: column.clone(), name }
        });
        Ok(measures.collect())
    }

    fn measured(&self, aggregate: &Aggregate, keys: &[String], over: Over) -> Result<Vec<String>> {
        let function = &aggregate.function;
        let suits = |field: &Field| {
            function.suits(field.data_type()) && (over != Over::Windows || is_number(field.data_type()))
        };
        let check = |name: &String| match self.field(name, "Aggregate some of those.")? {
            field if suits(field) => Ok(()),
            field => Err(Error::Invalid(format!(
                "cannot take the {} of column {name:?}, which holds {}. Cast it to a number first.",
                function.name(),
                field.data_type()
            ))),
        };
        match function {
            Statistic::Rows => return Ok(vec![String::new()]),
            Statistic::Corr { with } => check(with)?,
            Statistic::Std { ddof: 2.. } | Statistic::Var { ddof: 2.. } => {
                return Err(Error::Invalid("ddof is 1 for a sample, or 0 for a population".into()));
            }
            _ => {}
        }
        if let Some(name) = &aggregate.column {
            return check(name).map(|()| vec![name.clone()]);
        }
        let fields = self.fields().filter(|field| suits(field) && !keys.contains(field.name()));
        match Vec::from_iter(fields.map(|field| field.name().clone())) {
            none if none.is_empty() => Err(Error::Invalid(format!("no column has a {} to take", function.name()))),
            columns => Ok(columns),
        }
    }
}
