//! Convolutions over channels-last maps. Each row of a window is contiguous there, so a product reads it in place.

use candle_core::Tensor;

use super::epilogue::{Output, Residual, multiply_into};
use super::pack::{Form, Packed};
use super::simd::{Element, Lanes};
use super::stage::Window;
use super::tile::Format;
use super::{Cpu, Maps, Shape, winograd};
use crate::{Activation, ConvSpec, Result};

pub struct Conv {
    weights: Packed,
    /// If the weights are in Winograd's form, the bias, which is then added after the output transform.
    winograd_bias: Option<Vec<f32>>,
    spec: ConvSpec,
    size: usize,
    inputs: usize,
    outputs: usize,
}

impl Conv {
    pub(super) fn new<S: Lanes>(s: S, format: Format, weight: &Tensor, bias: &Tensor, spec: ConvSpec) -> Result<Self> {
        let (outputs, inputs, size, _) = weight.dims4()?;
        // A network's first, thin layers lose the most to 8 bits, and gain the least: their time goes to moving maps.
        let thin = inputs <= 64 && inputs * size * size <= 160;
        // Without VNNI, 8 bits only halve the multiplications, and Winograd does better than that.
        let slow_bytes = format == Format::Int8 && !S::HAS_VNNI;
        let winograd = (format == Format::F32 || slow_bytes) && winograd::pays(inputs, outputs, size, spec);
        let format = match format {
            Format::Int8 if thin && S::HAS_BF16 => Format::Bf16,
            Format::Int8 if thin => Format::F32,
            _ => format,
        };
        let (weights, winograd_bias) = if winograd {
            (winograd::pack(s, weight)?, Some(super::floats(bias)?))
        } else {
            let by_pixel = weight.flatten_from(2)?.transpose(1, 2)?.flatten_from(1)?;
            (Packed::new(s, format, &by_pixel, Some(bias), Form::Window(size), &Vec::from_iter(0..outputs))?, None)
        };
        Ok(Self { weights, winograd_bias, spec, size, inputs, outputs })
    }

    pub(super) fn apply<S: Lanes, E: Element>(
        &self,
        s: S,
        cpu: &mut Cpu,
        x: &Maps,
        residual: Option<&Maps>,
        out: &mut Maps,
    ) {
        let [height, width] = [x.shape.height, x.shape.width].map(|input| self.spec.output_size(input, self.size));
        let shape = Shape { images: x.shape.images, height, width, channels: self.outputs };
        assert!(x.shape.channels == self.inputs && residual.is_none_or(|residual| residual.shape == shape));
        if let Some(bias) = &self.winograd_bias {
            let layer = winograd::Layer { weights: &self.weights, bias, relu: self.spec.relu };
            return layer.apply(s, &mut cpu.team, &mut cpu.winograd, x, residual, out);
        }
        let window = Window { size: self.size, stride: self.spec.stride, padding: self.spec.padding };
        let rows = cpu.stage.windows::<S, E>(s, &mut cpu.team, self.weights.format, x, window, shape);
        let out = Output {
            values: out.reshape::<E>(shape),
            width: self.outputs,
            residual: residual.map_or(Residual::None, |residual| Residual::Other(residual.values())),
            activation: if self.spec.relu { Activation::Relu } else { Activation::None },
        };
        multiply_into(s, &mut cpu.team, rows, &self.weights, out);
    }
}
