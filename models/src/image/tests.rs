//! Geometry, refusals and damaged files. `tests/suite/images.rs` compares pixels with Pillow's.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tiff::encoder::{TiffEncoder, colortype};
use tiff::tags::Tag;

use super::decode::Picture;
use super::geometry::{Centring, Resize, Size};
use super::*;

const FORMATS: [ImageFormat; 6] =
    [ImageFormat::Jpeg, ImageFormat::Png, ImageFormat::WebP, ImageFormat::Tiff, ImageFormat::Bmp, ImageFormat::Gif];

fn load(config: Value, processor: Value) -> Result<Preprocessor> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    std::fs::write(folder.path().join("preprocessor_config.json"), processor.to_string()).unwrap();
    Preprocessor::from_files(&ModelFiles::locate(folder.path().to_str().unwrap(), &|_| ())?)
}

fn small() -> Preprocessor {
    load(json!({"model_type": "resnet"}), json!({"size": 16})).unwrap()
}

/// Smooth, and unlike itself under every turn and flip.
fn picture(width: u32, height: u32) -> RgbImage {
    let wave = |x: u32, y: u32| 128.0 + 90.0 * (9.0 * x as f32 / width as f32 + 5.0 * y as f32 / height as f32).sin();
    RgbImage::from_fn(width, height, |x, y| Rgb([(x * 255 / width) as u8, (y * 255 / height) as u8, wave(x, y) as u8]))
}

