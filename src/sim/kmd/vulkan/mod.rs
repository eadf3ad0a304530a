//! The other end of the Vulkan layer in `layer/`: names, lines and bounds for what RADV has put on the GPU.

mod buffers;
mod layer;
#[path = "../../../../layer/notice.rs"]
mod notice;
mod objects;
pub mod radv;

pub use layer::add_layer;
pub use notice::{IS_LOST, REQUEST};
pub use objects::Objects;
