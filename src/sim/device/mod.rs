//! The GPU as a whole: its queues, its tables of dispatches and workgroups, and the order in which they run.

mod access;
mod callers;
mod continuation;
mod deadlock;
mod findings;
mod gpu;
mod parallel;
mod recall;
mod run;
mod schedule;
mod state;
mod symbols;
#[cfg(test)]
mod tests;

pub use deadlock::ProofSchedule;
pub use gpu::{Change, Config, DEFAULT_WAVE_SLOTS, Device, OnLaunch};
pub use state::State;
