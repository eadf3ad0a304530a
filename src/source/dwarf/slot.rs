//! What the stub shows the client for a variable.

use super::location::Pointee;
use super::tree::Id;
use crate::source::expression::Expression;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub source: Source,
    pub shown: Shown,
    /// It is true only of lanes that are active. The compiler's ranges follow the wave's PC, and an inactive
    /// lane has been left behind somewhere else.
    pub active_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Expression(Expression),
    /// At this offset in the arguments that the kernel was launched with, until the `parameter` may be assigned to.
    Kernarg {
        offset: u32,
        parameter: Option<Id>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shown {
    /// The client's address for the variable.
    Address,
    /// A copy of its bytes. The pointers at these offsets become the client's addresses for what they point to.
    Value { bytes: u64, pointers: Vec<(u64, Pointee)> },
}
