//! `lds-race` and `global-race`: two accesses to one byte, one a write, that nothing orders.

mod cells;
mod deferred;
mod detector;
mod judge;
mod order;
mod paged;
mod recent_reads;
mod stamp;

pub use detector::{DispatchRaces, GroupRaces, Races, WaveRaces};
pub use judge::{Cause, Race};
pub use recent_reads::Pattern;
