//! Turns Ctrl-C and a scheduler's SIGTERM into an orderly stop that saves the journal.

use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{process, thread};

use forebay::{Cancel, Error, Result};
use signal_hook::consts::{SIGINT, SIGTERM};

/// A job that is stuck in a write, to a full pipe or a lost mount, is given up on after this long.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Signals {
    exit_code: Arc<OnceLock<u8>>,
}

impl Signals {
    /// From now on, a signal throws the returned switch instead of ending the process.
    pub(super) fn watch(&self) -> Result<Cancel> {
        let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM]).map_err(Error::Thread)?;
        let cancel = Cancel::default();
        let (switch, exit_code) = (cancel.clone(), Arc::clone(&self.exit_code));
        let watcher = move || {
            let Some(signal) = signals.forever().next() else { return };
            let code = *exit_code.get_or_init(|| 128 + signal as u8);
            switch.cancel();
            thread::sleep(PATIENCE);
            process::exit(code.into());
        };
        thread::Builder::new().name("signals".into()).spawn(watcher).map_err(Error::Thread)?;
        Ok(cancel)
    }

    /// 128 + N, once signal N has come.
    pub(super) fn exit_code(&self) -> Option<u8> {
        self.exit_code.get().copied()
    }
}
