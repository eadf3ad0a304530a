//! Rules about waves that do not end.

use super::case::Case;
use super::waves::stop_detail;
use crate::amdgpu::isa::Place;
use crate::analysis::triage::access::scalar_words;
use crate::analysis::triage::barrier;
use crate::analysis::triage::code::Register;
use crate::analysis::triage::conclusion::{Conclusion, Confidence, Culprit, Rank, Side, Verdict, waves};
use crate::analysis::triage::group::{Group, State};
use crate::analysis::triage::loops::{Exit, Loop};
use crate::model::{Motion, Scalar, Vector, WaveInfo};

const SECOND_DUMP: &str =
    "Take a second dump a few seconds later, and pass both: triage then says which waves moved.";

fn motion<'a>(case: &Case<'a>, wave: &WaveInfo) -> Option<&'a Motion> {
    case.evidence.comparison.as_ref()?.waves.get(&wave.id)
}

fn ask_for_second_dump(case: &Case) -> Vec<String> {
    Vec::from_iter(case.evidence.comparison.is_none().then(|| SECOND_DUMP.into()))
}

pub fn unreached_barrier(case: &mut Case) -> Option<Conclusion> {
    let barrier::StuckBarrier { waiting: (first, waiting), absent } =
        barrier::standoff(case.gpu, case.groups)?;
    // A barrier that opened between two dumps holds nothing for good.
    let mut waiters = case.waves().filter(|(state, _)| *state == State::Barrier);
    if waiters.all(|(_, wave)| motion(case, wave).is_some_and(Motion::has_moved)) && absent.is_empty() {
        return None;
    }
    let finding = format!("A barrier holds {} {}.", waves(waiting), case.groups[first].place());
    let mut conclusion =
        Conclusion::new(Verdict::Waves(State::Barrier), Rank::Barrier, Some(Side::Shader), [finding]);
    conclusion.next_steps = ask_for_second_dump(case);
    let Some(&(index, _)) = absent.first() else {
        conclusion.evidence.push("The rest of their workgroups are not among these waves.".into());
        return Some(Conclusion { group: Some(first), ..conclusion });
    };
    let (missing, group) = (absent.iter().map(|(_, count)| count).sum(), &case.groups[index]);
    conclusion.group = Some(index);
    conclusion.evidence.push(format!(
        "It waits for {} of the same workgroups, the first {}.",
        waves(missing),
        group.place()
    ));
    explain_loop(case, group, group.wave(), &mut conclusion);
    Some(conclusion)
}

/// What two moments show of a wave in a loop that can end.
enum Progress {
    Unknown,
    /// This register, which each pass hands to the next, has changed.
    Made(String),
    None,
}

fn progress(case: &mut Case, group: &Group, wave: &WaveInfo) -> Progress {
    let Some((enclosing, motion)) = group.enclosing_loop.as_ref().zip(motion(case, wave)) else {
        return Progress::Unknown;
    };
    if motion.other_pc.is_some_and(|pc| !enclosing.holds(&group.code, pc)) {
        return Progress::Made("its PC is outside this loop at the other moment".into());
    }
    let (carried, mut is_known) = (enclosing.carried(&group.code), motion.compared_sgprs);
    for register in carried {
        let scalar = match register {
            Register::Sgpr(number) => Scalar::Sgpr(number),
            Register::M0 => Scalar::M0,
            Register::Vgpr(number) if motion.vectors.contains(&Vector::Vgpr(number)) => {
                return Progress::Made(format!("v{number} differs between the moments"));
            }
            Register::Vgpr(_) => {
                is_known &= motion.compared_vgprs;
                continue;
            }
            _ => continue,
        };
        let other = motion.scalars.iter().find(|(changed, _)| *changed == scalar);
        if let Some(((_, there), here)) = other.zip(case.gpu.scalar(wave.id, scalar).ok().flatten()) {
            return Progress::Made(format!("{scalar} is {here:#x} here and {there:#x} at the other moment"));
        }
    }
    if is_known { Progress::None } else { Progress::Unknown }
}

