//! A machine on which the simulated debugfs shows one launch, and what goes wrong there.

mod gpu;
mod nodes;

pub use gpu::{Amdgpu, Setup};
