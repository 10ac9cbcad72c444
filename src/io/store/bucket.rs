//! The requests to one bucket, whichever cloud it is in.
//!
//! With no credentials set up, reads go unsigned, so a public bucket costs no look-up. The machine is asked for its
//! own role only once the bucket has refused, or before a write.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::sync::{Mutex, Semaphore};

use super::{Address, Pending, Properties, Service, aws, clouds, key_of, keys, run, unless_absent};

/// The most ranges of tables that are fetched, or files that are renamed, at once.
const AT_ONCE: usize = 64;

pub(in crate::io) trait Store: ObjectStore + PaginatedListStore {}

impl<S: ObjectStore + PaginatedListStore> Store for S {}

pub(super) enum Access {
    /// With the credentials that the user set up.
    Given(Arc<dyn Store>),
    Public {
        unsigned: Arc<dyn Store>,
        /// The bucket under the machine's role, if it has one. Nothing is asked until this is awaited.
        role: Shared<BoxFuture<'static, Option<Arc<dyn Store>>>>,
        /// How to set up credentials.
        advice: &'static str,
    },
}

/// Changes when an object does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::io) struct Version {
    pub(in crate::io) size: u64,
    /// The ETag, as the service spelled it. It is empty if there is none.
    pub(in crate::io) tag: String,
}

impl From<&ObjectMeta> for Version {
    fn from(meta: &ObjectMeta) -> Self {
        Self { size: meta.size, tag: meta.e_tag.clone().unwrap_or_default() }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.size, self.tag)
    }
}

impl Version {
    /// Reads what `Display` wrote.
    pub(in crate::io) fn parse(text: &str) -> Option<Self> {
        let (size, tag) = text.split_once(' ')?;
        Some(Self { size: size.parse().ok()?, tag: tag.into() })
    }

    fn condition(&self) -> GetOptions {
        GetOptions { if_match: Some(self.tag.clone()).filter(|tag| !tag.is_empty()), ..GetOptions::default() }
    }
}

/// The buckets that have been connected to, so that each is set up once.
#[derive(Clone, Debug, Default)]
pub(in crate::io) struct Buckets(Arc<Mutex<HashMap<(Service, String), Bucket>>>);

impl Buckets {
    pub(in crate::io) async fn of(&self, url: &Path) -> io::Result<Bucket> {
        self.configured(url, &Properties::new()).await
    }

    /// The same, with settings that win over the environment. They must be the same in each call.
    pub(in crate::io) async fn configured(&self, url: &Path, properties: &Properties) -> io::Result<Bucket> {
        let Address { service, host, .. } = Address::of(url)?;
        let (name, mut known) = ((service, host.to_owned()), self.0.lock().await);
        if !known.contains_key(&name) {
            let (url, properties) = (url.to_owned(), properties.clone());
            known.insert(name.clone(), run(async move { Bucket::connect(&url, &properties).await }).await?);
        }
        Ok(known[&name].clone())
    }
}

/// Its methods take whole URLs.
#[derive(Clone)]
pub(in crate::io) struct Bucket {
    access: Arc<Access>,
    turns: Arc<Semaphore>,
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bucket").finish_non_exhaustive()
    }
}

impl Bucket {
    pub(super) async fn connect(url: &Path, properties: &Properties) -> io::Result<Self> {
        let Address { service, host, .. } = Address::of(url)?;
        let access = match service {
            Service::S3 => aws::connect(host, properties).await?,
            Service::Gcs => clouds::gcs(host, properties)?,
            Service::Azure => clouds::azure(host, properties)?,
            Service::Web => return Err(io::Error::other("a web server is not a bucket")),
        };
        Ok(Self { access: Arc::new(access), turns: Arc::new(Semaphore::new(AT_ONCE)) })
    }

    /// The bucket with whatever credentials can be found.
    pub(super) async fn signed(&self) -> Arc<dyn Store> {
        match &*self.access {
            Access::Given(store) => Arc::clone(store),
            Access::Public { unsigned, role, .. } => role.clone().await.unwrap_or_else(|| Arc::clone(unsigned)),
        }
    }

