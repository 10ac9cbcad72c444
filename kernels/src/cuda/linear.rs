//! Linear layers: one cuBLASLt product with its bias, residual and activation, or else a kernel for the activation.

use super::buffer::{Buffer, Matrix, Place, Scratch};
use super::device::{Element, Finish, Operands, Product};
use super::queue::{Queue, values};
use crate::{Activation, Result};

pub struct Linear {
    /// Outputs × inputs.
    pub(super) weight: Buffer,
    pub(super) bias: Option<Buffer>,
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    pub(super) activation: Activation,
}

impl Product {
    /// One product with nothing added.
    pub(super) fn plain(element: Element, rows: usize, inputs: usize, outputs: usize) -> Self {
        Self { element, out_element: element, rows, inputs, outputs, bias: false, finish: Finish::None }
    }
}

impl Linear {
    /// `out = finish(x · weightᵀ + bias + residual)`.
    pub(super) fn multiply(
        &self,
        queue: &mut Queue,
        rows: usize,
        finish: Finish,
        [x, residual, out]: [Option<Place>; 3],
    ) -> Result<()> {
        let bias = self.bias.as_ref().and_then(Buffer::start);
        let plain = Product::plain(queue.element, rows, self.inputs, self.outputs);
        let product = Product { bias: bias.is_some(), finish, ..plain };
        queue.multiply(product, Operands { x, weight: self.weight.start(), bias, residual, out })
    }

    pub(super) fn run(&self, queue: &mut Queue, scratch: &mut Scratch, x: &Matrix, out: &mut Matrix) -> Result<()> {
        assert_eq!(x.width, self.inputs, "a layer's input has its width");
        let (rows, gated) = (x.rows.padded, self.activation == Activation::SwiGlu);
        let width = if gated { self.outputs / 2 } else { self.outputs };
        queue.shape_matrix(out, x.rows, width)?;
        if gated {
            queue.reserve_elements(&mut scratch.wide, rows * self.outputs)?;
            self.multiply(queue, rows, Finish::None, [x.data.start(), None, scratch.wide.start()])?;
            return queue.launch_over("swiglu", rows * width, width, values![&scratch.wide, &out.data, rows, width]);
        }
        let finish = match self.activation {
            Activation::Relu => Finish::Relu,
            // The library's GELU is off by less than bfloat16 rounds to, but by more than a float does.
            Activation::Gelu if queue.element == Element::Bf16 => Finish::Gelu,
            Activation::TanhGelu => Finish::Gelu,
            _ => Finish::None,
        };
        self.multiply(queue, rows, finish, [x.data.start(), None, out.data.start()])?;
        let kernel = match self.activation {
            Activation::Gelu if finish == Finish::None => queue.kernel("gelu", width),
            Activation::QuickGelu => queue.kernel("quick_gelu", width),
            _ => return Ok(()),
        };
        let parts = rows * width / kernel.vector;
        queue.launch(kernel, parts, values![&out.data, parts])
    }

    pub(super) fn add_to(&self, queue: &mut Queue, x: &Matrix, sum: &mut Matrix) -> Result<()> {
        assert_eq!(
            (x.rows.real, x.width, sum.width),
            (sum.rows.real, self.inputs, self.outputs),
            "a sum fits its layer"
        );
        let rows = x.rows.padded.min(sum.rows.padded);
        self.multiply(queue, rows, Finish::None, [x.data.start(), sum.data.start(), sum.data.start()])
    }
}
