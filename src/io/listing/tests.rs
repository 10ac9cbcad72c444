use std::os::unix::fs::symlink;
use std::path::Path;

use crate::io::testing::{Contents, Folder, assert_refused};
use crate::io::{Result, Scan, Source};

fn folder_of(names: &[&str]) -> Folder {
    let folder = Folder::new();
    names.iter().for_each(|name| drop(folder.write(name, "x")));
    folder
}

fn photos(folder: &Folder, inputs: &[&str]) -> Result<Scan> {
    Source::Images { inputs: inputs.iter().map(|input| folder.path(input)).collect() }.open()
}

#[track_caller]
fn listed(folder: &Folder, inputs: &[&str]) -> Vec<String> {
    let paths = Contents::of(&photos(folder, inputs).unwrap()).cells("path");
    paths.iter().map(|path| path.strip_prefix(&folder.path("")).unwrap().into()).collect()
}

#[test]
fn a_folder_is_read_recursively_in_the_order_of_its_paths() {
    let sorted = ["B.jpg", "dog-toy/a.jpg", "dog.jpg", "dog/10.jpg", "dog/2.jpg", "dog/pup/1.png"];
    let folder = folder_of(&sorted.iter().copied().rev().collect::<Vec<_>>());
    assert_eq!(listed(&folder, &[""]), sorted);
    assert_eq!(Contents::of(&photos(&folder, &["dog"]).unwrap()).cells("class"), ["dog", "dog", "pup"]);
    assert_eq!(Contents::of(&photos(&folder, &["dog/pup/../2.jpg"]).unwrap()).cells("class"), ["dog"]);
}

#[test]
fn what_is_not_a_photo_is_skipped_and_counted() {
    let others = [".DS_Store", "._a.jpg", ".ipynb_checkpoints/a.jpg", "notes.txt", "LICENSE"];
    let folder = folder_of(&[&others[..], &["a.JPG", "b.HEIC", "c.CR2"]].concat());
    folder.write("download", b"\xff\xd8\xff\xe0\0\x10JFIF\0\x01\x01\0\0\x01\0\x01");
    assert_eq!(listed(&folder, &[""]), ["a.JPG", "b.HEIC", "c.CR2", "download"]);
    assert_eq!(photos(&folder, &[""]).unwrap().skipped_files(), 5);
    assert_eq!(listed(&folder, &["a.JPG", "notes.txt"]), ["a.JPG"]);
    assert_eq!(listed(&folder, &["notes.txt"]), ["notes.txt"]);
}

#[test]
fn a_path_that_exists_is_literal_and_comes_back_unchanged() {
    let odd = "set [1]/a #1 100%20 {é}*.jpg";
    let folder = folder_of(&[odd, "set 1/other.jpg", "set [1]/b[2].jpg", "set [1]/b2.jpg"]);
    assert_eq!(listed(&folder, &[odd]), [odd]);
    assert_eq!(listed(&folder, &["set [1]/b[2].jpg"]), ["set [1]/b[2].jpg"]);
    assert_eq!(listed(&folder, &["set [1]"]).len(), 3);
    assert_eq!(listed(&folder, &["set [1]/a*"]), [odd]);
}

#[test]
fn globs_match_as_in_a_shell() {
    let folder = folder_of(&["a.jpg", "b.png", "x/c.jpg", "x/y/d.jpg", "z/e.jpg", ".cache/f.jpg", "x/.g.jpg"]);
    assert_eq!(listed(&folder, &["*.jpg"]), ["a.jpg"]);
    assert_eq!(listed(&folder, &["?.{jpg,png}"]), ["a.jpg", "b.png"]);
    assert_eq!(listed(&folder, &["*/*.jpg"]), ["x/c.jpg", "z/e.jpg"]);
    assert_eq!(listed(&folder, &["**/*.jpg"]), ["a.jpg", "x/c.jpg", "x/y/d.jpg", "z/e.jpg"]);
    assert_eq!(listed(&folder, &["[xy]"]), ["x/c.jpg", "x/y/d.jpg"]);
    assert_eq!(listed(&folder, &[".c*/*"]), [".cache/f.jpg"]);
    assert_eq!(listed(&folder, &["z", "*.png"]), ["z/e.jpg", "b.png"]);
}

#[test]
fn an_input_with_nothing_to_read_is_named() {
    let folder = folder_of(&["docs/notes.txt", "a.jpg", "paths.csv"]);
    assert_refused(photos(&folder, &["docs"]), &["/docs: found no photos"]);
    assert_refused(photos(&folder, &["a.jpg", "dosc"]), &["/dosc: No such file"]);
    assert_refused(photos(&folder, &["a.jpg", "*.png"]), &["/*.png", "matches no photos"]);
    assert_refused(photos(&folder, &["a[.jpg"]), &["no such file", "not a valid pattern"]);
    assert_refused(photos(&folder, &["paths.csv"]), &["--image-column"]);
    assert_refused(
        Source::Images { inputs: vec!["ftp://host/train".into()] }.open(),
        &["ftp:// URLs are not supported"],
    );
}

#[test]
fn a_named_pipe_is_never_opened() {
    let folder = folder_of(&["a.jpg"]);
    assert!(std::process::Command::new("mkfifo").arg(folder.path("pipe")).status().unwrap().success());
    assert_eq!(listed(&folder, &[""]), ["a.jpg"]);
    assert_refused(photos(&folder, &["pipe"]), &["a pipe or device"]);
}

#[test]
fn links_are_followed_but_not_in_circles() {
    let folder = folder_of(&["store/a.jpg", "set/b.jpg"]);
    symlink("../store", folder.path("set/linked")).unwrap();
    symlink(".", folder.path("set/loop")).unwrap();
    symlink("gone", folder.path("set/broken.jpg")).unwrap();
    assert_eq!(listed(&folder, &["set"]), ["set/b.jpg", "set/broken.jpg", "set/linked/a.jpg"]);
}

#[test]
fn keys_survive_a_move_and_new_photos() {
    let keys = |folder: &Folder, inputs: &[&str]| Contents::of(&photos(folder, inputs).unwrap()).keys;
    let before = keys(&folder_of(&["set/cat/1.jpg", "set/dog/1.jpg"]), &["set"]);
    let moved = folder_of(&["new/ant/1.jpg", "new/cat/1.jpg", "new/dog/1.jpg"]);
    assert_ne!(before[0], before[1]);
    assert_eq!(keys(&moved, &["new"])[1..], before);
    assert_eq!(keys(&moved, &["new/cat/1.jpg", "new/dog"]), before);
}

#[test]
fn the_list_is_fixed_when_the_input_is_opened() {
    let folder = folder_of(&["a.jpg", "b.jpg"]);
    let scan = photos(&folder, &[""]).unwrap();
    folder.write("c.jpg", "x");
    assert_eq!(scan.batches(1).map(|batch| batch.unwrap().num_rows()).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn an_input_is_recognised_by_any_path_to_it() {
    let folder = folder_of(&["set/dog/a.jpg", "set/labels.csv", "set/out/b.txt"]);
    symlink("set/dog/a.jpg", folder.path("link.csv")).unwrap();
    let scan = photos(&folder, &["set"]).unwrap();
    let reads = |name| scan.reads(Path::new(&folder.path(name)));
    assert!(["set/", "set/dog/", "set/out/../dog/a.jpg", "link.csv"].into_iter().all(reads));
    assert!(!["set/labels.csv", "set/out/", "absent"].into_iter().any(reads));
}
