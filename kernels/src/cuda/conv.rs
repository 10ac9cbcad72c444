//! Convolutions, with channels last and with their bias, residual and ReLU fused.
//!
//! | Layer | Runs as |
//! | --- | --- |
//! | 1 × 1 with stride 1 | One cuBLASLt product, since the maps are a matrix already |
//! | Others in bf16, with channels in multiples of 8 | One cuDNN graph |
//! | The rest: RGB input, f32, and whatever cuDNN declines | A kernel that unfolds the windows, then one product |

use candle_core::Tensor;

use super::buffer::{Buffer, Maps, Scratch};
use super::device::{Call, Convolution, Element, Finish, Operands};
use super::linear::Linear;
use super::queue::{Queue, values};
use crate::{ConvSpec, Result};

pub struct Conv {
    /// A row of its weight is one window: size × size × channels, then zeros if it is ever unfolded.
    pub(super) windows: Linear,
    pub(super) size: usize,
    pub(super) channels: usize,
    pub(super) spec: ConvSpec,
}

fn is_pointwise(size: usize, spec: ConvSpec) -> bool {
    (size, spec.stride, spec.padding) == (1, 1, 0)
}

/// `weight`, which is outputs × channels × size × size, as [`Conv::windows`] holds it.
pub(super) fn window_rows(weight: &Tensor, spec: ConvSpec) -> Result<Tensor> {
    let rows = weight.permute((0, 2, 3, 1))?.flatten_from(1)?;
    let len = rows.dim(1)?;
    let zeros = if is_pointwise(weight.dim(2)?, spec) { 0 } else { len.next_multiple_of(8) - len };
    Ok(rows.pad_with_zeros(1, 0, zeros)?)
}

impl Conv {
    pub(super) fn run(
        &self,
        queue: &mut Queue,
        scratch: &mut Scratch,
        (x, residual): (&Maps, Option<&Maps>),
        out: &mut Maps,
    ) -> Result<()> {
        let (Self { windows, size, channels, spec }, [images, height, width, _]) = (self, x.shape());
        let (size, channels, ConvSpec { stride, padding, relu }) = (*size, *channels, *spec);
        let sides = [spec.output_size(height, size), spec.output_size(width, size), windows.outputs];
        queue.shape_maps(out, x.images, sides)?;
        assert!(x.channels == channels && residual.is_none_or(|maps| maps.shape() == out.shape()), "maps fit a layer");

        let (residual, pixels) = (residual.and_then(|maps| maps.data.start()), images * out.height * out.width);
        let finish = if relu { Finish::Relu } else { Finish::None };
        if is_pointwise(size, *spec) {
            return windows.multiply(queue, pixels, finish, [x.data.start(), residual, out.data.start()]);
        }
        if queue.element == Element::Bf16 && channels.is_multiple_of(8) && windows.outputs.is_multiple_of(8) {
            let (input, output) = (x.shape(), out.shape());
            let call = Convolution { input, output, size, stride, padding, residual: residual.is_some(), relu };
            let (weight, bias) = (windows.weight.start(), windows.bias.as_ref().and_then(Buffer::start));
            let operands = Operands { x: x.data.start(), weight, bias, residual, out: out.data.start() };
            if queue.try_call(Call::Convolution(call), operands)? {
                return Ok(());
            }
        }
        let row = windows.inputs;
        queue.reserve_elements(&mut scratch.wide, pixels * row)?;
        let values = values![&x.data, &scratch.wide, images, height, width, channels, size, stride, padding, row];
        queue.launch(queue.kernel("unfold", channels), pixels * row / 8, values)?;
        windows.multiply(queue, pixels, finish, [scratch.wide.start(), residual, out.data.start()])
    }
}
