//! What is kept of a breakpoint hit while it is offered to lane after lane.

use std::collections::BTreeMap;

use super::threads::LaneFocus;
use crate::model::WaveId;

/// The hits that the client has been told of, and has neither shown nor passed.
#[derive(Default)]
pub struct Offers {
    pub(super) open: BTreeMap<WaveId, Offer>,
    /// The command in progress has passed a hit.
    pub(super) has_passed: bool,
}

pub(super) struct Offer {
    pub pc: u64,
    /// The lanes that are yet to have their turn.
    pub untried: u64,
    /// What the client does with the hit depends on the lane.
    pub depends_on_lane: bool,
    pub is_repeat: bool,
    pub focus_before: Option<LaneFocus>,
}
