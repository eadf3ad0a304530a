//! Which access caused a memory fault. The hardware stops a wave some way past it, or not at all.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::access::{Access, Addresses, in_flight};
use super::code::Code;
use super::group::{Group, State, groups};
use super::pages::{in_gpuvm, is_mapped, page};
use super::report::{Confidence, Culprit};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::Encoding;
use crate::model::{
    Address, PageFault, Probes, Result, Scalar, Space, Stop, WaveId, WaveInfo, canonical, lane_ranges,
    printable,
};
use crate::target::Inspect;

/// How many waves of a group are searched for the one that touched the page.
const MAX_WAVES: usize = 1024;
/// Each costs a walk of the page tables, while the GPU is halted.
const MAX_PROBES: usize = 4096;
pub const CODE_MISSING: &str =
    "The code before the PC is missing: add the code object or its llvm-objdump listing.";

/// Before gfx9 addresses are translated behind the L2, so every shader's fault comes from `TC0`, `TC1` and so on.
fn is_l2_channel(client: &str) -> bool {
    client.strip_prefix("TC").is_some_and(|number| number.parse::<u8>().is_ok())
}

/// A logged fault, with what its status word says.
pub struct Fault {
    pub address: u64,
    pub vmid: Option<u8>,
    client: Option<String>,
    writes: Option<bool>,
    /// The status word and its error fields.
    details: Vec<String>,
}

impl Fault {
    pub fn new(chip: &Chip, logged: &PageFault) -> Self {
        let status = chip.registers().register("VM_L2_PROTECTION_FAULT_STATUS").zip(logged.status);
        // The hardware keeps only the first fault, and later ones are logged with a status of zero.
        let status = status.filter(|&(_, value)| value != 0);
        let get = |name| status.and_then(|(register, value)| register.get(value, name));
        let client = || status?.0.field("CID")?.name_of(get("CID")?);
        let errors = ["PERMISSION_FAULTS", "WALKER_ERROR", "MAPPING_ERROR", "MORE_FAULTS"]
            .into_iter()
            .filter_map(|name| Some(format!("{name} {}", get(name).filter(|&value| value != 0)?)));
        Self {
            address: canonical(logged.address),
            vmid: logged.vmid.or(get("VMID").map(|vmid| vmid as u8)),
            client: logged.client.as_deref().or_else(client).map(|name| printable(name).into_owned()),
            writes: get("RW").map(|rw| rw != 0).or(logged.writes),
            details: logged
                .status
                .map(|value| format!("status {value:#x}"))
                .into_iter()
                .chain(errors)
                .collect(),
        }
    }

    pub fn concerns(&self, wave: &WaveInfo) -> bool {
        self.vmid.zip(wave.vmid).is_none_or(|(own, other)| own == other)
    }

    /// Faults are logged by the page.
    pub fn is_at(&self, address: u64) -> bool {
        page(address) == page(self.address)
    }

    /// Whether its client and direction fit.
    fn could_be(&self, access: &Access) -> bool {
        let cache = if access.is_scalar() { "SQC (data)" } else { "TCP" };
        self.client.as_ref().is_none_or(|client| client.starts_with(cache) || is_l2_channel(client))
            && (access.inst.is_atomic() || self.writes.is_none_or(|writes| writes == access.writes()))
    }

    pub fn describe(&self) -> String {
        let vmid = self.vmid.map_or(String::new(), |vmid| format!(" in VMID {vmid}"));
        let direction = self.writes.map(|writes| if writes { "a write" } else { "a read" });
        let client = self.client.as_ref().map(|client| match client.as_str() {
            "SQC (data)" => "by SQC (data), which serves scalar loads".into(),
            "SQC (inst)" => "by SQC (inst), which fetches instructions".into(),
            _ if client.starts_with("TCP") => format!("by {client}, which serves vector accesses"),
            _ if is_l2_channel(client) => format!("by {client}, a channel of the L2 cache"),
            _ => format!("by {client}, which is not a shader's cache"),
        });
        let cause: Vec<_> = direction.map(String::from).into_iter().chain(client).collect();
        let cause = if cause.is_empty() { String::new() } else { format!(": {}", cause.join(" ")) };
        let details =
            if self.details.is_empty() { String::new() } else { format!(" ({})", self.details.join(", ")) };
        format!("The GPU faulted at {:#x}{vmid}{cause}{details}.", self.address)
    }
}

