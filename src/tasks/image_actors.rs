//! The actors of an image model on every device, for whichever task runs it.

use forebay_models::{BadRow, ImageActor, ImageModel, Offload, Photo};

use super::ModelOptions;
use super::photos::Photos;
use super::placement::Placement;
use crate::Result;
use crate::engine::{Actor, Batcher};

type Actors<A> = Vec<Box<dyn Actor<Photo, A>>>;

/// What prepares the photos of `models`, and actors that give each batch to `answer`.
pub(super) fn start<A: 'static>(
    models: &[ImageModel],
    placement: &Placement,
    options: &ModelOptions,
    answer: impl Fn(&mut dyn ImageActor, &[Photo]) -> Result<Vec<Result<A, BadRow>>> + Copy + Send + 'static,
) -> Result<(Photos, Actors<A>)> {
    let (mut actors, mut in_flight) = (Actors::new(), 0);
    for model in models {
        let count = options.actors.unwrap_or_else(|| model.default_actors());
        let batch_size = options.batch_size.unwrap_or_else(|| model.default_batch_size());
        for _ in 0..count {
            let mut actor = model.actor(batch_size, count)?;
            actors.push(Box::new(Batcher::new(batch_size, move |photos: &[Photo]| {
                Ok(answer(&mut *actor, photos)?.into_iter().map(|row| row.map_err(|bad| bad.0)).collect())
            })));
            in_flight = batch_size.saturating_add(in_flight);
        }
    }
    // While the GPUs keep up, that is about half of each batch. Once rows queue for them, it is a smaller share.
    let offload = Offload::new(if models.iter().all(ImageModel::decodes_jpeg) { in_flight / 2 } else { 0 });
    Ok((Photos::new(models[0].preprocessor().clone(), placement.precision(), offload), actors))
}
