//! Running waves without a trap handler: steps by SQ_CMD, and breakpoints that are a branch to themselves.

use std::time::Duration;

use super::journal::{Entry, Planted};
use super::nodes::Place;
use super::sq::{Command, Record};
use super::state::{Debugfs, HaltLimit, Step};
use super::wave::{Hold, Wave};
use crate::amdgpu::chip::Flag;
use crate::amdgpu::gpuvm::Context;
use crate::amdgpu::trap::sopp;
use crate::model::{
    Address, Error, Event, Lanes, Reason, Result, Scalar, Space, Vector, Vm, Watch, WaveId, canonical,
};
use crate::target::{Execute, Plan, Run, Wake};

/// The operand of a branch to itself.
const SELF: u32 = 0xffff;
/// After a branch, a few commands pass before the next instruction issues. umr sends as many.
const STEP_COMMANDS: usize = 5;
/// Lets a slow instruction finish before another command follows, which could run a second one.
const STEP_TIME: Duration = Duration::from_micros(50);
/// Each part of the clean-up is tried this often.
const RELEASE_TRIES: usize = 3;

impl Debugfs {
    fn spin_word(&self) -> u32 {
        sopp(self.nodes.identity.layout.s_branch) | SELF
    }

    pub(super) fn is_at_breakpoint(&mut self, place: Place, record: &Record) -> Result<bool> {
        match self.planted.get(&record.pc()).map(|planted| planted.context) {
            Some(context) if !record.is(Flag::InBarrier) => {
                Ok(self.context(Vm { xcc: place.instance.xcc, vmid: record.vmid() })? == context)
            }
            _ => Ok(false),
        }
    }

    /// The address space in use, provided that a wave at rest keeps it from changing hands.
    fn writable_context(&mut self) -> Result<Context> {
        self.check_present()?;
        let vm = self.vm.filter(|&vm| self.waves.values().any(|wave| wave.vm() == vm));
        self.context(
            vm.ok_or_else(|| Error::Refused("debugfs writes only to the memory of a halted wave".into()))?,
        )
    }

    fn lift(&mut self, address: u64) -> Result<()> {
        let Some(&Planted { context, original }) = self.planted.get(&address) else { return Ok(()) };
        // If the word is no longer ours, the code has been unloaded and its memory may be anyone's.
        if self.memory.word(&context, address)? == Some(self.spin_word()) {
            self.memory.write(&context, address, &original.to_le_bytes())?;
        }
        self.nodes.invalidate_instruction_caches()?;
        self.planted.remove(&address);
        Ok(())
    }

    /// Lifts the breakpoints that run control cannot see any more, because their VMID has changed hands.
    fn lift_strays(&mut self) -> Result<()> {
        let Some(vm) = self.vm.filter(|_| !self.planted.is_empty()) else { return Ok(()) };
        let current = self.context(vm)?;
        self.lift_all_but(Some(current))
    }

    pub(super) fn lift_all_but(&mut self, kept: Option<Context>) -> Result<()> {
        let others = self.planted.iter().filter(|(_, planted)| Some(planted.context) != kept);
        let addresses: Vec<u64> = others.map(|(address, _)| *address).collect();
        addresses.into_iter().try_for_each(|address| self.lift(address))
    }

    /// The stop that a wave would only repeat if it moved.
    fn repeated_stop(&mut self, place: Place) -> Result<Option<Event>> {
        let wave = &self.waves[&place];
        let (id, record) = (wave.id, wave.record.clone());
        let stop = match wave.hold {
            Hold::Theirs if wave.stop.as_ref().is_some_and(|stop| stop.reason.is_fault()) => {
                wave.stop.clone()
            }
            _ => self.is_at_breakpoint(place, &record)?.then(|| Reason::Breakpoint.into()),
        };
        if stop.is_some() {
            self.find(id)?.0.stop.clone_from(&stop);
        }
        Ok(stop.map(|stop| Event::Stopped(id, stop)))
    }

    /// The first word of a wave's next instruction, or 0.
    fn word_at(&mut self, place: Place) -> Result<u32> {
        let context = self.context(self.waves[&place].vm())?;
        Ok(self.memory.word(&context, self.waves[&place].record.pc())?.unwrap_or(0))
    }

    fn begin_step(&mut self, id: WaveId) -> Result<()> {
        self.nodes.supports(Command::Step)?;
        let (wave, nodes, _) = self.find(id)?;
        wave.refresh(nodes)?;
        let (place, from) = (wave.place, wave.record.clone());
        if let Some(event) = self.repeated_stop(place)? {
            self.running.events.push(event);
            return Ok(());
        }
        // Its end would let new waves launch, while no breakpoint is planted to stop them. So it only seems to
        // end now, and does when others run.
        if self.waves[&place].hold == Hold::Ours
            && !from.is(Flag::InBarrier)
            && self.word_at(place)? == self.abi.s_endpgm()
        {
            self.places.remove(&id);
            self.running.events.push(Event::Ended(id));
            return Ok(());
        }
        self.find(id)?.0.stop = None;
        self.running.named.insert(id);
        let arrived = from.is(Flag::InBarrier);
        self.step = Some(Step { place, arrived, waits: false, on_split_barrier: false, from });
        self.advance_step(STEP_COMMANDS)
    }

