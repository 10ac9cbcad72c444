//! Counts each pair of class and label, and keeps the rows that are most worth a look.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::columns::{Rows, cell, cut};
use super::examples::{Example, Top};
use super::names::{plain, short, synonyms};
use super::page::{Bar, bars};
use super::scores::Scores;
use crate::{Error, Result};

/// The most distinct labels, and classes. ImageNet-21k fits.
const MAX_NAMES: usize = 50_000;
const CONFIDENCE_BINS: usize = 20;
const LISTED_CLASSES: usize = 60;

#[derive(Default)]
pub(super) struct Labels {
    /// Each label that was given or guessed, with its synonyms and the number of rows that it was given to.
    pub(super) labels: IndexMap<String, (Vec<String>, u64)>,
    /// The plain name of each class, and its first spelling.
    pub(super) classes: IndexMap<String, String>,
    /// The class of each spelling.
    spellings: HashMap<String, usize>,
    has_too_many_classes: bool,
    /// Rows, by the indices of their class and label.
    pub(super) pairs: IndexMap<(usize, usize), u64>,
    confidence: [Bin; CONFIDENCE_BINS],
    mistakes: Top<18>,
    unsure: Top<18>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Bin {
    rows: u64,
    wrong: u64,
}

#[derive(Serialize)]
pub(super) struct LabelsView {
    pub(super) scores: Option<Scores>,
    distinct: usize,
    commonest: Vec<Bar>,
    classes: usize,
    has_too_many_classes: bool,
    /// Shown in place of the scores.
    by_class: Vec<ClassLabels>,
    confidence: [Bin; CONFIDENCE_BINS],
    pub(super) mistakes: Vec<Example>,
    pub(super) unsure: Vec<Example>,
}

#[derive(Serialize)]
struct ClassLabels {
    class: String,
    rows: u64,
    labels: Vec<Bar>,
}

impl Labels {
    pub(super) fn add(&mut self, rows: &Rows<'_>) -> Result<()> {
        let (mut mistakes, mut unsure) = (Vec::new(), Vec::new());
        for row in rows.answered() {
            let label = self.label(cell(&rows.label, row).unwrap_or_default())?;
            self.labels[label].1 += 1;
            let class = cell(&rows.class, row).and_then(|class| self.class(class));
            if let Some(class) = class {
                *self.pairs.entry((class, label)).or_default() += 1;
            }
            let (is_wrong, score) = (class.is_some_and(|class| !self.matches(class, label)), rows.confidence(row));
            if is_wrong {
                mistakes.push((score.unwrap_or_default(), row));
            }
            if let Some(score) = score {
                unsure.push((-score, row));
                let bin = &mut self.confidence[((score * CONFIDENCE_BINS as f64) as usize).min(CONFIDENCE_BINS - 1)];
                *bin = Bin { rows: bin.rows + 1, wrong: bin.wrong + u64::from(is_wrong) };
            }
        }
        // A label that never came first is still one that the model knows.
        for guess in IndexSet::<&str>::from_iter(rows.guesses().into_iter().flatten().flatten()) {
            self.label(guess)?;
        }
        self.mistakes.offer(rows, mistakes.into_iter())?;
        self.unsure.offer(rows, unsure.into_iter())
    }

    fn label(&mut self, label: &str) -> Result<usize> {
        match self.labels.get_index_of(label) {
            Some(index) => Ok(index),
            None if self.labels.len() < MAX_NAMES => Ok(self.labels.insert_full(label.into(), (synonyms(label), 0)).0),
            None => Err(Error::Invalid(format!("cannot report on more than {MAX_NAMES} different labels"))),
        }
    }

    /// `None` once there are too many.
    fn class(&mut self, spelling: &str) -> Option<usize> {
        if let Some(&class) = self.spellings.get(spelling) {
            return Some(class);
        }
        self.has_too_many_classes |= self.spellings.len() == MAX_NAMES;
        if self.has_too_many_classes {
            return None;
        }
        let entry = self.classes.entry(plain(spelling));
        let class = entry.index();
        entry.or_insert_with(|| spelling.into());
        self.spellings.insert(spelling.into(), class);
        Some(class)
    }

    /// The classes that a label names. `Paris, Texas` does not name the class `Paris` if it is itself a class.
    pub(super) fn named(&self, label: usize) -> impl Iterator<Item = usize> {
        let names = &self.labels[label].0;
        let names = if names.len() > 1 && self.classes.contains_key(&names[0]) { &names[..1] } else { names };
        names.iter().filter_map(|name| self.classes.get_index_of(name))
    }

    pub(super) fn matches(&self, class: usize, label: usize) -> bool {
        let is_spelled = self.classes.get_index(class).is_some_and(|(plain, _)| self.labels[label].0.contains(plain));
        is_spelled && self.named(label).any(|named| named == class)
    }

    pub(super) fn label_name(&self, label: usize) -> String {
        self.labels.get_index(label).map(|(name, _)| cut(short(name), 80).into_owned()).unwrap_or_default()
    }

    pub(super) fn finish(mut self) -> LabelsView {
        if self.has_too_many_classes {
            self.classes.clear();
            self.pairs.clear();
        }
        let scores = Scores::of(&self);
        let given = self.labels.values().enumerate().filter(|(_, (_, rows))| *rows > 0);
        let given: Vec<_> = given.map(|(label, &(_, rows))| (self.label_name(label), rows)).collect();
        LabelsView {
            distinct: given.len(),
            commonest: bars(given.iter().cloned(), given.iter().map(|(_, rows)| rows).sum(), 10),
            classes: self.classes.len(),
            has_too_many_classes: self.has_too_many_classes,
            by_class: if scores.is_none() { self.by_class() } else { Vec::new() },
            confidence: self.confidence.map(|bin| if scores.is_some() { bin } else { Bin { wrong: 0, ..bin } }),
            mistakes: if scores.is_some() { self.mistakes.finish() } else { Vec::new() },
            unsure: self.unsure.finish(),
            scores,
        }
    }

    /// The commonest labels of the largest classes.
    fn by_class(&self) -> Vec<ClassLabels> {
        let mut classes: Vec<_> = self.classes.values().map(|class| (class, 0, Vec::new())).collect();
        for (&(class, label), &rows) in &self.pairs {
            classes[class].1 += rows;
            classes[class].2.push((label, rows));
        }
        classes.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(b.0)));
        let listed = classes.into_iter().take(LISTED_CLASSES).map(|(class, rows, labels)| ClassLabels {
            class: cut(class, 80).into_owned(),
            rows,
            labels: bars(labels.into_iter().map(|(label, rows)| (self.label_name(label), rows)), rows, 4),
        });
        listed.collect()
    }
}
