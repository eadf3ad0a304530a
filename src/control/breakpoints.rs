//! Breakpoints and their conditions.
//!
//! Traps are in GPUVM only while waves run. So no read or snapshot ever sees one, and a stub that is killed
//! while the user thinks leaves none behind.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::rc::Rc;

use super::code::{self, execute};
use crate::model::{Address, Error, Focus, Reason, Result, Stop, WaveId, lanes_in};
use crate::source::view::{KERNEL_END, View};
use crate::target::Inspect;

/// An expression that is evaluated in the stub, for one lane at a time.
pub trait Condition {
    fn holds(&self, view: &mut View, gpu: &mut dyn Inspect, focus: Focus) -> Result<bool>;
}

/// A user's breakpoint, as the gdb script describes it. The client evaluates these itself.
pub enum ClientBreakpoint {
    Unconditional,
    /// We can try its condition too, and so offer the hit only to the lanes that match.
    Conditional(Rc<dyn Condition>),
    /// Only the client can tell which lanes match.
    Opaque,
    /// A `dprintf`, which every lane gets a turn at even if it prints no variable.
    Printing,
}

/// What a wave on a breakpoint's address should do.
pub enum Verdict {
    NoBreakpoint,
    Pass,
    Stop(Stop),
}

#[derive(Default)]
pub struct Breakpoints {
    /// A breakpoint stops if any of its conditions holds, or if it has none.
    wanted: BTreeMap<u64, Vec<Rc<dyn Condition>>>,
    /// Conditions set by a monitor command. They outlast the client's removing a breakpoint to step over it.
    pub(super) attached: BTreeMap<u64, Rc<dyn Condition>>,
    /// They only choose lanes, and never pass a hit: the client may have breakpoints of its own at the same address.
    of_client: BTreeMap<u64, Vec<ClientBreakpoint>>,
    /// What the client has inserted since waves last moved or a condition was attached.
    inserted: Vec<u64>,
    /// What it has removed since waves last moved.
    removed: Vec<u64>,
    /// What it has had at the last continue, and at every resume since.
    standing: BTreeSet<u64>,
    /// Those that could not be planted, of which the user has heard.
    out_of_reach: BTreeSet<u64>,
    /// Addresses known to start an instruction. The check is slow, and gdb inserts anew at each resume.
    checked: HashSet<u64>,
    /// The traps that are in GPUVM now, each with the word that it replaced.
    planted: BTreeMap<u64, u32>,
}

