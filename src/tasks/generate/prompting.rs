//! The engine's side of `generate`: rows to prompts, the actors, and answers to columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::UInt64Type;
use forebay_models::{Decoding, Finish, GeneratorActor, Piece, Prompter, Request};

use super::form::{Answer, Form};
use crate::Result;
use crate::engine::{Actor, Finished, Row, RowError, Scratch, Task};
use crate::prompt::{Bound, Rendered};

/// The tokenizer keeps offsets and alignments for every byte.
pub(in crate::tasks) const TOKENIZER_BYTES_PER_BYTE: usize = 100;

/// Its rows hold the key, and then the prompt's columns.
pub(super) struct Prompting<F> {
    pub(super) prompt: Bound,
    pub(super) prompter: Prompter,
    pub(super) decoding: Arc<Decoding>,
    pub(super) form: F,
}

impl<F> Prompting<F> {
    fn render(&self, row: Row<'_>) -> Result<Rendered, RowError> {
        self.prompt.render(row.batch, row.index).map_err(|error| RowError::Bad(error.to_string()))
    }
}

fn key(row: Row<'_>) -> u64 {
    row.batch.column(0).as_primitive::<UInt64Type>().value(row.index)
}

impl<F: Form> Task for Prompting<F> {
    type Input = Request;
    type Answer = Answer<F::Extra>;

    /// A greedy answer follows from the prompt alone, so it is reused wherever its row has moved.
    fn identify(&self, row: Row<'_>, identity: &mut Vec<u8>) -> Result<(), RowError> {
        if self.decoding.temperature > 0.0 {
            identity.extend(key(row).to_le_bytes());
        }
        for piece in self.render(row)?.pieces() {
            let (Piece::Template(text) | Piece::Cell(text)) = piece;
            // Neither of these bytes occurs in UTF-8.
            identity.push(if matches!(piece, Piece::Cell(_)) { 0xfe } else { 0xff });
            identity.extend(text.as_bytes());
        }
        Ok(())
    }

    fn prepare(&self, row: Row<'_>, scratch: &Scratch) -> Result<Request, RowError> {
        let rendered = self.render(row)?;
        let _tokenizing = scratch.decode.reserve(rendered.text().len() * TOKENIZER_BYTES_PER_BYTE);
        Ok(Request {
            prompt: self.prompter.encode(&rendered.pieces())?,
            key: key(row),
            decoding: Arc::clone(&self.decoding),
        })
    }

    fn input_bytes(&self, input: &Request) -> usize {
        input.prompt.capacity() * size_of::<u32>()
    }

    fn answer_bytes(&self) -> usize {
        // A token is about four bytes. A limit far above any real answer must not shrink the window to one row.
        self.decoding.max_tokens.min(2048) * 4
    }

    /// One answer may run to the limit among answers of a few tokens.
    fn spread(&self) -> usize {
        (self.decoding.max_tokens / 4).max(8)
    }

    fn is_cut_off(&self, answer: &Self::Answer) -> bool {
        answer.cut_off
    }

    fn columns(&self, answers: &[Option<Self::Answer>]) -> Result<Vec<ArrayRef>> {
        let of_form = self.form.columns(answers)?;
        let answers = || answers.iter().map(Option::as_ref);
        let text = |cell: fn(&Self::Answer) -> &str| {
            Arc::new(answers().map(|answer| answer.map(cell)).collect::<StringArray>())
        };
        let count = |cell: fn(&Self::Answer) -> usize| {
            Arc::new(answers().map(|answer| Some(cell(answer?) as i64)).collect::<Int64Array>())
        };
        let mut columns: Vec<ArrayRef> = vec![
            text(|answer| &answer.text),
            text(|answer| if answer.cut_off { "length" } else { "stop" }),
            count(|answer| answer.prompt_tokens),
            count(|answer| answer.output_tokens),
        ];
        columns.splice(1..1, of_form);
        Ok(columns)
    }
}

/// A continuously batching text actor, as the engine sees it.
pub(super) struct Writer<F>(pub(super) Box<dyn GeneratorActor>, pub(super) F);

impl<F: Form> Actor<Request, Answer<F::Extra>> for Writer<F> {
    fn room(&self) -> usize {
        self.0.room()
    }

    fn submit(&mut self, id: u64, input: Request) {
        self.0.submit(id, input);
    }

    fn step(&mut self) -> Result<Vec<Finished<Answer<F::Extra>>>> {
        let ended = self.0.step()?;
        let store = |answer| {
            let extra = self.1.accept(&answer)?;
            let forebay_models::Answer { text, finish, prompt_tokens, output_tokens, .. } = answer;
            Ok(Answer { text, cut_off: finish == Finish::Length, prompt_tokens, output_tokens, extra })
        };
        Ok(ended.into_iter().map(|(id, result)| (id, result.map_err(|bad| bad.0).and_then(store))).collect())
    }

    fn is_idle(&self) -> bool {
        self.0.is_idle()
    }
}
