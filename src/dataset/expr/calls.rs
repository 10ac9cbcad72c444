//! Operators and functions by name. Those listed here mean what they do in Python; any other is SQL's.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type};
use chrono::{Months, NaiveDateTime, TimeDelta};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, Volatility, binary_expr, cast, create_udf, lit, when,
};

use super::time_type;
use super::value::{parse_time, time_scalar};

/// What Python's `strip` removes, as far as tables hold it.
const WHITESPACE: &str = " \t\n\r\x0b\x0c\u{a0}";

pub(super) struct Caller<'a> {
    pub(super) schema: &'a DFSchema,
    pub(super) session: &'a SessionState,
}

impl Caller<'_> {
    pub(super) fn call(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let compares = matches!(name, "==" | "!=" | "<" | "<=" | ">" | ">=" | "between" | "is_in");
        let arguments = if compares { self.with_whole_times(arguments) } else { arguments };
        let nth = |index: usize| arguments[index].clone();
        let number = |index| self.number(nth(index));
        let float = |index| cast(nth(index), DataType::Float64);
        let is =
            |index: usize, test: fn(&DataType) -> bool| Ok::<_, crate::Error>(test(&self.kind(&arguments[index])?));
        Ok(match (name, arguments.len()) {
            ("+", 2) if is(0, DataType::is_string)? && is(1, DataType::is_string)? => {
                binary_expr(nth(0), Operator::StringConcat, nth(1))
            }
            ("+", 2) => number(0)? + number(1)?,
            ("-", 2) => number(0)? - number(1)?,
            ("*", 2) => number(0)? * number(1)?,
            ("/", 2) if is(0, DataType::is_temporal)? => nth(0) / nth(1),
            ("/", 2) => float(0) / float(1),
            ("//" | "%", 2) => self.floored(name == "%", number(0)?, number(1)?)?,
            ("**", 2) => self.sql("power", vec![float(0), float(1)])?,
            ("neg", 1) => -number(0)?,
            ("==", 2) => nth(0).eq(nth(1)),
            ("!=", 2) => nth(0).not_eq(nth(1)),
            ("<", 2) => nth(0).lt(nth(1)),
            ("<=", 2) => nth(0).lt_eq(nth(1)),
            (">", 2) => nth(0).gt(nth(1)),
            (">=", 2) => nth(0).gt_eq(nth(1)),
            ("and", 2) => nth(0).and(nth(1)),
            ("or", 2) => nth(0).or(nth(1)),
            ("not", 1) => Expr::Not(Box::new(nth(0))),
            ("is_null", 1) => nth(0).is_null(),
            ("is_not_null", 1) => nth(0).is_not_null(),
            ("is_nan", 1) => self.sql("isnan", vec![float(0)])?,
            ("is_in", 1..) => is_in(nth(0), &arguments[1..]),
            ("between", 3) => nth(0).between(nth(1), nth(2)),
            ("if_else", 3) => when(nth(0), nth(1)).otherwise(nth(2))?,
            ("during", 3) => during(self.time(nth(0))?, nth(1), nth(2))?,
            ("year" | "quarter" | "month" | "week" | "day" | "hour" | "minute" | "second", 1) => {
                self.sql(name, vec![self.time(nth(0))?])?
            }
            ("day_of_week", 1) => self.sql("isodow", vec![self.time(nth(0))?])? - lit(1_i64),
            ("day_of_year", 1) => self.sql("dayofyear", vec![self.time(nth(0))?])?,
            ("date", 1) => cast(self.time(nth(0))?, DataType::Date32),
            ("len", 1) if is(0, DataType::is_nested)? => cast(self.sql("array_length", arguments)?, DataType::Int64),
            ("len", 1) => cast(self.sql("character_length", arguments)?, DataType::Int64),
            ("strip" | "lstrip" | "rstrip", 1 | 2) => {
                let trim = if name == "strip" { "btrim" } else { &name.replace("strip", "trim") };
                self.sql(trim, vec![nth(0), arguments.get(1).cloned().unwrap_or(lit(WHITESPACE))])?
            }
            ("slice", 3) => self.slice(nth(0), nth(1), nth(2))?,
            ("round", 1 | 2)
                if is(0, DataType::is_floating)? || (arguments.len() == 2 && is(0, DataType::is_integer)?) =>
            {
                round_to_even(float(0), arguments.get(1).map_or(lit(0.0), |_| float(1)))
            }
            _ => self.sql(name, arguments)?,
        })
    }

    fn sql(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        match self.session.scalar_functions().get(name) {
            Some(function) => Ok(function.call(arguments)),
            None => plan_err!("there is no function {name} of {} arguments", arguments.len()),
        }
    }

    fn kind(&self, value: &Expr) -> Result<DataType> {
        value.get_type(self.schema)
    }

    /// Beside a time, text such as `2021-1-2` or `2021-02` is the instant at which that period starts, as in pandas.
    fn with_whole_times(&self, operands: Vec<Expr>) -> Vec<Expr> {
        let is_time = |operand| matches!(self.kind(operand), Ok(DataType::Timestamp(..) | DataType::Date32));
        if !operands.iter().any(is_time) {
            return operands;
        }
        let whole = |operand: Expr| match operand.as_literal().and_then(|text| span(text.try_as_str()??)) {
            Some((start, _)) => lit(start.to_string().trim_end_matches(" 00:00:00")),
            None => operand,
        };
        operands.into_iter().map(whole).collect()
    }

    /// In arithmetic, true is 1.
    fn number(&self, value: Expr) -> Result<Expr> {
        Ok(if self.kind(&value)? == DataType::Boolean { cast(value, DataType::Int64) } else { value })
    }

    /// Refuses a column that is not of times, saying why the reader left it as text if it did.
    fn time(&self, value: Expr) -> Result<Expr> {
        if let Some(column) = value.try_as_col() {
            let field = self.schema.field_with_unqualified_name(&column.name)?;
            if !field.data_type().is_temporal() {
                time_type(field)?;
            }
        }
        Ok(value)
    }

    /// The remainder or the quotient of a division that rounds down, where SQL's rounds towards zero. An integer
    /// divided by zero is null.
    fn floored(&self, remainder: bool, dividend: Expr, divisor: Expr) -> Result<Expr> {
        let whole = self.kind(&dividend)?.is_integer() && self.kind(&divisor)?.is_integer();
        let kind = if whole { DataType::Int64 } else { DataType::Float64 };
        let (dividend, mut divisor) = (cast(dividend, kind.clone()), cast(divisor, kind));
        if whole {
            divisor = self.sql("nullif", vec![divisor, lit(0_i64)])?;
        }
        let (rest, zero) = (dividend.clone() % divisor.clone(), || lit(0_i64));
        let overshoots = rest.clone().not_eq(zero()).and(rest.clone().lt(zero()).not_eq(divisor.clone().lt(zero())));
        match (remainder, whole) {
            (true, _) => when(overshoots, rest.clone() + divisor).otherwise(rest),
            (false, true) => Ok(dividend / divisor - cast(overshoots, DataType::Int64)),
            // The quotient itself may round up to a whole number, as that of 1.0 and 0.1 does.
            (false, false) => {
                let towards_zero = self.sql("round", vec![(dividend.clone() - rest) / divisor.clone()])?;
                when(divisor.clone().eq(lit(0.0)), dividend / divisor)
                    .otherwise(towards_zero - cast(cast(overshoots, DataType::Int64), DataType::Float64))
            }
        }
    }

    fn slice(&self, text: Expr, start: Expr, stop: Expr) -> Result<Expr> {
        let start = if is_null(&start) { lit(0_i64) } else { start };
        let from_end = self.sql("character_length", vec![text.clone()])? + start.clone();
        let from_end = self.sql("greatest", vec![from_end, lit(0_i64)])?;
        let skipped = when(start.clone().lt(lit(0_i64)), from_end).otherwise(start)?;
        let head = if is_null(&stop) { text } else { self.sql("left", vec![text, stop])? };
        self.sql("substr", vec![head, skipped + lit(1_i64)])
    }
}

