//! The type that holds every JSON value seen at one place in the rows, found without building the values.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::io::MAX_COLUMNS;
use crate::io::cells::{EXACT_IN_FLOAT, Evidence, Place, Rules};

#[derive(Clone, Default)]
pub(super) enum Shape {
    #[default]
    Null,
    Bool,
    /// `large` if floating point would round one of the whole numbers.
    Number {
        fraction: bool,
        large: bool,
    },
    /// Strings, which may all be dates if they are a column of their own.
    Strings(Option<Box<Evidence>>),
    /// Scalars that only text holds without loss.
    Mixed,
    List(Box<Shape>),
    Object(IndexMap<String, Shape>),
}

impl Shape {
    /// Widens the shape of whole rows to hold one more.
    pub(super) fn observe(&mut self, text: &str, rules: &Rules, place: &dyn Fn() -> Place) -> serde_json::Result<()> {
        self.watch(Level::Row, text, rules, place)
    }

    /// Widens the shape of the column `key` to hold one more value.
    pub(super) fn observe_cell(
        &mut self,
        key: &str,
        text: &str,
        rules: &Rules,
        place: &dyn Fn() -> Place,
    ) -> serde_json::Result<()> {
        self.watch(Level::Column(key), text, rules, place)
    }

    fn watch(
        &mut self,
        level: Level<'_>,
        text: &str,
        rules: &Rules,
        place: &dyn Fn() -> Place,
    ) -> serde_json::Result<()> {
        let line = Line { text, place, rules, long_wholes: OnceCell::new() };
        let mut json = serde_json::Deserializer::from_str(text);
        Watcher { shape: self, line: &line, level }.deserialize(&mut json)?;
        json.end()
    }

    /// Fails with what cannot share a column.
    pub(super) fn merge(&mut self, later: Self) -> Result<(), String> {
        match (&mut *self, later) {
            (_, Self::Null) | (Self::Bool, Self::Bool) => {}
            (Self::Null, later) => *self = later,
            (Self::Number { fraction, large }, Self::Number { fraction: f, large: l }) => {
                (*fraction, *large) = (*fraction || f, *large || l);
            }
            (Self::Strings(dates), Self::Strings(later)) => {
                if let Some((dates, later)) = dates.as_mut().zip(later) {
                    dates.merge(*later);
                }
            }
            (Self::List(items), Self::List(later)) => items.merge(*later)?,
            (Self::Object(members), Self::Object(later)) => {
                for (key, later) in later {
                    member(members, &key)?.merge(later).map_err(|conflict| format!("key {key:?}: {conflict}"))?;
                }
            }
            (earlier, later) if earlier.noun() == later.noun() => *self = Self::Mixed,
            (earlier, later) => return Err(earlier.conflict(&later)),
        }
        Ok(())
    }

    fn noun(&self) -> &'static str {
        match self {
            Self::List(_) => "a list",
            Self::Object(_) => "an object",
            _ => "a single value",
        }
    }

    fn conflict(&self, later: &Self) -> String {
        format!("{} cannot share a column with {} in an earlier row", later.noun(), self.noun())
    }

    pub(super) fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Bool => DataType::Boolean,
            Self::Number { fraction: false, .. } => DataType::Int64,
            Self::Number { large: false, .. } => DataType::Float64,
            Self::Number { .. } | Self::Strings(_) | Self::Mixed => DataType::Utf8,
            Self::List(items) => DataType::List(Arc::new(Field::new_list_field(items.data_type(), true))),
            // Parquet has no form for a struct with no fields.
            Self::Object(members) if members.is_empty() => DataType::Null,
            Self::Object(members) => DataType::Struct(
                members.iter().map(|(key, shape)| Field::new(key, shape.data_type(), true)).collect::<Fields>(),
            ),
        }
    }

    pub(super) fn has_empty_object(&self) -> bool {
        match self {
            Self::List(items) => items.has_empty_object(),
            Self::Object(members) => members.is_empty() || members.values().any(Self::has_empty_object),
            _ => false,
        }
    }
}

fn member<'a>(members: &'a mut IndexMap<String, Shape>, key: &str) -> Result<&'a mut Shape, String> {
    let index = match members.get_index_of(key) {
        Some(index) => index,
        None if members.len() == MAX_COLUMNS => {
            return Err(format!("there are more keys than the limit of {MAX_COLUMNS}"));
        }
        None => members.insert_full(key.into(), Shape::Null).0,
    };
    Ok(&mut members[index])
}

