//! Which access caused a memory fault. The hardware stops a wave some way past it, or not at all.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::access::{Access, Addresses, in_flight};
use super::code::Code;
use super::conclusion::{Confidence, Culprit};
use super::fault::Fault;
use super::group::{Group, State, groups};
use super::pages::{in_gpuvm, is_mapped, page};
use crate::amdgpu::isa::Encoding;
use crate::model::{
    Address, Probes, Reason, Result, Scalar, Space, Stop, WaveId, WaveInfo, canonical, lane_ranges, printable,
};
use crate::target::Inspect;

/// Each costs a walk of the page tables, while the GPU is halted.
const MAX_PROBES: usize = 4096;
pub const CODE_MISSING: &str =
    "The code before the PC is missing: add the code object or its llvm-objdump listing.";

/// The logged faults that may be in one address space.
struct Logged<'a> {
    faults: Vec<&'a Fault>,
    pages: BTreeSet<u64>,
    /// Those of other incidents. They clear no access, but a faulted wave that touches one is of that incident.
    other_pages: BTreeSet<u64>,
}

impl<'a> Logged<'a> {
    fn new(all: &'a [Fault], wave: &WaveInfo) -> Self {
        let (others, faults): (Vec<_>, Vec<_>) =
            all.iter().filter(|fault| fault.concerns(wave)).partition(|fault| fault.logged.incidental);
        let pages = |faults: &[&Fault]| faults.iter().flat_map(|fault| fault.addresses()).map(page).collect();
        Self { pages: pages(&faults), other_pages: pages(&others), faults }
    }
}

/// How an access bears on the fault, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    RuledOut,
    /// Nothing speaks for or against it.
    Open,
    /// It reaches beyond the memory that is known to be mapped. A core may leave a buffer out, so that proves nothing.
    Strays,
    /// Its descriptor covers the page.
    Covers,
    Touches,
}

struct Suspect<'a> {
    access: &'a Access<'a>,
    fit: Fit,
    addresses: Option<Addresses>,
    /// The part of `addresses` that is to blame.
    bad: Vec<(Option<u8>, u64)>,
    /// Whether a log or the wave's stop gives the page.
    page_known: bool,
}

/// What the walk back found for one wave.
pub struct Blame {
    pub wave: WaveInfo,
    pub culprit: Culprit,
    pub explanation: String,
    fit: Fit,
}

impl Blame {
    fn strength(&self) -> (Fit, Confidence) {
        (self.fit, self.culprit.confidence)
    }
}

/// The accesses that may have faulted, and how many of the first ones are in flight.
fn candidates<'a>(gpu: &mut dyn Inspect, code: &'a Code) -> (Vec<Access<'a>>, usize) {
    let mut accesses = in_flight(gpu, code);
    let issued = accesses.len();
    // With XNACK, or precise memory reporting, the wave goes back to the access.
    let at_pc = Access::at(gpu, code, code.pc);
    accesses.extend(at_pc.filter(|at_pc| accesses.iter().all(|access| access.index != at_pc.index)));
    (accesses, issued)
}

/// The best-founded culprit of any group, and that group's index.
pub fn find(gpu: &mut dyn Inspect, groups: &[Group], faults: &[Fault]) -> Option<(usize, Blame)> {
    let mut best: Option<(usize, Blame)> = None;
    let mut by_vmid = BTreeMap::new();
    for (index, group) in groups.iter().enumerate() {
        let logged = &*by_vmid.entry(group.wave().vmid).or_insert_with(|| Logged::new(faults, group.wave()));
        if logged.faults.is_empty() && group.count(State::MemoryFault) == 0 {
            continue;
        }
        gpu.use_vm(group.wave().vm());
        let (accesses, issued) = candidates(gpu, &group.code);
        for (state, wave) in &group.waves {
            let faulted = *state == State::MemoryFault;
            let blame = match faulted {
                true => stated(group, wave).or_else(|| walk_back(gpu, group, wave, &accesses, logged)),
                false if logged.faults.is_empty() => None,
                // Graphics waves run on after a fault, so only an address can point at one.
                false => walk_back(gpu, group, wave, &accesses[..issued], logged)
                    .filter(|it| it.fit >= Fit::Covers),
            };
            let Some(mut blame) = blame else { continue };
            if !faulted {
                blame.culprit.confidence = blame.culprit.confidence.min(Confidence::Likely);
            }
            if blame.culprit.confidence == Confidence::Certain {
                return Some((index, blame));
            }
            if best.as_ref().is_none_or(|(_, best)| blame.strength() > best.strength()) {
                best = Some((index, blame));
            }
        }
    }
    best
}

