//! The table operations. Each module has the builders of one family on `Dataset`, and their lowering on `Frame`.

mod columns;
mod condition;
mod rows;

pub use self::rows::SortKey;
