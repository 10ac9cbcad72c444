//! The model's `tokenizer.json`, with one rule added: the bytes of a cell are always plain text.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenizers::models::bpe::BPE;
use tokenizers::normalizer::Range as Slice;
use tokenizers::{
    AddedToken, DecoderWrapper, Model, Normalizer, NormalizerWrapper, OffsetReferential, OffsetType,
    PostProcessorWrapper, PreTokenizedString, PreTokenizer, PreTokenizerWrapper, Token, TokenizerImpl,
};

use crate::{Error, ModelFiles, Result};

/// Every supported decoder uses BPE, and naming the model halves the time that loading takes.
type Bpe = TokenizerImpl<BPE, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>;

/// How many of a text's last words may be split otherwise once more text follows them.
const UNSETTLED_WORDS: usize = 3;

/// Text, and which byte ranges of it came from cells.
#[derive(Clone, Debug, Default)]
pub(super) struct Marked {
    pub(super) text: String,
    pub(super) cells: Vec<Range<usize>>,
}

impl Marked {
    pub(super) fn slice(&self, range: Range<usize>) -> Self {
        let clip = |at: usize| at.clamp(range.start, range.end) - range.start;
        let cells = self.cells.iter().map(|cell| clip(cell.start)..clip(cell.end)).filter(|cell| !cell.is_empty());
        Self { cells: cells.collect(), text: self.text[range].into() }
    }
}

/// Turns text into a model's token ids and back.
pub struct Tokenizer {
    inner: Bpe,
    /// The added tokens that no cell may yield: all but those that are only white space.
    reserved: HashSet<u32>,
    /// `bos_token`, `eos_token` and the like, by name.
    named: BTreeMap<String, String>,
    /// Whether it puts a space before every text, as SentencePiece does.
    adds_space: bool,
}

impl Tokenizer {
    /// Reads `tokenizer.json`, and the names of its special tokens from the files beside it.
    pub fn from_files(files: &ModelFiles) -> Result<Self> {
        #[derive(Default, Deserialize)]
        struct Config {
            #[serde(default)]
            added_tokens_decoder: BTreeMap<u32, AddedToken>,
        }
        let invalid = |error| Error::invalid(files.folder().join("tokenizer.json"), error);
        let mut inner: Bpe = files.json("tokenizer.json")?;
        inner.with_padding(None).with_truncation(None).map_err(invalid)?;
        let config: Config = files.optional_json("tokenizer_config.json")?.unwrap_or_default();
        let added = inner.get_added_tokens_decoder();
        let unlisted = config.added_tokens_decoder.into_iter().filter(|(id, _)| !added.contains_key(id));
        inner.add_tokens(unlisted.map(|(_, token)| token)).map_err(invalid)?;

        let mut named = BTreeMap::new();
        for file in ["special_tokens_map.json", "tokenizer_config.json"] {
            for (name, value) in files.optional_json::<Map<String, Value>>(file)?.unwrap_or_default() {
                if let Some(token) = value.get("content").unwrap_or(&value).as_str()
                    && name.ends_with("_token")
                {
                    named.insert(name, token.to_owned());
                }
            }
        }
        let added = inner.get_added_tokens_decoder().into_iter();
        let reserved = added.filter(|(_, token)| token.special || !token.content.trim().is_empty()).map(|(id, _)| id);
        let adds_space = inner.encode("a", false).map_err(invalid)?.get_tokens().concat().starts_with('▁');
        Ok(Self { reserved: reserved.collect(), inner, named, adds_space })
    }

