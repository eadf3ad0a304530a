//! `--check`: finds the bugs that hardware lets pass, before the faulty instruction runs.

mod barrier;
mod checker;
mod descriptor;
mod hazard;
mod kind;
mod lds;
mod limits;
mod registers;
mod report;
mod site;
mod wait;

pub use checker::{Checker, Finding, GroupRecord, Traits, WaveRecord};
pub use kind::{Checks, Kind};
pub use lds::Flaw;
pub use report::{Diagnosis, Scene, Side, Wording};
pub use site::{Point, Site};
