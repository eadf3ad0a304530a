//! The debugger's ioctls on `/dev/kfd`.

mod debug_trap;
mod header;

pub use debug_trap::{DebugTrap, unexpected};
pub use header::*;
