//! Reading a model's preprocessing from its files. A key that is absent takes the default of the
//! library that wrote the file, and a setting that is not implemented is refused by name.

use forebay_kernels::Resampling;
use serde::Deserialize;

use super::Preprocessor;
use super::geometry::{Centring, Geometry, Resize, Size};
use crate::{ModelFiles, Result};

const MAX_INPUT_SIDE: u32 = 8192;
const IMAGENET_MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f64; 3] = [0.229, 0.224, 0.225];
const CLIP_MEAN: [f64; 3] = [0.481_454_66, 0.457_827_5, 0.408_210_73];
const CLIP_STD: [f64; 3] = [0.268_629_54, 0.261_302_58, 0.275_777_11];
const USUAL_CROP_SHARE: f64 = 0.875;
/// ConvNeXT's processor stops cropping at this size.
const CONVNEXT_WARPS_FROM: u32 = 384;

/// A recipe, or the name of the setting that is not supported.
type Parsed<T> = std::result::Result<T, String>;

pub(super) fn read(files: &ModelFiles) -> Result<Preprocessor> {
    #[derive(Deserialize)]
    struct Config {
        model_type: Option<String>,
        pretrained_cfg: Option<Timm>,
    }
    let config: Config = files.json("config.json")?;
    let parsed = match config.pretrained_cfg {
        Some(timm) => timm.parse(),
        None => files.json::<Transformers>("preprocessor_config.json")?.parse(config.model_type.as_deref()),
    };
    parsed.map_err(|what| files.unsupported(what))
}

/// `pretrained_cfg`. Like timm's own default transform, this uses the training size, not `test_input_size`.
#[derive(Deserialize)]
struct Timm {
    input_size: Option<[u32; 3]>,
    interpolation: Option<String>,
    crop_pct: Option<f64>,
    crop_mode: Option<String>,
    mean: Option<PerChannel>,
    std: Option<PerChannel>,
}

impl Timm {
    fn parse(self) -> Parsed<Preprocessor> {
        let [channels, height, width] = self.input_size.unwrap_or([3, 224, 224]);
        if channels != 3 {
            return Err(format!("an input_size with {channels} channels"));
        }
        let before_crop = |side: u32| (f64::from(side) / self.crop_pct.unwrap_or(USUAL_CROP_SHARE)) as u32;
        let resize = match self.crop_mode.as_deref().unwrap_or("center") {
            "center" if height == width => Resize::ShortSide(before_crop(height)),
            "center" => return Err("crop_mode \"center\" with an input_size that is not square".into()),
            "squash" => Resize::To(Size { width: before_crop(width), height: before_crop(height) }),
            other => return Err(format!("crop_mode \"{other}\"")),
        };
        let filter = match self.interpolation.as_deref().unwrap_or("bicubic") {
            "bilinear" => Resampling::Bilinear,
            "bicubic" => Resampling::Bicubic,
            "lanczos" => Resampling::Lanczos,
            other => return Err(format!("interpolation \"{other}\"")),
        };
        let geometry = Geometry { resize, crop: Size { width, height }, centring: Centring::HalfToEven, filter };
        let (mean, std) = (self.mean.map_or(IMAGENET_MEAN, Into::into), self.std.map_or(IMAGENET_STD, Into::into));
        preprocessor(geometry, 1.0 / 255.0, mean, std)
    }
}

/// `preprocessor_config.json`, as written by a feature extractor (old) or an image processor (new).
#[derive(Deserialize)]
struct Transformers {
    image_processor_type: Option<String>,
    feature_extractor_type: Option<String>,
    do_resize: Option<bool>,
    size: Option<SizeSetting>,
    resample: Option<u32>,
    crop_pct: Option<f64>,
    do_center_crop: Option<bool>,
    crop_size: Option<SizeSetting>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<PerChannel>,
    image_std: Option<PerChannel>,
    do_pad: Option<bool>,
}

impl Transformers {
    fn parse(self, model_type: Option<&str>) -> Parsed<Preprocessor> {
        if self.do_resize == Some(false) {
            return Err("do_resize: false".into());
        }
        if self.do_pad == Some(true) {
            return Err("do_pad: true".into());
        }
        let class = self.image_processor_type.as_deref().or(self.feature_extractor_type.as_deref());
        let family = class.and_then(|class| class.split("ImageProcessor").next()?.split("FeatureExtractor").next());
        let is_clip = matches!((family, model_type), (Some("CLIP" | "Bit"), _) | (None, Some("clip" | "dinov2")));
        let geometry = match (family, model_type) {
            (Some("ConvNext"), _) | (None, Some("resnet")) => self.convnext()?,
            (Some("ViT"), _) | (None, Some("vit")) => self.plain(224, Resampling::Bilinear, false)?,
            (Some("Siglip"), _) | (None, Some("siglip")) => self.plain(224, Resampling::Bicubic, false)?,
            _ if is_clip => self.clip()?,
            (Some("DeiT"), _) => self.plain(256, Resampling::Bicubic, true)?,
            _ => return Err(format!("the image processor {}", class.or(model_type).unwrap_or("with no name"))),
        };
        let rescale = if self.do_rescale == Some(false) { 1.0 } else { self.rescale_factor.unwrap_or(1.0 / 255.0) };
        let (mean, std) = if is_clip { (CLIP_MEAN, CLIP_STD) } else { ([0.5; 3], [0.5; 3]) };
        match self.do_normalize {
            Some(false) => preprocessor(geometry, rescale, [0.0; 3], [1.0; 3]),
            _ => preprocessor(
                geometry,
                rescale,
                self.image_mean.map_or(mean, Into::into),
                self.image_std.map_or(std, Into::into),
            ),
        }
    }

