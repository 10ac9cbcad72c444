//! From a text to the tokens of an embedding model. The text is always plain, and is cut at the model's limit.

use std::collections::HashSet;

use serde_json::Value;
use tokenizers::{Model, Tokenizer};

use crate::arch::encoder_config::{Config, Family};
use crate::embed::Recipe;
use crate::{BadRow, Error, ModelFiles, Result};

/// The bytes of a long text that are tried first, for each token that is needed.
const BYTES_PER_TOKEN: usize = 8;
/// Tokens this far before the end of an excerpt are those of the whole text.
const MARGIN_TOKENS: usize = 128;
/// An excerpt goes on for up to this many bytes to end its word, all of which can sway a Unigram model's first piece.
const LONGEST_WORD: usize = 1 << 16;

/// The input of an embedding model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sentence {
    /// With the tokens that start and end every text. It is never empty.
    pub ids: Vec<u32>,
    /// Whether the text went on past the model's limit.
    pub is_cut: bool,
}

/// Turns texts into [`Sentence`]s, on any thread.
pub struct SentenceTokenizer {
    inner: Tokenizer,
    /// The tokens before a text, and after it.
    frame: [Vec<u32>; 2],
    /// The most tokens between those.
    room: usize,
    /// SigLIP was trained on texts that this token fills up to the limit, and attends to it.
    filler: Option<u32>,
    special: HashSet<u32>,
    prompt: String,
    lowers_case: bool,
    drops_punctuation: bool,
}

impl SentenceTokenizer {
    pub(crate) fn load(files: &ModelFiles, config: &Config, recipe: &Recipe) -> Result<Self> {
        let invalid = |reason: String| Error::invalid(files.folder().join("tokenizer.json"), reason);
        let mut inner: Tokenizer = files.json("tokenizer.json")?;
        inner.with_padding(None).with_truncation(None).map_err(|error| invalid(error.to_string()))?;
        inner.set_encode_special_tokens(true);
        if inner.get_vocab(true).into_values().any(|id| id as usize >= config.sizes.vocab_size) {
            return Err(invalid("it has more tokens than the vocab_size of config.json".into()));
        }

        let framed = inner.encode_fast("a", true).map_err(|error| invalid(error.to_string()))?;
        let (ids, is_added) = (framed.get_ids(), framed.get_special_tokens_mask());
        let before = is_added.iter().take_while(|&&added| added == 1).count();
        let after = is_added[before..].iter().rev().take_while(|&&added| added == 1).count();

        let settings: Value = files.optional_json("tokenizer_config.json")?.unwrap_or_default();
        let stated = recipe.max_seq_length.or(settings["model_max_length"].as_u64().map(|limit| limit as usize));
        let is_siglip = config.family == Family::Siglip;
        let limit = stated.filter(|_| !is_siglip).unwrap_or(usize::MAX).min(config.most_tokens());
        let pad_token = &settings["pad_token"];
        let filler = is_siglip.then(|| {
            let token = pad_token.get("content").unwrap_or(pad_token).as_str().and_then(|name| inner.token_to_id(name));
            token.ok_or_else(|| invalid("it lacks the pad_token of tokenizer_config.json".into()))
        });
        let special = inner.get_added_tokens_decoder().into_iter().filter(|(_, token)| token.special);
        Ok(Self {
            frame: [ids[..before].into(), ids[ids.len() - after..].into()],
            room: limit.saturating_sub(before + after),
            filler: filler.transpose()?,
            special: special.map(|(id, _)| id).collect(),
            prompt: recipe.prompt.clone(),
            lowers_case: recipe.do_lower_case,
            // Its tokenizer.json spares `/`, `<` and `>`, which the tokenizer that it was trained with does not.
            drops_punctuation: settings["tokenizer_class"] == "SiglipTokenizer",
            inner,
        })
    }

    /// Reads only as much of a long text as the model can take.
    pub fn encode(&self, text: &str) -> Result<Sentence, BadRow> {
        let needed = self.room + MARGIN_TOKENS;
        let mut bytes = needed * BYTES_PER_TOKEN;
        let mut own = loop {
            let word_end = text.bytes().skip(bytes).take(LONGEST_WORD).take_while(|byte| !byte.is_ascii_whitespace());
            let excerpt = &text[..text.floor_char_boundary(bytes + word_end.count())];
            let own = self.plain(excerpt).map_err(|error| BadRow(format!("the text cannot be tokenized: {error}")))?;
            if own.len() >= needed || excerpt.len() == text.len() {
                break own;
            }
            bytes *= 4;
        };
        let (is_cut, [before, after]) = (own.len() > self.room, &self.frame);
        own.truncate(self.room);
        let filling = self.filler.map_or_else(Vec::new, |filler| vec![filler; self.room - own.len()]);
        let ids = [&before[..], &own, after, &filling].concat();
        if ids.is_empty() { Err(BadRow("the text has no tokens".into())) } else { Ok(Sentence { ids, is_cut }) }
    }

    fn plain(&self, text: &str) -> tokenizers::Result<Vec<u32>> {
        let mut text = [&self.prompt, text].concat();
        if self.lowers_case {
            text = text.to_lowercase();
        }
        if self.drops_punctuation {
            text.retain(|letter| !letter.is_ascii_punctuation());
        }
        let (encoding, model) = (self.inner.encode_fast(text.as_str(), false)?, self.inner.get_model());
        let mut ids = Vec::with_capacity(encoding.len());
        for &id in encoding.get_ids() {
            // A Unigram vocabulary lists its special tokens as pieces, and so finds them in plain text too.
            let spelling = self.special.contains(&id).then(|| self.inner.id_to_token(id)).flatten();
            let is_own =
                |spelling: &String| matches!(model, tokenizers::ModelWrapper::Unigram(_)) && text.contains(spelling);
            match spelling.filter(is_own) {
                None => ids.push(id),
                Some(spelling) => {
                    for letter in spelling.chars() {
                        ids.extend(model.tokenize(letter.encode_utf8(&mut [0; 4]))?.iter().map(|token| token.id));
                    }
                }
            }
        }
        Ok(ids)
    }
}
