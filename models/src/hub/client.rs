//! The hub's HTTP protocol, for one model: list its files, describe one, download one.
//!
//! Faults that may pass are retried, and a broken download goes on from its last byte. Redirects are
//! followed here, not by reqwest, so that the token goes to the endpoint's own origin and nowhere else.

use std::error::Error as _;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use reqwest::blocking::Response;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_LENGTH, ETAG, LOCATION, RANGE};
use reqwest::{Method, StatusCode, Url, redirect};
use ring::digest::{Context, SHA256};
use serde::Deserialize;

use super::HubError;
use super::files::read_in_chunks;
use super::name::{Repo, is_hash, is_plain_path};
use super::settings::Settings;
use crate::{Error, Result};

const RETRIES: u32 = 4;
const MAX_REDIRECTS: usize = 10;

/// The commit that a revision names, and its files.
pub(super) struct Listing {
    pub(super) commit: String,
    pub(super) files: Vec<String>,
}

/// One file of a commit.
pub(super) struct Remote {
    url: String,
    /// The blob's name in the cache. For a large file, it is the SHA-256 of the bytes.
    pub(super) etag: String,
    pub(super) size: u64,
}

enum Fault {
    /// Worth another try.
    Passing(String),
    Lasting(Error),
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        // The outer errors say only "error sending request", with a URL that may be signed.
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last().map(ToString::to_string);
        Self::Passing(cause.unwrap_or_else(|| error.without_url().to_string()))
    }
}

pub(super) struct Client<'a> {
    http: reqwest::blocking::Client,
    settings: &'a Settings,
    repo: &'a Repo,
}

