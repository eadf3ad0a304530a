//! The packet processors: what a GPU's firmware does with the rings that a program fills.

mod aql;
mod engine;
mod pm4;
mod processor;
mod sdma;

pub use engine::{COUNTER_HZ, Engine, Failure, Notice, Outcome, Ring, gpu_counter, system_counter};
pub use pm4::Pm4;
pub use processor::Processor;
