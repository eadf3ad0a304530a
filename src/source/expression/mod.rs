//! DWARF expressions, with LLVM's "DWARF Extensions For Heterogeneous Debugging", which AMD's clang writes.
//!
//! In those, the stack holds locations as well as values. A location can be offset, read, and put together with
//! others, and memory has address spaces.

mod evaluate;
mod location;
mod operation;
mod parse;
#[cfg(any(test, fuzzing))]
pub mod probe;
#[cfg(test)]
mod tests;

pub use evaluate::{Context, evaluate};
pub use location::{Location, Piece, Storage, space};
pub use operation::{Binary, Claim, Expression, Op, extend, is_vector_register};
pub use parse::{Bytes, Parser};
