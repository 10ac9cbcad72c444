//! Answers that are one of a list.
//!
//! Each choice has one spelling, the tokenizer's own, and the spellings form a tree. The model picks only where the
//! tree forks, so the probabilities of the choices add up to 1, and the tokens after the last fork never run.

use super::{Mask, Next, Progress, Tokens, allow};
use crate::{Error, Result, Tokenizer};

pub(super) struct Choices {
    /// Each choice's tokens and text, sorted, so that those with the same start are side by side.
    paths: Vec<(Vec<u32>, String)>,
    longest: usize,
    tokens: Tokens,
}

impl Choices {
    pub(super) fn new(choices: &[String], spaced: bool, tokenizer: &Tokenizer, tokens: Tokens) -> Result<Self> {
        let refuse = |reason: String| Error::Settings(format!("--choices: {reason}."));
        let is_plain = |token: &u32| (*token as usize) < tokens.count && !tokens.ends.contains(token);
        let spell = |choice: &String| match tokenizer.answer_tokens(choice, spaced) {
            Ok(path) if !path.is_empty() && path.iter().all(is_plain) => Ok((path, choice.clone())),
            _ => Err(refuse(format!("the model cannot write {choice:?}"))),
        };
        let mut paths = choices.iter().map(spell).collect::<Result<Vec<_>>>()?;
        paths.sort_unstable();
        if let Some([(_, a), (_, b)]) = paths.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(refuse(format!("{a:?} and {b:?} are the same to the model")));
        }
        let longest = paths.iter().map(|(path, _)| path.len()).max().ok_or_else(|| refuse("there are none".into()))?;
        Ok(Self { paths, longest, tokens })
    }

    pub(super) fn longest(&self) -> usize {
        self.longest
    }

    /// What follows `output`, which the masks so far have allowed.
    pub(super) fn after(&self, output: &[u32]) -> Progress {
        let ended = output.last().is_some_and(|last| self.tokens.ends.contains(last));
        let output = &output[..output.len() - usize::from(ended)];
        let later = &self.paths[self.paths.partition_point(|(path, _)| &path[..] < output)..];
        let open = &later[..if ended { 1 } else { later.partition_point(|(path, _)| path.starts_with(output)) }];

        let ((first, text), (last, _)) = (&open[0], &open[open.len() - 1]);
        let fork = first.iter().zip(last).take_while(|(a, b)| a == b).count();
        let forced = first[output.len()..fork].to_vec();
        if open.len() == 1 {
            return Progress { forced, next: Next::Done(text.clone()) };
        }
        let mut words = self.tokens.none();
        allow(&mut words, open.iter().filter_map(|(path, _)| path.get(fork).copied()));
        if first.len() == fork {
            // One choice is the start of others, and the model takes it by ending its turn.
            allow(&mut words, self.tokens.ends.iter().copied());
        }
        Progress { forced, next: Next::Pick(Mask::new(words)) }
    }
}
