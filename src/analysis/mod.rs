//! Reports on the waves of any back end.

pub mod trace;
pub mod triage;
pub mod values;
