//! The plain descriptions of layers that architectures hand to a backend.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The number type of matrix products. Sums are always 32 bits wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// The model's own answer.
    F32,
    /// Weights and the inputs of products rounded to bfloat16.
    Bf16,
    /// Weights scaled to 8 bits per output, and inputs scaled to 8 bits as they arrive.
    Int8,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
            Self::Int8 => "int8",
        })
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let precision = [Self::F32, Self::Bf16, Self::Int8].into_iter().find(|known| known.to_string() == text);
        precision.ok_or_else(|| "expected f32, bf16 or int8".into())
    }
}

/// The function that follows a layer's product, bias and residual.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// The value itself.
    None,
    /// `max(x, 0)`.
    Relu,
    /// The exact GELU, by the error function.
    Gelu,
    /// GELU's tanh form, which is within 0.0005 of the exact one.
    TanhGelu,
    /// `x * sigmoid(1.702 * x)`.
    QuickGelu,
    /// `silu(gate) * up`. The first half of the layer's outputs are the gates, so the result is half as wide.
    SwiGlu,
}

/// How a square convolution moves over its input.
#[derive(Clone, Copy, Debug)]
pub struct ConvSpec {
    /// Pixels between neighbouring windows.
    pub stride: usize,
    /// Zeros added on each side.
    pub padding: usize,
    /// Whether a ReLU follows the bias and the residual.
    pub relu: bool,
}

impl ConvSpec {
    /// The output's size along an axis of `input` pixels, for a window of `kernel` pixels.
    pub fn output_size(&self, input: usize, kernel: usize) -> usize {
        (input + 2 * self.padding - kernel) / self.stride + 1
    }
}

/// How a row is normalised before its learned scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    /// Divided by its root mean square.
    Rms,
    /// Centred, then divided by its standard deviation.
    Layer,
}

/// The heads of an attention layer. A row of its input is every query head, then every key head, then every value head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// The number of query heads.
    pub query: usize,
    /// The number of key heads, and of value heads. It divides `query`.
    pub key_value: usize,
    /// The width of one head. It is even.
    pub dim: usize,
}

impl Heads {
    /// The query heads that share one key head.
    pub fn group(&self) -> usize {
        self.query / self.key_value
    }

    /// The width of a row of queries, keys and values.
    pub fn qkv_width(&self) -> usize {
        (self.query + 2 * self.key_value) * self.dim
    }
}

/// The size of a model's RGB input, and how its bytes become numbers: `byte * scale + shift`, by channel.
#[derive(Clone, Copy, Debug)]
pub struct ImageSpec {
    /// Rows of pixels.
    pub height: usize,
    /// Pixels in a row.
    pub width: usize,
    /// The factor of each channel.
    pub scale: [f32; 3],
    /// The offset of each channel.
    pub shift: [f32; 3],
}

/// A filter that resizes a picture. Its number is its radius.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resampling {
    /// A triangle.
    Bilinear = 1,
    /// The Catmull-Rom spline.
    Bicubic = 2,
    /// A windowed sinc.
    Lanczos = 3,
}

/// A JPEG file for a device to decode, and how its picture becomes a model's input.
#[derive(Clone, Debug)]
pub struct Jpeg {
    /// The whole file.
    pub file: Vec<u8>,
    /// The picture's width, as it is stored.
    pub width: usize,
    /// Its height.
    pub height: usize,
    /// The part of it that the model sees: left, top, width and height.
    pub window: [f32; 4],
    /// What resizes that part.
    pub filter: Resampling,
    /// Whether the stored picture's rows become the upright one's columns.
    pub transposed: bool,
    /// Whether the stored picture's x, and its y, run against the upright one's axes.
    pub mirrored: [bool; 2],
}

/// The kind of network that an actor runs, which says what ops it needs.
#[derive(Clone, Copy, Debug)]
pub enum Workload {
    /// Convolutions and pooling.
    Convolutions,
    /// A transformer over an image's patches.
    Encoder(Heads),
    /// A transformer over texts of mixed lengths.
    TextEncoder(Heads),
    /// A transformer with a paged cache.
    Decoder(Heads),
}
