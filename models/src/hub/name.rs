//! Telling a folder from a hub name, and splitting `NAME@REVISION`.

use std::path::{Path, PathBuf};

use super::HubError;

/// Where a model is.
#[derive(Debug, PartialEq)]
pub(super) enum Location {
    Folder(PathBuf),
    Hub(Repo),
}

/// A model on the hub. Both fields are safe to use in a path.
#[derive(Debug, PartialEq)]
pub(super) struct Repo {
    pub(super) name: String,
    pub(super) revision: String,
}

impl Location {
    /// A folder that exists wins. Text that cannot be a hub name is a mistyped folder, and causes no traffic.
    pub(super) fn parse(model: &str) -> Result<Self, HubError> {
        let path = Path::new(model);
        if path.is_dir() {
            return Ok(Self::Folder(path.to_owned()));
        }
        if path.exists() {
            return Err(HubError::NotAFolder(model.into()));
        }
        let (name, revision) = model.split_once('@').unwrap_or((model, "main"));
        if name.matches('/').count() > 1 || !is_plain_path(name) {
            return Err(HubError::NoFolder(model.into()));
        }
        if !is_plain_path(revision) {
            return Err(HubError::NoRevision(name.into(), revision.into()));
        }
        Ok(Self::Hub(Repo { name: name.into(), revision: revision.into() }))
    }
}

/// Whether `text` is a relative path that stays inside its folder and needs no escaping in a URL.
pub(super) fn is_plain_path(text: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.+=".contains(&byte);
    text.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && part.bytes().all(plain))
}

/// Whether `text` is a hash of `digits` hexadecimal digits.
pub(super) fn is_hash(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_carry_a_revision() {
        for (text, name, revision) in [
            ("microsoft/resnet-50", "microsoft/resnet-50", "main"),
            ("timm/resnet18.a1_in1k@v1.0", "timm/resnet18.a1_in1k", "v1.0"),
            ("gpt2@refs/pr/3", "gpt2", "refs/pr/3"),
        ] {
            let repo = Repo { name: name.into(), revision: revision.into() };
            assert_eq!(Location::parse(text).unwrap(), Location::Hub(repo));
        }
    }

    #[test]
    fn a_path_that_is_not_there_is_no_hub_name() {
        for text in ["./nowhere", "../no/where", "/nowhere", "~/nowhere", "a/b/c", "nowhere/", "my model", ""] {
            assert!(matches!(Location::parse(text), Err(HubError::NoFolder(_))), "{text}");
        }
        assert!(matches!(Location::parse("Cargo.toml"), Err(HubError::NotAFolder(_))));
        assert!(matches!(Location::parse("a/b@../c"), Err(HubError::NoRevision(..))));
    }
}
