//! Parsers for the values of flags.

use forebay::{ColumnType, Precision};

/// `2GB`, `1.5 GiB`, `500M` or a number of bytes. As in Slurm and Docker, a bare `K`, `M` or `G` is binary.
pub fn bytes(text: &str) -> Result<usize, String> {
    let refusal = || "give a size such as 500MB or 2GiB".to_owned();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim_end().to_ascii_lowercase();
    let scale = match unit.split_at_checked(1).unwrap_or_default() {
        _ if unit.is_empty() || unit == "b" => 1.0,
        (prefix @ ("k" | "m" | "g" | "t"), suffix @ ("" | "b" | "ib")) => {
            let power = "kmgt".find(prefix).ok_or_else(refusal)? as i32 + 1;
            f64::powi(if suffix == "b" { 1000.0 } else { 1024.0 }, power)
        }
        _ => return Err(refusal()),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| refusal())? * scale;
    if bytes >= 1.0 { Ok(bytes as usize) } else { Err(refusal()) }
}

/// A size that a job can run in. A smaller one is most likely a number that lacks its unit.
pub fn memory(text: &str) -> Result<usize, String> {
    Some(bytes(text)?).filter(|&bytes| bytes >= 1_000_000).ok_or_else(|| "give at least 1MB, with its unit".into())
}

pub(super) fn at_least_one(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| "give a whole number, 1 or more".into())
}

pub fn temperature(text: &str) -> Result<f32, String> {
    text.parse().ok().filter(|value| (0.0..f32::INFINITY).contains(value)).ok_or_else(|| "give 0 or more".into())
}

pub fn probability(text: &str) -> Result<f32, String> {
    let valid = |value: &f32| *value > 0.0 && *value <= 1.0;
    text.parse().ok().filter(valid).ok_or_else(|| "give a number above 0 and at most 1".into())
}

pub(super) fn delimiter(text: &str) -> Result<char, String> {
    match text {
        "tab" | "\\t" => Ok('\t'),
        _ => text.parse().map_err(|_| "give one character, or tab".into()),
    }
}

pub(super) fn column_type(text: &str) -> Result<(String, ColumnType), String> {
    let (name, kind) = text.rsplit_once('=').ok_or("give NAME=TYPE, such as zip=text")?;
    Ok((name.into(), kind.parse()?))
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum PrecisionName {
    Auto,
    F32,
    Bf16,
    Int8,
}

impl From<PrecisionName> for Option<Precision> {
    fn from(name: PrecisionName) -> Self {
        match name {
            PrecisionName::Auto => None,
            PrecisionName::F32 => Some(Precision::F32),
            PrecisionName::Bf16 => Some(Precision::Bf16),
            PrecisionName::Int8 => Some(Precision::Int8),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, size) in [
            ("2GB", 2_000_000_000),
            ("2gb", 2_000_000_000),
            ("1.5 GiB", 3 << 29),
            ("500M", 500 << 20),
            ("64kB", 64_000),
            ("4096", 4096),
            ("7B", 7),
        ] {
            assert_eq!(bytes(text), Ok(size), "{text}");
        }
        for text in ["", "GB", "-1GB", "0", "2XB", "2 GBs", "1,5GB", "NaN", "2é"] {
            assert!(bytes(text).is_err(), "{text}");
        }
        assert!(memory("500").is_err());
    }
}
