//! Requests and results as the rows of a table, which is how the artifact store holds them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::json::{LineDelimitedWriter, ReaderBuilder};
use serde_json::{Map, Value};

use crate::{Error, Result};

/// The columns that make a request. Any other is the user's own.
pub(crate) const REQUEST_COLUMNS: [&str; 4] = ["custom_id", "method", "url", "body"];

/// The line of each row. Its `body` is a struct, or the JSON text of one.
pub(crate) fn requests(rows: &RecordBatch) -> Result<Vec<String>> {
    let columns = Vec::from_iter(REQUEST_COLUMNS.iter().filter_map(|name| rows.schema_ref().index_of(name).ok()));
    if columns.is_empty() {
        return Err(Error::no_column("body", rows.schema_ref(), "A table of requests has custom_id, url and body."));
    }
    let mut writer = LineDelimitedWriter::new(Vec::new());
    writer.write(&rows.project(&columns)?)?;
    writer.finish()?;
    let line = |text: &str| {
        let Ok(mut request) = serde_json::from_str::<Map<String, Value>>(text) else { return text.to_owned() };
        let body =
            request.get("body").and_then(Value::as_str).and_then(|body| serde_json::from_str::<Value>(body).ok());
        request.extend(body.map(|body| ("body".to_owned(), body)));
        Value::from(request).to_string()
    };
    Ok(String::from_utf8_lossy(&writer.into_inner()).lines().map(line).collect())
}

/// The keys of a result's line, less those that are always null or repeat `error`.
pub(crate) fn result_columns() -> Schema {
    let text = |name| Field::new(name, DataType::Utf8, true);
    let whole = |name| Field::new(name, DataType::Int64, true);
    let object = |name, keys: Vec<Field>| Field::new_struct(name, keys, true);
    let list = |name, item| Field::new(name, DataType::new_list(item, true), true);
    let objects = |name, keys: Vec<Field>| list(name, DataType::Struct(keys.into()));

    let message = object("message", vec![text("role"), text("content")]);
    let body = vec![
        text("id"),
        text("object"),
        whole("created"),
        text("model"),
        objects("choices", vec![whole("index"), message, text("finish_reason")]),
        objects("data", vec![text("object"), whole("index"), list("embedding", DataType::Float32)]),
        object("usage", ["prompt_tokens", "completion_tokens", "total_tokens"].map(whole).into()),
    ];
    Schema::new(vec![
        text("id"),
        text("custom_id"),
        object("response", vec![whole("status_code"), text("request_id"), object("body", body)]),
        object("error", ["message", "type", "param", "code"].map(text).into()),
    ])
}

/// The rows of `lines`, in the [`result_columns`].
pub(crate) fn results(
    lines: impl ExactSizeIterator<Item = impl AsRef<str>>,
    columns: &SchemaRef,
) -> Result<RecordBatch> {
    let mut decoder = ReaderBuilder::new(Arc::clone(columns)).with_batch_size(lines.len()).build_decoder()?;
    for line in lines {
        decoder.decode(line.as_ref().as_bytes())?;
    }
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(Arc::clone(columns))))
}
