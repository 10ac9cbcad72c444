//! Linear layers.

use candle_core::Tensor;

use super::epilogue::{Output, Residual, multiply_into};
use super::pack::{Form, Packed};
use super::product::Rows;
use super::simd::Lanes;
use super::team::Team;
use super::tile::Format;
use super::{Matrix, Stage};
use crate::{Activation, Result};

pub struct Linear {
    pub(super) weights: Packed,
    activation: Activation,
    inputs: usize,
    /// The width of the result.
    pub(super) outputs: usize,
}

impl Linear {
    pub(super) fn new<S: Lanes>(
        s: S,
        format: Format,
        weight: &Tensor,
        bias: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Self> {
        let (mut outputs, inputs) = weight.dims2()?;
        let mut order: Vec<usize> = (0..outputs).collect();
        if activation == Activation::SwiGlu {
            // A vector of gates, then the vector of values that they open, so that one tile holds both.
            outputs /= 2;
            let source = |column: usize| match column / (2 * S::LANES) * S::LANES + column % S::LANES {
                output if output < outputs => output + column / S::LANES % 2 * outputs,
                _ => usize::MAX,
            };
            order = (0..2 * outputs.next_multiple_of(S::LANES)).map(source).collect();
        }
        Ok(Self { weights: Packed::new(s, format, weight, bias, Form::Linear, &order)?, activation, inputs, outputs })
    }

    /// `x` in the form that this layer's weights meet.
    pub(super) fn stage<'a, S: Lanes>(&self, s: S, team: &mut Team, stage: &'a mut Stage, x: &'a Matrix) -> Rows<'a> {
        assert_eq!(x.width, self.inputs);
        stage.matrix(s, team, self.weights.format, x)
    }

    /// Writes the layer's result for `rows` to `out`, or adds it to what is there.
    pub(super) fn apply<S: Lanes>(&self, s: S, team: &mut Team, rows: Rows<'_>, add: bool, out: &mut Matrix) {
        let shape = (rows.starts.len(), self.outputs);
        assert!(!add || (out.rows, out.width) == shape);
        let out = Output {
            values: out.reshape(shape.0, shape.1),
            width: self.outputs,
            residual: if add { Residual::Output } else { Residual::None },
            activation: self.activation,
        };
        multiply_into(s, team, rows, &self.weights, out);
    }
}
