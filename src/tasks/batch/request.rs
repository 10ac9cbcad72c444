//! One line of OpenAI's batch format, checked.
//!
//! Every parameter is either used, known to change no answer, or refused by name.

use forebay_models::Role;
use serde_json::{Map, Value, json};

use super::object::{Object, Refusal};

const CHAT: &str = "/v1/chat/completions";
const EMBEDDINGS: &str = "/v1/embeddings";

/// OpenAI's own limit.
const MAX_INPUTS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Endpoint {
    Chat,
    Embeddings,
}

/// A request whose body has yet to be checked, but for the model that it names.
pub(super) struct Envelope {
    pub(super) custom_id: String,
    pub(super) endpoint: Endpoint,
    pub(super) model: Option<String>,
    body: Object,
}

pub(super) enum Body {
    Chat(Chat),
    Embeddings(Embeddings),
}

pub(super) struct Chat {
    pub(super) messages: Vec<(Role, String)>,
    pub(super) max_tokens: Option<usize>,
    pub(super) temperature: f32,
    pub(super) top_p: f32,
    pub(super) seed: Option<i64>,
    pub(super) stop: Vec<String>,
    pub(super) schema: Option<Value>,
}

pub(super) struct Embeddings {
    pub(super) inputs: Vec<String>,
    pub(super) base64: bool,
    /// Whether a text past the model's limit is cut, and not refused.
    pub(super) truncate: bool,
}

/// The `custom_id` of any line, if it has one.
pub(super) fn custom_id(line: &str) -> Value {
    serde_json::from_str::<Map<String, Value>>(line)
        .ok()
        .and_then(|mut keys| keys.remove("custom_id"))
        .unwrap_or_default()
}

impl Envelope {
    pub(super) fn parse(line: &str) -> Result<Self, Refusal> {
        let keys = serde_json::from_str(line).map_err(|error| {
            let error = error.to_string().replace(" at line 1 column ", " at character ");
            let message = format!("the line is not a whole JSON object: {error}");
            Refusal { code: "invalid_json_line", param: None, message }
        })?;
        let mut request = Object { path: String::new(), keys };
        let custom_id = request.required("custom_id", "a string")?;
        request.optional("method", "POST", |method: &String| method.eq_ignore_ascii_case("POST"))?;
        let endpoint = match request.required::<String>("url", "a string")?.as_str() {
            CHAT => Endpoint::Chat,
            EMBEDDINGS => Endpoint::Embeddings,
            url => {
                let mut refusal = Refusal::unsupported("url".into(), &format!(" {url:?}"));
                refusal.message += &format!("; use {CHAT} or {EMBEDDINGS}");
                return Err(refusal);
            }
        };
        let mut body = Object::new("body".into(), request.value("body").unwrap_or_default())?;
        request.finish()?;
        body.path.clear();
        Ok(Self { custom_id, endpoint, model: body.optional("model", "a string", |_| true)?, body })
    }

    pub(super) fn body(mut self) -> Result<Body, Refusal> {
        let body = match self.endpoint {
            Endpoint::Chat => Body::Chat(Chat::parse(&mut self.body)?),
            Endpoint::Embeddings => Body::Embeddings(Embeddings::parse(&mut self.body)?),
        };
        self.body.finish().map(|()| body)
    }
}

impl Chat {
    fn parse(body: &mut Object) -> Result<Self, Refusal> {
        let messages = match body.value("messages") {
            Some(Value::Array(messages)) if !messages.is_empty() => messages,
            _ => return Err(body.must_be("messages", "a list of at least one message")),
        };
        let messages = messages
            .into_iter()
            .enumerate()
            .map(|(index, value)| message(Object::new(format!("messages[{index}]"), value)?));
        let mut limit = |key| body.optional(key, "a whole number above 0", |&tokens: &usize| tokens > 0);
        let mut chat = Self {
            messages: messages.collect::<Result<_, _>>()?,
            max_tokens: limit("max_completion_tokens")?.or(limit("max_tokens")?),
            temperature: body
                .optional("temperature", "0 or more", |t: &f32| *t >= 0.0 && t.is_finite())?
                .unwrap_or(0.0),
            top_p: body.optional("top_p", "from 0 to 1", |p: &f32| (0.0..=1.0).contains(p))?.unwrap_or(1.0),
            seed: body.optional("seed", "a whole number of 64 bits", |_| true)?,
            stop: body.strings("stop")?,
            schema: body.value("response_format").map_or(Ok(None), schema)?,
        };
        // Only the likeliest token is left to draw from.
        if chat.top_p == 0.0 {
            (chat.temperature, chat.top_p) = (0.0, 1.0);
        }
        if chat.stop.iter().any(String::is_empty) {
            return Err(Refusal::invalid("stop".into(), "must not hold an empty string"));
        }
        if chat.schema.is_some() && !chat.stop.is_empty() {
            return Err(Refusal::unsupported("stop".into(), " with a JSON response_format"));
        }
        Ok(chat)
    }
}

