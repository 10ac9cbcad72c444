//! Finds the delimiters and line breaks of CSV that are not in quotes, 64 bytes at a time.

const BLOCK: usize = 64;

pub(super) struct Separators {
    /// Zero, then the place after each delimiter, CR and LF.
    pub(super) starts: Vec<u32>,
    /// How many of them are CR or LF.
    pub(super) breaks: usize,
    /// Whether there is no quote, and no space beside a separator, so that a cell is all that lies between two.
    pub(super) are_bare: bool,
}

impl Separators {
    /// There are none if a quote does anything but open or close a whole cell.
    pub(super) fn find(bytes: &[u8], delimiter: u8) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("popcnt") {
            #[allow(unsafe_code, reason = "choosing instructions at run time")]
            // SAFETY: the CPU has just been seen to have all that the function enables.
            return unsafe { Self::with_avx2(bytes, delimiter) };
        }
        Self::portably(bytes, delimiter)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,popcnt")]
    fn with_avx2(bytes: &[u8], delimiter: u8) -> Option<Self> {
        use std::arch::x86_64::{_mm256_cmpeq_epi8, _mm256_movemask_epi8, _mm256_set1_epi8, _mm256_setr_epi64x};
        Self::scan(bytes, delimiter, |block, byte| {
            let word = |index: usize| i64::from_le_bytes(block.as_chunks().0[index]);
            let half = |first: usize| {
                let lanes = _mm256_setr_epi64x(word(first), word(first + 1), word(first + 2), word(first + 3));
                u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(lanes, _mm256_set1_epi8(byte as i8))) as u32)
            };
            half(4) << 32 | half(0)
        })
    }

    /// The compiler turns the comparisons into vector instructions.
    fn portably(bytes: &[u8], delimiter: u8) -> Option<Self> {
        // Multiplying by this gathers the lowest bit of each byte in the highest byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        Self::scan(bytes, delimiter, |block, byte| {
            let flags = block.map(|other| u8::from(other == byte));
            let words = flags.as_chunks().0.iter().rev();
            words.fold(0, |bits, &word| bits << 8 | u64::from_le_bytes(word).wrapping_mul(GATHER) >> 56)
        })
    }

    /// `bits` has a bit for each place where a block holds a byte.
    #[inline(always)]
    fn scan(bytes: &[u8], delimiter: u8, bits: impl Fn(&[u8; BLOCK], u8) -> u64) -> Option<Self> {
        let (blocks, rest) = bytes.as_chunks::<BLOCK>();
        let mut last = [0xff; BLOCK];
        last[..rest.len()].copy_from_slice(rest);

        let (mut starts, mut count) = (vec![0; bytes.len() / 8 + 2 * BLOCK], 1);
        let (mut all_breaks, mut trimmings) = (0, 0);
        // What the byte before the block was, in the lowest bit.
        let (mut was_inside, mut was_separator, mut was_closing, mut was_space) = (0_u64, 1, 0, 0);
        for index in 0..=blocks.len() {
            let (block, offset) = (blocks.get(index).unwrap_or(&last), (index * BLOCK + 1) as u32);
            let (breaks, quotes, spaces) =
                (bits(block, b'\r') | bits(block, b'\n'), bits(block, b'"'), bits(block, b' '));
            let mut separators = breaks | bits(block, delimiter);
            if quotes | was_inside | was_closing != 0 {
                let parity = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, shift| bits ^ (bits << shift));
                let inside = parity ^ was_inside.wrapping_neg();
                let (opening, closing) = (quotes & inside, quotes & !inside);
                separators &= !inside;
                if opening & !(separators << 1 | was_separator) | (closing << 1 | was_closing) & !separators != 0 {
                    return None;
                }
                (was_inside, was_closing) = (inside >> 63, closing >> 63);
            }
            trimmings |= quotes | spaces & (separators << 1 | was_separator) | separators & (spaces << 1 | was_space);
            (was_separator, was_space) = (separators >> 63, spaces >> 63);
            all_breaks += (breaks & separators).count_ones() as usize;

            if starts.len() < count + BLOCK {
                starts.resize(2 * starts.len(), 0);
            }
            // Writing eight places whether or not there are that many spares a branch that could not be predicted.
            let (slots, _) = starts[count..count + BLOCK].as_chunks_mut::<8>();
            count += separators.count_ones() as usize;
            for slots in slots {
                for slot in slots {
                    *slot = offset + separators.trailing_zeros();
                    separators &= separators.wrapping_sub(1);
                }
                if separators == 0 {
                    break;
                }
            }
        }
        starts.truncate(count);
        (was_inside == 0).then_some(Self { starts, breaks: all_breaks, are_bare: trimmings == 0 })
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_portable_form_finds_what_this_cpus_does() {
        let mut random = StdRng::seed_from_u64(8);
        let pieces = ["a,", "é,", "some words,", "\"a,\n\",", "\r\n", " "];
        for _ in 0..500 {
            let text = String::from_iter((0..random.random_range(0..60)).map(|_| *pieces.choose(&mut random).unwrap()));
            let [found, expected] = [Separators::portably, Separators::find]
                .map(|find| find(text.as_bytes(), b',').map(|it| (it.starts, it.breaks, it.are_bare)));
            assert_eq!(found, expected, "{text:?}");
        }
    }
}
