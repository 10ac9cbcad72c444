//! Embedding tables, and rows copied, added or averaged by number.

use super::buffer::{Buffer, Count, Maps, Matrix};
use super::queue::{Queue, values};
use crate::Result;

/// Row numbers. Those that pad them are zero.
#[derive(Default)]
pub struct Indices {
    data: Buffer,
    count: Count,
    largest: usize,
}

impl Indices {
    pub(super) fn load(&mut self, queue: &mut Queue, indices: &[u32]) -> Result<()> {
        (self.count, self.largest) = (Count::new(indices.len()), indices.iter().max().map_or(0, |&i| i as usize));
        let zeros = vec![0; 4 * (self.count.padded - self.count.real)];
        queue.upload(&mut self.data, &[bytemuck::cast_slice(indices), &zeros])
    }
}

pub(super) fn gather(queue: &mut Queue, table: &Matrix, rows: &Indices, out: &mut Matrix) -> Result<()> {
    assert!(rows.largest < table.rows.real, "row numbers lie within their table");
    let (count, width) = (rows.count.padded, table.width);
    queue.shape_matrix(out, rows.count, width)?;
    queue.launch_over("gather_rows", count * width, width, values![&table.data, &rows.data, &out.data, count, width])
}

pub(super) fn add(queue: &mut Queue, table: &Matrix, rows: &Indices, sum: &mut Matrix) -> Result<()> {
    assert!(rows.largest < table.rows.real, "row numbers lie within their table");
    assert_eq!((rows.count.real, table.width), (sum.rows.real, sum.width), "a sum fits its rows");
    let (count, width) = (rows.count.padded.min(sum.rows.padded), table.width);
    queue.launch_over("add_rows", count * width, width, values![&table.data, &rows.data, &sum.data, count, width])
}

pub(super) fn means(queue: &mut Queue, x: &Matrix, ends: &Indices, out: &mut Matrix) -> Result<()> {
    assert!(ends.largest <= x.rows.real, "runs lie within their matrix");
    let (count, width) = (ends.count.padded, x.width);
    queue.shape_matrix(out, ends.count, width)?;
    queue.launch_over("mean_rows", count * width, width, values![&x.data, &ends.data, &out.data, count, width])
}

pub(super) fn patch_tokens(queue: &mut Queue, patches: &Maps, positions: &Matrix, out: &mut Matrix) -> Result<()> {
    let (pixels, tokens, width) = (patches.height * patches.width, positions.rows.real, positions.width);
    assert!(pixels <= tokens && patches.channels == width, "each patch has a position");
    queue.shape_matrix(out, patches.images.times(tokens), width)?;
    let values = values![&patches.data, &positions.data, &out.data, patches.images.padded, pixels, tokens, width];
    queue.launch_over("patch_tokens", out.rows.padded * width, width, values)
}
