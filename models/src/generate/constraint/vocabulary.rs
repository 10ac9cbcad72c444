//! The model's tokens as llguidance sees them.
//!
//! Special tokens get no bytes, so no grammar allows them. The end of an answer is a made-up token after the model's
//! last, since models have any number of their own.

use std::sync::Arc;

use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{ParserFactory, token_bytes_from_tokenizer_json};

use super::Tokens;
use crate::Tokenizer;

struct Vocabulary {
    trie: TokTrie,
    tokenizer: Option<Arc<Tokenizer>>,
}

pub(super) fn parsers(tokenizer: &Arc<Tokenizer>, tokens: &Tokens) -> Result<ParserFactory, String> {
    let mut bytes =
        token_bytes_from_tokenizer_json(&tokenizer.plain_vocabulary()).map_err(|error| error.to_string())?;
    bytes.resize(tokens.count, Vec::new());
    tokens.ends.iter().for_each(|&end| bytes[end as usize].clear());
    Vocabulary::parsers(bytes, Some(tokenizer.clone()))
}

/// For a model whose tokens are the 256 bytes.
pub(super) fn byte_parsers() -> ParserFactory {
    Vocabulary::parsers((0..=u8::MAX).map(|byte| vec![byte]).collect(), None).expect("bytes are a vocabulary")
}

impl Vocabulary {
    fn parsers(mut bytes: Vec<Vec<u8>>, tokenizer: Option<Arc<Tokenizer>>) -> Result<ParserFactory, String> {
        let end = bytes.len() as u32;
        bytes.push([&[TokTrie::SPECIAL_TOKEN_MARKER][..], b"<end>"].concat());
        let trie = TokTrie::from(&TokRxInfo::new(end + 1, end), &bytes);
        let vocabulary: TokEnv = Arc::new(Self { trie, tokenizer });
        let mut parsers = ParserFactory::new_simple(&vocabulary).map_err(|error| error.to_string())?;
        let limits = parsers.quiet().limits_mut();
        // The default protects a server's latency. A batch job would rather wait than fail a row.
        limits.step_lexer_fuel *= 20;
        limits.verbose_errors = false;
        Ok(parsers)
    }

    /// The tokens that the model is used to seeing for `text` in the middle of an answer.
    fn spell(&self, text: &str) -> Vec<u32> {
        let is_exact = |tokens: &Vec<u32>| tokens.iter().flat_map(|&token| self.trie.token(token)).eq(text.as_bytes());
        let usual = self.tokenizer.as_ref().and_then(|tokenizer| tokenizer.inner_tokens(text).ok());
        // A tokenizer may normalise its text, but the grammar wants these very bytes.
        usual.filter(is_exact).unwrap_or_else(|| self.trie.greedy_tokenize(text.as_bytes()))
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| self.spell(text))
    }
}
