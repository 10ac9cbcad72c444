//! Embeddings, which are always of unit length, and the linear heads that turn those of photos into labels.
//!
//! Photos are embedded by an [`ImageModel`](crate::ImageModel), and texts by a [`TextEmbedder`]. A [`Head`] comes from
//! the texts of its labels, or is fitted to [`Examples`].

mod fit;
mod head;
mod lbfgs;
mod recipe;
mod text;

pub use self::fit::{Examples, Fitted};
pub use self::head::Head;
pub(crate) use self::recipe::Recipe;
pub use self::text::{TextActor, TextEmbedder};
use crate::arch::encoder_config::{Config, Tower};
use crate::{ModelFiles, Result};

/// The width of a model's embeddings of photos. It loads no weights.
pub fn image_width(files: &ModelFiles) -> Result<usize> {
    Ok(Config::read(files, Tower::Image)?.outputs)
}

/// Cuts `values` into `count` vectors, and scales each to unit length.
pub(crate) fn unit_rows(values: &[f32], count: usize) -> Result<Vec<Vec<f32>>> {
    let unit = |row: &[f32]| match row.iter().map(|value| value * value).sum::<f32>().sqrt() {
        length if length.is_normal() => Ok(row.iter().map(|value| value / length).collect()),
        _ => Err(forebay_kernels::Error::NotANumber.into()),
    };
    values.chunks(values.len() / count).map(unit).collect()
}
