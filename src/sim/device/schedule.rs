//! Which wave runs next. Workgroups take turns in the order of their launch, whichever queue they are of.
//!
//! The choice depends only on what waves have retired, never on how a run was cut into slices.

use super::state::{Place, State};
use crate::model::WaveId;
use crate::sim::workgroup::Turn;

pub struct Choice {
    pub place: Place,
    /// The turn that goes on or begins. Its `index` is that of the chosen wave.
    pub turn: Turn,
    pub begins_turn: bool,
}

impl Choice {
    pub fn wave(&self) -> WaveId {
        WaveId(self.turn.group.0 + self.turn.index)
    }
}

/// What follows `turn`. With `only`, which is sorted, the choice is among those waves, and its cost follows their number.
pub fn choose(state: &State, turn: &Turn, only: Option<&[WaveId]>) -> Option<Choice> {
    let within = |place: Place, going_on: Option<&Turn>| {
        let (dispatch, slot) = state.at(place);
        let turn = going_on.copied().unwrap_or_else(|| Turn::of(dispatch.wave_id(slot.number, 0)));
        let is_named =
            |index| only.is_none_or(|only| only.binary_search(&WaveId(turn.group.0 + index)).is_ok());
        let index =
            turn.next(dispatch.group_waves, |index| is_named(index) && slot.can_run(dispatch, index))?;
        let mut choice = Choice { place, turn, begins_turn: going_on.is_none() };
        choice.turn.index = index;
        (!state.queue(dispatch).suspended).then_some(choice)
    };
    let current = state.locate(turn.group).map(|(place, _)| place);
    if let Some(choice) = current.and_then(|place| within(place, Some(turn))) {
        return Some(choice);
    }
    let Some(only) = only else {
        return places_after(state, turn.group).find_map(|place| within(place, None));
    };
    let place_of = |wave: &WaveId| Some(state.locate(*wave)?.0);
    let is_past = |wave: &WaveId| *wave < turn.group || current.is_some() && place_of(wave) == current;
    let (earlier, later) = only.split_at(only.partition_point(is_past));
    later.iter().chain(earlier).filter_map(place_of).find_map(|place| within(place, None))
}

/// Those of all resident workgroups: the ones launched after `group`, and then the rest.
fn places_after(state: &State, group: WaveId) -> impl Iterator<Item = Place> {
    let first_later = move |at: usize| {
        let active = &state.active[at];
        if group < active.dispatch.first_wave {
            return 0;
        }
        active.search(active.dispatch.locate(group).0).map_or_else(|next| next, |own| own + 1)
    };
    let dispatches = (0..state.active.len()).filter(|&at| !state.queue(&state.active[at].dispatch).suspended);
    let later = dispatches.clone().map(move |at| (at, first_later(at)..state.active[at].groups.len()));
    let rest = dispatches.map(move |at| (at, 0..first_later(at)));
    later.chain(rest).flat_map(|(at, groups)| groups.map(move |group| (at, group)))
}
