//! Call stacks, worked out from the code and a wave's state alone.
//!
//! The compiler emits no unwind rules. So `flow` follows each function's instructions and keeps, in a `state`,
//! where the values that the registers had on entry have gone. `stack` reads them back from a wave.

mod flow;
mod stack;
mod state;
mod transfer;

pub use flow::Program;
pub use stack::{CALL_BYTES, Frame, Loaded, MAX_DEPTH, Stack};
pub use state::{FRAME_POINTER, Register, STACK_POINTER};
