//! Reads and writes one sheet of an Excel workbook.

mod read;
mod write;

pub(super) use self::write::XlsxEncoder;
use super::listing::Listing;
use super::table::{Reader, Survey};
use super::{CsvOptions, Result, csv};

/// Puts each workbook's sheet, as CSV, in its place in the listing.
pub(super) fn survey(listing: &mut Listing, options: &CsvOptions) -> Result<(Survey, Box<dyn Reader>)> {
    let mut note = None;
    listing.substitute(
        |_| true,
        |file, copy| read::as_csv(file, options.sheet.as_deref(), copy).map(|choice| note = note.take().or(choice)),
    )?;
    let as_written = CsvOptions { delimiter: Some(','), decimal: Some('.'), encoding: None, ..options.clone() };
    let (mut survey, reader) = csv::survey(listing, &as_written)?;
    survey.notes.extend(note);
    Ok((survey, reader))
}
