//! From a packet to waves. A command processor sets registers, and the SPI launches waves from those.

pub mod aql;
mod registers;
mod spi;

pub use registers::{ComputeRegisters, Packet, Queue, QueueId, SaveRoom, Scratch, TrapHandler};
pub use spi::{Dispatch, Placement, VMID};
