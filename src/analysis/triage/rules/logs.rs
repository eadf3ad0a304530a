//! Rules about one incident of the logs.

use super::case::Case;
use crate::analysis::triage::advice;
use crate::analysis::triage::conclusion::{Conclusion, Rank, Side, Verdict};
use crate::analysis::triage::fault::Fault;
use crate::analysis::triage::group::State;
use crate::model::{EventKind, EventRole, Incident, LogEvent, Witness};

fn cause_among<'a>(incident: &'a Incident, kinds: &[EventKind]) -> Option<&'a LogEvent> {
    incident.cause().filter(|cause| kinds.contains(&cause.kind))
}

/// Says how the incident began, what followed, and what the process thinks of its own guilt.
fn account(incident: &Incident, first: &LogEvent) -> Vec<String> {
    let device = incident.pci_address().or(first.device.as_deref());
    let device = device.map_or(String::new(), |device| format!(" on {device}"));
    let process = incident.process().map_or(String::new(), |process| format!(" for {process}"));
    let mut sentences = vec![format!("The first trouble logged{device}{process}: {}.", first.text)];
    let later = incident
        .with_roles()
        .find(|&(event, role)| role == EventRole::Consequence && event.kind.cause_class().is_some());
    sentences.extend(later.map(|(event, _)| format!("A consequence: {}.", event.text)));
    if incident.find(EventKind::Innocent).is_some() {
        sentences.push(
            "Mesa says that this context is innocent: it was lost in a reset that it did not cause.".into(),
        );
    }
    sentences.extend(
        incident
            .find(EventKind::Guilty)
            .filter(|guilt| *guilt != first)
            .map(|guilt| format!("{}.", guilt.text)),
    );
    sentences
}

fn conclude(
    verdict: Verdict,
    rank: Rank,
    side: Option<Side>,
    evidence: Vec<String>,
    next_steps: Vec<String>,
) -> Conclusion {
    Conclusion { next_steps, ..Conclusion::new(verdict, rank, side, evidence) }
}

/// Nothing, if there are waves already.
fn capture(case: &Case, incident: &Incident) -> Vec<String> {
    if case.groups.is_empty() { advice::capture(incident) } else { Vec::new() }
}

pub fn hardware_error(case: &Case, incident: &Incident) -> Option<Conclusion> {
    let evidence = match cause_among(incident, &[EventKind::HardwareError]) {
        Some(cause) => account(incident, cause),
        None if case.registers().are_unreadable() => {
            vec![
                "The devcoredump's registers read as all ones: the GPU no longer answered on the bus.".into(),
            ]
        }
        None => return None,
    };
    let (verdict, steps) = (Verdict::Waves(State::HardwareError), advice::hardware(incident.pci_address()));
    Some(conclude(verdict, Rank::HardwareError, Some(Side::Hardware), evidence, steps))
}

pub fn bad_command(_: &Case, incident: &Incident) -> Option<Conclusion> {
    let evidence = account(incident, cause_among(incident, &[EventKind::BadCommand])?);
    Some(conclude(
        Verdict::BadCommand,
        Rank::BadCommand,
        Some(Side::CommandStream),
        evidence,
        advice::commands(incident),
    ))
}

pub fn page_fault(case: &Case, incident: &Incident) -> Option<Conclusion> {
    let cause = cause_among(incident, &[EventKind::PageFault])?;
    let side = cause.fault.as_ref().and_then(|fault| Fault::new(case.gpu.chip(), fault).side());
    let next_steps = match side {
        Some(Side::Driver) => advice::driver(incident),
        Some(Side::CommandStream) => advice::commands(incident),
        _ => capture(case, incident),
    };
    // A compute runtime names no client, and nearly all that its queues access, kernels do.
    let side = side.or(matches!(cause.witness, Witness::Rocm | Witness::Tinygrad).then_some(Side::Shader));
    let side = side.filter(|_| incident.find(EventKind::Innocent).is_none());
    Some(conclude(
        Verdict::Waves(State::MemoryFault),
        Rank::LoggedFault,
        side,
        account(incident, cause),
        next_steps,
    ))
}

pub fn exception(case: &Case, incident: &Incident) -> Option<Conclusion> {
    let cause = incident.cause()?;
    let state = match cause.kind {
        EventKind::MemoryViolation => State::MemoryFault,
        EventKind::IllegalInstruction => State::IllegalInstruction,
        EventKind::Trap => State::Trap,
        _ => return None,
    };
    let (evidence, next_steps) = (account(incident, cause), capture(case, incident));
    Some(conclude(Verdict::Waves(state), Rank::LoggedException, Some(Side::Shader), evidence, next_steps))
}

pub fn driver_error(case: &Case, incident: &Incident) -> Option<Conclusion> {
    let cause = cause_among(incident, &[EventKind::DriverError])?;
    // A wave that cannot be stopped also makes the firmware fail, so waves are still worth having.
    let next_steps =
        advice::driver(incident).into_iter().chain(capture(case, incident).into_iter().take(2)).collect();
    Some(conclude(
        Verdict::DriverError,
        Rank::DriverError,
        Some(Side::Driver),
        account(incident, cause),
        next_steps,
    ))
}

pub fn hang(case: &Case, incident: &Incident) -> Option<Conclusion> {
    let kinds = [EventKind::Timeout, EventKind::SoftRecovery, EventKind::QueueHang];
    let guilt = || incident.find(EventKind::Guilty).filter(|_| incident.cause().is_none());
    let cause = cause_among(incident, &kinds).or_else(guilt)?;
    let runs_shaders = cause.ring.as_deref().is_none_or(advice::runs_shaders);
    let (side, reason) = match (cause.kind, case.registers().show_waves()) {
        _ if !runs_shaders => (None, "No shader runs on that ring."),
        (EventKind::SoftRecovery, _) => {
            (Some(Side::Shader), "Killing its waves ended the hang, so a shader ran too long or for ever.")
        }
        (_, Some(true)) => (
            Some(Side::Shader),
            "Waves were still running, so suspect a shader that runs too long or for ever.",
        ),
        (EventKind::Timeout, Some(false)) => {
            (Some(Side::CommandStream), "No wave was running, so suspect a packet that waits for ever.")
        }
        (EventKind::QueueHang, _) => (None, "Either its waves could not be saved, or the firmware is stuck."),
        _ => (None, "The log does not say why: a shader may never end, or a packet may wait for ever."),
    };
    let next_steps = match runs_shaders && side != Some(Side::CommandStream) {
        true => capture(case, incident),
        false => advice::commands(incident),
    };
    let reason = case.groups.is_empty().then(|| reason.into());
    Some(conclude(
        Verdict::Hang,
        Rank::Hang,
        side,
        account(incident, cause).into_iter().chain(reason).collect(),
        next_steps,
    ))
}

pub fn reset(case: &Case, incident: &Incident) -> Option<Conclusion> {
    // GPUs that are linked are reset together, for the trouble of any one.
    if incident.cause().is_none()
        && case.evidence.incidents.iter().any(|it| it.current && it.cause().is_some())
    {
        return None;
    }
    let (first, _) = incident.with_roles().find(|(_, role)| *role == EventRole::Consequence)?;
    let mut evidence = vec!["The GPU was reset, and these logs do not say why.".into()];
    evidence.extend(account(incident, first).into_iter().skip(1));
    Some(conclude(Verdict::Reset, Rank::Reset, None, evidence, capture(case, incident)))
}
