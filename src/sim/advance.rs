//! Runs one wave, and does what its instructions leave to the machine: barriers, traps, faults and its end.

use super::bus::{Bus, Touch};
use super::code::{Code, block_at, index_in_page};
use super::exec::{Block, Fault, Outcome, Segment};
use super::machine::{Machine, Signal};
use super::memory::PAGE;
use super::observe::Attention;
use super::wave::Wave;
use super::workgroup::Workgroup;
use crate::amdgpu::chip::Flag;
use crate::model::{Address, Reason, Stop, WaveId, lanes_in};
use crate::target::Tick;

impl Machine {
    /// Runs at most `budget` instructions, and fewer if one needs the machine. Returns whether the wave would
    /// rather let others run.
    pub fn advance(&mut self, id: WaveId, budget: u64, attention: Attention) -> bool {
        self.plant(attention == Attention::Alert);
        let (start, observed) = (self.now(), self.is_observed(attention));
        let mut running = self.state.running(id, &self.dispatcher);
        let stepping = running.resident.wave.flag(Flag::DebugEn);
        let (pc, tracing) = (running.resident.wave.pc, self.trace.is_on());
        let end = start + if stepping || tracing { 1 } else { budget };
        let outcome = if observed {
            self.run_observed(id, end, attention)
        } else {
            let outcome = run(&mut self.code, &mut running.resident.wave, &mut running.bus, end);
            running.resident.retired += running.bus.tick - start;
            self.state.tick = running.bus.tick;
            outcome
        };
        if tracing && self.now() > start {
            self.trace_instruction(id, pc);
        }
        let yielded = outcome == Outcome::Sleep;
        match outcome {
            Outcome::Barrier => self.meet(id, true, true),
            Outcome::BarrierWait => self.meet(id, false, true),
            Outcome::BarrierSignal { is_first } => {
                if is_first {
                    self.tell_if_first(id);
                }
                self.meet(id, true, false);
            }
            Outcome::End | Outcome::EndSaved => self.end_wave(id),
            Outcome::Trap(trap_id) => self.run_s_trap(id, trap_id),
            Outcome::FloatException(_) => self.trap(id, 0, None),
            Outcome::Fault(fault) => self.fault(id, Flag::MemViol, self.bad_access(id, &fault)),
            Outcome::Unsupported => self.bad_instruction(id),
            Outcome::Next
            | Outcome::Sleep
            | Outcome::Message(_)
            | Outcome::StateChanged
            | Outcome::Returned => {}
        }
        if stepping && self.now() > start {
            self.end_step(id);
        }
        yielded
    }

    /// The trap of DEBUG_EN. A wave in a barrier takes it when that opens, and one that has ended never does.
    fn end_step(&mut self, id: WaveId) {
        let Some((group, index)) = self.group(id) else { return };
        let waits = group.resident(index).is_some_and(|resident| group.in_barrier(resident));
        let wave = &mut self.state.running(id, &self.dispatcher).resident.wave;
        if !waits && !self.dispatcher.abi.is_stopped(wave) {
            wave.set_flag(Flag::TrapAfterInst, true);
            self.trap(id, 0, None);
        }
    }

    fn group_of(&mut self, id: WaveId) -> (&mut Workgroup, usize) {
        let (number, index) = self.dispatcher.locate(id);
        (self.state.group_mut(number, &self.dispatcher).expect("only resident waves run"), index as usize)
    }

    fn tell_if_first(&mut self, id: WaveId) {
        let (group, _) = self.group_of(id);
        let first = group.residents().all(|(_, resident)| resident.signals == group.openings);
        self.state.running(id, &self.dispatcher).resident.wave.set_flag(Flag::Scc, first);
    }

    fn meet(&mut self, id: WaveId, signal: bool, wait: bool) {
        let resident = self.state.running(id, &self.dispatcher).resident;
        resident.signals += u64::from(signal);
        resident.waits += u64::from(wait);
        self.open_barrier(id);
    }

    fn open_barrier(&mut self, id: WaveId) {
        let (number, _) = self.dispatcher.locate(id);
        let (group, _) = self.group_of(id);
        let released = lanes_in(group.open_barrier()).map(u32::from);
        let steps = |index: &u32| group.resident(*index).is_some_and(|one| one.wave.flag(Flag::DebugEn));
        for index in released.filter(steps).collect::<Vec<_>>() {
            self.end_step(self.dispatcher.id(number, index));
        }
    }

