//! The functions and operators that DataFusion lacks or answers otherwise than DuckDB, for every session.

mod calendar;
mod text;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::{DFSchema, ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::expr_fn::{nullif, trunc};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    cast, lit,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

const WHOLE_DECIMAL: DataType = DataType::Decimal128(38, 0);

/// Teaches a session the dialect.
pub(in crate::dataset) fn install(session: &mut SessionState) -> Result<()> {
    let parser = &mut session.config_mut().options_mut().sql_parser;
    parser.default_null_ordering = "nulls_last".into();
    parser.enable_subquery_sort_elimination = false;
    parser.map_string_types_to_utf8view = false;

    let rounded = |fields: &[FieldRef]| match fields[0].data_type() {
        kind if kind.is_floating() => Ok(DataType::Float64),
        DataType::Decimal128(..) => Ok(WHOLE_DECIMAL),
        kind => Ok(kind.clone()),
    };
    let spaced = |fields: &[FieldRef]| match fields[0].data_type() {
        DataType::Timestamp(..) => Ok(DataType::Utf8),
        kind => Ok(kind.clone()),
    };
    let own = [
        Function::new("nearest_whole", 1, rounded, nearest_whole),
        Function::new("spaced_time", 1, spaced, spaced_time),
    ];
    for function in calendar::functions().into_iter().chain(text::functions()).chain(own) {
        session.register_udf(Arc::new(ScalarUDF::new_from_impl(function)))?;
    }
    session.register_expr_planner(Arc::new(Division))
}

/// A function that takes its arguments in whatever types they have, and is null where one of them is.
#[derive(Debug)]
struct Function {
    name: &'static str,
    signature: Signature,
    /// Refuses arguments that it cannot take, or gives the type of the result.
    check: fn(&[FieldRef]) -> Result<DataType>,
    run: fn(&[ArrayRef]) -> Result<ArrayRef>,
}

impl Function {
    fn new(
        name: &'static str,
        arguments: usize,
        check: fn(&[FieldRef]) -> Result<DataType>,
        run: fn(&[ArrayRef]) -> Result<ArrayRef>,
    ) -> Self {
        Self { name, signature: Signature::any(arguments, Volatility::Immutable), check, run }
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} follows from its arguments' fields", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(self.name, (self.check)(call.arg_fields)?, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result = (self.run)(&ColumnarValue::values_to_arrays(&call.args)?)?;
        match call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            true => ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar),
            false => Ok(ColumnarValue::Array(result)),
        }
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// Fails where a value does not fit, which Arrow would make null.
fn convert(values: &ArrayRef, kind: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, kind, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// What a cast to a whole number does first, since DataFusion's would cut the fraction off.
fn nearest_whole(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    if let DataType::Decimal128(..) = arguments[0].data_type() {
        return convert(&arguments[0], &WHOLE_DECIMAL);
    }
    if !arguments[0].data_type().is_floating() {
        return Ok(Arc::clone(&arguments[0]));
    }
    let values = convert(&arguments[0], &DataType::Float64)?;
    Ok(Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even)))
}

/// What a cast to text does first, since DataFusion's would put a `T` between a date and its time.
fn spaced_time(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let DataType::Timestamp(..) = arguments[0].data_type() else { return Ok(Arc::clone(&arguments[0])) };
    let texts = convert(&arguments[0], &DataType::Utf8)?;
    Ok(Arc::new(StringArray::from_iter(texts.as_string::<i32>().iter().map(|text| Some(text?.replace('T', " "))))))
}

/// `/` keeps the fraction of whole numbers and `//` drops it. A whole division by zero, or its remainder, is null.
#[derive(Debug)]
struct Division;

impl ExprPlanner for Division {
    fn plan_binary_op(&self, pair: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Divide, DuckIntegerDivide, Modulo};
        let are_whole =
            || [&pair.left, &pair.right].iter().all(|it| it.get_type(schema).is_ok_and(|it| it.is_integer()));
        let are_whole = matches!(pair.op, Divide | DuckIntegerDivide | Modulo) && are_whole();
        let unless_zero = |divisor| nullif(divisor, lit(0_u8));
        Ok(PlannerResult::Planned(match pair.op {
            Divide if are_whole => cast(pair.left, DataType::Float64) / pair.right,
            Modulo if are_whole => pair.left % unless_zero(pair.right),
            DuckIntegerDivide if are_whole => pair.left / unless_zero(pair.right),
            DuckIntegerDivide => trunc(vec![pair.left / pair.right]),
            _ => return Ok(PlannerResult::Original(pair)),
        }))
    }
}
