//! JPEG files: what their markers say, and their pixels.
//!
//! [`Header::read`] needs no decoder. It is what rejects a truncated file, which decoders accept and
//! fill with grey, and what finds the EXIF orientation, which they ignore.

use image::RgbImage;
use image::metadata::Orientation;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, JpegScale};

use super::Fidelity;
use super::decode::{Picture, check_size, damaged, truncated};
use super::geometry::{Geometry, Size};
use crate::BadRow;

/// Source pixels that a reduced decode keeps for each pixel of the result, along each axis. With two,
/// the model's own filter still does the last of the antialiasing.
const OVERSAMPLING: f64 = 2.0;

const END_OF_IMAGE: u8 = 0xD9;
const APP1: u8 = 0xE1;

/// What a whole JPEG file says about its picture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Header {
    /// As stored, before the picture is turned upright.
    pub(super) size: Size,
    pub(super) orientation: Orientation,
    coding: Coding,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Coding {
    Sequential,
    /// The decoder holds every coefficient until the last scan.
    Progressive,
    /// Has no blocks, so it cannot be decoded at reduced scale.
    Lossless,
}

impl Header {
    /// Walks every segment up to the end marker. What follows that, such as a phone's video clip, is ignored.
    pub(super) fn read(file: &[u8]) -> Result<Self, BadRow> {
        let (mut frame, mut orientation) = (None, None);
        let mut rest = file;
        loop {
            let (marker, after) = next_marker(rest).ok_or_else(truncated)?;
            if marker == END_OF_IMAGE {
                let (size, coding) = frame.ok_or_else(|| damaged("it has no frame"))?;
                return Ok(Self { size, orientation: orientation.unwrap_or(Orientation::NoTransforms), coding });
            }
            let length = after.first_chunk().map(|&bytes| u16::from_be_bytes(bytes)).ok_or_else(truncated)?;
            let (segment, after) = after.split_at_checked(length.into()).ok_or_else(truncated)?;
            match (marker, segment) {
                (0xC0..=0xC3 | 0xC9..=0xCB, &[_, _, _bits, h0, h1, w0, w1, ..]) if frame.is_none() => {
                    let [height, width] = [[h0, h1], [w0, w1]].map(|bytes| u16::from_be_bytes(bytes).into());
                    let coding = match marker & 3 {
                        2 => Coding::Progressive,
                        3 => Coding::Lossless,
                        _ => Coding::Sequential,
                    };
                    frame = Some((check_size(Size { width, height })?, coding));
                }
                (APP1, [_, _, b'E', b'x', b'i', b'f', 0, 0, exif @ ..]) => {
                    orientation = orientation.or_else(|| Orientation::from_exif_chunk(exif));
                }
                _ => {}
            }
            rest = after;
        }
    }

    /// The reduced scale to decode at, if any.
    fn scale(&self, geometry: &Geometry, fidelity: Fidelity) -> Option<JpegScale> {
        let window = geometry.window(self.size, self.orientation);
        let crop = geometry.crop.turned(self.orientation);
        let shrink = f64::min(window.x.length / f64::from(crop.width), window.y.length / f64::from(crop.height));
        [JpegScale::Eighth, JpegScale::Quarter, JpegScale::Half]
            .into_iter()
            .find(|scale| shrink >= OVERSAMPLING * scale.denominator() as f64)
            .filter(|_| fidelity == Fidelity::Fast && self.coding != Coding::Lossless)
    }

    /// The most that [`decode`] allocates.
    pub(super) fn working_bytes(&self, geometry: &Geometry, fidelity: Fidelity) -> usize {
        let pixels = self.size.width as usize * self.size.height as usize;
        let coefficients = if self.coding == Coding::Sequential { 0 } else { 6 * pixels };
        // A reduced decode holds the three planes as well as the pixels.
        coefficients + self.scale(geometry, fidelity).map_or(3 * pixels, |by| 6 * pixels / by.denominator().pow(2))
    }
}

/// The next marker that has a segment or ends the image, and the bytes after it. Skips coded data.
pub(super) fn next_marker(bytes: &[u8]) -> Option<(u8, &[u8])> {
    memchr::memchr_iter(0xFF, bytes).find_map(|at| match *bytes.get(at + 1)? {
        marker @ (0xC0..=0xCF | 0xD9..=0xFE) => Some((marker, &bytes[at + 2..])),
        _ => None,
    })
}

pub(super) fn decode(file: &[u8], geometry: &Geometry, fidelity: Fidelity) -> Result<Picture, BadRow> {
    let header @ Header { size, orientation, .. } = Header::read(file)?;
    let scale = header.scale(geometry, fidelity);
    let divisor = scale.map_or(1, |scale| scale.denominator() as u32);

    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(size.width as usize)
        .set_max_height(size.height as usize)
        .jpeg_set_out_colorspace(ColorSpace::RGB)
        .jpeg_set_scale(scale);
    let bytes = JpegDecoder::new_with_options(ZCursor::new(file), options).decode().map_err(damaged)?;
    let rgb = RgbImage::from_raw(size.width.div_ceil(divisor), size.height.div_ceil(divisor), bytes)
        .ok_or_else(|| damaged("it holds fewer pixels than its header states"))?;
    Ok(Picture { rgb, window: geometry.window(size, orientation).reduced(divisor), orientation })
}
