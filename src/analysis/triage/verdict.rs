//! Weighs the groups and the evidence into one verdict.

use super::access::scalar_words;
use super::code::Line;
use super::fault::{self, Fault};
use super::group::{Group, State, groups};
use super::loops::{Exit, Loop};
use super::report::{Confidence, Culprit, Report, Shown};
use super::{barrier, waves};
use crate::amdgpu::isa::Place;
use crate::model::{Evidence, Result, Space, WaveInfo, printable};
use crate::target::Inspect;

const LISTED_FAULTS: usize = 2;

struct Verdict {
    state: State,
    /// The group to show first.
    group: Option<usize>,
    culprit: Option<Culprit>,
    findings: Vec<String>,
}

impl Verdict {
    fn new(state: State, group: Option<usize>, finding: String) -> Self {
        Self { state, group, culprit: None, findings: vec![finding] }
    }
}

/// Leaves any wave selected.
pub fn triage(gpu: &mut dyn Inspect) -> Result<Report> {
    let evidence = gpu.evidence().map_or_else(Evidence::default, |evidence| Evidence {
        chip_unknown: evidence.chip_unknown,
        faults: evidence.faults.clone(),
        facts: evidence.facts.clone(),
        warnings: evidence.warnings.clone(),
        ..Evidence::default()
    });
    let mut faults: Vec<_> = evidence.faults.iter().map(|fault| Fault::new(gpu.chip(), fault)).collect();
    let mut groups = groups(gpu)?;
    let worst = groups.first().map_or(State::Unknown, Group::state);
    let mut verdict = match worst {
        State::IllegalInstruction => illegal_instruction(&groups),
        State::Trap => trap(&groups),
        _ if worst == State::MemoryFault || related(&groups, &faults) => {
            memory_fault(gpu, &mut groups, &faults)
        }
        // The kernel's log also holds the faults of other processes, which must not hide a hang.
        _ => match unreached_barrier(gpu, &groups).or_else(|| endless_loop(gpu, &mut groups)) {
            Some(hang) => hang,
            None if faults.is_empty() => innocent(&groups),
            None => memory_fault(gpu, &mut groups, &faults),
        },
    };
    if let Some(index) = verdict.group {
        groups[..=index].rotate_right(1);
    }
    if let Some(address) = verdict.culprit.as_ref().and_then(|culprit| culprit.address) {
        faults.sort_by_key(|fault| !fault.is_at(address.offset));
    }
    verdict.findings.extend(faults.iter().take(LISTED_FAULTS).map(Fault::describe));
    if faults.len() > LISTED_FAULTS {
        verdict.findings.push(format!("The logs have faults at {} addresses in all.", faults.len()));
    }
    let stated = groups.first().and_then(Group::stop).and_then(|stop| stop.address);
    let stated = stated.filter(|address| worst == State::MemoryFault && address.space == Space::Global);
    Ok(Report {
        chip: (!evidence.chip_unknown).then(|| gpu.chip()),
        verdict: verdict.state,
        groups: Shown::all(gpu, &groups, verdict.culprit.as_ref()),
        culprit: verdict.culprit,
        fault_address: faults.first().map(|fault| fault.address).or(stated.map(|address| address.offset)),
        findings: verdict.findings.into_iter().chain(evidence.facts).collect(),
        warnings: evidence.warnings,
    })
}

fn count(groups: &[Group], wanted: State) -> usize {
    groups.iter().flat_map(|group| &group.waves).filter(|(state, _)| *state == wanted).count()
}

/// Whether any fault may be in the address space of any wave.
fn related(groups: &[Group], faults: &[Fault]) -> bool {
    let mut waves = groups.iter().flat_map(|group| &group.waves);
    waves.any(|(_, wave)| faults.iter().any(|fault| fault.concerns(wave)))
}

fn at(group: &Group) -> String {
    group.pc.map_or("at an unknown PC".into(), |pc| format!("at {pc:#x}"))
}

/// What the group's first wave says of its stop, beyond the reason.
fn stop_detail(group: &Group) -> Option<String> {
    let stop = group.stop().filter(|stop| !stop.detail.is_empty())?;
    Some(format!("{}: {}.", group.wave(), printable(&stop.to_string())))
}