    /// Makes a request that reads.
    async fn read<T, F>(&self, request: impl Fn(Arc<dyn Store>) -> F) -> io::Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        if let Access::Public { unsigned, role, .. } = &*self.access
            && role.peek().is_none()
        {
            match request(Arc::clone(unsigned)).await.map_err(|error| self.explain(error)) {
                Err(refusal) if refusal.kind() == ErrorKind::PermissionDenied => {
                    role.clone().await.ok_or(refusal)?;
                }
                answer => return answer,
            }
        }
        request(self.signed().await).await.map_err(|error| self.explain(error))
    }

    pub(in crate::io) async fn version(&self, url: &Path) -> io::Result<Version> {
        let key = &key_of(url)?;
        self.read(|store| async move { store.head(key).await }).await.map(|meta| Version::from(&meta))
    }

    /// Starts to read an object, and gives its version and then its bytes. It fails if it is no longer `expected`.
    pub(in crate::io) async fn open(
        &self,
        url: &Path,
        expected: Option<&Version>,
    ) -> io::Result<(Version, BoxFuture<'static, io::Result<Bytes>>)> {
        let (key, options) = (&key_of(url)?, &expected.map(Version::condition).unwrap_or_default());
        let answer = self.read(|store| async move { store.get_opts(key, options.clone()).await }).await?;
        let (version, bucket) = (Version::from(&answer.meta), self.clone());
        Ok((version, async move { answer.bytes().await.map_err(|error| bucket.explain(error)) }.boxed()))
    }

    /// What lies in `folder` and starts with `prefix`, by its name within the folder, a page at a time. Unless it is
    /// `deep`, a subfolder is one entry, with no version and a name that ends in `/`. It blocks.
    pub(in crate::io) fn list(
        &self,
        folder: &Path,
        prefix: &str,
        deep: bool,
    ) -> impl Iterator<Item = io::Result<(String, Option<Version>)>> + use<> {
        let (bucket, folder, prefix) = (self.clone(), folder.to_owned(), prefix.to_owned());
        let request = move |page_token| {
            let (bucket, folder, prefix) = (bucket.clone(), folder.clone(), prefix.clone());
            let options =
                PaginatedListOptions { delimiter: (!deep).then_some("/".into()), page_token, ..Default::default() };
            Pending::start(async move { bucket.page(&folder, &prefix, options).await })
        };
        let mut next = Some(request(None));
        let pages = std::iter::from_fn(move || {
            Some(match next.take()?.wait() {
                Ok((entries, token)) => {
                    next = token.filter(|token| !token.is_empty()).map(|token| request(Some(token)));
                    entries.into_iter().map(Ok).collect()
                }
                Err(cause) => vec![Err(cause)],
            })
        });
        pages.flatten()
    }

    async fn page(&self, folder: &Path, prefix: &str, options: PaginatedListOptions) -> io::Result<Page> {
        let folder = key_of(folder)?;
        let folder = if folder.is_root() { String::new() } else { format!("{folder}/") };
        let (start, options) = (&format!("{folder}{prefix}"), &options);
        let start = Some(start.as_str()).filter(|start| !start.is_empty());
        let page = self.read(|store| async move { store.list_paginated(start, options.clone()).await }).await?;
        // The empty object that some tools write to mark a folder has that folder's own name, and is left out.
        let name = |key: &object_store::path::Path| keys::listed(key).strip_prefix(&folder).map(str::to_owned);
        let files = page.result.objects.iter().filter_map(|meta| Some((name(&meta.location)?, Some(meta.into()))));
        let folders = page.result.common_prefixes.iter().filter_map(|key| Some((name(key)? + "/", None)));
        Ok((files.chain(folders).collect(), page.page_token))
    }

    pub(in crate::io) async fn is_folder(&self, url: &Path) -> io::Result<bool> {
        let options = PaginatedListOptions { max_keys: Some(2), ..Default::default() };
        let (entries, more) = self.page(url, "", options).await?;
        Ok(!entries.is_empty() || more.is_some_and(|token| !token.is_empty()))
    }

    /// The object as it is now and the condition that it stays so, which for no object is that none appears.
    pub(in crate::io) async fn as_it_is(&self, url: &Path) -> io::Result<PutMode> {
        let key = &key_of(url)?;
        let meta = unless_absent(self.read(|store| async move { store.head(key).await }).await)?;
        Ok(meta.map_or(PutMode::Create, |meta| {
            PutMode::Update(UpdateVersion { e_tag: meta.e_tag, version: meta.version })
        }))
    }

    /// Fails with `AlreadyExists` if the condition of `mode` does not hold.
    pub(in crate::io) async fn put(&self, url: &Path, bytes: Bytes, mode: PutMode) -> io::Result<()> {
        use object_store::Error::{AlreadyExists, Precondition};
        match self.signed().await.put_opts(&key_of(url)?, bytes.clone().into(), mode.into()).await {
            Ok(_) => Ok(()),
            // If the answer to a write is lost, its retry finds that write in its way.
            Err(AlreadyExists { .. } | Precondition { .. }) => match self.open(url, None).await? {
                (version, body) if version.size == bytes.len() as u64 => {
                    if body.await? == bytes {
                        Ok(())
                    } else {
                        Err(ErrorKind::AlreadyExists.into())
                    }
                }
                _ => Err(ErrorKind::AlreadyExists.into()),
            },
            Err(error) => Err(self.explain(error)),
        }
    }

    /// The service copies the objects, and none of their bytes pass through this machine.
    pub(super) async fn rename(&self, pairs: Vec<(PathBuf, PathBuf)>) -> io::Result<()> {
        let (store, sources) = (&self.signed().await, pairs.iter().map(|(from, _)| from.clone()).collect());
        let copy = |(from, to): (PathBuf, PathBuf)| async move {
            store.copy(&key_of(&from)?, &key_of(&to)?).await.map_err(|error| self.explain(error))
        };
        stream::iter(pairs).map(Ok).try_for_each_concurrent(AT_ONCE, copy).await?;
        self.remove(sources).await
    }

    pub(in crate::io) async fn remove(&self, urls: Vec<PathBuf>) -> io::Result<()> {
        let keys = urls.iter().map(|url| key_of(url)).collect::<io::Result<Vec<_>>>()?;
        let mut removed = self.signed().await.delete_stream(stream::iter(keys).map(Ok).boxed());
        while let Some(result) = removed.next().await {
            unless_absent(result.map_err(|error| self.explain(error)))?;
        }
        Ok(())
    }

    /// The service's answer in a line, with a kind that says whose fault it is.
    pub(super) fn explain(&self, error: object_store::Error) -> io::Error {
        // The status of a failed listing reaches us only as text.
        let text = causes(&error);
        let Some((_, answer)) = text.split_once("status code: ") else { return io::Error::other(text) };
        let status = answer.split(':').next().unwrap_or(answer);
        let element = |name: &str| answer.split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next();
        let mut reason = match element("Message").or(element("Code")) {
            Some(message) => format!("{status}: {}", message.trim_end_matches('.')),
            None => status.to_owned(),
        };
        let kind = match status.get(..3) {
            Some("404") => ErrorKind::NotFound,
            Some("401" | "403") => ErrorKind::PermissionDenied,
            Some("409") if element("Code") == Some("PublicAccessNotPermitted") => ErrorKind::PermissionDenied,
            Some("412") => return io::Error::new(ErrorKind::InvalidData, "it changed while the job ran"),
            _ => ErrorKind::Other,
        };
        if let (ErrorKind::PermissionDenied, Access::Public { role, advice, .. }) = (kind, &*self.access)
            && !matches!(role.peek(), Some(Some(_)))
        {
            reason += &format!(". No credentials were found. {advice}");
        }
        io::Error::new(kind, reason)
    }
}

