//! `--check`: finds the bugs that hardware lets pass, before the faulty instruction runs.

mod checker;
mod kind;
mod lds;
mod report;
mod site;
mod wait;

pub use checker::{Checker, Finding, GroupRecord, Traits, WaveRecord};
pub use kind::{Checks, Kind};
pub use lds::Flaw;
pub use report::{Diagnosis, Side, Wording};
pub use site::{Point, Site};
pub use wait::Queue;
