//! From one row of logits in host memory to a token or to the likeliest labels. Ties go to the lowest index.

use std::sync::Arc;

use crate::{Error, Result};

/// How to take a token from each row of logits: the penalty, then the row's mask, then its pick.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// One for each row.
    pub picks: Vec<Pick>,
    /// The penalty on repeated tokens, if the model has one.
    pub penalty: Option<Penalty>,
    /// The tokens that rows may take, if any row is limited.
    pub masks: Option<Masks>,
    /// Whether to find [`Chosen::log_probabilities`].
    pub scored: bool,
}

/// What a [`Choice`] took.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chosen {
    /// One for each row.
    pub tokens: Vec<u32>,
    /// If they were asked for, the natural logarithm of each token's probability among those that its row allowed, at
    /// temperature 1.
    pub log_probabilities: Vec<f32>,
}

/// Sets of allowed tokens. Rows share them, so that a device gets each one once.
#[derive(Clone, Debug, Default)]
pub struct Masks {
    /// Bit `t % 32` of word `t / 32` allows the token `t`. A set has just enough words, and allows some token.
    pub sets: Vec<Arc<[u32]>>,
    /// For each row, which of the sets it keeps to, if any.
    pub of_row: Vec<Option<u32>>,
}

/// How to take one token from a row of logits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pick {
    /// The likeliest token.
    Greedy,
    /// The token at which the running sum of probabilities, in the order of token ids, passes `draw`.
    Sample {
        /// What the logits are divided by. It is above zero.
        temperature: f32,
        /// Only the likeliest tokens whose probabilities reach this sum take part, with any that tie with the last.
        top_p: f32,
        /// A uniform random number in `0..1`.
        draw: f32,
    },
}

/// Makes the tokens that a row already has less likely: a positive logit is divided by `factor`, and a negative one
/// multiplied.
#[derive(Clone, Debug)]
pub struct Penalty {
    /// The factor, which is above zero.
    pub factor: f32,
    /// For each row, its tokens, each once.
    pub seen: Vec<Vec<u32>>,
}

impl Penalty {
    fn apply(&self, row: usize, logits: &mut [f32]) {
        for &token in &self.seen[row] {
            let logit = &mut logits[token as usize];
            *logit = if *logit < 0.0 { *logit * self.factor } else { *logit / self.factor };
        }
    }
}

/// A label and its probability.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scored {
    /// The label's index.
    pub id: u32,
    /// Its softmax probability.
    pub score: f32,
}

impl Choice {
    pub(crate) fn mask(&self, row: usize) -> Option<&[u32]> {
        let masks = self.masks.as_ref()?;
        Some(&masks.sets[masks.of_row[row]? as usize])
    }

    /// The token of `row` from its `logits`, which are spoilt, and its log-probability if that is wanted. `weigh` is
    /// [`exponentiate`], or a faster form of it.
    pub(crate) fn take(
        &self,
        row: usize,
        logits: &mut [f32],
        weigh: impl Fn(&mut [f32], f32) -> Result<f64>,
    ) -> Result<(u32, Option<f32>)> {
        if let Some(penalty) = &self.penalty {
            penalty.apply(row, logits);
        }
        for (logits, word) in logits.chunks_mut(32).zip(self.mask(row).unwrap_or_default()) {
            for (bit, logit) in logits.iter_mut().enumerate() {
                *logit = if word >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
            }
        }
        if !self.scored {
            return Ok((self.picks[row].take(logits, weigh)?, None));
        }
        let token = self.picks[row].take(&mut logits.to_vec(), &weigh)?;
        let below_largest = logits[token as usize] - largest(logits)?;
        Ok((token, Some(below_largest - weigh(logits, 1.0)?.ln() as f32)))
    }
}

impl FromIterator<(u32, Option<f32>)> for Chosen {
    fn from_iter<I: IntoIterator<Item = (u32, Option<f32>)>>(rows: I) -> Self {
        let mut chosen = Self::default();
        for (token, log_probability) in rows {
            chosen.tokens.push(token);
            chosen.log_probabilities.extend(log_probability);
        }
        chosen
    }
}

impl Pick {
    fn take(self, logits: &mut [f32], weigh: impl Fn(&mut [f32], f32) -> Result<f64>) -> Result<u32> {
        let Self::Sample { temperature, top_p, draw } = self else {
            let best = largest(logits)?;
            return Ok(logits.iter().take_while(|&&logit| logit != best).count() as u32);
        };
        let total = weigh(logits, temperature)?;
        let (floor, total) = if top_p < 1.0 { nucleus(logits, total, top_p.into()) } else { (0.0, total) };
        let mut left = total * f64::from(draw);
        let mut token = 0;
        for (id, &weight) in logits.iter().enumerate().filter(|&(_, &weight)| weight >= floor && weight > 0.0) {
            token = id;
            left -= f64::from(weight);
            if left < 0.0 {
                break;
            }
        }
        Ok(token as u32)
    }
}