impl Breakpoints {
    pub(super) fn within(&self, range: Range<u64>) -> Option<u64> {
        self.wanted.range(range).next().map(|(address, _)| *address)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    pub(super) fn is_at(&self, address: u64) -> bool {
        self.wanted.contains_key(&address)
    }

    /// The breakpoints in GPU code.
    pub(super) fn addresses(&self) -> Vec<u64> {
        self.wanted.keys().copied().filter(|address| !KERNEL_END.contains(address)).collect()
    }

    /// Whether the client has taken away a breakpoint at `pc`, as it does to step over it.
    pub(super) fn was_removed(&self, pc: u64) -> bool {
        self.removed.contains(&pc) && !self.wanted.contains_key(&pc)
    }

    /// Call before each resume. Clients remove a breakpoint to step over it, so its `monitor condition` is dropped
    /// only on a continue.
    pub(super) fn settle(&mut self, continues: bool) {
        self.inserted.clear();
        self.removed.clear();
        self.standing.retain(|address| self.wanted.contains_key(address));
        if continues {
            self.standing.extend(self.wanted.keys());
            self.attached.retain(|address, _| self.wanted.contains_key(address));
        }
    }

    pub(super) fn new_since_continue(&self) -> impl Iterator<Item = u64> {
        self.wanted.keys().copied().filter(|address| !self.standing.contains(address))
    }

    pub(super) fn are_planted(&self) -> bool {
        !self.planted.is_empty()
    }

    /// Writes a trap at each breakpoint but `spared`.
    pub(super) fn plant(&mut self, gpu: &mut dyn Inspect, spared: Option<u64>) -> Result<()> {
        for address in self.addresses().into_iter().filter(|address| Some(*address) != spared) {
            match self.plant_one(gpu, address) {
                // Its code has gone, or cannot be reached for now. That is no reason to hold the waves.
                Err(Error::Refused(why)) if self.out_of_reach.insert(address) => {
                    log::warn!("the breakpoint at {address:#x} is not in effect: {why}")
                }
                Err(Error::Refused(_)) => {}
                planted => planted.map(|()| _ = self.out_of_reach.remove(&address))?,
            }
        }
        Ok(())
    }

    fn plant_one(&mut self, gpu: &mut dyn Inspect, address: u64) -> Result<()> {
        let original = u32::from_le_bytes(gpu.read_array(Address::global(address))?);
        let execute = execute(gpu)?;
        let trap = execute.breakpoint_word()?;
        // Recorded first, since a write that fails may still have taken effect.
        self.planted.insert(address, original);
        execute.patch(address, trap)
    }

    /// Lifts all that it can, and returns the first error.
    pub(super) fn lift(&mut self, gpu: &mut dyn Inspect) -> Result<()> {
        let mut outcome = Ok(());
        // Each stays on record until it has been dealt with, in case of a panic.
        while let Some((&address, &original)) = self.planted.first_key_value() {
            // Code may have been unloaded meanwhile, and its memory put to other use.
            let found = gpu.read_up_to(Address::global(address), 4);
            let execute = execute(gpu)?;
            let trap = execute.breakpoint_word()?.to_le_bytes();
            if found.is_err() || found.is_ok_and(|found| found == trap) {
                // A trap left behind would kill the program later, so it is worth a second try.
                outcome = outcome
                    .and(execute.patch(address, original).or_else(|_| execute.patch(address, original)));
            }
            self.planted.remove(&address);
        }
        outcome
    }

    pub(super) fn is_planted(&self, address: u64) -> bool {
        self.planted.contains_key(&address)
    }

    /// Inserts a breakpoint, or replaces its conditions.
    pub(super) fn insert(
        &mut self,
        view: &View,
        gpu: &mut dyn Inspect,
        address: u64,
        conditions: Vec<Rc<dyn Condition>>,
    ) -> Result<()> {
        if !KERNEL_END.contains(&address) && !self.checked.contains(&address) {
            // A dump accepts them, so that the refusal to resume is the one message that the user gets.
            if let Some(execute) = gpu.execute() {
                execute.breakpoint_word()?;
            }
            gpu.read_array::<4>(Address::global(address))?;
            if code::splits_instruction(view, address) {
                return Err(Error::Refused(format!(
                    "{address:#x} is inside an instruction: see `monitor disasm`"
                )));
            }
            self.checked.insert(address);
        }
        self.wanted.insert(address, conditions);
        self.inserted.push(address);
        Ok(())
    }

    pub(super) fn remove(&mut self, address: u64) {
        if self.wanted.remove(&address).is_some() {
            self.removed.push(address);
            self.inserted.retain(|inserted| *inserted != address);
        }
    }

    /// The breakpoints inserted since waves last moved or a condition was attached.
    pub fn newest(&self) -> &[u64] {
        &self.inserted
    }

    /// Gives the breakpoint at `address` a condition, or takes it away.
    pub fn attach_condition(&mut self, address: u64, condition: Option<Rc<dyn Condition>>) -> Result<()> {
        if !self.wanted.contains_key(&address) {
            return Err(Error::Refused(format!("there is no breakpoint at {address:#x}")));
        }
        self.inserted.retain(|inserted| *inserted != address);
        match condition {
            Some(condition) => self.attached.insert(address, condition),
            None => self.attached.remove(&address),
        };
        Ok(())
    }

    pub fn describe(&mut self, breakpoints: impl IntoIterator<Item = (u64, ClientBreakpoint)>) {
        self.of_client.clear();
        for (address, breakpoint) in breakpoints {
            self.of_client.entry(address).or_default().push(breakpoint);
        }
    }

    fn described(&self, address: u64) -> impl Iterator<Item = &ClientBreakpoint> + Clone {
        self.of_client.get(&address).into_iter().flatten()
    }

    pub(super) fn prints(&self, address: u64) -> bool {
        self.described(address).any(|each| matches!(each, ClientBreakpoint::Printing))
    }

    /// Whether the client's conditions at `address` can hold only in the lanes that `evaluate` names.
    pub(super) fn narrows_lanes(&self, address: u64) -> bool {
        use ClientBreakpoint::{Conditional, Unconditional};
        self.described(address).any(|each| matches!(each, Conditional(_)))
            && self.described(address).all(|each| matches!(each, Conditional(_) | Unconditional))
    }

    /// Whether the user's breakpoints at `address` all have conditions that `evaluate` tries.
    pub(super) fn knows_every_condition(&self, address: u64) -> bool {
        self.narrows_lanes(address)
            && self.described(address).all(|each| matches!(each, ClientBreakpoint::Conditional(_)))
    }

    /// Tries the breakpoint at the wave's PC on every active lane. The stop names the lanes that match.
    pub(super) fn evaluate(
        &self,
        view: &mut View,
        gpu: &mut dyn Inspect,
        wave: WaveId,
        pc: u64,
    ) -> Result<Verdict> {
        let Some(own) = self.wanted.get(&pc) else { return Ok(Verdict::NoBreakpoint) };
        let attached = self.attached.get(&pc);
        let conditions = attached.map_or(own.as_slice(), std::slice::from_ref);
        let client_decides = conditions.is_empty();
        let mut stop = Stop::from(Reason::Breakpoint);
        if client_decides && !self.narrows_lanes(pc) {
            return Ok(Verdict::Stop(stop));
        }
        let described = self.described(pc).filter_map(|each| match each {
            ClientBreakpoint::Conditional(condition) if client_decides => Some(condition),
            _ => None,
        });
        view.invalidate();
        let mut failure = None;
        for lane in lanes_in(view.active_lanes(gpu, wave)) {
            for condition in conditions.iter().chain(described.clone()) {
                match condition.holds(view, gpu, Focus { wave, lane }) {
                    Ok(holds) => stop.lanes |= u64::from(holds) << lane,
                    Err(error) => failure = failure.or(Some((lane, error))),
                }
            }
        }
        // Passing a lane that might have matched would be a guess.
        if let Some((lane, error)) = failure.filter(|_| stop.lanes == 0) {
            log::warn!("the breakpoint's condition cannot be evaluated on lane {lane}: {error}");
            stop.lanes = 1 << lane;
        }
        Ok(if stop.lanes == 0 && !client_decides { Verdict::Pass } else { Verdict::Stop(stop) })
    }
}