/// Asks about each page that `find` may, for a snapshot to keep. It may leave any address space in use.
pub fn probe(gpu: &mut dyn Inspect) -> Result<Probes> {
    let mut probes = Probes::new();
    for group in groups(gpu)?.iter().filter(|group| group.state() == State::MemoryFault) {
        gpu.use_vm(group.wave().vm());
        let (accesses, _) = candidates(gpu, &group.code);
        let faulted = group.waves.iter().filter(|(state, _)| *state == State::MemoryFault);
        for ((_, wave), access) in faulted.flat_map(|wave| accesses.iter().map(move |access| (wave, access)))
        {
            let each = access.addresses(gpu, wave).into_iter().flat_map(|addresses| addresses.each);
            for end in each
                .flat_map(|(_, address)| access.ends(address))
                .chain(group.pc)
                .filter(|&end| in_gpuvm(end))
            {
                let key = (wave.vmid, page(end));
                if probes.len() < MAX_PROBES && !probes.contains_key(&key) {
                    probes.extend(is_mapped(gpu, wave, end).map(|mapped| (key, mapped)));
                }
            }
        }
    }
    Ok(probes)
}

/// Completes a stop on a memory violation, for which hardware names at most the page.
pub fn name_culprit(gpu: &mut dyn Inspect, wave: WaveId, stop: &mut Stop) -> Result<()> {
    let (Some(info), Some(pc)) = (gpu.wave(wave), gpu.scalar(wave, Scalar::Pc)?) else { return Ok(()) };
    let faults = Fault::all(gpu.chip(), gpu.evidence().map_or(&[], |evidence| &evidence.faults));
    gpu.use_vm(info.vm());
    let code = Code::around(gpu, info.lanes, pc)?;
    let group = Group { code, ..Group::new(Some(pc), vec![(State::MemoryFault, info)]) };
    let Some((_, Blame { culprit, explanation, .. })) = find(gpu, &[group], &faults) else { return Ok(()) };
    if culprit.confidence >= Confidence::Likely && culprit.lanes != 0 {
        let account = explanation.split_once(": ").map_or(explanation.as_str(), |(_wave, account)| account);
        let (instruction, confidence) = (culprit.instruction.unwrap_or_default(), culprit.confidence);
        stop.detail += if stop.detail.is_empty() { "" } else { "; " };
        stop.detail +=
            &format!("{account} The access is `{instruction}` at {:#x} ({confidence}).", culprit.pc);
        (stop.lanes, stop.address) = (culprit.lanes, culprit.address);
    }
    Ok(())
}

/// The simulator knows.
fn stated(group: &Group, wave: &WaveInfo) -> Option<Blame> {
    let stop = wave.stop.as_ref()?;
    let explanation = format!("{wave}: {}.", printable(&stop.to_string()));
    Some(Blame {
        wave: wave.clone(),
        culprit: Culprit::stated(&group.code, stop)?,
        explanation,
        fit: Fit::Touches,
    })
}

fn walk_back(
    gpu: &mut dyn Inspect,
    group: &Group,
    wave: &WaveInfo,
    accesses: &[Access],
    logged: &Logged,
) -> Option<Blame> {
    let mut suspects: Vec<_> = accesses.iter().map(|access| weigh(gpu, wave, access, logged)).collect();
    suspects.retain(|suspect| suspect.fit > Fit::RuledOut);
    suspects.sort_by_key(|suspect| Reverse(suspect.fit));
    let best = suspects.first()?;
    let rivals = suspects.iter().filter(|other| other.fit == best.fit).count() - 1;
    let exact = best.addresses.as_ref().is_some_and(|addresses| addresses.exact);
    // The Debug Agent's listing often starts at the PC, and the faulting access is mostly before it.
    let blind = group.code.before_pc().is_none();
    let confidence = match (best.fit, rivals) {
        (Fit::Touches, _) if blind => Confidence::Likely,
        _ if blind => Confidence::Possible,
        (Fit::Touches, 0) if exact => Confidence::Certain,
        (Fit::Touches, _) | (_, 0) => Confidence::Likely,
        _ => Confidence::Possible,
    };
    let lanes = best.bad.iter().filter_map(|&(lane, _)| lane).fold(0, |mask, lane| mask | 1 << lane);
    let address = best.bad.first().map(|&(_, address)| Address::global(address));
    let culprit = Culprit { lanes, address, ..Culprit::new(&group.code, best.access.index, confidence) };
    let mut explanation = format!("{wave}: {}", account(best, lanes));
    explanation += &match (best.fit, rivals) {
        _ if blind => format!(" {CODE_MISSING}"),
        (Fit::Open, 0) => " No other access in sight can be to blame.".into(),
        (_, 0) => String::new(),
        _ => format!(" {rivals} more in flight fit as well."),
    };
    Some(Blame { wave: wave.clone(), culprit, explanation, fit: best.fit })
}

