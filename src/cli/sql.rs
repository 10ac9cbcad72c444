//! `forebay sql`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::ArgGroup;
use forebay::{Dataset, Result, Sql};

use super::job::RunFlags;
use super::report::Reporter;
use super::signals::Signals;
use super::table::TableFlags;

/// Query tables and photos with SQL, and run models in the query
#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("any_query").required(true).args(["query", "file"])),
    after_help = "\
FROM takes a 'path, folder, glob or URL', and classify(…), embed(…) or generate(…) over one or over a (subquery).

Examples:
  forebay sql \"SELECT state, year(ts), avg(amount) FROM 'tx/*.csv'
               GROUP BY ALL\"
  forebay sql \"SELECT label, count(*) FROM classify('photos/') GROUP BY 1\" \\
      -o counts.csv
  forebay sql \"FROM generate('reviews.csv', prompt => 'Summarise: {text}')
               WHERE stars = 1 LIMIT 10\"
  forebay sql \"DESCRIBE 'tx/*.csv'\""
)]
pub(super) struct Arguments {
    /// One SELECT, or DESCRIBE before one
    #[arg(value_name = "QUERY")]
    query: Option<String>,
    /// Read the query from a file
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Show the query's plan, and do not run it
    #[arg(long, conflicts_with_all = ["output", "stats"])]
    explain: bool,
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    table: TableFlags,
}

impl Arguments {
    pub(super) fn run(self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let from_file = self.file.as_deref().map(Sql::read_query).transpose()?;
        let (format, csv) = self.table.options();
        let query = Sql::new(from_file.or(self.query).unwrap_or_default());
        let dataset = Dataset::sql(Sql { format, csv, options: self.run.engine.model_options(), ..query });
        if !self.explain {
            return self.run.run(&dataset, reporter, signals);
        }
        let plan = dataset.explain(&self.run.engine.options(reporter, signals)?)?;
        reporter.clear();
        super::print::line(&plan)?;
        Ok(ExitCode::SUCCESS)
    }
}