    fn convnext(&self) -> Parsed<Geometry> {
        let side = match self.size {
            None => CONVNEXT_WARPS_FROM,
            Some(SizeSetting::Side(side)) => side,
            Some(SizeSetting::Named { shortest_edge: Some(side), .. }) => side,
            Some(_) => return Err("a ConvNext size without shortest_edge".into()),
        };
        let crop = Size::square(side);
        if self.do_center_crop == Some(true) && self.crop_size()? != crop {
            return Err("a ConvNext crop_size that differs from its size".into());
        }
        let resize = if side < CONVNEXT_WARPS_FROM {
            Resize::ShortSide((f64::from(side) / self.crop_pct.unwrap_or(USUAL_CROP_SHARE)) as u32)
        } else {
            Resize::To(crop)
        };
        Ok(Geometry { resize, crop, centring: Centring::Floor, filter: self.filter(Resampling::Bicubic)? })
    }

    /// Here a bare number is the shorter side.
    fn clip(&self) -> Parsed<Geometry> {
        let resize = match self.size.unwrap_or(SizeSetting::Side(224)) {
            SizeSetting::Side(side) => Resize::ShortSide(side),
            size => size.resize()?,
        };
        self.resized(resize, Resampling::Bicubic, true)
    }

    /// A resize and perhaps a crop. The arguments are the processor's defaults.
    fn plain(&self, side: u32, filter: Resampling, crops: bool) -> Parsed<Geometry> {
        self.resized(self.size.unwrap_or(SizeSetting::Side(side)).resize()?, filter, crops)
    }

    fn resized(&self, resize: Resize, filter: Resampling, crops: bool) -> Parsed<Geometry> {
        let crop = match resize {
            _ if self.do_center_crop.unwrap_or(crops) => self.crop_size()?,
            Resize::To(size) => size,
            Resize::ShortSide(_) => return Err("shortest_edge without do_center_crop".into()),
        };
        Ok(Geometry { resize, crop, centring: Centring::Floor, filter: self.filter(filter)? })
    }

    fn crop_size(&self) -> Parsed<Size> {
        match self.crop_size.unwrap_or(SizeSetting::Side(224)).resize()? {
            Resize::To(size) => Ok(size),
            Resize::ShortSide(_) => Err("a crop_size with shortest_edge".into()),
        }
    }

    /// `resample` holds one of Pillow's filter numbers.
    fn filter(&self, default: Resampling) -> Parsed<Resampling> {
        match self.resample {
            None => Ok(default),
            Some(1) => Ok(Resampling::Lanczos),
            Some(2) => Ok(Resampling::Bilinear),
            Some(3) => Ok(Resampling::Bicubic),
            Some(other) => Err(format!("resample: {other}")),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "a size: a number, [height, width], or an object")]
enum SizeSetting {
    Side(u32),
    Pair([u32; 2]),
    Named { height: Option<u32>, width: Option<u32>, shortest_edge: Option<u32>, longest_edge: Option<u32> },
}

impl SizeSetting {
    fn resize(self) -> Parsed<Resize> {
        match self {
            Self::Side(side) => Ok(Resize::To(Size::square(side))),
            Self::Pair([height, width]) | Self::Named { height: Some(height), width: Some(width), .. } => {
                Ok(Resize::To(Size { width, height }))
            }
            Self::Named { shortest_edge: Some(side), longest_edge: None, .. } => Ok(Resize::ShortSide(side)),
            Self::Named { .. } => Err("a size with longest_edge, max_height or max_width".into()),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "one number, or three")]
enum PerChannel {
    Same(f64),
    Each([f64; 3]),
}

impl From<PerChannel> for [f64; 3] {
    fn from(values: PerChannel) -> Self {
        match values {
            PerChannel::Same(value) => [value; 3],
            PerChannel::Each(values) => values,
        }
    }
}

fn preprocessor(geometry: Geometry, rescale: f64, mean: [f64; 3], std: [f64; 3]) -> Parsed<Preprocessor> {
    let Size { width, height } = geometry.crop;
    let least = match geometry.resize {
        Resize::ShortSide(side) => Size::square(side),
        Resize::To(size) => size,
    };
    if width.min(height) == 0 || least.longer_side() > MAX_INPUT_SIDE {
        return Err(format!("a size outside 1 to {MAX_INPUT_SIDE} pixels"));
    }
    if width > least.width || height > least.height {
        return Err("a crop_size or crop_pct that crops more than the resized image holds".into());
    }
    if std.contains(&0.0) {
        return Err("a standard deviation of zero".into());
    }
    let shift = std::array::from_fn(|channel| (-mean[channel] / std[channel]) as f32);
    Ok(Preprocessor { geometry, scale: std.map(|std| (rescale / std) as f32), shift })
}
