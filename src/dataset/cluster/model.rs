//! A model whose actors are on other machines: one row out for each row in, in order, as on this one.
//!
//! Only the columns that it reads go out, and only those that it adds come back. The workers keep the journal, if they
//! can see its folder. The driver judges the failed rows, so the verdict is that of one machine.

use std::any::Any;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use super::resident::{Figures, Resident};
use super::{Assignment, Cluster, ON_WORKERS};
use crate::dataset::inference::Operator;
use crate::dataset::memory::Table;
use crate::dataset::physical::{Context, OrderedExec, Rows};
use crate::dataset::stage::wider_batch;
use crate::dataset::{Map, Step};
use crate::engine::{Meter, Tolerance, journal};
use crate::tasks::{Classify, Embed, Generate, Model};
use crate::{Error, Result};

/// The most rows in a call. A few such calls fill a GPU, and losing them costs seconds.
const MOST_ROWS: usize = 1024;

/// What a worker needs to load a model.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    step: Step,
    /// No rows, of the columns that it reads.
    columns: Table,
    classes: Vec<String>,
    journal: PathBuf,
    subset: Option<u64>,
}

impl Order {
    pub(super) fn serve(self, cores: usize) -> Result<Resident> {
        let model = self.step.model().ok_or_else(|| Error::bug("a worker was sent no model"))?;
        let journal = self.journal.is_dir().then_some((&*self.journal, self.subset));
        Resident::load(model, &self.columns.schema, self.classes, journal, cores)
    }
}

/// The driver's side of one model of one run.
pub(in crate::dataset) struct Remote {
    cluster: Arc<dyn Cluster>,
    step: Step,
    /// Set when the job starts.
    terms: OnceLock<Terms>,
    /// The device and the precision of the first answer.
    pub(in crate::dataset) place: OnceLock<(String, String)>,
    /// That of the first answer's model.
    fingerprint: OnceLock<u64>,
}

struct Terms {
    workers: Map,
    most_rows: Option<u64>,
    /// The journal's folder, if it was made for the workers to find.
    made: Option<PathBuf>,
}

impl Drop for Terms {
    fn drop(&mut self) {
        // Fails, as it should, unless the folder is empty.
        let _ = self.made.as_ref().map(fs::remove_dir);
    }
}

impl Remote {
    /// None for a model that only this process knows.
    pub(in crate::dataset) fn new(model: &Arc<dyn Model>, cluster: &Arc<dyn Cluster>) -> Option<Self> {
        let model = Arc::clone(model) as Arc<dyn Any + Send + Sync>;
        let step = model.downcast::<Classify>().map(Step::Classify);
        let step = step.or_else(|model| model.downcast::<Embed>().map(Step::Embed));
        let step = step.or_else(|model| model.downcast::<Generate>().map(Step::Generate)).ok()?;
        let (terms, place, fingerprint) = Default::default();
        Some(Self { cluster: Arc::clone(cluster), step, terms, place, fingerprint })
    }

    /// Says what the job has settled. The workers start when the plan is executed.
    pub(in crate::dataset) fn assign(
        &self,
        operator: &Operator,
        classes: Vec<String>,
        (folder, subset): (&Path, Option<u64>),
        most_rows: Option<u64>,
    ) -> Result<()> {
        let journal = std::path::absolute(folder).map_err(journal::fault(folder))?;
        let made = (!journal.is_dir()).then(|| journal.clone());
        fs::create_dir_all(&journal).map_err(journal::fault(folder))?;
        let columns = Table { schema: Arc::new(operator.reads.clone()), batches: Arc::default() };
        let order = Order { step: self.step.clone(), columns, classes, journal, subset };
        let workers = Assignment::Model(order).on(&self.cluster)?.named(operator.model.name());
        self.terms.get_or_init(|| Terms { workers, most_rows, made });
        Ok(())
    }

    pub(in crate::dataset) fn plan(
        operator: &Arc<Operator>,
        input: Arc<dyn ExecutionPlan>,
        output: SchemaRef,
    ) -> Arc<dyn ExecutionPlan> {
        let operator = Arc::clone(operator);
        OrderedExec::plan(format!("{ON_WORKERS}: {operator:?}"), vec![input], output, move |inputs, output, context| {
            run(&operator, &inputs[0], output, context)
        })
    }

    fn count(&self, answer: &RecordBatch, meter: &Meter, tolerance: &mut Tolerance) -> Result<()> {
        let Figures { device, precision, fingerprint, reused, cut_off } = Figures::of(answer)?;
        let (_, first) = self.place.get_or_init(|| (device, precision.clone()));
        if precision != *first {
            return Err(Error::Invalid(format!(
                "some workers run at {first} and others at {precision}, so a row's answer would depend on which one \
                 took it. Choose one with --precision."
            )));
        }
        if fingerprint != *self.fingerprint.get_or_init(|| fingerprint) {
            return Err(Error::Invalid(
                "the workers have different versions of the model, so a row's answer would depend on which one took \
                 it. Name one as NAME@REVISION, or give every node the same folder."
                    .into(),
            ));
        }
        meter.reused.fetch_add(reused, Relaxed);
        meter.cut_off.fetch_add(cut_off, Relaxed);
        let before = meter.rows.fetch_add(answer.num_rows() as u64, Relaxed);
        let reasons = answer.column(answer.num_columns() - 1).as_string::<i32>();
        for (row, reason) in (before + 1..).zip(reasons) {
            reason.inspect(|reason| meter.count_failure(row, reason));
            tolerance.count(reason)?;
        }
        Ok(())
    }
}

fn run(operator: &Arc<Operator>, input: &Arc<dyn ExecutionPlan>, output: SchemaRef, context: &Context) -> Result<Rows> {
    let unassigned = || Error::bug("a model was not assigned to the workers");
    let terms = operator.remote.as_ref().and_then(|remote| remote.terms.get()).ok_or_else(unassigned)?;
    let (mut rows, mut clock) = (context.read(input)?, operator.meter.add_stage("read", 1).clock());
    let rows = std::iter::from_fn(move || {
        clock.waited();
        let batch = rows.next()?;
        clock.worked();
        Some(batch.inspect(|batch| clock.passed(batch.num_rows())))
    });
    // Each worker gets several calls, so that they all finish at about the same time.
    let most_rows = terms.most_rows;
    let sizes = move |calls: usize| match most_rows.map(|rows| (rows as usize / (4 * calls)).clamp(1, MOST_ROWS)) {
        Some(rows) => rows..=rows,
        None => 8..=MOST_ROWS,
    };
    let workers = terms.workers.clone().reading(operator.read_indices(&input.schema())?);
    let mut answers = workers.answers(Box::new(rows), sizes, &operator.meter, context)?;

    let (operator, mut tolerance) =
        (Arc::clone(operator), Tolerance::new(operator.model.options().max_errors, most_rows));
    Ok(Box::new(std::iter::from_fn(move || match answers.next() {
        None => tolerance.finish().err().map(Err),
        Some(answer) => Some(answer.and_then(|answer| {
            operator.remote.as_ref().ok_or_else(unassigned)?.count(&answer.made, &operator.meter, &mut tolerance)?;
            wider_batch(&answer.given, answer.made.columns().iter().cloned(), &output)
        })),
    })))
}
