//! The engine's side of `batch`: lines to the models' inputs, an actor for both kinds of request, and results.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, StringArray};
use forebay_models::{
    Constraint, Constraints, Conversations, Decoding, Finish, GeneratorActor, Request, SentenceTokenizer, TextActor,
};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::Named;
use super::object::Refusal;
use super::request::{Body, Chat, Embeddings, Envelope};
use super::result::{Reply, Ticket};
use crate::Result;
use crate::engine::{Actor, Finished, Row, RowError, Scratch, Task, lock};
use crate::tasks::generate::TOKENIZER_BYTES_PER_BYTE;

/// The most compiled schemas that are kept for later requests,
const MAX_SCHEMAS: usize = 64;
/// and about what one takes.
const SCHEMA_BYTES: usize = 256 << 10;

/// Its rows hold a request's line. It has a model for each endpoint that the file uses.
pub(super) struct Serving {
    pub(super) chat: Option<Chatting>,
    pub(super) embedding: Option<(Named, Arc<SentenceTokenizer>)>,
    /// Whether the results become the rows of a table.
    pub(super) as_table: bool,
}

pub(super) struct Chatting {
    pub(super) model: Named,
    pub(super) conversations: Conversations,
    pub(super) constraints: Arc<Constraints>,
    pub(super) schemas: Mutex<HashMap<String, Constraint>>,
    /// For requests that give none.
    pub(super) max_tokens: usize,
    pub(super) seed: u64,
}

pub(super) struct Input {
    ticket: Ticket,
    work: Work,
    bytes: usize,
}

enum Work {
    Chat(Request),
    Embeddings(Texts),
}

struct Texts {
    ids: Vec<Vec<u32>>,
    base64: bool,
}

impl From<Refusal> for RowError {
    fn from(refusal: Refusal) -> Self {
        Self::Bad(refusal.message)
    }
}

fn line(row: Row<'_>) -> &str {
    row.batch.column(0).as_string::<i32>().value(row.index)
}

impl Named {
    fn admit(&self, wanted: Option<&str>) -> Result<(), RowError> {
        match wanted.filter(|&wanted| !self.serves_all && wanted != self.name) {
            Some(wanted) => Err(RowError::Bad(format!(
                "model {wanted:?} is not loaded, since an earlier request names {:?}. Give each model a file of its \
                 own, or choose one for all with -m.",
                self.name
            ))),
            None => Ok(()),
        }
    }
}

impl Chatting {
    /// The model's input, and the bytes that it holds.
    fn prepare(&self, chat: Chat, custom_id: &str) -> Result<(Work, usize), RowError> {
        let prompt = self.conversations.encode(&chat.messages)?;
        let (constraint, schema_bytes) = chat.schema.map(|schema| self.constraint(&schema)).transpose()?.unzip();
        // A request with a seed gets the same answer under any name.
        let (seed, key) =
            chat.seed.map_or((self.seed, xxh3_64(custom_id.as_bytes())), |seed| (seed.cast_unsigned(), 0));
        let Chat { temperature, top_p, stop, .. } = chat;
        let max_tokens = chat.max_tokens.unwrap_or(self.max_tokens);
        let decoding = Arc::new(Decoding { max_tokens, temperature, top_p, seed, stop, constraint });
        let bytes = size_of_val(&prompt[..]) + schema_bytes.unwrap_or(0);
        Ok((Work::Chat(Request { prompt, key, decoding }), bytes))
    }

    /// The constraint, and the bytes that it newly takes.
    fn constraint(&self, schema: &Value) -> Result<(Constraint, usize), RowError> {
        let text = schema.to_string();
        if let Some(known) = lock(&self.schemas).get(&text) {
            return Ok((known.clone(), 0));
        }
        let constraint =
            self.constraints.json(schema).map_err(|error| RowError::Bad(format!("response_format: {error}")))?;
        let mut schemas = lock(&self.schemas);
        if schemas.len() >= MAX_SCHEMAS {
            schemas.clear();
        }
        Ok((schemas.entry(text).or_insert(constraint).clone(), SCHEMA_BYTES))
    }
}

fn tokenize(
    tokenizer: &SentenceTokenizer,
    Embeddings { inputs, base64, truncate }: Embeddings,
) -> Result<(Work, usize), RowError> {
    let mut ids = Vec::new();
    for (index, text) in inputs.iter().enumerate() {
        let sentence = tokenizer.encode(text)?;
        if sentence.is_cut && !truncate {
            return Err(RowError::Bad(format!(
                "input[{index}] is longer than the model's {} tokens. To cut it there, set truncate_prompt_tokens to -1.",
                sentence.ids.len()
            )));
        }
        ids.push(sentence.ids);
    }
    let bytes = ids.iter().map(|ids| size_of_val(&ids[..])).sum();
    Ok((Work::Embeddings(Texts { ids, base64 }), bytes))
}

impl Task for Serving {
    type Input = Input;
    type Answer = (Ticket, Reply);

    fn identify(&self, row: Row<'_>, identity: &mut Vec<u8>) -> Result<(), RowError> {
        identity.extend(line(row).as_bytes());
        Ok(())
    }

