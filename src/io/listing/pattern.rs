//! A glob, matched one path component at a time so that a walk enters only folders that can hold a match.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobMatcher};

use crate::io::{Error, Result};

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
    /// Splits `input` into the path where the search starts and the pattern for what lies below.
    /// As much of it as exists is literal, whatever brackets or stars it holds.
    pub(super) fn split(input: &str) -> Result<(PathBuf, Self)> {
        let path = Path::new(input);
        let missing = match path.metadata() {
            Ok(_) => return Ok((path.into(), Self::default())),
            Err(cause) => cause,
        };
        let start = path.ancestors().find(|ancestor| ancestor.is_dir()).unwrap_or(Path::new(""));
        let rest = path.strip_prefix(start).unwrap_or(path);
        if !rest.to_string_lossy().contains(['*', '?', '[', '{']) {
            return Err(Error::Read { path: path.into(), cause: missing });
        }
        let parts = rest.iter().map(|part| match part.to_string_lossy().as_ref() {
            "**" => Ok(Part::AnyFolders),
            name => Glob::new(name).map(|glob| Part::Name(glob.compile_matcher())).map_err(|error| {
                Error::invalid(input, format!("no such file or folder, and not a valid pattern: {}", error.kind()))
            }),
        });
        Ok((start.into(), Self { parts: parts.collect::<Result<_>>()? }))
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
