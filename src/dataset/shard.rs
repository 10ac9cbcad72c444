//! One shard of a job: where its rows are cut off from the others', and what tells its job from any other.
//!
//! The shards' rows, in turn, are always those of the whole job. So the cut comes after the last step that needs all
//! the rows, and every shard repeats the steps up to there. A model or a function among those is refused.

use forebay_models::ModelFiles;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::frame::Frame;
use super::input::Input;
use super::lower::{Found, Lowering, Wants};
use super::plan::Plan;
use super::{Dataset, Partitioning, Progress, RunOptions, Step};
use crate::engine::lock;
use crate::io::{KEY, Shard, Share, Source, WriteOptions, store};
use crate::tasks::unstored;
use crate::{Error, Result};

/// The settings of a model that may differ between nodes, since they change only the rounding.
const OF_THE_NODE: [&str; 5] = ["device", "simd", "actors", "batch_size", "max_errors"];

/// The step that keeps a shard's rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cut {
    shard: Shard,
    /// The step that keeps it from coming earlier.
    after: Option<String>,
}

impl Dataset {
    pub(super) fn shard(mut self, shard: Shard) -> Result<Self> {
        for limit in 0..self.steps.len() {
            if matches!(self.steps[limit], Step::Limit(_)) {
                let earliest = self.steps[..limit].iter().rposition(|step| !keeps_each_row(step));
                self.steps[earliest.map_or(0, |step| step + 1)..=limit].rotate_right(1);
            }
        }
        let last = self.steps.iter().rposition(|step| !is_row_wise(step));
        let query = matches!(self.source, Input::Sql(_)).then(|| "query".into());
        let cut = Cut { shard, after: last.map(|last| name(&self.steps[last])).or(query) };
        let place = last.map_or(0, |last| last + 1);
        if self.steps[..place].iter().any(is_costly) {
            return Err(cut.too_late());
        }
        self.steps.insert(place, Step::Shard(cut));
        Ok(self)
    }

    /// What the manifest of a shard of this dataset records. `plan` is that shard's.
    pub(super) fn share(&self, shard: Shard, plan: &Plan, how: &WriteOptions, options: &RunOptions) -> Result<Share> {
        let mut source = plain(&self.source);
        // The files are known by what they are, and not by how they were named.
        for kind in ["images", "table", "lines"] {
            source.get_mut(kind).and_then(Value::as_object_mut).map(|source| source.remove("inputs"));
        }
        let rows = matches!(self.source, Input::Memory(_)).then(|| source.take());
        let steps = Vec::from_iter(self.steps.iter().map(plain));
        let named = plan.sources.iter().flat_map(|source| {
            let (Source::Images { inputs } | Source::Table { inputs, .. } | Source::Lines { inputs, .. }) = source;
            inputs.iter().map(store::shown)
        });
        let input = match &Vec::from_iter(named)[..] {
            [] => "rows that are not files".into(),
            [only] => only.clone(),
            [first, others @ ..] => format!("{first} and {} more", others.len()),
        };
        let hash = |value: Value| format!("{:016x}", xxh3_64(value.to_string().as_bytes()));
        let (input_hash, settings) =
            (hash(json!([rows, plan.fingerprints()?])), json!([source, steps, self.versions(options)?]));
        Ok(Share { shard, input, input_hash, settings_hash: hash(json!([settings, how.format, how.partition_by])) })
    }

    /// The state of each model and function, since one that changes keeps its name. It downloads a model that is not
    /// in the cache.
    fn versions(&self, options: &RunOptions) -> Result<Vec<String>> {
        let (steps, audience) = (self.steps.clone(), options.clone());
        options.cancel.race(move || {
            let (mut versions, show) = (Vec::new(), |download| audience.tell(Progress::Downloading(&download)));
            for step in &steps {
                if let Step::Map(function) = step {
                    versions.push(function.version()?);
                }
                for name in step.model().iter().flat_map(|model| model.weights()) {
                    versions.push(ModelFiles::locate(&unstored(name)?, &show)?.fingerprint()?);
                }
            }
            Ok(versions)
        })
    }
}

impl Cut {
    pub(super) fn lower(&self, frame: Frame, lowering: &Lowering, wants: Wants) -> Result<Frame> {
        lowering.refuse_trial()?;
        let Found { scans, meters, .. } = lock(&lowering.found).clone();
        // One may hide in a query, or in the other side of a join.
        if !meters.is_empty() {
            return Err(self.too_late());
        }
        // A reader that has counted its rows can find the shard by itself.
        if let (None, [scan]) = (&self.after, &scans[..])
            && scan.rows().is_some()
        {
            let scan = scan.shard(self.shard.index(), self.shard.count())?;
            return lowering.table(scan.table(lowering.batch_bytes(wants)), scan.rows());
        }
        // Rows that were keyed after the cut would draw the same random numbers in every shard.
        let frame = if frame.has(KEY) { frame } else { frame.scrambled_numbers(KEY, 0)? };
        let wants = Wants { partitions: true, ..Wants::default() };
        frame.repartition(&Partitioning::Count(self.shard.count()), &[], wants)?.partition(self.shard.index())
    }

    fn too_late(&self) -> Error {
        Error::Invalid(format!(
            "the job cannot be sharded: its {} needs all the rows, so each shard would run the models and functions \
             on all of them. Write the shards without that step, and apply it to their folder.",
            self.after.as_deref().unwrap_or("input")
        ))
    }
}

/// Whether the step gives one row for each row, whatever the others are.
fn keeps_each_row(step: &Step) -> bool {
    match step {
        Step::Select(_) | Step::Drop(_) | Step::Rename(_) | Step::WithColumn(..) => true,
        Step::Map(function) => function.is_row_for_row(),
        step => step.model().is_some(),
    }
}

/// Whether the step gives the same rows however its input is cut.
fn is_row_wise(step: &Step) -> bool {
    match step {
        Step::Filter(_) => true,
        Step::Repartition(Partitioning::Count(_) | Partitioning::Rows(_) | Partitioning::Bytes(_)) => true,
        Step::Map(function) => function.takes_any_batch(),
        step => keeps_each_row(step),
    }
}

fn is_costly(step: &Step) -> bool {
    matches!(step, Step::Map(_)) || step.model().is_some()
}

fn name(step: &Step) -> String {
    match step {
        Step::Map(_) => "function of groups or partitions".into(),
        step => format!("{step:?}").chars().take_while(char::is_ascii_alphabetic).collect::<String>().to_lowercase(),
    }
}

/// A function cannot be serialised, so only its name is here.
fn plain(part: &(impl Serialize + std::fmt::Debug)) -> Value {
    fn strip(value: &mut Value) {
        if let Some(options) = value.get_mut("options").and_then(Value::as_object_mut) {
            options.retain(|name, _| !OF_THE_NODE.contains(&name.as_str()));
        }
        if let Some(fields) = value.as_object_mut() {
            fields.remove("kv_cache_bytes");
            fields.values_mut().for_each(strip);
        }
    }
    let mut value = serde_json::to_value(part).unwrap_or_else(|_| format!("{part:?}").into());
    strip(&mut value);
    value
}
