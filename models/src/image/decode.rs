//! From a file of any supported format to 8-bit RGB. The pixel limit is checked from the header,
//! before the picture is allocated.

use std::fmt::Display;
use std::io::{Cursor, ErrorKind};

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, RgbImage};
use tiff::tags::Tag;

use super::geometry::{Geometry, Size, Window};
use super::{Fidelity, MAX_PIXELS, MAX_SIDE, jpeg};
use crate::BadRow;

/// A decoded picture, as stored.
pub(super) struct Picture {
    pub(super) rgb: RgbImage,
    /// The part of `rgb` that the model sees.
    pub(super) window: Window,
    /// What turns it upright.
    pub(super) orientation: Orientation,
}

pub(super) fn decode(file: &[u8], geometry: &Geometry, fidelity: Fidelity) -> Result<Picture, BadRow> {
    let (mut decoder, size) = match format(file)? {
        ImageFormat::Jpeg => return jpeg::decode(file, geometry, fidelity),
        format => open(file, format)?,
    };
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let rgb = flatten_on_white(DynamicImage::from_decoder(decoder).map_err(explain)?);
    Ok(Picture { rgb, window: geometry.window(size, orientation), orientation })
}

/// The most that decoding and resizing allocate, from the header alone.
pub(super) fn working_bytes(file: &[u8], geometry: &Geometry, fidelity: Fidelity) -> Result<usize, BadRow> {
    let (decoding, size) = match format(file)? {
        ImageFormat::Jpeg => {
            jpeg::Header::read(file).map(|jpeg| (jpeg.working_bytes(geometry, fidelity), jpeg.size))?
        }
        format => {
            // The stored pixels, and either the decoder's own copy of them or their conversion to RGB.
            let (decoder, size) = open(file, format)?;
            let (stored, pixels) = (decoder.total_bytes() as usize, size.width as usize * size.height as usize);
            (stored + stored.max(5 * pixels), size)
        }
    };
    let between_passes = 3 * size.longer_side() as usize * geometry.crop.longer_side() as usize;
    Ok(decoding + between_passes)
}

fn format(file: &[u8]) -> Result<ImageFormat, BadRow> {
    use ImageFormat::*;
    let unreadable = |kind: &str| Err(BadRow(format!("{kind} images cannot be read; convert them to JPEG or PNG")));
    match image::guess_format(file) {
        Ok(Tiff) if is_camera_raw(file) => unreadable("camera RAW"),
        Ok(format @ (Jpeg | Png | WebP | Tiff | Bmp | Gif)) => Ok(format),
        _ if file.is_empty() => Err(BadRow("the file is empty".into())),
        _ if file.get(4..8) == Some(b"ftyp") => unreadable("HEIC, AVIF and CR3"),
        _ => Err(BadRow("the file is not a JPEG, PNG, WebP, TIFF, BMP or GIF image".into())),
    }
}

/// Reads the header and checks the size that it states.
fn open(file: &[u8], format: ImageFormat) -> Result<(impl ImageDecoder, Size), BadRow> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXELS * 8);
    let mut reader = ImageReader::with_format(Cursor::new(file), format);
    reader.limits(limits);
    let decoder = reader.into_decoder().map_err(explain)?;
    let (width, height) = decoder.dimensions();
    Ok((decoder, check_size(Size { width, height })?))
}

fn explain(error: ImageError) -> BadRow {
    match error {
        ImageError::IoError(error) if error.kind() == ErrorKind::UnexpectedEof => truncated(),
        ImageError::Unsupported(error) => BadRow(format!("the image cannot be read: {error}")),
        error => damaged(error),
    }
}

fn flatten_on_white(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let rgba = image.into_rgba8();
    let mut rgb = RgbImage::new(rgba.width(), rgba.height());
    for (flat, &[red, green, blue, alpha]) in rgb.as_chunks_mut().0.iter_mut().zip(rgba.as_chunks().0) {
        *flat = [red, green, blue].map(|value| 255 - ((u16::from(255 - value) * u16::from(alpha) + 127) / 255) as u8);
    }
    rgb
}

/// Most RAW formats are TIFF files whose first picture is only a preview.
fn is_camera_raw(file: &[u8]) -> bool {
    const DNG_VERSION: Tag = Tag::Unknown(50706);
    let is_canon = file.get(8..11) == Some(b"CR\x02");
    is_canon
        || tiff::decoder::Decoder::new(Cursor::new(file)).is_ok_and(|mut tiff| {
            let is_preview = tiff.get_tag_u32(Tag::NewSubfileType).is_ok_and(|flags| flags & 1 == 1);
            is_preview || tiff.get_tag(DNG_VERSION).is_ok()
        })
}

pub(super) fn check_size(size @ Size { width, height }: Size) -> Result<Size, BadRow> {
    match u64::from(width) * u64::from(height) {
        0 => Err(damaged("it has no pixels")),
        1..=MAX_PIXELS if size.longer_side() <= MAX_SIDE => Ok(size),
        _ => {
            let limit = MAX_PIXELS / 1_000_000;
            Err(BadRow(format!(
                "the image has {width} x {height} pixels; the limit is {limit} million, and {MAX_SIDE} a side"
            )))
        }
    }
}

pub(super) fn truncated() -> BadRow {
    BadRow("the image is truncated".into())
}

pub(super) fn damaged(reason: impl Display) -> BadRow {
    BadRow(format!("the image is damaged: {}", reason.to_string().trim()))
}
