//! A batch inference engine.

pub mod io;
pub mod prompt;
