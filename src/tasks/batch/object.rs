//! A JSON object of a request, read key by key. A null counts as absent, and a key that is left over is refused by name
//! unless it changes no answer.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// These are for a hosted service's books and caches.
const WITHOUT_EFFECT: [&str; 9] = [
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "parallel_tool_calls",
];

/// Whether an unsupported parameter has the value at which it does nothing. Clients often spell those out.
fn is_off(name: &str, value: &Value) -> bool {
    match name {
        "n" => value.as_f64() == Some(1.0),
        "frequency_penalty" | "presence_penalty" | "top_logprobs" => value.as_f64() == Some(0.0),
        "stream" | "logprobs" => *value == false,
        "logit_bias" => *value == json!({}),
        "tools" | "tool_calls" | "annotations" => *value == json!([]),
        "tool_choice" | "reasoning_effort" => *value == "none",
        "modalities" => *value == json!(["text"]),
        _ => false,
    }
}

/// Why a request cannot be served.
#[derive(Debug)]
pub(super) struct Refusal {
    pub(super) code: &'static str,
    pub(super) param: Option<String>,
    pub(super) message: String,
}

pub(super) const INVALID: &str = "invalid_request";

impl Refusal {
    pub(super) fn invalid(param: String, problem: &str) -> Self {
        Self { code: INVALID, message: format!("{param} {problem}"), param: Some(param) }
    }

    pub(super) fn unsupported(param: String, what: &str) -> Self {
        let message = format!("{param}{what} is not supported");
        Self { code: "unsupported_parameter", message, param: Some(param) }
    }
}

/// The keys of a JSON object that have not been read yet.
pub(super) struct Object {
    /// What comes before a key in a message, such as `messages[0].`.
    pub(super) path: String,
    pub(super) keys: Map<String, Value>,
}

impl Object {
    pub(super) fn new(name: String, value: Value) -> Result<Self, Refusal> {
        match value {
            Value::Object(keys) => Ok(Self { path: name + ".", keys }),
            _ => Err(Refusal::invalid(name, "must be an object")),
        }
    }

    pub(super) fn name(&self, key: &str) -> String {
        format!("{}{key}", self.path)
    }

    pub(super) fn must_be(&self, key: &str, kind: &str) -> Refusal {
        Refusal::invalid(self.name(key), &format!("must be {kind}"))
    }

    pub(super) fn value(&mut self, key: &str) -> Option<Value> {
        self.keys.shift_remove(key).filter(|value| !value.is_null())
    }

    /// `kind` describes the values that are `valid`.
    pub(super) fn optional<T: DeserializeOwned>(
        &mut self,
        key: &str,
        kind: &str,
        valid: fn(&T) -> bool,
    ) -> Result<Option<T>, Refusal> {
        let read = |value| serde_json::from_value(value).ok().filter(valid);
        self.value(key).map(|value| read(value).ok_or_else(|| self.must_be(key, kind))).transpose()
    }

    pub(super) fn required<T: DeserializeOwned>(&mut self, key: &str, kind: &str) -> Result<T, Refusal> {
        self.optional(key, kind, |_| true)?.ok_or_else(|| Refusal::invalid(self.name(key), "is missing"))
    }

    /// A string, or a list of them.
    pub(super) fn strings(&mut self, key: &str) -> Result<Vec<String>, Refusal> {
        match self.value(key) {
            Some(Value::String(text)) => Ok(vec![text]),
            list => list
                .map_or(Ok(Vec::new()), serde_json::from_value)
                .map_err(|_| self.must_be(key, "a string or a list of strings")),
        }
    }

    /// Refuses whatever is left and would change the answer.
    pub(super) fn finish(self) -> Result<(), Refusal> {
        let is_harmless =
            |key: &str, value: &Value| value.is_null() || WITHOUT_EFFECT.contains(&key) || is_off(key, value);
        let left = Vec::from_iter(
            self.keys.iter().filter(|(key, value)| !is_harmless(key, value)).map(|(key, _)| self.name(key)),
        );
        let Some((first, others)) = left.split_first() else { return Ok(()) };
        let mut refusal = Refusal::unsupported(first.clone(), "");
        refusal.message.extend(others.iter().take(20).map(|other| format!(", nor is {other}")));
        Err(refusal)
    }
}