impl<'a> Client<'a> {
    pub(super) fn new(settings: &'a Settings, repo: &'a Repo) -> Result<Self> {
        let http = reqwest::blocking::Client::builder()
            .user_agent(concat!("forebay/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .timeout(settings.timeout)
            .build()
            .map_err(|error| HubError::Transfer(repo.name.clone(), settings.endpoint.clone(), error.to_string()))?;
        Ok(Self { http, settings, repo })
    }

    pub(super) fn list(&self) -> Result<Listing> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let revision = self.repo.revision.replace('/', "%2F");
        let url = format!("{}/api/models/{}/revision/{revision}", self.settings.endpoint, self.repo.name);
        let body = self.retry(|| Ok(self.send(Method::GET, &url, 0)?.bytes()?))?;
        let info = serde_json::from_slice::<Info>(&body).ok().filter(|info| is_hash(&info.sha, 40));
        let info = info.ok_or_else(|| self.failed("its answer is not a list of files. Check HF_ENDPOINT."))?;
        Ok(Listing { commit: info.sha, files: info.siblings.into_iter().map(|file| file.rfilename).collect() })
    }

    pub(super) fn describe(&self, commit: &str, file: &str) -> Result<Remote> {
        let url = format!("{}/{}/resolve/{commit}/{file}", self.settings.endpoint, self.repo.name);
        let response = self.retry(|| self.send(Method::HEAD, &url, 0))?;
        let etag = header(&response, "x-linked-etag").or_else(|| header(&response, ETAG.as_str()));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"').to_owned());
        let size = header(&response, "x-linked-size").or_else(|| header(&response, CONTENT_LENGTH.as_str()));
        match (etag, size.and_then(|size| size.parse().ok())) {
            (Some(etag), Some(size)) if is_plain_path(&etag) && !etag.contains('/') => Ok(Remote { url, etag, size }),
            _ => Err(self.failed(format!("it gives no usable ETag and size for {file}"))),
        }
    }

    /// Makes the file at `path` whole, keeping what it already holds, and reports its length as it grows.
    pub(super) fn download(&self, remote: &Remote, path: &Path, report: &dyn Fn(u64)) -> Result<()> {
        let disk = |error| Fault::Lasting(Error::io(path)(error));
        let mut file = File::options().create(true).append(true).open(path).map_err(Error::io(path))?;
        let mut buffer = vec![0; 1 << 18];
        self.retry(|| {
            let mut done = file.metadata().map_err(disk)?.len();
            while done < remote.size {
                let mut response = self.send(Method::GET, &remote.url, done)?;
                let had = done;
                if response.status() != StatusCode::PARTIAL_CONTENT {
                    file.set_len(0).map_err(disk)?;
                    done = 0;
                }
                report(done);
                while let Ok(count @ 1..) = response.read(&mut buffer) {
                    file.write_all(&buffer[..count]).map_err(disk)?;
                    done += count as u64;
                    report(done);
                }
                // A connection that brought new bytes does not use up a retry.
                if done <= had {
                    return Err(Fault::Passing(format!("the connection broke at byte {done} of {}", remote.size)));
                }
            }
            if done != remote.size || (is_hash(&remote.etag, 64) && sha256(path).map_err(disk)? != remote.etag) {
                file.set_len(0).map_err(disk)?;
                return Err(Fault::Passing("the bytes that arrived do not match the file's checksum".into()));
            }
            file.sync_all().map_err(disk)
        })
    }

    fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T, Fault>) -> Result<T> {
        let mut retries = 0;
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(Fault::Lasting(error)) => return Err(error),
                Err(Fault::Passing(reason)) if retries == RETRIES => return Err(self.failed(reason)),
                Err(Fault::Passing(_)) => std::thread::sleep(self.settings.backoff * (1 << retries)),
            }
            retries += 1;
        }
    }

    /// Asks for `url` from byte `start` on. A HEAD stops at the hub's redirect to its storage, which
    /// describes the file.
    fn send(&self, method: Method, url: &str, start: u64) -> Result<Response, Fault> {
        let lasting = |reason: String| Fault::Lasting(self.failed(reason));
        let mut url = Url::parse(url).map_err(|_| lasting("HF_ENDPOINT is not a URL".into()))?;
        let hub = url.origin();
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.http.request(method.clone(), url.clone()).header(ACCEPT_ENCODING, "identity");
            if let Some(token) = self.settings.token.as_ref().filter(|_| url.origin() == hub) {
                request = request.bearer_auth(token);
            }
            if start > 0 {
                request = request.header(RANGE, format!("bytes={start}-"));
            }
            let response = request.send()?;
            if response.status().is_success()
                || (method == Method::HEAD && header(&response, "x-linked-size").is_some())
            {
                return Ok(response);
            }
            let location = header(&response, LOCATION.as_str()).filter(|_| response.status().is_redirection());
            url = location.and_then(|location| url.join(location).ok()).ok_or_else(|| self.refusal(&response))?;
        }
        Err(lasting("it redirects in a loop".into()))
    }

    fn refusal(&self, response: &Response) -> Fault {
        let (name, endpoint) = (self.repo.name.clone(), self.settings.endpoint.clone());
        let status = response.status();
        let is_listing = response.url().path().contains("/api/models/");
        Fault::Lasting(match (header(response, "x-error-code"), status.as_u16()) {
            (Some("GatedRepo"), _) => HubError::Gated(name, endpoint).into(),
            (Some("RevisionNotFound"), _) => HubError::NoRevision(name, self.repo.revision.clone()).into(),
            (_, 401 | 403 | 404) if is_listing => HubError::NoModel(name, endpoint).into(),
            (_, 408 | 429 | 500..) => return Fault::Passing(format!("it answers {status}")),
            _ => self.failed(format!("it answers {status} for {}", response.url().path())),
        })
    }

    fn failed(&self, reason: impl Into<String>) -> Error {
        HubError::Transfer(self.repo.name.clone(), self.settings.endpoint.clone(), reason.into()).into()
    }
}

fn header<'r>(response: &'r Response, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

fn sha256(path: &Path) -> io::Result<String> {
    let mut hasher = Context::new(&SHA256);
    read_in_chunks(path, |chunk| hasher.update(chunk))?;
    Ok(hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
