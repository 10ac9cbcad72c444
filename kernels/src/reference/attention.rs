//! Attention by its definition: gather a sequence's keys, mask them, and take one softmax.

use std::ops::Range;

use candle_core::{D, DType, Device, Result, Tensor};

use super::{Norm, Slot};
use crate::{Heads, PAGE_TOKENS, Span, Step};

/// Keys and values: slots × heads × width.
pub struct Cache {
    pub(super) keys: Tensor,
    pub(super) values: Tensor,
}

/// A step as tensors.
#[derive(Default)]
pub struct Plan {
    slots: Slot,
    /// Tokens × 1 × pairs.
    cos: Slot,
    sin: Slot,
    runs: Vec<Run>,
}

/// Consecutive tokens that attend to the same spans.
struct Run {
    queries: Range<usize>,
    slots: Tensor,
    /// Queries × keys: zero where the key is visible, and minus infinity elsewhere.
    mask: Tensor,
}

impl Plan {
    pub(super) fn new(step: &Step, frequencies: &[f32], device: &Device, dtype: DType) -> Result<Self> {
        let positions = Tensor::new(step.positions.as_slice(), device)?.to_dtype(DType::F32)?.reshape(((), 1, 1))?;
        let angles = positions.broadcast_mul(&Tensor::new(frequencies, device)?)?;
        let mut edges: Vec<usize> = step.spans.iter().flat_map(|span| [span.queries.start, span.queries.end]).collect();
        edges.sort_unstable();
        edges.dedup();
        Ok(Self {
            slots: Slot(Some(Tensor::new(step.slots.as_slice(), device)?)),
            cos: Slot(Some(angles.cos()?.to_dtype(dtype)?)),
            sin: Slot(Some(angles.sin()?.to_dtype(dtype)?)),
            runs: edges.windows(2).map(|edge| Run::new(step, edge[0]..edge[1], device)).collect::<Result<_>>()?,
        })
    }

    fn rotate(&self, x: &Tensor) -> Result<Tensor> {
        let halves = x.chunk(2, D::Minus1)?;
        let (cos, sin) = (self.cos.get(), self.sin.get());
        let first = (halves[0].broadcast_mul(cos)? - halves[1].broadcast_mul(sin)?)?;
        let second = (halves[1].broadcast_mul(cos)? + halves[0].broadcast_mul(sin)?)?;
        Tensor::cat(&[first, second], D::Minus1)
    }
}

impl Run {
    fn new(step: &Step, queries: Range<usize>, device: &Device) -> Result<Self> {
        let key = |span: &Span, i: usize| {
            let page = step.pages[span.pages.start + i / PAGE_TOKENS] as usize;
            ((page * PAGE_TOKENS + i % PAGE_TOKENS) as u32, (span.first_position + i) as u32)
        };
        let spans = step.spans.iter().filter(|span| span.queries.contains(&queries.start));
        let (slots, positions): (Vec<u32>, Vec<u32>) =
            spans.flat_map(|span| (0..span.len).map(move |i| key(span, i))).unzip();
        let mask = step.positions[queries.clone()]
            .iter()
            .flat_map(|query| positions.iter().map(move |key| if key <= query { 0.0 } else { f32::NEG_INFINITY }));
        let mask = Tensor::from_iter(mask, device)?.reshape((queries.len(), slots.len()))?;
        Ok(Self { queries, slots: Tensor::new(slots, device)?, mask })
    }
}

pub(super) fn within_sequences(qkv: &Tensor, heads: Heads, lengths: &[usize]) -> Result<Tensor> {
    let mut start = 0;
    let mut results = Vec::new();
    for &length in lengths {
        let [queries, keys, values] = split(&qkv.narrow(0, start, length)?, heads)?;
        results.push(attend(&queries, &keys, &values, heads, None)?);
        start += length;
    }
    Tensor::cat(&results, 0)
}

pub(super) fn over_cache(
    qkv: &Tensor,
    heads: Heads,
    qk_norm: Option<&[Norm; 2]>,
    plan: &Plan,
    cache: &Cache,
) -> Result<Tensor> {
    let [mut queries, mut keys, values] = split(qkv, heads)?;
    if let Some([query_norm, key_norm]) = qk_norm {
        (queries, keys) = (query_norm.forward(&queries)?, key_norm.forward(&keys)?);
    }
    let (queries, keys) = (plan.rotate(&queries)?, plan.rotate(&keys)?);

    let slots = plan.slots.get().reshape(((), 1, 1))?.broadcast_as(keys.shape())?.contiguous()?;
    cache.keys.scatter_set(&slots, &keys.contiguous()?, 0)?;
    cache.values.scatter_set(&slots, &values.contiguous()?, 0)?;

    let results = plan.runs.iter().map(|run| {
        let queries = queries.narrow(0, run.queries.start, run.queries.len())?;
        let (keys, values) = (cache.keys.index_select(&run.slots, 0)?, cache.values.index_select(&run.slots, 0)?);
        attend(&queries, &keys, &values, heads, Some(&run.mask))
    });
    Tensor::cat(&results.collect::<Result<Vec<_>>>()?, 0)
}

/// Queries, keys and values, each tokens × heads × width.
fn split(qkv: &Tensor, heads: Heads) -> Result<[Tensor; 3]> {
    let all = qkv.reshape((qkv.dim(0)?, (), heads.dim))?;
    Ok([
        all.narrow(1, 0, heads.query)?,
        all.narrow(1, heads.query, heads.key_value)?,
        all.narrow(1, heads.query + heads.key_value, heads.key_value)?,
    ])
}

/// Returns tokens × (heads × width).
fn attend(queries: &Tensor, keys: &Tensor, values: &Tensor, heads: Heads, mask: Option<&Tensor>) -> Result<Tensor> {
    let by_head = |x: &Tensor| x.transpose(0, 1)?.contiguous();
    let repeated = |x: &Tensor| {
        let x = by_head(x)?.unsqueeze(1)?;
        x.broadcast_as((heads.key_value, heads.group(), x.dim(2)?, heads.dim))?.flatten_to(1)?.contiguous()
    };
    let products = by_head(queries)?.matmul(&repeated(keys)?.t()?)?.to_dtype(DType::F32)?;
    let mut scores = (products / (heads.dim as f64).sqrt())?;
    if let Some(mask) = mask {
        scores = scores.broadcast_add(mask)?;
    }
    let weights = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?)?.exp()?;
    let weights = weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)?.to_dtype(values.dtype())?;
    weights.matmul(&repeated(values)?)?.transpose(0, 1)?.flatten_from(1)
}
