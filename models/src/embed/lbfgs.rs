//! Minimises a smooth convex function by limited-memory BFGS, with a backtracking line search.

use std::collections::VecDeque;

/// The steps whose curvature is remembered.
const MEMORY: usize = 10;
const MAX_STEPS: usize = 1000;
const MAX_HALVINGS: usize = 20;
/// The search ends when no slope is steeper than this.
const TOLERANCE: f64 = 1e-4;
/// The share of the slope's promise that a step has to keep.
const SUFFICIENT_DECREASE: f64 = 1e-4;

/// A step that was taken, and how it changed the gradient.
struct Curvature {
    step: Vec<f64>,
    change: Vec<f64>,
    product: f64,
}

/// Moves `x` to the minimum of `evaluate`, which gives a value and its gradient.
pub(super) fn minimise<E>(
    x: &mut Vec<f64>,
    mut evaluate: impl FnMut(&[f64]) -> Result<(f64, Vec<f64>), E>,
) -> Result<(), E> {
    let (mut value, mut gradient) = evaluate(x)?;
    let mut history = VecDeque::new();
    'steps: for _ in 0..MAX_STEPS {
        if gradient.iter().all(|slope| slope.abs() <= TOLERANCE) {
            break;
        }
        let mut step = direction(&gradient, &history);
        for _ in 0..MAX_HALVINGS {
            let mut next = x.clone();
            add_scaled(&mut next, 1.0, &step);
            let (next_value, next_gradient) = evaluate(&next)?;
            if next_value < value + SUFFICIENT_DECREASE * dot(&step, &gradient) {
                let mut change = next_gradient.clone();
                add_scaled(&mut change, -1.0, &gradient);
                let product = dot(&step, &change);
                if product > 0.0 {
                    history.truncate(MEMORY - 1);
                    history.push_front(Curvature { step, change, product });
                }
                (*x, value, gradient) = (next, next_value, next_gradient);
                continue 'steps;
            }
            step.iter_mut().for_each(|part| *part /= 2.0);
        }
        // What is left to gain is less than rounding.
        break;
    }
    Ok(())
}

/// Newton's step, by the curvature in `history`, which has the newest first.
fn direction(gradient: &[f64], history: &VecDeque<Curvature>) -> Vec<f64> {
    let (mut direction, mut shares) = (Vec::from_iter(gradient.iter().map(|slope| -slope)), Vec::new());
    for Curvature { step, change, product } in history {
        let share = dot(step, &direction) / product;
        add_scaled(&mut direction, -share, change);
        shares.push(share);
    }
    let scale = match history.front() {
        Some(Curvature { change, product, .. }) => product / dot(change, change),
        None => dot(gradient, gradient).sqrt().recip(),
    };
    direction.iter_mut().for_each(|part| *part *= scale);
    for (Curvature { step, change, product }, share) in history.iter().zip(shares).rev() {
        let factor = share - dot(change, &direction) / product;
        add_scaled(&mut direction, factor, step);
    }
    direction
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_scaled(sum: &mut [f64], factor: f64, x: &[f64]) {
    sum.iter_mut().zip(x).for_each(|(sum, x)| *sum += factor * x);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_badly_scaled_bowl_is_solved_in_few_steps() {
        let (mut x, mut calls) = (vec![0.0; 8], 0);
        let bowl = |x: &[f64]| {
            calls += 1;
            let offsets = || (0..8).map(|i| (3f64.powi(i), x[i as usize] - f64::from(i)));
            let value = offsets().map(|(steepness, offset)| steepness * offset * offset / 2.0).sum();
            Ok::<_, ()>((value, offsets().map(|(steepness, offset)| steepness * offset).collect()))
        };
        minimise(&mut x, bowl).unwrap();
        assert!(
            x.iter().zip(0..).all(|(found, i)| (found - f64::from(i)).abs() < 1e-3) && calls < 200,
            "{x:?}, {calls}"
        );
    }
}
