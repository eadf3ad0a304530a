//! Run control, written once for every back end: breakpoints, steps, queued stops, lane focus and reverse runs.
//!
//! A [`Debugger`] holds the state. A [`Task`] carries out one [`Request`] on it, and ends with a [`Report`].

mod access;
mod breakpoints;
mod code;
mod debugger;
mod forward;
mod host;
mod offers;
mod open_hits;
mod phase;
mod request;
mod reverse;
mod reverse_step;
mod step;
mod task;
mod threads;

pub use breakpoints::{ClientBreakpoint, Condition};
pub use debugger::{Debugger, Relaunch};
pub use request::{Motion, Report, Request, Stride};
pub use task::Task;
