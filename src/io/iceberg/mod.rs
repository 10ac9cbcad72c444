//! Iceberg tables, on the iceberg crate.
//!
//! ```text
//! IcebergTable ─catalog─▶ metadata ─filter─▶ the files that may match ─read─▶ rows
//! rows ─sorted as the layout asks─▶ data files ─▶ snapshot ─catalog─▶ one atomic commit
//! ```
//!
//! Within this module errors are the crate's. [`failed`] names the table as they leave it.

mod avro;
mod catalog;
mod columns;
mod data_file;
mod field;
mod files;
mod filter;
mod layout;
mod options;
mod parts;
mod read;
mod records;
mod snapshot;
mod storage;
mod write;

use std::fmt::Display;

use iceberg::{Error, ErrorKind};
use tokio::runtime::{Builder, Runtime};

pub use self::field::IcebergField;
pub(crate) use self::options::parse_address;
pub use self::options::{IcebergTable, IcebergWrite};
pub(crate) use self::read::IcebergScan;
pub(crate) use self::write::{Destination, Writer};

/// For talking to a catalog.
fn runtime() -> iceberg::Result<Runtime> {
    Ok(Builder::new_multi_thread().worker_threads(1).enable_all().build()?)
}

fn invalid(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::DataInvalid, reason)
}

fn failed(table: impl Display) -> impl Fn(Error) -> super::Error {
    move |error| super::Error::invalid(table.to_string(), explain(&error))
}

/// An error and its causes, without the crate's kinds and without what an outer message already says.
fn explain(error: &Error) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source()) {
        let message = cause.downcast_ref::<Error>().map_or_else(|| cause.to_string(), |own| own.message().into());
        if !text.contains(&message) {
            text = if text.is_empty() { message } else { format!("{text}: {message}") };
        }
    }
    text
}
