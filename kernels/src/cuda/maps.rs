//! Images in, and pooling. Images cross the bus as bytes, and become numbers on the device.

use super::buffer::{Count, Maps, Matrix, Scratch};
use super::queue::{Queue, values};
use crate::{ImageSpec, Result};

/// Shapes `out` for `count` images, and fills the first of them from `images`.
pub(super) fn load(
    queue: &mut Queue,
    scratch: &mut Scratch,
    (images, count): (&[&[u8]], usize),
    spec: &ImageSpec,
    out: &mut Maps,
) -> Result<()> {
    let image_len = spec.height * spec.width * 3;
    assert!(images.iter().all(|image| image.len() == image_len), "each image has the model's size");
    queue.shape_maps(out, Count::of_images(count), [spec.height, spec.width, 3])?;
    queue.reserve(&mut scratch.bytes, out.len())?;
    queue.upload(&mut scratch.bytes, images)?;
    let kernel = queue.kernel("normalise", image_len);
    let (parts, [scale, shift]) = (out.len() / kernel.vector, [spec.scale, spec.shift]);
    let values = values![&scratch.bytes, &out.data, parts, scale[0], scale[1], scale[2], shift[0], shift[1], shift[2]];
    queue.launch(kernel, parts, values)
}

pub(super) fn max_pool(queue: &mut Queue, x: &Maps, out: &mut Maps) -> Result<()> {
    let [images, height, width, channels] = x.shape();
    queue.shape_maps(out, x.images, [height.div_ceil(2), width.div_ceil(2), channels])?;
    queue.launch_over("max_pool", out.len(), channels, values![&x.data, &out.data, images, height, width, channels])
}

pub(super) fn mean_pool(queue: &mut Queue, x: &Maps, out: &mut Matrix) -> Result<()> {
    let [images, height, width, channels] = x.shape();
    queue.shape_matrix(out, x.images, channels)?;
    let values = values![&x.data, &out.data, images, height * width, channels];
    queue.launch_over("mean_pool", images * channels, channels, values)
}
