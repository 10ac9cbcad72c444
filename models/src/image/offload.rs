//! Sharing the decoding of photos between the CPU and the GPUs' JPEG decoders.
//!
//! A JPEG is left to a GPU while fewer than a set number wait for one, and the CPU decodes the rest, so whichever is
//! faster does more. The host still walks each file's markers: that refuses a truncated file and finds its orientation.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use forebay_kernels::Jpeg;
use image::metadata::Orientation::*;

use super::geometry::{Window, swaps_axes};
use super::jpeg::{Header, next_marker};
use super::{Pixels, Preprocessor};

/// The sides that the hardware decoder is given. The CPU decodes a larger photo at reduced scale.
const SIDES: std::ops::RangeInclusive<u32> = 32..=4096;
/// After this many batches in a row have failed, the fault is not in the files, and the CPU takes every photo.
const MAX_FAILURES: usize = 4;

/// One input of an image model.
pub enum Photo {
    /// Decoded, resized and cropped.
    Pixels(Pixels),
    /// Left for a GPU to decode.
    Jpeg(Offloaded),
}

impl Photo {
    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Pixels(pixels) => pixels.rgb.capacity(),
            Self::Jpeg(offloaded) => offloaded.jpeg.file.capacity(),
        }
    }
}

/// A JPEG file that holds one of an [`Offload`]'s places until it is dropped.
pub struct Offloaded {
    pub(crate) jpeg: Jpeg,
    failures: Arc<AtomicUsize>,
}

impl Offloaded {
    /// Notes whether its batch could be decoded.
    pub(crate) fn report(&self, decoded: bool) {
        if decoded { self.failures.store(0, Relaxed) } else { _ = self.failures.fetch_add(1, Relaxed) }
    }
}

/// The places for JPEG files that wait for a GPU.
pub struct Offload {
    places: usize,
    /// Each waiting file holds a reference, so this counts them too.
    failures: Arc<AtomicUsize>,
}

impl Offload {
    /// With no places, the CPU decodes every photo.
    pub fn new(places: usize) -> Self {
        Self { places, failures: Arc::default() }
    }

    /// The photo for a GPU to decode, if there is a place for it and it is of a kind that the decoder takes.
    pub fn take(&self, preprocessor: &Preprocessor, encoded: &[u8]) -> Option<Photo> {
        if Arc::strong_count(&self.failures) > self.places || self.failures.load(Relaxed) >= MAX_FAILURES {
            return None;
        }
        let failures = self.failures.clone();
        Some(Photo::Jpeg(Offloaded { jpeg: preprocessor.for_device(encoded)?, failures }))
    }
}

impl Preprocessor {
    pub(crate) fn for_device(&self, file: &[u8]) -> Option<Jpeg> {
        let Header { size, orientation, .. } = is_plain(file).then(|| Header::read(file).ok())??;
        if !SIDES.contains(&size.width) || !SIDES.contains(&size.height) {
            return None;
        }
        let Window { x, y } = self.geometry.window(size, orientation);
        Some(Jpeg {
            file: file.into(),
            width: size.width as usize,
            height: size.height as usize,
            window: [x.start, y.start, x.length, y.length].map(|edge| edge as f32),
            filter: self.geometry.filter,
            transposed: swaps_axes(orientation),
            mirrored: [
                matches!(orientation, FlipHorizontal | Rotate180 | Rotate270 | Rotate270FlipH),
                matches!(orientation, FlipVertical | Rotate180 | Rotate90 | Rotate270FlipH),
            ],
        })
    }
}

/// Whether this is what cameras write: 8-bit baseline YCbCr at 4:4:4, 4:2:2 or 4:2:0, in one scan.
fn is_plain(file: &[u8]) -> bool {
    const BASELINE_FRAME: u8 = 0xC0;
    const SCAN: u8 = 0xDA;
    const ADOBE: u8 = 0xEE;
    let (mut rest, mut plain_frame) = (file.strip_prefix(b"\xFF\xD8").unwrap_or_default(), false);
    while let Some((marker, after @ &[high, low, ..])) = next_marker(rest) {
        let Some((segment, after)) = after.split_at_checked(u16::from_be_bytes([high, low]).into()) else { break };
        match (marker, segment.get(2..).unwrap_or_default()) {
            (BASELINE_FRAME, [8, _, _, _, _, 3, 1, 0x11 | 0x21 | 0x22, _, 2, 0x11, _, 3, 0x11, _]) => {
                plain_frame = true
            }
            (ADOBE, [.., transform]) if *transform != 1 => break,
            (SCAN, components) => return plain_frame && components.first() == Some(&3),
            _ => {}
        }
        rest = after;
    }
    false
}

#[cfg(test)]
mod tests {
    use candle_core::{DType, Device, Tensor};
    use forebay_kernels::{Backend, Precision, Resampling};
    use forebay_shim::{SMALL, Shim};

    use super::*;
    use crate::Fidelity;
    use crate::image::geometry::{Centring, Geometry, Resize, Size};

    #[test]
    fn the_resize_kernel_gives_the_cpus_pixels_for_every_orientation_and_filter() {
        let Some(gpu) = Shim::new() else { return };
        let (mut backend, crop) = (gpu.backend(Precision::F32, SMALL), Size { width: 21, height: 16 });
        let zeros = backend.pack_table(&Tensor::zeros((21 * 16, 3), DType::F32, &Device::Cpu).unwrap()).unwrap();
        let read = |n| std::fs::read(format!("{}/tests/images/orientation-{n}.jpg", env!("CARGO_MANIFEST_DIR")));
        let files = Vec::from_iter((1..=8).map(|number| read(number).unwrap()));
        for (filter, side) in [
            (Resampling::Bilinear, 24),
            (Resampling::Bicubic, 23),
            (Resampling::Lanczos, 25),
            (Resampling::Bicubic, 90),
        ] {
            let geometry = Geometry { resize: Resize::ShortSide(side), crop, centring: Centring::Floor, filter };
            let preprocessor = Preprocessor { geometry, scale: [1.0; 3], shift: [0.0; 3] };
            let jpegs = Vec::from_iter(files.iter().map(|file| preprocessor.for_device(file).unwrap()));
            let (mut maps, mut rows) = Default::default();
            backend.load_photos(&[], &Vec::from_iter(&jpegs), &preprocessor.spec(), &mut maps).unwrap();
            backend.patch_tokens(&maps, &zeros, &mut rows).unwrap();
            for (found, file) in backend.read(&rows).unwrap().chunks(21 * 16 * 3).zip(&files) {
                let expected = preprocessor.prepare(file, Fidelity::Exact).unwrap().rgb;
                let error: f32 =
                    found.iter().zip(expected).map(|(found, level)| (found - f32::from(level)).abs()).sum();
                // The CPU rounds and clamps to a byte after each of its two passes.
                assert!(error / found.len() as f32 <= 0.5, "{filter:?} to {side}: {error}");
            }
        }
    }
}
