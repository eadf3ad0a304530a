//! Plain values that every other module shares.

mod address;
mod continuation;
mod error;
mod evidence;
mod id;
mod launch;
mod log;
mod past;
mod program;
mod register;
mod stop;
mod text;
mod value;
mod wave;

pub use address::{
    Address, PRIVATE_APERTURE, SHARED_APERTURE, Space, Watch, WatchKind, canonical, translated,
};
pub use continuation::*;
pub use error::{Error, Result};
pub use evidence::*;
pub use id::{Focus, WaveId};
pub use launch::{ComputeRegisters, Packet, Scratch};
pub use log::{EventKind, EventRole, Incident, LogEvent, PageFault, Process, Witness};
pub use past::*;
pub use program::{Dispatch, LoadedCode, Queue, Region, RegionKind};
pub use register::{HwReg, Lanes, Scalar, Vector};
pub use stop::{Event, Exit, Reason, Stop};
pub use text::{fits_glob, fold_lanes, lane_ranges, lanes_in, lanes_named, parse_number, printable};
pub use value::*;
pub use wave::{Slot, Vm, WaveInfo};
