//! Bytes that threads reserve before they allocate them.

use std::sync::{Condvar, Mutex, PoisonError};

use super::lock;

/// The memory that the prepare threads share. Reserve from `fetch` before `decode`, and at most once from
/// each, so that no two threads can wait for one another.
#[derive(Debug)]
pub struct Scratch {
    /// For a row's bytes as they are stored.
    pub fetch: Budget,
    /// For what they are decoded into on the way to a model's input.
    pub decode: Budget,
}

/// A number of bytes, granted in the order they were asked for so that small rows cannot starve a large one.
#[derive(Debug)]
pub struct Budget {
    capacity: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    used: usize,
    next_ticket: u64,
    serving: u64,
}

impl Budget {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Waits until `bytes` are free. A request for more than the whole budget waits until it is alone.
    pub fn reserve(&self, bytes: usize) -> Reservation<'_> {
        let bytes = bytes.min(self.capacity);
        let mut state = lock(&self.state);
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        let blocked = |state: &mut State| state.serving != ticket || state.used + bytes > self.capacity;
        let mut state = self.changed.wait_while(state, blocked).unwrap_or_else(PoisonError::into_inner);
        state.used += bytes;
        state.serving += 1;
        self.wake(&state);
        Reservation { budget: self, bytes }
    }

    fn wake(&self, state: &State) {
        if state.serving != state.next_ticket {
            self.changed.notify_all();
        }
    }
}

/// Bytes of a [`Budget`], given back when this is dropped.
#[derive(Debug)]
#[must_use = "the bytes are given back when the reservation is dropped"]
pub struct Reservation<'a> {
    budget: &'a Budget,
    bytes: usize,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.budget.state);
        state.used -= self.bytes;
        self.budget.wake(&state);
    }
}
