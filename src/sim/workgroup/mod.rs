//! One workgroup, and how its waves run. Nothing here knows of any other workgroup.

mod event;
mod gaps;
mod group;
mod inquiry;
mod lookahead;
mod observe;
mod runner;
mod turn;
mod write_filter;

pub use event::{DeviceEvent, Trapped, page_fault_address};
pub use group::{Resident, Workgroup};
pub use lookahead::Lookahead;
pub use observe::{Observers, StopPolicy};
pub use runner::Runner;
pub use turn::Turn;
pub use write_filter::WriteFilter;