fn memory_fault(gpu: &mut dyn Inspect, groups: &mut [Group], faults: &[Fault]) -> Verdict {
    let faulted = count(groups, State::MemoryFault);
    let mut verdict = Verdict { state: State::MemoryFault, group: None, culprit: None, findings: Vec::new() };
    if faulted > 0 {
        verdict.findings.push(format!("{} stopped on a memory violation.", waves(faulted)));
    }
    if let Some(index) = fault::failed_fetch(groups, faults) {
        groups[index].waves.iter_mut().for_each(|(state, _)| *state = State::MemoryFault);
        verdict.group = Some(index);
        verdict.findings.push(format!(
            "The code {} lies in the page that faulted: it was unmapped, or a jump went astray.",
            at(&groups[index])
        ));
    } else if let Some((index, blame)) = fault::find(gpu, groups, faults) {
        let group = &mut groups[index];
        let guilty = group.waves.iter().position(|(_, wave)| wave.id == blame.wave.id).unwrap_or_default();
        group.waves[..=guilty].rotate_right(1);
        group.waves[0].0 = State::MemoryFault;
        (verdict.group, verdict.culprit) = (Some(index), Some(blame.culprit));
        verdict.findings.push(blame.explanation);
    } else if faulted > 0 {
        verdict.findings.extend(stop_detail(&groups[0]));
        verdict.findings.push(match groups[0].code.before_pc() {
            Some(_) => "No access in the code at hand fits the fault.".into(),
            None => fault::CODE_MISSING.into(),
        });
    } else if !groups.is_empty() {
        verdict.findings.push(match related(groups, faults) {
            true => "These waves look innocent: no access in sight touches the page. The guilty one may have ended.".into(),
            false => "These waves look innocent: the fault is in another VMID.".into(),
        });
    }
    verdict
}

fn illegal_instruction(groups: &[Group]) -> Verdict {
    let group = &groups[0];
    let count = waves(count(&groups[..1], State::IllegalInstruction));
    let finding = match group.code.zeroed {
        true => format!(
            "{count} ran into zeroed memory {}: the shader was overwritten, freed or never \
             uploaded, or a jump went astray.",
            at(group)
        ),
        false => format!("{count} met an illegal instruction {}.", at(group)),
    };
    let mut verdict = Verdict::new(State::IllegalInstruction, None, finding);
    verdict.findings.extend(stop_detail(group));
    let at_pc = group.code.at_pc().map(|line| {
        Culprit::new(line, if line.inst.is_none() { Confidence::Certain } else { Confidence::Likely })
    });
    verdict.culprit = group.stop().and_then(|stop| Culprit::stated(&group.code, stop)).or(at_pc);
    verdict
}

fn trap(groups: &[Group]) -> Verdict {
    let group = &groups[0];
    let why = group.stop().map_or(String::new(), |stop| printable(&stop.to_string()).into_owned());
    let finding = format!("{} stopped {}: {why}.", waves(count(&groups[..1], State::Trap)), at(group));
    let nearby = [group.code.at_pc(), group.code.before_pc()].into_iter().flatten();
    let s_trap = nearby
        .into_iter()
        .find(|line| line.operation() == "s_trap")
        .map(|line| Culprit::new(line, Confidence::Certain));
    let culprit = group.stop().and_then(|stop| Culprit::stated(&group.code, stop)).or(s_trap);
    Verdict { culprit, ..Verdict::new(State::Trap, None, finding) }
}

fn unreached_barrier(gpu: &mut dyn Inspect, groups: &[Group]) -> Option<Verdict> {
    let barrier::Standoff { waiting: (first, waiting), absent } = barrier::standoff(gpu, groups)?;
    let finding = format!("A barrier holds {} {}.", waves(waiting), at(&groups[first]));
    let mut verdict =
        Verdict::new(State::Barrier, Some(absent.first().map_or(first, |&(index, _)| index)), finding);
    let Some(&(index, _)) = absent.first() else {
        verdict.findings.push("The rest of their workgroups are not among these waves.".into());
        return Some(verdict);
    };
    let (missing, group) = (absent.iter().map(|(_, count)| count).sum(), &groups[index]);
    verdict.findings.push(format!(
        "It waits for {} of the same workgroups, the first {}.",
        waves(missing),
        at(group)
    ));
    if let Some(enclosing) = &group.enclosing_loop {
        verdict.findings.push(describe_loop(gpu, group, enclosing));
        verdict.culprit = Some(loop_culprit(group, enclosing));
    }
    verdict.findings.extend(stop_detail(group));
    Some(verdict)
}

