//! Runs a dataset into a report.

use std::cell::RefCell;
use std::io::Write;

use super::job::Job;
use super::lower::Wants;
use super::plan::Plan;
use super::{Dataset, RunOptions};
use crate::io::artifacts::{Address, Kind};
use crate::io::{self, OutputFile};
use crate::report::{Report, ReportOptions, Tally};
use crate::{Error, Result};

impl Dataset {
    /// Runs the job, and makes an HTML page of its labels or text.
    pub fn report(&self, what: &ReportOptions, options: &RunOptions) -> Result<Report> {
        self.run_report(None, what, options)
    }

    /// The same, and saves the page as `target`, whole or not at all.
    pub fn write_report(&self, target: &str, what: &ReportOptions, options: &RunOptions) -> Result<Report> {
        if let Some(address) = Address::parse_as(target, Kind::Report)? {
            return Ok(self.publish_with(&address, None, options, |page| self.write_report(page, what, options))?.0);
        }
        if ![".html", ".htm"].iter().any(|extension| target.to_ascii_lowercase().ends_with(extension)) {
            return Err(Error::Invalid(format!("{target}: a report is a web page. End its name in .html.")));
        }
        self.run_report(Some(target), what, options)
    }

    fn run_report(&self, target: Option<&str>, what: &ReportOptions, options: &RunOptions) -> Result<Report> {
        let (tally, mut report) = (RefCell::new(None), None);
        let plan = Plan::ending(self, options, Wants::default(), |frame| {
            let frame = frame.visible()?;
            let empty = Tally::new(frame.schema(), what)?;
            let frame = frame.retain(|column| empty.reads(column));
            tally.replace(Some(empty));
            frame
        })?;
        let create = |target| OutputFile::create(target, options.overwrite, &|path| plan.reads(path));
        let file = target.map(create).transpose()?;
        let finish = |tally: Tally| {
            let html = &report.insert(tally.finish(&options.cancel)?).html;
            let Some((mut file, target)) = file.zip(target) else { return Ok(()) };
            file.write_all(html.as_bytes()).map_err(|cause| io::Error::Write { path: target.into(), cause })?;
            Ok(file.commit()?)
        };
        Job::start(plan, None, options)?.drain(tally.into_inner().expect("the plan has an end"), Tally::add, finish)?;
        Ok(report.expect("the job has finished"))
    }
}
