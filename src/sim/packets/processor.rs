//! One queue's packet processor, of whichever kind.

use super::aql::Aql;
use super::engine::{Engine, Outcome, Ring};
use super::pm4::Pm4;
use super::sdma;

/// How many packets a queue runs before the others have their turn.
const TURN: usize = 256;

pub enum Processor {
    Aql(Box<Aql>),
    Pm4(Box<Pm4>),
    Sdma,
}

impl Processor {
    pub fn aql() -> Self {
        Self::Aql(Box::default())
    }

    pub fn pm4() -> Self {
        Self::Pm4(Box::default())
    }

    /// The bytes that one step of the ring's pointers stands for.
    pub fn pointer_unit(&self) -> u64 {
        match self {
            Self::Aql(_) => 64,
            Self::Pm4(_) => 4,
            Self::Sdma => 1,
        }
    }

    /// Runs packets until one has to wait. Returns whether any ran.
    pub fn run(&mut self, ring: &Ring, engine: &mut Engine) -> Outcome<bool> {
        for count in 0..TURN {
            let moved = !*engine.busy
                && match self {
                    Self::Aql(aql) => aql.step(ring, engine)?,
                    Self::Pm4(pm4) => pm4.step(Some(ring), engine)?,
                    Self::Sdma => sdma::step(ring, engine)?,
                };
            if !moved {
                return Ok(count > 0);
            }
        }
        Ok(true)
    }
}