    fn end_wave(&mut self, id: WaveId) {
        self.signals.push(Signal::Ended(id));
        if self.trace.is_on() {
            self.trace_end(id);
        }
        let (group, index) = self.group_of(id);
        group.waves[index] = None;
        if group.residents().next().is_some() {
            self.open_barrier(id);
        } else {
            self.launch_next(self.dispatcher.locate(id).0);
        }
    }

    /// The program's own `s_trap` retires. A breakpoint's is no part of the program.
    fn run_s_trap(&mut self, id: WaveId, trap_id: u8) {
        let resident = self.state.running(id, &self.dispatcher).resident;
        let pc = resident.wave.pc;
        if !self.breakpoints.is_planted_at(pc) {
            resident.retired += 1;
            self.state.tick += 1;
            if self.trace.is_on() {
                self.trace_instruction(id, pc);
            }
        }
        self.trap(id, trap_id, None);
    }

    fn fault(&mut self, id: WaveId, flag: Flag, stop: Stop) {
        let wave = &mut self.state.running(id, &self.dispatcher).resident.wave;
        wave.set_flag(flag, true);
        let stop = Stop { instruction: Some(wave.pc), ..stop };
        self.trap(id, 0, Some(stop));
    }

    fn bad_access(&self, id: WaveId, fault: &Fault) -> Stop {
        let &Fault { segment, direction, lanes, address: offset } = fault;
        let touch = Touch { segment, direction, lanes, offset };
        let global = segment == Segment::Global;
        let why = match self.memory().nearest(offset) {
            _ if segment == Segment::Lds => {
                ": give its dynamic LDS with --lds BYTES, or --lds 0 if it has none"
            }
            None if global => ", which is not mapped",
            Some(region)
                if global && region.range.contains(&offset) && !self.memory().allows(offset, 1, true) =>
            {
                " and is read-only"
            }
            _ => "",
        };
        let detail = touch.describe(id, &self.dispatcher, self.memory()) + why;
        Stop { detail, lanes, address: Some(touch.address(id)), ..Reason::MemoryViolation.into() }
    }

    fn bad_instruction(&mut self, id: WaveId) {
        let pc = self.state.running(id, &self.dispatcher).resident.wave.pc;
        let Some((bytes, text)) = self.disassemble(pc) else {
            let detail = format!("the wave jumped to {}, where there is no code", self.memory().describe(pc));
            let stop = Stop { detail, address: Some(Address::global(pc)), ..Reason::MemoryViolation.into() };
            return self.fault(id, Flag::MemViol, stop);
        };
        let bytes = bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ");
        let detail = match self.code.fetch(pc, &self.state.memory) {
            Some(_) => format!("the simulator cannot execute `{text}` (bytes {bytes})"),
            None => format!("bytes {bytes} (`{text}`) are no {} instruction", self.dispatcher.chip.name),
        };
        self.fault(id, Flag::IllegalInst, Stop { detail, ..Reason::IllegalInstruction.into() });
    }
}

/// Whether an instruction that ended this way has run. The machine decides for `s_trap`.
pub fn has_retired(outcome: &Outcome) -> bool {
    !matches!(outcome, Outcome::Trap(_) | Outcome::Fault(_) | Outcome::Unsupported)
}

/// The inner loop. Runs until the bus's tick is `end`, or an instruction gives another outcome than `Next`.
pub fn run(code: &mut Code, wave: &mut Wave, bus: &mut Bus, end: Tick) -> Outcome {
    while bus.tick < end {
        let Some(page) = code.page(wave.pc, bus.memory) else { return Outcome::Unsupported };
        let start = wave.pc - wave.pc % PAGE as u64;
        let index = |wave: &Wave| index_in_page(start, wave.pc);
        while let Some(Some(instruction)) = page.get(index(wave)) {
            let budget = end - bus.tick;
            // A wave that is about to stop goes one by one, and would make a block at each instruction.
            let block = match instruction.block.get() {
                None if budget < Block::MOST_INSTRUCTIONS as u64 => None,
                _ => Some(instruction.block.get_or_init(|| block_at(page, index(wave)))),
            };
            let (went_on, outcome) = match block.filter(|block| block.suits(wave, budget)) {
                Some(block) => block.run(wave, bus),
                None => match instruction.op.execute(wave, bus) {
                    Outcome::Next => (1, Outcome::Next),
                    outcome => (0, outcome),
                },
            };
            bus.tick += went_on;
            if !matches!(outcome, Outcome::Next) {
                bus.tick += u64::from(has_retired(&outcome));
                return outcome;
            }
            if bus.tick == end {
                break;
            }
        }
    }
    Outcome::Next
}
