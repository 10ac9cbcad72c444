//! One job on many machines. The driver runs the plan, and deals its costly work to workers.
//!
//! ```text
//! driver   read ─▶ cut ─┬─▶ put in order ─▶ other operators ─▶ write, commit
//!                       ▼       ▲
//! workers           a resident model, or the partial aggregate of a file
//! ```
//!
//! A call changes nothing but the journal, so one that is lost with its worker is simply made again. The engine knows
//! nothing of how calls travel: a [`Cluster`] carries them, and the Python package has one for Ray.

mod aggregate;
mod model;
mod resident;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use self::aggregate::deal_files;
pub(super) use self::model::Remote;
pub use self::resident::Resident;
use super::{Fault, Map, Workers};
use crate::{Error, Result};

/// Starts the name of each operator that runs on the workers.
const ON_WORKERS: &str = "OnWorkers";

/// Other machines that a job may use.
pub trait Cluster: Send + Sync {
    /// Workers that each pass `assignment` to [`serve`], and their calls to what that returns.
    fn start(&self, assignment: &str) -> Result<Arc<dyn Workers>, Fault>;
}

/// What a driver asks of its workers. Both sides are the same version of forebay.
#[derive(Serialize, Deserialize)]
enum Assignment {
    Model(model::Order),
    Aggregate(aggregate::Order),
}

impl Assignment {
    fn on(&self, cluster: &Arc<dyn Cluster>) -> Result<Map> {
        let text = serde_json::to_string(self).map_err(|error| Error::bug(error.to_string()))?;
        let cluster = Arc::clone(cluster);
        Ok(Map::with_workers(move |_| cluster.start(&text)))
    }
}

/// Gets a worker with this many cores ready for the calls of an assignment that a [`Cluster`] was given.
pub fn serve(assignment: &str, cores: usize) -> Result<Arc<dyn Workers>> {
    let unreadable = |error| Error::Invalid(format!("the driver has another version of forebay: {error}"));
    Ok(match serde_json::from_str(assignment).map_err(unreadable)? {
        Assignment::Model(order) => Arc::new(order.serve(cores)?),
        Assignment::Aggregate(order) => Arc::new(order.serve(cores)?),
    })
}

/// A plan's text, with the place where each operator runs.
pub(super) fn with_places(plan: &str) -> String {
    let placed = plan.lines().map(|line| {
        let operator = line.trim_start_matches([' ', '|']);
        let is_dealt = operator.starts_with(ON_WORKERS) || operator.starts_with("Function");
        format!("{} {line}\n", if is_dealt { "[workers]" } else { "[driver] " })
    });
    String::from_iter(placed) + "An operator on the driver gathers there all the rows that feed it.\n"
}
