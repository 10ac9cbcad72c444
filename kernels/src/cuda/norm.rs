//! RMS and layer normalisation.

use super::buffer::{Buffer, Matrix};
use super::queue::{Queue, WARP, values};
use crate::{NormKind, Result};

pub struct Norm {
    pub(super) kind: NormKind,
    pub(super) weight: Buffer,
    pub(super) bias: Option<Buffer>,
    pub(super) width: usize,
    pub(super) epsilon: f32,
}

impl Norm {
    pub(super) fn run(&self, queue: &mut Queue, x: &Matrix, out: &mut Matrix) -> Result<()> {
        assert_eq!(x.width, self.width, "a norm's input has its width");
        queue.shape_matrix(out, x.rows, x.width)?;
        let (rows, bias) = (x.rows.padded, self.bias.as_ref().and_then(Buffer::start));
        let centred = usize::from(self.kind == NormKind::Layer);
        let values = values![&x.data, &self.weight, bias, &out.data, rows, x.width, centred, self.epsilon];
        queue.launch(queue.kernel("norm", x.width), rows * WARP, values)
    }
}
