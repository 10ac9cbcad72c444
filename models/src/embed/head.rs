//! A linear layer from a photo's embedding to the scores of some labels, and the file that holds a fitted one.
//!
//! It always runs on the host at f32. Its logits are small differences of large terms, which fewer bits would lose.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::{D, DType, Device, Tensor};
use forebay_kernels::Scored;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::TextEmbedder;
use crate::arch::encoder_config::Family;
use crate::weights::Weights;
use crate::{Download, Error, ModelFiles, Pin, Result, Runtime, arch};

/// The `model_type` of a fitted model.
const MODEL_TYPE: &str = "forebay-head";
const VERSION: u32 = 1;

/// Labels, and how an embedding scores on each.
#[derive(Clone, Debug)]
pub struct Head {
    labels: Arc<[String]>,
    /// Labels × width.
    weight: Tensor,
    bias: Tensor,
    /// Whether each label gets a sigmoid of its own, as in SigLIP, and not its share of a softmax.
    is_independent: bool,
}

/// A fitted model's config.json, which is its only file.
#[derive(Serialize, Deserialize)]
struct Stored {
    model_type: String,
    version: u32,
    encoder: Pin,
    labels: Vec<String>,
    bias: Vec<f32>,
    weight: Vec<Vec<f32>>,
}

impl Head {
    pub(super) fn softmax(labels: Vec<String>, weight: Tensor, bias: Tensor) -> Self {
        Self { labels: labels.into(), weight, bias, is_independent: false }
    }

    /// Scores each of `labels` by how near a photo is to the text at the same place in `texts`.
    pub fn zero_shot(files: &ModelFiles, runtime: &Runtime, labels: Vec<String>, texts: &[String]) -> Result<Self> {
        let config: Value = files.json("config.json")?;
        let family = config["model_type"].as_str().and_then(Family::of).filter(|family| family.is_paired());
        let family = family.ok_or_else(|| {
            files.unsupported(format!("--labels with {} (only SigLIP and CLIP)", arch::name(&config)))
        })?;
        let embedder = TextEmbedder::load(files, runtime)?;
        let (mut sentences, mut seen) = (Vec::new(), HashMap::new());
        for (label, text) in labels.iter().zip(texts) {
            let refuse = |reason: &str| Error::Settings(format!("--labels: {label:.80?} {reason}"));
            let sentence = embedder.tokenizer().encode(text).map_err(|bad| refuse(&format!("is unusable: {bad}")))?;
            if sentence.is_cut {
                return Err(refuse("is too long for the model, with its template. Shorten it."));
            }
            if let Some(twin) = seen.insert(sentence.ids.clone(), label) {
                return Err(refuse(&format!("and {twin:?} are the same text to the model. Reword one.")));
            }
            sentences.push(sentence.ids);
        }
        let rows = embedder.actor(1)?.embed(&Vec::from_iter(sentences.iter().map(Vec::as_slice)))?;

        let (weights, is_independent) = (Weights::open(files)?, family == Family::Siglip);
        let scalar = |name: &str| -> Result<Tensor> {
            Ok(weights.get(name, if is_independent { &[1] } else { &[] })?.to_dtype(DType::F32)?)
        };
        let scale = scalar("logit_scale")?.exp()?;
        let bias = if is_independent { scalar("logit_bias")? } else { scale.zeros_like()? };
        Ok(Self { labels: labels.into(), weight: matrix(&rows)?.broadcast_mul(&scale)?, bias, is_independent })
    }

    /// Whether a config.json is that of a fitted model, of any version.
    pub fn is_fitted(config: &Value) -> bool {
        config["model_type"] == MODEL_TYPE
    }

    /// The head of a fitted model, and the encoder that it was fitted on, which may have to be downloaded. Any other
    /// model has none.
    pub fn load(files: &ModelFiles, progress: &(dyn Fn(Download) + Sync)) -> Result<Option<(Self, ModelFiles)>> {
        let config: Value = files.json("config.json")?;
        if !Self::is_fitted(&config) {
            return Ok(None);
        }
        let invalid = |reason: String| Error::invalid(files.folder().join("config.json"), reason);
        if config["version"] != VERSION {
            let version = &config["version"];
            return Err(invalid(format!(
                "its version is {version}, and this forebay reads {VERSION}. Upgrade forebay."
            )));
        }
        let Stored { encoder, labels, bias, weight, .. } =
            Stored::deserialize(config).map_err(|error| invalid(error.to_string()))?;
        let is_square = weight.iter().all(|row| row.len() == weight[0].len());
        if labels.is_empty() || bias.len() != labels.len() || weight.len() != labels.len() || !is_square {
            return Err(invalid("each label needs one bias, and one row of weights as long as the others".into()));
        }
        let found =
            ModelFiles::locate(&encoder.name(), progress).and_then(|found| encoder.check(&found).map(|()| found));
        let found = found.map_err(|error| invalid(format!("its encoder cannot be used: {error}")))?;
        Ok(Some((Self::softmax(labels, matrix(&weight)?, Tensor::new(bias, &Device::Cpu)?), found)))
    }

    /// The text of the config.json that [`load`](Self::load) takes.
    pub(super) fn config(&self, encoder: Pin) -> Result<String> {
        let (labels, bias, weight) = (self.labels.to_vec(), self.bias.to_vec1()?, self.weight.to_vec2()?);
        let stored = Stored { model_type: MODEL_TYPE.into(), version: VERSION, encoder, labels, bias, weight };
        Ok(serde_json::to_string(&stored).expect("it is plain data") + "\n")
    }

    /// The name of each label, by its id.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    pub(crate) fn width(&self) -> usize {
        self.weight.dims()[1]
    }

    /// Rows × labels.
    pub(super) fn logits(&self, embeddings: &Tensor) -> Result<Tensor> {
        Ok(embeddings.matmul(&self.weight.t()?)?.broadcast_add(&self.bias)?)
    }

    /// The `k` likeliest labels of each embedding, likeliest first. Ties go to the lowest id.
    pub(crate) fn top_k(&self, embeddings: &[Vec<f32>], k: usize) -> Result<Vec<Vec<Scored>>> {
        let logits = self.logits(&matrix(embeddings)?)?;
        let totals = logits.log_sum_exp(D::Minus1)?.to_vec1::<f32>()?;
        let best = |(logits, log_total): (Vec<f32>, f32)| {
            let mut ranked = Vec::from_iter(logits.into_iter().zip(0..));
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            let score = |logit: f32| {
                if self.is_independent { (1.0 + (-logit).exp()).recip() } else { (logit - log_total).exp() }
            };
            ranked.into_iter().take(k).map(|(logit, id)| Scored { id, score: score(logit) }).collect()
        };
        Ok(logits.to_vec2()?.into_iter().zip(totals).map(best).collect())
    }
}

fn matrix(rows: &[Vec<f32>]) -> Result<Tensor> {
    Ok(Tensor::from_vec(rows.concat(), (rows.len(), rows[0].len()), &Device::Cpu)?)
}
