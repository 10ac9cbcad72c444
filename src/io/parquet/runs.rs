//! Parquet's hybrid of run-length and bit-packed encoding, read as runs of equal numbers.

use bytes::Bytes;

/// Each number with how often it repeats. It ends where the bytes do, which may be after some padding.
#[derive(Default)]
pub(super) struct Runs {
    bytes: Bytes,
    /// The width of a number, at most 32.
    bits: usize,
    /// Where the next header starts.
    next_byte: usize,
    /// The bit-packed numbers that come before it, and where the first of them starts.
    packed: usize,
    next_bit: usize,
}

impl Runs {
    pub(super) fn new(bytes: Bytes, bits: usize) -> Option<Self> {
        (bits <= 32).then_some(Self { bytes, bits, ..Self::default() })
    }

    fn header(&mut self) -> Option<usize> {
        let mut header = 0;
        for shift in (0..32).step_by(7) {
            let byte = usize::from(*self.bytes.get(self.next_byte)?);
            self.next_byte += 1;
            header |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(header);
            }
        }
        None
    }

    fn number(&mut self) -> Option<u32> {
        let (first, end) = (self.next_bit, self.next_bit + self.bits);
        let bytes = self.bytes.get(first / 8..end.div_ceil(8))?;
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        self.next_bit = end;
        Some((word >> (first % 8) & ((1 << self.bits) - 1)) as u32)
    }
}

impl Iterator for Runs {
    type Item = (u32, usize);

    fn next(&mut self) -> Option<Self::Item> {
        while self.packed == 0 {
            let header = self.header()?;
            let count = header / 2;
            self.next_bit = 8 * self.next_byte;
            if header % 2 == 1 {
                (self.packed, self.next_byte) = (8 * count, self.next_byte + count * self.bits);
            } else {
                self.next_byte += self.bits.div_ceil(8);
                if count > 0 {
                    return Some((self.number()?, count));
                }
            }
        }
        self.packed -= 1;
        Some((self.number()?, 1))
    }
}
