//! Spells rows as JSON Lines, with `null` for a missing value.

use std::io;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::FieldRef;
use arrow::json::writer::NullableEncoder;

use crate::io::output::{Quick, Texts, check_times, holds, json_encoder};

pub(in crate::io) fn spell(batch: &RecordBatch, out: &mut Vec<u8>) -> io::Result<()> {
    let members = batch.schema_ref().fields().iter().zip(batch.columns()).enumerate();
    let members = members.map(|(place, (field, array))| Member::new(field, array, place == 0));
    let mut members = members.collect::<io::Result<Vec<_>>>()?;
    for row in 0..batch.num_rows() {
        out.push(b'{');
        members.iter_mut().try_for_each(|member| member.append(row, out))?;
        out.extend_from_slice(b"}\n");
    }
    Ok(())
}

/// One column.
struct Member<'a> {
    /// All that comes between the last value and this one.
    key: Vec<u8>,
    array: &'a ArrayRef,
    nulls: Option<NullBuffer>,
    style: Style<'a>,
    general: NullableEncoder<'a>,
}

#[derive(Clone, Copy)]
enum Style<'a> {
    /// With whether any of it may need an escape.
    Text(Texts<'a>, bool),
    Number(Quick<'a>),
    Time(Quick<'a>),
    General,
}

impl<'a> Member<'a> {
    fn new(field: &'a FieldRef, array: &'a ArrayRef, is_first: bool) -> io::Result<Self> {
        let style = match (Texts::of(array), Quick::of(array)) {
            (Some(texts), _) => Style::Text(texts, texts.may_hold(needs_escape)),
            (_, Some(quick)) if array.data_type().is_temporal() => Style::Time(quick),
            (_, Some(quick)) => Style::Number(quick),
            _ => check_times(array).map(|()| Style::General)?,
        };
        let key = format!("{}{}:", if is_first { "" } else { "," }, serde_json::to_string(field.name())?).into();
        Ok(Self { key, array, nulls: array.logical_nulls(), style, general: json_encoder(field, array)? })
    }

    #[inline]
    fn append(&mut self, row: usize, out: &mut Vec<u8>) -> io::Result<()> {
        out.extend_from_slice(&self.key);
        match self.style {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => out.extend_from_slice(b"null"),
            Style::Text(texts, may_need_escape) => match texts.value(row).as_bytes() {
                text if may_need_escape && holds(text, needs_escape) => self.general.encode(row, out),
                text => {
                    out.push(b'"');
                    out.extend_from_slice(text);
                    out.push(b'"');
                }
            },
            Style::Number(quick) => quick.append(row, b'T', out).unwrap_or_else(|| self.general.encode(row, out)),
            Style::Time(quick) => {
                out.push(b'"');
                if quick.append(row, b'T', out).is_some() {
                    out.push(b'"');
                } else {
                    out.pop();
                    check_times(&self.array.slice(row, 1))?;
                    self.general.encode(row, out);
                }
            }
            Style::General => self.general.encode(row, out),
        }
        Ok(())
    }
}

#[inline]
fn needs_escape(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}
