//! An encoder's attention. Sequences of one length go to cuDNN's fused attention. Where that cannot serve (f32, mixed
//! lengths, or an older cuDNN), heads are split out and attended to with two batched products around a softmax.

use super::buffer::{Buffer, Matrix, Place, Scratch};
use super::device::{Attention, Call, Element, Operands, Product};
use super::queue::{Queue, WARP, values};
use crate::{Heads, Result};

/// The elements that a head takes in our own buffers.
pub(super) fn head_stride(heads: Heads) -> usize {
    heads.dim.next_multiple_of(8)
}

pub(super) fn score_scale(heads: Heads) -> f32 {
    (heads.dim as f32).sqrt().recip()
}

/// The sizes of a batch of attentions whose keys and values are dense: `batch` × `keys` × `stride`.
#[derive(Clone, Copy)]
pub(super) struct Products {
    pub(super) batch: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) stride: usize,
}

impl Products {
    /// The scratch memory that one query takes: a float for each score, and at most that for its weight.
    pub(super) fn bytes_per_query(batch: usize, keys: usize) -> usize {
        8 * batch * keys
    }

    /// Fills `scratch.scores`. There are `query_rows` rows from one matrix of queries to the next.
    pub(super) fn score(
        self,
        queue: &mut Queue,
        scratch: &Scratch,
        [x, weight]: [Option<Place>; 2],
        query_rows: usize,
    ) -> Result<()> {
        let Self { batch, queries, keys, stride } = self;
        let (strides, plain) = (
            [query_rows * stride, keys * stride, queries * keys],
            Product::plain(queue.element, queries, stride, keys),
        );
        let product = Product { out_element: Element::F32, batch, strides, ..plain };
        queue.multiply(product, Operands { x, weight, out: scratch.scores.start(), ..Operands::default() })
    }

    /// Mixes values by `scratch.weights`. There are `out_rows` rows from one matrix of results to the next.
    pub(super) fn mix(
        self,
        queue: &mut Queue,
        scratch: &Scratch,
        [weight, out]: [Option<Place>; 2],
        out_rows: usize,
    ) -> Result<()> {
        let Self { batch, queries, keys, stride } = self;
        let (strides, plain) =
            ([queries * keys, keys * stride, out_rows * stride], Product::plain(queue.element, queries, keys, stride));
        let product = Product { weight_by_input: true, batch, strides, ..plain };
        queue.multiply(product, Operands { x: scratch.weights.start(), weight, out, ..Operands::default() })
    }

    pub(super) fn reserve(self, queue: &mut Queue, scratch: &mut Scratch) -> Result<()> {
        let len = self.batch * self.queries * self.keys;
        queue.reserve(&mut scratch.scores, 4 * len)?;
        queue.reserve_elements(&mut scratch.weights, len)
    }
}

/// Where each sequence starts, on the device. Every layer of a pass has the same, so they are copied once.
#[derive(Default)]
pub(super) struct Sequences {
    lengths: Vec<usize>,
    starts: Buffer,
}

impl Sequences {
    fn load(&mut self, queue: &mut Queue, lengths: &[usize]) -> Result<()> {
        if self.lengths != lengths {
            self.lengths.clear();
            let ends = lengths.iter().scan(0, |end, &length| {
                *end += length as u32;
                Some(*end)
            });
            queue.upload_words(&mut self.starts, &Vec::from_iter([0].into_iter().chain(ends)))?;
            self.lengths.extend(lengths);
        }
        Ok(())
    }

    pub(super) fn attend(
        &mut self,
        queue: &mut Queue,
        scratch: &mut Scratch,
        (qkv, heads, lengths): (&Matrix, Heads, &[usize]),
        out: &mut Matrix,
    ) -> Result<()> {
        assert_eq!((qkv.rows.real, qkv.width), (lengths.iter().sum(), heads.qkv_width()), "sequences make up the rows");
        let Heads { query, key_value, dim } = heads;
        queue.shape_matrix(out, qkv.rows, query * dim)?;
        let length = lengths.iter().copied().max().unwrap_or(0);
        if queue.element == Element::Bf16 && dim.is_multiple_of(8) && lengths.iter().all(|&other| other == length) {
            let sequences = qkv.rows.padded / length;
            let call = Call::Attention(Attention { sequences, length, heads: query, key_heads: key_value, dim });
            if queue.try_call(call, Operands { x: qkv.data.start(), out: out.data.start(), ..Operands::default() })? {
                return Ok(());
            }
        }

        self.load(queue, lengths)?;
        let (longest, stride) = (length.next_multiple_of(8), head_stride(heads));
        let at_once = (queue.limits.scratch_bytes / (longest * Products::bytes_per_query(query, longest))).max(1);
        for first in (0..lengths.len()).step_by(at_once) {
            let (count, starts) = (at_once.min(lengths.len() - first), self.starts.at(4 * first));
            let products = Products { batch: count * query, queries: longest, keys: longest, stride };
            let (rows, row_bytes) = (products.batch * longest, stride * queue.element.bytes());
            products.reserve(queue, scratch)?;
            queue.reserve(&mut scratch.wide, 3 * rows * row_bytes)?;
            let [queries, keys, values] = [0, 1, 2].map(|kind| scratch.wide.at(kind * rows * row_bytes));

            let split = values![&qkv.data, starts, queries, count, longest, query, key_value, dim, stride];
            queue.launch_over("split_heads", 3 * rows * stride, stride, split)?;
            products.score(queue, scratch, [queries, keys], longest)?;
            let softmax = values![&scratch.scores, starts, &scratch.weights, count, longest, query, score_scale(heads)];
            queue.launch(queue.kernel("sequence_softmax", stride), rows * WARP, softmax)?;
            // The results take the place of the queries.
            products.mix(queue, scratch, [values, queries], longest)?;
            let join = values![queries, starts, &out.data, count, longest, query, dim, stride];
            queue.launch_over("join_heads", rows * stride, stride, join)?;
        }
        Ok(())
    }
}
