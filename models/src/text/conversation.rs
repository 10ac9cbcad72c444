//! Prompts whose rows each bring a whole conversation. Every message is data.
//!
//! The chat template is rendered once for each order of roles, and not for each row.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use super::Tokenizer;
use super::chat::{self, Layout, Role};
use super::prompter::Context;
use crate::{BadRow, ModelFiles, Result};

/// The most orders of roles that are remembered.
const MAX_LAYOUTS: usize = 256;

/// Turns conversations into the token ids of prompts.
pub struct Conversations {
    tokenizer: Arc<Tokenizer>,
    template: String,
    context: Context,
    layouts: RwLock<HashMap<Vec<Role>, Arc<Layout>>>,
}

impl Conversations {
    /// Reads the model's chat template, which is rendered with thinking turned off.
    pub fn new(files: &ModelFiles, tokenizer: Arc<Tokenizer>) -> Result<Self> {
        let template = chat::source(files, "Choose an instruction-tuned model.")?;
        Ok(Self { tokenizer, template, context: Context::read(files)?, layouts: RwLock::default() })
    }

    /// The ids of the prompt that asks for the assistant's turn after `messages`.
    pub fn encode(&self, messages: &[(Role, String)]) -> Result<Vec<u32>, BadRow> {
        // A message takes some tokens even if it is empty.
        self.context.admit(messages.iter().map(|(_, text)| text.len().max(64)).sum())?;
        let layout = self.layout(messages.iter().map(|&(role, _)| role).collect())?;
        let prompt = layout.fill(&Vec::from_iter(messages.iter().map(|(_, text)| text.as_str())));
        self.tokenizer.encode(&prompt).map_err(|error| BadRow(format!("the prompt cannot be tokenized: {error}")))
    }

    fn layout(&self, roles: Vec<Role>) -> Result<Arc<Layout>, BadRow> {
        if let Some(layout) = self.layouts.read().unwrap_or_else(PoisonError::into_inner).get(&roles) {
            return Ok(layout.clone());
        }
        let layout = match Layout::new(&self.template, &self.tokenizer, None, &roles) {
            Ok(Some(layout)) => Arc::new(layout),
            Ok(None) => {
                return Err(BadRow("the chat template drops, repeats or rewrites some of these messages".into()));
            }
            Err(error) => return Err(BadRow(format!("the chat template refuses these messages: {error}"))),
        };
        let mut layouts = self.layouts.write().unwrap_or_else(PoisonError::into_inner);
        if layouts.len() == MAX_LAYOUTS {
            layouts.clear();
        }
        layouts.insert(roles, layout.clone());
        Ok(layout)
    }
}
