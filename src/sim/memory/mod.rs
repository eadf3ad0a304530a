//! GPUVM: one process's address space, whose pages are the device's own, a file's, or shared with the host.

mod backing;
mod mapping;
mod overlay;
mod page;
mod space;

pub use backing::Userptr;
pub use backing::{Backing, Source};
pub use mapping::Mapping;
pub use overlay::Overlay;
pub use page::PAGE;
pub use space::{HostAccess, Memory};
