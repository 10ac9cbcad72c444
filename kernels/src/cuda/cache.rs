//! Causal attention over the paged cache: one kernel turns queries and keys and stores keys and values, and another
//! attends. cache.cu gives the layout.

use super::buffer::{Buffer, Matrix};
use super::device::Element;
use super::norm::Norm;
use super::queue::{Queue, WARP, values};
use super::step::Plan;
use super::tiles::{self, Keys};
use crate::{Heads, NormKind, PAGE_TOKENS, Result};

pub struct Cache {
    data: Buffer,
}

pub(super) fn page_bytes(heads: Heads, element: Element) -> usize {
    heads.key_value * 2 * PAGE_TOKENS * heads.dim * element.bytes()
}

impl Cache {
    pub(super) fn new(queue: &mut Queue, heads: Heads, pages: usize) -> Result<Self> {
        tiles::check_width(heads)?;
        let mut data = Buffer::default();
        queue.reserve(&mut data, pages * page_bytes(heads, queue.element))?;
        Ok(Self { data })
    }

    pub(super) fn attend(
        &mut self,
        queue: &mut Queue,
        (qkv, heads, qk_norm): (&Matrix, Heads, Option<&[Norm; 2]>),
        plan: &Plan,
        out: &mut Matrix,
    ) -> Result<()> {
        let (Heads { query, key_value, dim }, tokens) = (heads, plan.tokens.padded);
        assert_eq!((qkv.rows.real, qkv.width, 2 * plan.pairs), (plan.tokens.real, heads.qkv_width(), dim));
        assert!(plan.pages * page_bytes(heads, queue.element) <= self.data.bytes, "a step's pages are in the cache");
        let is_plain = |norm: &Norm| norm.kind == NormKind::Rms && norm.bias.is_none() && norm.width == dim;
        assert!(qk_norm.is_none_or(|norms| norms.iter().all(is_plain)), "heads have RMS norms with no bias");
        queue.shape_matrix(out, plan.tokens, query * dim)?;

        let [query_norm, key_norm] = [0, 1].map(|i| qk_norm.and_then(|norms| norms[i].weight.start()));
        let [query_epsilon, key_epsilon] = [0, 1].map(|i| qk_norm.map_or(0.0, |norms| norms[i].epsilon));
        let kernel = queue.kernel("rotate_and_store", plan.pairs);
        let lanes = (plan.pairs / kernel.vector).next_power_of_two().min(WARP);
        #[rustfmt::skip]
        let values = values![
            &qkv.data, plan.slots(), &plan.angles, query_norm, key_norm, &self.data,
            tokens, query, key_value, dim, lanes, query_epsilon, key_epsilon,
        ];
        queue.launch(kernel, tokens * (query + 2 * key_value) * lanes, values)?;

        let value = PAGE_TOKENS * dim;
        let keys = Keys { start: self.data.start(), page: key_value * 2 * value, head: 2 * value, key: dim, value };
        plan.tiles.attend(queue, (qkv, heads), keys, plan.positions(), out)
    }
}