    fn prepare(&self, row: Row<'_>, scratch: &Scratch) -> Result<Input, RowError> {
        let _tokenizing = scratch.decode.reserve(line(row).len() * TOKENIZER_BYTES_PER_BYTE);
        let request = Envelope::parse(line(row))?;
        let (custom_id, wanted) = (request.custom_id.clone(), request.model.clone());
        let (work, bytes) = match (request.body()?, &self.chat, &self.embedding) {
            (Body::Chat(chat), Some(chatting), _) => {
                chatting.model.admit(wanted.as_deref())?;
                chatting.prepare(chat, &custom_id)?
            }
            (Body::Embeddings(texts), _, Some((model, tokenizer))) => {
                model.admit(wanted.as_deref())?;
                tokenize(tokenizer, texts)?
            }
            _ => return Err(RowError::Bad("the file changed while it was read".into())),
        };
        Ok(Input { bytes: bytes + custom_id.len(), ticket: Ticket::new(line(row), custom_id), work })
    }

    fn input_bytes(&self, input: &Input) -> usize {
        input.bytes
    }

    fn answer_bytes(&self) -> usize {
        8 << 10
    }

    /// One answer may run to its limit among answers of a few tokens.
    fn spread(&self) -> usize {
        self.chat.as_ref().map_or(8, |chat| (chat.max_tokens / 4).max(8))
    }

    fn is_cut_off(&self, (_, reply): &Self::Answer) -> bool {
        matches!(reply, Reply::Chat { cut_off: true, .. })
    }

    fn columns(&self, answers: &[Option<Self::Answer>]) -> Result<Vec<ArrayRef>> {
        let result = |answer: &Option<Self::Answer>| {
            let (ticket, reply) = answer.as_ref()?;
            let model = if matches!(reply, Reply::Chat { .. }) {
                &self.chat.as_ref()?.model
            } else {
                &self.embedding.as_ref()?.0
            };
            Some(reply.line(ticket, &model.name, self.as_table))
        };
        Ok(vec![Arc::new(answers.iter().map(result).collect::<StringArray>())])
    }
}

/// An actor of either model, or one of each that take turns.
#[derive(Default)]
pub(super) struct Server {
    writer: Option<Box<dyn GeneratorActor>>,
    /// With the number of texts that it takes at once.
    embedder: Option<(Box<dyn TextActor>, usize)>,
    chats: HashMap<u64, Ticket>,
    texts: Vec<(u64, Ticket, Texts)>,
}

impl Server {
    pub(super) fn new(writer: Option<Box<dyn GeneratorActor>>, embedder: Option<(Box<dyn TextActor>, usize)>) -> Self {
        Self { writer, embedder, ..Self::default() }
    }

    /// Embeds about one batch of the waiting requests.
    fn embed(&mut self, ended: &mut Vec<Finished<(Ticket, Reply)>>) -> Result<()> {
        let Some((embedder, batch_size)) = &mut self.embedder else { return Ok(()) };
        let (mut all, mut requests) = (Vec::new(), 0);
        while let Some((_, _, texts)) = self.texts.get(requests).filter(|_| all.len() < *batch_size) {
            all.extend(texts.ids.iter().map(Vec::as_slice));
            requests += 1;
        }
        let batches = all.chunks(*batch_size).map(|batch| embedder.embed(batch)).collect::<Result<Vec<_>, _>>()?;
        let mut vectors = batches.into_iter().flatten();
        for (id, ticket, Texts { ids, base64 }) in self.texts.drain(..requests) {
            let (vectors, tokens) = (vectors.by_ref().take(ids.len()).collect(), ids.iter().map(Vec::len).sum());
            ended.push((id, Ok((ticket, Reply::Embeddings { vectors, tokens, base64 }))));
        }
        Ok(())
    }
}

impl Actor<Input, (Ticket, Reply)> for Server {
    fn room(&self) -> usize {
        let rows = self.writer.as_ref().map(|writer| writer.room()).or(self.embedder.as_ref().map(|&(_, rows)| rows));
        rows.unwrap_or(0).saturating_sub(self.texts.len())
    }

    fn submit(&mut self, id: u64, Input { ticket, work, .. }: Input) {
        match work {
            Work::Embeddings(texts) => self.texts.push((id, ticket, texts)),
            Work::Chat(request) => {
                self.chats.insert(id, ticket);
                self.writer.as_mut().expect("a chat is prepared only for a model").submit(id, request);
            }
        }
    }

    fn step(&mut self) -> Result<Vec<Finished<(Ticket, Reply)>>> {
        let mut ended = Vec::new();
        self.embed(&mut ended)?;
        let answers = self.writer.as_mut().map(|writer| writer.step()).transpose()?;
        let created = chrono::Utc::now().timestamp();
        for (id, answer) in answers.unwrap_or_default() {
            let ticket = self.chats.remove(&id).expect("each chat ends once");
            let reply = answer.map(|forebay_models::Answer { text, finish, prompt_tokens, output_tokens, .. }| {
                (ticket, Reply::Chat { text, cut_off: finish == Finish::Length, prompt_tokens, output_tokens, created })
            });
            ended.push((id, reply.map_err(|bad| bad.0.replace("--max-tokens", "max_tokens"))));
        }
        Ok(ended)
    }

    fn is_idle(&self) -> bool {
        self.chats.is_empty() && self.texts.is_empty()
    }
}
