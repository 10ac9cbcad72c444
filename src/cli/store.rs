//! `forebay store`, and how artifacts are put in words.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use forebay::{Artifact, Result, Store};
use indicatif::HumanCount;
use serde_json::json;

use super::print::show;

/// List the artifacts in the store, show one and its lineage, or remove old versions
#[derive(clap::Args)]
#[command(after_help = "\
The store is the folder that FOREBAY_STORE names, or else .forebay-store in the working folder.

Examples:
  forebay run pipeline.toml
  forebay store list
  forebay store show store://datasets/shop/counts --json")]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// The latest version of each artifact
    #[command(after_help = "Example:\n  forebay store list shop")]
    List {
        /// Only this project's
        project: Option<String>,
    },
    /// One version's columns, step, timing and lineage, and the other versions
    #[command(after_help = "Example:\n  forebay run pipeline.toml\n  forebay store show shop/counts@1")]
    Show {
        /// An address, PROJECT/NAME or NAME, with @VERSION unless you mean the latest
        name: String,
    },
    /// Remove old versions, except those that a remaining one was made from
    #[command(after_help = "Example:\n  forebay store prune shop --keep 3 --dry-run")]
    Prune {
        /// Only this project's
        project: Option<String>,
        /// How many of each artifact's newest versions stay
        #[arg(long, value_name = "N")]
        keep: NonZeroUsize,
        /// Only list what would be removed
        #[arg(long)]
        dry_run: bool,
    },
}

impl Arguments {
    pub(super) fn run(self) -> Result<ExitCode> {
        let store = Store::from_env()?;
        match self.command {
            Command::List { project } => {
                let artifacts = store.list(project.as_deref())?;
                let none = format!("No artifacts in {}.", store.root().display());
                show(self.json, &artifacts, || if artifacts.is_empty() { none } else { listing(&artifacts) })?;
            }
            Command::Prune { project, keep, dry_run } => {
                let removed = store.prune(project.as_deref(), keep, dry_run)?;
                show(self.json, &removed, || match (removed.is_empty(), dry_run) {
                    (true, _) => "Nothing to remove.".into(),
                    (_, true) => format!("Would remove:\n{}", listing(&removed)),
                    (_, false) => format!("Removed:\n{}", listing(&removed)),
                })?;
            }
            Command::Show { name } => {
                let artifact = store.find(&name)?;
                let (lineage, versions) = (store.lineage(&artifact)?, store.versions(&artifact)?);
                let mut all = json!(artifact);
                (all["lineage"], all["versions"]) = (json!(lineage), versions.iter().map(|it| &*it.address).collect());
                show(self.json, &all, || {
                    let columns = artifact.columns.iter().map(|(name, kind)| vec![name.clone(), kind.clone()]);
                    let lineage = lineage.iter().map(|input| {
                        let step = input.step.as_ref().map(|step| format!("from the step {step}")).unwrap_or_default();
                        vec!["  ".repeat(input.depth - 1) + &input.name, step]
                    });
                    let parts =
                        [("Columns", grid(columns)), ("Lineage", grid(lineage)), ("Versions", listing(&versions))];
                    let parts = parts.into_iter().filter(|(_, text)| !text.is_empty());
                    parts.fold(facts(&artifact), |all, (title, text)| {
                        format!("{all}\n\n{title}\n  {}", text.replace('\n', "\n  "))
                    })
                })?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn facts(artifact: &Artifact) -> String {
    let params = Vec::from_iter(artifact.origin.params.iter().map(|(name, value)| format!("{name} = {value}")));
    let facts = [
        ("Address", artifact.address.clone()),
        ("Path", artifact.path.clone()),
        ("Size", rows(artifact)),
        ("Step", artifact.origin.step.clone().unwrap_or_default()),
        ("Params", params.join(", ")),
        ("Started", artifact.started.clone()),
        ("Took", format!("{:.2} s", artifact.seconds)),
    ];
    grid(facts.into_iter().filter(|(_, fact)| !fact.is_empty()).map(|(name, fact)| vec![name.into(), fact]))
}

fn listing(artifacts: &[Artifact]) -> String {
    grid(artifacts.iter().map(|it| {
        let step = it.origin.step.as_ref().map(|step| format!("from the step {step}")).unwrap_or_default();
        vec![it.address.clone(), rows(it), it.started.clone(), format!("{:.2} s", it.seconds), step]
    }))
}

pub(super) fn rows(artifact: &Artifact) -> String {
    let rows = artifact.rows.map(|rows| format!("{} row{}", HumanCount(rows), if rows == 1 { "" } else { "s" }));
    match artifact.origin.failed_rows {
        0 => rows.unwrap_or_default(),
        failed => format!("{}, {} failed", rows.unwrap_or_default(), HumanCount(failed)),
    }
}

/// Lines of cells, in columns.
pub(super) fn grid(lines: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).add_rows(lines);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if table.is_empty() { String::new() } else { table.trim_fmt() }
}