fn is_null(value: &Expr) -> bool {
    value.as_literal().is_some_and(ScalarValue::is_null)
}

fn is_in(value: Expr, list: &[Expr]) -> Expr {
    let others = Vec::from_iter(list.iter().filter(|item| !is_null(item)).cloned());
    let has_null = others.len() < list.len();
    let found = if others.is_empty() { lit(false) } else { value.clone().in_list(others, false) };
    if has_null { found.or(value.is_null()) } else { found.and(value.is_not_null()) }
}

fn during(time: Expr, first: Expr, last: Expr) -> Result<Expr> {
    let mut bounds = vec![time.clone().is_not_null()];
    for (bound, is_last) in [(first, false), (last, true)].into_iter().filter(|(bound, _)| !is_null(bound)) {
        let text = bound.as_literal().and_then(|bound| bound.try_as_str()?);
        let clock = |time: NaiveDateTime| lit(time_scalar(time.and_utc(), None));
        bounds.push(match (text.and_then(span), is_last) {
            (Some((start, _)), false) => time.clone().gt_eq(clock(start)),
            (Some((_, end)), true) => time.clone().lt(clock(end)),
            (None, _) => {
                let unreadable = |_| plan_datafusion_err!("{bound} is not a time such as 2021-01 or 2021-01-31 09:30");
                let instant = text.map(parse_time).transpose().map_err(unreadable)?.map_or(bound.clone(), lit);
                binary_expr(time.clone(), if is_last { Operator::LtEq } else { Operator::GtEq }, instant)
            }
        });
    }
    Ok(bounds.into_iter().reduce(Expr::and).unwrap_or(time))
}

