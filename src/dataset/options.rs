//! How a dataset is run, watched and stopped. Nothing here changes a result.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use forebay_models::{Device, DeviceChoice, Download};
use tokio::sync::{oneshot, watch};

use super::{Cluster, Stats};
use crate::io::Artifact;
use crate::system;
use crate::{Error, Result};

/// Told how a job is going. It is called on the job's own threads, so it should be quick.
pub type Observer = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// The settings of one run. The defaults need no tuning.
#[derive(Clone, Default)]
pub struct RunOptions {
    /// Whether an existing output may be replaced. An input never is.
    pub overwrite: bool,
    /// Bytes for data in flight, which excludes a model's weights and working memory. The default is a quarter
    /// of what the machine, cgroup or Slurm job has.
    pub memory_limit: Option<usize>,
    /// The folder for temporary files. The default is the system's.
    pub spill_dir: Option<PathBuf>,
    /// A folder in which the journal is kept for good, so that later runs reuse its answers. By default the
    /// journal lies beside the output, or in the user's cache, until a run finishes with no failed row.
    pub journal: Option<PathBuf>,
    /// A file to write the run's [`Stats`] to, as JSON.
    pub stats: Option<PathBuf>,
    /// Prepares every row before the model takes any, so that each stage can be timed alone. All the rows are then
    /// in memory at once, whatever the limit.
    pub stages_in_turn: bool,
    /// Other machines, to run the models and to aggregate the files of a table.
    pub cluster: Option<Arc<dyn Cluster>>,
    /// Receives the run's progress.
    pub observer: Option<Observer>,
    /// Stops the run from another thread.
    pub cancel: Cancel,
}

/// What a run may use of this machine, cgroup or Slurm job.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Resources {
    /// CPU cores.
    pub cores: usize,
    /// The GPUs that this build can use.
    pub gpus: usize,
    /// Bytes of memory.
    pub memory: usize,
    /// The part of those bytes that data in flight may take.
    pub memory_limit: usize,
}

impl RunOptions {
    /// What a run with these options may use.
    pub fn resources(&self) -> Result<Resources> {
        let gpus = DeviceChoice::Auto.resolve()?.into_iter().filter(|&device| device != Device::Cpu).count();
        Ok(Resources { cores: system::cores(), gpus, memory: system::memory(), memory_limit: self.memory() })
    }

    pub(crate) fn tell(&self, progress: Progress<'_>) {
        if let Some(observer) = &self.observer {
            observer(progress);
        }
    }

    /// For a small job that serves this one: it stops with it, and neither reports nor leaves anything.
    pub(crate) fn aside(&self) -> Self {
        let (memory_limit, spill_dir, cancel) = (self.memory_limit, self.spill_dir.clone(), self.cancel.clone());
        Self { memory_limit, spill_dir, cancel, ..Self::default() }
    }

    /// Refuses a URL where only a path will do. It would become a local folder with a name such as `s3:`.
    pub(super) fn check_paths(&self) -> Result<()> {
        for (flag, path) in [("--journal", &self.journal), ("--spill-dir", &self.spill_dir), ("--stats", &self.stats)] {
            if path.as_ref().is_some_and(crate::io::store::is_url) {
                return Err(Error::Invalid(format!("{flag} takes a path on this machine, not a URL")));
            }
        }
        Ok(())
    }

    /// The bytes that data in flight may take.
    pub(super) fn memory(&self) -> usize {
        self.memory_limit.unwrap_or_else(|| system::memory() / 4)
    }

    pub(crate) fn temporary_folder(&self) -> PathBuf {
        self.spill_dir.clone().unwrap_or_else(std::env::temp_dir)
    }
}

/// What a job is doing.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// Starting the pipeline's step of this name.
    Step(&'a str),
    /// Listing the input and settling its types.
    Checking,
    /// Something that the user should know, such as that a title above the header was passed over.
    Note(&'a str),
    /// Loading a model.
    Loading,
    /// Fetching a file of that model.
    Downloading(&'a Download),
    /// Computing rows. This is sent at the start and then several times a second.
    Running {
        /// The figures so far.
        stats: &'a Stats,
        /// An upper bound on `stats.rows`, if one is known.
        total: Option<u64>,
        /// Where finished work goes.
        journal: &'a Path,
    },
    /// Training a head on rows that have been read.
    Fitting,
    /// Committing the output.
    Finishing,
    /// A new version is in the artifact store.
    Published(&'a Artifact),
    /// The job has ended without an error.
    Finished(&'a Stats),
}

/// A switch that stops every run it was given to, with [`Error::Cancelled`]. Finished work stays in the journal.
#[derive(Clone, Debug, Default)]
pub struct Cancel(watch::Sender<bool>);

impl Cancel {
    /// Stops the runs, within a second.
    pub fn cancel(&self) {
        self.0.send_replace(true);
    }

    pub(crate) fn check(&self) -> Result<()> {
        if *self.0.borrow() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Runs work that cannot be interrupted, such as a download, on a thread that a cancelled run leaves behind.
    pub(crate) fn race<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let (done, result) = oneshot::channel();
        thread::Builder::new().spawn(move || drop(done.send(work()))).map_err(Error::Thread)?;
        futures::executor::block_on(async {
            tokio::select! {
                biased;
                () = self.cancelled() => Err(Error::Cancelled),
                result = result => result.unwrap_or_else(|_| Err(Error::bug("starting the job panicked"))),
            }
        })
    }

    pub(super) async fn cancelled(&self) {
        // This fails only once every sender has gone, and `self` is one.
        let _ = self.0.subscribe().wait_for(|cancelled| *cancelled).await;
    }
}
