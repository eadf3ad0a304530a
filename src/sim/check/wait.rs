//! `missing-wait`: which memory instructions hardware might not have finished, by the rules of `s_waitcnt`.
//!
//! The simulator finishes each at once. Hardware promises only that vector memory answers in order, and that LDS
//! does; scalar memory answers in any order, so only a wait for zero covers it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::kind::Kind;
use super::registers::{self, AGPR, Registers, SCALAR, Use, VCC, Way, is_vector_memory, moves_lds};
use super::report::{ReportContext, Wording};
use super::site::Site;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::{Counters, Encoding, Inst, Role, has_mnemonic};
use crate::model::{WaveId, lanes_in};
use crate::sim::bus::{AccessSummary, who};
use crate::sim::exec::{Access, Direction, Segment};
use crate::sim::spec::Spec;
use crate::sim::wave::{Wave, slot};

/// No counter goes higher, so an instruction is finished once its queue has taken this many more.
const DEEPEST: u64 = 64;
/// How many instructions are searched for a barrier.
const LOOKAHEAD: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Queue {
    Vector,
    Store,
    Lds,
    Scalar,
    Asynchronous,
}

/// What an instruction has to do with those that are outstanding.
pub struct Traits {
    uses: Vec<Use>,
    /// The queues that count it. A flat instruction is in two.
    queues: &'static [Queue],
    wait: Option<Counters>,
    /// The `sketch` of all its registers, and of those that it writes.
    sketch: u128,
    written_sketch: u128,
    /// The operands to whose numbers it adds M0.
    relative: &'static [Role],
    moves_lds: bool,
    /// Whether it may be outstanding when the wave comes to a barrier.
    pub is_exposed: bool,
}

impl Traits {
    pub fn new(inst: &Inst, uses: &[Use], spec: &Spec, nearby: Nearby) -> Self {
        let name = inst.opcode.operation;
        let stores = inst.operand(Role::Data).is_some() && inst.operand(Role::Dst).is_none();
        let is_apart = stores && !spec.stores_count_as_loads;
        let queues: &[Queue] = match inst.opcode.encoding {
            Encoding::Smem => &[Queue::Scalar],
            Encoding::Sop1 if name.starts_with("s_sendmsg_rtn") => &[Queue::Scalar],
            Encoding::Ds => &[Queue::Lds],
            Encoding::Flat if is_apart => &[Queue::Store, Queue::Lds],
            Encoding::Flat => &[Queue::Vector, Queue::Lds],
            _ if !is_vector_memory(inst) => &[],
            _ if name.contains("_async_") => &[Queue::Asynchronous],
            _ if is_apart => &[Queue::Store],
            _ => &[Queue::Vector],
        };
        let relative: &[Role] = match name.split('_').nth(1) {
            Some("movrels") => &[Role::Src0],
            Some("movreld") => &[Role::Dst],
            Some("movrelsd") => &[Role::Src0, Role::Dst],
            _ => &[],
        };
        let uses: Vec<_> = uses.iter().copied().filter(|one| one.way != Way::Kept).collect();
        Self {
            sketch: if relative.is_empty() { sketch(uses.iter()) } else { u128::MAX },
            written_sketch: sketch(uses.iter().filter(|one| one.way == Way::Written)),
            uses,
            queues,
            wait: inst.wait(),
            relative,
            moves_lds: moves_lds(inst),
            is_exposed: match queues {
                [] | [Queue::Scalar] => false,
                [Queue::Vector] if inst.operand(Role::Data).is_none() => false,
                &[queue] => may_reach_barrier(queue, inst.size as u64, nearby),
                _ => true,
            },
        }
    }

    /// The registers of one of its uses, after M0 has been added.
    fn resolve(&self, one: &Use, wave: &Wave) -> Registers {
        let m0 = wave.word(slot::M0);
        let indexed =
            [Role::Src0, Role::Src1, Role::Src2, Role::Dst].iter().position(|&role| Some(role) == one.role);
        let distance = match indexed {
            _ if one.role.is_some_and(|role| self.relative.contains(&role)) => m0 & 0x3ff,
            Some(bit) if wave.mode.gpr_index && self.queues.is_empty() && one.registers.start < AGPR => {
                (m0 >> (12 + bit) & 1) * (m0 & 0xff)
            }
            _ => 0,
        };
        Registers { start: one.registers.start + distance as u16, end: one.registers.end + distance as u16 }
    }
}

/// The instruction at a distance in bytes from another.
pub type Nearby<'a> = &'a dyn Fn(u64) -> Option<Inst>;

