//! A decoder's config.json, in the forms of transformers 4 and 5. What it asks for is implemented or refused by name.

use std::f32::consts::TAU;

use forebay_kernels::Heads;
use serde::Deserialize;
use serde_json::Value;

use crate::{Error, ModelFiles, Result};

/// Each family's `model_type`, its class, and the context that transformers assumes for it.
const FAMILIES: [(&str, &str, usize); 4] = [
    ("llama", "LlamaForCausalLM", 2048),
    ("mistral", "MistralForCausalLM", 131_072),
    ("qwen2", "Qwen2ForCausalLM", 32_768),
    ("qwen3", "Qwen3ForCausalLM", 32_768),
];

/// A decoder's sizes and settings.
pub(super) struct Config {
    pub(super) vocab_size: usize,
    pub(super) hidden_size: usize,
    pub(super) intermediate_size: usize,
    pub(super) layers: usize,
    pub(super) heads: Heads,
    pub(super) rms_norm_eps: f32,
    pub(super) tie_word_embeddings: bool,
    /// Whether each query and key head is normalised.
    pub(super) qk_norm: bool,
    /// The radians that each pair of a head turns by from one position to the next.
    pub(super) frequencies: Vec<f32>,
    /// The longest sequence. A sliding window counts as the end, since up to there it hides nothing.
    pub(super) context: usize,
}

#[derive(Deserialize)]
struct File {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    hidden_act: Option<String>,
    rms_norm_eps: Option<f32>,
    max_position_embeddings: Option<usize>,
    tie_word_embeddings: Option<bool>,
    use_sliding_window: Option<bool>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f32>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
}

#[derive(Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

impl Config {
    pub(super) fn read(files: &ModelFiles) -> Result<Self> {
        let invalid = |reason: String| Error::invalid(files.folder().join("config.json"), reason);
        let json: Value = files.json("config.json")?;
        let class = json["architectures"][0].as_str();
        let known = FAMILIES
            .into_iter()
            .find(|family| json["model_type"] == family.0 && class.is_none_or(|class| class == family.1));
        let Some((family, _, default_context)) = known else {
            let name = super::name(&json);
            return Err(
                files.unsupported(format!("generating text with {name} (only Llama, Mistral, Qwen2 and Qwen3)"))
            );
        };
        if !json["quantization_config"].is_null() {
            return Err(files.unsupported("quantization_config"));
        }
        let file = File::deserialize(&json).map_err(|error| invalid(error.to_string()))?;
        if let Some(activation) = file.hidden_act.as_ref().filter(|&name| name != "silu") {
            return Err(files.unsupported(format!("hidden_act \"{activation}\"")));
        }

        let query = file.num_attention_heads;
        let implied_dim = if family == "qwen3" { 128 } else { file.hidden_size / query.max(1) };
        let heads = Heads {
            query,
            key_value: file.num_key_value_heads.unwrap_or(query),
            dim: file.head_dim.unwrap_or(implied_dim),
        };
        if [query, heads.dim, file.num_hidden_layers].contains(&0) || !query.is_multiple_of(heads.key_value) {
            return Err(invalid("its sizes do not make a model".into()));
        }

        let rope = file.rope_scaling.or(file.rope_parameters).unwrap_or_default();
        if rope.partial_rotary_factor.or(file.partial_rotary_factor).is_some_and(|part| part != 1.0) {
            return Err(files.unsupported("partial_rotary_factor"));
        }
        let theta = rope.rope_theta.or(file.rope_theta).unwrap_or(10_000.0);
        let plain = (0..heads.dim / 2).map(|pair| theta.powf(2.0 * pair as f32 / heads.dim as f32).recip());
        let needed =
            |value: Option<f32>, name: &str| value.ok_or_else(|| invalid(format!("its RoPE scaling has no {name}")));
        let frequencies = match rope.rope_type.or(rope.r#type).as_deref().unwrap_or("default") {
            "default" => plain.collect(),
            "linear" => {
                needed(rope.factor, "factor").map(|factor| plain.map(|frequency| frequency / factor).collect())?
            }
            "llama3" => {
                let (factor, low) = (needed(rope.factor, "factor")?, needed(rope.low_freq_factor, "low_freq_factor")?);
                let high = needed(rope.high_freq_factor, "high_freq_factor")?;
                let trained = needed(rope.original_max_position_embeddings, "original_max_position_embeddings")?;
                // Pairs that turn often within the trained context keep their rate, and slow ones are stretched.
                let kept = |frequency: f32| ((trained * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                plain.map(|frequency| frequency * (kept(frequency) + (1.0 - kept(frequency)) / factor)).collect()
            }
            other => return Err(files.unsupported(format!("RoPE scaling of type \"{other}\""))),
        };

        let slides = family == "mistral" || file.use_sliding_window == Some(true);
        let window = json.get("sliding_window").map_or(Some(4096), Value::as_u64).filter(|_| slides);
        let context = file.max_position_embeddings.unwrap_or(default_context);
        Ok(Self {
            vocab_size: file.vocab_size,
            hidden_size: file.hidden_size,
            intermediate_size: file.intermediate_size,
            layers: file.num_hidden_layers,
            heads,
            rms_norm_eps: file.rms_norm_eps.unwrap_or(1e-6),
            tie_word_embeddings: file.tie_word_embeddings.unwrap_or(false),
            qk_norm: family == "qwen3",
            frequencies,
            context: window.map_or(context, |window| context.min(window as usize)),
        })
    }
}
