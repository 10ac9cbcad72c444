//! Downloads from web servers.
//!
//! Only plain GET requests are made: many servers refuse HEAD or ranges, and a signed link is good for GET alone.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{ETAG, LAST_MODIFIED, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode};
use url::Url;

use super::bucket::causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a server may send nothing.
const SILENCE: Duration = Duration::from_secs(30);

/// For a server that answers that it is busy or failing.
const ATTEMPTS: u32 = 8;

/// For one that does not answer. Lists of links hold many such, and each attempt can take a whole time-out.
const UNANSWERED_ATTEMPTS: u32 = 3;

#[derive(Clone, Debug)]
pub(in crate::io) struct Web(Client);

impl Web {
    pub(in crate::io) fn new() -> io::Result<Self> {
        let client = Client::builder().user_agent(concat!("forebay/", env!("CARGO_PKG_VERSION")));
        // A list of links can name a million servers, and each idle connection holds a file descriptor.
        let client =
            client.connect_timeout(CONNECT_TIMEOUT).read_timeout(SILENCE).pool_idle_timeout(Duration::from_secs(2));
        client.build().map(Self).map_err(unanswered)
    }

    /// Asks for a file, and returns once its headers have come.
    pub(in crate::io) async fn open(&self, url: &Path) -> io::Result<Page> {
        let url = Url::parse(&url.to_string_lossy()).map_err(|cause| io::Error::new(ErrorKind::InvalidInput, cause))?;
        Ok(Page { response: self.get(&url).await?, web: self.clone(), url })
    }

    async fn get(&self, url: &Url) -> io::Result<Response> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let mut pause = Duration::from_millis(50 << attempt).mul_f64(rand::random_range(0.5..1.0));
            match self.0.get(url.clone()).send().await {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) if !is_passing(response.status()) || attempt >= ATTEMPTS => {
                    let status = response.status();
                    let kind = match status.as_u16() {
                        _ if is_passing(status) => ErrorKind::Other,
                        404 | 410 => ErrorKind::NotFound,
                        401 | 403 => ErrorKind::PermissionDenied,
                        _ => ErrorKind::InvalidInput,
                    };
                    return Err(io::Error::new(kind, status.to_string()));
                }
                Ok(response) => {
                    let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                    pause = pause.max(asked.map_or(Duration::ZERO, Duration::from_secs).min(SILENCE));
                }
                Err(error) if error.is_builder() || error.is_redirect() => {
                    return Err(io::Error::new(ErrorKind::InvalidInput, unanswered(error)));
                }
                Err(error) if attempt >= UNANSWERED_ATTEMPTS => return Err(unanswered(error)),
                Err(_) => {}
            }
            tokio::time::sleep(pause).await;
        }
    }
}

fn is_passing(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
}

fn unanswered(error: reqwest::Error) -> io::Error {
    io::Error::other(causes(&error.without_url()))
}

/// A file whose headers have come.
pub(in crate::io) struct Page {
    web: Web,
    url: Url,
    response: Response,
}

impl Page {
    pub(in crate::io) fn size(&self) -> Option<u64> {
        self.response.content_length()
    }

    /// What changes when the file does, if the server tells.
    pub(in crate::io) fn tag(&self) -> Option<String> {
        let [tag, modified] = [ETAG, LAST_MODIFIED].map(|name| self.response.headers().get(name));
        tag.or(modified).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
    }

    /// Hands each piece of the file to `keep` with its offset, and returns the size. If the connection breaks, the
    /// pieces start again from offset zero.
    pub(in crate::io) async fn save(mut self, mut keep: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<u64> {
        let (tag, mut offset, mut attempt) = (self.tag(), 0, 1);
        loop {
            match self.response.chunk().await {
                Ok(None) => return Ok(offset),
                Ok(Some(piece)) => {
                    keep(offset, &piece)?;
                    offset += piece.len() as u64;
                }
                Err(error) if attempt >= UNANSWERED_ATTEMPTS => return Err(unanswered(error)),
                Err(_) => {
                    (self.response, offset, attempt) = (self.web.get(&self.url).await?, 0, attempt + 1);
                    if self.tag() != tag {
                        return Err(io::Error::new(ErrorKind::InvalidData, "it changed while the job ran"));
                    }
                }
            }
        }
    }

    /// The whole file. It fails with `FileTooLarge` past `limit` bytes.
    pub(in crate::io) async fn bytes(self, limit: u64) -> io::Result<Bytes> {
        let mut bytes = Vec::with_capacity(self.size().unwrap_or(0).min(16 << 20) as usize);
        let saved = self.save(|offset, piece| {
            bytes.truncate(offset as usize);
            bytes.extend_from_slice(piece);
            if bytes.len() as u64 > limit { Err(ErrorKind::FileTooLarge.into()) } else { Ok(()) }
        });
        saved.await?;
        Ok(bytes.into())
    }
}
