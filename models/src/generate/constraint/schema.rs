//! Narrows a schema to the properties that it lists.
//!
//! JSON Schema lets an object have any other property too, unless it says otherwise. A model that may invent them
//! does, often until it runs out of tokens. Whatever fits the narrowed schema also fits the original.

use serde_json::{Map, Value};

/// `schema`, with `additionalProperties: false` and `type: object` in each part that lists properties and is silent
/// about those.
pub(super) fn without_unlisted_properties(schema: &Value) -> Value {
    let (mut schema, mut merges) = (schema.clone(), false);
    visit(&mut schema, &mut |part| merges |= merges_schemas(part));
    // Where one object is described in several places, closing one place would forbid the properties of the others.
    if !merges {
        visit(&mut schema, &mut close);
    }
    schema
}

fn merges_schemas(part: &Map<String, Value>) -> bool {
    let has = |keywords: &[&str]| keywords.iter().any(|&keyword| part.contains_key(keyword));
    has(&["allOf", "oneOf"])
        || has(&["anyOf"]) && has(&["$ref"])
        || has(&["anyOf", "$ref"]) && has(&["properties", "required", "items", "prefixItems", "minProperties"])
        || has(&["patternProperties"]) && has(&["properties"])
}

fn close(part: &mut Map<String, Value>) {
    let Some(Value::Object(listed)) = part.get("properties") else { return };
    let mut required = part.get("required").and_then(Value::as_array).into_iter().flatten();
    let lists_all = required.all(|name| name.as_str().is_some_and(|name| listed.contains_key(name)));
    if lists_all && !listed.is_empty() && !part.contains_key("minProperties") {
        part.entry("additionalProperties").or_insert(false.into());
    }
    part.entry("type").or_insert("object".into());
}

/// Calls `each` with `schema` and every schema within it.
fn visit(schema: &mut Value, each: &mut impl FnMut(&mut Map<String, Value>)) {
    let part = match schema {
        Value::Array(list) => return list.iter_mut().for_each(|schema| visit(schema, each)),
        Value::Object(part) => part,
        _ => return,
    };
    each(part);
    for (keyword, value) in part {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|schema| visit(schema, each));
            }
            ("items" | "prefixItems" | "additionalItems" | "additionalProperties" | "anyOf", inner) => {
                visit(inner, each)
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_are_closed_at_any_depth_unless_they_say_otherwise() {
        let schema = |closed: Value| {
            let mut inner =
                json!({"type": "object", "properties": {"properties": {"const": {"properties": {"a": 1}}}}});
            inner.as_object_mut().unwrap().extend(closed.as_object().unwrap().clone());
            let unlisted = json!({"type": "object", "properties": {"a": {}}, "required": ["b"]});
            json!({"type": "object", "properties": {"list": {"items": inner}, "unlisted": unlisted}, "additionalProperties": true})
        };
        assert_eq!(without_unlisted_properties(&schema(json!({}))), schema(json!({"additionalProperties": false})));
    }

    #[test]
    fn an_object_that_is_described_in_two_places_stays_open() {
        let schema = json!({"properties": {"a": {}}, "$ref": "#/$defs/b", "$defs": {"b": {"properties": {"b": {}}}}});
        assert_eq!(without_unlisted_properties(&schema), schema);
    }
}
