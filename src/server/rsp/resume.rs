//! What a resume packet asks of run control.

use std::collections::HashSet;

use super::packet::Action;
use super::thread::{ThreadId, ThreadSelection};
use crate::control::{Motion, Request};
use crate::target::Run;

/// The `vCont` actions that an older resume packet stands for. gdb names a thread with `Hc` only to lock the
/// scheduler; otherwise a step is the general thread's.
pub fn spell_out(action: Action, reverse: bool, selection: &ThreadSelection) -> Vec<Action> {
    let others_run = selection.resumed.is_none() && !reverse;
    let others = others_run.then_some(Action { motion: Motion::Continue, signal: 0, thread: None });
    let stepped = (action.motion != Motion::Continue).then_some(selection.general);
    [Action { thread: selection.resumed.or(stepped), ..action }].into_iter().chain(others).collect()
}

/// Each thread takes the leftmost action that applies to it. A step for all threads is taken by `general`, which
/// the protocol allows, since the first thread to finish stops the others.
pub fn request(actions: &[Action], reverse: bool, general: ThreadId) -> Request {
    let (mut named, mut seen, mut stepped) = (Vec::new(), HashSet::new(), Vec::new());
    let mut motion = Motion::Continue;
    let wildcard = actions.iter().position(|action| action.thread.is_none());
    for action in &actions[..wildcard.map_or(actions.len(), |last| last + 1)] {
        let thread = action.thread.unwrap_or(general);
        if seen.insert(thread) {
            named.extend(thread.wave());
            if action.motion != Motion::Continue {
                stepped.push(thread);
                motion = action.motion.clone();
            }
        }
    }
    named.sort();
    Request {
        motion,
        wave: stepped.pop().unwrap_or(general).wave(),
        also_step: stepped.into_iter().filter_map(ThreadId::wave).collect(),
        resumed: if wildcard.is_some() || named.is_empty() { Run::All } else { Run::Only(named) },
        reverse,
    }
}
