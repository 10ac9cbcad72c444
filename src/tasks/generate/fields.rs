//! The top-level properties of a JSON schema, as typed columns.
//!
//! A value that has no one Arrow type, such as a union or a recursive definition, becomes its JSON text.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{DataType, Date32Type, Field, Schema, TimeUnit};
use arrow::json::ReaderBuilder;
use chrono::Utc;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::Result;

/// References can repeat a definition exponentially often. Past this many parts, or this deep, the rest are text.
const MAX_PARTS: usize = 20_000;
const MAX_DEPTH: usize = 32;

/// What a schema says about the type of a value, which may always be null.
#[derive(Clone, Debug, PartialEq)]
enum Shape {
    Null,
    Bool,
    Int,
    Float,
    Text,
    Date,
    Timestamp,
    List(Box<Shape>),
    Struct(IndexMap<String, Shape>),
    Any,
}

/// The columns of a schema.
#[derive(Clone, Debug)]
pub(super) struct Fields(Arc<IndexMap<String, Shape>>);

impl Fields {
    pub(super) fn of(schema: &Value) -> Self {
        let shape = Walk { root: schema, references: Vec::new(), parts: 0 }.shape(schema);
        Self(Arc::new(if let Shape::Struct(fields) = shape { fields } else { IndexMap::new() }))
    }

    pub(super) fn arrow(&self) -> Vec<Field> {
        arrow_fields(&self.0)
    }

    /// The cells of the answer `json` as Arrow reads them, or why one of them does not fit its column.
    pub(super) fn row(&self, json: &str) -> Result<Map<String, Value>, String> {
        if self.0.is_empty() {
            return Ok(Map::new());
        }
        match serde_json::from_str(json).map_err(|error| format!("the answer cannot be read: {error}"))? {
            Value::Object(object) => cells(&self.0, object),
            _ => Ok(Map::new()),
        }
    }

    pub(super) fn columns(&self, rows: &[Map<String, Value>]) -> Result<Vec<ArrayRef>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let schema = Arc::new(Schema::new(self.arrow()));
        let mut decoder = ReaderBuilder::new(schema).with_batch_size(rows.len()).build_decoder()?;
        decoder.serialize(rows)?;
        Ok(decoder.flush()?.map(|batch| batch.columns().to_vec()).unwrap_or_default())
    }
}

fn arrow_fields(fields: &IndexMap<String, Shape>) -> Vec<Field> {
    fields.iter().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect()
}

fn cells(fields: &IndexMap<String, Shape>, object: Map<String, Value>) -> Result<Map<String, Value>, String> {
    let cell = |(name, value): (String, Value)| {
        let cell = fields.get(&name)?.cell(value).map_err(|reason| format!("{name}: {reason}"));
        Some(cell.map(|cell| (name, cell)))
    };
    object.into_iter().filter_map(cell).collect()
}

impl Shape {
    fn data_type(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Null | Self::Text | Self::Any => DataType::Utf8,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Struct(fields) => DataType::Struct(arrow_fields(fields).into()),
        }
    }

    fn cell(&self, value: Value) -> Result<Value, String> {
        let no_day = |text| format!("the model wrote {text:?}, and there is no such day");
        Ok(match (self, value) {
            (_, Value::Null) => Value::Null,
            (Self::Any, value) => value.to_string().into(),
            (Self::Bool, value @ Value::Bool(_)) | (Self::Text, value @ Value::String(_)) => value,
            (Self::Int, value) if value.is_i64() => value,
            (Self::Int, value) if value.as_f64() == Some(0.0) => 0.into(),
            (Self::Float, Value::Number(number)) => number.as_f64().into(),
            (Self::Date, Value::String(text)) => Date32Type::parse(&text).ok_or_else(|| no_day(&text))?.into(),
            (Self::Timestamp, Value::String(text)) => {
                string_to_datetime(&Utc, &text).map_err(|_| no_day(&text))?.timestamp_micros().into()
            }
            (Self::List(item), Value::Array(items)) => {
                items.into_iter().map(|value| item.cell(value)).collect::<Result<_, _>>()?
            }
            (Self::Struct(fields), Value::Object(object)) => cells(fields, object)?.into(),
            (_, value) => return Err(format!("the model wrote {value}, which does not fit {}", self.data_type())),
        })
    }

    fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Bool,
            Value::Number(number) if number.is_i64() => Self::Int,
            Value::Number(_) => Self::Float,
            Value::String(_) => Self::Text,
            _ => Self::Any,
        }
    }

    /// The shape of a value that has one of the two.
    fn either(self, other: Self) -> Self {
        match (self, other) {
            (Self::Null, shape) | (shape, Self::Null) => shape,
            (a, b) if a == b => a,
            (Self::Int | Self::Float, Self::Int | Self::Float) => Self::Float,
            (Self::Text | Self::Date | Self::Timestamp, Self::Text | Self::Date | Self::Timestamp) => Self::Text,
            _ => Self::Any,
        }
    }

    /// The shape of a value that has both.
    fn both(self, other: Self) -> Self {
        match (self, other) {
            (Self::Struct(mut fields), Self::Struct(more)) => {
                for (name, shape) in more {
                    let known = fields.entry(name).or_insert(Self::Any);
                    *known = known.clone().both(shape);
                }
                Self::Struct(fields)
            }
            (Self::Any, shape) | (shape, _) => shape,
        }
    }
}

