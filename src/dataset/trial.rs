//! Runs a table query on types that were taken from the first rows, which spares a pass over its text files.
//!
//! The readers check those types as they go, and the query's rows are held back until every reader has reached its
//! end. So nobody sees a row, or a schema, that a survey of everything would not have given. If a reader objects, or
//! too many rows come too soon, the trial is dropped and the query is planned again after such a survey.

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};

use super::plan::Plan;
use super::{Progress, RunOptions, Stats};
use crate::io::Scan;
use crate::{Error, Result};

/// The most that is held back.
const HELD_BYTES: usize = 4 << 20;

/// All the plan's rows, if its types proved right.
pub(super) fn run(plan: &Plan, options: &RunOptions) -> Result<Option<SendableRecordBatchStream>> {
    options.tell(Progress::Running { stats: &Stats::default(), total: None, journal: "".as_ref() });
    let mut rows = plan.execute()?;
    let trial = async {
        let (mut held, mut bytes) = (Vec::new(), 0);
        while bytes <= HELD_BYTES.min(options.memory() / 16) {
            let next = rows.next().await;
            if plan.scans.iter().all(Scan::is_settled) {
                let rest = next.is_some().then_some(rows);
                let rows = stream::iter(held.into_iter().map(Ok).chain(next)).chain(stream::iter(rest).flatten());
                return Some(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), rows)) as _);
            }
            let batch = next?.ok()?;
            bytes += batch.get_array_memory_size();
            held.push(batch);
        }
        None
    };
    plan.handle.block_on(async {
        tokio::select! {
            biased;
            () = options.cancel.cancelled() => Err(Error::Cancelled),
            rows = trial => Ok(rows),
        }
    })
}
