//! `--check`: finds the bugs that hardware lets pass, before the faulty instruction runs.

mod arrays;
mod barrier;
mod checker;
mod choice;
mod data;
mod descriptor;
mod flaws;
mod hazard;
mod kind;
mod layout;
mod limits;
mod question;
mod race;
mod register_id;
pub mod registers;
mod report;
mod runs;
mod site;
mod transfer;
mod undefined;
mod wait;

pub use checker::{Checker, Finding, GroupRecord, Traits, WaveRecord};
pub use data::{Author, DispatchRecord, GroupData, WaveData};
pub use kind::{Checks, Kind};
pub use layout::{Array, Layout, LayoutReader, Layouts, Pointee};
pub use question::{Answers, OtherAccess, Purpose, Question};
pub use register_id::RegisterId;
pub use report::{Diagnosis, ReportContext, Side, Wording};
pub use site::{Point, Site};
pub use transfer::Transfer;
