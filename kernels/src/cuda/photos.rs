//! JPEG files decoded on the device, then resized, cropped, turned and normalised by one kernel.

use super::buffer::{Maps, Scratch};
use super::device::Decode;
use super::queue::{Queue, values};
use crate::{ImageSpec, Jpeg, Result};

/// Each decoded photo starts on a multiple of this.
const ALIGNMENT: usize = 256;

/// Fills the last images of `out`, which has its shape already.
pub(super) fn load(
    queue: &mut Queue,
    scratch: &mut Scratch,
    jpegs: &[&Jpeg],
    spec: &ImageSpec,
    out: &Maps,
) -> Result<()> {
    let (mut decodes, mut records, mut bytes) = (Vec::new(), Vec::<u32>::new(), 0);
    for jpeg in jpegs {
        let &&Jpeg { ref file, width, height, window, filter, transposed, mirrored } = jpeg;
        decodes.push(Decode { file, width, height, out: bytes as u64 });
        // The `Photo` of photos.cu.
        records.extend([bytes / ALIGNMENT, width, height, filter as usize].map(|word| word as u32));
        records.extend([transposed, mirrored[0], mirrored[1]].map(u32::from));
        records.extend(window.map(f32::to_bits));
        bytes += (3 * width * height).next_multiple_of(ALIGNMENT);
    }
    // Batches differ in size, and freeing a buffer to grow it stalls the whole GPU.
    queue.reserve(&mut scratch.decoded, bytes.next_power_of_two())?;
    queue.decode(&mut decodes, &scratch.decoded)?;
    queue.upload_words(&mut scratch.settings, &records)?;

    let (pixels, [scale, shift]) = (spec.height * spec.width, [spec.scale, spec.shift]);
    let first = out.data.at((out.images.real - jpegs.len()) * pixels * 3 * queue.element.bytes());
    #[rustfmt::skip]
    let values = values![
        &scratch.decoded, &scratch.settings, first, jpegs.len(), spec.height, spec.width,
        scale[0], scale[1], scale[2], shift[0], shift[1], shift[2],
    ];
    queue.launch(queue.kernel("resize", 8), jpegs.len() * pixels, values)?;
    // The number of JPEGs changes from batch to batch, so this launch stays out of the network's graph.
    queue.flush()
}
