//! Fits a [`Head`] by multinomial logistic regression, with an L2 penalty on its weights.
//!
//! The examples wait in two scratch files, one for training and one held out, and every pass reads them in blocks, so
//! memory does not grow with their number. They are first centred, and scaled so that their mean variance is one: the
//! embeddings of one collection lie close together, and a penalty on them as they are would flatten the head.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};

use super::{Head, lbfgs};
use crate::{Error, Pin, Result};

const BLOCK_ROWS: usize = 1024;

/// Embeddings with their classes.
pub struct Examples {
    width: usize,
    holdout: f64,
    /// Each class's number in the files, and its rows so far.
    classes: HashMap<String, (u32, u64)>,
    training: Spool,
    held_out: Spool,
}

/// What fitting gave.
pub struct Fitted {
    /// Fitted to every example. Its labels are sorted.
    pub head: Head,
    /// The examples that were held out.
    pub held_out: u64,
    /// How many of them were labelled rightly by a head that had not seen them.
    pub right: u64,
}

impl Fitted {
    /// The text of the config.json that makes a folder this model.
    pub fn config(&self, encoder: Pin) -> Result<String> {
        self.head.config(encoder)
    }
}

/// Rows of a class's number and an embedding.
struct Spool {
    file: BufWriter<File>,
    /// For messages.
    folder: PathBuf,
    rows: usize,
}

/// What is subtracted from each embedding, and what the rest is multiplied by.
struct Scaling {
    mean: Tensor,
    factor: f64,
}

impl Examples {
    /// `holdout` is the share of each class to hold out, and `files` are empty scratch files in `folder`.
    pub fn new(width: usize, holdout: f64, files: [File; 2], folder: &Path) -> Self {
        let spool = |file| Spool { file: BufWriter::with_capacity(1 << 18, file), folder: folder.into(), rows: 0 };
        let [training, held_out] = files.map(spool);
        Self { width, holdout, classes: HashMap::new(), training, held_out }
    }

    /// Adds an embedding of unit length. Those that are held out are spread evenly through their class, and never
    /// include its first.
    pub fn push(&mut self, class: &str, embedding: &[f32]) -> Result<()> {
        assert_eq!(embedding.len(), self.width);
        let next = self.classes.len() as u32;
        let (number, rows) = self.classes.entry(class.into()).or_insert((next, 0));
        *rows += 1;
        let due = |rows: u64| (rows as f64 * self.holdout + 1e-9) as u64;
        let spool = if *rows > 1 && due(*rows) > due(*rows - 1) { &mut self.held_out } else { &mut self.training };
        spool.rows += 1;
        let words = [number.to_le_bytes()].into_iter().chain(embedding.iter().map(|value| value.to_le_bytes()));
        spool.file.write_all(Vec::from_iter(words).as_flattened()).map_err(Error::io(&spool.folder))
    }

    /// The classes so far.
    pub fn classes(&self) -> usize {
        self.classes.len()
    }

    /// Fits a head without the held-out examples, measures it on them, and then goes on with all of them. `penalty`
    /// weighs half the squared weights against the summed loss. `go_on` is asked before each pass.
    pub fn fit<E: From<Error>>(mut self, penalty: f64, go_on: impl Fn() -> Result<(), E>) -> Result<Fitted, E> {
        for spool in [&mut self.training, &mut self.held_out] {
            spool.file.flush().map_err(Error::io(&spool.folder))?;
        }
        let mut labels = Vec::from_iter(self.classes.keys().cloned());
        labels.sort_unstable();
        let mut ids = vec![0; labels.len()];
        labels.iter().zip(0..).for_each(|(label, id)| ids[self.classes[label].0 as usize] = id);
        let problem = Problem { width: self.width, labels, ids, penalty };

        let (scaling, mut parameters) =
            (problem.scaling(&self.training)?, vec![0.0; problem.labels.len() * (self.width + 1)]);
        let mut train = |spools: &[&Spool]| -> Result<Head, E> {
            lbfgs::minimise(&mut parameters, |at| go_on().and_then(|()| Ok(problem.loss(spools, &scaling, at)?)))?;
            Ok(problem.head(&scaling, &parameters)?)
        };
        let (mut head, mut right) = (train(&[&self.training])?, 0);
        if self.held_out.rows > 0 {
            right = problem.right(&head, &self.held_out)?;
            head = train(&[&self.training, &self.held_out])?;
        }
        Ok(Fitted { head, held_out: self.held_out.rows as u64, right })
    }
}

struct Problem {
    width: usize,
    labels: Vec<String>,
    /// The place in `labels` of each class's number.
    ids: Vec<u32>,
    penalty: f64,
}