    /// Sends up to `commands`, until the stepped wave has run its instruction.
    fn advance_step(&mut self, commands: usize) -> Result<()> {
        let Some(mut step) = self.step.take() else { return Ok(()) };
        for sent in 0..=commands {
            let Some(record) = self.look(step.place)? else { return Ok(()) };
            let Some(wave) = self.waves.get_mut(&step.place) else { return Ok(()) };
            wave.update(record.clone());
            step.arrived |= record.is(Flag::InBarrier);
            step.waits = record.is(Flag::InBarrier) || step.on_split_barrier && record.pc() == step.from.pc();
            let in_handler = record.is(Flag::Priv) && !step.from.is(Flag::Priv);
            let moved = step.arrived || record.pc() != step.from.pc();
            if record.is(Flag::FatalHalt) || moved && !step.waits && !in_handler {
                return self.end_step(step.place);
            }
            if step.waits || sent == commands {
                break;
            }
            self.nodes.command(step.place, Command::Step)?;
            self.sleep(STEP_TIME)?;
        }
        if !step.waits && commands > 0 {
            let word = self.word_at(step.place)?;
            let barrier_wait = self.nodes.identity.layout.s_barrier_wait.map(sopp);
            step.on_split_barrier = barrier_wait == Some(word & !SELF);
            step.waits = step.on_split_barrier;
            // Any other SOPP instruction with this operand that leaves the PC alone is a branch to itself.
            if !step.waits && word & (sopp(0) | SELF) == sopp(0) | SELF {
                return self.end_step(step.place);
            }
        }
        self.step = Some(step);
        Ok(())
    }

    fn end_step(&mut self, place: Place) -> Result<()> {
        let id = self.waves[&place].id;
        let (wave, nodes, abi) = self.find(id)?;
        if wave.record.is(Flag::FatalHalt) || wave.is_trapped(nodes, abi)? {
            wave.hold = Hold::Theirs;
        }
        let cause = if wave.hold == Hold::Theirs { wave.cause(nodes, abi)? } else { None };
        let stop = wave.stop.insert(cause.unwrap_or(Reason::Step.into())).clone();
        self.running.events.push(Event::Stopped(id, stop));
        Ok(())
    }

    /// The waves that have been stepped to their end, and are still in their slots.
    fn ending(&self) -> impl Iterator<Item = &Wave> {
        self.waves.values().filter(|wave| wave.hold == Hold::Ours && !self.places.contains_key(&wave.id))
    }

    /// Ends a wave whose `s_endpgm` has a breakpoint on it again. Whatever launches in its place is halted
    /// at once, long before it could reach that address.
    fn end_under_breakpoint(&mut self, place: Place, pc: u64) -> Result<()> {
        let context = self.planted[&pc].context;
        self.write_code(&context, pc, self.abi.s_endpgm())?;
        self.expect_unlisted();
        self.waves.remove(&place);
        for _ in 0..STEP_COMMANDS {
            self.nodes.command(place, Command::Step)?;
            self.nodes.broadcast(self.vmid, Command::Halt)?;
            if self.nodes.record(place)?.is_none_or(|record| record.pc() != pc) {
                break;
            }
        }
        self.write_code(&context, pc, self.spin_word())?;
        self.halt_all()
    }

    fn write_code(&mut self, context: &Context, address: u64, word: u32) -> Result<()> {
        self.memory.write(context, address, &word.to_le_bytes())?;
        self.nodes.invalidate_instruction_caches()
    }

    fn run(&mut self, run: &Run) -> Result<()> {
        let ends: Vec<_> = self.ending().map(|wave| (wave.place, wave.record.pc())).collect();
        for (place, pc) in ends {
            if self.planted.contains_key(&pc) {
                self.end_under_breakpoint(place, pc)?;
            }
        }
        if !self.running.events.is_empty() {
            return Ok(());
        }
        let mut places: Vec<Place> = match run {
            Run::Only(ids) => {
                self.running.named.extend(ids);
                ids.iter().filter_map(|id| self.places.get(id)).copied().collect()
            }
            Run::All => self.waves.keys().copied().collect(),
        };
        places.extend(self.ending().map(|wave| wave.place));
        places.retain(|&place| self.step.as_ref().is_none_or(|step| step.place != place));
        places.sort();
        places.dedup();
        for place in places.extract_if(.., |place| self.waves[place].hold == Hold::Theirs).collect::<Vec<_>>()
        {
            let event = self.repeated_stop(place)?;
            self.running.events.extend(event);
        }
        for wave in self.waves.values_mut().filter(|wave| places.binary_search(&wave.place).is_ok()) {
            wave.remember(&mut self.nodes, &self.abi)?;
        }
        self.let_go(&places)?;
        self.running.anywhere |= *run == Run::All;
        Ok(())
    }
}

