//! The render nodes: what Mesa and ROCm ask of amdgpu through libdrm.

mod cs;
mod fence;
mod gem;
mod info;
mod node;
mod syncobj;
pub mod uapi;

pub use cs::Hang;
pub use gem::Gem;
pub use node::{Call, Drm, Reply};