pub fn endless_loop(case: &mut Case) -> Option<Conclusion> {
    let groups = case.groups;
    let mut held = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let may_stall = group.enclosing_loop.is_some() && case.evidence.comparison.is_some();
        for (state, wave) in &group.waves {
            let is_free = *state == State::Running && wave.stop.is_none();
            if *state == State::Loop
                || may_stall && is_free && matches!(progress(case, group, wave), Progress::None)
            {
                held.push((index, wave));
            }
        }
    }
    // A loop that can end is otherwise suspect only if it has caught every wave, and no debugger put them there.
    let caught =
        |group: &Group| group.enclosing_loop.is_some() && group.waves.iter().all(|(_, it)| it.stop.is_none());
    if held.is_empty() && groups.iter().all(caught) && case.count(State::Running) > 0 {
        held.extend(
            groups
                .iter()
                .enumerate()
                .flat_map(|(index, it)| it.waves.iter().map(move |(_, wave)| (index, wave))),
        );
    }
    let &(index, wave) = held.first()?;
    let finding = format!("A loop holds {}.", waves(held.len()));
    let mut conclusion =
        Conclusion::new(Verdict::Waves(State::Loop), Rank::Loop, Some(Side::Shader), [finding]);
    (conclusion.group, conclusion.waves) = (Some(index), held.iter().map(|(_, wave)| wave.id).collect());
    if groups[index].enclosing_loop.as_ref().is_some_and(|it| matches!(it.exit, Exit::Open | Exit::Polled(_)))
    {
        conclusion.next_steps = ask_for_second_dump(case);
    }
    explain_loop(case, &groups[index], wave, &mut conclusion);
    Some(conclusion)
}

/// Adds what holds a wave of `group`, and the instruction to blame for it.
fn explain_loop(case: &mut Case, group: &Group, wave: &WaveInfo, conclusion: &mut Conclusion) {
    if let Some(enclosing) = &group.enclosing_loop {
        let address = |index| group.code.node(index).address;
        let span =
            format!("The loop from {:#x} to {:#x}", address(enclosing.first()), address(enclosing.last()));
        let (index, confidence, why) = match (enclosing.exit, progress(case, group, wave)) {
            (Exit::None, _) => (enclosing.last(), Confidence::Certain, "has no way out.".into()),
            (Exit::Fixed, _) => {
                (enclosing.last(), Confidence::Likely, "changes nothing that its branches test.".into())
            }
            (Exit::Polled(load), _) => (
                load,
                Confidence::Likely,
                "polls memory, and ends only when something else writes there.".into(),
            ),
            (Exit::Open, progress) => {
                let bound = bound(case, group, wave, enclosing).unwrap_or_default();
                let (confidence, why) = match progress {
                    Progress::Unknown => {
                        (Confidence::Possible, "can end, so it may only be long: check its bound".into())
                    }
                    Progress::Made(sign) => {
                        (Confidence::Possible, format!("makes progress, so it is a long one: {sign}"))
                    }
                    Progress::None => (
                        Confidence::Likely,
                        "is stuck: what one pass hands to the next is the same in both dumps".into(),
                    ),
                };
                (enclosing.last(), confidence, format!("{why}.{bound}"))
            }
        };
        conclusion.evidence.push(format!("{span} {why}"));
        conclusion.culprit = Some(Culprit::new(&group.code, index, confidence));
    }
    conclusion.evidence.extend(stop_detail(group));
}

/// The loop's last scalar comparison, with its registers' present values.
fn bound(case: &mut Case, group: &Group, wave: &WaveInfo, enclosing: &Loop) -> Option<String> {
    let index =
        *enclosing.body.iter().rev().find(|&&index| group.code.operation(index).starts_with("s_cmp"))?;
    let operands = group.code.node(index).inst.iter().flat_map(|inst| &inst.operands);
    let values = operands.filter(|operand| matches!(operand.place, Place::Sgpr(_))).map(|operand| {
        let value = scalar_words(case.gpu, wave, operand)?
            .iter()
            .rev()
            .fold(0, |all, &word| all << 32 | u64::from(word));
        Some(format!("{operand} = {value:#x}"))
    });
    Some(format!(" `{}` has {}.", group.code.text(index), values.collect::<Option<Vec<_>>>()?.join(" and ")))
}

pub fn innocent(case: &mut Case) -> Option<Conclusion> {
    let (all, waiting) = (case.waves().count(), case.count(State::MemoryWait));
    if case.count(State::Unknown) == all {
        return None;
    }
    let (state, finding) = match 2 * waiting > all {
        true => (
            State::MemoryWait,
            format!(
                "{waiting} of {all} were waiting for memory and none has faulted. If the GPU hangs, suspect the \
                 memory path, or a fault that only the kernel's log shows."
            ),
        ),
        false => (State::Running, "no fault, trap, endless loop or stuck barrier is in sight.".into()),
    };
    let finding = format!("These waves look innocent: {finding}");
    let mut conclusion = Conclusion::new(Verdict::Waves(state), Rank::InnocentWaves, None, [finding]);
    let unit = |wave: &WaveInfo| wave.slot.map(|slot| (slot.se, slot.array, slot.unit));
    let first = unit(case.groups[0].wave());
    if state == State::MemoryWait
        && all > 1
        && first.is_some()
        && case.waves().all(|(_, wave)| unit(wave) == first)
    {
        conclusion.evidence.push("All of them are on one compute unit.".into());
    }
    Some(Conclusion { next_steps: ask_for_second_dump(case), ..conclusion })
}
