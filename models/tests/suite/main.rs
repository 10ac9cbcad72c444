//! Every model, through the crate's public API, against outputs saved from transformers, timm and
//! Pillow. `tests/make_fixtures` writes those outputs and the tiny checkpoints.

mod classify;
mod constraints;
mod cuda;
mod embed;
mod fixtures;
mod generate;
mod images;
mod prompts;
mod random;
mod refusals;