/// False if on every path from `start` a wait covers the instruction, or the wave ends, before any barrier. Most are
/// settled so, and their accesses need not be kept.
fn may_reach_barrier(queue: Queue, start: u64, nearby: Nearby) -> bool {
    // For each place, the fewest instructions that the queue has taken on the way there.
    let (mut paths, mut seen) = (vec![(start, 0)], FxHashMap::default());
    while let Some((at, later)) = paths.pop() {
        if seen.get(&at).is_some_and(|&fewest| fewest <= later) {
            continue;
        }
        seen.insert(at, later);
        let Some(inst) = nearby(at) else { continue };
        let name = inst.opcode.operation;
        if name == "s_endpgm" || inst.wait().is_some_and(|wait| queue.is_covered(&wait, later)) {
            continue;
        }
        let leaves = ["pc_", "s_call", "_fork", "_join"].iter().any(|part| name.contains(part));
        if name.contains("barrier") || leaves && name != "s_getpc_b64" || seen.len() > LOOKAHEAD {
            return true;
        }
        let later = later + u64::from(queue == Queue::Lds && inst.opcode.encoding == Encoding::Ds);
        let next = (name != "s_branch").then(|| at.wrapping_add(inst.size as u64));
        paths.extend(inst.branch_target(at).into_iter().chain(next).map(|at| (at, later)));
    }
    false
}

/// A bit for each register, which it shares with a few others. Sketches with no common bit have no common register.
fn sketch<'a>(uses: impl Iterator<Item = &'a Use>) -> u128 {
    let bit = |number| match number {
        ..SCALAR => number % 96,
        SCALAR..VCC => 96 + number % 31,
        _ => 127,
    };
    uses.flat_map(|one| one.registers.start..one.registers.end)
        .fold(0, |sketch, number| sketch | 1 << bit(number))
}

impl Queue {
    /// Whether a wait covers an instruction after which the queue has taken `later` more.
    #[inline]
    fn is_covered(self, wait: &Counters, later: u64) -> bool {
        let covers = |allowed: Option<u8>| allowed.is_some_and(|allowed| later >= allowed.into());
        match self {
            Self::Vector => covers(wait.vm),
            Self::Store => covers(wait.store),
            Self::Lds => covers(wait.lgkm) || covers(wait.ds),
            Self::Scalar => wait.lgkm == Some(0) || wait.km == Some(0),
            Self::Asynchronous => covers(wait.asynchronous),
        }
    }

    fn counter(self) -> &'static str {
        match self {
            Self::Vector => "vmcnt (loadcnt)",
            Self::Store => "vscnt (storecnt)",
            Self::Lds => "lgkmcnt (dscnt)",
            Self::Scalar => "lgkmcnt (kmcnt)",
            Self::Asynchronous => "asynccnt",
        }
    }

    /// The instruction that covers one with `later` after it.
    fn wait(self, later: u64, chip: &Chip) -> String {
        // The largest value of a field of `s_waitcnt` means no wait, and gfx9's `lgkmcnt` has four bits.
        let count = later.min(match self {
            Self::Scalar => 0,
            Self::Lds => 14,
            _ => DEEPEST - 2,
        });
        match (self, has_mnemonic(chip, "s_wait_loadcnt")) {
            (Self::Vector, false) => format!("s_waitcnt vmcnt({count})"),
            (Self::Store, false) => format!("s_waitcnt_vscnt null, {count}"),
            (Self::Lds | Self::Scalar, false) => format!("s_waitcnt lgkmcnt({count})"),
            (Self::Vector, true) => format!("s_wait_loadcnt {count}"),
            (Self::Store, true) => format!("s_wait_storecnt {count}"),
            (Self::Lds, true) => format!("s_wait_dscnt {count}"),
            (Self::Scalar, true) => format!("s_wait_kmcnt {count}"),
            (Self::Asynchronous, _) => format!("s_wait_asynccnt {count}"),
        }
    }
}

/// An instruction that has been issued.
#[derive(Clone, Copy)]
struct Issue {
    queue: Queue,
    /// How many instructions its queue had counted, itself included.
    position: u64,
    pc: u64,
}

#[derive(Clone)]
struct Load {
    issue: Issue,
    registers: Registers,
    lanes: u64,
    sketch: u128,
}

/// An access that others must not meet before it is finished.
struct Transfer {
    issue: Issue,
    access: Access,
    /// Whether the wave's own LDS instructions can overtake it.
    bypasses_lds_queue: bool,
}

impl Transfer {
    /// The lanes of another access that would see the wrong bytes, or leave them.
    fn conflicts(&self, other: &Access) -> u64 {
        let own = &self.access;
        if own.segment != other.segment
            || (own.direction == other.direction && own.direction != Direction::Write)
        {
            return 0;
        }
        let addresses = || lanes_in(own.lanes).map(|lane| own.addresses[usize::from(lane)]);
        let (low, high) = addresses().fold((u64::MAX, 0), |(low, high), at| (low.min(at), high.max(at)));
        match other.lanes_within(other.lanes, low, high.saturating_sub(low) + u64::from(own.bytes)) {
            0 => 0,
            near => addresses().fold(0, |lanes, at| lanes | other.lanes_within(near, at, own.bytes.into())),
        }
    }
}

