//! Models with random weights, for timing a node that has no network. Their answers mean nothing.
//!
//! `random:NAME` has the shapes of a published model, and `random:FOLDER` those of the folder's config.json, with its
//! tokenizer or preprocessor. Nothing is written to disk: each tensor is drawn as its architecture asks for it.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use half::bf16;
use serde::Deserialize;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::arch::encoder_config::Family;
use crate::arch::resnet::Naming;
use crate::{Error, ModelFiles, Result};

/// What the name of such a model starts with.
pub(crate) const PREFIX: &str = "random:";

/// The architectures that need no folder.
const NAMES: &str =
    "resnet-50, vit-b16, siglip-b16, clip-b32, dinov2-s14, minilm-l6, bert-base, smollm2-135m, smollm2-1.7b, qwen3-8b";

/// The text of each file of one of [`NAMES`], or none for a folder.
pub(crate) fn files(name: &str) -> Result<HashMap<&'static str, String>> {
    let decoder = |family: &str, [layers, width, hidden, heads, key_heads, vocabulary]: [usize; 6]| {
        let config = json!({
            "model_type": family, "num_hidden_layers": layers, "hidden_size": width, "intermediate_size": hidden,
            "num_attention_heads": heads, "num_key_value_heads": key_heads, "vocab_size": vocabulary,
            "max_position_embeddings": 8192, "tie_word_embeddings": family == "llama",
        });
        let chat = json!({ "chat_template": "{% for message in messages %}{{ message.content }}\n{% endfor %}" });
        vec![("config.json", config), ("tokenizer.json", tokenizer(vocabulary)), ("tokenizer_config.json", chat)]
    };
    let image = |config: Value, processor: &str, size: Value, filter: u8| {
        let preprocessor = json!({ "image_processor_type": processor, "size": size, "resample": filter });
        vec![("config.json", config), ("preprocessor_config.json", preprocessor)]
    };
    let encoder = |config: Value, limit: usize| {
        let settings = json!({ "model_max_length": limit, "pad_token": "!" });
        vec![("config.json", config), ("tokenizer.json", tokenizer(30_522)), ("tokenizer_config.json", settings)]
    };
    let paired = |family: &str, processor: &str| {
        let preprocessor = ("preprocessor_config.json", json!({ "image_processor_type": processor }));
        [encoder(json!({ "model_type": family }), 77), vec![preprocessor]].concat()
    };
    let files = match name {
        "resnet-50" => {
            let config = json!({ "model_type": "resnet", "num_classes": 1000 });
            image(config, "ConvNextImageProcessor", json!({ "shortest_edge": 224 }), 3)
        }
        "vit-b16" => {
            let config = json!({ "model_type": "vit", "num_classes": 1000 });
            image(config, "ViTImageProcessor", json!({ "height": 224, "width": 224 }), 2)
        }
        "siglip-b16" => paired("siglip", "SiglipImageProcessor"),
        "clip-b32" => paired("clip", "CLIPImageProcessor"),
        "dinov2-s14" => {
            let config = json!({ "model_type": "dinov2", "hidden_size": 384, "num_attention_heads": 6 });
            image(config, "BitImageProcessor", json!({ "shortest_edge": 256 }), 3)
        }
        "minilm-l6" => {
            let config =
                json!({ "model_type": "bert", "hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6 });
            encoder(config, 256)
        }
        "bert-base" => encoder(json!({ "model_type": "bert" }), 512),
        "smollm2-135m" => decoder("llama", [30, 576, 1536, 9, 3, 49_152]),
        "smollm2-1.7b" => decoder("llama", [24, 2048, 8192, 32, 32, 49_152]),
        "qwen3-8b" => decoder("qwen3", [36, 4096, 12_288, 32, 8, 151_936]),
        _ if Path::new(name).join("config.json").is_file() => Vec::new(),
        _ => return Err(Error::Settings(format!("{PREFIX}{name}: expected {NAMES}, or a folder with a config.json."))),
    };
    Ok(files.into_iter().map(|(file, json)| (file, json.to_string())).collect())
}

/// A token for each byte and, as in any real tokenizer, for a space with a letter. The rest only ever come out.
fn tokenizer(size: usize) -> Value {
    let mut bytes = Vec::from_iter(tokenizers::pre_tokenizers::byte_level::ByteLevel::alphabet());
    bytes.sort_unstable();
    let words = ('a'..='z').map(|letter| format!("Ġ{letter}")).chain((0..).map(|number| format!("Ġ{number}")));
    let tokens = bytes.into_iter().map(String::from).chain(words).take(size);
    let vocabulary = Value::from_iter(tokens.zip(0..));
    let merges = Value::from_iter(('a'..='z').map(|letter| format!("Ġ {letter}")));
    let byte_level = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false });
    json!({
        "version": "1.0", "pre_tokenizer": byte_level, "decoder": byte_level,
        "model": { "type": "BPE", "vocab": vocabulary, "merges": merges },
    })
}

