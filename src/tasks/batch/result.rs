//! The lines of OpenAI's result format.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::object::{INVALID, Refusal};
use super::request::{self, Envelope};

/// What a result says about its request.
#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    /// A hash of the request's line, so that a job that was resumed gives the same ids.
    id: u128,
    custom_id: String,
}

impl Ticket {
    pub(super) fn new(line: &str, custom_id: String) -> Self {
        Self { id: xxh3_128(line.as_bytes()), custom_id }
    }
}

/// A request's answer, as the journal keeps it.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Chat { text: String, cut_off: bool, prompt_tokens: usize, output_tokens: usize, created: i64 },
    Embeddings { vectors: Vec<Vec<f32>>, tokens: usize, base64: bool },
}

#[derive(Serialize)]
struct Line<Id, Body> {
    id: String,
    custom_id: Id,
    response: Response<Body>,
    error: Value,
}

#[derive(Serialize)]
struct Response<Body> {
    status_code: u16,
    request_id: String,
    body: Body,
}

/// Not a `Value`, which would widen each number to 64 bits and so double its digits.
#[derive(Serialize)]
struct EmbeddingList<'a> {
    object: &'a str,
    data: Vec<Embedding<'a>>,
    model: &'a str,
    usage: Value,
}

#[derive(Serialize)]
struct Embedding<'a> {
    object: &'a str,
    index: usize,
    embedding: Vector<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector<'a> {
    Floats(&'a [f32]),
    Base64(String),
}

fn line(id: u128, custom_id: impl Serialize, status_code: u16, body: impl Serialize, error: Value) -> String {
    let response = Response { status_code, request_id: format!("req_{id:032x}"), body };
    serde_json::to_string(&Line { id: format!("batch_req_{id:032x}"), custom_id, response, error })
        .expect("it is plain data")
}

impl Reply {
    /// The result of a request that `model` has answered. A table's embeddings are always numbers.
    pub(super) fn line(&self, Ticket { id, custom_id }: &Ticket, model: &str, as_table: bool) -> String {
        match self {
            Self::Chat { text, cut_off, prompt_tokens, output_tokens, created } => {
                let body = json!({
                    "id": format!("chatcmpl-{id:032x}"),
                    "object": "chat.completion",
                    "created": created,
                    "model": model,
                    "choices": [{
                        "index": 0,
                        "message": {"role": "assistant", "content": text, "refusal": null},
                        "logprobs": null,
                        "finish_reason": if *cut_off { "length" } else { "stop" },
                    }],
                    "usage": {
                        "prompt_tokens": prompt_tokens,
                        "completion_tokens": output_tokens,
                        "total_tokens": prompt_tokens + output_tokens,
                    },
                });
                line(*id, custom_id, 200, body, Value::Null)
            }
            Self::Embeddings { vectors, tokens, base64 } => {
                let data = vectors.iter().enumerate().map(|(index, vector)| {
                    let bytes = || Vec::from_iter(vector.iter().flat_map(|value| value.to_le_bytes()));
                    let embedding = if *base64 && !as_table {
                        Vector::Base64(BASE64_STANDARD.encode(bytes()))
                    } else {
                        Vector::Floats(vector)
                    };
                    Embedding { object: "embedding", index, embedding }
                });
                let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
                line(
                    *id,
                    custom_id,
                    200,
                    EmbeddingList { object: "list", data: data.collect(), model, usage },
                    Value::Null,
                )
            }
        }
    }
}

/// The result of the `request` that failed with `message`. Some readers look at the status and others at `error`,
/// so both tell.
pub(crate) fn failure(request: &str, message: &str, as_table: bool) -> String {
    // The engine keeps only a failed row's message. The rest of a refusal is found again here.
    let refusal = Envelope::parse(request).and_then(Envelope::body).err().filter(|refusal| refusal.message == message);
    let (code, param) = refusal.map_or((INVALID, None), |Refusal { code, param, .. }| (code, param));
    let error = json!({"message": message, "type": "invalid_request_error", "param": param, "code": code});
    let custom_id = match request::custom_id(request) {
        // A table's column holds only text.
        other if as_table && !other.is_string() && !other.is_null() => other.to_string().into(),
        custom_id => custom_id,
    };
    line(xxh3_128(request.as_bytes()), custom_id, 400, json!({"error": error}), error)
}