/// What a wave has outstanding, the oldest first.
#[derive(Clone, Default)]
pub struct Outstanding {
    loads: Vec<Load>,
    transfers: Vec<Arc<Transfer>>,
    /// Whether any of those bypasses the LDS queue.
    pub moves_lds: bool,
    /// By `Queue`.
    counted: [u64; 5],
    /// Of the registers that the loads fill.
    sketch: u128,
}

impl Outstanding {
    /// Whether an instruction surely has nothing to do with these.
    #[inline]
    pub fn ignores(&self, traits: &Traits, wave: &Wave) -> bool {
        !self.may_be_used(traits, wave) && traits.queues.is_empty() && traits.wait.is_none()
    }

    #[inline]
    fn may_be_used(&self, traits: &Traits, wave: &Wave) -> bool {
        self.sketch & traits.sketch != 0 || wave.mode.gpr_index
    }

    fn later(&self, issue: Issue) -> u64 {
        self.counted[issue.queue as usize] - issue.position
    }

    #[inline]
    pub fn early_use(&self, traits: &Traits, wave: &Wave, site: &Site) -> Option<Early> {
        let early = |issue, what| Early { issue, later: self.later(issue), what };
        if self.may_be_used(traits, wave) {
            for one in &traits.uses {
                let used = traits.resolve(one, wave);
                // A later load of the same queue cannot be overtaken, so it may fill the same registers.
                let is_in_order = |load: &Load| traits.queues.contains(&load.issue.queue);
                // Mesa's compiler fills the other lanes of a load's register in the other branch, without waiting.
                let is_apart = |load: &Load| used.start < SCALAR && load.lanes & site.exec == 0;
                let is_safe = |load: &Load| one.way == Way::Written && (is_in_order(load) || is_apart(load));
                let mut loads = self.loads.iter().filter(|load| !is_safe(load));
                if let Some((load, common)) =
                    loads.find_map(|load| Some((load, load.registers.common(used)?)))
                {
                    return Some(early(load.issue, What::Register(common.start)));
                }
            }
        }
        if !self.moves_lds {
            return None;
        }
        let overtaken = |it: &&Arc<Transfer>| it.bypasses_lds_queue && traits.queues != [it.issue.queue];
        let mut transfers = self.transfers.iter().rev().filter(overtaken);
        transfers.find_map(|transfer| Some(early(transfer.issue, What::Lds(meet(transfer, site)?))))
    }

    #[inline]
    pub fn retire(&mut self, traits: &Traits, site: &Site) {
        if let Some(wait) = &traits.wait {
            let counted = self.counted;
            let is_open = |it: Issue| !it.queue.is_covered(wait, counted[it.queue as usize] - it.position);
            self.loads.retain(|load| is_open(load.issue));
            self.sketch = self.loads.iter().fold(0, |sketch, load| sketch | load.sketch);
            self.transfers.retain(|transfer| is_open(transfer.issue));
            self.moves_lds &= self.transfers.iter().any(|transfer| transfer.bypasses_lds_queue);
        }
        for &queue in traits.queues {
            self.counted[queue as usize] += 1;
            let issue = Issue { queue, position: self.counted[queue as usize], pc: site.pc };
            // A flat instruction's data goes by the queue of the memory that its addresses name.
            let is_only = traits.queues.len() == 1;
            let carries = |one: &&Access| is_only || (one.segment == Segment::Lds) == (queue == Queue::Lds);
            if is_only || site.accesses.iter().any(|one| carries(&one)) {
                self.add_loads(traits, issue, site.exec);
            }
            if traits.is_exposed || traits.moves_lds {
                site.accesses
                    .iter()
                    .filter(carries)
                    .for_each(|access| self.add_transfer(traits, issue, access, site));
            }
        }
    }

    #[inline]
    fn add_loads(&mut self, traits: &Traits, issue: Issue, exec: u64) {
        for &Use { registers, .. } in traits.uses.iter().filter(|one| one.way == Way::Written) {
            let sketch = traits.written_sketch;
            let mut lanes = exec;
            if self.sketch & sketch != 0 {
                let is_replaced =
                    |old: &mut Load| old.issue.queue == issue.queue && old.registers == registers;
                self.loads.extract_if(.., is_replaced).for_each(|old| lanes |= old.lanes);
            }
            self.sketch |= sketch;
            self.loads.push(Load { issue, registers, lanes, sketch });
        }
    }

