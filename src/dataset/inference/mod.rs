//! A model as an operator of a DataFusion plan: one row out for each row in, in order, with columns added.
//!
//! A plan is made and checked before any model is loaded. The job then loads each [`Operator`], and executing
//! the plan starts their pools.

mod physical;

use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Fields, Schema};
use datafusion::physical_plan::ExecutionPlan;

use self::physical::InferenceExec;
use super::cluster::Remote;
use super::node::{self, Node, Operation};
use super::stage::wider_schema;
use super::{Cluster, Progress, RunOptions};
use crate::engine::{Meter, Pool, Settings};
use crate::io::HIDDEN;
use crate::system;
use crate::tasks::{Loaded, Loading, Model};
use crate::{Error, Result};

pub(super) type InferenceNode = Node<Operator>;
pub(super) type Planner = node::Planner<Operator>;

/// One model of one run.
pub(super) struct Operator {
    pub(super) model: Arc<dyn Model>,
    /// The input columns that the model reads.
    pub(super) reads: Schema,
    pub(super) adds: Fields,
    pub(super) meter: Arc<Meter>,
    /// Filled when the model is loaded, and emptied when the plan is executed.
    pub(super) loaded: Mutex<Option<(Pool, Settings)>>,
    /// If the model is loaded on other machines instead.
    pub(super) remote: Option<Remote>,
}

impl Operator {
    pub(super) fn new(model: Arc<dyn Model>, input: &Schema, cluster: Option<&Arc<dyn Cluster>>) -> Result<Self> {
        let reads = model.reads(input)?.iter().map(|name| input.index_of(name)).collect::<Result<Vec<_>, _>>()?;
        let adds = model.added_fields();
        if adds.iter().any(|added| added.name().starts_with(HIDDEN)) {
            return Err(Error::Invalid(format!(
                "names that start with {HIDDEN} are reserved; choose another --prefix"
            )));
        }
        if let Some(clash) = adds.iter().find(|added| input.column_with_name(added.name()).is_some()) {
            return Err(Error::Invalid(format!(
                "the input already has a column \"{}\", which {} would add. Give the added columns a --prefix, \
                 such as --prefix new_",
                clash.name(),
                model.name(),
            )));
        }
        let (reads, remote) = (input.project(&reads)?, cluster.and_then(|cluster| Remote::new(&model, cluster)));
        Ok(Self { model, reads, adds, meter: Arc::default(), loaded: Mutex::default(), remote })
    }

    /// Loads the model on this machine, with the input's [`classes`](super::classes).
    pub(super) fn load(
        self: &Arc<Self>,
        side_table: Option<RecordBatch>,
        classes: Vec<String>,
        cores: usize,
        options: &RunOptions,
    ) -> Result<Loaded> {
        options.tell(Progress::Loading);
        let (operator, audience) = (Arc::clone(self), options.clone());
        options.cancel.race(move || {
            operator.model.load(Loading {
                columns: &operator.reads,
                side_table,
                cores,
                memory: system::memory(),
                on_download: &|download| audience.tell(Progress::Downloading(&download)),
                classes,
            })
        })
    }

    /// Where the columns that the model reads are in `input`, from which the optimiser may have dropped others.
    pub(super) fn read_indices(&self, input: &Schema) -> Result<Vec<usize>> {
        Ok(self.reads.fields().iter().map(|field| input.index_of(field.name())).collect::<Result<_, _>>()?)
    }
}

impl Operation for Operator {
    const NAME: &'static str = "Inference";
    const PASSES_FILTERS: bool = true;

    fn passes_limits(&self) -> bool {
        true
    }

    fn gives(&self, input: &Schema) -> Result<Schema> {
        Ok(wider_schema(input, self.adds.iter().map(|field| Field::clone(field))))
    }

    fn needs(&self) -> Option<Vec<String>> {
        Some(self.reads.fields().iter().map(|field| field.name().clone()).collect())
    }

    fn plan(self: &Arc<Self>, input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let output = Arc::new(self.gives(&input.schema())?);
        let plan = if self.remote.is_some() { Remote::plan } else { InferenceExec::plan };
        Ok(plan(self, input, output))
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.model.name())
    }
}
