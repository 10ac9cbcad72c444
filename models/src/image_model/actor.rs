//! An actor that labels batches of photos. A batch that does not fit its device is halved, as are all later ones, and
//! one that the device cannot decode is decoded again on the CPU, photo by photo.

use std::sync::Arc;

use candle_core::{DType, Tensor};
use forebay_kernels::{Backend, Error as KernelError, ImageSpec, Jpeg, Scored};
use image::codecs::jpeg::JpegEncoder;
use image::{Rgb, RgbImage};

use crate::arch::ImageNetwork;
use crate::{BadRow, Error, Fidelity, Photo, Pixels, Preprocessor, Result};

/// How far a decoded and resized pixel may be from the CPU's in the start-up check, in levels of 255.
const DECODER_TOLERANCE: f32 = 12.0;

/// One worker of a [`Classifier`](super::Classifier), with buffers of its own.
pub trait ClassifierActor: Send {
    /// The `top_k` likeliest labels of each image, likeliest first.
    fn classify(&mut self, images: &[&Pixels], top_k: usize) -> Result<Vec<Vec<Scored>>>;

    /// The same for photos of which some have yet to be decoded, and so may turn out to be bad.
    fn classify_photos(&mut self, photos: &[Photo], top_k: usize) -> Result<Vec<Result<Vec<Scored>, BadRow>>>;
}

pub(super) struct Actor<B: Backend, N: ImageNetwork<B>> {
    network: Arc<N>,
    backend: B,
    preprocessor: Preprocessor,
    /// The most photos in one pass.
    fits: usize,
    buffers: N::Buffers,
    input: B::Maps,
    logits: B::Matrix,
}

impl<B: Backend, N: ImageNetwork<B>> Actor<B, N> {
    pub(super) fn new(network: Arc<N>, mut backend: B, preprocessor: Preprocessor) -> Result<Self> {
        backend.check(network.workload())?;
        let (buffers, input, logits) = Default::default();
        Ok(Self { network, backend, preprocessor, fits: usize::MAX, buffers, input, logits })
    }

    /// Runs a batch of blank photos, so that a GPU's buffers and plans are ready before the first real one.
    pub(super) fn warm_up(&mut self, batch_size: usize) -> Result<()> {
        let ImageSpec { height, width, .. } = self.preprocessor.spec();
        self.classify(&vec![&Pixels { rgb: vec![0; height * width * 3] }; batch_size], 1).map(drop)
    }

    /// Fails if the device decodes a JPEG file to other pixels than the CPU does. Declining it is no fault.
    pub(super) fn check_decoder(&mut self) -> Result<()> {
        let picture = RgbImage::from_fn(120, 88, |x, y| Rgb([2 * x, 250 - 2 * y, x + y].map(|level| level as u8)));
        let mut file = Vec::new();
        JpegEncoder::new_with_quality(&mut file, 95).encode_image(&picture).expect("a vector can be written to");
        let jpeg = self.preprocessor.for_device(&file).expect("the encoder writes baseline files");
        let pixels = self.preprocessor.prepare(&file, Fidelity::Exact).expect("the file is whole");

        let spec = ImageSpec { scale: [1.0; 3], shift: [0.0; 3], ..self.preprocessor.spec() };
        let zeros = Tensor::zeros((spec.height * spec.width, 3), DType::F32, &candle_core::Device::Cpu)?;
        match self.backend.load_photos(&[], &[&jpeg], &spec, &mut self.input) {
            Err(KernelError::Jpeg) => return Ok(()),
            loaded => loaded?,
        }
        self.backend.patch_tokens(&self.input, &self.backend.pack_table(&zeros)?, &mut self.logits)?;
        let is_close = |&(found, expected): &(f32, f32)| (found - expected).abs() <= DECODER_TOLERANCE;
        let mut pairs = self.backend.read(&self.logits)?.into_iter().zip(pixels.rgb.into_iter().map(f32::from));
        match pairs.find(|pair| !is_close(pair)) {
            Some((found, expected)) => {
                Err(KernelError::Mismatch { op: "JPEG decoding".into(), found, expected }.into())
            }
            None => Ok(()),
        }
    }