/// How an access bears on the fault, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    RuledOut,
    /// Nothing speaks for or against it.
    Open,
    /// Its descriptor covers the page.
    Covers,
    Touches,
}

struct Suspect<'a> {
    access: &'a Access<'a>,
    fit: Fit,
    addresses: Option<Addresses>,
    /// The part of `addresses` that is to blame.
    guilty: Vec<(Option<u8>, u64)>,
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
    for (index, group) in groups.iter().enumerate() {
        gpu.select(group.wave().id);
        let (accesses, issued) = candidates(gpu, &group.code);
        for (state, wave) in group.waves.iter().take(MAX_WAVES) {
            let faulted = *state == State::MemoryFault;
            let faults: Vec<_> = faults.iter().filter(|fault| fault.concerns(wave)).collect();
            let blame = match faulted {
                true => stated(group, wave).or_else(|| walk_back(gpu, group, wave, &accesses, &faults)),
                false if faults.is_empty() => None,
                // Graphics waves run on after a fault, so only an address can point at one.
                false => walk_back(gpu, group, wave, &accesses[..issued], &faults)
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

/// Asks about each page that `find` may, for a snapshot to keep. It may leave any wave selected.
pub fn probe(gpu: &mut dyn Inspect) -> Result<Probes> {
    let mut probes = Probes::new();
    for group in groups(gpu)?.iter().filter(|group| group.state() == State::MemoryFault) {
        gpu.select(group.wave().id);
        let (accesses, _) = candidates(gpu, &group.code);
        let faulted = group.waves.iter().take(MAX_WAVES).filter(|(state, _)| *state == State::MemoryFault);
        for ((_, wave), access) in faulted.flat_map(|wave| accesses.iter().map(move |access| (wave, access)))
        {
            let each = access.addresses(gpu, wave).into_iter().flat_map(|addresses| addresses.each);
            for end in each.flat_map(|(_, address)| access.ends(address)).filter(|&end| in_gpuvm(end)) {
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
    let logged = gpu.evidence().iter().flat_map(|evidence| &evidence.faults).cloned().collect::<Vec<_>>();
    let faults: Vec<_> = logged.iter().map(|fault| Fault::new(gpu.chip(), fault)).collect();
    gpu.select(wave);
    let code = Code::around(gpu, info.lanes, pc)?;
    let group = Group { pc: Some(pc), waves: vec![(State::MemoryFault, info)], code, enclosing_loop: None };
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
    faults: &[&Fault],
) -> Option<Blame> {
    let mut suspects: Vec<_> = accesses.iter().map(|access| weigh(gpu, wave, access, faults)).collect();
    suspects.retain(|suspect| suspect.fit > Fit::RuledOut);
    suspects.sort_by_key(|suspect| Reverse(suspect.fit));
    let best = suspects.first()?;
    let rivals = suspects.iter().filter(|other| other.fit == best.fit).count() - 1;
    let exact = best.addresses.as_ref().is_some_and(|addresses| addresses.exact);
    // The Debug Agent's listing often starts at the PC, and the guilty access is mostly before it.
    let blind = group.code.before_pc().is_none();
    let confidence = match (best.fit, rivals) {
        (Fit::Touches, _) if blind => Confidence::Likely,
        _ if blind => Confidence::Possible,
        (Fit::Touches, 0) if exact => Confidence::Certain,
        (Fit::Touches, _) | (_, 0) => Confidence::Likely,
        _ => Confidence::Possible,
    };
    let lanes = best.guilty.iter().filter_map(|&(lane, _)| lane).fold(0, |mask, lane| mask | 1 << lane);
    let address = best.guilty.first().map(|&(_, address)| Address::global(address));
    let culprit =
        Culprit { lanes, address, ..Culprit::new(&group.code.lines[best.access.index], confidence) };
    let mut explanation = format!("{wave}: {}", account(best, lanes, !faults.is_empty()));
    explanation += &match (best.fit, rivals) {
        _ if blind => format!(" {CODE_MISSING}"),
        (Fit::Open, 0) => " No other access in sight can be to blame.".into(),
        (_, 0) => String::new(),
        _ => format!(" {rivals} more in flight fit as well."),
    };
    Some(Blame { wave: wave.clone(), culprit, explanation, fit: best.fit })
}

fn weigh<'a>(gpu: &mut dyn Inspect, wave: &WaveInfo, access: &'a Access, faults: &[&Fault]) -> Suspect<'a> {
    let addresses = access.addresses(gpu, wave);
    let stated = wave.stop.as_ref().and_then(|stop| stop.address).filter(|it| it.space == Space::Global);
    let pages: Vec<_> =
        faults.iter().map(|it| it.address).chain(stated.map(|it| it.offset)).map(page).collect();
    let exact = addresses.as_ref().is_some_and(|addresses| addresses.exact);
    // On a live GPU each answer costs a walk of the page tables, and the lanes mostly share a page.
    let mut answers = BTreeMap::new();
    let mut mapped = |end| *answers.entry(page(end)).or_insert_with(|| is_mapped(gpu, wave, end));
    let mut is_bad = |address: u64| {
        let ends = access.ends(address);
        if !in_gpuvm(address) {
            // For a flat access this may be the aperture of LDS or scratch. A violation here logs no page.
            return exact && pages.is_empty() && access.inst.opcode.encoding == Encoding::Global;
        }
        let unreadable = |end| mapped(end) == Some(false);
        match pages.is_empty() {
            false => ends.into_iter().any(|end| pages.contains(&page(end))),
            true => exact && (page(address) == 0 || ends.into_iter().any(unreadable)),
        }
    };
    let each = || addresses.iter().flat_map(|addresses| &addresses.each);
    let shown = |address| if in_gpuvm(address) { canonical(address) } else { address };
    let guilty: Vec<_> =
        each().filter(|(_, address)| is_bad(*address)).map(|&(lane, at)| (lane, shown(at))).collect();
    // What we can read, the wave could read. It may not have been allowed to write there.
    let mut ends = each().flat_map(|&(_, address)| access.ends(address));
    let readable = |end| in_gpuvm(end) && mapped(end) == Some(true);
    let cleared = exact && (!pages.is_empty() || !access.writes() && ends.all(readable));
    let fit = if !guilty.is_empty() {
        Fit::Touches
    } else if cleared || !faults.is_empty() && !faults.iter().any(|fault| fault.could_be(access)) {
        Fit::RuledOut
    } else {
        let mut reaches =
            access.descriptors(gpu, wave).into_iter().filter_map(|(_, descriptor)| descriptor?.reach());
        let covers = reaches.any(|reach| pages.iter().any(|it| (page(reach.start)..reach.end).contains(it)));
        if covers { Fit::Covers } else { Fit::Open }
    };
    Suspect { access, fit, addresses, guilty }
}

/// One sentence on what the access did.
fn account(suspect: &Suspect, lanes: u64, page_known: bool) -> String {
    let verb = if suspect.access.writes() { "writing" } else { "reading" };
    let all = || suspect.addresses.iter().flat_map(|addresses| &addresses.each).map(|&(_, address)| address);
    let place = if page_known { "in the page that faulted" } else { "which is not mapped" };
    match (suspect.guilty.first(), all().min().zip(all().max())) {
        (Some((Some(lane), address)), _) if lanes.count_ones() > 1 => {
            format!(
                "lane {lane} was {verb} {address:#x}, {place}; lanes {} are to blame.",
                lane_ranges(lanes)
            )
        }
        (Some((Some(lane), address)), _) => format!("lane {lane} was {verb} {address:#x}, {place}."),
        (Some((None, address)), _) => format!("it was {verb} {address:#x}, {place}."),
        _ if suspect.fit == Fit::Covers => "the descriptor that it used covers the page that faulted.".into(),
        (None, Some((low, high))) if !page_known => {
            format!("its addresses run from {low:#x} to {high:#x}; add the log with the fault address.")
        }
        _ => "its addresses cannot be worked out from the registers.".into(),
    }
}

/// The first group whose PC lies in a page that faulted.
pub fn failed_fetch(groups: &[Group], faults: &[Fault]) -> Option<usize> {
    let fetches = |group: &Group, fault: &Fault| {
        fault.concerns(group.wave()) && group.pc.is_some_and(|pc| fault.is_at(pc))
    };
    groups.iter().position(|group| faults.iter().any(|fault| fetches(group, fault)))
}
