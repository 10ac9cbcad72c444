use std::ops::Range;

use proptest::prelude::*;
use tempfile::{TempDir, tempdir};

use super::*;
use crate::engine::testing::seeded;

fn identity(row: u32) -> u128 {
    xxh3_128(&row.to_le_bytes())
}

fn answer(row: u32) -> String {
    format!("answer {row}")
}

fn open_in(folder: &TempDir, fingerprint: &str) -> (Reader, Writer) {
    open(&folder.path().join("journal"), fingerprint, None, folder.path()).unwrap()
}

fn write(writer: &mut Writer, rows: Range<u32>) {
    rows.for_each(|row| writer.append(identity(row), &answer(row)).unwrap());
    writer.save().unwrap();
}

/// The rows that are found, each of which must have its own answer.
fn found(reader: &Reader, rows: impl Iterator<Item = u32>) -> Vec<u32> {
    let is_found = |&row: &u32| {
        reader.get::<String>(identity(row)).unwrap().inspect(|found| assert_eq!(*found, answer(row))).is_some()
    };
    rows.filter(is_found).collect()
}

fn only_segment(folder: &TempDir) -> PathBuf {
    let [segment] = segments(&folder.path().join("journal"), "").unwrap().try_into().unwrap();
    segment
}

#[test]
fn a_long_journal_gives_every_answer_in_any_order_and_no_other() {
    let folder = tempdir().unwrap();
    write(&mut open_in(&folder, "model").1, 0..100_000);
    write(&mut open_in(&folder, "model").1, 90_000..150_000);
    let (reader, _) = open_in(&folder, "model");
    assert!(found(&reader, 0..160_000).into_iter().eq(0..150_000));
    assert_eq!(found(&reader, (0..2000).map(|step| step * 7919 % 150_000)).len(), 2000);
}

#[test]
fn entries_of_another_model_or_version_are_not_reused() {
    let folder = tempdir().unwrap();
    write(&mut open_in(&folder, "model").1, 0..10);
    assert!(found(&open_in(&folder, "other model").0, 0..10).is_empty());

    let mut bytes = fs::read(only_segment(&folder)).unwrap();
    bytes[block::MAGIC.len() - 2] += 1;
    fs::write(only_segment(&folder), bytes).unwrap();
    assert!(found(&open_in(&folder, "model").0, 0..10).is_empty());
}

#[test]
fn two_jobs_write_at_once_and_one_may_remove_the_journal_under_the_other() {
    let folder = tempdir().unwrap();
    let (mut first, mut second) = (open_in(&folder, "model").1, open_in(&folder, "model").1);
    for start in (0..100).step_by(20) {
        write(&mut first, start..start + 10);
        write(&mut second, start + 10..start + 20);
    }
    assert_eq!(found(&open_in(&folder, "model").0, 0..100).len(), 100);

    let (reader, mut third) = open_in(&folder, "model");
    remove(&folder.path().join("journal"), None).unwrap();
    assert!(found(&reader, 0..100).is_empty());
    write(&mut third, 100..110);
    assert_eq!(found(&open_in(&folder, "model").0, 0..110).len(), 10);
}

#[test]
fn removing_a_journal_spares_files_that_are_not_segments() {
    let folder = tempdir().unwrap();
    write(&mut open_in(&folder, "model").1, 0..10);
    let (segment, notes) = (only_segment(&folder), folder.path().join("journal/notes.txt"));
    fs::write(&notes, "mine").unwrap();
    remove(&folder.path().join("journal"), None).unwrap();
    assert!(notes.exists() && !segment.exists());
}

#[test]
fn a_folder_that_has_gone_is_an_error_that_names_it() {
    let folder = tempdir().unwrap();
    let (_, mut writer) = open(&folder.path().join("lost/journal"), "model", None, folder.path()).unwrap();
    writer.append(1, &"answer").unwrap();
    let message = writer.save().unwrap_err().to_string();
    assert!(message.contains("lost/journal: cannot use the journal"), "{message}");
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn damage_loses_the_blocks_from_there_on_and_never_gives_a_wrong_answer(
        at in any::<prop::sample::Index>(),
        damage in prop::option::of(1..=255_u8),
    ) {
        let folder = tempdir().unwrap();
        let mut writer = open_in(&folder, "model").1;
        let ends: Vec<_> = (0..5).map(|block| {
            write(&mut writer, block * 10..block * 10 + 10);
            fs::metadata(only_segment(&folder)).unwrap().len() as usize
        }).collect();

        let mut bytes = fs::read(only_segment(&folder)).unwrap();
        let at = at.index(bytes.len());
        match damage {
            Some(bits) => bytes[at] ^= bits,
            None => bytes.truncate(at),
        }
        fs::write(only_segment(&folder), bytes).unwrap();
        let whole_blocks = ends.iter().filter(|&&end| end <= at).count() as u32;
        prop_assert_eq!(found(&open_in(&folder, "model").0, 0..50), Vec::from_iter(0..whole_blocks * 10));
    }
}
