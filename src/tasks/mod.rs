//! What a model does to a table: the columns it reads, the columns it adds, and how it is loaded into the engine.

pub(crate) mod batch;
mod classify;
mod embed;
mod generate;
mod image_actors;
mod photos;
mod placement;
mod provenance;
mod zero_shot;

use std::any::Any;
use std::fmt::Debug;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use forebay_models::{BackendKind, BadRow, DeviceChoice, Download, Head, ModelFiles, Precision, Simd};
use serde::{Deserialize, Serialize};

pub use self::batch::Batch;
pub use self::classify::Classify;
pub use self::embed::Embed;
pub use self::generate::Generate;
pub(crate) use self::generate::read_text;
pub(crate) use self::provenance::{Embedded, Provenance};
pub(crate) use self::zero_shot::{MOST_CLASSES, unusable_classes};
use crate::engine::{MaxErrors, Pool, RowError};
use crate::io::Source;
use crate::io::artifacts::{self, Kind};
use crate::{Progress, Result, RunOptions};

/// A step that adds a model's answer to each row.
pub trait Model: Any + Debug + Send + Sync {
    /// The step's name in messages and statistics, such as `classify`.
    fn name(&self) -> &str;

    /// The settings that every model has.
    fn options(&self) -> &ModelOptions;

    /// The columns of an answer, without the prefix and without `error`. They must allow nulls.
    fn answer_fields(&self) -> Vec<Field>;

    /// The names of the input columns that it reads. This is where it refuses bad settings, before any work.
    fn reads(&self, input: &Schema) -> Result<Vec<String>>;

    /// The hub name, folder or address of each of its sets of weights, for lineages and to tell shards' jobs apart.
    fn weights(&self) -> Vec<&str> {
        Vec::new()
    }

    /// A small table that it needs whole when it loads, such as a prompt's examples.
    fn side_table(&self) -> Option<Source> {
        None
    }

    /// Loads the weights and makes the actors.
    fn load(&self, loading: Loading<'_>) -> Result<Loaded>;

    /// The columns that it adds: those of an answer and then `error`, each with the prefix.
    fn added_fields(&self) -> Fields {
        let fields = self.answer_fields().into_iter().chain([Field::new("error", DataType::Utf8, true)]);
        fields.map(|field| field.clone().with_name(format!("{}{}", self.options().prefix, field.name()))).collect()
    }
}

/// What a [`Model`] is given to load with.
#[non_exhaustive]
pub struct Loading<'a> {
    /// The columns that it reads, as its task's rows will have them.
    pub columns: &'a Schema,
    /// The rows of its [`side_table`](Model::side_table).
    pub side_table: Option<RecordBatch>,
    /// The CPU cores that the job may use.
    pub cores: usize,
    /// The bytes of memory that the machine, cgroup or Slurm job has.
    pub memory: usize,
    /// Shows the progress of a download.
    pub on_download: &'a (dyn Fn(Download) + Sync),
    /// The distinct classes of the job's input, if it [takes](Classify::takes_classes) them.
    pub(crate) classes: Vec<String>,
}

/// A [`Model`] that is ready to run.
pub struct Loaded {
    /// Its task and actors.
    pub pool: Pool,
    /// Where it runs, for the statistics.
    pub device: String,
    /// The precision that it runs at, for the statistics.
    pub precision: String,
}

/// The settings that every model has. The defaults need no tuning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelOptions {
    /// Where the model runs.
    pub device: DeviceChoice,
    /// By default, bf16 where the hardware multiplies it natively and f32 elsewhere.
    pub precision: Option<Precision>,
    /// The tuned kernels, or the plain ones that they are tested against.
    pub backend: BackendKind,
    /// The CPU instructions that the tuned kernels use. By default, the best that the CPU has.
    pub simd: Option<Simd>,
    /// Actors on each device.
    pub actors: Option<usize>,
    /// Rows that each actor works on at once.
    pub batch_size: Option<usize>,
    /// Put before the name of each added column.
    pub prefix: String,
    /// The job stops when more rows than this have failed. By default it stops when 1,000 in a row have.
    pub max_errors: Option<MaxErrors>,
}

/// Downloads the newest revision of a model into the cache, for nodes with no network, and returns its folder. For
/// a fitted model, it downloads the encoder.
pub fn pull(model: &str, options: &RunOptions) -> Result<PathBuf> {
    let (model, audience) = (unstored(model)?, options.clone());
    options.cancel.race(move || {
        let on_download = |download| audience.tell(Progress::Downloading(&download));
        let files = ModelFiles::pull(&model, &on_download)?;
        Head::load(&files, &on_download)?;
        Ok(files.folder().into())
    })
}

/// The folder of a model in the artifact store, and any other model's name as it is.
pub(crate) fn unstored(model: &str) -> Result<String> {
    Ok(artifacts::resolve(model, Kind::Model)?.map_or_else(|| model.into(), |artifact| artifact.path))
}

impl From<BadRow> for RowError {
    fn from(BadRow(reason): BadRow) -> Self {
        Self::Bad(reason)
    }
}
