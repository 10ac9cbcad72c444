//! Decoding and resizing, against Pillow.

use forebay_models::{Fidelity, Preprocessor};

use crate::fixtures::{CLASSIFIERS, checkpoint, entries, path, photos};

/// Pillow's filter weights have more bits than ours, so a few values in a thousand round otherwise.
fn assert_close(ours: &[u8], pillows: &[u8], name: &str) {
    assert_eq!(ours.len(), pillows.len(), "{name}");
    let differences = || ours.iter().zip(pillows).map(|(ours, pillows)| ours.abs_diff(*pillows));
    let (count, largest) = (differences().filter(|&levels| levels > 0).count(), differences().max().unwrap());
    assert!(count < ours.len() / 50 && largest <= 2, "{name}: {count} values differ, by up to {largest}");
}

#[test]
fn photos_are_resized_and_cropped_as_each_models_own_library_does() {
    for name in CLASSIFIERS {
        let files = checkpoint(name);
        let preprocessor = Preprocessor::from_files(&files).unwrap();
        let prepare = |photo: &Vec<u8>| preprocessor.prepare(photo, Fidelity::Exact).unwrap().rgb;
        let ours: Vec<u8> = photos().iter().flat_map(prepare).collect();
        let expected = image::open(files.folder().join("pixels.png")).unwrap().into_rgb8();
        assert_eq!(preprocessor.size().1, expected.width() as usize);
        assert_close(&ours, &expected, name);
    }
}

#[test]
fn every_way_of_saving_a_picture_gives_the_upright_picture_on_white() {
    let preprocessor = Preprocessor::from_files(&checkpoint("resnet-basic")).unwrap();
    for file in entries(&path("images")).into_iter().filter(|entry| entry.is_file()) {
        let name = file.file_name().unwrap().to_str().unwrap();
        let ours = preprocessor.prepare(&std::fs::read(&file).unwrap(), Fidelity::Exact).expect(name);
        let expected = image::open(path(&format!("images/expected/{name}.png"))).unwrap().into_rgb8();
        assert_close(&ours.rgb, &expected, name);
    }
}
