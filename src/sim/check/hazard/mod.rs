//! `hazard`: an instruction that follows another sooner than the chip allows. Hardware does not stall for these,
//! so the compiler or the programmer must put `s_nop` or another wait between. `regdb/hazards.json` has the rules.

mod automaton;
mod pattern;
mod rules;

pub use automaton::{Automaton, State, Traits, Violation};
