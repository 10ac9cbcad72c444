//! Pages of keys and values, and the op that fills them.
//!
//! A page holds them as the right-hand sides of attention's two products, so nothing is repacked when it is read:
//! keys as width × tokens, then values as tokens × width, each in words (see [`super::tile`]).

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::Matrix;
use super::buffer::{Buffer, Disjoint};
use super::norm::Norm;
use super::simd::{Lanes, MAX_LANES, prefetch, vectorized};
use super::team::Team;
use super::tile::Float;
use crate::{Heads, PAGE_TOKENS, Step};

/// The widest head.
pub(super) const MAX_HEAD_DIM: usize = 512;

/// One layer's pages: pages × key heads × [`page_len`].
#[derive(Default)]
pub struct Cache {
    pub(super) values: Buffer,
    pub(super) pages: usize,
}

/// A value head's width in a page, which is whole vectors.
pub(super) fn value_width(heads: Heads) -> usize {
    heads.dim.next_multiple_of(MAX_LANES)
}

/// The values in one head of one page.
pub(super) fn page_len(heads: Heads) -> usize {
    PAGE_TOKENS * (heads.dim + value_width(heads))
}

/// A step, with its tokens' rotations.
#[derive(Default)]
pub struct Plan {
    pub(super) step: Step,
    /// For each position, the cosines of its angles and then their sines.
    rotations: Vec<f32>,
    frequencies: Vec<f32>,
}

impl Plan {
    pub(super) fn load(&mut self, step: &Step, frequencies: &[f32]) {
        self.step.clone_from(step);
        if self.frequencies != frequencies {
            (self.frequencies, self.rotations) = (frequencies.to_vec(), Vec::new());
        }
        let known = self.rotations.len() / (2 * frequencies.len());
        for position in known..=step.positions.iter().copied().max().unwrap_or(0) as usize {
            let angles = frequencies.iter().map(|frequency| position as f32 * frequency);
            self.rotations.extend(angles.clone().map(f32::cos).chain(angles.map(f32::sin)));
        }
    }

    /// Normalises and rotates the heads `range` of `token`'s row.
    #[inline(always)]
    fn prepare<S: Lanes>(
        &self,
        s: S,
        token: usize,
        norm: Option<&Norm>,
        row: &mut [f32],
        dim: usize,
        range: Range<usize>,
    ) {
        let (cos, sin) = self.rotations[self.step.positions[token] as usize * dim..][..dim].split_at(dim / 2);
        for head in row[range.start * dim..range.end * dim].chunks_exact_mut(dim) {
            if let Some(norm) = norm {
                let mut copy = [0.0; MAX_HEAD_DIM];
                copy[..dim].copy_from_slice(head);
                norm.apply(s, &copy[..dim], head);
            }
            let (first, second) = head.split_at_mut(dim / 2);
            for at in (0..dim / 2).step_by(S::LANES) {
                let (a, b, cos, sin) =
                    (s.load(&first[at..]), s.load(&second[at..]), s.load(&cos[at..]), s.load(&sin[at..]));
                s.store(&mut first[at..], s.sub(s.mul(a, cos), s.mul(b, sin)));
                s.store(&mut second[at..], s.mul_add(b, cos, s.mul(a, sin)));
            }
        }
    }

    /// Normalises and rotates the queries and keys of `qkv`.
    pub(super) fn rotate<S: Lanes>(
        &self,
        s: S,
        team: &mut Team,
        qkv: &mut Matrix,
        heads: Heads,
        norms: Option<&[Norm; 2]>,
    ) {
        let (rows, width) = (qkv.rows, qkv.width);
        assert!(self.frequencies.len() * 2 == heads.dim && self.step.positions.len() == rows);
        team.split_rows(qkv.reshape(rows, width), width, |first, rows| {
            vectorized!(
                s,
                for (token, row) in (first..).zip(rows.chunks_exact_mut(width)) {
                    let keys = heads.query..heads.query + heads.key_value;
                    self.prepare(s, token, norms.map(|norms| &norms[0]), row, heads.dim, 0..heads.query);
                    self.prepare(s, token, norms.map(|norms| &norms[1]), row, heads.dim, keys);
                }
            );
        });
    }
}

impl Cache {
    /// Stores the keys and values of each row of `qkv` in its slot.
    pub(super) fn store<S: Lanes, E: Float>(
        &mut self,
        s: S,
        team: &mut Team,
        qkv: &Matrix,
        heads: Heads,
        slots: &[u32],
    ) {
        assert!(qkv.width == heads.qkv_width() && qkv.rows == slots.len());
        assert!(slots.iter().all(|&slot| (slot as usize) < self.pages * PAGE_TOKENS));
        let (dim, width, len) = (heads.dim, value_width(heads), page_len(heads));
        let (values, parts) =
            (Disjoint::new(self.values.view_mut::<E>()), team.parts(slots.len(), 8 * heads.key_value * dim));
        let page_len = heads.key_value * len;
        team.run(parts, &|part| {
            // Threads take whole pages, because neighbouring tokens share cache lines and even words.
            let places = slots.iter().map(|&slot| (slot as usize / PAGE_TOKENS, slot as usize % PAGE_TOKENS));
            let rows = qkv.values().chunks_exact(qkv.width);
            let mut tokens = rows.zip(places).filter(|(_, (page, _))| page % parts == part).peekable();
            let mut narrow = [E::zeroed(); MAX_HEAD_DIM];
            vectorized!(
                s,
                while let Some((row, (page, offset))) = tokens.next() {
                    let next = tokens.peek().map(|(_, (next, _))| *next).filter(|&next| next != page);
                    for head in 0..heads.key_value {
                        if let Some(next) = next {
                            // A key touches every line of its page's keys, which a decode step finds far from the core.
                            // SAFETY: that page is this thread's too, and no part of it is in use.
                            let keys = unsafe { values.part(next * page_len + head * len, PAGE_TOKENS * dim) };
                            keys.chunks(64 / size_of::<E>()).for_each(|line| prefetch(line.as_ptr().cast()));
                        }
                        // SAFETY: each page goes to one thread.
                        let (keys, values) =
                            unsafe { values.part(page * page_len + head * len, len) }.split_at_mut(PAGE_TOKENS * dim);
                        s.convert(&row[(heads.query + head) * dim..][..dim], 1.0, 0.0, &mut narrow);
                        put_key(&narrow[..dim], offset, keys);
                        s.convert(&row[(heads.query + heads.key_value + head) * dim..][..dim], 1.0, 0.0, &mut narrow);
                        put_value(&narrow[..dim], offset, width, values);
                    }
                }
            );
        });
    }
}

#[inline(always)]
fn put_key<E: Float>(key: &[E], offset: usize, page: &mut [E]) {
    let (lines, _) = cast_slice_mut::<E, u32>(page).as_chunks_mut::<PAGE_TOKENS>();
    for (line, word) in lines.iter_mut().zip(cast_slice::<E, [u8; 4]>(key)) {
        line[offset] = u32::from_ne_bytes(*word);
    }
}

#[inline(always)]
fn put_value<E: Float>(value: &[E], offset: usize, width: usize, page: &mut [E]) {
    if E::FORMAT.per_word() == 1 {
        return page[offset * width..][..value.len()].copy_from_slice(value);
    }
    let shift = offset % 2 * 16;
    for (word, &half) in
        cast_slice_mut::<E, u32>(page)[offset / 2 * width..].iter_mut().zip(cast_slice::<E, u16>(value))
    {
        *word = *word & !(0xffff << shift) | u32::from(half) << shift;
    }
}