impl Execute for Debugfs {
    fn write_scalar(&mut self, wave: WaveId, register: Scalar, value: u64) -> Result<()> {
        self.check_present()?;
        let (wave, nodes, abi) = self.find(wave)?;
        wave.write_scalar(nodes, abi, register, value)
    }

    fn write_vector(&mut self, wave: WaveId, register: Vector, lanes: &Lanes) -> Result<()> {
        let Vector::Vgpr(number) = register else {
            return Err(Error::Refused("debugfs does not reach AGPRs; use attach --pid".into()));
        };
        self.check_present()?;
        self.vectors = None;
        let (wave, nodes, _) = self.find(wave)?;
        wave.write_vector(nodes, number, lanes)
    }

    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        if address.space != Space::Global {
            return Err(Error::Refused(
                "debugfs reaches neither LDS nor private memory; use attach --pid".into(),
            ));
        }
        let context = self.writable_context()?;
        self.memory.write(&context, address.offset, bytes)?;
        self.nodes.invalidate_instruction_caches()
    }

    fn breakpoint_word(&self) -> Result<u32> {
        self.nodes.supports(Command::Step).map(|()| self.spin_word())
    }

    fn patch(&mut self, address: u64, word: u32) -> Result<()> {
        let address = canonical(address);
        if word != self.spin_word() {
            if let Some(planted) = self.planted.get_mut(&address) {
                planted.original = word;
            }
            return self.lift(address);
        }
        let context = self.writable_context()?;
        let original = self.memory.word(&context, address)?.unwrap_or(word);
        let planted = *self.planted.entry(address).or_insert(Planted { context, original });
        self.journal.add(&Entry::Breakpoint(address, planted));
        self.write_code(&context, address, word)
    }

    fn set_watches(&mut self, watches: &[Watch]) -> Result<()> {
        if watches.is_empty() {
            return Ok(());
        }
        Err(Error::Refused(
            "watchpoints need a trap handler, which debugfs cannot install; use attach --pid".into(),
        ))
    }

    fn resume(&mut self, plan: &Plan) -> Result<()> {
        self.check_present()?;
        self.vectors = None;
        self.finish_halt()?;
        if let Some(id) = plan.step {
            self.begin_step(id)?;
            // Most steps end here, and no other wave need be touched.
            if self.step.is_none() {
                return Ok(());
            }
        }
        self.run(&plan.run)
    }

    fn poll(&mut self) -> Result<Vec<Event>> {
        if self.running.events.is_empty() {
            self.check_present()?;
            self.advance_step(STEP_COMMANDS)?;
            let alone = self.step.as_ref().is_some_and(|step| step.waits) && !self.running.anywhere;
            if alone && self.held_by(Hold::Nobody).is_empty() {
                self.running.events.push(Event::Stalled);
            } else if self.running.events.is_empty() && self.watch()? {
                return self.halt();
            }
        }
        Ok(std::mem::take(&mut self.running.events))
    }

    fn halt(&mut self) -> Result<Vec<Event>> {
        self.check_present()?;
        self.halt_all()?;
        // A barrier may have opened at the last moment.
        self.advance_step(0)?;
        self.step = None;
        self.running.named.clear();
        self.vm = self.vm.or(self.waves.values().next().map(Wave::vm));
        self.lift_strays()?;
        Ok(std::mem::take(&mut self.running.events))
    }

    fn wake(&self) -> Wake<'_> {
        Wake::Now
    }

    fn release(&mut self) -> Result<()> {
        let parts: [fn(&mut Self) -> Result<()>; 3] =
            [|gpu| gpu.lift_all_but(None), Self::let_all_go, |gpu| gpu.nodes.allow_gfxoff()];
        if !self.nodes.holds_gfxoff() {
            return Ok(());
        }
        // A part that fails does not keep the others from being done.
        let outcomes = parts
            .map(|part| (1..RELEASE_TRIES).fold(part(self), |outcome, _| outcome.or_else(|_| part(self))));
        outcomes.into_iter().collect::<Result<()>>()?;
        self.journal.end();
        Ok(())
    }

    fn reattach(&mut self) -> Result<()> {
        let launched = self.launched.take();
        *self = Self::attach(self.nodes.card.clone(), self.vmid, HaltLimit::Unlimited)?;
        self.launched = launched;
        Ok(())
    }
}
