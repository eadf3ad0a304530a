//! GPUVM: one process's address space, whose pages are the device's own, a file's, or shared with the host.

mod allocation;
mod backing;
mod bounds;
mod mapping;
mod overlay;
mod page;
mod shared;
mod space;

pub use allocation::{Allocation, Allocations, Name};
pub use backing::Userptr;
pub use backing::{Backing, Source};
pub use mapping::Mapping;
pub use overlay::Overlay;
pub use page::PAGE;
pub use shared::SharedPages;
pub use space::{HostAccess, Memory, Saved};
