//! The output projection and the choice of a token.
//!
//! Greedy rows with no penalty or score never store their logits: each tile only offers its best allowed one to the
//! row's running maximum.

use std::f32::consts::LOG2_E;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Matrix;
use super::linear::Linear;
use super::product::{Finished, Rows, Sink, multiply};
use super::simd::{Lanes, exp2, vectorized};
use super::team::Team;
use crate::{Choice, Chosen, Error, Pick, Result};

/// The most rows whose logits are in memory at once.
const SAMPLED_ROWS: usize = 96;

pub(super) fn choose<S: Lanes>(
    s: S,
    team: &mut Team,
    rows: Rows<'_>,
    head: &Linear,
    choice: &Choice,
    logits: &mut Matrix,
) -> Result<Chosen> {
    let picks = &choice.picks;
    assert_eq!(rows.starts.len(), picks.len());
    if choice.penalty.is_none() && !choice.scored && picks.iter().all(|&pick| pick == Pick::Greedy) {
        return likeliest(s, team, rows, head, choice);
    }
    let tokens = Mutex::new(Vec::from_iter(picks.iter().map(|_| None)));
    for (first, picks) in (0..).step_by(SAMPLED_ROWS).zip(picks.chunks(SAMPLED_ROWS)) {
        let (starts, scales) = (&rows.starts[first..][..picks.len()], rows.scales.get(first..).unwrap_or_default());
        head.apply(s, team, Rows { starts, scales, ..rows }, false, logits);
        team.split_rows(logits.reshape(picks.len(), head.outputs), head.outputs, |start, logits| {
            for (row, logits) in (start..).zip(logits.chunks_exact_mut(head.outputs)) {
                let weigh = |logits: &mut [f32], temperature| vectorized!(s, exponentiate(s, logits, temperature));
                let token = choice.take(first + row, logits, weigh).ok();
                tokens.lock().expect("no holder panics")[first + row] = token;
            }
        });
    }
    tokens.into_inner().expect("no holder panics").into_iter().map(|token| token.ok_or(Error::NotANumber)).collect()
}

/// Turns logits into weights, the largest of which is 1, and returns their sum.
#[inline(always)]
fn exponentiate<S: Lanes>(s: S, logits: &mut [f32], temperature: f32) -> Result<f64> {
    let (whole, mut best) = (logits.chunks_exact(S::LANES), s.splat(f32::MIN));
    let rest = whole.remainder().iter().copied();
    for logits in whole {
        best = s.max(best, s.load(logits));
    }
    let (best, scale) = (s.splat(rest.fold(s.largest(best), f32::max)), s.splat((LOG2_E / temperature).min(f32::MAX)));
    let mut total = 0.0;
    // Short runs keep the f32 sums accurate.
    for run in logits.chunks_mut(1024) {
        let mut sum = s.zero();
        for logits in run.chunks_mut(S::LANES) {
            s.store(logits, exp2(s, s.mul(s.sub(s.load(logits), best), scale)));
            sum = s.add(sum, s.load(logits));
        }
        total += f64::from(s.sum(sum));
    }
    if total >= 1.0 { Ok(total) } else { Err(Error::NotANumber) }
}

fn likeliest<S: Lanes>(s: S, team: &mut Team, rows: Rows<'_>, head: &Linear, choice: &Choice) -> Result<Chosen> {
    let best = Vec::from_iter((0..rows.starts.len()).map(|row| (AtomicU64::new(0), choice.mask(row))));
    let take = &|tile: Finished<'_>| {
        let columns = S::PANEL.min(head.outputs - tile.first_column);
        let words = tile.first_column / 32..(tile.first_column + columns).div_ceil(32);
        vectorized!(
            s,
            for ((best, mask), logits) in best[tile.first_row..].iter().zip(tile.sums.chunks_exact(S::PANEL)) {
                let mut highest = s.load(logits);
                for logits in logits.chunks_exact(S::LANES).skip(1) {
                    highest = s.max(highest, s.load(logits));
                }
                // The filling of the last panel can only make this test pass too often.
                if rank(s.largest(highest), 0) > best.load(Relaxed)
                    && mask.is_none_or(|mask| mask[words.clone()].iter().any(|&word| word != 0))
                {
                    let allowed =
                        |&(token, _): &(usize, _)| mask.is_none_or(|mask| mask[token / 32] >> (token % 32) & 1 == 1);
                    let logits = (tile.first_column..).zip(&logits[..columns]).filter(allowed);
                    best.fetch_max(logits.map(|(token, &logit)| rank(logit, token)).max().unwrap_or(0), Relaxed);
                }
            }
        );
    };
    multiply(s, team, rows, &head.weights, Sink { take, touched: &[], row_bytes: 0, panel_bytes: 0 });
    let finite = rank(f32::MIN, u32::MAX as usize)..=rank(f32::MAX, 0);
    let token = |rank: u64| if finite.contains(&rank) { Ok((!(rank as u32), None)) } else { Err(Error::NotANumber) };
    best.into_iter().map(|(best, _)| token(best.into_inner())).collect()
}

/// A number that orders logits, and among equal ones puts the lowest token highest.
#[inline(always)]
fn rank(logit: f32, token: usize) -> u64 {
    let bits = logit.to_bits();
    let ordered = if logit.is_sign_negative() { !bits } else { bits | 1 << 31 };
    u64::from(ordered) << 32 | u64::from(!(token as u32))
}