    /// The labels of `images`, then of `jpegs`.
    fn pass(&mut self, images: &[&[u8]], jpegs: &[&Jpeg], top_k: usize) -> Result<Vec<Vec<Scored>>> {
        self.backend.load_photos(images, jpegs, &self.preprocessor.spec(), &mut self.input)?;
        let count = images.len() + jpegs.len();
        self.network.forward(&mut self.backend, &self.input, count, &mut self.buffers, &mut self.logits)?;
        Ok(self.backend.top_k(&self.logits, top_k)?)
    }

    /// The same, in as many passes as the device's memory needs.
    fn passes(&mut self, mut images: &[&[u8]], mut jpegs: &[&Jpeg], top_k: usize) -> Result<Vec<Vec<Scored>>> {
        let mut labels = Vec::new();
        while let count @ 1.. = self.fits.min(images.len() + jpegs.len()) {
            let (images_now, later_images) = images.split_at(count.min(images.len()));
            let (jpegs_now, later_jpegs) = jpegs.split_at(count - images_now.len());
            match self.pass(images_now, jpegs_now, top_k) {
                Err(Error::Kernel(KernelError::OutOfMemory)) if count > 1 => {
                    self.fits = count.div_ceil(2);
                    (self.buffers, self.input, self.logits) = Default::default();
                    self.backend.release_scratch()?;
                }
                found => {
                    labels.extend(found?);
                    (images, jpegs) = (later_images, later_jpegs);
                }
            }
        }
        Ok(labels)
    }

    fn decode_on_cpu(&mut self, photos: &[Photo], top_k: usize) -> Result<Vec<Result<Vec<Scored>, BadRow>>> {
        let decoded = Vec::from_iter(photos.iter().map(|photo| match photo {
            Photo::Pixels(pixels) => Ok(pixels.clone()),
            Photo::Jpeg(offloaded) => self.preprocessor.prepare(&offloaded.jpeg.file, Fidelity::Fast),
        }));
        let mut labels = self.classify(&Vec::from_iter(decoded.iter().flatten()), top_k)?.into_iter();
        Ok(decoded.into_iter().map(|pixels| pixels.map(|_| labels.next().expect("each image has labels"))).collect())
    }
}

impl<B: Backend, N: ImageNetwork<B>> ClassifierActor for Actor<B, N> {
    fn classify(&mut self, images: &[&Pixels], top_k: usize) -> Result<Vec<Vec<Scored>>> {
        self.passes(&Vec::from_iter(images.iter().map(|pixels| pixels.rgb.as_slice())), &[], top_k)
    }

    fn classify_photos(&mut self, photos: &[Photo], top_k: usize) -> Result<Vec<Result<Vec<Scored>, BadRow>>> {
        let (mut images, mut offloaded) = (Vec::new(), Vec::new());
        for photo in photos {
            match photo {
                Photo::Pixels(pixels) => images.push(pixels.rgb.as_slice()),
                Photo::Jpeg(jpeg) => offloaded.push(jpeg),
            }
        }
        let labels = self.passes(&images, &Vec::from_iter(offloaded.iter().map(|photo| &photo.jpeg)), top_k);
        let undecodable = matches!(labels, Err(Error::Kernel(KernelError::Jpeg)));
        offloaded.first().inspect(|photo| photo.report(!undecodable));
        if undecodable {
            return self.decode_on_cpu(photos, top_k);
        }
        let mut labels = labels?;
        let (mut of_jpegs, mut of_images) = (labels.split_off(images.len()).into_iter(), labels.into_iter());
        let next = |photo: &Photo| if matches!(photo, Photo::Jpeg(_)) { of_jpegs.next() } else { of_images.next() };
        Ok(photos.iter().filter_map(next).map(Ok).collect())
    }
}