fn encode(image: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn reason(file: &[u8]) -> String {
    small().prepare(file, Fidelity::Exact).unwrap_err().0
}

fn largest_difference(a: &Pixels, b: &Pixels) -> u8 {
    assert_eq!(a.rgb.len(), b.rgb.len());
    a.rgb.iter().zip(&b.rgb).map(|(a, b)| a.abs_diff(*b)).max().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn turning_after_the_resize_equals_turning_before_it(
        (width, height) in (1u32..60, 1u32..60),
        crop in (1u32..12, 1u32..12),
        (margin, keeps_aspect, floors) in (0u32..5, any::<bool>(), any::<bool>()),
        exif in 1u8..=8,
    ) {
        let crop = Size { width: crop.0, height: crop.1 };
        let side = crop.width.max(crop.height) + margin;
        let geometry = Geometry {
            resize: if keeps_aspect { Resize::ShortSide(side) } else { Resize::To(Size::square(side)) },
            crop,
            centring: if floors { Centring::Floor } else { Centring::HalfToEven },
            filter: Resampling::Bilinear,
        };
        let resized = |rgb: RgbImage, orientation| {
            let window = geometry.window(Size { width: rgb.width(), height: rgb.height() }, orientation);
            resize::resize(&Picture { rgb, window, orientation }, &geometry)
        };
        let orientation = Orientation::from_exif(exif).unwrap();
        let mut upright = DynamicImage::from(picture(width, height));
        upright.apply_orientation(orientation);
        let expected = resized(upright.into_rgb8(), Orientation::NoTransforms);
        // Mirrored weights may round otherwise.
        prop_assert!(largest_difference(&resized(picture(width, height), orientation), &expected) <= 1);
    }

    #[test]
    fn a_file_with_wrong_bytes_gives_pixels_or_a_reason(
        format in 0..FORMATS.len(),
        changes in prop::collection::vec((any::<prop::sample::Index>(), 0u8..32), 1..4),
    ) {
        let mut file = encode(&picture(24, 20), FORMATS[format]);
        for (place, byte) in changes {
            *place.get_mut(&mut file) = byte;
        }
        match small().prepare(&file, Fidelity::Fast) {
            Ok(pixels) => prop_assert_eq!(pixels.rgb.len(), 16 * 16 * 3),
            Err(BadRow(reason)) => prop_assert!(reason.contains("image"), "{reason}"),
        }
    }
}

#[test]
fn a_truncated_file_of_any_format_is_a_bad_row() {
    for format in FORMATS {
        let file = encode(&picture(64, 48), format);
        assert!(small().prepare(&file, Fidelity::Exact).is_ok());
        for tenths in 1..10 {
            let reason = reason(&file[..file.len() * tenths / 10]);
            assert!(reason.contains("truncated") || reason.contains("damaged"), "{format:?}: {reason}");
        }
    }
}

#[test]
fn a_jpeg_is_whole_only_with_its_own_end_marker() {
    let mut file = Vec::new();
    let mut encoder = JpegEncoder::new(&mut file);
    encoder.set_exif_metadata(encode(&picture(8, 8), ImageFormat::Jpeg)).unwrap();
    encoder.encode_image(&picture(64, 48)).unwrap();
    // The end marker of the thumbnail in the EXIF block must not count.
    for length in 3..file.len() {
        assert_eq!(jpeg::Header::read(&file[..length]), Err(decode::truncated()), "{length}");
    }
    let zero_filled = [&file[..file.len() - 100], &[0; 100]].concat();
    assert_eq!(reason(&zero_filled), "the image is truncated");
    let with_trailer = [&file[..], b"\xFF\xE1 a video clip"].concat();
    assert_eq!(small().prepare(&with_trailer, Fidelity::Exact), small().prepare(&file, Fidelity::Exact));
}

#[test]
fn a_file_that_is_no_readable_image_says_what_it_is() {
    assert_eq!(reason(b""), "the file is empty");
    assert!(reason(b"<html>404</html>").contains("not a JPEG"));
    assert!(reason(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic").starts_with("HEIC"));
    for tag in [Tag::NewSubfileType, Tag::Unknown(50706)] {
        let mut raw = Cursor::new(Vec::new());
        let mut tiff = TiffEncoder::new(&mut raw).unwrap();
        let mut preview = tiff.new_image::<colortype::RGB8>(8, 8).unwrap();
        preview.encoder().write_tag(tag, 1u32).unwrap();
        preview.write_data(&picture(8, 8)).unwrap();
        assert!(reason(raw.get_ref()).starts_with("camera RAW"));
    }
}

#[test]
fn the_pixel_limit_is_checked_from_the_header() {
    let mut jpeg = encode(&picture(8, 8), ImageFormat::Jpeg);
    let frame = jpeg.windows(2).position(|marker| marker == [0xFF, 0xC0]).unwrap();
    jpeg[frame + 5..frame + 9].fill(0xEA);
    let mut gif = encode(&picture(8, 8), ImageFormat::Gif);
    gif[6..10].fill(0xEA);
    for file in [jpeg, gif] {
        assert_eq!(reason(&file), "the image has 60138 x 60138 pixels; the limit is 250 million, and 100000 a side");
        assert_eq!(small().working_bytes(&file, Fidelity::Exact), 0);
    }
    assert!(reason(&encode(&picture(1, MAX_SIDE + 1), ImageFormat::Png)).contains("the limit is"));
}

#[test]
fn the_memory_estimate_covers_the_decoded_picture() {
    for format in FORMATS {
        let file = encode(&picture(200, 150), format);
        for fidelity in [Fidelity::Exact, Fidelity::Fast] {
            let decoded = decode::decode(&file, &small().geometry, fidelity).unwrap().rgb.len();
            assert!((decoded..5 * decoded).contains(&small().working_bytes(&file, fidelity)), "{format:?}");
        }
    }
}

#[test]
fn a_sliver_of_a_picture_is_not_enlarged_whole() {
    let file = encode(&RgbImage::from_pixel(1, MAX_SIDE, Rgb([9, 90, 200])), ImageFormat::Png);
    assert_eq!(small().prepare(&file, Fidelity::Exact).unwrap().rgb, [9, 90, 200].repeat(16 * 16));
}

#[test]
fn only_fast_decoding_reduces_a_jpeg_and_it_changes_little() {
    for (width, height, divisor) in [(90, 61, 1), (101, 75, 2), (149, 203, 4), (403, 301, 8)] {
        let file = encode(&picture(width, height), ImageFormat::Jpeg);
        let [exact, fast] = [Fidelity::Exact, Fidelity::Fast].map(|fidelity| small().prepare(&file, fidelity).unwrap());
        let decoded_width = |fidelity| jpeg::decode(&file, &small().geometry, fidelity).unwrap().rgb.width();
        assert_eq!([Fidelity::Exact, Fidelity::Fast].map(decoded_width), [width, width.div_ceil(divisor)]);
        assert!(largest_difference(&exact, &fast) <= 4, "{width} x {height}");
    }
}

#[test]
fn old_and_new_processor_files_mean_the_same() {
    let old = json!({"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "image_std": 0.25});
    let new = json!({
        "image_processor_type": "ConvNextImageProcessorFast", "size": {"shortest_edge": 224}, "crop_pct": 0.875,
        "resample": 3, "do_center_crop": null, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.25, 0.25, 0.25],
    });
    for processor in [old, new] {
        let preprocessor = load(json!({}), processor).unwrap();
        assert_eq!((preprocessor.geometry.resize, preprocessor.size()), (Resize::ShortSide(256), (224, 224)));
        assert_eq!((preprocessor.scale, preprocessor.shift), ([4.0 / 255.0; 3], [-2.0; 3]));
    }
}

#[test]
fn an_unsupported_setting_is_refused_by_name() {
    let vit = |processor| (json!({"model_type": "vit"}), processor);
    let timm = |settings| (json!({"pretrained_cfg": settings}), json!({}));
    for ((config, processor), name) in [
        (vit(json!({"image_processor_type": "DonutImageProcessor"})), "DonutImageProcessor"),
        (vit(json!({"do_resize": false})), "do_resize"),
        (vit(json!({"do_pad": true})), "do_pad"),
        (vit(json!({"resample": 0})), "resample"),
        (vit(json!({"size": {"longest_edge": 224}})), "longest_edge"),
        (vit(json!({"size": {"shortest_edge": 224}})), "do_center_crop"),
        (vit(json!({"size": 100, "do_center_crop": true})), "crop_size"),
        (vit(json!({"size": 0})), "size"),
        (timm(json!({"crop_mode": "border"})), "border"),
        (timm(json!({"crop_pct": 1.15})), "crop_pct"),
        (timm(json!({"interpolation": "random"})), "random"),
        (timm(json!({"input_size": [1, 28, 28]})), "channels"),
    ] {
        let error = load(config, processor).unwrap_err();
        assert!(matches!(&error, crate::Error::Unsupported { what, .. } if what.contains(name)), "{error}");
    }
}