fn weigh<'a>(gpu: &mut dyn Inspect, wave: &WaveInfo, access: &'a Access, logged: &Logged) -> Suspect<'a> {
    let addresses = access.addresses(gpu, wave);
    let stated = wave.stop.as_ref().and_then(|stop| stop.address).filter(|it| it.space == Space::Global);
    let stated = stated.map(|address| page(address.offset));
    let faulted = wave.stop.as_ref().is_some_and(|stop| stop.reason == Reason::MemoryViolation);
    let each = || addresses.iter().flat_map(|addresses| &addresses.each);
    let ends = || each().flat_map(|&(_, address)| access.ends(address));
    let has_faulted = |end| {
        let page = page(end);
        stated == Some(page) || logged.pages.contains(&page) || faulted && logged.other_pages.contains(&page)
    };
    let page_known = stated.is_some() || !logged.pages.is_empty() || ends().any(has_faulted);
    let exact = addresses.as_ref().is_some_and(|addresses| addresses.exact);
    // On a live GPU each answer costs a walk of the page tables, and the lanes mostly share a page.
    let mut answers = BTreeMap::new();
    let mut mapped = |end| *answers.entry(page(end)).or_insert_with(|| is_mapped(gpu, wave, end));
    let mut is_bad = |address: u64| {
        let mut ends = access.ends(address).into_iter();
        if !in_gpuvm(address) {
            // For a flat access this may be the aperture of LDS or scratch. A violation here logs no page.
            return exact && !page_known && access.inst.opcode.encoding == Encoding::Global;
        }
        match page_known {
            true => ends.any(has_faulted),
            false => exact && (page(address) == 0 || ends.any(|end| mapped(end) == Some(false))),
        }
    };
    let shown = |address| if in_gpuvm(address) { canonical(address) } else { address };
    let bad: Vec<_> =
        each().filter(|(_, address)| is_bad(*address)).map(|&(lane, at)| (lane, shown(at))).collect();
    let cleared = exact && (page_known || ends().all(|end| in_gpuvm(end) && mapped(end) == Some(true)));
    let fit = if !bad.is_empty() {
        Fit::Touches
    } else if cleared
        || !logged.faults.is_empty() && !logged.faults.iter().any(|fault| fault.could_be(access))
    {
        Fit::RuledOut
    } else {
        let mut reaches =
            access.descriptors(gpu, wave).into_iter().filter_map(|(_, descriptor)| descriptor?.reach());
        let covers = reaches.any(|reach| {
            let reach = page(reach.start)..reach.end.max(page(reach.start));
            stated.is_some_and(|page| reach.contains(&page)) || logged.pages.range(reach).next().is_some()
        });
        // A source that knows any mapping knows that of the code.
        let pc = gpu.scalar(wave.id, Scalar::Pc).ok().flatten();
        match covers {
            true => Fit::Covers,
            false if exact && pc.is_some_and(|pc| is_mapped(gpu, wave, pc) == Some(true)) => Fit::Strays,
            false => Fit::Open,
        }
    };
    Suspect { access, fit, addresses, bad, page_known }
}

/// One sentence on what the access did.
fn account(suspect: &Suspect, lanes: u64) -> String {
    let page_known = suspect.page_known;
    let verb = if suspect.access.writes() { "writing" } else { "reading" };
    let all = || suspect.addresses.iter().flat_map(|addresses| &addresses.each).map(|&(_, address)| address);
    let place = if page_known { "in the page that faulted" } else { "which is not mapped" };
    match (suspect.bad.first(), all().min().zip(all().max())) {
        (Some((Some(lane), address)), _) if lanes.count_ones() > 1 => {
            format!(
                "lane {lane} was {verb} {address:#x}, {place}; lanes {} are to blame.",
                lane_ranges(lanes)
            )
        }
        (Some((Some(lane), address)), _) => format!("lane {lane} was {verb} {address:#x}, {place}."),
        (Some((None, address)), _) => format!("it was {verb} {address:#x}, {place}."),
        _ if suspect.fit == Fit::Covers => "the descriptor that it used covers the page that faulted.".into(),
        (None, Some((low, high))) if suspect.fit == Fit::Strays => {
            format!("its addresses, {low:#x} to {high:#x}, are not all in memory that is known to be mapped.")
        }
        (None, Some((low, high))) if !page_known => {
            format!("its addresses run from {low:#x} to {high:#x}; add the log with the fault address.")
        }
        _ => "its addresses cannot be worked out from the registers.".into(),
    }
}
