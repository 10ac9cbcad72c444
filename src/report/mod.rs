//! A page about a model's results: one HTML file that needs no network and runs no script.
//!
//! A [`Tally`] sees each batch once and keeps only counts and a few dozen examples, so the page and the memory are the
//! same size at a million rows as at a thousand. Cells reach the page through the template's escaping, as text.

mod columns;
mod examples;
mod failures;
mod labels;
mod names;
mod page;
mod scores;
#[cfg(test)]
mod tests;
mod text;
mod timing;

use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use self::columns::{Columns, Rows};
use self::failures::Failures;
use self::labels::Labels;
use self::page::Page;
pub use self::scores::ClassScores;
use self::text::Text;
use self::timing::Timing;
use crate::{Cancel, Result};

/// What a report shows. The defaults suit the output of `classify` and `generate`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReportOptions {
    /// The page's heading.
    pub title: Option<String>,
    /// A file of [`Stats`](crate::Stats) from the job, for a chart of where its time went.
    pub stats: Option<PathBuf>,
    /// The column of right answers. By default it is `class`, if there is one.
    pub class_column: Option<String>,
    /// The column of each photo's path, URL or bytes. By default it is `path`, if there is one.
    pub image_column: Option<String>,
    /// What the job put before the names of the columns that it added.
    pub prefix: String,
}

/// A page, and its main figures.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The whole page.
    #[serde(skip)]
    pub html: String,
    /// All the rows.
    pub rows: u64,
    /// Rows that have no answer.
    pub failed_rows: u64,
    /// The share of right labels among the rows that have a label and a class, if labels and classes correspond.
    pub accuracy: Option<f64>,
    /// In the order of their names. It is empty if there is no accuracy.
    pub classes: Vec<ClassScores>,
}

/// A report in the making.
pub(crate) struct Tally {
    title: Option<String>,
    columns: Columns,
    timing: Option<Timing>,
    rows: u64,
    labels: Option<Labels>,
    text: Option<Text>,
    failures: Failures,
}

impl Tally {
    /// It fails if `schema` is not that of a model's results, or the statistics cannot be read.
    pub(crate) fn new(schema: &Schema, options: &ReportOptions) -> Result<Self> {
        let columns = Columns::find(schema, options)?;
        Ok(Self {
            title: options.title.clone(),
            timing: options.stats.as_deref().map(Timing::read).transpose()?,
            rows: 0,
            labels: columns.label.is_some().then(Labels::default),
            text: columns.response.is_some().then(Text::default),
            failures: Failures::default(),
            columns,
        })
    }

    /// Whether the report looks at this column.
    pub(crate) fn reads(&self, column: &str) -> bool {
        self.columns.includes(column)
    }

    pub(crate) fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = Rows::new(&self.columns, batch, self.rows)?;
        self.rows += batch.num_rows() as u64;
        self.failures.add(&rows)?;
        self.labels.iter_mut().try_for_each(|labels| labels.add(&rows))?;
        self.text.iter_mut().try_for_each(|text| text.add(&rows))
    }

    /// Fetches the examples' photos and fills in the page.
    pub(crate) fn finish(self, cancel: &Cancel) -> Result<Report> {
        let mut page = Page {
            title: self.title,
            rows: self.rows,
            labels: self.labels.map(Labels::finish),
            text: self.text.map(Text::finish),
            failures: self.failures.finish(),
            timing: self.timing,
        };
        let page = cancel.race(move || {
            examples::add_thumbnails(page.examples());
            Ok(page)
        })?;
        let html = page.render()?;
        let scores = page.labels.and_then(|labels| labels.scores);
        Ok(Report {
            html,
            rows: page.rows,
            failed_rows: page.failures.rows,
            accuracy: scores.as_ref().map(|scores| scores.accuracy),
            classes: scores.map(|scores| scores.classes).unwrap_or_default(),
        })
    }
}
