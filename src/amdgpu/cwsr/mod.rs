//! The context-save area, into which the hardware writes a queue's waves when KFD suspends it.
//!
//! The registers are placed by Linux's `cwsr_trap_handler_gfx*.asm`. The control stack, which the SPI writes,
//! is described only by ROCdbgapi's `architecture.cpp`.

mod layout;
mod queue;
mod wave;

pub use layout::Layout;
#[cfg(test)]
pub use queue::header_claims;
pub use queue::{Queue, SavedQueue, read_queues};
pub use wave::SavedWave;

#[cfg(any(test, fuzzing))]
use crate::amdgpu::chip::Chip;
#[cfg(any(test, fuzzing))]
use crate::model::Result;

/// The waves of one save area, given from its header on. Their addresses are offsets into `area`.
#[cfg(any(test, fuzzing))]
pub fn parse(chip: &'static Chip, mut area: &[u8]) -> Result<Vec<SavedWave>> {
    let queue = Queue { area_bytes: area.len() as u64, xccs: 1, engines: 1, ..Queue::default() };
    let saved = read_queues(Layout::of(chip)?, &mut area, &[queue])?;
    Ok(saved.into_iter().flat_map(|queue| queue.waves).collect())
}

#[cfg(test)]
mod tests;
