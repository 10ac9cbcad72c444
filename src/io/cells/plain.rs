//! Quick parsers for cells as programs write them, which is nearly all cells.
//!
//! Each takes only cells that leave no doubt: the general parsers give the same value, and a column of that type
//! stays of that type. `007`, `1,234` and `01/02/2024` are left to those.

use chrono::NaiveDate;

/// Floating point holds every whole number with this many digits.
const EXACT_DIGITS: usize = 15;

const POWERS_OF_TEN: [f64; EXACT_DIGITS + 1] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

const HIGH_BITS: u64 = u64::from_le_bytes([0x80; 8]);
const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// `-123`.
#[inline]
pub(super) fn whole(cell: &[u8]) -> Option<i64> {
    let (negative, size) = sign(cell);
    let digits = Digits::of(size).filter(|digits| digits.others() == 0 && is_plain_whole(size, size.len()))?;
    Some(if negative { -digits.value() } else { digits.value() })
}

/// `-123` or `-123.45`.
#[inline]
pub(super) fn decimal(cell: &[u8]) -> Option<f64> {
    let (negative, size) = sign(cell);
    let Some(digits) = Digits::of(size) else { return long_decimal(cell) };
    let (digits, places, length) = match digits.others() {
        0 => (digits, 0, size.len()),
        others => {
            let places = others.leading_zeros() as usize / 8;
            let length = size.len().checked_sub(places + 1)?;
            (places > 0 && size[length] == b'.').then(|| (digits.without(places), places, length))?
        }
    };
    // Both are exact, so the one division rounds as a full parser does.
    let value = digits.value() as f64 / POWERS_OF_TEN[places];
    (digits.others() == 0 && is_plain_whole(size, length)).then_some(if negative { -value } else { value })
}

fn long_decimal(cell: &[u8]) -> Option<f64> {
    let size = sign(cell).1;
    let length = size.iter().position(|byte| !byte.is_ascii_digit())?;
    let [b'.', fraction @ ..] = &size[length..] else { return None };
    let is_plain = is_plain_whole(size, length) && !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit);
    is_plain.then(|| str::from_utf8(cell).ok()?.parse().ok())?
}

#[inline]
fn sign(cell: &[u8]) -> (bool, &[u8]) {
    let negative = cell.first() == Some(&b'-');
    (negative, &cell[usize::from(negative)..])
}

/// Whether the first `length` digits are a whole number with no zeros before it.
#[inline]
fn is_plain_whole(digits: &[u8], length: usize) -> bool {
    (1..=EXACT_DIGITS).contains(&length) && (digits[0] != b'0') | (length == 1)
}

/// Up to sixteen characters, worked on all at once, since a loop over them would end where no CPU can predict. A
/// digit's byte holds its value, the last is in the highest byte, and zeros come before the first.
#[derive(Clone, Copy)]
struct Digits(u128);

impl Digits {
    #[inline]
    fn of(text: &[u8]) -> Option<Self> {
        // The first and last words of the text may overlap.
        let spare = 8 * 16_usize.checked_sub(text.len())? as u32;
        let (low, high) = if let Some((&first, &last)) = text.first_chunk().zip(text.last_chunk()) {
            ((u64::from_le_bytes(first) ^ ZEROS).unbounded_shl(spare), u64::from_le_bytes(last) ^ ZEROS)
        } else if let Some((&first, &last)) = text.first_chunk().zip(text.last_chunk()) {
            let word = |bytes| u64::from(u32::from_le_bytes(bytes) ^ ZEROS as u32);
            (0, word(first) << (spare - 64) | word(last) << 32)
        } else {
            (0, text.iter().fold(0, |word, byte| word >> 8 | u64::from(byte ^ b'0') << 56))
        };
        Some(Self(u128::from(high) << 64 | u128::from(low)))
    }

    #[inline]
    fn words(self) -> [u64; 2] {
        [self.0 as u64, (self.0 >> 64) as u64]
    }

    /// The highest bit of each byte that is not a digit.
    #[inline]
    fn others(self) -> u128 {
        let [low, high] = self.words().map(|word| too_large(word, u64::from_le_bytes([0x7f - 9; 8])));
        u128::from(high) << 64 | u128::from(low)
    }

    /// Closes up the character that has `after` more after it, which are at least one.
    #[inline]
    fn without(self, after: usize) -> Self {
        let up_to_it = u128::MAX >> (8 * after);
        Self(self.0 & !up_to_it | self.0 << 8 & up_to_it)
    }

    /// Joins neighbours into numbers of two digits, then four, then eight.
    #[inline]
    fn value(self) -> i64 {
        let [first, last] = self.words().map(|word| {
            let pairs = word.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
            let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
            fours.wrapping_mul(10_000 << 32 | 1) >> 32
        });
        (first * 100_000_000 + last) as i64
    }
}

/// The highest bit of each byte that reaches it when its `headroom` is added.
#[inline]
fn too_large(bytes: u64, headroom: u64) -> u64 {
    (bytes.wrapping_add(headroom) | bytes) & HIGH_BITS
}

/// `2024-01-31`, as days since 1970.
#[inline]
pub(super) fn date(cell: &[u8]) -> Option<i32> {
    days(cell.try_into().ok()?)
}

