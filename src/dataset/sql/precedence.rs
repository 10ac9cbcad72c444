//! Mends the parser's reading of `a IS DISTINCT FROM b AND c`, which takes all that follows `FROM` for the operand.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value, VisitMut, visit_expressions_mut};

/// `part` must be just as it was parsed, so that every bracket in it is one that was written.
pub(super) fn mend(part: &mut impl VisitMut) {
    let _ = visit_expressions_mut(part, |expr| {
        lift(expr);
        ControlFlow::<()>::Continue(())
    });
}

/// If the last operand is joined by an operator that binds less tightly than `expr` does, that one goes on top.
fn lift(expr: &mut Expr) {
    use BinaryOperator::{And, Or};
    let (last, looser): (_, &[_]) = match expr {
        Expr::IsDistinctFrom(_, last) | Expr::IsNotDistinctFrom(_, last) => (last, &[And, Or]),
        Expr::UnaryOp { op: UnaryOperator::Not, expr: last } => (last, &[And, Or]),
        Expr::BinaryOp { op: And, right: last, .. } => (last, &[Or]),
        _ => return,
    };
    let Expr::BinaryOp { left, op, right } = &mut **last else { return };
    if looser.contains(op) {
        let take = |expr: &mut Expr| std::mem::replace(expr, Expr::value(Value::Null));
        let (op, right) = (op.clone(), Box::new(take(right)));
        **last = take(left);
        lift(expr);
        *expr = Expr::BinaryOp { left: Box::new(take(expr)), op, right };
    }
}
