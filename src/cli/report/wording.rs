//! A job's figures, in words.

use std::collections::VecDeque;
use std::time::Duration;

use forebay::{Download, Stats};
use indicatif::{DecimalBytes, HumanCount, HumanDuration};

/// The state of a job, for a bar or a line in a log.
pub(super) struct Line {
    pub(super) phase: String,
    pub(super) done: u64,
    pub(super) total: Option<u64>,
    pub(super) detail: String,
}

impl Line {
    pub(super) fn waiting(phase: &str) -> Self {
        Self { phase: phase.into(), done: 0, total: None, detail: String::new() }
    }

    pub(super) fn download(Download { file, done, total }: &Download) -> Self {
        let detail = format!("{} of {}", DecimalBytes(*done), DecimalBytes(*total));
        Self { phase: format!("Downloading {file}"), done: *done, total: Some(*total), detail }
    }

    pub(super) fn rows(stats: &Stats, total: Option<u64>, pace: &mut Pace) -> Self {
        let mut parts = vec![match total {
            Some(total) => format!("{} of {}", HumanCount(stats.rows), count(total, "row")),
            None => count(stats.rows, "row"),
        }];
        if let Some(rate) = pace.update(stats.seconds, stats.rows.saturating_sub(stats.reused_rows)) {
            parts.push(rows_per_second(rate));
            let left = total.map(|total| Duration::from_secs_f64(total.saturating_sub(stats.rows) as f64 / rate));
            parts.extend(left.map(|left| format!("{} left", HumanDuration(left))));
        }
        for (rows, what) in [(stats.failed_rows, "failed"), (stats.reused_rows, "reused")] {
            parts.extend((rows > 0).then(|| format!("{} {what}", HumanCount(rows))));
        }
        parts.extend(stats.slowest_stage().filter(|_| stats.rows > 0).map(|(stage, _)| format!("slowest: {stage}")));
        Self { phase: "Running".into(), done: stats.rows, total, detail: parts.join(", ") }
    }
}

/// The rate at which rows were computed over the last minute. Reused rows would flatter it, so they are left out.
#[derive(Default)]
pub(super) struct Pace(VecDeque<(f64, u64)>);

impl Pace {
    fn update(&mut self, seconds: f64, computed: u64) -> Option<f64> {
        self.0.push_back((seconds, computed));
        while self.0.front().is_some_and(|(then, _)| seconds - then > 60.0) {
            self.0.pop_front();
        }
        let (then, before) = self.0.front()?;
        (computed > *before && seconds > *then).then(|| (computed - before) as f64 / (seconds - then))
    }
}

pub(super) fn summary(stats: &Stats, output: Option<&str>) -> String {
    let mut first = format!("Finished {} in {}", count(stats.rows, "row"), duration(stats.seconds));
    if stats.rows > stats.reused_rows {
        first += &format!(" ({})", rows_per_second((stats.rows - stats.reused_rows) as f64 / stats.seconds));
    }
    if let (Some(device), Some(precision)) = (&stats.device, &stats.precision) {
        first += &format!(" on {device} at {precision}");
    }
    first += ".";
    if let Some((stage, busy)) = stats.slowest_stage() {
        first += &format!(" Slowest stage: {stage}, {:.0}% busy.", busy * 100.0);
    }

    let mut lines = vec![first];
    if stats.reused_rows > 0 {
        lines.push(format!("Reused {} from the journal.", count(stats.reused_rows, "row")));
    }
    if stats.skipped_files > 0 {
        lines.push(format!("Skipped {} (hidden, or of another kind).", count(stats.skipped_files, "file")));
    }
    if stats.cut_off_rows > 0 && stats.stages.iter().any(|stage| stage.name == "embed") {
        lines.push(format!("Cut {} to the model's length limit.", count(stats.cut_off_rows, "text")));
    } else if stats.cut_off_rows > 0 {
        lines.push(format!(
            "{} cut off at --max-tokens or by the model's context.",
            count(stats.cut_off_rows, "answer")
        ));
    }
    if let Some(reason) = &stats.first_failure {
        let flag = if output.is_some() { " with --overwrite" } else { "" };
        lines.push(format!("{} failed, starting with {reason}", count(stats.failed_rows, "row")));
        lines.push(match stats.appended {
            true => "The error column has each reason. The same command would append every row again.".into(),
            false => format!("The error column has each reason. The same command{flag} retries only those rows."),
        });
    }
    lines.extend(output.map(|output| format!("Wrote {} to {output}.", count(stats.written_rows, "row"))));
    lines.join("\n")
}

fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

fn rows_per_second(rate: f64) -> String {
    match rate {
        ..1.0 => format!("{rate:.2} rows/s"),
        ..100.0 => format!("{rate:.1} rows/s"),
        _ => format!("{} rows/s", HumanCount(rate.round() as u64)),
    }
}

fn duration(seconds: f64) -> String {
    let whole = seconds as u64;
    match whole {
        0 => format!("{seconds:.2} s"),
        1..60 => format!("{seconds:.1} s"),
        60..3600 => format!("{} min {} s", whole / 60, whole % 60),
        _ => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_of_a_resumed_job_comes_from_its_computed_rows() {
        let (mut pace, mut stats) = (Pace::default(), Stats::default());
        Line::rows(&stats, Some(10_000), &mut pace);
        (stats.seconds, stats.rows, stats.reused_rows) = (10.0, 8200, 8100);
        let line = Line::rows(&stats, Some(10_000), &mut pace);
        assert_eq!(line.detail, "8,200 of 10,000 rows, 10.0 rows/s, 3 minutes left, 8,100 reused");
    }
}
