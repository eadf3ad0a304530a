//! Runs the rules, and gathers the result of triage.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::advice;
use super::conclusion::{Conclusion, Culprit, Rank, Side, Verdict, waves};
use super::fault::Fault;
use super::group::{Group, State, groups};
use super::rules::{self, Case};
use super::shown::Shown;
use crate::amdgpu::chip::Chip;
use crate::model::{Evidence, Incident, Result, Space};
use crate::target::Inspect;

const LISTED_FAULTS: usize = 4;
const LISTED_INCIDENTS: usize = 2;

/// `Display` gives the screen.
pub struct Report {
    /// `None` if nothing tells which it is.
    pub(super) chip: Option<&'static Chip>,
    pub(super) verdict: Verdict,
    pub(super) side: Option<Side>,
    pub(super) groups: Vec<Shown>,
    pub(super) culprit: Option<Culprit>,
    pub(super) fault_address: Option<u64>,
    pub(super) findings: Vec<String>,
    pub(super) next_steps: Vec<String>,
    /// For its incidents, moments and warnings.
    pub(super) evidence: Evidence,
}

impl Report {
    pub(super) fn wave_count(&self) -> usize {
        self.groups.iter().map(Shown::count).sum()
    }
}

/// Leaves any address space in use.
pub fn triage(gpu: &mut dyn Inspect) -> Result<Report> {
    let mut evidence = gpu.evidence().cloned().unwrap_or_default();
    let faults = Fault::all(gpu.chip(), &evidence.faults);
    let mut groups = groups(gpu)?;
    let mut case = Case { gpu, evidence: &evidence, groups: &groups, faults: &faults };
    let (logged, decoded) = (rules::about_logs(&case), case.registers().describe());
    let mut best = weigh(rules::about_waves(&mut case), logged);
    // A live GPU and a snapshot of the first release have faults, and no events.
    if evidence.incidents.is_empty()
        && best.verdict == Verdict::Waves(State::MemoryFault)
        && best.group.is_none()
    {
        best.side = faults.iter().find_map(Fault::side);
    }
    bring_forward(&mut groups, &best);

    let (fault_address, described) = describe_faults(&faults, best.culprit.as_ref());
    let stated =
        groups.first().filter(|group| group.state() == State::MemoryFault).and_then(|it| it.stop()?.address);
    let mut findings = std::mem::take(&mut best.evidence);
    findings.extend(describe_motion(&evidence, &groups).into_iter().chain(described).chain(decoded));
    findings.extend(evidence.facts.iter().cloned().chain(describe_others(&evidence.incidents)));

    let next_steps = next_steps(&evidence, &groups, &best);
    if let Some(unread) =
        Some(groups.iter().filter(|group| group.is_unread).count()).filter(|&count| count > 0)
    {
        evidence.warnings.push(format!(
            "the code at {unread} less suspicious PCs is not read, so a loop there is not seen"
        ));
    }
    Ok(Report {
        chip: (!evidence.chip_unknown).then(|| gpu.chip()),
        verdict: best.verdict,
        side: best.side,
        groups: Shown::all(gpu, &groups, best.culprit.as_ref()),
        culprit: best.culprit,
        fault_address: fault_address.or(stated.filter(|it| it.space == Space::Global).map(|it| it.offset)),
        findings,
        next_steps,
        evidence,
    })
}

/// The conclusion of highest rank, to which what the logs conclude about each GPU is added.
fn weigh(about_waves: Vec<Conclusion>, mut logged: Vec<Conclusion>) -> Conclusion {
    logged.sort_by_key(|conclusion| Reverse(conclusion.rank));
    let of_waves = about_waves.into_iter().max_by_key(|conclusion| conclusion.rank);
    let of_waves = of_waves.filter(|own| logged.first().is_none_or(|logged| own.rank >= logged.rank));
    let mut logged = logged.into_iter();
    let mut best = of_waves.or_else(|| logged.next()).unwrap_or_else(|| {
        let finding = "There is no wave, fault or hang to judge by.".into();
        Conclusion::new(Verdict::Waves(State::Unknown), Rank::Nothing, None, [finding])
    });
    for (index, other) in logged.enumerate() {
        if index == 0 && other.verdict == best.verdict && best.group.is_none() {
            best.side = best.side.or(other.side);
        }
        if index == 0 && best.next_steps.is_empty() && best.culprit.is_none() {
            best.next_steps = other.next_steps;
        }
        best.evidence.extend(other.evidence);
    }
    best
}

