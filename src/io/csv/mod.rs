//! Reads and writes CSV.
//!
//! Reading takes two passes over the same chunks. The survey checks every row and settles the types, so that a fault
//! on the last line is found before any work. The second pass converts only the columns that are wanted. In both, one
//! thread cuts the files at row ends and several parse the chunks, whose results are taken in order.
//!
//! A [`sample`] surveys only the first rows, and leaves it to the second pass to notice if they misled it.

mod grid;
mod layout;
mod read;
mod rows;
mod separators;
mod syntax;
#[cfg(test)]
mod tests;
mod write;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use self::layout::Layout;
use self::read::{Conversion, CsvReader};
use self::rows::Rows;
pub(super) use self::write::{header, spell};
use super::cells::{Evidence, Mark, Rules, settle_marks};
use super::chunks::{CHUNK_BYTES, Chunk, TextFile};
use super::listing::{InputFile, Listing};
use super::parallel::map_in_order;
use super::store::shown;
use super::table::{Names, Reader, Survey, each_file};
use super::{CsvOptions, Error, Result};

/// Notes past this many would only repeat themselves.
const MAX_NOTES: usize = 5;

/// A sample is about this much text, or this many small files.
const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_FILES: usize = 64;

/// A chunk of a file, or none to mark the file's end.
struct Step {
    file: Arc<InputFile>,
    /// Absent for an empty file.
    layout: Option<Arc<Layout>>,
    chunk: Option<Chunk>,
}

fn steps(listing: &Listing, rules: Arc<Rules>, size: usize) -> impl Iterator<Item = Result<Step>> + use<> {
    each_file(listing, move |file| {
        let mut text = TextFile::open(Arc::clone(&file), &rules.options)?;
        let layout = Layout::detect(&mut text, &rules)?.map(Arc::new);
        let delimiter = layout.as_ref().map_or(b',', |layout| layout.delimiter);
        let chunks = text.chunks(size, move |bytes, from| syntax::row_end(bytes, from, delimiter));
        let chunks = chunks.map(|chunk| chunk.map(Some)).chain([Ok(None)]);
        Ok(chunks.map(move |chunk| Ok(Step { file: Arc::clone(&file), layout: layout.clone(), chunk: chunk? })))
    })
}

/// What some consecutive rows of one file show.
struct Findings {
    columns: Vec<Evidence>,
    rows: u64,
    /// The error to give if these rows end the file.
    totals: Option<Error>,
}

impl Findings {
    fn none(layout: &Layout, rules: &Rules) -> Self {
        let columns = layout.columns.iter().map(|column| Evidence::new(rules.options.column_type(&column.name), rules));
        Self { columns: columns.collect(), rows: 0, totals: None }
    }

    fn of(rows: &Rows, layout: &Layout, rules: &Rules) -> Self {
        let mut findings = Self { rows: rows.len() as u64, ..Self::none(layout, rules) };
        for (column, evidence) in findings.columns.iter_mut().enumerate() {
            for (row, cell) in rows.column(column).enumerate() {
                if !evidence.is_open() {
                    break;
                }
                evidence.observe(cell.unwrap_or(""), rules, || rows.place(row));
            }
        }
        let label = &layout.columns[0].name;
        if rows.ends_in_totals() && rules.options.column_type(label).is_none() {
            let reason =
                format!("this looks like a row of totals. Delete it, or keep it with --column-types '{label}=text'.");
            findings.totals = Some(rows.error(rows.len() - 1, reason));
        }
        findings
    }

    fn merge(&mut self, later: Self) {
        self.columns.iter_mut().zip(later.columns).for_each(|(column, later)| column.merge(later));
        if later.rows > 0 {
            (self.rows, self.totals) = (self.rows + later.rows, later.totals);
        }
    }
}

pub(super) fn survey(listing: &Listing, options: &CsvOptions) -> Result<(Survey, Box<dyn Reader>)> {
    let rules = Arc::new(Rules::new(options));
    examine(steps(listing, Arc::clone(&rules), CHUNK_BYTES), &rules)?.settle(rules, true)
}

