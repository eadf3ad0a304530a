//! The simulator: a deterministic, functional model of a GPU.
//!
//! A [`Device`] runs waves as hardware does, and knows no debugger. A driver feeds it, or the small [`Runtime`] that
//! a [`Launch`] starts. Each group of modules here uses only itself and those before it.

// One wave.
pub mod exec;
pub mod spec;
pub mod wave;

// What it is given.
pub mod dispatch;
pub mod memory;

// What runs it, and what looks on.
mod bus;
mod check;
mod code;
pub mod sqtt;
mod workgroup;

// All of them together, and what feeds that.
mod device;
mod runtime;

// The firmware and the driver under a whole program.
mod asic;
pub mod kmd;
mod open_nodes;
mod packets;
pub mod supervisor;

#[cfg(any(test, feature = "fake-driver"))]
pub mod via;

pub use check::{Array, Diagnosis, Kind as CheckKind, Layout, Layouts, Point, Pointee, RegisterId, Side};
pub use device::{Change, Config, DEFAULT_WAVE_SLOTS, Device, ProofSchedule, State};
pub use exec::{Minifloat, Quirks};
pub use runtime::{Argument, Launch, Runtime};
pub use workgroup::{DeviceEvent, StopPolicy, Trapped, Turn, WriteFilter};
