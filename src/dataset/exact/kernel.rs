//! The functions that an exact plan calls.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array};
use arrow::compute::kernels::numeric;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type, UInt64Type};
use arrow::error::ArrowError;
use datafusion::common::{Result, exec_datafusion_err, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum;

/// It has room for any integer, and its sum for 10^18 of them.
const WIDE: DataType = DataType::Decimal128(28, 0);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kernel {
    /// `+`, `-` or `*` of integers.
    Checked(Operator),
    Negate,
    /// An integer in 128 bits, to be summed.
    Widen,
    /// A wide sum, as this integer type.
    Narrow(DataType),
    /// The same float, with one zero and one NaN.
    Settle,
    Rank,
    FromRank(DataType),
    /// An unsigned integer that sorts as a number or a time does.
    Place {
        descending: bool,
    },
}

impl Kernel {
    pub(super) fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::new_from_impl(self).call(arguments)
    }

    fn unary(&self, values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        match self {
            Self::Checked(_) | Self::Negate => numeric::neg(values),
            Self::Widen => {
                let wide: Decimal128Array = match values.as_primitive_opt::<UInt64Type>() {
                    Some(unsigned) => unsigned.unary(i128::from),
                    None => cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary(i128::from),
                };
                Ok(Arc::new(wide.with_data_type(WIDE)))
            }
            Self::Narrow(to) => cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() }),
            Self::Settle => settled(values),
            Self::Rank => Ok(Arc::new(floats(values)?.unary::<_, Int64Type>(rank))),
            Self::Place { descending } => {
                let ranks = if values.data_type().is_floating() { &Self::Rank.unary(values)? } else { values };
                let flipped = if *descending { i64::MAX } else { i64::MIN };
                let ranks = cast(ranks, &DataType::Int64)?;
                Ok(Arc::new(ranks.as_primitive::<Int64Type>().unary::<_, UInt64Type>(|rank| (rank ^ flipped) as u64)))
            }
            Self::FromRank(to) => cast(&values.as_primitive::<Int64Type>().unary::<_, Float64Type>(from_rank), to),
        }
    }
}

fn floats(values: &ArrayRef) -> Result<Float64Array, ArrowError> {
    Ok(cast(values, &DataType::Float64)?.as_primitive().clone())
}

/// The same values, with one zero and one NaN if they are floats.
pub(in crate::dataset) fn settled(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match values.data_type() {
        kind if kind.is_floating() => cast(&floats(values)?.unary::<_, Float64Type>(settle), kind),
        _ => Ok(Arc::clone(values)),
    }
}

/// Adding zero turns a negative zero into a positive one.
#[inline]
fn settle(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}

/// An integer that sorts as the float should.
#[inline]
pub(in crate::dataset) fn rank(value: f64) -> i64 {
    flip(settle(value).to_bits() as i64)
}

pub(in crate::dataset) fn from_rank(rank: i64) -> f64 {
    f64::from_bits(flip(rank) as u64)
}

/// Negative floats grow in magnitude as their bits do, so their order is reversed.
#[inline]
fn flip(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        match self {
            Self::Checked(Operator::Plus) => "checked_add",
            Self::Checked(Operator::Minus) => "checked_subtract",
            Self::Checked(_) => "checked_multiply",
            Self::Negate => "checked_negate",
            Self::Widen => "widened",
            Self::Narrow(_) => "checked_sum",
            Self::Settle => "settled",
            Self::Rank => "float_rank",
            Self::FromRank(_) => "ranked_float",
            Self::Place { .. } => "place",
        }
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} comes with its field", self.name())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let kind = match self {
            Self::Narrow(to) | Self::FromRank(to) => to,
            Self::Place { .. } => &DataType::UInt64,
            Self::Widen => &WIDE,
            Self::Rank => &DataType::Int64,
            _ => arguments.arg_fields[0].data_type(),
        };
        let nullable = arguments.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), kind.clone(), nullable)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result = match (self, &call.args[..]) {
            (Self::Checked(Operator::Plus), [left, right]) => datum::apply(left, right, numeric::add),
            (Self::Checked(Operator::Minus), [left, right]) => datum::apply(left, right, numeric::sub),
            (Self::Checked(_), [left, right]) => datum::apply(left, right, numeric::mul),
            (_, arguments) => {
                let values = arguments[0].to_array(call.number_rows)?;
                self.unary(&values).map(ColumnarValue::Array).map_err(Into::into)
            }
        };
        result.map_err(|error| {
            let (what, kind) = (if matches!(self, Self::Narrow(_)) { "sum" } else { "result" }, call.return_type());
            let cause = error.find_root().message();
            exec_datafusion_err!(
                "an integer {what} does not fit in {kind} ({cause}). Cast the values to a float first."
            )
        })
    }
}