fn endless_loop(gpu: &mut dyn Inspect, groups: &mut [Group]) -> Option<Verdict> {
    // A loop that can end is suspect only if it has caught every wave, and no debugger put them there.
    let caught = |group: &Group| {
        group.enclosing_loop.is_some() && group.waves.iter().all(|(_, wave)| wave.stop.is_none())
    };
    if groups.iter().all(caught) && count(groups, State::Running) > 0 {
        groups.iter_mut().flat_map(|group| &mut group.waves).for_each(|(state, _)| *state = State::Loop);
    }
    let group = groups.first().filter(|group| group.state() == State::Loop)?;
    let mut verdict =
        Verdict::new(State::Loop, None, format!("A loop holds {}.", waves(count(groups, State::Loop))));
    if let Some(enclosing) = &group.enclosing_loop {
        verdict.findings.push(describe_loop(gpu, group, enclosing));
        verdict.culprit = Some(loop_culprit(group, enclosing));
    }
    verdict.findings.extend(stop_detail(group));
    Some(verdict)
}

fn loop_culprit(group: &Group, enclosing: &Loop) -> Culprit {
    let (index, confidence) = match enclosing.exit {
        Exit::None => (enclosing.last(), Confidence::Certain),
        Exit::Fixed => (enclosing.last(), Confidence::Likely),
        Exit::Polled(load) => (load, Confidence::Likely),
        Exit::Open => (enclosing.last(), Confidence::Possible),
    };
    Culprit::new(&group.code.lines[index], confidence)
}

fn describe_loop(gpu: &mut dyn Inspect, group: &Group, enclosing: &Loop) -> String {
    let lines: Vec<_> = enclosing.body.iter().map(|&index| &group.code.lines[index]).collect();
    let span = format!("The loop from {:#x} to {:#x}", lines[0].address, lines[lines.len() - 1].address);
    match enclosing.exit {
        Exit::None => format!("{span} has no way out."),
        Exit::Fixed => format!("{span} changes nothing that its branches test."),
        Exit::Polled(_) => format!("{span} polls memory, and ends only when something else writes there."),
        Exit::Open => {
            let bound =
                lines.iter().rev().find_map(|line| comparison(gpu, group.wave(), line)).unwrap_or_default();
            format!("{span} can end, so it may only be long: check its bound.{bound}")
        }
    }
}

/// A scalar comparison with its registers' present values.
fn comparison(gpu: &mut dyn Inspect, wave: &WaveInfo, line: &Line) -> Option<String> {
    let inst = line.inst.as_ref().filter(|_| line.operation().starts_with("s_cmp"))?;
    let registers = inst.operands.iter().filter(|operand| matches!(operand.place, Place::Sgpr(_)));
    let values = registers.map(|operand| {
        let value =
            scalar_words(gpu, wave, operand)?.iter().rev().fold(0, |all, &word| all << 32 | u64::from(word));
        Some(format!("{operand} = {value:#x}"))
    });
    Some(format!(" `{}` has {}.", line.text, values.collect::<Option<Vec<_>>>()?.join(" and ")))
}

fn innocent(groups: &[Group]) -> Verdict {
    let all: usize = groups.iter().map(|group| group.waves.len()).sum();
    let waiting = count(groups, State::MemoryWait);
    if count(groups, State::Unknown) == all {
        return Verdict::new(State::Unknown, None, "There is no wave or page fault to judge by.".into());
    }
    if 2 * waiting <= all {
        let finding = "These waves look innocent: no fault, trap, endless loop or stuck barrier is in sight.";
        return Verdict::new(State::Running, None, finding.into());
    }
    let finding = format!(
        "These waves look innocent: {waiting} of {all} were waiting for memory and none has faulted. If the \
         GPU hangs, suspect the memory path, or a fault that only the kernel's log shows."
    );
    let mut verdict = Verdict::new(State::MemoryWait, None, finding);
    let unit = |wave: &WaveInfo| wave.slot.map(|slot| (slot.se, slot.array, slot.unit));
    let first = unit(groups[0].wave());
    if all > 1
        && first.is_some()
        && groups.iter().flat_map(|group| &group.waves).all(|(_, wave)| unit(wave) == first)
    {
        verdict.findings.push("All of them are on one compute unit.".into());
    }
    verdict
}