impl Problem {
    /// Each block's embeddings, and their labels' ids.
    fn blocks<'a>(&'a self, spool: &'a Spool) -> impl Iterator<Item = Result<(Tensor, Vec<u32>)>> + 'a {
        let (words, mut bytes) = (1 + self.width, Vec::new());
        (0..spool.rows).step_by(BLOCK_ROWS).map(move |first| {
            let rows = BLOCK_ROWS.min(spool.rows - first);
            bytes.resize(4 * words * rows, 0);
            let read = spool.file.get_ref().read_exact_at(&mut bytes, (4 * words * first) as u64);
            read.map_err(Error::io(&spool.folder))?;
            let (mut values, mut ids) = (Vec::with_capacity(rows * self.width), Vec::new());
            for row in bytes.as_chunks().0.chunks(words) {
                ids.push(self.ids[u32::from_le_bytes(row[0]) as usize]);
                values.extend(row[1..].iter().map(|&word| f32::from_le_bytes(word)));
            }
            Ok((Tensor::from_vec(values, (rows, self.width), &Device::Cpu)?, ids))
        })
    }

    fn scaling(&self, spool: &Spool) -> Result<Scaling> {
        let mut sum = Tensor::zeros(self.width, DType::F64, &Device::Cpu)?;
        for block in self.blocks(spool) {
            sum = (sum + block?.0.to_dtype(DType::F64)?.sum(0)?)?;
        }
        let mean = (sum / spool.rows as f64)?;
        // Each embedding's squares add up to one. Below the floor, what varies is only rounding.
        let variance = (1.0 - mean.sqr()?.sum_all()?.to_scalar::<f64>()?).max(1e-6) / self.width as f64;
        Ok(Scaling { mean: mean.to_dtype(DType::F32)?, factor: variance.sqrt().recip() })
    }

    /// `parameters` are each label's weights on the scaled embeddings, and then the biases.
    fn split(&self, scaling: &Scaling, parameters: &[f64]) -> Result<(Tensor, Tensor)> {
        let (weight, bias) = parameters.split_at(self.labels.len() * self.width);
        let weight = Tensor::from_iter(weight.iter().map(|weight| (weight * scaling.factor) as f32), &Device::Cpu)?;
        Ok((weight.reshape(((), self.width))?, Tensor::new(bias, &Device::Cpu)?.to_dtype(DType::F32)?))
    }

    /// With the scaling folded in.
    fn head(&self, scaling: &Scaling, parameters: &[f64]) -> Result<Head> {
        let (weight, bias) = self.split(scaling, parameters)?;
        let bias = (bias - weight.matmul(&scaling.mean.unsqueeze(1)?)?.squeeze(1)?)?;
        Ok(Head::softmax(self.labels.clone(), weight, bias))
    }

    /// The mean loss with its penalty, and the gradient of that.
    fn loss(&self, spools: &[&Spool], scaling: &Scaling, parameters: &[f64]) -> Result<(f64, Vec<f64>)> {
        let ((weight, bias), count) = (self.split(scaling, parameters)?, self.labels.len());
        let (weights, bias) = (&parameters[..count * self.width], bias.to_vec1::<f32>()?);
        let mut loss = self.penalty / 2.0 * weights.iter().map(|weight| weight * weight).sum::<f64>();
        let mut gradient = Vec::from_iter(weights.iter().map(|weight| self.penalty * weight));
        let mut bias_gradient = vec![0.0; count];
        for block in spools.iter().flat_map(|spool| self.blocks(spool)) {
            let (x, ids) = block?;
            let x = x.broadcast_sub(&scaling.mean)?;
            // Each row's logits become its errors: its probabilities, less one for the right label.
            let mut rows = x.matmul(&weight.t()?)?.flatten_all()?.to_vec1::<f32>()?;
            for (row, &id) in rows.chunks_mut(count).zip(&ids) {
                row.iter_mut().zip(&bias).for_each(|(logit, bias)| *logit += bias);
                let largest = row.iter().copied().fold(f32::MIN, f32::max);
                loss += f64::from(largest - row[id as usize]);
                // The floor keeps subnormal numbers, which are slow, out of the product below.
                row.iter_mut().for_each(|logit| *logit = (*logit - largest).max(-40.0).exp());
                let total: f64 = row.iter().copied().map(f64::from).sum();
                loss += total.ln();
                row.iter_mut().for_each(|share| *share /= total as f32);
                row[id as usize] -= 1.0;
                bias_gradient.iter_mut().zip(row).for_each(|(sum, error)| *sum += f64::from(*error));
            }
            let errors = Tensor::from_vec(rows, (ids.len(), count), &Device::Cpu)?;
            let slopes = errors.t()?.matmul(&x)?.flatten_all()?.to_vec1::<f32>()?;
            gradient.iter_mut().zip(slopes).for_each(|(sum, slope)| *sum += f64::from(slope) * scaling.factor);
        }
        let rows = spools.iter().map(|spool| spool.rows as f64).sum::<f64>();
        Ok((loss / rows, gradient.into_iter().chain(bias_gradient).map(|sum| sum / rows).collect()))
    }

    fn right(&self, head: &Head, spool: &Spool) -> Result<u64> {
        let in_block = |block: Result<(Tensor, Vec<u32>)>| {
            let (x, ids) = block?;
            let found = head.logits(&x)?.argmax(1)?.to_vec1::<u32>()?;
            Ok(found.iter().zip(&ids).filter(|(found, id)| found == id).count() as u64)
        };
        self.blocks(spool).map(in_block).sum()
    }
}
