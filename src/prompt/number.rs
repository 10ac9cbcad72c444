//! Numbers under a format specification, digit for digit as Python writes them.

use super::spec::Spec;

impl Spec {
    pub(super) fn write_whole(&self, value: i128, out: &mut String) {
        let size = value.unsigned_abs();
        let (prefix, digits) = match self.kind {
            None | Some('d' | 'n') => ("", size.to_string()),
            Some('b') => ("0b", format!("{size:b}")),
            Some('o') => ("0o", format!("{size:o}")),
            Some('x') => ("0x", format!("{size:x}")),
            Some('X') => ("0X", format!("{size:X}")),
            _ => return self.write_float(value as f64, out),
        };
        let sign = self.sign_of(value < 0).to_owned() + if self.alternate { prefix } else { "" };
        self.write_digits(&sign, &digits, "", if prefix.is_empty() { 3 } else { 4 }, out);
    }

    pub(super) fn write_float(&self, value: f64, out: &mut String) {
        let size = if self.kind == Some('%') { value.abs() * 100.0 } else { value.abs() };
        let precision = self.precision.unwrap_or(6);
        let mut text = match self.kind {
            _ if size.is_nan() => "nan".into(),
            _ if size.is_infinite() => "inf".into(),
            Some('f' | 'F' | '%') => self.with_point(format!("{size:.precision$}")),
            Some('e' | 'E') => {
                let (digits, exponent) = scientific(size, Some(precision));
                self.with_exponent(digits, exponent)
            }
            _ => self.general(size),
        };
        if matches!(self.kind, Some('E' | 'F' | 'G')) {
            text.make_ascii_uppercase();
        }
        self.write_unsigned(value.is_sign_negative() && !value.is_nan(), text, out);
    }

    /// `unscaled` has `scale` decimal places. Fixed notation is exact, and rounds a half to even as `Decimal` does.
    pub(super) fn write_decimal(&self, unscaled: i128, scale: i8, out: &mut String) {
        let is_fixed = matches!(self.kind, Some('f' | 'F')) || (self.kind, self.precision) == (None, None);
        let Some(stored) = usize::try_from(scale).ok().filter(|_| is_fixed) else {
            return self.write_float(unscaled as f64 / 10_f64.powi(scale.into()), out);
        };
        let places = self.precision.unwrap_or(stored);
        let unit = 10_u128.pow(stored.saturating_sub(places) as u32);
        let (kept, dropped) = (unscaled.unsigned_abs() / unit, unscaled.unsigned_abs() % unit);
        let rounded = kept + u128::from(2 * dropped > unit || (2 * dropped == unit && kept % 2 == 1));
        let mut text = format!("{rounded:0width$}", width = stored.min(places) + 1);
        text.push_str(&"0".repeat(places.saturating_sub(stored)));
        if places > 0 {
            text.insert(text.len() - places, '.');
        }
        self.write_unsigned(unscaled < 0, self.with_point(text), out);
    }

    /// `g`, and the form with no type, which keeps `.0` and without a precision has just the digits it needs.
    fn general(&self, size: f64) -> String {
        let untyped = self.kind.is_none();
        let significant = self.precision.or((!untyped).then_some(6)).map(|precision| precision.max(1));
        let (digits, exponent) = scientific(size, significant.map(|count| count - 1));
        let trim = |text: String| match text.contains('.') && !self.alternate {
            true => text.trim_end_matches('0').trim_end_matches('.').into(),
            false => text,
        };
        if !(-4..significant.map_or(16, |count| count as i32 - i32::from(untyped))).contains(&exponent) {
            return self.with_exponent(trim(digits), exponent);
        }
        let fixed = match significant {
            Some(count) => trim(format!("{size:.*}", (count as i32 - 1 - exponent) as usize)),
            None => format!("{size:.*}", (digits.len().saturating_sub(2) as i32 - exponent).max(0) as usize),
        };
        if untyped && !fixed.contains('.') { fixed + ".0" } else { self.with_point(fixed) }
    }

    fn with_point(&self, digits: String) -> String {
        if self.alternate && !digits.contains('.') { digits + "." } else { digits }
    }

    fn with_exponent(&self, digits: String, exponent: i32) -> String {
        format!("{}e{exponent:+03}", self.with_point(digits))
    }

    fn write_unsigned(&self, negative: bool, mut text: String, out: &mut String) {
        let is_zero =
            text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e')).all(|byte| b"0.".contains(&byte));
        if self.kind == Some('%') {
            text.push('%');
        }
        let (whole, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        self.write_digits(self.sign_of(negative && !(is_zero && self.no_negative_zero)), whole, rest, 3, out);
    }

    fn sign_of(&self, negative: bool) -> &'static str {
        match self.sign {
            _ if negative => "-",
            Some('+') => "+",
            Some(' ') => " ",
            _ => "",
        }
    }

    /// Groups the digits of `whole`. Zeros that pad the number are grouped with them.
    fn write_digits(&self, sign: &str, whole: &str, rest: &str, group: usize, out: &mut String) {
        let align = self.align.unwrap_or(if self.zero_padded { '=' } else { '>' });
        let Some(separator) = self.grouping.filter(|_| !whole.is_empty()) else {
            return self.pad(sign, &format!("{whole}{rest}"), align, out);
        };
        let room =
            if (self.fill(), align) == ('0', '=') { self.width.saturating_sub(sign.len() + rest.len()) } else { 0 };
        let mut count = whole.len();
        while count + (count - 1) / group < room {
            count += 1;
        }
        let mut body = String::new();
        for (index, digit) in format!("{whole:0>count$}").chars().enumerate() {
            if index > 0 && (count - index).is_multiple_of(group) {
                body.push(separator);
            }
            body.push(digit);
        }
        self.pad(sign, &(body + rest), align, out);
    }
}

/// `d.ddd` and the power of ten, with `places` decimals or else the fewest that read back as `size`.
fn scientific(size: f64, places: Option<usize>) -> (String, i32) {
    let mut text = places.map_or_else(|| format!("{size:e}"), |places| format!("{size:.places$e}"));
    let marker = text.find('e').expect("a finite number has an exponent");
    let exponent = text[marker + 1..].parse().expect("an exponent is a number");
    text.truncate(marker);
    (text, exponent)
}
