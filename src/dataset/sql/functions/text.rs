//! Functions to and from text: times under a pattern, lengths, and the parts of a regular expression's match.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringBuilder, TimestampMicrosecondBuilder};
use arrow::compute::kernels::length::length;
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use regex::Regex;

use super::calendar::{MICROSECONDS, as_times, check_time};
use super::{Function, convert};
use crate::io::TimePattern;
use crate::prompt::TimeStyle;

pub(super) fn functions() -> Vec<Function> {
    // DuckDB takes the time and the pattern in either order.
    let formats = |fields: &[FieldRef]| {
        check_time(&fields[usize::from(fields[1].data_type().is_temporal())]).map(|()| DataType::Utf8)
    };
    vec![
        Function::new("strftime", 2, formats, |arguments| {
            let at = usize::from(arguments[1].data_type().is_temporal());
            let patterns = convert(&arguments[1 - at], &DataType::Utf8)?;
            format_times(&arguments[at], |row| cell(&patterns, row))
        }),
        Function::new("strptime", 2, |_| Ok(MICROSECONDS), |arguments| parse_times(arguments, true)),
        Function::new("try_strptime", 2, |_| Ok(MICROSECONDS), |arguments| parse_times(arguments, false)),
        Function::new("len", 1, |_| Ok(DataType::Int64), len),
        Function::new("regexp_extract", 3, |_| Ok(DataType::Utf8), regexp_extract),
    ]
}

fn cell(text: &ArrayRef, row: usize) -> Option<&str> {
    text.is_valid(row).then(|| text.as_string::<i32>().value(row))
}

/// What the last pattern was compiled to. It is nearly always the next one too.
struct Compiled<'a, T>(Option<(&'a str, T)>);

impl<'a, T> Compiled<'a, T> {
    fn of(&mut self, pattern: &'a str, compile: impl FnOnce() -> Result<T, String>) -> Result<&T> {
        let known = match self.0.take().filter(|(last, _)| *last == pattern) {
            Some(known) => known,
            None => (pattern, compile().map_err(|why| exec_datafusion_err!("the pattern {pattern:?}: {why}"))?),
        };
        Ok(&self.0.insert(known).1)
    }
}

pub(super) fn format_times<'a>(times: &ArrayRef, pattern: impl Fn(usize) -> Option<&'a str>) -> Result<ArrayRef> {
    let (times, mut styles) = (as_times(times)?, Compiled(None));
    let (mut texts, mut text) = (StringBuilder::new(), String::new());
    for row in 0..times.len() {
        let Some(pattern) = pattern(row).filter(|_| times.is_valid(row)) else {
            texts.append_null();
            continue;
        };
        text.clear();
        let style = styles.of(pattern, || TimeStyle::new(times.data_type(), pattern))?;
        style.write(&times, row, &mut text).map_err(|why| exec_datafusion_err!("strftime: {why}"))?;
        texts.append_value(&text);
    }
    Ok(Arc::new(texts.finish()))
}

fn parse_times(arguments: &[ArrayRef], must_fit: bool) -> Result<ArrayRef> {
    let (texts, patterns) = (convert(&arguments[0], &DataType::Utf8)?, convert(&arguments[1], &DataType::Utf8)?);
    let (mut times, mut compiled) = (TimestampMicrosecondBuilder::with_capacity(texts.len()), Compiled(None));
    for row in 0..texts.len() {
        let Some((text, pattern)) = cell(&texts, row).zip(cell(&patterns, row)) else {
            times.append_null();
            continue;
        };
        let compile = || TimePattern::new(pattern).ok_or_else(|| "it is not one such as '%d/%m/%Y %H:%M'".into());
        match compiled.of(pattern, compile)?.instant(text) {
            None if must_fit => return exec_err!("{text:?} does not fit {pattern:?}; try_strptime makes it null"),
            time => times.append_option(time.map(|time| time.timestamp_micros())),
        }
    }
    Ok(Arc::new(times.finish()))
}

/// The items of a list, the bytes of a blob, or the characters of anything else.
fn len(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let kind = arguments[0].data_type();
    if kind.is_nested() || kind.is_binary() {
        return convert(&length(&arguments[0])?, &DataType::Int64);
    }
    let texts = convert(&arguments[0], &DataType::Utf8)?;
    let lengths = texts.as_string::<i32>().iter().map(|text| Some(text?.chars().count() as i64));
    Ok(Arc::new(Int64Array::from_iter(lengths)))
}

/// A group of the first match, where 0 is all of it. With no match, it is empty text.
fn regexp_extract(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (texts, patterns) = (convert(&arguments[0], &DataType::Utf8)?, convert(&arguments[1], &DataType::Utf8)?);
    let groups = convert(&arguments[2], &DataType::Int64)?;
    let (mut parts, mut compiled) = (StringBuilder::new(), Compiled(None));
    for (row, group) in groups.as_primitive::<Int64Type>().iter().enumerate() {
        let (Some(text), Some(pattern), Some(group)) = (cell(&texts, row), cell(&patterns, row), group) else {
            parts.append_null();
            continue;
        };
        let regex = compiled.of(pattern, || Regex::new(pattern).map_err(|why| why.to_string()))?;
        let Some(group) = usize::try_from(group).ok().filter(|&group| group < regex.captures_len()) else {
            return exec_err!("the pattern {pattern:?} has no group {group}");
        };
        parts.append_value(regex.captures(text).and_then(|found| found.get(group)).map_or("", |part| part.as_str()));
    }
    Ok(Arc::new(parts.finish()))
}
