//! `store://KIND/PROJECT/NAME@VERSION`, in parts. Each part is safe to use as the name of a folder.

use std::fmt;

use crate::io::{Error, Result};

const SCHEME: &str = "store://";
const LONGEST_NAME: usize = 100;

/// What an artifact holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Table,
    Model,
    Report,
}

impl Kind {
    pub(super) const ALL: [Self; 3] = [Self::Table, Self::Model, Self::Report];

    /// Its word in an address, and its folder in the store.
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Table => "datasets",
            Self::Model => "models",
            Self::Report => "reports",
        }
    }

    /// The name of the content in a version's folder.
    pub(super) fn content(self) -> &'static str {
        match self {
            Self::Table => "data.parquet",
            Self::Model => "model",
            Self::Report => "report.html",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Table => "a table",
            Self::Model => "a model",
            Self::Report => "a report",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(crate) kind: Kind,
    pub(crate) project: String,
    pub(crate) name: String,
    /// With none, it is the latest.
    pub(crate) version: Option<u64>,
}

impl Address {
    /// The address that `text` spells, or nothing if it is a path or another URL.
    pub(crate) fn parse(text: &str) -> Result<Option<Self>> {
        let Some(rest) = text.strip_prefix(SCHEME) else { return Ok(None) };
        let refuse = |reason: String| Error::invalid(text, reason);
        let shape =
            || refuse("write store://datasets/PROJECT/NAME, with @VERSION after it unless you mean the latest".into());
        let [word, project, name] = Vec::from_iter(rest.trim_end_matches('/').split('/'))[..] else {
            return Err(shape());
        };
        let kind = Kind::ALL.into_iter().find(|kind| kind.word() == word).ok_or_else(shape)?;
        let (name, version) = match name.split_once('@') {
            Some((name, version)) => (name, Some(version.parse().map_err(|_| refuse("a version is a number".into()))?)),
            None => (name, None),
        };
        [project, name].into_iter().try_for_each(check_name).map_err(refuse)?;
        Ok(Some(Self { kind, project: project.into(), name: name.into(), version }))
    }

    /// The same, where only `kind` will do.
    pub(crate) fn parse_as(text: &str, kind: Kind) -> Result<Option<Self>> {
        match Self::parse(text)? {
            Some(address) if address.kind != kind => {
                Err(Error::invalid(text, format!("the address of {kind} starts with {SCHEME}{}/", kind.word())))
            }
            address => Ok(address),
        }
    }

    pub(super) fn at(&self, version: Option<u64>) -> Self {
        Self { version, ..self.clone() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}/{}", self.kind.word(), self.project, self.name)?;
        self.version.map_or(Ok(()), |version| write!(f, "@{version}"))
    }
}

/// Refuses what cannot name a project, a step or an artifact.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
        return Ok(());
    }
    Err(format!("{name:?} cannot be a name. Use up to {LONGEST_NAME} letters, digits, - and _."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::testing::assert_refused;

    #[test]
    fn an_address_is_printed_as_it_was_written() {
        for text in ["store://datasets/demo-etl/città_2", "store://models/p/head@12", "store://reports/p/r@1"] {
            assert_eq!(Address::parse(text).unwrap().unwrap().to_string(), text);
        }
        assert!(["store/a", "s3://datasets/p/n", ""].iter().all(|text| Address::parse(text).unwrap().is_none()));
    }

    #[test]
    fn no_address_leads_out_of_the_store() {
        for text in ["store://datasets/../n", "store://datasets/p/..", "store://datasets//n", "store://datasets/p/.n"] {
            assert_refused(Address::parse(text), &["cannot be a name"]);
        }
        for text in ["store://", "store://p/n", "store://../p/n", "store://datasets/p/n/1"] {
            assert_refused(Address::parse(text), &["store://datasets/PROJECT/NAME"]);
        }
        assert_refused(Address::parse("store://datasets/p/n@latest"), &["a version is a number"]);
    }
}
