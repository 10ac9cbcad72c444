//! From the bytes of an image file to the pixels that a model was trained on.
//!
//! The format is told by content. The picture is turned upright, flattened on white, and resized and
//! cropped as the model's own files state, with Pillow's antialiasing. Only the region that survives
//! the crop is resized. A file that cannot give its whole picture is a [`BadRow`].

mod decode;
mod geometry;
mod jpeg;
mod offload;
mod recipe;
mod resize;
#[cfg(test)]
mod tests;

use std::panic::catch_unwind;

use forebay_kernels::{ImageSpec, Resampling};
use image::{DynamicImage, RgbImage};

use self::geometry::{Centring, Geometry, Resize, Size};
pub use self::offload::{Offload, Offloaded, Photo};
use crate::{BadRow, ModelFiles, Result};

/// The most pixels that one image may have. The largest phone cameras make 200 million.
const MAX_PIXELS: u64 = 250_000_000;
/// The most pixels along one side. It bounds the buffers of the resize.
const MAX_SIDE: u32 = 100_000;

/// How closely [`Preprocessor::prepare`] follows the reference implementation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fidelity {
    /// Every pixel is decoded.
    Exact,
    /// A large JPEG is decoded at reduced scale, never below twice the size that the model needs.
    Fast,
}

/// A model's input before normalization.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pixels {
    /// Height × width × 3 bytes.
    pub rgb: Vec<u8>,
}

/// One model's way of turning an image file into [`Pixels`].
#[derive(Clone, Debug)]
pub struct Preprocessor {
    geometry: Geometry,
    scale: [f32; 3],
    shift: [f32; 3],
}

impl Preprocessor {
    /// Reads timm's `pretrained_cfg` in `config.json`, or else transformers' `preprocessor_config.json`.
    pub fn from_files(files: &ModelFiles) -> Result<Self> {
        recipe::read(files)
    }

    /// Gives the middle square of each picture, for people to look at.
    pub fn thumbnails(side: u32) -> Self {
        let (resize, crop) = (Resize::ShortSide(side), Size::square(side));
        let geometry = Geometry { resize, crop, centring: Centring::Floor, filter: Resampling::Bicubic };
        Self { geometry, scale: [1.0; 3], shift: [0.0; 3] }
    }

    /// The height and width of every result.
    pub fn size(&self) -> (usize, usize) {
        (self.geometry.crop.height as usize, self.geometry.crop.width as usize)
    }

    pub(crate) fn spec(&self) -> ImageSpec {
        let (height, width) = self.size();
        ImageSpec { height, width, scale: self.scale, shift: self.shift }
    }

    /// About the most memory that [`prepare`](Self::prepare) takes for this file, in bytes. It reads
    /// only the header, and is 0 for a file that `prepare` refuses before decoding.
    pub fn working_bytes(&self, encoded: &[u8], fidelity: Fidelity) -> usize {
        catch_unwind(|| decode::working_bytes(encoded, &self.geometry, fidelity).unwrap_or(0)).unwrap_or(0)
    }

    /// Decodes, resizes and crops one image file.
    pub fn prepare(&self, encoded: &[u8], fidelity: Fidelity) -> Result<Pixels, BadRow> {
        Ok(resize::resize(&decode_guarded(encoded, &self.geometry, fidelity)?, &self.geometry))
    }
}

/// Every pixel of an image file, upright and flattened on white.
pub fn upright(encoded: &[u8]) -> Result<RgbImage, BadRow> {
    let size = Size::square(1);
    let whole =
        Geometry { resize: Resize::To(size), crop: size, centring: Centring::Floor, filter: Resampling::Bilinear };
    let picture = decode_guarded(encoded, &whole, Fidelity::Exact)?;
    let mut image = DynamicImage::from(picture.rgb);
    image.apply_orientation(picture.orientation);
    Ok(image.into_rgb8())
}

/// A damaged file that trips a decoder's assertion must cost one row, not the job.
fn decode_guarded(encoded: &[u8], geometry: &Geometry, fidelity: Fidelity) -> Result<decode::Picture, BadRow> {
    catch_unwind(|| decode::decode(encoded, geometry, fidelity))
        .unwrap_or_else(|_| Err(BadRow("the image is damaged".into())))
}
