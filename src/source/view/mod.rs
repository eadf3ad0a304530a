//! A wave as a debugger that knows no amdgcn sees it: symbol files, carrier registers and one flat memory.

mod call;
mod condition;
mod files;
mod locate;
mod memory;
mod passing;
mod pending;
mod pointers;
mod sandbox;
mod slot;
#[cfg(test)]
mod tests;
mod thread;
mod window;

pub use condition::Condition;
pub use files::Library;
pub use thread::{KERNEL_END, NO_WAVES, Position, View, WAVE_ENDED};
pub use window::WINDOWS;

pub use crate::source::dwarf::carrier::Carrier;
pub use crate::source::dwarf::{Client, SourceName};
