//! Everything that goes to standard error: a bar on a terminal or plain lines in a log, and the last words.

mod wording;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use forebay::io::printable;
use forebay::{Error, Observer, Progress, Stats};
use indicatif::{ProgressBar, ProgressStyle};

use self::wording::Line;

/// A log gets its first line this long into a phase, so a quick job writes only its summary.
const FIRST_LOG_LINE: Duration = Duration::from_secs(2);
const LOG_EVERY: Duration = Duration::from_secs(15);

pub struct Reporter {
    on_terminal: bool,
    state: Mutex<State>,
}

struct State {
    /// What is going on. A change of it starts a new bar.
    phase: String,
    bar: ProgressBar,
    next_log_line: Instant,
    pace: wording::Pace,
    journal: Option<PathBuf>,
    /// A download that a stopped job left behind may still report.
    ended: bool,
}

impl Default for Reporter {
    fn default() -> Self {
        let state = State {
            phase: String::new(),
            bar: ProgressBar::hidden(),
            next_log_line: Instant::now(),
            pace: wording::Pace::default(),
            journal: None,
            ended: false,
        };
        let on_terminal = io::stderr().is_terminal() && !ProgressBar::no_length().is_hidden();
        Self { on_terminal, state: Mutex::new(state) }
    }
}

impl Reporter {
    /// What a run tells its progress to, for this to show.
    pub(super) fn observer(self: &Arc<Self>) -> Observer {
        let reporter = Arc::clone(self);
        Arc::new(move |progress| reporter.show(progress))
    }

    pub fn show(&self, progress: Progress<'_>) {
        let mut state = self.lock();
        let line = match progress {
            _ if state.ended => return,
            Progress::Note(note) => return state.bar.suspend(|| say(note)),
            Progress::Published(artifact) => {
                state.bar.finish_and_clear();
                return say(&format!("Published {}.", artifact.address));
            }
            Progress::Step(name) => {
                state.bar.finish_and_clear();
                (state.phase, state.pace, state.journal) = Default::default();
                return say(&format!("Running the step {name}."));
            }
            Progress::Checking => Line::waiting("Checking the input"),
            Progress::Loading => Line::waiting("Loading the model"),
            Progress::Fitting => Line::waiting("Fitting"),
            Progress::Downloading(download) => Line::download(download),
            Progress::Running { stats, total, journal } => {
                state.journal.get_or_insert_with(|| journal.into());
                Line::rows(stats, total, &mut state.pace)
            }
            // The output may be about to appear on this terminal.
            _ => return state.bar.finish_and_clear(),
        };
        if state.phase != line.phase {
            state.bar.finish_and_clear();
            state.bar = if self.on_terminal { bar(&line) } else { ProgressBar::hidden() };
            state.next_log_line = Instant::now() + FIRST_LOG_LINE;
            state.phase.clone_from(&line.phase);
        }
        if self.on_terminal {
            state.bar.set_position(line.done);
            state.bar.set_message(line.detail);
        } else if Instant::now() >= state.next_log_line {
            state.next_log_line = Instant::now() + LOG_EVERY;
            say(&format!("{}: {}", line.phase, line.detail));
        }
    }

    /// Takes the bar away for good.
    pub fn clear(&self) {
        let mut state = self.lock();
        state.ended = true;
        state.bar.finish_and_clear();
    }

    pub(super) fn finished(&self, stats: &Stats, output: Option<&str>) {
        self.clear();
        say(&wording::summary(stats, output));
    }

    pub(super) fn stopped(&self, error: &Error) {
        self.clear();
        say(&if matches!(error, Error::Cancelled) { "Stopped.".into() } else { format!("error: {error}") });
        if let Some(journal) = self.lock().journal.as_ref().filter(|journal| journal.exists()) {
            say(&format!("Finished rows are kept in {}; the same command resumes the job.", journal.display()));
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn bar(line: &Line) -> ProgressBar {
    let template = if line.total.is_some() { "{prefix} {bar:20} {wide_msg}" } else { "{spinner} {prefix} {wide_msg}" };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = line.total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_prefix(line.phase.clone());
    if line.detail.is_empty() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

/// Messages quote file names and cells, whose control characters must not reach the terminal.
fn say(message: &str) {
    let text = printable(message) + "\n";
    // A job does not fail because its log has been closed.
    let _ = io::stderr().write_all(text.as_bytes());
}
