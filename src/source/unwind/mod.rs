//! Call stacks, worked out from the code and a wave's state alone.
//!
//! The compiler emits no unwind rules. So `program` follows each function's instructions and keeps, in a `state`,
//! where the values that the registers had on entry have gone. `stack` reads them back from a wave.

mod program;
mod stack;
mod state;
mod transfer;

pub use program::Program;
pub use stack::{CALL_BYTES, Frame, Loaded, MAX_DEPTH, Stack, active_lanes};
pub use state::{FRAME_POINTER, Register, STACK_POINTER};
