//! Causal attention over the paged cache. cache.cu gives the layouts.
//!
//! One kernel turns queries and keys and stores keys and values. Each shared span is then attended to by two matrix
//! products for all its tokens at once. A last kernel walks each token's own keys and merges in those results.

use super::attention::{Products, head_stride, score_scale};
use super::buffer::{Buffer, Matrix, Scratch};
use super::device::Element;
use super::norm::Norm;
use super::queue::{Queue, WARP, values};
use super::step::{Plan, Shared};
use crate::{Error, Heads, NormKind, PAGE_TOKENS, Result};

/// One warp covers a head, with 8 elements to a lane.
const MAX_DIM: usize = 8 * WARP;

pub struct Cache {
    data: Buffer,
}

pub(super) fn page_bytes(heads: Heads, element: Element) -> usize {
    heads.key_value * 2 * PAGE_TOKENS * head_stride(heads) * element.bytes()
}

impl Cache {
    pub(super) fn new(queue: &mut Queue, heads: Heads, pages: usize) -> Result<Self> {
        if heads.dim > MAX_DIM {
            let limit = format!("the CUDA backend has attention heads of at most {MAX_DIM}, not {}", heads.dim);
            return Err(Error::Unsupported(format!("{limit}. Use --backend reference.")));
        }
        let mut data = Buffer::default();
        queue.reserve(&mut data, pages * page_bytes(heads, queue.element))?;
        Ok(Self { data })
    }

    pub(super) fn attend(
        &mut self,
        queue: &mut Queue,
        scratch: &mut Scratch,
        (qkv, heads, qk_norm): (&Matrix, Heads, Option<&[Norm; 2]>),
        plan: &Plan,
        out: &mut Matrix,
    ) -> Result<()> {
        let (Heads { query, key_value, dim }, stride, tokens) = (heads, head_stride(heads), plan.tokens.padded);
        assert_eq!((qkv.rows.real, qkv.width, 2 * plan.pairs), (plan.tokens.real, heads.qkv_width(), dim));
        assert!(plan.pages * page_bytes(heads, queue.element) <= self.data.bytes, "a step's pages are in the cache");
        let is_plain = |norm: &Norm| norm.kind == NormKind::Rms && norm.bias.is_none() && norm.width == dim;
        assert!(qk_norm.is_none_or(|norms| norms.iter().all(is_plain)), "heads have RMS norms with no bias");
        queue.shape_matrix(out, plan.tokens, query * dim)?;
        queue.reserve_elements(&mut scratch.wide, tokens * query * stride)?;
        let result_tokens = plan.result_tokens.max(1);
        queue.reserve_elements(&mut scratch.results, result_tokens * query * stride)?;
        queue.reserve(&mut scratch.log_totals, 4 * result_tokens * query)?;

        let [query_norm, key_norm] = [0, 1].map(|i| qk_norm.and_then(|norms| norms[i].weight.start()));
        let [query_epsilon, key_epsilon] = [0, 1].map(|i| qk_norm.map_or(0.0, |norms| norms[i].epsilon));
        #[rustfmt::skip]
        let values = values![
            &qkv.data, &plan.words, &plan.angles, query_norm, key_norm, &scratch.wide, &self.data,
            tokens, query, key_value, dim, stride, query_epsilon, key_epsilon,
        ];
        queue.launch(queue.kernel("rotate_and_store", stride), tokens * (query + 2 * key_value) * WARP, values)?;

        for span in &plan.shared {
            self.attend_together(queue, scratch, heads, plan, span)?;
        }

        let lanes = (stride / 8).next_power_of_two();
        #[rustfmt::skip]
        let values = values![
            &scratch.wide, &self.data, &plan.words, &scratch.results, &scratch.log_totals, &out.data,
            tokens, result_tokens, query, key_value, dim, stride, lanes, score_scale(heads),
        ];
        queue.launch(queue.kernel("attend", stride), tokens * query * WARP, values)
    }

    /// Fills the span's rows of `scratch.results` and `scratch.log_totals`, from the queries in `scratch.wide`.
    fn attend_together(
        &self,
        queue: &mut Queue,
        scratch: &mut Scratch,
        heads: Heads,
        plan: &Plan,
        span: &Shared,
    ) -> Result<()> {
        let (key_heads, group, stride, keys) = (heads.key_value, heads.group(), head_stride(heads), span.keys);
        let (len, row_bytes) = (key_heads * keys * stride, stride * queue.element.bytes());
        queue.reserve_elements(&mut scratch.span, 2 * len)?;
        let gather = values![&self.data, &plan.words, &scratch.span, span.offset, keys, key_heads, stride];
        queue.launch_over("gather_span", 2 * len, stride, gather)?;

        let at_once = (queue.limits.scratch_bytes / Products::bytes_per_query(heads.query, keys)).max(1);
        for done in (0..span.tokens).step_by(at_once) {
            let (count, token, result) =
                (at_once.min(span.tokens - done), span.first_token + done, span.first_result + done);
            let products = Products { batch: key_heads, queries: count * group, keys, stride };
            products.reserve(queue, scratch)?;
            let queries = scratch.wide.at(token * group * row_bytes);
            products.score(queue, scratch, [queries, scratch.span.start()], plan.tokens.padded * group)?;
            #[rustfmt::skip]
            let softmax = values![
                &scratch.scores, &plan.words, plan.words.at(4 * token), &scratch.weights,
                scratch.log_totals.at(4 * result * group),
                span.offset, count, plan.result_tokens, keys, key_heads, group, score_scale(heads),
            ];
            queue.launch(queue.kernel("span_softmax", stride), count * heads.query * WARP, softmax)?;
            let places =
                [scratch.span.at(key_heads * keys * row_bytes), scratch.results.at(result * group * row_bytes)];
            products.mix(queue, scratch, places, plan.result_tokens * group)?;
        }
        Ok(())
    }
}
