//! What `run` does in ROCr's place: it loads a code object, lays out arguments, submits packets, and prints.

mod hostcall;
mod infer;
mod kernarg;
mod launch;
mod loader;
mod printf;
mod resume;
mod submit;

pub use launch::{Argument, Launch};
pub use submit::Runtime;