/// The start of the year, month, day, hour, minute or second that `text` names, and the start of the next.
fn span(text: &str) -> Option<(NaiveDateTime, NaiveDateTime)> {
    let padded = |part: &str| match part.bytes().filter(u8::is_ascii_digit).count() {
        1 => format!("0{part}"),
        _ => part.into(),
    };
    let text = String::from_iter(text.split_inclusive(['-', ' ', 'T', ':']).map(padded));
    let whole = text.replace('T', " ") + "0000-01-01 00:00:00".get(text.len()..)?;
    let start = NaiveDateTime::parse_from_str(&whole, "%Y-%m-%d %H:%M:%S").ok()?;
    let end = match text.len() {
        4 => start + Months::new(12),
        7 => start + Months::new(1),
        10 => start + TimeDelta::days(1),
        13 => start + TimeDelta::hours(1),
        16 => start + TimeDelta::minutes(1),
        19 => start + TimeDelta::seconds(1),
        _ => return None,
    };
    Some((start, end))
}

/// NumPy's rounding. SQL's takes a half away from zero.
fn round_to_even(value: Expr, digits: Expr) -> Expr {
    let round = |arguments: &[ColumnarValue]| {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let [values, digits] = [0, 1].map(|index| arguments[index].as_primitive::<Float64Type>());
        let rounded = arrow::compute::binary::<_, _, _, Float64Type>(values, digits, |value, digits| {
            let scale = 10_f64.powi(digits.abs() as i32);
            let rounded = if digits < 0.0 {
                (value / scale).round_ties_even() * scale
            } else {
                (value * scale).round_ties_even() / scale
            };
            if rounded.is_finite() { rounded } else { value }
        })?;
        Ok(ColumnarValue::Array(Arc::new(rounded)))
    };
    let floats = vec![DataType::Float64; 2];
    create_udf("round_to_even", floats, DataType::Float64, Volatility::Immutable, Arc::new(round))
        .call(vec![value, digits])
}
