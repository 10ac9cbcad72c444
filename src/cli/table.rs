//! The flags for reading a table.

use forebay::{ColumnType, CsvOptions, Format, Source};

use super::values;

#[derive(clap::Args)]
#[group(id = "table_flags")]
#[command(next_help_heading = "Reading tables (each is worked out from the files if left out)")]
pub(super) struct TableFlags {
    /// csv, parquet, jsonl, arrow or xlsx
    #[arg(long)]
    format: Option<Format>,
    /// The character between cells, or tab
    #[arg(long, value_name = "CHAR", value_parser = values::delimiter)]
    delimiter: Option<char>,
    /// The decimal mark: . or ,
    #[arg(long, value_name = "CHAR")]
    decimal: Option<char>,
    /// The encoding of a file that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The first row holds the column names
    #[arg(long, conflicts_with = "no_header")]
    header: bool,
    /// The first row is data
    #[arg(long)]
    no_header: bool,
    /// Names for the columns, in place of the header's
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    names: Vec<String>,
    /// Lines to pass over at the top of each file
    #[arg(long, value_name = "N")]
    skip_rows: Option<usize>,
    /// Types for some columns: text, int, float, bool, date or timestamp
    #[arg(long, value_name = "A=text,B=int", value_delimiter = ',', value_parser = values::column_type)]
    column_types: Vec<(String, ColumnType)>,
    /// A strftime pattern for dates, such as '%d.%m.%y %H:%M'
    #[arg(long, value_name = "PATTERN")]
    date_format: Option<String>,
    /// 01/02/2024 is 1 February
    #[arg(long, conflicts_with = "month_first")]
    day_first: bool,
    /// 01/02/2024 is January 2
    #[arg(long)]
    month_first: bool,
    /// Cells that mean "missing" in every column
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
    null_values: Vec<String>,
    /// Add the column path, with the file that each row came from
    #[arg(long)]
    include_paths: bool,
    /// The sheet to read from a workbook [default: the first]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
}

impl TableFlags {
    pub(super) fn source(self, inputs: Vec<String>) -> Source {
        let (format, csv) = self.options();
        Source::Table { inputs, format, csv }
    }

    /// Photos, unless a column of a table was named.
    pub(super) fn photos_unless(self, is_table: bool, inputs: Vec<String>) -> Source {
        if is_table { self.source(inputs) } else { Source::Images { inputs } }
    }

    pub(super) fn options(self) -> (Option<Format>, CsvOptions) {
        let either = |yes: bool, no: bool| (yes || no).then_some(yes);
        let csv = CsvOptions {
            delimiter: self.delimiter,
            decimal: self.decimal,
            encoding: self.encoding,
            header: either(self.header, self.no_header),
            names: self.names,
            skip_rows: self.skip_rows.unwrap_or(0),
            column_types: self.column_types,
            date_format: self.date_format,
            day_first: either(self.day_first, self.month_first),
            null_values: self.null_values,
            include_paths: self.include_paths,
            sheet: self.sheet,
            ..CsvOptions::default()
        };
        (self.format, csv)
    }
}
