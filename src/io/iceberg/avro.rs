//! Partition fields whose names Avro does not allow, such as `Card Type`.
//!
//! Other writers escape such a name in a manifest's Avro schema and match it by id. The iceberg crate matches by name:
//! it would write a file that it cannot read, and take other writers' partition values for null.

use bytes::Bytes;
use iceberg::Result;
use iceberg::spec::PartitionSpec;
use serde_json::Value;

const MAGIC: &[u8] = b"Obj\x01";

pub(super) fn escape(name: &str) -> String {
    let escape = |(index, c): (usize, char)| match c {
        'a'..='z' | 'A'..='Z' | '_' => c.to_string(),
        '0'..='9' if index > 0 => c.to_string(),
        _ => format!("_x{:X}", u32::from(c)),
    };
    name.chars().enumerate().map(escape).collect()
}

/// `spec` with names that a manifest can hold.
pub(super) fn escaped(spec: &PartitionSpec) -> Result<PartitionSpec> {
    let mut json = serde_json::to_value(spec)?;
    for (index, field) in spec.fields().iter().enumerate() {
        json["fields"][index]["name"] = escape(&field.name).into();
    }
    Ok(serde_json::from_value(json)?)
}

/// If `file` is a manifest whose header names a partition field in two ways, a copy that keeps to Avro's.
pub(super) fn with_matching_names(file: &[u8]) -> Option<Bytes> {
    let (entries, rest) = header(file)?;
    let json = |key: &[u8]| serde_json::from_slice::<Value>(entries.iter().find(|entry| entry[0] == key)?[1]).ok();
    let (schema, given) = (json(b"avro.schema")?, json(b"partition-spec")?);
    let stored = &field(&field(&schema, "name", "data_file")?["type"], "name", "partition")?["type"];
    let mut spec = given.clone();
    for partition in spec.as_array_mut()? {
        let name = field(stored, "field-id", partition.get("field-id")?.clone())?["name"].clone();
        partition["name"] = name;
    }
    let spec = (spec != given).then(|| spec.to_string())?;

    let mut copy = MAGIC.to_vec();
    put_count(&mut copy, entries.len());
    for [key, value] in entries {
        for text in [key, if key == b"partition-spec" { spec.as_bytes() } else { value }] {
            put_count(&mut copy, text.len());
            copy.extend(text);
        }
    }
    put_count(&mut copy, 0);
    copy.extend(rest);
    Some(copy.into())
}

fn field<'a>(record: &'a Value, key: &str, value: impl Into<Value>) -> Option<&'a Value> {
    let value = value.into();
    record["fields"].as_array()?.iter().find(|field| field[key] == value)
}

/// A key and its value.
type Entry<'a> = [&'a [u8]; 2];

/// The keys and values at the start of an Avro file, and what follows them.
fn header(file: &[u8]) -> Option<(Vec<Entry<'_>>, &[u8])> {
    let (mut rest, mut entries) = (file.strip_prefix(MAGIC)?, Vec::new());
    loop {
        let count = take_number(&mut rest)?;
        match count {
            0 => return Some((entries, rest)),
            // The size of the block follows a negative count.
            ..0 => _ = take_number(&mut rest)?,
            _ => {}
        }
        for _ in 0..count.unsigned_abs() {
            entries.push([take_text(&mut rest)?, take_text(&mut rest)?]);
        }
    }
}

fn take_text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_number(rest)?).ok()?;
    rest.split_off(..length)
}

/// Avro's numbers are zigzagged, seven bits to a byte, the lowest first.
fn take_number(rest: &mut &[u8]) -> Option<i64> {
    let last = rest.iter().take(10).position(|&byte| byte < 0x80)?;
    let bits = rest.split_off(..=last)?.iter().rev().fold(0, |bits, &byte| (bits << 7) | u64::from(byte & 0x7f));
    Some((bits >> 1) as i64 ^ -((bits & 1) as i64))
}

fn put_count(file: &mut Vec<u8>, count: usize) {
    let mut bits = count << 1;
    while bits >= 0x80 {
        file.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    file.push(bits as u8);
}
