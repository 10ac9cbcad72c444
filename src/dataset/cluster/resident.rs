//! A model that stays loaded and answers batches as they come.
//!
//! Every call feeds one running pool, so the rows of calls that overlap share the actors' batches. Callers wait for
//! their answers, which bounds memory. Closing it stops the pool, and saves the journal if it has one.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use crossbeam_channel::Sender;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Runtime};
use xxhash_rust::xxh3::xxh3_64;

use crate::dataset::inference::Operator;
use crate::dataset::plan::whole;
use crate::dataset::stage::{new_batch, wider_schema};
use crate::dataset::{Dataset, Fault, RunOptions, Workers};
use crate::engine::{Columns, MaxErrors, Meter, Settings, journal, lock};
use crate::io::KEY;
use crate::tasks::{Model, Provenance};
use crate::{Error, Result};

/// The key of an answer's metadata that holds its [`Figures`].
const FIGURES: &str = "forebay.figures";

/// A loaded model. As [`Workers`], it takes a batch and gives the columns that the model adds to it.
pub struct Resident {
    reads: SchemaRef,
    adds: SchemaRef,
    meter: Arc<Meter>,
    device: String,
    precision: String,
    fingerprint: u64,
    /// Locked together, so that rows and tickets are in one order.
    queues: Mutex<(UnboundedSender<RecordBatch>, UnboundedSender<Ticket>)>,
    runtime: Mutex<Option<Runtime>>,
}

/// A call's number of rows, and where they go once they are answered.
type Ticket = (usize, Sender<Result<Vec<RecordBatch>, Fault>>);

/// Where a model runs, and what it has counted since its last answer.
#[derive(Serialize, Deserialize)]
pub(super) struct Figures {
    pub(super) device: String,
    pub(super) precision: String,
    /// Of the model's files and of all else that decides its answers.
    pub(super) fingerprint: u64,
    pub(super) reused: u64,
    pub(super) cut_off: u64,
}

impl Figures {
    pub(super) fn of(answer: &RecordBatch) -> Result<Self> {
        let figures = answer.schema_ref().metadata().get(FIGURES).and_then(|text| serde_json::from_str(text).ok());
        figures.ok_or_else(|| Error::bug("a worker's answer lost its metadata"))
    }
}

impl Dataset {
    /// Loads the model of the last step, for batches that have the columns of the steps before it. It keeps no journal,
    /// and no number of failed rows stops it.
    pub fn resident(mut self, cores: usize) -> Result<Resident> {
        let model = self.steps.pop().and_then(|step| step.model());
        let model = model.ok_or_else(|| Error::Invalid("the last step is not a model".into()))?;
        let input = wider_schema(&*self.schema()?, [Field::new(KEY, DataType::UInt64, false)]);
        Resident::load(model, &input, Vec::new(), None, cores)
    }
}

impl Resident {
    /// `journal` is a folder and the subset that the job is of.
    pub(super) fn load(
        model: Arc<dyn Model>,
        input: &Schema,
        classes: Vec<String>,
        journal: Option<(&Path, Option<u64>)>,
        cores: usize,
    ) -> Result<Self> {
        let (operator, options) = (Arc::new(Operator::new(model, input, None)?), RunOptions::default());
        let side_table = operator.model.side_table().map(|table| whole(&table.open()?)).transpose()?;
        let loaded = operator.load(side_table, classes, cores, &options)?;
        let (pool, meter, reads) = (loaded.pool, Arc::clone(&operator.meter), Arc::new(operator.reads.clone()));
        let fingerprint = xxh3_64(pool.fingerprint.as_bytes());
        let settings = Settings {
            name: operator.model.name().into(),
            memory: options.memory(),
            prepare_threads: cores,
            max_errors: Some(MaxErrors::Percent(100.0)),
            most_rows: None,
            in_turn: false,
            journal: match journal {
                Some((folder, subset)) => {
                    journal::open(folder, &pool.fingerprint, subset, &options.temporary_folder())?
                }
                None => journal::none()?,
            },
            meter: Arc::clone(&meter),
        };
        let adds = Arc::new(Provenance::pin_all(&Schema::new(operator.adds.clone()))?);
        let output = Arc::new(wider_schema(&reads, adds.fields().iter().map(|field| Field::clone(field))));
        let columns = Columns { reads: Vec::from_iter(0..reads.fields().len()), output };

        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().map_err(Error::Thread)?;
        let ((rows_in, rows), (tickets_in, tickets)) = (unbounded(), unbounded());
        let answers = {
            let _context = runtime.enter();
            pool.run(rows.map(Ok).boxed(), columns, settings)?
        };
        runtime.spawn(hand_out(answers, tickets));
        let (queues, runtime) = (Mutex::new((rows_in, tickets_in)), Mutex::new(Some(runtime)));
        Ok(Self {
            reads,
            adds,
            meter,
            device: loaded.device,
            precision: loaded.precision,
            fingerprint,
            queues,
            runtime,
        })
    }

