//! Generated text: its lengths, why it ended, and a fair sample of it.

use std::collections::BTreeMap;

use arrow::array::Array;
use indexmap::IndexMap;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::columns::{Rows, cell, cut};
use super::examples::{Example, Top};
use super::page::{Bar, bars};
use crate::Result;

const MAX_REASONS: usize = 100;
const MAX_BINS: u64 = 24;

#[derive(Default)]
pub(super) struct Text {
    rows: u64,
    characters: Lengths,
    output_tokens: Lengths,
    prompt_tokens: Lengths,
    finish_reasons: IndexMap<String, u64>,
    samples: Top<12>,
    cut_off: Top<4>,
}

#[derive(Serialize)]
pub(super) struct TextView {
    characters: Option<Histogram>,
    output_tokens: Option<Histogram>,
    prompt_tokens: Option<Histogram>,
    finish_reasons: Vec<Bar>,
    cut_off_rows: u64,
    pub(super) samples: Vec<Example>,
    pub(super) cut_off: Vec<Example>,
}

impl Text {
    pub(super) fn add(&mut self, rows: &Rows<'_>) -> Result<()> {
        for row in rows.answered() {
            self.rows += 1;
            self.characters.add(cell(&rows.response, row).unwrap_or_default().chars().count() as u64);
            for (lengths, column) in
                [(&mut self.output_tokens, &rows.output_tokens), (&mut self.prompt_tokens, &rows.prompt_tokens)]
            {
                if column.is_valid(row) {
                    lengths.add(column.value(row));
                }
            }
            let Some(reason) = cell(&rows.finish_reason, row).map(|reason| cut(reason, 80)) else { continue };
            if let Some(count) = self.finish_reasons.get_mut(&*reason) {
                *count += 1;
            } else if self.finish_reasons.len() < MAX_REASONS {
                self.finish_reasons.insert(reason.into_owned(), 1);
            }
        }
        // A hash of the row's number picks the same rows each time, from all over the results.
        let lot = |row: usize| (xxh3_64(&(rows.start + row as u64).to_le_bytes()) as f64, row);
        let is_cut_off = |&row: &usize| cell(&rows.finish_reason, row) == Some("length");
        self.samples.offer(rows, rows.answered().map(lot))?;
        self.cut_off.offer(rows, rows.answered().filter(is_cut_off).map(lot))
    }

    pub(super) fn finish(self) -> TextView {
        let (mut samples, mut cut_off) = (self.samples.finish(), self.cut_off.finish());
        cut_off.retain(|example| samples.iter().all(|sample| sample.row != example.row));
        samples.sort_by_key(|example| example.row);
        TextView {
            characters: self.characters.histogram(),
            output_tokens: self.output_tokens.histogram(),
            prompt_tokens: self.prompt_tokens.histogram(),
            cut_off_rows: self.finish_reasons.get("length").copied().unwrap_or(0),
            finish_reasons: bars(self.finish_reasons, self.rows, 6),
            samples,
            cut_off,
        }
    }
}

/// How many rows have each length.
#[derive(Default)]
struct Lengths(BTreeMap<u64, u64>);

#[derive(Serialize)]
struct Histogram {
    least: u64,
    median: f64,
    most: u64,
    total: u64,
    bins: Vec<Bin>,
}

#[derive(Serialize)]
struct Bin {
    from: u64,
    to: u64,
    rows: u64,
}

impl Lengths {
    fn add(&mut self, length: u64) {
        *self.0.entry(length.min(u32::MAX.into())).or_default() += 1;
    }

    fn histogram(&self) -> Option<Histogram> {
        let (&least, &most) = (self.0.first_key_value()?.0, self.0.last_key_value()?.0);
        let width = (most - least + 1).div_ceil(MAX_BINS);
        let bin = |from| {
            let to = most.min(from + width - 1);
            Bin { from, to, rows: self.0.range(from..=to).map(|(_, rows)| rows).sum() }
        };
        let rows: u64 = self.0.values().sum();
        let nth = |place: u64| {
            let mut passed = 0;
            self.0.iter().find(|&(_, rows)| {
                passed += rows;
                passed > place
            })
        };
        Some(Histogram {
            least,
            median: (nth((rows - 1) / 2)?.0 + nth(rows / 2)?.0) as f64 / 2.0,
            most,
            total: self.0.iter().map(|(length, rows)| length * rows).sum(),
            bins: (least..=most).step_by(width as usize).map(bin).collect(),
        })
    }
}
