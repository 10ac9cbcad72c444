//! The innermost loop of every product: a tile of sums that stays in registers.
//!
//! The right-hand side is made of 32-bit words, each holding the next one, two or four values of one column. The
//! left-hand side is read where it lies, a row at a time. So all number formats share one loop and one layout.

use half::bf16;

use super::simd::{Element, Lanes, prefetch};

/// The most rows in a tile. Six rows of `TILE_VECTORS` sums leave just enough registers for the operands.
pub(super) const TILE_ROWS: usize = 6;

/// The number types of a product's two sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    F32,
    /// f32 on the left and bfloat16 on the right, multiplied as f32. For a checkpoint that is stored in bfloat16 this
    /// is exact, and reads half the memory.
    Widened,
    Bf16,
    /// `u8` on the left and `i8` on the right. The sums are `i32`s.
    Int8,
}

impl Format {
    /// The values in one word of the right-hand side.
    pub(super) const fn per_word(self) -> usize {
        match self {
            Self::F32 => 1,
            Self::Widened | Self::Bf16 => 2,
            Self::Int8 => 4,
        }
    }

    /// The bytes of the left-hand side that meet one word.
    pub(super) const fn left_bytes(self) -> usize {
        if matches!(self, Self::Widened) { 8 } else { 4 }
    }
}

/// A [`Format`] that is known at compile time.
pub(super) trait Operands {
    const FORMAT: Format;
    /// Whether a tile leaves the weights that it widens in [`Ahead::widened`], for later tiles to read as f32.
    const KEEPS_WIDENED: bool = false;
}

/// A type that both sides of a product can have.
pub(super) trait Float: Element + Operands {}

pub(super) struct Widened<const KEEPS: bool>;

impl Operands for f32 {
    const FORMAT: Format = Format::F32;
}

impl<const KEEPS: bool> Operands for Widened<KEEPS> {
    const FORMAT: Format = Format::Widened;
    const KEEPS_WIDENED: bool = KEEPS;
}

impl Operands for bf16 {
    const FORMAT: Format = Format::Bf16;
}

impl Operands for u8 {
    const FORMAT: Format = Format::Int8;
}

impl Float for f32 {}
impl Float for bf16 {}

/// Work for later tiles, a little of which is done with each word so that it hides behind arithmetic.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    /// The next memory to fetch.
    pub(super) address: *const u8,
    /// The bytes to move on by with each word.
    pub(super) step: usize,
    /// Where the next widened weights go, if they are kept.
    pub(super) widened: *mut f32,
}

impl Ahead {
    #[inline(always)]
    pub(super) fn fetch<T>(address: *const T, step: usize) -> Self {
        Self { address: address.cast(), step, widened: std::ptr::null_mut() }
    }
}

/// `R` rows of `V` vectors of sums.
pub(super) struct Tile<S: Lanes, const R: usize, const V: usize>(pub(super) [[S::V; V]; R]);

impl<S: Lanes, const R: usize, const V: usize> Tile<S, R, V> {
    #[inline(always)]
    pub(super) fn zero(s: S) -> Self {
        Self([[s.zero(); V]; R])
    }

    /// The tile whose rows start `pitch` values apart in `from`.
    #[inline(always)]
    pub(super) fn load(s: S, from: &[f32], pitch: usize) -> Self {
        let mut tile = Self::zero(s);
        for r in 0..R {
            let row = &from[r * pitch..][..V * S::LANES];
            for v in 0..V {
                tile.0[r][v] = s.load(&row[v * S::LANES..]);
            }
        }
        tile
    }

    #[inline(always)]
    pub(super) fn store(&self, s: S, to: &mut [f32], pitch: usize) {
        for r in 0..R {
            let row = &mut to[r * pitch..][..V * S::LANES];
            for v in 0..V {
                s.store(&mut row[v * S::LANES..], self.0[r][v]);
            }
        }
    }

    /// Adds the products of `words` words. Word `w` of vector `v` is at `right[v] + w * pitch`.
    ///
    /// # Safety
    /// Each of `left` is valid for `words * FORMAT.left_bytes()` bytes, and each word's address for a vector. If
    /// weights are kept, `ahead.widened` has room for them.
    #[inline(always)]
    pub(super) unsafe fn accumulate<F: Operands>(
        &mut self,
        s: S,
        left: [*const u8; R],
        right: [*const f32; V],
        pitch: usize,
        words: usize,
        ahead: &mut Ahead,
    ) {
        let passes = F::FORMAT.left_bytes() / 4;
        for word in 0..words {
            prefetch(ahead.address);
            ahead.address = ahead.address.wrapping_add(ahead.step);
            for pass in 0..passes {
                let mut columns = [s.zero(); V];
                for v in 0..V {
                    // SAFETY: the caller vouches for this word.
                    let packed = unsafe { s.read(right[v].add(word * pitch)) };
                    columns[v] = if passes == 2 { s.half(packed, pass) } else { packed };
                    if F::KEEPS_WIDENED {
                        // SAFETY: the caller vouches for the room.
                        unsafe { s.write(ahead.widened, columns[v]) };
                        ahead.widened = ahead.widened.wrapping_add(S::LANES);
                    }
                }
                for (row, sums) in left.iter().zip(&mut self.0) {
                    // SAFETY: the caller vouches for the row's length.
                    let x = s.splat(unsafe { row.cast::<f32>().add(word * passes + pass).read_unaligned() });
                    for v in 0..V {
                        sums[v] = match F::FORMAT {
                            Format::F32 | Format::Widened => s.mul_add(x, columns[v], sums[v]),
                            Format::Bf16 => s.dot_bf16(x, columns[v], sums[v]),
                            Format::Int8 => s.dot_bytes(x, columns[v], sums[v]),
                        };
                    }
                }
            }
        }
    }
}

/// Evaluates `$body` with the constant `$name` equal to `$value`, which is one of the listed numbers.
macro_rules! with_const {
    ($name:ident = $value:expr, [$($number:literal)*], $body:expr) => {
        match $value {
            $($number => {
                const $name: usize = $number;
                $body
            })*
            _ => unreachable!("a tile of an unknown size"),
        }
    };
}

pub(super) use with_const;
