//! What each instruction does to a wave and to memory.
//!
//! Each module here has a table from an operation's name, which is the same in every generation, to what it
//! does. `Op::new` asks them once, so that running an instruction decodes nothing.

mod access;
mod action;
mod alu;
mod block;
mod control;
mod cross_lane;
mod effect;
mod flow;
mod host;
mod lane_flow;
mod load_store;
mod lookup;
mod matrix;
mod number;
mod op;
mod operand;
mod operand_flow;
mod packed;
mod quirks;
mod scalar;
mod scaled;
#[cfg(test)]
mod tests;

pub use access::{Access, Direction, Fault, Memory, NoMemory, Segment, swizzle};
pub use action::Outcome;
pub use block::Block;
pub use effect::Output;
pub use flow::Flow;
pub use number::Minifloat;
pub use op::Op;
pub use quirks::Quirks;
