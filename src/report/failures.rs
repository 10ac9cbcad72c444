//! The rows that have no answer, counted by reason.

use indexmap::IndexMap;
use serde::Serialize;

use super::columns::{Rows, cut};
use super::examples::{Example, Top};
use super::page::{Bar, bars};
use crate::Result;

const MAX_REASONS: usize = 1000;

#[derive(Default)]
pub(super) struct Failures {
    rows: u64,
    /// The first wording of each reason and its count, by that wording without its numbers.
    reasons: IndexMap<String, (String, u64)>,
    examples: Top<12>,
}

#[derive(Serialize)]
pub(super) struct FailuresView {
    pub(super) rows: u64,
    reasons: Vec<Bar>,
    pub(super) examples: Vec<Example>,
}

impl Failures {
    pub(super) fn add(&mut self, rows: &Rows<'_>) -> Result<()> {
        let mut ranked = Vec::new();
        for (row, reason) in (0..rows.batch.num_rows()).filter_map(|row| Some((row, cut(rows.failure(row)?, 200)))) {
            self.rows += 1;
            let kind = reason.replace(|c: char| c.is_ascii_digit(), "");
            if self.reasons.len() < MAX_REASONS || self.reasons.contains_key(&kind) {
                let (_, count) = self.reasons.entry(kind).or_insert_with(|| (reason.into_owned(), 0));
                *count += 1;
                // The first of each reason is shown before the second of any.
                ranked.push((-(*count as f64), row));
            }
        }
        self.examples.offer(rows, ranked.into_iter())
    }

    pub(super) fn finish(self) -> FailuresView {
        let reasons = bars(self.reasons.into_values(), self.rows, 8);
        FailuresView { rows: self.rows, reasons, examples: self.examples.finish() }
    }
}
