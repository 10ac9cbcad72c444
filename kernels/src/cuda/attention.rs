//! An encoder's attention. Sequences of one length go to cuDNN's fused attention. Where that cannot serve (f32, mixed
//! lengths, or an older cuDNN), each sequence is a span whose pages are runs of its own rows.

use super::buffer::Matrix;
use super::device::{Attention, Call, Element, Operands};
use super::queue::Queue;
use super::tiles::{Keys, Tiles};
use crate::{Heads, PAGE_TOKENS, Result, Span};

/// Every layer of a pass has the same sequences, so their tiles are copied once.
#[derive(Default)]
pub(super) struct Sequences {
    loaded: Option<(Heads, Vec<usize>)>,
    tiles: Tiles,
}

impl Sequences {
    fn load(&mut self, queue: &mut Queue, heads: Heads, lengths: &[usize]) -> Result<()> {
        if self.loaded.as_ref().is_some_and(|loaded| loaded.0 == heads && loaded.1 == lengths) {
            return Ok(());
        }
        self.loaded = None;
        let (mut spans, mut pages, mut tokens) = (Vec::new(), Vec::new(), 0);
        for &len in lengths {
            let (queries, first_page) = (tokens..tokens + len, pages.len());
            pages.extend(queries.clone().step_by(PAGE_TOKENS).map(|row| row as u32));
            spans.push(Span { queries, pages: first_page..pages.len(), first_position: 0, len });
            tokens += len;
        }
        self.tiles.load(queue, heads, tokens, (&spans, &pages))?;
        self.loaded = Some((heads, lengths.into()));
        Ok(())
    }

    pub(super) fn attend(
        &mut self,
        queue: &mut Queue,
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

        self.load(queue, heads, lengths)?;
        let start = qkv.data.at(query * dim * queue.element.bytes());
        let keys = Keys { start, page: qkv.width, head: dim, key: qkv.width, value: key_value * dim };
        self.tiles.attend(queue, (qkv, heads), keys, None, out)
    }
}