/// The `k` likeliest of `logits`, which are spoilt.
pub(crate) fn top_k(logits: &mut [f32], k: usize) -> Result<Vec<Scored>> {
    let order = |a: &u32, b: &u32| logits[*b as usize].total_cmp(&logits[*a as usize]).then(a.cmp(b));
    let mut ids: Vec<u32> = (0..logits.len() as u32).collect();
    if k < ids.len() {
        ids.select_nth_unstable_by(k, order);
        ids.truncate(k);
    }
    ids.sort_unstable_by(order);
    let total = exponentiate(logits, 1.0)?;
    Ok(ids.iter().map(|&id| Scored { id, score: (f64::from(logits[id as usize]) / total) as f32 }).collect())
}

fn largest(logits: &[f32]) -> Result<f32> {
    // Lanes of their own, and no early exit, let the compiler vectorise this.
    let (mut best, mut nan) = ([f32::NEG_INFINITY; 16], false);
    for logits in logits.chunks(16) {
        for (best, &logit) in best.iter_mut().zip(logits) {
            *best = if logit > *best { logit } else { *best };
            nan |= logit.is_nan();
        }
    }
    let best = best.into_iter().fold(f32::NEG_INFINITY, f32::max);
    if best.is_finite() && !nan { Ok(best) } else { Err(Error::NotANumber) }
}

/// Turns logits into weights, the largest of which is 1, and returns their sum.
pub(crate) fn exponentiate(logits: &mut [f32], temperature: f32) -> Result<f64> {
    let best = largest(logits)?;
    logits.iter_mut().for_each(|logit| *logit = ((*logit - best) / temperature).exp());
    Ok(logits.iter().copied().map(f64::from).sum())
}

/// The smallest weight in the nucleus, and the nucleus's sum.
fn nucleus(weights: &[f32], total: f64, top_p: f64) -> (f32, f64) {
    // Weights under this bound add up to less than what top-p leaves out, so they need no sorting.
    let bound = ((1.0 - top_p) * total / weights.len() as f64).min(1.0) as f32;
    let mut candidates: Vec<f32> = weights.iter().copied().filter(|&weight| weight >= bound).collect();
    candidates.sort_unstable_by(|a, b| b.total_cmp(a));
    let (mut floor, mut sum) = (1.0, 0.0);
    for weight in candidates {
        if sum >= top_p * total && weight < floor {
            break;
        }
        floor = weight;
        sum += f64::from(weight);
    }
    (floor, sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each token is taken over 1,000 evenly spaced draws.
    fn counts(probabilities: [f32; 4], temperature: f32, top_p: f32) -> [u32; 4] {
        let mut counts = [0; 4];
        for i in 0..1000 {
            let pick = Pick::Sample { temperature, top_p, draw: (i as f32 + 0.5) / 1000.0 };
            counts[pick.take(&mut probabilities.map(f32::ln), exponentiate).unwrap() as usize] += 1;
        }
        counts
    }

    #[test]
    fn samples_follow_the_probabilities() {
        assert_eq!(counts([0.1, 0.4, 0.2, 0.3], 1.0, 1.0), [100, 400, 200, 300]);
    }

    #[test]
    fn half_the_temperature_squares_the_probabilities() {
        assert_eq!(counts([0.1, 0.7, 0.1, 0.1], 0.5, 1.0), [19, 943, 19, 19]);
    }

    #[test]
    fn top_p_keeps_the_fewest_tokens_that_reach_it() {
        assert_eq!(counts([0.1, 0.5, 0.1, 0.3], 1.0, 0.6), [0, 625, 0, 375]);
        assert_eq!(counts([0.1, 0.5, 0.1, 0.3], 1.0, 0.0), [0, 1000, 0, 0]);
    }

    #[test]
    fn a_masked_row_takes_an_allowed_token_and_is_scored_among_those() {
        let masks = Masks { sets: vec![[0b1010].into()], of_row: vec![Some(0), None] };
        let choice = Choice { picks: vec![Pick::Greedy; 2], penalty: None, masks: Some(masks), scored: true };
        for (row, expected, probability) in [(0, 3, 0.75), (1, 0, 0.4)] {
            let (token, found) = choice.take(row, &mut [0.4, 0.1, 0.2, 0.3].map(f32::ln), exponentiate).unwrap();
            assert!(token == expected && (found.unwrap().exp() - probability).abs() < 1e-6, "{token}, {found:?}");
        }
    }

    #[test]
    fn ties_go_to_the_lowest_index() {
        assert_eq!(Pick::Greedy.take(&mut [0.0, 2.0, 2.0], exponentiate).unwrap(), 1);
        let best = top_k(&mut [0.25, 0.5, 0.25].map(f32::ln), 2).unwrap();
        assert_eq!(best, [Scored { id: 1, score: 0.5 }, Scored { id: 0, score: 0.25 }]);
    }

    #[test]
    fn a_logit_that_is_not_a_number_is_an_error() {
        assert!(matches!(Pick::Greedy.take(&mut [0.0, f32::NAN], exponentiate), Err(Error::NotANumber)));
        assert!(matches!(top_k(&mut [0.0, f32::INFINITY], 1), Err(Error::NotANumber)));
    }
}
