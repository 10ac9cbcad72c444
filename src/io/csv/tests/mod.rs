mod layouts;
mod rows;
mod samples;
mod types;

use crate::io::testing::{Contents, Folder, open_with};
use crate::io::{CsvOptions, Result};

fn read_with(content: impl AsRef<[u8]>, options: CsvOptions) -> Result<Contents> {
    let folder = Folder::new();
    Ok(Contents::of(&open_with(&[&folder.write("t.csv", content)], options)?))
}

fn read(content: impl AsRef<[u8]>) -> Result<Contents> {
    read_with(content, CsvOptions::default())
}

#[track_caller]
fn lines(content: impl AsRef<[u8]>) -> Vec<String> {
    read(content).unwrap().lines()
}

#[track_caller]
fn lines_with(content: impl AsRef<[u8]>, options: CsvOptions) -> Vec<String> {
    read_with(content, options).unwrap().lines()
}