    /// The text of `ids`, without special tokens. A character that the ids hold only a part of becomes U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, true).map_err(|error| Error::invalid("tokenizer.json", error))
    }

    /// The token that `tokenizer_config.json` says ends an answer.
    pub fn eos_token(&self) -> Option<u32> {
        self.inner.token_to_id(self.named.get("eos_token")?)
    }

    /// The ids of `text` as the start of an answer, after a space if it is `spaced`.
    pub(crate) fn answer_tokens(&self, text: &str, spaced: bool) -> tokenizers::Result<Vec<u32>> {
        self.encode_plain(format!("{}{text}", if spaced && !self.adds_space { " " } else { "" }))
    }

    /// The ids of `text` in the middle of an answer.
    pub(crate) fn inner_tokens(&self, text: &str) -> tokenizers::Result<Vec<u32>> {
        if !self.adds_space {
            return self.encode_plain(text.into());
        }
        // The added space goes before a control character, which merges with nothing.
        let (lead, ids) = (self.encode_plain("\u{1}".into())?, self.encode_plain(format!("\u{1}{text}"))?);
        Ok(ids.strip_prefix(&lead[..]).unwrap_or(&ids).to_vec())
    }

    fn encode_plain(&self, text: String) -> tokenizers::Result<Vec<u32>> {
        self.encode(&Marked { cells: std::iter::once(0..text.len()).collect(), text })
    }

    /// What `tokenizer.json` says about the bytes of the tokens that are plain text.
    pub(crate) fn plain_vocabulary(&self) -> Value {
        let added = self.inner.get_added_tokens_decoder();
        let blanks = added.iter().filter(|(id, _)| !self.reserved.contains(id));
        let blanks = blanks.map(|(id, token)| json!({"id": id, "content": token.content, "special": false}));
        let words = self.inner.get_vocab(false).into_iter().filter(|(_, id)| !added.contains_key(id));
        let mut file = json!({"decoder": self.inner.get_decoder(), "added_tokens": Value::from_iter(blanks)});
        file["model"]["vocab"] = Value::from_iter(words);
        file
    }

    pub(super) fn named_tokens(&self) -> &BTreeMap<String, String> {
        &self.named
    }

    /// The tokens that the tokenizer puts before a text that has no chat template.
    pub(super) fn start_tokens(&self) -> tokenizers::Result<Vec<u32>> {
        let encoding = self.inner.encode_fast("a", true)?;
        let count = encoding.get_special_tokens_mask().iter().take_while(|&&special| special == 1).count();
        Ok(encoding.get_ids()[..count].to_vec())
    }

    /// The ids of `marked`, with no start token added.
    pub(super) fn encode(&self, marked: &Marked) -> tokenizers::Result<Vec<u32>> {
        let model = self.inner.get_model();
        let mut ids = Vec::new();
        for (word, _, added) in self.words(marked)?.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            if let Some(tokens) = added {
                ids.extend(tokens.iter().map(|token| token.id));
                continue;
            }
            for token in model.tokenize(word)? {
                if !self.reserved.contains(&token.id) || !word.contains(&token.value) {
                    ids.push(token.id);
                    continue;
                }
                // In some vocabularies the merges alone can build a special token out of its letters.
                for letter in token.value.chars() {
                    ids.extend(model.tokenize(letter.encode_utf8(&mut [0; 4]))?.iter().map(|token| token.id));
                }
            }
        }
        Ok(ids)
    }

    /// The longest start of `marked` whose ids stay the same whatever follows `marked`, and after which
    /// encoding can start afresh: its length in bytes, and its ids.
    pub(super) fn settled(&self, marked: &Marked) -> tokenizers::Result<(usize, Vec<u32>)> {
        let whole = self.encode(marked)?;
        let words = self.words(marked)?;
        let words = words.get_splits(OffsetReferential::Original, OffsetType::Byte);
        let cuts = words.iter().rev().enumerate().filter_map(|(from_end, (_, (start, _), added))| {
            let is_reserved = added.iter().flatten().any(|token| self.reserved.contains(&token.id));
            (is_reserved || from_end == UNSETTLED_WORDS).then_some(*start)
        });
        for cut in cuts {
            // A tokenizer that puts a space before each text fails this check, except at a special token.
            let ids = self.encode(&marked.slice(0..cut))?;
            if whole.strip_prefix(&ids[..]) == Some(&self.encode(&marked.slice(cut..marked.text.len()))?) {
                return Ok((cut, ids));
            }
        }
        Ok((0, Vec::new()))
    }

    /// Splits `marked` into added tokens, and words that BPE has yet to see.
    fn words(&self, marked: &Marked) -> tokenizers::Result<PreTokenizedString> {
        let mut words =
            self.inner.get_added_vocabulary().extract_and_normalize(self.inner.get_normalizer(), &marked.text);
        let found = words.get_splits(OffsetReferential::Original, OffsetType::Byte);
        let (spelled_by_cells, kept): (Vec<_>, Vec<_>) = found
            .into_iter()
            .filter_map(|(_, (start, end), added)| Some((start..end, added.as_ref()?)))
            .partition(|(range, added)| self.reserved.contains(&added[0].id) && touches_cell(marked, range));
        if !spelled_by_cells.is_empty() {
            words = self.split_at(&marked.text, &kept)?;
        }
        if let Some(pre_tokenizer) = self.inner.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut words)?;
        }
        Ok(words)
    }

    /// Splits `text` at the given added tokens and no others, and normalizes what lies between.
    fn split_at(&self, text: &str, added: &[(Range<usize>, &Vec<Token>)]) -> tokenizers::Result<PreTokenizedString> {
        let mut words = PreTokenizedString::from(text);
        words.split(|_, whole| {
            let slice = |range| whole.slice(Slice::Original(range)).ok_or("a token splits a character");
            let (mut parts, mut at) = (Vec::new(), 0);
            for (range, tokens) in added {
                parts.extend([(slice(at..range.start)?, None), (slice(range.clone())?, Some(tokens.to_vec()))]);
                at = range.end;
            }
            parts.push((slice(at..text.len())?, None));
            Ok(parts)
        })?;
        if let Some(normalizer) = self.inner.get_normalizer() {
            words.normalize(|part| normalizer.normalize(part))?;
        }
        Ok(words)
    }
}

/// Whether a cell wrote any of the token at `range`, apart from white space that the token swallows.
fn touches_cell(marked: &Marked, range: &Range<usize>) -> bool {
    marked.cells.iter().any(|cell| {
        let shared = cell.start.max(range.start)..cell.end.min(range.end);
        marked.text.get(shared).is_some_and(|text| !text.trim().is_empty())
    })
}
