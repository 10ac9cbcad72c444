//! An encoder's config.json: which family it is of, and its sizes, with transformers' defaults for what is left out.

use forebay_kernels::{Activation, Heads};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Error, ModelFiles, Result};

/// The checkpoints that share a layout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Vit,
    Dinov2,
    Clip,
    Siglip,
    Bert,
    /// With XLM-RoBERTa.
    Roberta,
    DistilBert,
}

/// What an encoder reads. CLIP and SigLIP have one for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tower {
    Image,
    Text,
}

pub(crate) struct Config {
    pub(crate) family: Family,
    pub(crate) sizes: Sizes,
    pub(super) heads: Heads,
    pub(super) activation: Activation,
    /// The width of an embedding.
    pub(crate) outputs: usize,
}

#[derive(Deserialize)]
pub(crate) struct Sizes {
    pub(super) hidden_size: usize,
    pub(super) intermediate_size: usize,
    pub(super) num_hidden_layers: usize,
    num_attention_heads: usize,
    hidden_act: String,
    pub(super) layer_norm_eps: f32,
    pub(super) image_size: Value,
    pub(super) patch_size: usize,
    mlp_ratio: f64,
    use_swiglu_ffn: bool,
    projection_size: Option<usize>,
    pub(crate) vocab_size: usize,
    pub(super) max_position_embeddings: usize,
    pub(super) type_vocab_size: usize,
    pad_token_id: usize,
}

/// Settings that change the arithmetic, and the only value of each that is implemented.
fn fixed_settings() -> [(&'static str, Value); 3] {
    [("position_embedding_type", "absolute".into()), ("is_decoder", false.into()), ("vision_use_head", true.into())]
}

/// What DistilBERT calls the sizes.
const DISTILBERT_KEYS: [(&str, &str); 5] = [
    ("dim", "hidden_size"),
    ("hidden_dim", "intermediate_size"),
    ("n_layers", "num_hidden_layers"),
    ("n_heads", "num_attention_heads"),
    ("activation", "hidden_act"),
];

impl Family {
    pub(crate) fn of(model_type: &str) -> Option<Self> {
        Some(match model_type {
            "vit" => Self::Vit,
            "dinov2" => Self::Dinov2,
            "clip" => Self::Clip,
            "siglip" => Self::Siglip,
            "bert" => Self::Bert,
            "roberta" | "xlm-roberta" => Self::Roberta,
            "distilbert" => Self::DistilBert,
            _ => return None,
        })
    }

    /// Whether it reads only text, in blocks that normalise after they add.
    pub(crate) fn is_bert(self) -> bool {
        matches!(self, Self::Bert | Self::Roberta | Self::DistilBert)
    }

    /// Whether it has both towers, and embeds photos and texts in one space.
    pub(crate) fn is_paired(self) -> bool {
        matches!(self, Self::Clip | Self::Siglip)
    }

    fn defaults(self, tower: Tower) -> [Value; 2] {
        let shared = json!({
            "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
            "hidden_act": "gelu", "layer_norm_eps": 1e-12, "image_size": 224, "patch_size": 16, "mlp_ratio": 4,
            "use_swiglu_ffn": false, "vocab_size": 30_522, "max_position_embeddings": 512, "type_vocab_size": 2,
            "pad_token_id": 1,
        });
        let own = match (self, tower) {
            (Self::Dinov2, _) => json!({ "layer_norm_eps": 1e-6, "patch_size": 14 }),
            (Self::Clip, Tower::Image) => {
                json!({ "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5, "patch_size": 32 })
            }
            (Self::Clip, Tower::Text) => json!({
                "hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8, "hidden_act": "quick_gelu",
                "layer_norm_eps": 1e-5, "vocab_size": 49_408, "max_position_embeddings": 77,
            }),
            (Self::Siglip, _) => json!({
                "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6, "vocab_size": 32_000,
                "max_position_embeddings": 64,
            }),
            _ => Value::Null,
        };
        [shared, own]
    }
}

impl Config {
    pub(crate) fn read(files: &ModelFiles, tower: Tower) -> Result<Self> {
        let file: Value = files.json("config.json")?;
        let has_tower = |family: &Family| family.is_paired() || family.is_bert() == (tower == Tower::Text);
        let family = file["model_type"].as_str().and_then(Family::of).filter(has_tower).ok_or_else(|| {
            let name = super::name(&file);
            files.unsupported(match tower {
                Tower::Image => format!("embedding photos with {name} (only SigLIP, CLIP, DINOv2 and ViT)"),
                Tower::Text => format!("embedding text with {name} (only BERT, RoBERTa, DistilBERT, SigLIP and CLIP)"),
            })
        })?;

        let stated = match tower {
            _ if !family.is_paired() => vec![&file],
            Tower::Image => vec![&file["vision_config"], &file["vision_config_dict"]],
            Tower::Text => vec![&file["text_config"], &file["text_config_dict"]],
        };
        let defaults = family.defaults(tower);
        let entries = defaults.iter().chain(stated).filter_map(Value::as_object).flatten();
        let mut settings = Map::new();
        for (key, value) in entries.filter(|(_, value)| !value.is_null()) {
            let usual = DISTILBERT_KEYS.iter().find(|(own, _)| family == Family::DistilBert && own == key);
            settings.insert(usual.map_or(key.clone(), |(_, usual)| (*usual).into()), value.clone());
        }
        for (key, implemented) in fixed_settings() {
            if let Some(value) = settings.get(key).filter(|&value| *value != implemented) {
                return Err(files.unsupported(format!("{key} {value}")));
            }
        }
        let invalid = |reason: String| Error::invalid(files.folder().join("config.json"), reason);
        let mut sizes = Sizes::deserialize(Value::from(settings)).map_err(|error| invalid(error.to_string()))?;

        let Sizes { hidden_size: width, num_attention_heads: heads, .. } = sizes;
        if [width, heads, sizes.patch_size, sizes.num_hidden_layers].contains(&0) || !width.is_multiple_of(heads) {
            return Err(invalid("its sizes do not make a model".into()));
        }
        let mut activation = match sizes.hidden_act.as_str() {
            "gelu" => Activation::Gelu,
            "gelu_pytorch_tanh" | "gelu_new" => Activation::TanhGelu,
            "quick_gelu" => Activation::QuickGelu,
            "relu" => Activation::Relu,
            other => return Err(files.unsupported(format!("hidden_act \"{other}\""))),
        };
        if family == Family::Dinov2 {
            sizes.intermediate_size = (width as f64 * sizes.mlp_ratio) as usize;
            if sizes.use_swiglu_ffn {
                (activation, sizes.intermediate_size) =
                    (Activation::SwiGlu, (sizes.intermediate_size * 2 / 3).next_multiple_of(8));
            }
        }
        let outputs = match (family, tower) {
            (Family::Clip, _) => file["projection_dim"].as_u64().map_or(512, |outputs| outputs as usize),
            (Family::Siglip, Tower::Text) => sizes.projection_size.unwrap_or(width),
            _ => width,
        };
        Ok(Self {
            family,
            sizes,
            heads: Heads { query: heads, key_value: heads, dim: width / heads },
            activation,
            outputs,
        })
    }

    /// The position of a text's first token. RoBERTa keeps the earlier ones for padding.
    pub(super) fn first_position(&self) -> usize {
        if self.family == Family::Roberta { self.sizes.pad_token_id + 1 } else { 0 }
    }

    /// The most tokens that a text has positions for.
    pub(crate) fn most_tokens(&self) -> usize {
        self.sizes.max_position_embeddings.saturating_sub(self.first_position())
    }
}
