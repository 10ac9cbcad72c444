//! Accuracy, precision, recall, F1 and the confusion matrix, as scikit-learn defines them over the true classes.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use super::labels::Labels;

const LISTED_CLASSES: usize = 1000;
const MATRIX_CLASSES: usize = 24;
const MIX_UPS: usize = 8;

/// How well one class was labelled. A share of no rows is 0.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClassScores {
    /// The class's name, as it was first spelled.
    pub class: String,
    /// Of the rows that were given this class's label, the share that are of the class.
    pub precision: f64,
    /// Of the class's rows, the share that were given its label.
    pub recall: f64,
    /// The harmonic mean of the two.
    pub f1: f64,
    /// The number of the class's rows that have a label.
    pub support: u64,
}

#[derive(Serialize)]
pub(super) struct Scores {
    pub(super) accuracy: f64,
    rows: u64,
    right: u64,
    /// The plain means over the classes.
    means: ClassScores,
    #[serde(skip)]
    pub(super) classes: Vec<ClassScores>,
    /// The classes that the page lists, the lowest F1 first.
    listed: Vec<ClassScores>,
    /// How many classes share a name with no label in the results.
    unnamed: usize,
    matrix: Vec<MatrixRow>,
    mix_ups: Vec<MixUp>,
}

#[derive(Serialize)]
struct MatrixRow {
    class: String,
    rows: u64,
    /// For each class in the matrix, and then for every other label.
    cells: Vec<u64>,
}

#[derive(Serialize)]
struct MixUp {
    class: String,
    label: String,
    rows: u64,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    rows: u64,
    right: u64,
    given: u64,
}

impl Scores {
    /// `None` unless labels and classes correspond: more than half of the classes are named by some label, or every
    /// label that was given names a class. A chance match among a thousand labels is not enough.
    pub(super) fn of(tally: &Labels) -> Option<Self> {
        let named: Vec<_> = (0..tally.labels.len()).map(|label| Vec::from_iter(tally.named(label))).collect();
        let mut is_named = vec![false; tally.classes.len()];
        named.iter().flatten().for_each(|&class| is_named[class] = true);
        let unnamed = is_named.iter().filter(|&&is_named| !is_named).count();
        let all_name_classes = tally.pairs.keys().all(|&(_, label)| !named[label].is_empty());
        if tally.pairs.is_empty() || !(2 * unnamed < is_named.len() || all_name_classes) {
            return None;
        }

        // Each pair's true class, the class that its label stands for, and its rows.
        let verdicts = tally.pairs.iter().map(|(&(class, label), &rows)| {
            (class, if tally.matches(class, label) { Some(class) } else { named[label].first().copied() }, rows)
        });
        let mut counts = vec![Counts::default(); tally.classes.len()];
        for (class, verdict, rows) in verdicts.clone() {
            counts[class].rows += rows;
            if let Some(verdict) = verdict {
                counts[verdict].given += rows;
                counts[verdict].right += if verdict == class { rows } else { 0 };
            }
        }

        let scores = |(counts, class): (&Counts, &String)| ClassScores {
            class: class.clone(),
            precision: share(counts.right, counts.given),
            recall: share(counts.right, counts.rows),
            f1: share(2 * counts.right, counts.given + counts.rows),
            support: counts.rows,
        };
        let mut classes: Vec<_> = counts.iter().zip(tally.classes.values()).map(scores).collect();
        classes.sort_by_cached_key(|scores| order(&scores.class));
        let mut listed = classes.clone();
        listed.sort_by(|a, b| a.f1.total_cmp(&b.f1));
        listed.truncate(LISTED_CLASSES);
        let mean = |of: fn(&ClassScores) -> f64| classes.iter().map(of).sum::<f64>() / classes.len() as f64;
        let (rows, right) = counts.iter().fold((0, 0), |(rows, right), class| (rows + class.rows, right + class.right));
        Some(Self {
            accuracy: share(right, rows),
            rows,
            right,
            means: ClassScores {
                class: String::new(),
                precision: mean(|class| class.precision),
                recall: mean(|class| class.recall),
                f1: mean(|class| class.f1),
                support: rows,
            },
            matrix: matrix(tally, &counts, verdicts),
            mix_ups: mix_ups(tally),
            classes,
            listed,
            unnamed,
        })
    }
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Numbers by their value, and then other names without regard to case.
fn order(class: &str) -> (i64, String) {
    (class.parse().unwrap_or(i64::MAX), class.to_lowercase())
}

/// Of many classes, those that are in the most mistakes.
fn matrix(
    tally: &Labels,
    counts: &[Counts],
    verdicts: impl Iterator<Item = (usize, Option<usize>, u64)>,
) -> Vec<MatrixRow> {
    let mut shown = Vec::from_iter(0..counts.len());
    shown.sort_by_key(|&class| Reverse(counts[class].rows + counts[class].given - 2 * counts[class].right));
    shown.truncate(MATRIX_CLASSES);
    shown.sort_by_key(|&class| order(&tally.classes[class]));
    let places: HashMap<_, _> = shown.iter().enumerate().map(|(place, &class)| (class, place)).collect();
    let row = |&class: &usize| MatrixRow {
        class: tally.classes[class].clone(),
        rows: counts[class].rows,
        cells: vec![0; shown.len() + 1],
    };
    let mut matrix: Vec<_> = shown.iter().map(row).collect();
    for (class, verdict, rows) in verdicts {
        if let Some(&place) = places.get(&class) {
            matrix[place].cells[*verdict.and_then(|verdict| places.get(&verdict)).unwrap_or(&shown.len())] += rows;
        }
    }
    matrix
}

fn mix_ups(tally: &Labels) -> Vec<MixUp> {
    let mut wrong: Vec<_> = tally.pairs.iter().filter(|&(&(class, label), _)| !tally.matches(class, label)).collect();
    wrong.sort_by_key(|&(_, rows)| Reverse(rows));
    let mix_up = |(&(class, label), &rows): (&(usize, usize), &u64)| MixUp {
        class: tally.classes[class].clone(),
        label: tally.label_name(label),
        rows,
    };
    wrong.into_iter().take(MIX_UPS).map(mix_up).collect()
}
