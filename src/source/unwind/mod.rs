//! Call stacks, worked out from the code and a wave's state.
//!
//! Upstream clang emits no unwind rules. So `program` follows each function's instructions and keeps, in a `state`,
//! where the values that the registers had on entry have gone. `search` reads them back from a wave, and also
//! follows the `rules` that AMD's clang does emit. `lanes` finds where the inactive lanes wait.

mod callers;
mod frame;
mod lanes;
mod program;
mod rules;
mod search;
mod stack;
mod state;
mod transfer;

pub use callers::callers;
pub use frame::{CALL_BYTES, Frame, Loaded};
pub use lanes::Wait;
pub use program::Program;
pub use stack::{MAX_DEPTH, Stack, active_lanes, shown_pc};
pub use state::{FRAME_POINTER, Register, STACK_POINTER};