    /// The columns that a batch must have.
    pub fn reads(&self) -> Vec<String> {
        self.reads.fields().iter().map(|field| field.name().clone()).filter(|name| name != KEY).collect()
    }

    fn columns(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |name: &str| match batch.column_by_name(name) {
            Some(column) => Ok(Arc::clone(column)),
            // Nothing tells such rows apart, and equal prompts must not draw equal samples.
            None if name == KEY => {
                Ok(Arc::new(UInt64Array::from_iter_values((0..batch.num_rows()).map(|_| rand::random()))) as ArrayRef)
            }
            None => Err(Error::no_column(name, batch.schema_ref(), "Give every batch the columns of the first.")),
        };
        let columns = self.reads.fields().iter().map(|field| column(field.name())).collect::<Result<_>>()?;
        new_batch(&self.reads, columns, batch.num_rows())
    }
}

impl Workers for Resident {
    /// One call is being answered, while the rows of the next are prepared.
    fn concurrency(&self) -> usize {
        2
    }

    fn call(&self, batch: RecordBatch) -> Result<RecordBatch, Fault> {
        let (rows, (reply, answers)) = (self.columns(&batch)?, crossbeam_channel::bounded(1));
        {
            let queues = lock(&self.queues);
            // If these fail, so does the wait for the reply.
            let _ = (queues.0.unbounded_send(rows), queues.1.unbounded_send((batch.num_rows(), reply)));
        }
        let answers = answers.recv().map_err(|_| Error::Cancelled)??;
        let added = Vec::from_iter((self.reads.fields().len()..).take(self.adds.fields().len()));
        let answers = answers.iter().map(|answer| answer.project(&added)).collect::<Result<Vec<_>, _>>()?;
        let figures = Figures {
            device: self.device.clone(),
            precision: self.precision.clone(),
            fingerprint: self.fingerprint,
            reused: self.meter.reused.swap(0, Relaxed),
            cut_off: self.meter.cut_off.swap(0, Relaxed),
        };
        let metadata = HashMap::from([(FIGURES.into(), serde_json::to_string(&figures)?)]);
        Ok(concat_batches(&Arc::new(Schema::clone(&self.adds).with_metadata(metadata)), &answers)?)
    }

    fn close(&self) {
        if let Some(runtime) = lock(&self.runtime).take() {
            runtime.shutdown_timeout(Duration::from_secs(2));
        }
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        self.close();
    }
}

/// A batch that leaves a pool never spans two that entered it. Once the pool has failed, every call is told why.
async fn hand_out(
    mut answers: impl Stream<Item = Result<RecordBatch>> + Unpin,
    mut tickets: UnboundedReceiver<Ticket>,
) {
    let mut cause = Error::Cancelled.to_string();
    while let Some((mut missing, reply)) = tickets.next().await {
        let mut batches = Vec::new();
        let outcome = loop {
            if missing == 0 {
                break Ok(batches);
            }
            match answers.next().await {
                Some(Ok(batch)) => {
                    missing -= batch.num_rows();
                    batches.push(batch);
                }
                Some(Err(error)) => {
                    cause = error.to_string();
                    break Err(Fault::from(error));
                }
                None => break Err(cause.as_str().into()),
            }
        };
        // This fails only if the caller has left.
        let _ = reply.send(outcome);
    }
}
