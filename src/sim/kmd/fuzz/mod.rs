//! Drives the driver with any bytes, for `fuzz/` and for seeded properties. Nothing may panic or hang.

pub mod drm;
pub mod kfd;
mod program;
