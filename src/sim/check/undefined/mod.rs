//! `uninitialised`: follows each bit that nothing has written through registers, LDS and scratch, and speaks up only
//! where one decides a branch or an address, or is stored to global memory.

mod bytes;
mod flow;
mod junk;
mod padding;
mod registers;
mod rule;
mod trial;

pub use bytes::Bytes;
pub use flow::{Flow, Misuse, Sink, WaveJunk};
pub use junk::Source;
pub use padding::Outputs;
pub use rule::Rule;
pub use trial::Trials;
