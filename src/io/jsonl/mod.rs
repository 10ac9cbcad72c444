//! Reads and writes JSON Lines: one object a line.
//!
//! As with CSV, a survey of every line settles the types before a second pass converts them, and both parse chunks in
//! parallel. The columns are the keys of all the rows. JSON has no dates, so strings are dates if they all read as one.

mod flat;
mod shape;
#[cfg(test)]
mod tests;
mod whole;
mod write;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, NullArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::json::ReaderBuilder;

use self::flat::Flat;
use self::shape::Shape;
pub(super) use self::whole::{spell_encoded, survey_lines};
pub(super) use self::write::spell;
use super::cells::{CHANGED, Mark, Reading, Rules, TextReason};
use super::chunks::{CHUNK_BYTES, Chunk, Origin, TextFile, chunk_bytes, line_end};
use super::listing::Listing;
use super::parallel::map_in_order;
use super::table::{Piece, Pieces, Reader, Survey, batch, each_file, with_given_type};
use super::{ColumnType, CsvOptions, Error, Result};

fn chunks(listing: &Listing, rules: Arc<Rules>, size: usize) -> impl Iterator<Item = Result<Chunk>> + use<> {
    each_file(listing, move |file| Ok(TextFile::open(file, &rules.options)?.chunks(size, line_end)))
}

/// The chunk's text, with `null` for each bare `NaN`, which is how Python's `json` writes a missing number.
fn text_of(chunk: Chunk) -> Result<(String, Origin)> {
    let (text, origin) = chunk.into_text()?;
    if memchr::memmem::find(text.as_bytes(), b"NaN").is_none() {
        return Ok((text, origin));
    }
    let (mut mended, mut copied, mut in_string, mut escaped) = (String::new(), 0, false, false);
    for (at, byte) in text.bytes().enumerate() {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        if !in_string && at >= copied && text.as_bytes()[at..].starts_with(b"NaN") {
            mended.extend([&text[copied..at], "null"]);
            copied = at + "NaN".len();
        }
    }
    Ok((mended + &text[copied..], origin))
}

/// The lines that are not blank, each with its offset.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut start = 0;
    let ends = memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]);
    ends.map(move |end| (start, text[std::mem::replace(&mut start, end + 1)..end].trim_ascii()))
        .filter(|(_, line)| !line.is_empty())
}

/// Widens `row` to hold the chunk's rows, and counts them.
fn examine(text: &str, origin: &Origin, row: &mut Shape, rules: &Rules) -> Result<u64> {
    let mut rows = 0;
    for (offset, line) in lines(text) {
        let before = &text.as_bytes()[..offset];
        if !line.starts_with('{') {
            let what = if line.starts_with('[') { "a JSON array" } else { "not a JSON object" };
            return Err(
                origin.error_after(before, format!("this is {what}. JSON Lines has one whole object on each line."))
            );
        }
        let place = || (Arc::clone(&origin.file), origin.line_after(before));
        row.observe(line, rules, &place).map_err(|error| {
            let message = error.to_string();
            let what = message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what);
            origin.error_after(
                before,
                match error.is_data() {
                    true => what.into(),
                    false
                        if line
                            .get(error.column().saturating_sub(1)..)
                            .is_some_and(|rest| rest.starts_with("Infinity")) =>
                    {
                        "JSON has no Infinity. Write null or a number in its place.".into()
                    }
                    false => {
                        format!("{what} at character {}. JSON Lines has one whole object on each line.", error.column())
                    }
                },
            )
        })?;
        rows += 1;
    }
    Ok(rows)
}

pub(super) fn survey(listing: &Listing, options: &CsvOptions) -> Result<(Survey, Box<dyn Reader>)> {
    let rules = Arc::new(Rules::new(options));
    let examined = map_in_order(chunks(listing, Arc::clone(&rules), CHUNK_BYTES), {
        let rules = Arc::clone(&rules);
        move |chunk| -> Result<_> {
            let ((text, origin), mut shape) = (text_of(chunk?)?, Shape::Null);
            let rows = match Flat::split(&text).and_then(|flat| Some((flat.shape(&origin, &rules)?, flat.len()))) {
                Some((found, rows)) => {
                    shape = found;
                    rows as u64
                }
                None => examine(&text, &origin, &mut shape, &rules)?,
            };
            Ok((text, origin, shape, rows))
        }
    });
    let (mut row, mut rows) = (Shape::Null, 0);
    for chunk in examined {
        let (text, origin, shape, count) = chunk?;
        if let Err(conflict) = row.merge(shape) {
            // Going through the chunk again, now beside the earlier rows, finds the line.
            examine(&text, &origin, &mut row, &rules)?;
            return Err(Error::invalid(&origin.file.path, conflict));
        }
        rows += count;
    }

    let mut conversion = Conversion { rules, decoded: HashMap::new(), has_empty_object: row.has_empty_object() };
    let columns = if let Shape::Object(columns) = row { columns } else { Default::default() };
    let mut fields = Vec::new();
    for (name, shape) in columns {
        let mut decoded = Field::new(&name, shape.data_type(), true);
        if options.column_type(&name) == Some(ColumnType::Text)
            && !decoded.data_type().is_nested()
            && !matches!(shape, Shape::Object(_))
        {
            decoded.set_data_type(DataType::Utf8);
        }
        let (field, dates) = match shape {
            Shape::Strings(Some(dates)) if dates.bears_on_type() => {
                dates.settle(&name).map(|(field, reading)| (field, Some(reading)))?
            }
            Shape::Mixed => {
                let why = "it mixes kinds of value, such as strings and numbers; write null where a value is missing";
                (TextReason::Unsettled(why.into()).attach(decoded.clone()), None)
            }
            _ => (decoded.clone(), None),
        };
        conversion.decoded.insert(name, (decoded, dates.filter(|_| field.data_type().is_temporal())));
        fields.push(with_given_type(field, options)?);
    }
    Ok((Survey { fields, rows: Some(rows), notes: Vec::new() }, Box::new(JsonReader(Arc::new(conversion)))))
}

