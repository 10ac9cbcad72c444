//! The threads on which every request runs, so that connections outlive a job's own runtime and any thread can wait.
//!
//! They start with the first request. Work stops when whatever waits for it is dropped.

use std::io;
use std::sync::Mutex;

use crossbeam_channel::{Receiver, bounded};
use tokio::runtime::{Builder, Handle};
use tokio::task::AbortHandle;

use crate::engine::lock;

/// Enough to decrypt what a fast network delivers.
const MOST_THREADS: usize = 8;

pub(super) fn handle() -> io::Result<Handle> {
    /// With the process that started it, since a fork has none of its parent's threads.
    static RUNTIME: Mutex<Option<(u32, Handle)>> = Mutex::new(None);

    let mut started = lock(&RUNTIME);
    if let Some((_, handle)) = started.as_ref().filter(|(process, _)| *process == std::process::id()) {
        return Ok(handle.clone());
    }
    let threads = crate::system::cores().min(MOST_THREADS);
    let runtime = Builder::new_multi_thread().worker_threads(threads).thread_name("network").enable_all().build()?;
    let handle = Box::leak(Box::new(runtime)).handle().clone();
    *started = Some((std::process::id(), handle.clone()));
    Ok(handle)
}

struct StopOnDrop(AbortHandle);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Work that has started.
pub(in crate::io) struct Pending<T>(io::Result<(Receiver<io::Result<T>>, StopOnDrop)>);

impl<T: Send + 'static> Pending<T> {
    pub(in crate::io) fn start(work: impl Future<Output = io::Result<T>> + Send + 'static) -> Self {
        let (done, result) = bounded(1);
        let task = handle().map(|handle| handle.spawn(async move { drop(done.send(work.await)) }));
        Self(task.map(|task| (result, StopOnDrop(task.abort_handle()))))
    }

    pub(in crate::io) fn wait(self) -> io::Result<T> {
        let (result, _task) = self.0?;
        result.recv().unwrap_or_else(|_| Err(io::Error::other("a request panicked. This is a bug.")))
    }
}

/// Blocks until `work` is done.
pub(in crate::io) fn wait<T: Send + 'static>(
    work: impl Future<Output = io::Result<T>> + Send + 'static,
) -> io::Result<T> {
    Pending::start(work).wait()
}

/// Starts `work` now. Its result can be awaited on any runtime.
pub(in crate::io) fn run<T: Send + 'static, F: Future<Output = io::Result<T>> + Send + 'static>(
    work: F,
) -> impl Future<Output = io::Result<T>> + Send + use<T, F> {
    let task = handle().map(|handle| handle.spawn(work)).map(|task| (StopOnDrop(task.abort_handle()), task));
    async move {
        let (_stop, task) = task?;
        task.await?
    }
}
