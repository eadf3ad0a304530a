//! `lds-race` and `global-race`: two accesses to one byte, one a write, that nothing orders.

mod aside;
mod cells;
mod deferred;
mod detector;
mod judge;
mod order;
mod paged;
mod stamp;

pub use aside::Pattern;
pub use detector::{DispatchRaces, GroupRaces, Races, WaveRaces};
pub use judge::{Cause, Race};