fn message(mut message: Object) -> Result<(Role, String), Refusal> {
    let role = match message.required::<String>("role", "a string")?.as_str() {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        role => return Err(Refusal::unsupported(message.name("role"), &format!(" {role:?}"))),
    };
    let (name, content) = (message.name("content"), message.value("content"));
    message.finish()?;
    let text_of = |(index, part)| {
        let mut part = Object::new(format!("{name}[{index}]"), part)?;
        match part.required::<String>("type", "a string")?.as_str() {
            "text" => part.required::<String>("text", "a string").and_then(|text| part.finish().map(|()| text)),
            kind => Err(Refusal::unsupported(part.name("type"), &format!(" {kind:?}"))),
        }
    };
    match content {
        Some(Value::String(text)) => Ok((role, text)),
        Some(Value::Array(parts)) => {
            Ok((role, parts.into_iter().enumerate().map(text_of).collect::<Result<Vec<_>, _>>()?.join("\n")))
        }
        _ => Err(Refusal::invalid(name, "must be a string or a list of parts")),
    }
}

/// The schema that a `response_format` asks for, if any.
fn schema(format: Value) -> Result<Option<Value>, Refusal> {
    let mut format = Object::new("response_format".into(), format)?;
    let schema = match format.required::<String>("type", "a string")?.as_str() {
        "text" => None,
        "json_object" => Some(json!({"type": "object"})),
        "json_schema" => {
            let mut named = Object::new(format.name("json_schema"), format.value("json_schema").unwrap_or_default())?;
            let schema = Value::Object(named.required("schema", "an object")?);
            // The schema is always kept to, and its name is not shown to the model.
            named.keys.retain(|key, _| !["name", "description", "strict"].contains(&key.as_str()));
            named.finish()?;
            Some(schema)
        }
        kind => return Err(Refusal::unsupported(format.name("type"), &format!(" {kind:?}"))),
    };
    format.finish().map(|()| schema)
}

impl Embeddings {
    fn parse(body: &mut Object) -> Result<Self, Refusal> {
        let inputs = body.strings("input")?;
        if !(1..=MAX_INPUTS).contains(&inputs.len()) {
            return Err(body.must_be("input", &format!("from 1 to {MAX_INPUTS} strings")));
        }
        let is_known = |format: &String| format == "float" || format == "base64";
        let base64 =
            body.optional("encoding_format", "float or base64", is_known)?.is_some_and(|format| format == "base64");
        let truncate =
            body.optional("truncate_prompt_tokens", "-1, for the model's limit", |&tokens: &i64| tokens == -1)?;
        Ok(Self { inputs, base64, truncate: truncate.is_some() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chat(changes: Value) -> Result<Body, Refusal> {
        let mut body = json!({"messages": [{"role": "user", "content": "Hello"}]});
        body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        Envelope::parse(&json!({"custom_id": "a", "method": "POST", "url": CHAT, "body": body}).to_string())?.body()
    }

    #[test]
    fn a_parameter_that_cannot_be_honoured_is_refused_by_name() {
        let picture = json!([{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {}}]);
        for (changes, param) in [
            (json!({"n": 2}), "n"),
            (json!({"frequency_penalty": 0.5}), "frequency_penalty"),
            (json!({"max_token": 5}), "max_token"),
            (json!({"max_tokens": 0}), "max_tokens"),
            (json!({"temperature": "hot"}), "temperature"),
            (json!({"temperature": 1e300}), "temperature"),
            (json!({"top_p": 1.5}), "top_p"),
            (json!({"stop": ["a", ""]}), "stop"),
            (json!({"stop": "}", "response_format": {"type": "json_object"}}), "stop"),
            (
                json!({"response_format": {"type": "json_schema", "json_schema": {"name": "a"}}}),
                "response_format.json_schema.schema",
            ),
            (json!({"messages": []}), "messages"),
            (json!({"messages": [{"role": "tool", "content": "1"}]}), "messages[0].role"),
            (
                json!({"messages": [{"role": "assistant", "content": null, "tool_calls": [{}]}]}),
                "messages[0].tool_calls",
            ),
            (json!({"messages": [{"role": "user", "content": picture}]}), "messages[0].content[1].type"),
        ] {
            let refusal = chat(changes).err().unwrap();
            assert!(refusal.param.as_deref() == Some(param) && refusal.message.starts_with(param), "{refusal:?}");
        }
    }

    #[test]
    fn parameters_that_change_nothing_are_accepted() {
        let idle = json!({"n": 1, "presence_penalty": 0.0, "stream": false, "tools": null, "user": "me", "stop": []});
        assert!(chat(idle).is_ok());
    }
}
