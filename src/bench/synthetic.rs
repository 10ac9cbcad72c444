//! Seeded input for a benchmark that is given none.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use image::codecs::jpeg::JpegEncoder;
use image::{Rgb, RgbImage};
use xxhash_rust::xxh3::xxh3_64;

/// The photos that differ. The rest are links to these.
const DISTINCT_PHOTOS: usize = 32;
/// The tokens that the prompts of the transactions example share, and the mean of the rest.
const SHARED_WORDS: usize = 257;
const OWN_WORDS: usize = 33;

fn random(key: [usize; 3]) -> u64 {
    xxh3_64(key.map(|word| (word as u64).to_le_bytes()).as_flattened())
}

/// Fills `folder` with JPEG files of ImageNet's usual size, 500 × 375, and with enough grain to be about as large.
pub(super) fn photos(folder: &Path, count: usize) -> io::Result<()> {
    fs::create_dir(folder)?;
    let path = |number: usize| folder.join(format!("{number:08}.jpg"));
    for number in 0..count {
        if number >= DISTINCT_PHOTOS {
            fs::hard_link(path(number % DISTINCT_PHOTOS), path(number))?;
            continue;
        }
        let picture = RgbImage::from_fn(500, 375, |x, y| {
            let (x, y) = (x as usize, y as usize);
            let (patch, grain) = (random([number, x / 45, y / 35]).to_le_bytes(), random([!number, x, y]) % 40);
            Rgb([0, 1, 2].map(|channel| patch[channel] / 4 * 3 + grain as u8))
        });
        let mut file = Vec::new();
        JpegEncoder::new_with_quality(&mut file, 90).encode_image(&picture).map_err(io::Error::other)?;
        fs::write(path(number), file)?;
    }
    Ok(())
}

/// Words of one letter, each of which is one token in any tokenizer.
fn words(row: usize, count: usize) -> String {
    let letters = (0..count).map(|word| char::from(b'a' + (random([row, word, 0]) % 26) as u8));
    Vec::from_iter(letters.map(String::from)).join(" ")
}

/// Writes a CSV file with the column `text`, whose rows have `length(row)` words.
fn write_texts(path: &Path, rows: usize, length: impl Fn(usize) -> usize) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(file, "text")?;
    (0..rows).try_for_each(|row| writeln!(file, "{}", words(row, length(row))))?;
    file.flush()
}

/// Writes rows of one length, and returns a prompt over them.
pub(super) fn prompts(path: &Path, rows: usize) -> io::Result<String> {
    write_texts(path, rows, |_| OWN_WORDS)?;
    Ok(format!("{} {{text}}", words(usize::MAX, SHARED_WORDS)))
}

/// Writes many short texts and some long ones, as reviews and messages are.
pub(super) fn texts(path: &Path, rows: usize) -> io::Result<()> {
    write_texts(path, rows, |row| {
        let share = (random([row, 0, 1]) % 1001) as f64 / 1000.0;
        4 + (246.0 * share.powi(3)) as usize
    })
}