/// `2024-01-31 16:05:09`, perhaps with a `T` and up to six decimals, as microseconds since 1970.
#[inline]
pub(super) fn timestamp(cell: &[u8]) -> Option<i64> {
    let (date, rest) = cell.split_first_chunk()?;
    let [b' ' | b'T', rest @ ..] = rest else { return None };
    let (clock, rest) = rest.split_first_chunk()?;
    let [hour, _, _, minute, _, _, second, _] = digit_pairs(clock, b"00:00:00")?;
    let micros = match rest {
        [] => 0,
        [b'.', fraction @ ..] if (1..=6).contains(&fraction.len()) => {
            Digits::of(fraction).filter(|digits| digits.others() == 0)?.value() * 10_i64.pow(6 - fraction.len() as u32)
        }
        _ => return None,
    };
    let seconds = i64::from(days(date)?) * 86_400 + i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second);
    (hour < 24 && minute < 60 && second < 60).then_some(seconds * 1_000_000 + micros)
}

/// Timestamps of every unit reach from this year to 2261.
const FIRST_YEAR: usize = 1678;
const MONTHS: usize = (2262 - FIRST_YEAR) * 12;

/// The day on which each month of those years starts, and the one after them.
static MONTH_STARTS: [i32; MONTHS + 1] = {
    let (mut starts, mut month) = ([0; MONTHS + 1], 0);
    while month < starts.len() {
        let first = NaiveDate::from_ymd_opt((FIRST_YEAR + month / 12) as i32, month as u32 % 12 + 1, 1);
        starts[month] = first.expect("each month has a first day").to_epoch_days();
        month += 1;
    }
    starts
};

#[inline]
fn days(date: &[u8; 10]) -> Option<i32> {
    let [century, ..] = digit_pairs(date.first_chunk()?, b"0000-00-")?;
    let [year, _, _, month @ 1..=12, _, _, day @ 1..=31, _] = digit_pairs(date.last_chunk()?, b"00-00-00")? else {
        return None;
    };
    let year = (usize::from(century) * 100 + usize::from(year)).checked_sub(FIRST_YEAR)?;
    let [start, next] = *MONTH_STARTS.get(year * 12 + usize::from(month) - 1..)?.first_chunk()?;
    Some(start + i32::from(day) - 1).filter(|&days| days < next)
}

/// At each place, the two-digit number that starts there, if `text` has a digit for each zero of `form` and its other
/// characters as they are.
#[inline]
fn digit_pairs(text: &[u8; 8], form: &[u8; 8]) -> Option<[u8; 8]> {
    let digits = u64::from_le_bytes(*text) ^ u64::from_le_bytes(*form);
    let headroom = u64::from_le_bytes(form.map(|byte| if byte == b'0' { 0x7f - 9 } else { 0x7f }));
    (too_large(digits, headroom) == 0).then(|| (digits * 10 + (digits >> 8)).to_le_bytes())
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::date::Moment;
    use super::super::number::{Shape, plain_shape};
    use super::*;

    #[test]
    fn numbers_are_those_of_the_standard_parser() {
        let mut random = StdRng::seed_from_u64(5);
        let alphabet = b"00112345678901234567899..-+e,";
        let mut taken = 0;
        for _ in 0..100_000 {
            let length = random.random_range(0..22);
            let cell: String = (0..length).map(|_| char::from(*alphabet.choose(&mut random).unwrap())).collect();
            if let Some(value) = whole(cell.as_bytes()) {
                assert_eq!((Ok(value), plain_shape(&cell)), (cell.parse(), Some(Shape::Whole)), "{cell}");
            }
            if let Some(value) = decimal(cell.as_bytes()) {
                assert_eq!(Ok(value.to_bits()), cell.parse().map(f64::to_bits), "{cell}");
                assert!(matches!(plain_shape(&cell), Some(Shape::Whole | Shape::Fraction)), "{cell}");
                taken += 1;
            }
        }
        assert!(taken > 10_000, "{taken}");
    }

    #[test]
    fn every_day_is_counted_as_chrono_counts_it() {
        for (year, month, day) in (1678..=2261).flat_map(|year| (0..14 * 33).map(move |n| (year, n / 33, n % 33))) {
            let expected = NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days());
            assert_eq!(date(format!("{year}-{month:02}-{day:02}").as_bytes()), expected, "{year} {month} {day}");
        }
    }

    #[test]
    fn a_timestamp_with_any_byte_changed_is_refused_or_read_as_the_general_parser_reads_it() {
        for cell in ["2024-02-29 23:59:59.123456", "1969-12-31T00:00:00.5", "2000-01-01 10:20:30"] {
            assert!(timestamp(cell.as_bytes()).is_some());
            for (at, byte) in (0..cell.len()).flat_map(|at| (0..128).map(move |byte| (at, char::from(byte)))) {
                let cell = format!("{}{byte}{}", &cell[..at], &cell[at + 1..]);
                let Some(micros) = timestamp(cell.as_bytes()) else { continue };
                let moment = Moment::parse(&cell).expect(&cell);
                let expected = moment.day_first.unwrap().and_time(moment.time.unwrap()).and_utc().timestamp_micros();
                assert_eq!((micros, moment.offset), (expected, None), "{cell}");
            }
        }
    }
}
