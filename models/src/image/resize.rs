//! Resampling a picture's window to the model's size. The result is turned upright afterwards, when
//! it is small.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use forebay_kernels::Resampling;
use image::{DynamicImage, RgbImage};

use super::Pixels;
use super::decode::Picture;
use super::geometry::{Geometry, Size, Span, Window, swaps_axes};

/// How many pixels of the result the widest filter, Lanczos, reaches on each side.
const FILTER_REACH: f64 = 3.0;

pub(super) fn resize(picture: &Picture, geometry: &Geometry) -> Pixels {
    let Picture { ref rgb, window, orientation } = *picture;
    let size = geometry.crop.turned(orientation);
    // Each pass rounds and clamps to a byte, so their order shows at sharp edges. Pillow goes across
    // the upright picture first; `resample` goes down the stored one first.
    let result = if swaps_axes(orientation) {
        resample(rgb, window, size, geometry.filter)
    } else {
        let Window { x, y } = window;
        let reach = FILTER_REACH * f64::max(y.length / f64::from(size.height), 1.0);
        let top = f64::max(y.start - reach, 0.0).floor();
        let rows = f64::min(y.start + y.length + reach, rgb.height().into()).ceil() - top;
        let band = Window { x, y: Span { start: top, length: rows } };
        let narrow = resample(rgb, band, Size { height: rows as u32, ..size }, geometry.filter);
        let x = Span { start: 0.0, length: size.width.into() };
        resample(&narrow, Window { x, y: Span { start: y.start - top, ..y } }, size, geometry.filter)
    };
    let mut upright = DynamicImage::from(result);
    upright.apply_orientation(orientation);
    Pixels { rgb: upright.into_bytes() }
}

/// An axis whose span is whole pixels, as many as `size` asks for, is copied.
fn resample(source: &RgbImage, Window { x, y }: Window, size: Size, filter: Resampling) -> RgbImage {
    let filter = match filter {
        Resampling::Bilinear => FilterType::Bilinear,
        Resampling::Bicubic => FilterType::CatmullRom,
        Resampling::Lanczos => FilterType::Lanczos3,
    };
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
    let mut result = RgbImage::new(size.width, size.height);
    let source = TypedImageRef::<U8x3>::from_buffer(source.width(), source.height(), source);
    let target = TypedImage::<U8x3>::from_buffer(size.width, size.height, &mut result);
    let (source, mut target) = source.ok().zip(target.ok()).expect("an RgbImage holds its pixels");
    Resizer::new()
        .resize_typed(&source, &mut target, &options.crop(x.start, y.start, x.length, y.length))
        .expect("the window lies inside the picture");
    result
}
