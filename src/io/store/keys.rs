//! Keys that a bucket allows and object_store does not: those with `//`, a `.` or `..` part, or a control character.
//!
//! It fails a whole listing that has one. So such keys are disguised in the service's answer before it reads them.
//! One with `//` can then be fetched. The others cannot, since a URL has no way to spell them.

use std::io;
use std::sync::LazyLock;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::path::{Path as Key, PathPart};
use regex::{Captures, Regex};

/// Starts a part that would be refused. It is a character that Unicode keeps for the private use of programs.
const MARK: char = '\u{fdd0}';

/// A slash at the end of `key` is dropped.
pub(super) fn parse(key: &str) -> io::Result<Key> {
    let mut parts = key.strip_suffix('/').unwrap_or(key).split('/').map(PathPart::parse);
    let key = parts.try_fold(Key::ROOT, |key, part| part.map(|part| key.join(part)));
    key.map_err(|_| {
        io::Error::new(
            io::ErrorKind::InvalidInput,
            "a key cannot have a . or .. part, or a control character. Rename it.",
        )
    })
}

/// The key that a listing stands for. A control character stays as Unicode's picture of it.
pub(super) fn listed(key: &Key) -> String {
    key.as_ref().replace(MARK, "")
}

/// Wraps a connector, and then each client that it makes.
#[derive(Debug)]
pub(super) struct Disguising<T>(pub(super) T);

impl<C: HttpConnector> HttpConnector for Disguising<C> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Disguising(self.0.connect(options)?)))
    }
}

#[async_trait]
impl HttpService for Disguising<HttpClient> {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing =
            request.uri().query().unwrap_or_default().split('&').any(|it| matches!(it, "list-type=2" | "comp=list"));
        let response = self.0.execute(request).await?;
        if !is_listing || !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        Ok(HttpResponse::from_parts(head, disguised(&String::from_utf8_lossy(&body.bytes().await?)).into()))
    }
}

/// S3 and GCS put keys in `Key` and `Prefix` elements, and Azure in `Name`.
fn disguised(listing: &str) -> String {
    let element = |piece: &str| match piece.split_once('>') {
        Some((tag @ ("Key" | "Prefix" | "Name"), key)) => format!("{tag}>{}", disguised_key(key)),
        _ => piece.into(),
    };
    Vec::from_iter(listing.split('<').map(element)).join("<")
}

/// `key` is as XML spells it.
fn disguised_key(key: &str) -> String {
    static CONTROL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"&#x([0-9A-Fa-f]+);|&#([0-9]+);|[\x00-\x1f\x7f]").expect("it is valid"));
    let key = CONTROL.replace_all(key, |found: &Captures<'_>| {
        let number = |group, radix| found.get(group).map(|digits| u32::from_str_radix(digits.as_str(), radix).ok());
        match number(1, 16).or(number(2, 10)).unwrap_or(Some(found[0].as_bytes()[0].into())) {
            Some(code @ ..0x20) => format!("&#{};", u32::from('␀') + code),
            Some(0x7f) => "␡".into(),
            _ => found[0].into(),
        }
    });
    let last = key.matches('/').count();
    let part = |(place, part): (usize, &str)| match part {
        "" if place == 0 || place == last => String::new(),
        "" | "." | ".." => format!("{MARK}{part}"),
        _ => part.into(),
    };
    Vec::from_iter(key.split('/').enumerate().map(part)).join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_would_be_refused_passes_and_comes_back() {
        for key in ["a/b", "a//b", "a///b//c", "./a/../b", "a&amp;b&#39;"] {
            assert_eq!(listed(&Key::parse(disguised_key(key)).unwrap()), key);
        }
        assert_eq!(parse("a///b//").unwrap().as_ref(), "a///b/");
        assert_eq!(disguised("<Key>a\tb&#xD;</Key><ETag>a//b</ETag>"), "<Key>a&#9225;b&#9229;</Key><ETag>a//b</ETag>");
    }
}
