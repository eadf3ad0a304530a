//! Checks the locations of optimized code against the instructions, and keeps only what holds at the line shown.
//!
//! The compiler's lists follow the wave's PC, and go wrong in three ways:
//!
//! - Schedulers interleave lines, so that a register has a value too early or too late for the line. `order` gives
//!   each instruction its place in the source, and `variable` compares those of assignments and stops.
//! - A lane skips code that the wave runs. `blocks` adds those paths to the graph.
//! - A location can name a register that holds something else. `values` tells what each register holds, and
//!   `variable` requires that this agrees with what the variable held before.

mod blocks;
mod function;
mod order;
mod values;
mod variable;

pub use function::{Audit, Part, Stated};
pub use order::{Lines, Order};
pub use values::Value;
pub use variable::{Declaration, Verdict};
