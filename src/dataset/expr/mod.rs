//! An expression over one row, as data: built in Rust, sent from Python as JSON, or written in SQL.

mod calls;
mod lower;
mod value;

use std::fmt;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

pub(super) use self::lower::time_type;
pub use self::value::Value;

/// A value computed from each row. Text converts to an expression as SQL: for text itself, use [`lit`].
///
/// ```
/// use forebay::{Expr, col, lit};
///
/// let year = Expr::call("year", [col("ts")]);
/// let wanted = year.equals(lit(1970)) & col("state").is_in(["Texas", "Ohio"]);
/// let same: Expr = "year(ts) = 1970 AND state IN ('Texas', 'Ohio')".into();
/// ```
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Expr(Node);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Node {
    Col(String),
    Lit(Value),
    Call(String, Vec<Expr>),
    Cast(Box<Expr>, String),
    #[serde(untagged)]
    Sql(String),
}

/// The column of this name, exactly as it is written.
pub fn col(name: impl Into<String>) -> Expr {
    Expr(Node::Col(name.into()))
}

/// A constant.
pub fn lit(value: impl Into<Value>) -> Expr {
    Expr(Node::Lit(value.into()))
}

macro_rules! comparisons {
    ($($method:ident $name:literal),*) => {$(
        #[doc = concat!("`self ", $name, " other`, or null if either is.")]
        pub fn $method(self, other: Self) -> Self {
            Self::call($name, [self, other])
        }
    )*};
}

impl Expr {
    /// A function or operator by name: one of those in `docs/tables.md`, or any scalar function of SQL.
    pub fn call(name: impl Into<String>, arguments: impl IntoIterator<Item = Self>) -> Self {
        Self(Node::Call(name.into(), arguments.into_iter().collect()))
    }

    comparisons!(equals "==", not_equals "!=", lt "<", lt_eq "<=", gt ">", gt_eq ">=");

    /// Whether there is no value. NaN is a value.
    pub fn is_null(self) -> Self {
        Self::call("is_null", [self])
    }

    /// Whether the value is one of these. It is never null.
    pub fn is_in(self, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::call("is_in", [self].into_iter().chain(values.into_iter().map(lit)))
    }

    /// Whether a time lies from the start of `first` to the end of `last`. Each is written to any precision, so
    /// `during(Some("2021-01"), Some("2021-01"))` is all of January.
    pub fn during(self, first: Option<&str>, last: Option<&str>) -> Self {
        Self::call("during", [self, lit(first), lit(last)])
    }

    /// The value as another type. A fraction is cut towards zero, and a value that does not fit stops the job.
    pub fn cast(self, to: &DataType) -> Self {
        Self(Node::Cast(Box::new(self), to.to_string()))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $name:literal),*) => {$(
        impl std::ops::$operator for Expr {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::call($name, [self, other])
            }
        }
    )*};
}

operators!(Add add "+", Sub sub "-", Mul mul "*", Div div "/", Rem rem "%", BitAnd bitand "and", BitOr bitor "or");

impl std::ops::Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        Self::call("not", [self])
    }
}

impl std::ops::Neg for Expr {
    type Output = Self;

    fn neg(self) -> Self {
        Self::call("neg", [self])
    }
}

impl<T: Into<String>> From<T> for Expr {
    fn from(sql: T) -> Self {
        Self(Node::Sql(sql.into()))
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Node::Col(name) => write!(f, "col({name:?})"),
            Node::Lit(value) => value.fmt(f),
            Node::Call(name, arguments) => match &arguments[..] {
                [left, right] if !name.starts_with(char::is_alphabetic) => write!(f, "({left} {name} {right})"),
                _ => write!(f, "{name}({})", Vec::from_iter(arguments.iter().map(Self::to_string)).join(", ")),
            },
            Node::Cast(value, to) => write!(f, "cast({value}, {to})"),
            Node::Sql(sql) => f.write_str(sql),
        }
    }
}

/// Journals are named after this text, in which a SQL condition is its string.
impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}
