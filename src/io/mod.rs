//! Files in, files out.
//!
//! ```text
//! Source ─open─▶ Scan ─table─▶ record batches … ─▶ Writer ─commit─▶ a file, or a folder of parts
//!        list the files,       in input order,     staged under a
//!        settle the schema     bounded in bytes    hidden name
//! ```
//!
//! Everything that can be wrong with an input's layout or types, or with an output's name, is found by
//! `Source::open` and `Output::prepare`, before any work. Memory does not grow with the number of rows or files.

pub(crate) mod artifacts;
mod cells;
mod chunks;
mod csv;
mod error;
mod format;
mod hive;
pub(crate) mod iceberg;
mod images;
mod ipc;
mod jsonl;
mod listing;
mod manifest;
mod numbered;
mod options;
mod output;
mod parallel;
mod parquet;
pub mod photo;
mod provider;
mod prune;
mod shard;
mod sharded;
mod source;
mod stamp;
pub(crate) mod store;
mod table;
#[cfg(test)]
pub(crate) mod testing;
mod unpack;
mod xlsx;

pub use self::iceberg::{IcebergField, IcebergTable, IcebergWrite};
pub use artifacts::{Ancestor, Artifact, Origin, Store};
pub(crate) use cells::{TextReason, TimePattern};
pub use error::{Error, Result};
pub use format::Format;
pub(crate) use images::are_photos;
pub use options::{ColumnType, CsvOptions};
pub(crate) use output::{CellText, Output, OutputFile, Writer, sync_folder};
pub use output::{Compression, WriteOptions, printable};
pub(crate) use parallel::{try_map_in_order, workers};
pub(crate) use provider::TakesPackedText;
pub use sharded::Shard;
pub(crate) use sharded::Share;
pub use source::Source;
pub(crate) use source::{Depth, Scan};
pub(crate) use stamp::stamp;
pub(crate) use unpack::{packed_batch, unpacked};

/// The names of columns that forebay adds for its own use start with this.
pub(crate) const HIDDEN: &str = "__forebay_";

/// A hidden `UInt64` column: a hash of the file's name within the input and of the row's position in that file.
/// It is the same on a rerun and after the input folder has moved.
pub(crate) const KEY: &str = "__forebay_key";

/// A hidden `UInt64` column: the number of the row's partition, which never decreases from one row to the next.
/// Table files give one partition each. Where the column is absent, there is one partition.
pub(crate) const PARTITION: &str = "__forebay_partition";

/// The column of a [`Source::Lines`].
pub(crate) const LINE: &str = "line";

/// A hidden column of text whose cells are whole lines of JSON. A table of only this is written as it is.
pub(crate) const ENCODED: &str = "__forebay_encoded";

/// The key of a column's metadata under which embeddings record their model.
pub(crate) const MODEL_RECORD: &str = "forebay.embedding";

/// Its value where the files of one table disagree.
pub(crate) const MIXED_MODELS: &str = "mixed";

/// The longest name of a file or folder that file systems take.
pub(crate) const NAME_BYTES: usize = 255;

/// The largest photo file that is read.
const MAX_PHOTO_BYTES: u64 = 512 << 20;

/// The longest row, and so the longest cell, in CSV and JSON Lines.
const MAX_ROW_BYTES: usize = 64 << 20;

/// The most columns in a CSV file, and the most keys in the objects of a JSON Lines file.
const MAX_COLUMNS: usize = 20_000;
