//! Buffers in a device's memory, and the padded shapes that they are launched with.

use std::sync::Arc;

use super::device::Memory;

/// Rounds a number of rows up to one of a few sizes, so that steps of like size have the same commands and share a
/// graph and their libraries' plans. Past 512 rows it adds a sixteenth at most.
///
/// The extra rows hold anything at all, NaN included. No op lets one row reach another, and none is read back.
pub(super) fn padded(rows: usize) -> usize {
    if rows <= 32 { rows.next_power_of_two() } else { rows.next_multiple_of(32.max((1 << rows.ilog2()) / 16)) }
}

/// Memory that only grows.
#[derive(Default)]
pub(super) struct Buffer {
    pub(super) memory: Option<Arc<dyn Memory>>,
    pub(super) bytes: usize,
}

/// An offset in bytes into a buffer.
#[derive(Clone, Copy)]
pub(super) struct Place<'a>(pub(super) &'a Buffer, pub(super) usize);

impl Buffer {
    pub(super) fn at(&self, offset: usize) -> Option<Place<'_>> {
        Some(Place(self, offset))
    }

    pub(super) fn start(&self) -> Option<Place<'_>> {
        self.at(0)
    }
}

/// How many rows or images there are, and how many are launched.
#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub(super) real: usize,
    pub(super) padded: usize,
}

impl Count {
    pub(super) fn new(real: usize) -> Self {
        Self { real, padded: padded(real) }
    }

    /// Images have fewer sizes than rows, since cuDNN may compile a kernel for each size of each layer. A batch is
    /// short of its full size only when the GPU has time to spare.
    pub(super) fn of_images(real: usize) -> Self {
        Self {
            real,
            padded: [1, 4, 16, 32].into_iter().find(|&size| size >= real).unwrap_or(real.next_multiple_of(64)),
        }
    }

    pub(super) fn times(self, factor: usize) -> Self {
        Self { real: self.real * factor, padded: self.padded * factor }
    }
}

#[derive(Default)]
pub struct Matrix {
    pub(super) data: Buffer,
    pub(super) rows: Count,
    pub(super) width: usize,
}

#[derive(Default)]
pub struct Maps {
    pub(super) data: Buffer,
    pub(super) images: Count,
    pub(super) height: usize,
    pub(super) width: usize,
    pub(super) channels: usize,
}

impl Maps {
    pub(super) fn shape(&self) -> [usize; 4] {
        [self.images.padded, self.height, self.width, self.channels]
    }

    pub(super) fn len(&self) -> usize {
        self.shape().iter().product()
    }
}

/// What ops keep between their own commands. The stream runs in order, so the next op can reuse it at once.
#[derive(Default)]
pub(super) struct Scratch {
    /// Gates, or unfolded windows.
    pub(super) wide: Buffer,
    /// Logits.
    pub(super) scores: Buffer,
    /// The bytes of images.
    pub(super) bytes: Buffer,
    /// Photos at their full size.
    pub(super) decoded: Buffer,
    /// A few words for each row, from the host and for the host.
    pub(super) settings: Buffer,
    pub(super) answers: Buffer,
    /// The tokens that a penalty applies to.
    pub(super) seen: Buffer,
    /// The tokens that rows may take.
    pub(super) masks: Buffer,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_adds_little_and_leaves_few_sizes() {
        assert!((1..20_000).all(|rows| padded(rows) >= rows && padded(padded(rows)) == padded(rows)));
        assert!((512..20_000).all(|rows| padded(rows) - rows <= rows / 16));
        assert_eq!((4097..=8192).filter(|&rows| padded(rows) == rows).count(), 16);
    }
}
