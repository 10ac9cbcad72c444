//! Python's format specification: `[[fill]align][sign][z][#][0][width][grouping][.precision][type]`.

use std::iter::repeat_n;

/// Far above any real use, and low enough that a typing slip cannot fill memory.
const MAX_WIDTH: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Spec {
    pub(super) fill: Option<char>,
    pub(super) align: Option<char>,
    pub(super) sign: Option<char>,
    /// `z`
    pub(super) no_negative_zero: bool,
    /// `#`
    pub(super) alternate: bool,
    pub(super) zero_padded: bool,
    pub(super) width: usize,
    pub(super) grouping: Option<char>,
    pub(super) precision: Option<usize>,
    pub(super) kind: Option<char>,
}

impl Spec {
    /// Nothing if `text` is not a specification.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut rest = text;
        let has_fill = text.chars().nth(1).is_some_and(|second| "<>=^".contains(second));
        let fill = take(&mut rest, |_| has_fill);
        let mut one_of = |choices: &str| take(&mut rest, |c| choices.contains(c));
        let (align, sign) = (one_of("<>=^"), one_of("+- "));
        let (no_negative_zero, alternate) = (one_of("z").is_some(), one_of("#").is_some());
        let zero_padded = !has_fill && one_of("0").is_some();
        let width = take_number(&mut rest).unwrap_or(0);
        let grouping = take(&mut rest, |c| matches!(c, ',' | '_'));
        let precision = if take(&mut rest, |c| c == '.').is_some() { Some(take_number(&mut rest)?) } else { None };
        let kind = take(&mut rest, |c| "bdeEfFgGnosxX%".contains(c));
        let spec =
            Self { fill, align, sign, no_negative_zero, alternate, zero_padded, width, grouping, precision, kind };
        (rest.is_empty() && width <= MAX_WIDTH && (kind == Some('s') || kind.is_none() || precision <= Some(MAX_WIDTH)))
            .then_some(spec)
    }

    pub(super) fn suits_text(&self) -> bool {
        matches!(self.kind, None | Some('s'))
            && self.align != Some('=')
            && (self.sign, self.grouping, self.alternate, self.no_negative_zero) == (None, None, false, false)
    }

    pub(super) fn suits_fractions(&self) -> bool {
        let kind_suits = match self.kind {
            Some('n') => self.grouping.is_none(),
            kind => kind.is_none_or(|kind| "eEfFgG%".contains(kind)),
        };
        kind_suits && self.precision <= Some(MAX_WIDTH)
    }

    pub(super) fn suits_whole_numbers(&self) -> bool {
        let plain = self.precision.is_none() && !self.no_negative_zero;
        match self.kind {
            None | Some('d') => plain,
            Some('n') => plain && self.grouping.is_none(),
            Some('b' | 'o' | 'x' | 'X') => plain && self.grouping != Some(','),
            _ => self.suits_fractions(),
        }
    }

    /// The precision is the most characters to keep.
    pub(super) fn write_text(&self, text: &str, out: &mut String) {
        let end = self.precision.and_then(|most| text.char_indices().nth(most)).map_or(text.len(), |(end, _)| end);
        self.pad("", &text[..end], self.align.unwrap_or('<'), out);
    }

    pub(super) fn fill(&self) -> char {
        self.fill.unwrap_or(if self.zero_padded { '0' } else { ' ' })
    }

    /// Writes `sign` and `body` at the width. `=` puts the fill between them.
    pub(super) fn pad(&self, sign: &str, body: &str, align: char, out: &mut String) {
        let missing = self.width.saturating_sub(sign.len() + body.chars().take(self.width).count());
        let (before, between) = match align {
            '<' => (0, 0),
            '^' => (missing / 2, 0),
            '=' => (0, missing),
            _ => (missing, 0),
        };
        out.extend(repeat_n(self.fill(), before));
        out.push_str(sign);
        out.extend(repeat_n(self.fill(), between));
        out.push_str(body);
        out.extend(repeat_n(self.fill(), missing - before - between));
    }
}

fn take(rest: &mut &str, wanted: impl Fn(char) -> bool) -> Option<char> {
    let first = rest.chars().next().filter(|&first| wanted(first))?;
    *rest = &rest[first.len_utf8()..];
    Some(first)
}

fn take_number(rest: &mut &str) -> Option<usize> {
    let digits;
    (digits, *rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}
