//! Which part of a picture a model sees. No pixels here, so any decoder can use it.
//!
//! The reference implementations resize the whole picture to a whole number of pixels and then crop.
//! Resampling one fractional [`Window`] of the source gives the same pixels for less work.

use forebay_kernels::Resampling;
use image::metadata::Orientation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Size {
    pub(super) width: u32,
    pub(super) height: u32,
}

impl Size {
    pub(super) fn square(side: u32) -> Self {
        Self { width: side, height: side }
    }

    pub(super) fn longer_side(self) -> u32 {
        self.width.max(self.height)
    }

    /// The size after `orientation` is applied, or undone.
    pub(super) fn turned(self, orientation: Orientation) -> Self {
        if swaps_axes(orientation) { Self { width: self.height, height: self.width } } else { self }
    }
}

/// The size that the whole picture takes before the crop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Resize {
    /// Keeps the aspect ratio.
    ShortSide(u32),
    To(Size),
}

/// Where a centred crop starts when the margin is odd.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Centring {
    /// As in transformers.
    Floor,
    /// As in torchvision, which timm uses.
    HalfToEven,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Geometry {
    pub(super) resize: Resize,
    /// Never larger than the resized picture.
    pub(super) crop: Size,
    pub(super) centring: Centring,
    pub(super) filter: Resampling,
}

/// A stretch of one axis, in source pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Span {
    pub(super) start: f64,
    pub(super) length: f64,
}

/// A region of a picture as it is stored, before it is turned upright.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Window {
    pub(super) x: Span,
    pub(super) y: Span,
}

impl Window {
    /// The same region of the picture decoded at `1 / divisor` of its size.
    pub(super) fn reduced(self, divisor: u32) -> Self {
        let reduce =
            |span: Span| Span { start: span.start / f64::from(divisor), length: span.length / f64::from(divisor) };
        Self { x: reduce(self.x), y: reduce(self.y) }
    }
}

impl Geometry {
    /// The region of a stored picture that becomes the crop, once resampled and turned upright.
    pub(super) fn window(&self, stored: Size, orientation: Orientation) -> Window {
        use Orientation::*;
        let upright = stored.turned(orientation);
        let (width, height) = self.resized(upright);
        let across_is_mirrored = matches!(orientation, FlipHorizontal | Rotate180 | Rotate90 | Rotate270FlipH);
        let down_is_mirrored = matches!(orientation, FlipVertical | Rotate180 | Rotate270 | Rotate270FlipH);
        let across = self.span(upright.width, width, self.crop.width, across_is_mirrored);
        let down = self.span(upright.height, height, self.crop.height, down_is_mirrored);
        if swaps_axes(orientation) { Window { x: down, y: across } } else { Window { x: across, y: down } }
    }

    /// The width and height of the whole upright picture after the resize.
    fn resized(&self, upright: Size) -> (u64, u64) {
        match self.resize {
            Resize::To(size) => (size.width.into(), size.height.into()),
            Resize::ShortSide(side) => {
                let short = u64::from(upright.width.min(upright.height));
                let scale = |length: u32| u64::from(length) * u64::from(side) / short;
                (scale(upright.width), scale(upright.height))
            }
        }
    }

    fn span(&self, source: u32, resized: u64, crop: u32, mirrored: bool) -> Span {
        let margin = (resized - u64::from(crop)) as f64;
        let before = match self.centring {
            Centring::Floor => (margin / 2.0).floor(),
            Centring::HalfToEven => (margin / 2.0).round_ties_even(),
        };
        let before = if mirrored { margin - before } else { before };
        let to_source = |position: f64| position * f64::from(source) / resized as f64;
        let start = to_source(before);
        Span { start, length: to_source(before + f64::from(crop)) - start }
    }
}

pub(super) fn swaps_axes(orientation: Orientation) -> bool {
    use Orientation::*;
    matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH)
}
