//! Source-level debugging: call stacks, symbol files, and a wave shown as an x86-64 thread.

pub mod dwarf;
pub mod expression;
mod unwind;
pub mod view;
mod work_item;

pub use unwind::callers;
pub use work_item::Launch;
