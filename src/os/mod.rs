//! The one seam between the live back ends and Linux.
//!
//! Every system call is a plain value, [`Call`], that a [`Kernel`] answers with a [`Reply`]. So a run can be
//! recorded, replayed, counted or sabotaged by one small wrapper, and a simulated driver can stand below.

mod call;
mod call_site;
pub mod child;
mod error;
#[cfg(test)]
pub mod headers;
pub mod host;
pub mod intercept;
pub mod kfd;
mod linux;
pub mod memory;
pub mod record;
mod sys;
pub mod terminal;
pub mod tracer;
pub mod worker;

pub use call::*;
pub use call_site::CallSite;
pub use error::{Check, failed, twice};
#[cfg(any(test, feature = "fake-driver"))]
pub use sys::Kernel;
pub use sys::{File, Sys};
