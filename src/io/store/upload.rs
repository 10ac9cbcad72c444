//! Writes an object, which appears whole when it is finished and not before.
//!
//! A small object is one request. A large one goes up in parts while the next are written, and memory holds only those.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::PathBuf;

use object_store::{MultipartUpload, ObjectStoreExt, PutMode};

use super::{Bucket, Pending, key_of, wait};

const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 4;

/// S3 takes 10,000 parts, so their size doubles after every so many.
const PARTS_OF_ONE_SIZE: usize = 1000;

pub(in crate::io) struct Upload {
    bucket: Bucket,
    url: PathBuf,
    unsent: Vec<u8>,
    parts: Option<Box<dyn MultipartUpload>>,
    count: usize,
    sending: VecDeque<Pending<()>>,
}

impl Upload {
    pub(in crate::io) fn new(bucket: Bucket, url: PathBuf) -> Self {
        Self { bucket, url, unsent: Vec::new(), parts: None, count: 0, sending: VecDeque::new() }
    }

    fn part_bytes(&self) -> usize {
        PART_BYTES << (self.count / PARTS_OF_ONE_SIZE).min(9)
    }

    fn send_part(&mut self) -> io::Result<()> {
        let parts = match &mut self.parts {
            Some(parts) => parts,
            none => {
                let (bucket, key) = (self.bucket.clone(), key_of(&self.url)?);
                let begin = async move {
                    bucket.signed().await.put_multipart(&key).await.map_err(|error| bucket.explain(error))
                };
                none.insert(wait(begin)?)
            }
        };
        let (sent, bucket) = (parts.put_part(std::mem::take(&mut self.unsent).into()), self.bucket.clone());
        self.sending.push_back(Pending::start(async move { sent.await.map_err(|error| bucket.explain(error)) }));
        self.count += 1;
        let excess = self.sending.len().saturating_sub(PARTS_AT_ONCE);
        self.sending.drain(..excess).try_for_each(Pending::wait)
    }

    /// Starts the last request. It fails with `AlreadyExists` if the object has appeared and may not be replaced.
    pub(in crate::io) fn finish(&mut self, overwrite: bool) -> io::Result<Pending<()>> {
        if self.parts.is_some() && !self.unsent.is_empty() {
            self.send_part()?;
        }
        self.sending.drain(..).try_for_each(Pending::wait)?;
        let (bucket, url, bytes) = (self.bucket.clone(), self.url.clone(), std::mem::take(&mut self.unsent));
        let Some(mut parts) = self.parts.take() else {
            let mode = if overwrite { PutMode::Overwrite } else { PutMode::Create };
            return Ok(Pending::start(async move { bucket.put(&url, bytes.into(), mode).await }));
        };
        Ok(Pending::start(async move {
            let completed = async {
                // Joining parts takes no condition, so the look comes an instant before.
                if !overwrite && bucket.as_it_is(&url).await? != PutMode::Create {
                    return Err(io::ErrorKind::AlreadyExists.into());
                }
                parts.complete().await.map(drop).map_err(|error| bucket.explain(error))
            };
            let completed = completed.await;
            if completed.is_err() {
                let _ = parts.abort().await;
            }
            completed
        }))
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(self.part_bytes() - self.unsent.len());
        self.unsent.extend_from_slice(&bytes[..taken]);
        if self.unsent.len() == self.part_bytes() {
            self.send_part()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    /// Parts that stay behind are never seen, so a service that does not answer is not waited for.
    fn drop(&mut self) {
        self.sending.clear();
        if let Some(mut parts) = self.parts.take() {
            let _ = wait(async move { Ok(tokio::time::timeout(super::PARTING, parts.abort()).await) });
        }
    }
}
