//! What a resume packet asks of run control.

use std::collections::HashSet;

use super::packet::Action;
use super::signal;
use super::thread::{ThreadId, ThreadSelection};
use crate::control::{Motion, Request};
use crate::target::{HostPlan, Run};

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
    let (mut motion, mut host) = (Motion::Continue, HostPlan::default());
    let wildcard = actions.iter().position(|action| action.thread.is_none());
    for action in &actions[..wildcard.map_or(actions.len(), |last| last + 1)] {
        let thread = action.thread.unwrap_or(general);
        if !seen.insert(thread) {
            continue;
        }
        named.push(thread);
        host.signals.extend(thread.host().zip(signal::numbered(action.signal).map(|signal| signal as i32)));
        match (thread, &action.motion) {
            (_, Motion::Continue) => {}
            (ThreadId::Host(thread), Motion::StepLane(range)) => host.step = Some((thread, range.clone())),
            (ThreadId::Host(thread), _) => host.step = Some((thread, 0..0)),
            (_, step) => {
                stepped.push(thread);
                motion = step.clone();
            }
        }
    }
    let all = wildcard.is_some() || named.contains(&ThreadId::Placeholder);
    host.only = (!all).then(|| named.iter().filter_map(|thread| thread.host()).collect());
    let mut waves = Vec::from_iter(named.into_iter().filter_map(ThreadId::wave));
    waves.sort();
    Request {
        motion,
        wave: stepped.pop().unwrap_or(general).wave().filter(|_| host.step.is_none()),
        also_step: stepped.into_iter().filter_map(ThreadId::wave).collect(),
        resumed: if all { Run::All } else { Run::Only(waves) },
        host,
        reverse,
    }
}
