//! The actors of an image model on every device, for whichever task runs it.

use std::sync::Arc;

use forebay_models::{ImageModel, Offload, Photo};
use serde_json::Value;

use super::photos::{Answers, Photos};
use super::placement::Placement;
use super::{Loaded, ModelOptions};
use crate::Result;
use crate::engine::{Actor, Batcher};

/// The pool that asks `models` for `answers`. `settings` are as for [`Placement::pool`].
pub(super) fn pool<A: Answers>(
    models: &[ImageModel],
    placement: &Placement,
    options: &ModelOptions,
    answers: A,
    settings: Value,
) -> Result<Loaded> {
    let (answers, mut actors, mut in_flight) = (Arc::new(answers), Vec::<Box<dyn Actor<Photo, A::Answer>>>::new(), 0);
    for model in models {
        let count = options.actors.unwrap_or_else(|| model.default_actors());
        let batch_size = options.batch_size.unwrap_or_else(|| model.default_batch_size());
        for _ in 0..count {
            let (mut actor, answers) = (model.actor(batch_size, count)?, Arc::clone(&answers));
            actors.push(Box::new(Batcher::new(batch_size, move |photos: &[Photo]| {
                Ok(answers.ask(&mut *actor, photos)?.into_iter().map(|row| row.map_err(|bad| bad.0)).collect())
            })));
            in_flight = batch_size.saturating_add(in_flight);
        }
    }
    // While the GPUs keep up, that is about half of each batch. Once rows queue for them, it is a smaller share.
    let offload = Offload::new(if models.iter().all(ImageModel::decodes_jpeg) { in_flight / 2 } else { 0 });
    let task = Photos::new(answers, models[0].preprocessor().clone(), placement.precision(), offload);
    placement.pool(task, actors, settings)
}