    fn add_transfer(&mut self, traits: &Traits, issue: Issue, access: &Access, site: &Site) {
        let has_other_waves = site.dispatch.group_waves > 1;
        let matters = match access.segment {
            // In RDNA's CU mode, waves reach LDS in order through one queue. Mesa's compiler relies on that.
            Segment::Lds => {
                has_other_waves && (site.dispatch.spans_compute_units || !site.dispatch.chip.wave32)
                    || traits.moves_lds
            }
            // Waves of one CU reach memory in order through one cache, so compilers do not wait there.
            Segment::Global => {
                has_other_waves && site.dispatch.spans_compute_units && access.direction != Direction::Read
            }
            Segment::Private { .. } => false,
        };
        if matters && access.lanes != 0 {
            let is_finished = |old: &Arc<Transfer>| self.later(old.issue) >= DEEPEST;
            if let Some(at) = self.transfers.iter().position(is_finished) {
                self.transfers.remove(at);
            }
            let bypasses_lds_queue = traits.moves_lds && access.segment == Segment::Lds;
            self.moves_lds |= bypasses_lds_queue;
            self.transfers.push(Arc::new(Transfer { issue, access: access.clone(), bypasses_lds_queue }));
        }
    }
}

fn meet(transfer: &Transfer, site: &Site) -> Option<AccessSummary> {
    site.accesses.iter().find_map(|access| {
        Some(transfer.conflicts(access))
            .filter(|&lanes| lanes != 0)
            .map(|lanes| AccessSummary::of(access, lanes))
    })
}

/// What a workgroup's waves had outstanding at its latest barriers. That is no fault until another wave meets it:
/// a pipelined kernel fills one tile while it reads the next.
#[derive(Clone, Default)]
pub struct Unfinished(Vec<Late>);

#[derive(Clone)]
struct Late {
    transfer: Arc<Transfer>,
    later: u64,
    wave: WaveId,
    /// How many barriers the wave had signalled with this one, and where that is.
    barrier: u64,
    barrier_pc: u64,
}

impl Unfinished {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// A wave signals a barrier.
    pub fn arrive(&mut self, site: &Site, own: &Outstanding) {
        let (wave, barrier) = (site.point.0, site.signals + 1);
        self.0.retain(|late| late.barrier >= site.waits && (late.wave, late.barrier) != (wave, barrier));
        self.0.extend(own.transfers.iter().map(|transfer| {
            let later = own.later(transfer.issue);
            Late { transfer: transfer.clone(), later, wave, barrier, barrier_pc: site.pc }
        }));
    }

    #[inline]
    pub fn early_access(&self, site: &Site) -> Option<Early> {
        let mut others =
            self.0.iter().rev().filter(|late| late.barrier == site.waits && late.wave != site.point.0);
        others.find_map(|late| {
            let what = What::Barrier(meet(&late.transfer, site)?, late.wave, late.barrier_pc);
            Some(Early { issue: late.transfer.issue, later: late.later, what })
        })
    }
}

/// A use of what an instruction may not have finished with.
pub struct Early {
    issue: Issue,
    later: u64,
    what: What,
}

enum What {
    Register(u16),
    /// The wave's own copy between memory and LDS.
    Lds(AccessSummary),
    /// Another wave's instruction, and the barrier that it passed without waiting.
    Barrier(AccessSummary, WaveId, u64),
}

impl Early {
    pub fn word(&self, context: &ReportContext) -> Wording {
        let Issue { queue, pc, .. } = self.issue;
        let (counter, other) = (queue.counter(), (context.quote)(pc));
        let wait = queue.wait(self.later, context.dispatch.chip);
        let wording =
            |text, place| Wording::new(Kind::MissingWait, text, format!("put `{wait}` before {place}"));
        let touch = |access: AccessSummary| format!("{} {}", access.subject(), access.address(context.wave));
        match self.what {
            What::Register(register) => {
                let (who, register) = (who(context.exec, "use"), registers::name(register));
                wording(
                    format!("{who} {register} before a wait on {counter} covers its load, {other}"),
                    "this",
                )
                .lanes(context.exec)
                .other("the load", pc)
            }
            What::Lds(access) => wording(
                format!("{} before a wait on {counter} covers the copy, {other}", touch(access)),
                "this",
            )
            .access(access)
            .other("the copy", pc),
            What::Barrier(access, wave, barrier) => {
                let (wave, place) = (context.dispatch.wave_info(wave), (context.place)(barrier));
                let text = format!(
                    "{}; {wave} entered the barrier at {place} before a wait on {counter} covered its own access, {other}",
                    touch(access)
                );
                wording(text, "the barrier")
                    .access(access)
                    .other("the other access", pc)
                    .other("the barrier", barrier)
            }
        }
    }
}
