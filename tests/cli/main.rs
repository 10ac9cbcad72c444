//! Tests that run the `forebay` binary in a temporary folder. They are one test binary, as each links DataFusion.

mod bench;
mod classify;
mod embed;
mod generate;
mod gpu;
mod input;
mod output;
mod pipeline;
mod published;
mod release;
mod resume;
mod sandbox;
mod shard;
mod sql;
mod usage;

use sandbox::{Outcome, Sandbox, column, in_repository, photo, tiny_classifier, tiny_llm};
