//! The threads of one actor, which share out the parts of each op.
//!
//! A decode step is hundreds of ops of a few microseconds each, so helpers spin between ops and sleep only when none
//! comes. The caller takes parts too, and waits only for parts that a helper has begun: a helper that the system has
//! put aside delays nobody.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::buffer::Disjoint;

/// How long a thread spins before it gives up its core.
const PATIENCE: Duration = Duration::from_micros(200);
/// Fewer values than this are not worth handing to another thread.
const MIN_PART_VALUES: usize = 8192;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

pub(super) struct Team {
    board: Arc<Board>,
    helpers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Board {
    /// Written only while `unfinished` is zero, and read only by a thread that has claimed a part.
    job: UnsafeCell<Option<Job<'static>>>,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
    dismissed: AtomicBool,
}

// SAFETY: the rule on `job` keeps its readers and its writer apart, and the counters order them.
unsafe impl Sync for Board {}

impl Board {
    fn work(&self) {
        while let Ok(left) = self.unclaimed.fetch_update(Acquire, Relaxed, |left| left.checked_sub(1)) {
            // SAFETY: this thread holds a part, so `run` has written the job and is still waiting for it.
            let job = unsafe { *self.job.get() }.expect("parts come with a job");
            if catch_unwind(AssertUnwindSafe(|| job(left))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.unfinished.fetch_sub(1, Release);
        }
    }

    fn help(&self) {
        while !self.dismissed.load(Relaxed) {
            wait(|| self.unclaimed.load(Relaxed) > 0 || self.dismissed.load(Relaxed), thread::park);
            self.work();
        }
    }
}

fn wait(ready: impl Fn() -> bool, rest: fn()) {
    let mut since = None;
    while !ready() {
        if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            rest();
            since = None;
        }
        std::hint::spin_loop();
    }
}

impl Team {
    /// A team of the calling thread and `threads - 1` helpers.
    pub(super) fn new(threads: usize) -> Self {
        let board = Arc::new(Board::default());
        let spawn = |_| {
            let board = board.clone();
            thread::Builder::new().name("kernels".into()).spawn(move || board.help()).expect("a thread can start")
        };
        Self { helpers: (1..threads).map(spawn).collect(), board }
    }

    pub(super) fn threads(&self) -> usize {
        self.helpers.len() + 1
    }

    /// Calls `job` once with each of `0..parts`, beginning them in order, and returns when all have finished.
    pub(super) fn run(&mut self, parts: usize, job: Job<'_>) {
        if parts <= 1 || self.helpers.is_empty() {
            return (0..parts).for_each(job);
        }
        let board = &*self.board;
        let counted_down = |left: usize| job(parts - left);
        // SAFETY: no part is unfinished, so nobody reads the job now; and this function returns only when every part
        // has finished, so nobody calls it after its real lifetime.
        unsafe { *board.job.get() = Some(std::mem::transmute::<Job<'_>, Job<'static>>(&counted_down)) };
        board.unfinished.store(parts, Relaxed);
        board.unclaimed.store(parts, Release);
        self.helpers.iter().take(parts - 1).for_each(|helper| helper.thread().unpark());
        board.work();
        wait(|| board.unfinished.load(Acquire) == 0, thread::yield_now);
        assert!(!board.panicked.swap(false, Relaxed), "a kernel panicked");
    }

    /// How many threads are worth using for `count` items that each touch about `values` values.
    pub(super) fn parts(&self, count: usize, values: usize) -> usize {
        (count * values / MIN_PART_VALUES).max(1).min(self.threads()).min(count)
    }

    /// Deals `0..count` out in even runs, one to a thread, where each item touches about `values` values.
    pub(super) fn split(&mut self, count: usize, values: usize, job: impl Fn(Range<usize>) + Sync) {
        let parts = self.parts(count, values);
        self.run(parts, &|part| job(share(count, parts, part)));
    }

    /// Calls `job` with runs of the rows of `values`, and the number of each run's first row.
    pub(super) fn split_rows<T: Send>(&mut self, values: &mut [T], width: usize, job: impl Fn(usize, &mut [T]) + Sync) {
        let (count, values) = (values.len() / width, Disjoint::new(values));
        self.split(count, width, |rows| {
            // SAFETY: the runs do not overlap.
            job(rows.start, unsafe { values.part(rows.start * width, rows.len() * width) })
        });
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.board.dismissed.store(true, Relaxed);
        for helper in self.helpers.drain(..) {
            helper.thread().unpark();
            helper.join().expect("helpers catch their panics");
        }
    }
}

/// The `part`th of `parts` runs of `0..count`, whose lengths differ by at most one.
#[inline(always)]
pub(super) fn share(count: usize, parts: usize, part: usize) -> Range<usize> {
    count * part / parts..count * (part + 1) / parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_runs_once_however_many_threads_there_are() {
        for threads in 1..5 {
            let mut team = Team::new(threads);
            for parts in (0..2000).map(|round| round % 9) {
                let runs: Vec<_> = (0..parts).map(|_| AtomicUsize::new(0)).collect();
                team.run(parts, &|part| _ = runs[part].fetch_add(1, Relaxed));
                assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
            }
        }
    }

    #[test]
    fn a_panic_in_any_part_reaches_the_caller() {
        let mut team = Team::new(3);
        for bad in 0..6 {
            assert!(catch_unwind(AssertUnwindSafe(|| team.run(6, &|part| assert_ne!(part, bad)))).is_err());
        }
    }
}