/// A survey of the first rows, if those are a sound guide. Unless they are all the rows, its count is unknown and its
/// reader fails wherever a survey of everything might have found otherwise.
pub(super) fn sample(listing: &Listing, options: &CsvOptions) -> Result<(Survey, Box<dyn Reader>)> {
    let rules = Arc::new(Rules::new(options));
    let (mut rest, mut first, mut bytes) = (steps(listing, Arc::clone(&rules), SAMPLE_BYTES / 4), Vec::new(), 0);
    while let Some(step) = rest.next().transpose()? {
        bytes += step.chunk.as_ref().map_or(SAMPLE_BYTES / SAMPLE_FILES, |chunk| chunk.bytes.len());
        let end = (bytes >= SAMPLE_BYTES).then(|| (Arc::clone(&step.file), step.layout.clone(), step.chunk.is_some()));
        first.push(step);
        if let Some((file, layout, is_cut)) = end {
            first.extend(is_cut.then_some(Step { file, layout, chunk: None }));
            break;
        }
    }
    drop(rest);
    match examine(first.into_iter().map(Ok), &rules) {
        Ok(table) if bytes < SAMPLE_BYTES => table.settle(rules, true),
        Ok(table) if table.marks.is_empty() && table.notes.is_empty() => table.settle(rules, false),
        _ => survey(listing, options),
    }
}

fn examine(steps: impl Iterator<Item = Result<Step>>, rules: &Arc<Rules>) -> Result<TableFindings> {
    let examined = map_in_order(steps, {
        let rules = Arc::clone(rules);
        move |step| -> Result<_> {
            let Step { file, layout, chunk } = step?;
            let rows = chunk.zip(layout.as_deref()).map(|(chunk, layout)| (Rows::split(chunk, layout), layout));
            let findings =
                rows.map(|(rows, layout)| rows.map(|rows| Findings::of(&rows, layout, &rules))).transpose()?;
            Ok((file, layout, findings))
        }
    });

    let (mut table, mut so_far) = (TableFindings::default(), None::<Findings>);
    for step in examined {
        match (step?, &mut so_far) {
            ((_, _, Some(later)), Some(so_far)) => so_far.merge(later),
            ((_, _, Some(first)), None) => so_far = Some(first),
            ((file, Some(layout), None), _) => {
                let findings = so_far.take().unwrap_or_else(|| Findings::none(&layout, rules));
                table.add_file(&file, &layout, findings, rules)?;
            }
            ((file, None, None), _) => table.note(format!("{} is empty", shown(&file.path))),
        }
    }
    Ok(table)
}

/// What whole files show.
#[derive(Default)]
struct TableFindings {
    names: Names,
    columns: IndexMap<String, Evidence>,
    marks: HashMap<PathBuf, Vec<Mark>>,
    rows: u64,
    notes: Vec<String>,
}

impl TableFindings {
    fn add_file(&mut self, file: &InputFile, layout: &Layout, mut findings: Findings, rules: &Rules) -> Result<()> {
        if let Some(error) = findings.totals.filter(|_| findings.rows > 1) {
            return Err(error);
        }
        if layout.has_title {
            let (path, line) = (shown(&file.path), layout.first_line);
            self.note(format!("{path}: the table starts at line {line}; the lines above it were taken for a title"));
        }
        let marks = settle_marks(&mut findings.columns, layout.delimiter, rules);
        if marks.contains(&Mark::Comma) {
            self.marks.insert(file.path.clone(), marks);
        }
        let columns = layout.columns.iter().zip(findings.columns);
        let columns: Vec<_> = columns.filter(|(column, evidence)| !(column.unnamed && evidence.is_empty())).collect();
        self.names.admit(&file.path, &columns.iter().map(|(column, _)| column.name.as_str()).collect::<Vec<_>>())?;
        for (column, evidence) in columns {
            match self.columns.get_mut(&column.name) {
                Some(known) => known.merge(evidence),
                None => drop(self.columns.insert(column.name.clone(), evidence)),
            }
        }
        self.rows += findings.rows;
        Ok(())
    }

    fn note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES {
            self.notes.push(note);
        }
    }

    fn settle(self, rules: Arc<Rules>, is_whole: bool) -> Result<(Survey, Box<dyn Reader>)> {
        let (mut fields, mut readings) = (Vec::new(), HashMap::new());
        for (name, evidence) in &self.columns {
            let (field, reading) = evidence.settle(name)?;
            fields.push(field);
            readings.insert(name.clone(), reading);
        }
        let sample = (!is_whole).then_some(self.columns);
        let reader = CsvReader(Arc::new(Conversion { rules, readings, marks: self.marks, sample }));
        Ok((Survey { fields, rows: is_whole.then_some(self.rows), notes: self.notes }, Box::new(reader)))
    }
}
