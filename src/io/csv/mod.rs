//! Reads and writes CSV.
//!
//! Reading takes two passes over the same chunks. The survey checks every row and settles the types, so that a fault
//! on the last line is found before any work. The second pass converts only the columns that are wanted. In both, one
//! thread cuts the files at row ends and several parse the chunks, whose results are taken in order.

mod layout;
mod rows;
mod syntax;
#[cfg(test)]
mod tests;
mod write;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use indexmap::IndexMap;

use self::layout::Layout;
use self::rows::Rows;
pub(super) use self::write::CsvEncoder;
use super::cells::{CHANGED, Evidence, Mark, Reading, Rules, settle_marks};
use super::chunks::{CHUNK_BYTES, Chunk, TextFile, chunk_bytes};
use super::listing::{InputFile, Listing};
use super::parallel::map_in_order;
use super::table::{Names, Piece, Pieces, Reader, Survey, batch, each_file};
use super::{CsvOptions, Error, Result};

/// Notes past this many would only repeat themselves.
const MAX_NOTES: usize = 5;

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
    let examined = map_in_order(steps(listing, Arc::clone(&rules), CHUNK_BYTES), {
        let rules = Arc::clone(&rules);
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
                let findings = so_far.take().unwrap_or_else(|| Findings::none(&layout, &rules));
                table.add_file(&file, &layout, findings, &rules)?;
            }
            ((file, None, None), _) => table.note(format!("{} is empty", file.path.display())),
        }
    }

    let (mut fields, mut readings) = (Vec::new(), HashMap::new());
    for (name, evidence) in table.columns {
        let (field, reading) = evidence.settle(&name)?;
        fields.push(field);
        readings.insert(name, reading);
    }
    let reader = CsvReader(Arc::new(Conversion { rules, readings, marks: table.marks }));
    Ok((Survey { fields, rows: Some(table.rows), notes: table.notes }, Box::new(reader)))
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
            let (path, line) = (file.path.display(), layout.first_line);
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
}

#[derive(Debug)]
struct CsvReader(Arc<Conversion>);

#[derive(Debug)]
struct Conversion {
    rules: Arc<Rules>,
    readings: HashMap<String, Reading>,
    /// Each column's decimal mark, for the files that have a decimal comma.
    marks: HashMap<PathBuf, Vec<Mark>>,
}

impl Reader for CsvReader {
    fn read(&self, listing: &Listing, wanted: SchemaRef, batch_bytes: usize) -> Pieces {
        let conversion = Arc::clone(&self.0);
        let steps = steps(listing, Arc::clone(&conversion.rules), chunk_bytes(batch_bytes));
        let chunks = steps.filter_map(|step| step.map(|step| step.chunk.zip(step.layout)).transpose());
        Box::new(map_in_order(chunks, move |chunk| {
            let (chunk, layout) = chunk?;
            conversion.convert(&Rows::split(chunk, &layout)?, &layout, &wanted)
        }))
    }
}

impl Conversion {
    fn convert(&self, rows: &Rows, layout: &Layout, wanted: &Schema) -> Result<Piece> {
        let file = Arc::clone(&rows.origin.file);
        let marks = self.marks.get(&file.path).map_or(&[][..], Vec::as_slice);
        let wanted: HashMap<_, _> = wanted.fields().iter().map(|field| (field.name(), field)).collect();
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (index, column) in layout.columns.iter().enumerate() {
            let Some((&field, reading)) = wanted.get(&column.name).zip(self.readings.get(&column.name)) else {
                continue;
            };
            let mark = marks.get(index).copied().unwrap_or(Mark::Point);
            arrays.push(reading.array(rows.column(index), mark, &self.rules).map_err(|row| rows.error(row, CHANGED))?);
            fields.push(Arc::clone(field));
        }
        Ok((file, batch(&Arc::new(Schema::new(fields)), arrays, rows.len())))
    }
}
