//! Fills in the template. Every value is escaped, but for the thumbnails' base 64.

use std::cmp::Reverse;

use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;

use super::columns::cut;
use super::examples::Example;
use super::failures::FailuresView;
use super::labels::LabelsView;
use super::names::short;
use super::text::TextView;
use super::timing::Timing;
use crate::{Error, Result};

const TEMPLATES: [(&str, &str); 5] = [
    ("page.html", include_str!("templates/page.html")),
    ("parts.html", include_str!("templates/parts.html")),
    ("labels.html", include_str!("templates/labels.html")),
    ("text.html", include_str!("templates/text.html")),
    ("page.css", include_str!("templates/page.css")),
];

#[derive(Serialize)]
pub(super) struct Page {
    pub(super) title: Option<String>,
    pub(super) rows: u64,
    pub(super) labels: Option<LabelsView>,
    pub(super) text: Option<TextView>,
    pub(super) failures: FailuresView,
    pub(super) timing: Option<Timing>,
}

impl Page {
    pub(super) fn examples(&mut self) -> impl Iterator<Item = &mut Example> + Send {
        let labels = self.labels.iter_mut().flat_map(|labels| [&mut labels.mistakes, &mut labels.unsure]);
        let text = self.text.iter_mut().flat_map(|text| [&mut text.samples, &mut text.cut_off]);
        labels.chain(text).chain([&mut self.failures.examples]).flatten()
    }

    pub(super) fn render(&self) -> Result<String> {
        let mut environment = Environment::new();
        environment.add_global("version", env!("CARGO_PKG_VERSION"));
        environment.add_filter("number", number);
        environment.add_filter("percent", percent);
        environment.add_filter("duration", duration);
        environment.add_filter("fixed", |value: f64, places: usize| format!("{value:.places$}"));
        environment.add_filter("name", |name: &str| cut(name, 80).into_owned());
        environment.add_filter("short", |label: &str| short(label).to_owned());
        environment.add_filter("file", |path: &str| path.rsplit('/').next().unwrap_or(path).to_owned());
        let added = TEMPLATES.into_iter().try_for_each(|(name, source)| environment.add_template(name, source));
        let html = added.and_then(|()| environment.get_template("page.html")?.render(Serde(self)));
        html.map_err(|error| Error::bug(format!("the report's template failed: {error:#}")))
    }
}

/// One line of a bar chart.
#[derive(Serialize)]
pub(super) struct Bar {
    name: String,
    rows: u64,
    share: f64,
}

/// The `most` largest of `counts`, each as a share of `total`.
pub(super) fn bars(counts: impl IntoIterator<Item = (String, u64)>, total: u64, most: usize) -> Vec<Bar> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, rows)| Reverse(rows));
    counts.into_iter().take(most).map(|(name, rows)| Bar { name, rows, share: rows as f64 / total as f64 }).collect()
}

/// With commas between thousands, and one decimal if it is small and not whole.
fn number(value: f64) -> String {
    if value < 1000.0 && value.fract() != 0.0 {
        return format!("{value:.1}");
    }
    let digits = format!("{value:.0}");
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Never rounded to all or none.
fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 | 100.0 => format!("{:.0}%", share * 100.0),
        ..0.05 => "<0.1%".into(),
        99.95.. => ">99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