/// The line that is being watched.
struct Line<'a> {
    text: &'a str,
    place: &'a dyn Fn() -> Place,
    rules: &'a Rules,
    /// Its whole numbers that are past 64 bits, in order of size.
    long_wholes: OnceCell<Vec<f64>>,
}

impl Line<'_> {
    /// Whether it spells out a whole number that the parser may have rounded to `size`.
    fn has_whole_number(&self, size: f64) -> bool {
        let wholes = self.long_wholes.get_or_init(|| {
            let words = self.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
            let is_long = |word: &&str| word.bytes().all(|byte| byte.is_ascii_digit()) && word.parse::<i64>().is_err();
            let mut wholes = Vec::from_iter(words.filter(is_long).filter_map(|word| word.parse::<f64>().ok()));
            wholes.sort_by(f64::total_cmp);
            wholes
        });
        let nearest = wholes.get(wholes.partition_point(|&whole| whole / size < 1.0 - 1e-12));
        nearest.is_some_and(|&whole| whole / size < 1.0 + 1e-12)
    }
}

#[derive(Clone, Copy)]
enum Level<'a> {
    Row,
    Column(&'a str),
    Nested,
}

struct Watcher<'a> {
    shape: &'a mut Shape,
    line: &'a Line<'a>,
    level: Level<'a>,
}

impl Watcher<'_> {
    fn see<E: de::Error>(&mut self, shape: Shape) -> Result<(), E> {
        self.shape.merge(shape).map_err(|conflict| match self.level {
            Level::Column(key) => E::custom(format!("key {key:?}: {conflict}")),
            _ => E::custom(conflict),
        })
    }
}

impl<'de> DeserializeSeed<'de> for Watcher<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Watcher<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: de::Error>(mut self, _: bool) -> Result<(), E> {
        self.see(Shape::Bool)
    }

    fn visit_i64<E: de::Error>(mut self, value: i64) -> Result<(), E> {
        self.see(Shape::Number { fraction: false, large: value.unsigned_abs() > EXACT_IN_FLOAT })
    }

    fn visit_u64<E: de::Error>(mut self, value: u64) -> Result<(), E> {
        match i64::try_from(value) {
            Ok(value) => self.visit_i64(value),
            Err(_) => self.see(Shape::Mixed),
        }
    }

    fn visit_f64<E: de::Error>(mut self, value: f64) -> Result<(), E> {
        // The parser hands over a whole number past 64 bits already rounded, so only the text can tell.
        let large = value.abs() >= i64::MAX as f64 && self.line.has_whole_number(value.abs());
        self.see(Shape::Number { fraction: true, large })
    }

    fn visit_str<E: de::Error>(mut self, value: &str) -> Result<(), E> {
        let rules = self.line.rules;
        match (&*self.shape, self.level) {
            (Shape::Strings(_), _) => {}
            (Shape::Null, Level::Column(key)) => {
                *self.shape = Shape::Strings(Some(Box::new(Evidence::of_dates(rules.options.column_type(key), rules))));
            }
            _ => self.see(Shape::Strings(None))?,
        }
        if let Shape::Strings(Some(dates)) = self.shape
            && dates.is_open()
        {
            dates.observe(value, rules, self.line.place);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        if !matches!(self.shape, Shape::List(_)) {
            self.see(Shape::List(Box::default()))?;
        }
        let Shape::List(items) = self.shape else { unreachable!("only a list merges with a list") };
        while list.next_element_seed(Watcher { shape: items, line: self.line, level: Level::Nested })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<(), A::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        if !matches!(self.shape, Shape::Object(_)) {
            self.see(Shape::Object(IndexMap::new()))?;
        }
        let Shape::Object(members) = self.shape else { unreachable!("only an object merges with an object") };
        let mut position = 0;
        while let Some(Key(key)) = object.next_key()? {
            // Rows nearly always repeat their keys in order, which saves hashing them.
            let in_order = members.get_index(position).is_some_and(|(known, _)| *known == key);
            let shape =
                if in_order { &mut members[position] } else { member(members, &key).map_err(de::Error::custom)? };
            let level = if matches!(self.level, Level::Row) { Level::Column(&key) } else { Level::Nested };
            object.next_value_seed(Watcher { shape, line: self.line, level })?;
            position += 1;
        }
        Ok(())
    }
}
