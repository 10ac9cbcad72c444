//! Maps an iterator on several threads and keeps its order.
//!
//! The input is pulled on the caller's thread, at most one item per worker ahead of the output, which bounds memory.
//! The workers end when the output is dropped.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;

use crossbeam_channel::{Sender, bounded, unbounded};

use crate::system;

/// One thread feeds the workers, and it cannot keep more than this many busy.
const MAX_WORKERS: usize = 8;

pub(crate) fn workers() -> usize {
    system::cores().min(MAX_WORKERS)
}

pub(super) fn map_in_order<T: Send + 'static, U: Send + 'static>(
    items: impl Iterator<Item = T>,
    work: impl Fn(T) -> U + Send + Sync + 'static,
) -> impl Iterator<Item = U> {
    let workers = workers();
    let (jobs, queue) = unbounded::<(T, Sender<thread::Result<U>>)>();
    let work = Arc::new(work);
    let (mut items, mut pending, mut started) = (items.fuse().peekable(), VecDeque::new(), 0);
    std::iter::from_fn(move || {
        while pending.len() <= workers
            && let Some(item) = items.next()
        {
            // A lone item is not worth a thread.
            if started == 0 && items.peek().is_none() {
                return Some(work(item));
            }
            if started < workers {
                started += 1;
                let (queue, work) = (queue.clone(), Arc::clone(&work));
                thread::spawn(move || {
                    for (item, reply) in queue {
                        // Nobody waits for the reply once the output is dropped.
                        let _ = reply.send(catch_unwind(AssertUnwindSafe(|| work(item))));
                    }
                });
            }
            let (reply, result) = bounded(1);
            jobs.send((item, reply)).expect("the queue outlives the sender");
            pending.push_back(result);
        }
        let result = pending.pop_front()?.recv().expect("every job gets a reply");
        Some(result.unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

/// The same for items and work that can fail. No item is pulled after one that failed.
pub(crate) fn try_map_in_order<T: Send + 'static, U: Send + 'static, E: Send + 'static>(
    mut items: impl Iterator<Item = Result<T, E>>,
    work: impl Fn(T) -> Result<U, E> + Send + Sync + 'static,
) -> impl Iterator<Item = Result<U, E>> {
    let mut failed = false;
    let items = std::iter::from_fn(move || (!failed).then(|| items.next())?.inspect(|item| failed = item.is_err()));
    map_in_order(items, move |item| work(item?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_the_order_of_their_items() {
        let slow_when_even = |n: u64| {
            thread::sleep(std::time::Duration::from_micros((n + 1) % 2 * 200));
            n * n
        };
        assert!(map_in_order(0..100, slow_when_even).eq((0..100).map(|n| n * n)));
    }

    #[test]
    fn an_endless_input_is_pulled_only_a_little_ahead() {
        let mut pulled = 0;
        assert_eq!(map_in_order((0..).inspect(|_| pulled += 1), |n: u32| n).nth(9), Some(9));
        assert!(pulled <= 10 + MAX_WORKERS, "{pulled}");
    }

    #[test]
    #[should_panic(expected = "the cause")]
    fn a_panic_reaches_the_caller() {
        map_in_order(0..3, |_| panic!("the cause")).for_each(|()| ());
    }
}
