//! Weights in the order that a product reads them: panels of columns, and in a panel, word after word.

use bytemuck::{cast_slice, cast_slice_mut};
use candle_core::Tensor;
use half::bf16;

use super::buffer::Buffer;
use super::simd::{Lanes, vectorized};
use super::spread::spread;
use super::table::Table;
use super::tile::Format;
use crate::Result;

/// What a row of weights meets.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// A matrix's row, which at int8 is [`spread`].
    Linear,
    /// This many rows of pixels.
    Window(usize),
}

/// The right-hand side of a product, with its bias. Columns are filled up to whole panels with zeros.
pub(super) struct Packed {
    pub(super) format: Format,
    /// Panels × segments × words × columns.
    pub(super) words: Buffer,
    /// The columns that are not filling.
    pub(super) outputs: usize,
    /// A row of the left-hand side lies in this many pieces: one for each row of a convolution's window.
    pub(super) segments: usize,
    pub(super) segment_words: usize,
    pub(super) bias: Vec<f32>,
    /// At int8, what one unit of each column is worth.
    pub(super) scales: Vec<f32>,
    /// At int8, the sum of each column's weights.
    pub(super) sums: Vec<f32>,
}

impl Packed {
    /// Packs `weight` (outputs × inputs). Column `c` takes row `order[c]`, or zeros where there is no such row.
    pub(super) fn new<S: Lanes>(
        s: S,
        format: Format,
        weight: &Tensor,
        bias: Option<&Tensor>,
        form: Form,
        order: &[usize],
    ) -> Result<Self> {
        let (weight, bias) = (Table::new(weight)?, bias.map(super::floats).transpose()?.unwrap_or_default());
        let segments = if let Form::Window(rows) = form { rows } else { 1 };
        let segment = weight.width() / segments;
        let segment_words = segment.div_ceil(format.per_word());
        let (words, columns) = (segments * segment_words, order.len().next_multiple_of(S::PANEL));
        let mut packed = Self {
            format,
            words: Buffer::new::<u32>(columns * words),
            outputs: order.len(),
            segments,
            segment_words,
            bias: vec![0.0; columns],
            scales: vec![0.0; columns],
            sums: vec![0.0; columns],
        };
        let [mut row, mut spare] = [(); 2].map(|()| vec![0.0; weight.width()]);
        // A vector's worth of columns is encoded at once, so that the transposition writes whole cache lines.
        let mut encoded = vec![0u32; S::LANES * words];
        vectorized!(s, {
            for (first, sources) in (0..).step_by(S::LANES).zip(order.chunks(S::LANES)) {
                encoded.fill(0);
                for ((column, &source), encoded) in (first..).zip(sources).zip(encoded.chunks_exact_mut(words)) {
                    if source < weight.len() {
                        weight.copy_row(s, source, &mut row);
                        if format == Format::Int8 && form == Form::Linear {
                            spread(s, &row, &mut spare);
                            std::mem::swap(&mut row, &mut spare);
                        }
                        packed.bias[column] = bias.get(source).copied().unwrap_or(0.0);
                        packed.encode(s, column, &row, encoded);
                    }
                }
                let panel = &mut packed.words.view_mut::<u32>()[first / S::PANEL * S::PANEL * words..];
                for (word, to) in panel.chunks_exact_mut(S::PANEL).take(words).enumerate() {
                    for (lane, to) in to[first % S::PANEL..][..S::LANES].iter_mut().enumerate() {
                        *to = encoded[lane * words + word];
                    }
                }
            }
        });
        Ok(packed)
    }

    #[inline(always)]
    fn encode<S: Lanes>(&mut self, s: S, column: usize, row: &[f32], words: &mut [u32]) {
        if self.format == Format::Int8 {
            let largest = cast_slice::<f32, u32>(row).iter().fold(0, |largest, bits| largest.max(bits & 0x7fff_ffff));
            self.scales[column] = (f32::from_bits(largest) / 127.0).max(f32::MIN_POSITIVE);
        }
        for (from, to) in row.chunks(row.len() / self.segments).zip(words.chunks_mut(self.segment_words)) {
            match self.format {
                Format::F32 => to.copy_from_slice(cast_slice(from)),
                Format::Widened | Format::Bf16 => s.convert::<f32, bf16>(from, 1.0, 0.0, cast_slice_mut(to)),
                Format::Int8 => {
                    let bytes: &mut [u8] = &mut cast_slice_mut(to)[..from.len()];
                    s.convert(from, self.scales[column].recip(), 128.0, bytes);
                    bytes.iter_mut().for_each(|byte| *byte ^= 128);
                    let sum: i32 = bytes.iter().map(|&byte| i32::from(byte as i8)).sum();
                    self.sums[column] += sum as f32 * self.scales[column];
                }
            }
        }
    }

    /// The words in a column.
    pub(super) fn depth(&self) -> usize {
        self.segments * self.segment_words
    }
}