/// Entries, and what asks for the next ones.
type Page = (Vec<(String, Option<Version>)>, Option<String>);

/// An error's message, followed by whatever its causes add.
pub(super) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let messages = std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string);
    messages.reduce(|all, next| if all.contains(&next) { all } else { format!("{all}: {next}") }).unwrap_or_default()
}

/// One version of one object.
#[derive(Clone)]
pub(in crate::io) struct Object {
    bucket: Bucket,
    url: PathBuf,
    pub(in crate::io) version: Version,
    /// Its last bytes and where they start, if they were sent for before anyone asked.
    tail: Option<(u64, Shared<BoxFuture<'static, Option<Bytes>>>)>,
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({})", self.version)
    }
}

impl Object {
    pub(in crate::io) fn new(bucket: Bucket, url: PathBuf, version: Version) -> Self {
        Self { bucket, url, version, tail: None }
    }

    /// Starts fetching the last `bytes`. If that fails, whoever reads them asks again and gets the error.
    pub(in crate::io) fn expect_tail(&mut self, bytes: u64) {
        let range = self.version.size.saturating_sub(bytes)..self.version.size;
        self.tail = Some((range.start, run(self.clone().get(range)).map(Result::ok).boxed().shared()));
    }

    pub(in crate::io) async fn get(self, range: Range<u64>) -> io::Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        if let Some((start, tail)) = self.tail.filter(|(start, _)| *start <= range.start)
            && let Some(tail) = tail.await
        {
            return Ok(tail.slice((range.start - start) as usize..(range.end - start) as usize));
        }
        let _turn = self.bucket.turns.acquire().await;
        let (key, options) =
            (&key_of(&self.url)?, &GetOptions { range: Some(range.into()), ..self.version.condition() });
        self.bucket.read(|store| async move { store.get_opts(key, options.clone()).await?.bytes().await }).await
    }
}