/// What config.json says about which tensors there are. The defaults are ResNet-50's, as in transformers.
#[derive(Deserialize)]
#[serde(default)]
struct Config {
    model_type: String,
    embedding_size: usize,
    hidden_sizes: Vec<usize>,
    depths: Vec<usize>,
    layer_type: String,
}

impl Default for Config {
    fn default() -> Self {
        let (hidden_sizes, depths) = (vec![256, 512, 1024, 2048], vec![3, 4, 6, 3]);
        Self { model_type: String::new(), embedding_size: 64, hidden_sizes, depths, layer_type: "bottleneck".into() }
    }
}

/// A checkpoint that has each tensor in whatever shape is asked for.
pub(crate) struct RandomWeights {
    family: String,
    /// The outputs of each of a ResNet's convolutions, which it reads its depths and widths from.
    outputs: HashMap<String, usize>,
}

impl RandomWeights {
    pub(crate) fn new(files: &ModelFiles) -> Result<Self> {
        let Config { model_type: family, embedding_size, hidden_sizes, depths, layer_type } =
            files.json("config.json")?;
        let mut convs = vec![(Naming::Transformers.stem(), embedding_size)];
        for (stage, (width, depth)) in hidden_sizes.into_iter().zip(depths).enumerate() {
            let widths = if layer_type == "basic" { vec![width; 2] } else { vec![width / 4, width / 4, width] };
            for block in 0..depth {
                let names = |index| Naming::Transformers.conv(stage, block, index);
                convs.extend(widths.iter().enumerate().map(|(i, &width)| (names(Some(i)), width)));
                convs.push((names(None), width));
            }
        }
        Ok(Self { family, outputs: convs.into_iter().map(|((conv, _), width)| (conv + ".weight", width)).collect() })
    }

    /// Of the tensors that an architecture may lack.
    pub(crate) fn has(&self, name: &str) -> bool {
        match self.family.as_str() {
            "resnet" => self.outputs.contains_key(name) || name.ends_with(".bias"),
            "qwen2" => ["q_proj.bias", "k_proj.bias", "v_proj.bias"].iter().any(|bias| name.ends_with(bias)),
            family => Family::of(family).is_some(),
        }
    }

    pub(crate) fn outputs(&self, name: &str) -> Option<usize> {
        self.outputs.get(name).copied()
    }

    /// Scales and variances are one. The rest is uniform, and as large as keeps a layer's output the size of its input.
    pub(crate) fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        if shape.len() == 1 && (name.ends_with("weight") || name.ends_with("running_var")) {
            return Ok(Tensor::ones(shape, DType::BF16, &Device::Cpu)?);
        }
        let size = if shape.len() <= 1 { 0.02 } else { (3.0 / shape[1..].iter().product::<usize>() as f32).sqrt() };
        let levels: [bf16; 256] = std::array::from_fn(|level| bf16::from_f32((level as f32 / 127.5 - 1.0) * size));
        let (mut values, mut state) = (vec![bf16::ZERO; shape.iter().product()], xxh3_64(name.as_bytes()) | 1);
        for eight in values.chunks_mut(8) {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            eight.iter_mut().zip(state.to_le_bytes()).for_each(|(value, level)| *value = levels[usize::from(level)]);
        }
        Ok(Tensor::from_vec(values, shape, &Device::Cpu)?)
    }
}
