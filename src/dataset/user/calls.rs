//! Calls a function on each piece of a stream, several at once, and yields the answers in order.
//!
//! One thread cuts the input, at most [`PIECES_PER_WORKER`] pieces for each worker ahead of the consumer, which bounds
//! memory. Dropping the answers closes the workers; the threads then end by themselves.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};

use super::cutter::Cutter;
use super::{Fault, Map, Workers};
use crate::dataset::frame::is_hidden;
use crate::dataset::physical::{Context, Rows};
use crate::dataset::stage::new_batch;
use crate::engine::{Clock, Meter};
use crate::{Error, Result};

/// Enough that the other workers stay busy while the oldest piece takes longer than most.
const PIECES_PER_WORKER: usize = 3;
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(in crate::dataset) struct Answer {
    /// The piece, with its hidden columns.
    pub(in crate::dataset) given: RecordBatch,
    pub(in crate::dataset) made: RecordBatch,
}

type Reply = Receiver<Result<Answer>>;

pub(super) struct Calls {
    pub(super) workers: Arc<dyn Workers>,
    replies: Receiver<Reply>,
    oldest: Option<Reply>,
}

pub(super) enum Next {
    Answer(Answer),
    Late,
    End,
}

impl Calls {
    /// `cutter` is told the number of workers.
    pub(super) fn start(map: &Map, input: Rows, cutter: impl FnOnce(usize) -> Cutter, meter: &Meter) -> Result<Self> {
        let workers = (map.start)(crate::system::cores()).map_err(|fault| map.failed(fault))?;
        let count = workers.concurrency().max(1);
        let (replies_out, replies) = bounded(PIECES_PER_WORKER * count);
        let calls = Self { workers, replies, oldest: None };

        let (pieces_out, pieces) = unbounded();
        let stage = meter.add_stage(&map.name, count);
        for _ in 0..count {
            let (map, workers, pieces, stage) = (map.clone(), calls.workers.clone(), pieces.clone(), stage.clone());
            thread::Builder::new()
                .spawn(move || work(&map, &*workers, &pieces, stage.clock()))
                .map_err(Error::Thread)?;
        }
        let cutter = cutter(count);
        let deal = move || {
            let dealt = catch_unwind(AssertUnwindSafe(|| deal(input, cutter, &pieces_out, &replies_out)));
            if let Err(error) = dealt.unwrap_or_else(|_| Err(Error::bug("reading a function's input panicked"))) {
                let (reply, receiver) = bounded(1);
                // These fail only if the consumer has left.
                let _ = (reply.send(Err(error)), replies_out.send(receiver));
            }
        };
        thread::Builder::new().spawn(deal).map_err(Error::Thread)?;
        Ok(calls)
    }

    /// Waits for the next answer until the deadline, or until `is_stopped`.
    pub(super) fn next(&mut self, deadline: Option<Instant>, is_stopped: &dyn Fn() -> bool) -> Result<Next> {
        loop {
            if is_stopped() {
                return Err(Error::Cancelled);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(Next::Late);
            }
            match &self.oldest {
                None => match self.replies.recv_timeout(LOOK_EVERY) {
                    Err(RecvTimeoutError::Disconnected) => return Ok(Next::End),
                    reply => self.oldest = reply.ok(),
                },
                Some(reply) => match reply.recv_timeout(LOOK_EVERY) {
                    Err(RecvTimeoutError::Timeout) => {}
                    answer => {
                        self.oldest = None;
                        return answer.map_err(|_| Error::bug("a function's worker was lost"))?.map(Next::Answer);
                    }
                },
            }
        }
    }

    /// The answers that are left, until the consumer goes.
    pub(super) fn rest(mut self, context: &Context) -> impl Iterator<Item = Result<Answer>> + use<> {
        let context = context.clone();
        std::iter::from_fn(move || match self.next(None, &|| context.is_abandoned()) {
            Ok(Next::Answer(answer)) => Some(Ok(answer)),
            Ok(Next::Late | Next::End) => None,
            Err(error) => Some(Err(error)),
        })
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        self.workers.close();
    }
}

type Piece = (RecordBatch, Sender<Result<Answer>>);

fn deal(input: Rows, mut cutter: Cutter, pieces: &Sender<Piece>, replies: &Sender<Reply>) -> Result<()> {
    let send = |piece| {
        let (reply, receiver) = bounded(1);
        replies.send(receiver).ok().and_then(|()| pieces.send((piece, reply)).ok()).ok_or(Error::Cancelled)
    };
    for batch in input {
        cutter.push(&batch?)?.into_iter().try_for_each(send)?;
    }
    cutter.finish()?.into_iter().try_for_each(send)
}

fn work(map: &Map, workers: &dyn Workers, pieces: &Receiver<Piece>, mut clock: Clock) {
    for (given, reply) in pieces {
        clock.waited();
        let made = call(map, workers, &given).map_err(|fault| map.failed(fault));
        clock.worked();
        clock.passed(given.num_rows());
        if reply.send(made.map(|made| Answer { given, made })).is_err() {
            return;
        }
    }
}

pub(super) fn call(map: &Map, workers: &dyn Workers, piece: &RecordBatch) -> Result<RecordBatch, Fault> {
    let visible =
        Vec::from_iter((0..piece.num_columns()).filter(|&at| !is_hidden(piece.schema_ref().field(at).name())));
    let batch = piece.project(map.reads.as_ref().unwrap_or(&visible))?;
    let made = catch_unwind(AssertUnwindSafe(|| workers.call(batch))).unwrap_or_else(|_| Err("it panicked".into()))?;
    Ok(new_batch(&map.gives.name(made.schema_ref())?, made.columns().to_vec(), made.num_rows())?)
}
