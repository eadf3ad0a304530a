//! From a packet to waves. A command processor sets registers, and the SPI launches waves from those.

pub mod aql;
mod queue;
mod spi;

pub use crate::model::{ComputeRegisters, Scratch};
pub use queue::{Queue, QueueId, SaveRoom, TrapHandler};
pub use spi::{Dispatch, Placement, VMID};
