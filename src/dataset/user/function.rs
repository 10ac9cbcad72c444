//! A user's function and its settings.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};

/// Why a user's function failed. It stops the job, and reaches the caller in [`Error::Function`](crate::Error).
pub type Fault = Box<dyn std::error::Error + Send + Sync>;

/// Whatever answers calls during one run: threads, processes or other machines.
pub trait Workers: Send + Sync {
    /// How many calls to make at once.
    fn concurrency(&self) -> usize;

    /// Answers one batch. It may block.
    fn call(&self, batch: RecordBatch) -> Result<RecordBatch, Fault>;

    /// Called once no more answers are wanted. Calls that are still running should then return.
    fn close(&self) {}
}

/// How a function's answer changes the rows that it was given.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gives {
    /// Any number of rows, which take their place.
    #[default]
    Rows,
    /// One column with a value for each row, which is added under this name or replaces the column that has it.
    Column(String),
    /// One Boolean column, which says of each row whether to keep it.
    Mask,
}

impl Gives {
    /// An answer's columns under the names that they will have.
    pub(super) fn name(&self, answer: &SchemaRef) -> Result<SchemaRef, Fault> {
        match (self, &answer.fields()[..]) {
            (Self::Column(name), [only]) => Ok(Arc::new(Schema::new(vec![only.as_ref().clone().with_name(name)]))),
            (Self::Column(_), fields) => Err(format!("it must give one column, not {}", fields.len()).into()),
            _ => Ok(Arc::clone(answer)),
        }
    }
}

type Start = dyn Fn(usize) -> Result<Arc<dyn Workers>, Fault> + Send + Sync;
type Version = dyn Fn() -> Result<String, Fault> + Send + Sync;

/// A function over batches of rows. Several batches are answered at once, and the answers stay in order.
#[derive(Clone)]
#[must_use]
pub struct Map {
    pub(super) start: Arc<Start>,
    pub(super) name: String,
    pub(super) version: Arc<Version>,
    pub(super) gives: Gives,
    pub(super) batch_size: Option<NonZeroUsize>,
    pub(super) by_row: bool,
    pub(super) schema: Option<SchemaRef>,
    /// The columns that it is given. By default, those that the user sees.
    pub(super) reads: Option<Vec<usize>>,
}

impl Map {
    /// Calls `function` on a thread for each core.
    pub fn new(function: impl Fn(RecordBatch) -> Result<RecordBatch, Fault> + Send + Sync + 'static) -> Self {
        let function = Arc::new(function);
        Self::with_workers(move |cores| Ok(Arc::new(Threads { function: Arc::clone(&function), cores })))
    }

    /// Calls `start` once in each run, with the job's cores, and then the workers that it returns.
    pub fn with_workers(start: impl Fn(usize) -> Result<Arc<dyn Workers>, Fault> + Send + Sync + 'static) -> Self {
        let (start, name, version) = (Arc::new(start), "map".into(), Arc::new(|| Ok(String::new())));
        Self { start, name, version, gives: Gives::Rows, batch_size: None, by_row: false, schema: None, reads: None }
    }

    /// Its name in messages and statistics.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Gives a text that changes when its answers may. A shard asks for it, and refuses a folder that another version
    /// has written to. By default a function is known only by its name.
    pub fn versioned(self, version: impl Fn() -> Result<String, Fault> + Send + Sync + 'static) -> Self {
        Self { version: Arc::new(version), ..self }
    }

    /// What its answers are. By default they are rows.
    pub fn giving(self, gives: Gives) -> Self {
        Self { gives, ..self }
    }

    /// The rows in each batch but the last of a partition. By default batches start small, and grow.
    pub fn batch_size(self, rows: NonZeroUsize) -> Self {
        Self { batch_size: Some(rows), ..self }
    }

    /// Says that each row gets one answer, whatever the other rows are. A few slow rows are then dealt out singly.
    pub fn by_row(self) -> Self {
        Self { by_row: true, ..self }
    }

    /// The columns of its answers. Otherwise they are those of its first answers, and so checking a dataset, or
    /// asking for its schema, starts the function and the steps before it.
    pub fn schema(self, schema: SchemaRef) -> Self {
        Self { schema: Some(schema), ..self }
    }

    pub(in crate::dataset) fn reading(self, columns: Vec<usize>) -> Self {
        Self { reads: Some(columns), ..self }
    }
}

/// The same in every run, since it names the job's journal.
impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

struct Threads<F> {
    function: Arc<F>,
    cores: usize,
}

impl<F: Fn(RecordBatch) -> Result<RecordBatch, Fault> + Send + Sync> Workers for Threads<F> {
    fn concurrency(&self) -> usize {
        self.cores
    }

    fn call(&self, batch: RecordBatch) -> Result<RecordBatch, Fault> {
        (self.function)(batch)
    }
}
