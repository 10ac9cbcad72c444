//! An actor that labels or embeds batches of photos. A batch that does not fit its device is halved, as are all later
//! ones, and one that the device cannot decode is decoded again on the CPU, photo by photo.

use std::sync::Arc;

use candle_core::{DType, Tensor};
use forebay_kernels::{Backend, Error as KernelError, ImageSpec, Jpeg, Scored};
use image::codecs::jpeg::JpegEncoder;
use image::{Rgb, RgbImage};

use crate::arch::ImageNetwork;
use crate::embed::unit_rows;
use crate::{BadRow, Error, Fidelity, Head, Photo, Pixels, Preprocessor, Result};

/// How far a decoded and resized pixel may be from the CPU's in the start-up check, in levels of 255.
const DECODER_TOLERANCE: f32 = 12.0;

/// One worker of an [`ImageModel`](super::ImageModel), with buffers of its own.
pub trait ImageActor: Send {
    /// The `top_k` likeliest labels of each image, likeliest first.
    fn classify(&mut self, images: &[&Pixels], top_k: usize) -> Result<Vec<Vec<Scored>>>;

    /// The same for photos of which some have yet to be decoded, and so may turn out to be bad.
    fn classify_photos(&mut self, photos: &[Photo], top_k: usize) -> Result<Vec<Result<Vec<Scored>, BadRow>>>;

    /// The embedding of each photo, if the model was loaded as an encoder.
    fn embed_photos(&mut self, photos: &[Photo]) -> Result<Vec<Result<Vec<f32>, BadRow>>>;
}

/// What a network's last row is.
#[derive(Clone)]
pub(super) enum Output {
    Logits,
    /// With the head that labels it, if there is one.
    Embedding(Option<Head>),
}

/// Takes the answers of a pass of so many photos from the network's last rows.
type Read<'a, B, T> = &'a dyn Fn(&mut B, &<B as Backend>::Matrix, usize) -> Result<Vec<T>>;

impl Output {
    fn labels<B: Backend>(self, top_k: usize) -> impl Fn(&mut B, &B::Matrix, usize) -> Result<Vec<Vec<Scored>>> {
        move |backend, rows, count| match &self {
            Self::Embedding(Some(head)) => head.top_k(&embeddings(backend, rows, count)?, top_k),
            _ => Ok(backend.top_k(rows, top_k)?),
        }
    }
}

fn embeddings<B: Backend>(backend: &mut B, rows: &B::Matrix, count: usize) -> Result<Vec<Vec<f32>>> {
    unit_rows(&backend.read(rows)?, count)
}

pub(super) struct Actor<B: Backend, N: ImageNetwork<B>> {
    network: Arc<N>,
    backend: B,
    preprocessor: Preprocessor,
    output: Output,
    /// The most photos in one pass.
    fits: usize,
    buffers: N::Buffers,
    input: B::Maps,
    logits: B::Matrix,
}

impl<B: Backend, N: ImageNetwork<B>> Actor<B, N> {
    pub(super) fn new(network: Arc<N>, mut backend: B, preprocessor: Preprocessor, output: Output) -> Result<Self> {
        backend.check(network.workload())?;
        let (buffers, input, logits) = Default::default();
        Ok(Self { network, backend, preprocessor, output, fits: usize::MAX, buffers, input, logits })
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

    /// The answers of `images`, then of `jpegs`.
    fn pass<T>(&mut self, images: &[&[u8]], jpegs: &[&Jpeg], read: Read<B, T>) -> Result<Vec<T>> {
        self.backend.load_photos(images, jpegs, &self.preprocessor.spec(), &mut self.input)?;
        let count = images.len() + jpegs.len();
        self.network.forward(&mut self.backend, &self.input, count, &mut self.buffers, &mut self.logits)?;
        read(&mut self.backend, &self.logits, count)
    }

    /// The same, in as many passes as the device's memory needs.
    fn passes<T>(&mut self, mut images: &[&[u8]], mut jpegs: &[&Jpeg], read: Read<B, T>) -> Result<Vec<T>> {
        let mut answers = Vec::new();
        while let count @ 1.. = self.fits.min(images.len() + jpegs.len()) {
            let (images_now, later_images) = images.split_at(count.min(images.len()));
            let (jpegs_now, later_jpegs) = jpegs.split_at(count - images_now.len());
            match self.pass(images_now, jpegs_now, read) {
                Err(Error::Kernel(KernelError::OutOfMemory)) if count > 1 => {
                    self.fits = count.div_ceil(2);
                    (self.buffers, self.input, self.logits) = Default::default();
                    self.backend.release_scratch()?;
                }
                found => {
                    answers.extend(found?);
                    (images, jpegs) = (later_images, later_jpegs);
                }
            }
        }
        Ok(answers)
    }

    fn decode_on_cpu<T>(&mut self, photos: &[Photo], read: Read<B, T>) -> Result<Vec<Result<T, BadRow>>> {
        let decoded = Vec::from_iter(photos.iter().map(|photo| match photo {
            Photo::Pixels(pixels) => Ok(pixels.clone()),
            Photo::Jpeg(offloaded) => self.preprocessor.prepare(&offloaded.jpeg.file, Fidelity::Fast),
        }));
        let images = Vec::from_iter(decoded.iter().flatten().map(|pixels| pixels.rgb.as_slice()));
        let mut answers = self.passes(&images, &[], read)?.into_iter();
        Ok(decoded
            .into_iter()
            .map(|pixels| pixels.map(|_| answers.next().expect("each image has an answer")))
            .collect())
    }

    fn answer<T>(&mut self, photos: &[Photo], read: Read<B, T>) -> Result<Vec<Result<T, BadRow>>> {
        let (mut images, mut offloaded) = (Vec::new(), Vec::new());
        for photo in photos {
            match photo {
                Photo::Pixels(pixels) => images.push(pixels.rgb.as_slice()),
                Photo::Jpeg(jpeg) => offloaded.push(jpeg),
            }
        }
        let answers = self.passes(&images, &Vec::from_iter(offloaded.iter().map(|photo| &photo.jpeg)), read);
        let undecodable = matches!(answers, Err(Error::Kernel(KernelError::Jpeg)));
        offloaded.first().inspect(|photo| photo.report(!undecodable));
        if undecodable {
            return self.decode_on_cpu(photos, read);
        }
        let mut answers = answers?;
        let (mut of_jpegs, mut of_images) = (answers.split_off(images.len()).into_iter(), answers.into_iter());
        let next = |photo: &Photo| if matches!(photo, Photo::Jpeg(_)) { of_jpegs.next() } else { of_images.next() };
        Ok(photos.iter().filter_map(next).map(Ok).collect())
    }
}

impl<B: Backend, N: ImageNetwork<B>> ImageActor for Actor<B, N> {
    fn classify(&mut self, images: &[&Pixels], top_k: usize) -> Result<Vec<Vec<Scored>>> {
        let images = Vec::from_iter(images.iter().map(|pixels| pixels.rgb.as_slice()));
        self.passes(&images, &[], &self.output.clone().labels::<B>(top_k))
    }

    fn classify_photos(&mut self, photos: &[Photo], top_k: usize) -> Result<Vec<Result<Vec<Scored>, BadRow>>> {
        self.answer(photos, &self.output.clone().labels::<B>(top_k))
    }

    fn embed_photos(&mut self, photos: &[Photo]) -> Result<Vec<Result<Vec<f32>, BadRow>>> {
        self.answer(photos, &embeddings::<B>)
    }
}
