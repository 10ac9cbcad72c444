//! Quick parsers for cells as programs write them, which is nearly all cells.
//!
//! Each takes only cells that leave no doubt: the general parsers give the same value, and a column of that type
//! stays of that type. `007`, `1,234` and `01/02/2024` are left to those.

/// Floating point holds every whole number with this many digits.
const EXACT_DIGITS: usize = 15;

const POWERS_OF_TEN: [f64; EXACT_DIGITS + 1] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// `-123`.
#[inline]
pub(super) fn whole(cell: &str) -> Option<i64> {
    let (negative, size, _, rest) = whole_part(cell.as_bytes())?;
    rest.is_empty().then_some(if negative { -(size as i64) } else { size as i64 })
}

/// `-123` or `-123.45`.
#[inline]
pub(super) fn decimal(cell: &str) -> Option<f64> {
    let (negative, size, length, rest) = whole_part(cell.as_bytes())?;
    let size = match rest {
        [] => size as f64,
        [b'.', fraction @ ..] => {
            let (digits, places) = append_digits(size, fraction);
            if places == 0 || places < fraction.len() {
                return None;
            }
            if length + places > EXACT_DIGITS {
                return cell.parse().ok();
            }
            // Both are exact, so the one division rounds as a full parser does.
            digits as i64 as f64 / POWERS_OF_TEN[places]
        }
        _ => return None,
    };
    Some(if negative { -size } else { size })
}

/// The sign, the value and length of the digits after it, and what follows them.
#[inline]
fn whole_part(bytes: &[u8]) -> Option<(bool, u64, usize, &[u8])> {
    let negative = bytes.first() == Some(&b'-');
    let bytes = &bytes[usize::from(negative)..];
    let (size, length) = append_digits(0, bytes);
    let is_plain = (1..=EXACT_DIGITS).contains(&length) && (bytes[0] != b'0' || length == 1);
    is_plain.then(|| (negative, size, length, &bytes[length..]))
}

/// `value` with the leading digits of `bytes` put after it, and their number. Too many of them wrap.
#[inline]
fn append_digits(mut value: u64, bytes: &[u8]) -> (u64, usize) {
    let mut length = 0;
    while let Some(digit @ 0..=9) = bytes.get(length).map(|byte| byte.wrapping_sub(b'0')) {
        (value, length) = (value.wrapping_mul(10).wrapping_add(digit.into()), length + 1);
    }
    (value, length)
}

/// `2024-01-31`, as days since 1970.
#[inline]
pub(super) fn date(cell: &str) -> Option<i32> {
    days(cell.as_bytes().try_into().ok()?)
}

/// `2024-01-31 16:05:09`, perhaps with a `T` and up to six decimals, as microseconds since 1970.
#[inline]
pub(super) fn timestamp(cell: &str) -> Option<i64> {
    let (date, rest) = cell.as_bytes().split_first_chunk()?;
    let [b' ' | b'T', rest @ ..] = rest else { return None };
    let (clock, rest) = rest.split_first_chunk()?;
    let [hour, _, _, minute, _, _, second, _] = digit_pairs(clock, b"00:00:00")?;
    let micros = match rest {
        [] => 0,
        [b'.', fraction @ ..] if (1..=6).contains(&fraction.len()) => {
            let (digits, places) = append_digits(0, fraction);
            (places == fraction.len()).then(|| digits as i64 * 10_i64.pow(6 - places as u32))?
        }
        _ => return None,
    };
    let seconds = i64::from(days(date)?) * 86_400 + i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second);
    (hour < 24 && minute < 60 && second < 60).then_some(seconds * 1_000_000 + micros)
}

/// Only for the years that timestamps of every unit reach.
#[inline]
fn days(date: &[u8; 10]) -> Option<i32> {
    const DAYS_BEFORE_MONTH: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    const DAYS_BEFORE_1970: i32 = 719_162;
    let [century, ..] = digit_pairs(date.first_chunk()?, b"0000-00-")?;
    let [year, _, _, month, _, _, day, _] = digit_pairs(date.last_chunk()?, b"00-00-00")?;
    let (year, month, day) = (u32::from(century) * 100 + u32::from(year), usize::from(month), u32::from(day));
    if !(1678..=2261).contains(&year) || !(1..=12).contains(&month) {
        return None;
    }
    let is_leap = year.is_multiple_of(4) & (!year.is_multiple_of(100) | year.is_multiple_of(400));
    let before = |month: usize| DAYS_BEFORE_MONTH[month - 1] + u32::from(is_leap & (month > 2));
    let (past, day_of_year) = (year - 1, before(month) + day);
    let days = past * 365 + past / 4 - past / 100 + past / 400 + day_of_year - 1;
    (day > 0 && day_of_year <= before(month + 1)).then_some(days as i32 - DAYS_BEFORE_1970)
}

/// At each place, the two-digit number that starts there, if `text` has a digit for each zero of `form` and its other
/// characters as they are.
#[inline]
fn digit_pairs(text: &[u8; 8], form: &[u8; 8]) -> Option<[u8; 8]> {
    const HIGH_BITS: u64 = u64::from_le_bytes([0x80; 8]);
    let digits = u64::from_le_bytes(*text) ^ u64::from_le_bytes(*form);
    // Adding these carries a byte that is too large into its highest bit.
    let headroom = u64::from_le_bytes(form.map(|byte| if byte == b'0' { 0x7f - 9 } else { 0x7f }));
    ((digits.wrapping_add(headroom) | digits) & HIGH_BITS == 0).then(|| (digits * 10 + (digits >> 8)).to_le_bytes())
}

#[cfg(test)]
mod tests {
    use chrono::NaiveDate;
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
            if let Some(value) = whole(&cell) {
                assert_eq!((Ok(value), plain_shape(&cell)), (cell.parse(), Some(Shape::Whole)), "{cell}");
            }
            if let Some(value) = decimal(&cell) {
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
            assert_eq!(date(&format!("{year}-{month:02}-{day:02}")), expected, "{year} {month} {day}");
        }
    }

    #[test]
    fn a_timestamp_with_any_byte_changed_is_refused_or_read_as_the_general_parser_reads_it() {
        for cell in ["2024-02-29 23:59:59.123456", "1969-12-31T00:00:00.5", "2000-01-01 10:20:30"] {
            assert!(timestamp(cell).is_some());
            for (at, byte) in (0..cell.len()).flat_map(|at| (0..128).map(move |byte| (at, char::from(byte)))) {
                let cell = format!("{}{byte}{}", &cell[..at], &cell[at + 1..]);
                let Some(micros) = timestamp(&cell) else { continue };
                let moment = Moment::parse(&cell).expect(&cell);
                let expected = moment.day_first.unwrap().and_time(moment.time.unwrap()).and_utc().timestamp_micros();
                assert_eq!((micros, moment.offset), (expected, None), "{cell}");
            }
        }
    }
}
