//! A first-in, first-out channel between threads, bounded in bytes.
//!
//! Items move in groups, so one lock serves many cheap rows, and a waiting thread sleeps: on a CPU the model
//! needs every core. An empty queue admits an item of any size. The queue also knows whether its producers
//! are at work, which tells a consumer whether a fuller batch is worth waiting for.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::lock;
use crate::{Error, Result};

pub(super) struct Queue<T> {
    capacity: usize,
    consumers: usize,
    state: Mutex<State<T>>,
    filled: Condvar,
    drained: Condvar,
}

struct State<T> {
    items: VecDeque<(T, usize)>,
    bytes: usize,
    /// Producers that have not finished.
    producers: usize,
    /// Of those, the ones that wait for room here.
    blocked: usize,
    /// And the ones that wait for their own input.
    resting: usize,
    sleeping_consumers: usize,
    aborted: bool,
}

impl<T> Queue<T> {
    pub(super) fn new(capacity: usize, producers: usize, consumers: usize) -> Self {
        let state = State {
            items: VecDeque::new(),
            bytes: 0,
            producers,
            blocked: 0,
            resting: 0,
            sleeping_consumers: 0,
            aborted: false,
        };
        Self { capacity, consumers, state: Mutex::new(state), filled: Condvar::new(), drained: Condvar::new() }
    }

    /// Adds items, each with its size in bytes, waiting for room as needed.
    pub(super) fn push(&self, items: impl IntoIterator<Item = (T, usize)>) -> Result<()> {
        let mut state = lock(&self.state);
        for (item, bytes) in items {
            while !state.aborted && !state.items.is_empty() && state.bytes + bytes > self.capacity {
                state.blocked += 1;
                self.wake_consumers(&state);
                state = self.drained.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.blocked -= 1;
            }
            state.bytes += bytes;
            state.items.push_back((item, bytes));
        }
        self.wake_consumers(&state);
        if state.aborted { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Runs a producer's wait for its own input. Meanwhile consumers do not hold out for its items.
    pub(super) fn rest<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.update(|state| state.resting += 1);
        let result = wait();
        lock(&self.state).resting -= 1;
        result
    }

    /// Says that one producer has pushed its last item.
    pub(super) fn finish(&self) {
        self.update(|state| state.producers -= 1);
        self.drained.notify_all();
    }

    /// Makes every present and future call fail with [`Error::Cancelled`].
    pub(super) fn abort(&self) {
        self.update(|state| state.aborted = true);
        self.drained.notify_all();
    }

    /// Waits until every producer has finished, or the queue is aborted.
    pub(super) fn wait_for_producers(&self) {
        let unfinished = |state: &mut State<T>| !state.aborted && state.producers > 0;
        drop(self.drained.wait_while(lock(&self.state), unfinished));
    }

    /// Takes up to `most` items without waiting.
    pub(super) fn try_take(&self, most: usize) -> Result<Vec<T>> {
        self.drain(lock(&self.state), most)
    }

    /// Takes up to `most` items, and none only at the end. With fewer at hand, it waits up to `linger` for
    /// more, but only while producers are at work.
    pub(super) fn take(&self, most: usize, linger: Duration) -> Result<Vec<T>> {
        let mut state = lock(&self.state);
        let mut deadline = None;
        state.sleeping_consumers += 1;
        while !state.aborted && state.producers > 0 && state.items.len() < most {
            if state.items.is_empty() {
                deadline = None;
                state = self.filled.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            let now = Instant::now();
            let left = deadline.get_or_insert(now + linger).saturating_duration_since(now);
            if left.is_zero() || state.blocked + state.resting == state.producers {
                break;
            }
            state = self.filled.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        state.sleeping_consumers -= 1;
        self.drain(state, most)
    }

    fn drain(&self, mut state: MutexGuard<'_, State<T>>, most: usize) -> Result<Vec<T>> {
        if state.aborted {
            return Err(Error::Cancelled);
        }
        let queued = state.items.len();
        // The last items are shared out, so that the consumers finish together.
        let share = if state.producers == 0 { queued.div_ceil(self.consumers).max(most / 4) } else { queued };
        let mut freed = 0;
        let taken = state.items.drain(..queued.min(most).min(share));
        let taken: Vec<T> = taken.inspect(|(_, bytes)| freed += bytes).map(|(item, _)| item).collect();
        state.bytes -= freed;
        if state.blocked > 0 && !taken.is_empty() {
            self.drained.notify_all();
        }
        Ok(taken)
    }

    fn update(&self, change: impl FnOnce(&mut State<T>)) {
        let mut state = lock(&self.state);
        change(&mut state);
        self.wake_consumers(&state);
    }

    fn wake_consumers(&self, state: &State<T>) {
        if state.sleeping_consumers > 0 {
            self.filled.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    const FOREVER: Duration = Duration::from_secs(3600);

    #[test]
    fn an_item_larger_than_the_queue_passes_alone() {
        let queue = Queue::new(10, 1, 1);
        thread::scope(|scope| {
            scope.spawn(|| {
                queue.push([('a', 4), ('b', 99), ('c', 4), ('d', 4)]).unwrap();
                queue.finish();
            });
            let groups = std::iter::repeat_with(|| String::from_iter(queue.take(8, FOREVER).unwrap()));
            assert_eq!(groups.take_while(|group| !group.is_empty()).collect::<Vec<_>>(), ["a", "b", "cd"]);
        });
    }

    #[test]
    fn a_partial_batch_is_released_when_the_producer_runs_dry() {
        let queue = Queue::new(100, 1, 1);
        queue.push([(1, 1), (2, 1)]).unwrap();
        thread::scope(|scope| {
            let consumer = scope.spawn(|| queue.take(8, FOREVER).unwrap());
            assert_eq!(queue.rest(|| consumer.join().unwrap()), [1, 2]);
        });
    }

    #[test]
    fn the_last_items_are_shared_between_consumers() {
        let queue = Queue::new(100, 1, 2);
        queue.push((0..8).map(|item| (item, 1))).unwrap();
        queue.finish();
        assert_eq!(queue.take(8, FOREVER).unwrap(), [0, 1, 2, 3]);
    }

    #[test]
    fn aborting_wakes_both_ends() {
        let (full, empty) = (Queue::new(1, 1, 1), Queue::<u8>::new(1, 1, 1));
        thread::scope(|scope| {
            let producer = scope.spawn(|| full.push([(1, 1), (2, 1)]));
            let consumer = scope.spawn(|| empty.take(1, FOREVER));
            full.abort();
            empty.abort();
            assert!(matches!(producer.join().unwrap(), Err(Error::Cancelled)));
            assert!(matches!(consumer.join().unwrap(), Err(Error::Cancelled)));
        });
    }
}