struct Walk<'a> {
    root: &'a Value,
    /// The definitions that are being walked.
    references: Vec<&'a str>,
    parts: usize,
}

impl<'a> Walk<'a> {
    fn shape(&mut self, part: &'a Value) -> Shape {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Shape::Any;
        }
        let mut shapes = Vec::new();
        match &part["type"] {
            Value::String(name) => shapes.push(self.of_type(name, part)),
            Value::Array(names) => {
                let each = names.iter().map(|name| self.of_type(name.as_str().unwrap_or_default(), part));
                shapes.extend(each.reduce(Shape::either));
            }
            _ => shapes.push(self.of_type("object", part)),
        }
        let list = |keyword: &str| part[keyword].as_array().into_iter().flatten();
        shapes.extend(list("enum").chain(part.get("const")).map(Shape::of_value).reduce(Shape::either));
        shapes.extend(part["$ref"].as_str().map(|reference| self.referred(reference)));
        shapes.extend(list("allOf").map(|part| self.shape(part)));
        for keyword in ["anyOf", "oneOf"] {
            shapes.extend(list(keyword).map(|part| self.shape(part)).reduce(Shape::either));
        }
        shapes.into_iter().fold(Shape::Any, Shape::both)
    }

    fn of_type(&mut self, name: &str, part: &'a Value) -> Shape {
        match (name, part["format"].as_str(), part["properties"].as_object()) {
            ("null", ..) => Shape::Null,
            ("boolean", ..) => Shape::Bool,
            ("integer", ..) => Shape::Int,
            ("number", ..) => Shape::Float,
            ("string", Some("date"), _) => Shape::Date,
            ("string", Some("date-time"), _) => Shape::Timestamp,
            ("string", ..) => Shape::Text,
            ("array", ..) if part["items"].is_object() && part.get("prefixItems").is_none() => {
                Shape::List(Box::new(self.shape(&part["items"])))
            }
            ("object", _, Some(properties)) if !properties.is_empty() => {
                Shape::Struct(properties.iter().map(|(name, part)| (name.clone(), self.shape(part))).collect())
            }
            _ => Shape::Any,
        }
    }

    fn referred(&mut self, reference: &'a str) -> Shape {
        let is_recursive = reference == "#" || self.references.contains(&reference);
        match reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer)) {
            Some(definition) if !is_recursive && self.references.len() < MAX_DEPTH => {
                self.references.push(reference);
                let shape = self.shape(definition);
                self.references.pop();
                shape
            }
            _ => Shape::Any,
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;
    use serde_json::json;

    use super::*;

    /// The type and the cell that `value` gives as a property of `schema`, or the reason for none.
    fn column(schema: Value, value: &str) -> Result<String, String> {
        let definitions =
            json!({"Mood": {"enum": ["glad", "sad"]}, "Tree": {"properties": {"up": {"$ref": "#/$defs/Tree"}}}});
        let fields = Fields::of(&json!({"type": "object", "properties": {"x": schema}, "$defs": definitions}));
        let columns = fields.columns(&[fields.row(&format!("{{\"x\": {value}}}"))?, Map::new()]).unwrap();
        assert!(columns[0].is_null(1));
        Ok(format!("{} {}", columns[0].data_type(), array_value_to_string(&columns[0], 0).unwrap()))
    }

    #[test]
    fn each_kind_of_property_has_its_type() {
        for (schema, value, expected) in [
            (json!({"type": "integer"}), "9007199254740993", "Int64 9007199254740993"),
            (json!({"type": "integer"}), "-0", "Int64 0"),
            (json!({"type": ["integer", "number", "null"]}), "2", "Float64 2.0"),
            (json!({"anyOf": [{"type": "boolean"}, {"type": "null"}]}), "true", "Boolean true"),
            (json!({"$ref": "#/$defs/Mood"}), "\"sad\"", "Utf8 sad"),
            (json!({"allOf": [{"$ref": "#/$defs/Mood"}]}), "\"sad\"", "Utf8 sad"),
            (json!({"type": "string", "format": "date"}), "\"2024-02-29\"", "Date32 2024-02-29"),
            (
                json!({"type": "string", "format": "date-time"}),
                "\"2024-02-29t10:00:00.5+02:00\"",
                "Timestamp(µs, \"UTC\") 2024-02-29T08:00:00.500Z",
            ),
            (json!({"type": "array", "items": {"enum": [1, 2]}}), "[2, 1]", "List(Int64) [2, 1]"),
            (json!({"type": ["string", "integer"]}), "\"7\"", "Utf8 \"7\""),
            (json!({"$ref": "#/$defs/Tree"}), "{\"up\": {\"up\": null}}", "Struct(\"up\": Utf8) {up: {\"up\":null}}"),
        ] {
            assert_eq!(column(schema, value).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_value_that_its_column_cannot_hold_is_named() {
        let refusal = |schema, value| column(schema, value).unwrap_err();
        assert!(refusal(json!({"type": "integer"}), "9223372036854775808").starts_with("x: the model wrote 922"));
        assert!(refusal(json!({"type": "string", "format": "date"}), "\"2023-02-29\"").ends_with("no such day"));
    }
}
