//! The flags for writing a table.

use forebay::{Compression, Format, Shard, WriteOptions};

use super::values;

const OUTPUT: &str = "Output";

#[derive(clap::Args)]
#[group(id = "write_flags")]
pub(super) struct WriteFlags {
    /// csv, parquet, jsonl, arrow or xlsx, for a folder of parts or a pipe [default: that of OUT's extension]
    #[arg(long, value_name = "FORMAT", help_heading = OUTPUT)]
    output_format: Option<Format>,
    /// Put the rows in subfolders of OUT that are named for their values in these columns, as in state=Texas
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = OUTPUT)]
    partition_by: Vec<String>,
    /// For Parquet: none, snappy, gzip, brotli or zstd [default: snappy]
    #[arg(long, value_name = "CODEC", help_heading = OUTPUT)]
    compression: Option<Compression>,
    /// For Parquet: the rows in each row group [default: about 16 MiB of them, and at most 131072]
    #[arg(long, value_name = "N", value_parser = values::at_least_one, help_heading = OUTPUT)]
    row_group_size: Option<usize>,
    /// Do only shard I of N, counted from zero, into a folder that all N write: one task of a Slurm array
    #[arg(long, value_name = "I/N", requires = "output", help_heading = OUTPUT)]
    shard: Option<Shard>,
}

impl WriteFlags {
    pub(super) fn options(&self) -> WriteOptions {
        let Self { output_format: format, compression, row_group_size, shard, .. } = *self;
        let partition_by = self.partition_by.clone();
        WriteOptions { format, partition_by, compression, row_group_size, shard, ..WriteOptions::default() }
    }
}
