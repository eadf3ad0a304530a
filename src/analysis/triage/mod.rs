//! What went wrong, from the waves of any back end and the evidence beside them.
//!
//! `group` sorts the waves by PC and state, with the `code` around each. Each of the `rules` looks at them or at the
//! logs for one kind of trouble, helped by `blame`, `loops`, `barrier` and `registers`, and gives a `Conclusion`.
//! `report` takes the one of highest rank, and `screen` and `json` print it.

mod access;
mod advice;
mod barrier;
mod blame;
mod code;
mod conclusion;
mod descriptor;
mod fault;
mod group;
mod json;
mod loops;
mod pages;
mod registers;
mod report;
mod rules;
mod screen;
mod shown;

pub use blame::{name_culprit, probe};
pub use descriptor::{Descriptor, Kind};
pub use group::most_suspicious;
pub use report::triage;
