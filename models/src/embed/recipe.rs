//! What sentence-transformers does around an encoder, as the model's files state it. A model without those files gets
//! that library's default: the mean of its tokens.

use serde::Deserialize;
use serde_json::Value;

use crate::arch::encoder_config::Family;
use crate::arch::text_encoder::Pooling;
use crate::{ModelFiles, Result};

pub(crate) struct Recipe {
    pub(crate) pooling: Pooling,
    pub(crate) max_seq_length: Option<usize>,
    pub(crate) do_lower_case: bool,
    /// Goes before every text.
    pub(crate) prompt: String,
}

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Recipe {
    pub(super) fn read(files: &ModelFiles, family: Family) -> Result<Self> {
        let optional = |file: &str| files.optional_json::<Value>(file).map(Option::unwrap_or_default);
        let (encoder, model) = (optional("sentence_bert_config.json")?, optional("config_sentence_transformers.json")?);
        let prompt = model["default_prompt_name"].as_str().and_then(|name| model["prompts"][name].as_str());
        let mut recipe = Self {
            pooling: if family.is_paired() { Pooling::Last } else { Pooling::Mean },
            max_seq_length: encoder["max_seq_length"].as_u64().map(|limit| limit as usize),
            do_lower_case: encoder["do_lower_case"] == true,
            prompt: prompt.unwrap_or_default().into(),
        };
        for Module { path, class } in files.optional_json::<Vec<Module>>("modules.json")?.unwrap_or_default() {
            match (class.rsplit('.').next().unwrap_or_default(), path.as_str()) {
                ("Transformer", "") | ("Normalize", _) => {}
                ("Pooling", "1_Pooling") if family.is_bert() => {
                    let settings: Value = files.json("1_Pooling/config.json")?;
                    if settings["include_prompt"] == false && !recipe.prompt.is_empty() {
                        return Err(files.unsupported("include_prompt false"));
                    }
                    recipe.pooling = pooling(&settings).map_err(|what| files.unsupported(what))?;
                }
                (name, _) => return Err(files.unsupported(format!("the module {name} in \"{path}\" of modules.json"))),
            }
        }
        Ok(recipe)
    }
}

/// Newer files name their modes, and older ones have a flag for each.
fn pooling(settings: &Value) -> Result<Pooling, String> {
    let modes: Vec<&str> = match &settings["pooling_mode"] {
        Value::String(mode) => vec![mode],
        Value::Array(modes) => modes.iter().filter_map(Value::as_str).collect(),
        _ => {
            let flags = settings.as_object().into_iter().flatten().filter(|(_, set)| **set == true);
            flags.filter_map(|(flag, _)| flag.strip_prefix("pooling_mode_")).collect()
        }
    };
    match modes[..] {
        ["cls" | "cls_token"] => Ok(Pooling::First),
        ["lasttoken"] => Ok(Pooling::Last),
        // These differ only by a factor, which scaling to unit length removes.
        [] | ["mean" | "mean_tokens" | "mean_sqrt_len_tokens"] => Ok(Pooling::Mean),
        _ => Err(format!("pooling_mode {}", modes.join(" with "))),
    }
}