/// Puts the conclusion's group and wave first, and gives its waves its state.
fn bring_forward(groups: &mut [Group], conclusion: &Conclusion) {
    if let Verdict::Waves(verdict) = conclusion.verdict {
        let named: FxHashSet<_> = conclusion.waves.iter().collect();
        for group in groups.iter_mut().filter(|_| !named.is_empty()) {
            group
                .waves
                .iter_mut()
                .filter(|(_, wave)| named.contains(&wave.id))
                .for_each(|(state, _)| *state = verdict);
            group
                .waves
                .sort_by_key(|(state, wave)| Reverse((conclusion.waves.first() == Some(&wave.id), *state)));
        }
    }
    if let Some(index) = conclusion.group {
        groups[..=index].rotate_right(1);
    }
}

/// The most trustworthy address, which is the culprit's, and sentences on the faults that matter.
fn describe_faults(faults: &[Fault], culprit: Option<&Culprit>) -> (Option<u64>, Vec<String>) {
    let touched = |fault: &Fault| fault.address_near(culprit?.address?.offset);
    let mut faults =
        Vec::from_iter(faults.iter().filter(|fault| !fault.logged.incidental || touched(fault).is_some()));
    faults.sort_by_key(|fault| touched(fault).is_none());
    let mut sentences = Vec::from_iter(faults.iter().take(LISTED_FAULTS).map(|fault| fault.describe()));
    if faults.len() > LISTED_FAULTS {
        let count: usize = faults.iter().map(|fault| fault.addresses().count()).sum();
        sentences.push(format!("The logs have faults at {count} addresses in all."));
    }
    (faults.first().map(|fault| touched(fault).unwrap_or(fault.logged.address)), sentences)
}

fn describe_motion(evidence: &Evidence, groups: &[Group]) -> Vec<String> {
    let Some(comparison) = &evidence.comparison else { return Vec::new() };
    let (both, moved) =
        (comparison.waves.len(), comparison.waves.values().filter(|it| it.has_moved()).count());
    let Some(other) = comparison.other else {
        let text =
            "Two dumps show the same waves with the same registers: none moved, unless one dump is a copy.";
        return vec![text.into()];
    };
    let mut shown = groups.iter().flat_map(|group| &group.waves).map(|(_, wave)| wave);
    let still = shown.find(|wave| comparison.waves.get(&wave.id).is_some_and(|motion| !motion.has_moved()));
    let mut sentences = Vec::from_iter(evidence.choice_of_moment().map(|text| format!("T{}.", &text[1..])));
    sentences.push(match still {
        _ if both == 0 => format!("No wave is also in moment {}.", other + 1),
        None => format!("Against moment {}, {moved} of {} moved.", other + 1, waves(both)),
        Some(wave) => {
            format!(
                "Against moment {}, {moved} of {} moved and {} did not, such as {wave}.",
                other + 1,
                waves(both),
                both - moved
            )
        }
    });
    sentences
}

/// The latest of the incidents that the report is not about.
fn describe_others(incidents: &[Incident]) -> Vec<String> {
    let others = Vec::from_iter(incidents.iter().filter(|it| !it.current).filter_map(Incident::cause));
    let mut sentences = Vec::from_iter(others.iter().rev().take(LISTED_INCIDENTS).map(|cause| {
        let time = cause.time.as_ref().map_or(String::new(), |time| format!(" at {time}"));
        let device = cause.device.as_ref().map_or(String::new(), |device| format!(" on {device}"));
        format!("Another incident{device}{time}: {}.", cause.text)
    }));
    if others.len() > LISTED_INCIDENTS {
        sentences.push(format!("There are {} other incidents in all, which --json lists.", others.len()));
    }
    sentences
}

fn next_steps(evidence: &Evidence, groups: &[Group], best: &Conclusion) -> Vec<String> {
    let current = evidence.incidents.iter().filter(|incident| incident.current);
    let mut steps =
        Vec::from_iter(current.flat_map(|incident| advice::missing_files(incident, !groups.is_empty())));
    steps.extend(best.next_steps.iter().cloned());
    if let Some(culprit) = best.culprit.as_ref().filter(|_| steps.is_empty()) {
        let wave = groups[0].wave().id.0;
        steps.push(format!(
            "In a debugger (for files, `wavestub dump --gdb`), look at wave {wave} and at `monitor disasm {:#x}`.",
            culprit.pc
        ));
    }
    if groups.is_empty() && best.rank <= Rank::LoggedFault && best.next_steps.is_empty() {
        steps.extend(advice::capture(&Incident::default()));
    }
    let mut seen = FxHashSet::default();
    steps.retain(|step| seen.insert(step.clone()));
    steps
}