#[derive(Debug)]
struct JsonReader(Arc<Conversion>);

/// A column as JSON holds it, and how to read its strings if they are dates.
type Decoded = (Field, Option<Reading>);

#[derive(Debug)]
struct Conversion {
    rules: Arc<Rules>,
    decoded: HashMap<String, Decoded>,
    has_empty_object: bool,
}

impl Reader for JsonReader {
    fn read(&self, listing: &Listing, wanted: SchemaRef, batch_bytes: usize) -> Pieces {
        let conversion = Arc::clone(&self.0);
        let chunks = chunks(listing, Arc::clone(&conversion.rules), chunk_bytes(batch_bytes));
        Box::new(map_in_order(chunks, move |chunk| conversion.convert(chunk?, &wanted)))
    }
}

impl Conversion {
    fn convert(&self, chunk: Chunk, wanted: &Schema) -> Result<Piece> {
        let (text, origin) = text_of(chunk)?;
        let columns: Vec<_> = wanted.fields().iter().filter_map(|field| self.decoded.get(field.name())).collect();
        let flat = Flat::split(&text).and_then(|flat| Some((self.arrays_of_flat(&flat, &columns)?, flat.len())));
        let (arrays, rows) = match flat {
            Some(flat) => flat,
            None => self.arrays_of_any(&text, &columns).map_err(|reason| Error::invalid(&origin.file.path, reason))?,
        };
        let fields = columns.iter().zip(&arrays);
        let fields = fields.map(|((field, _), array)| Field::new(field.name(), array.data_type().clone(), true));
        Ok((origin.file, batch(&Arc::new(Schema::new(Vec::from_iter(fields))), arrays, rows)))
    }

    fn arrays_of_flat(&self, flat: &Flat<'_>, columns: &[&Decoded]) -> Option<Vec<ArrayRef>> {
        let array = |(field, dates): &&Decoded| {
            let Some(column) = flat.position(field.name()) else {
                return Some(Arc::new(NullArray::new(flat.len())) as _);
            };
            let plain = dates.as_ref().and_then(|dates| flat.dates(column, dates, &self.rules));
            plain.or_else(|| self.dated(&flat.array(column, field.data_type())?, dates))
        };
        columns.iter().map(array).collect()
    }

    /// With the number of rows.
    fn arrays_of_any(&self, text: &str, columns: &[&Decoded]) -> Result<(Vec<ArrayRef>, usize), String> {
        let rows = lines(text).count();
        if rows == 0 || columns.is_empty() {
            return Ok((Vec::new(), rows));
        }
        let schema = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|(field, _)| field.clone()))));
        let builder = ReaderBuilder::new(schema).with_batch_size(rows).with_coerce_primitive(true);
        let decoded =
            builder.with_ignore_type_conflicts(self.has_empty_object).build_decoder().and_then(|mut decoder| {
                decoder.decode(text.as_bytes())?;
                decoder.flush()
            });
        let decoded = decoded.map_err(|error| error.to_string())?.ok_or(CHANGED)?;
        let arrays = decoded.columns().iter().zip(columns).map(|(array, (_, dates))| self.dated(array, dates));
        Ok((arrays.collect::<Option<_>>().ok_or(CHANGED)?, decoded.num_rows()))
    }

    /// The column's strings as dates, if that is what they are.
    fn dated(&self, array: &ArrayRef, dates: &Option<Reading>) -> Option<ArrayRef> {
        let Some(dates) = dates else { return Some(Arc::clone(array)) };
        dates.array(array.as_string::<i32>().iter(), Mark::Point, &self.rules).ok()
    }
}
