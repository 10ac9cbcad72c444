//! Resampling a picture's window to the model's size. The result is turned upright afterwards, when
//! it is small.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::{DynamicImage, RgbImage};

use super::Pixels;
use super::decode::Picture;
use super::geometry::{Filter, Geometry, Size, Window};

pub(super) fn resize(picture: &Picture, geometry: &Geometry) -> Pixels {
    let Window { x, y } = picture.window;
    let Size { width, height } = geometry.crop.turned(picture.orientation);
    let filter = match geometry.filter {
        Filter::Bilinear => FilterType::Bilinear,
        Filter::Bicubic => FilterType::CatmullRom,
        Filter::Lanczos => FilterType::Lanczos3,
    };
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
    let mut result = RgbImage::new(width, height);
    {
        let source = TypedImageRef::<U8x3>::from_buffer(picture.rgb.width(), picture.rgb.height(), &picture.rgb);
        let target = TypedImage::<U8x3>::from_buffer(width, height, &mut result);
        let (source, mut target) = source.ok().zip(target.ok()).expect("an RgbImage holds its pixels");
        Resizer::new()
            .resize_typed(&source, &mut target, &options.crop(x.start, y.start, x.length, y.length))
            .expect("the window lies inside the picture");
    }
    let mut upright = DynamicImage::from(result);
    upright.apply_orientation(picture.orientation);
    Pixels { rgb: upright.into_bytes() }
}
