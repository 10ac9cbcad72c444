//! A glob, matched one path component at a time so that a walk enters only folders that can hold a match.

use std::ffi::OsStr;
use std::path::Path;

use globset::{Glob, GlobMatcher};

use crate::io::{Error, Result};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

pub(in crate::io) fn has_wildcards(name: &str) -> bool {
    name.contains(WILDCARDS)
}

/// The components of a glob after its literal start. With none, it stands for everything below that start.
#[derive(Default)]
pub(super) struct Pattern {
    parts: Vec<Part>,
}

enum Part {
    /// `**`
    AnyFolders,
    Name(GlobMatcher),
}

/// Every number of parts that the path so far can have matched.
pub(super) type Progress = Vec<usize>;

impl Pattern {
    /// The pattern of `rest`, which is what follows the literal start of `input`.
    pub(super) fn new(input: &str, rest: &Path) -> Result<Self> {
        let parts = rest.iter().map(|part| match part.to_string_lossy().as_ref() {
            "**" => Ok(Part::AnyFolders),
            name => Glob::new(name).map(|glob| Part::Name(glob.compile_matcher())).map_err(|error| {
                Error::invalid(input, format!("no such file or folder, and not a valid pattern: {}", error.kind()))
            }),
        });
        Ok(Self { parts: parts.collect::<Result<_>>()? })
    }

    /// What every name that the first part matches starts with.
    pub(super) fn literal_prefix(&self) -> &str {
        let Some(Part::Name(first)) = self.parts.first() else { return "" };
        first.glob().glob().split(|c| WILDCARDS.contains(&c) || c == '\\').next().unwrap_or_default()
    }

    /// Whether it is like `*.csv`, and so unlikely to match a subfolder.
    pub(super) fn is_for_one_folder(&self) -> bool {
        matches!(&self.parts[..], [Part::Name(only)] if only.glob().glob().contains('.'))
    }

    pub(super) fn is_literal(&self) -> bool {
        self.parts.is_empty()
    }

    pub(super) fn start(&self) -> Progress {
        self.past_empty_matches(vec![0])
    }

    pub(super) fn is_complete(&self, progress: &Progress) -> bool {
        progress.contains(&self.parts.len())
    }

    /// The progress after one more component, which is empty if no match can lie there.
    /// As in a shell, only a part that starts with a dot matches a hidden name.
    pub(super) fn advance(&self, progress: &Progress, name: &OsStr) -> Progress {
        let hidden = name.as_encoded_bytes().starts_with(b".");
        let step = |&matched: &usize| match self.parts.get(matched) {
            None | Some(Part::AnyFolders) => (!hidden).then_some(matched),
            Some(Part::Name(part)) => {
                (part.is_match(name) && (!hidden || part.glob().glob().starts_with('.'))).then_some(matched + 1)
            }
        };
        self.past_empty_matches(progress.iter().filter_map(step).collect())
    }

    /// Whether the last part spells out the extension of `file`, as `*.txt` does for `a.txt`.
    pub(super) fn names_extension_of(&self, file: &Path) -> bool {
        let Some(Part::Name(last)) = self.parts.last() else { return false };
        file.extension().is_some_and(|extension| Path::new(last.glob().glob()).extension() == Some(extension))
    }

    /// `**` also matches no folder at all.
    fn past_empty_matches(&self, mut progress: Progress) -> Progress {
        for (index, part) in self.parts.iter().enumerate() {
            if matches!(part, Part::AnyFolders) && progress.contains(&index) {
                progress.push(index + 1);
            }
        }
        progress.sort_unstable();
        progress.dedup();
        progress
    }
}
