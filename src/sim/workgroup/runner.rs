//! Runs the waves of one workgroup, and does what their instructions leave to the hardware around them: barriers,
//! messages, traps and faults.

use super::event::{DeviceEvent, Trapped, page_fault_address};
use super::gaps;
use super::group::{Resident, Workgroup};
use super::inquiry::Inquiry;
use super::observe::{Observers, StopPolicy};
use super::turn::Turn;
use super::write_filter::WriteFilter;
use crate::amdgpu::chip::Flag;
use crate::model::{Address, Reason, Scalar, Stop, WaveId, canonical, lanes_in};
use crate::sim::bus::{AccessSummary, Gpuvm, who};
use crate::sim::code::Code;
use crate::sim::dispatch::Queue;
use crate::sim::exec::{Fault, Outcome, Segment};
use crate::sim::memory::Saved;
use crate::sim::wave::slot;
use crate::target::Tick;

/// So many instructions of a trap handler run at once and take no ticks. A longer one goes on in the wave's turns.
const HANDLER_BUDGET: u64 = 1 << 12;

const MSG_INTERRUPT: u16 = 1;
/// From gfx11 on.
const MSG_DEALLOC_VGPRS: u16 = 3;
/// Up to gfx10. The answer comes in EXEC_LO.
const MSG_GET_DOORBELL: u16 = 10;
/// In `Spec::debug_ttmp`.
const DEBUGGER_ATTACHED: u32 = 1 << 23;

/// All that a workgroup's waves can depend on or change. With `Gpuvm::Overlaid`, it shares nothing that it changes,
/// so several can run at once.
pub struct Runner<'a> {
    pub group: &'a mut Workgroup,
    pub queue: Queue,
    pub gpuvm: Gpuvm<'a>,
    pub code: &'a mut Code,
    pub tick: Tick,
    pub observers: Observers<'a>,
    pub events: Vec<DeviceEvent>,
    /// Whether an instruction has asked the time.
    pub clock_read: bool,
}

impl<'a> Runner<'a> {
    pub fn new(
        group: &'a mut Workgroup,
        queue: Queue,
        gpuvm: Gpuvm<'a>,
        code: &'a mut Code,
        tick: Tick,
    ) -> Self {
        let (observers, events) = Default::default();
        Self { group, queue, gpuvm, code, tick, observers, events, clock_read: false }
    }

    /// Goes on with the workgroup's turn until that is over, or something has happened. No slice starts at `pause`
    /// or later, and none runs past `end`. After each, `log` gets its wave and the time.
    pub fn run_turn(&mut self, turn: &mut Turn, pause: Tick, end: Tick, log: &mut impl FnMut(WaveId, Tick)) {
        let waves = self.group.waves.len() as u32;
        while self.tick < pause && self.events.is_empty() && !self.observers.have_news() {
            let Some(index) = turn.next(waves, |index| self.group.can_run(index)) else { break };
            let cost = self.run_slice(index, end.min(self.tick + turn.allowance(index)));
            if cost > 0 {
                turn.index = index;
                turn.charge(index, cost);
                log(self.group.wave_id(index), self.tick);
            }
        }
    }

    /// Runs a wave until `end`, or until an instruction needs more than the wave. Returns what that takes off its
    /// allowance, which is all of it if the wave would rather let others run.
    pub fn run_slice(&mut self, index: u32, end: Tick) -> u64 {
        if let Some((checker, _)) = &self.observers.checker {
            self.group.begin_checks(checker);
        }
        let mut cost = self.run_filtered_slice(index, end, None);
        while self.observers.question.is_some()
            && let Some((_, record)) = self.observers.checker.as_mut().filter(|(_, record)| !record.is_fork())
            && let Some(question) = self.observers.question.take()
        {
            let mut inquiry =
                Inquiry { group: self.group, memory: self.gpuvm.memory(), code: self.code, now: self.tick };
            inquiry.answer(question, &mut record.answers);
            self.code.arm_breakpoints(self.observers.policy == StopPolicy::Live);
            cost = cost.saturating_add(self.run_filtered_slice(index, end, None));
        }
        cost
    }

    /// With a filter, which stands in for the observers, it also ends before an instruction that the filter catches.
    #[inline]
    pub fn run_filtered_slice(&mut self, index: u32, end: Tick, filter: Option<&mut WriteFilter>) -> u64 {
        if self.group.gaps.is_empty() {
            self.slice(index, end, filter)
        } else {
            self.step_among_gaps(index, filter)
        }
    }

    /// Runs one instruction, unless it would use what the snapshot lacks.
    #[cold]
    fn step_among_gaps(&mut self, index: u32, filter: Option<&mut WriteFilter>) -> u64 {
        let (id, start) = (self.group.wave_id(index), self.tick);
        let wave = &self.group.resident(index).expect("only resident waves run").wave;
        let flow =
            self.code.flow(wave.pc, wave, self.gpuvm.memory()).filter(|_| !self.code.traps_at(wave.pc));
        if let Some((place, lanes)) =
            flow.as_ref().and_then(|flow| self.group.gaps.first_used(index, flow, wave))
        {
            let detail = format!("{} {place}, which the file lacks", who(lanes, "use"));
            let (instruction, address) = (Some(wave.pc), place.address(id));
            let stop = Stop { detail, instruction, lanes, address, ..Reason::Unavailable.into() };
            self.events.push(DeviceEvent::Held(id, Box::new(stop)));
            return 0;
        }
        let written = flow.map(|flow| gaps::writes(&flow, wave)).unwrap_or_default();
        let cost = self.slice(index, start + 1, filter);
        written
            .into_iter()
            .filter(|_| self.tick > start)
            .for_each(|place| self.group.gaps.close(index, place));
        if self.group.resident(index).is_none() {
            self.group.gaps.forget(index);
        }
        cost
    }

    #[inline(always)]
    fn slice(&mut self, index: u32, end: Tick, filter: Option<&mut WriteFilter>) -> u64 {
        let (start, wave) = (self.tick, &self.resident(index).wave);
        let (pc, stepping) = (wave.pc, wave.flag(Flag::DebugEn) && !wave.flag(Flag::Priv));
        let end = if stepping || self.observers.trace.is_some() { start + 1 } else { end };
        let mut running = self.group.running(index, self.gpuvm.reborrow(), start);
        running.bus.doorbell = self.queue.doorbell;
        let outcome = if let Some(filter) = filter {
            filter.run(&mut running, self.code, end)
        } else if self.observers.look_first() {
            self.observers.run(&mut running, self.code, end, &mut self.events)
        } else {
            self.code.run(&mut running.resident.wave, &mut running.bus, end)
        };
        // The program's own `s_trap` retires. A breakpoint's is no part of the program.
        let own_trap = matches!(outcome, Outcome::Trap(_)) && !self.code.traps_at(running.resident.wave.pc);
        self.tick = running.bus.tick + u64::from(own_trap);
        running.resident.retired += self.tick - start;
        self.clock_read |= running.bus.clock_read.get();
        if let Some(trace) = self.observers.trace.as_mut().filter(|_| self.tick > start) {
            let slot = self.group.dispatch.hardware_slot(self.group.slot, index);
            let wave = &self.group.resident(index).expect("it has just run").wave;
            trace.retired(start, slot, pc, wave, self.gpuvm.memory());
        }
        let yielded = matches!(outcome, Outcome::Sleep);
        self.act_on(index, outcome);
        if stepping && self.tick > start {
            self.end_step(index);
        }
        if yielded { u64::MAX } else { self.tick - start }
    }

    #[inline]
    fn resident(&mut self, index: u32) -> &mut Resident {
        self.group.resident_mut(index).expect("only resident waves run")
    }

    #[inline]
    fn act_on(&mut self, index: u32, outcome: Outcome) {
        match outcome {
            Outcome::Barrier => self.meet(index, true, true),
            Outcome::BarrierWait => self.meet(index, false, true),
            Outcome::BarrierSignal { is_first } => {
                if is_first {
                    let first = self.group.residents().all(|(_, other)| other.signals == self.group.openings);
                    self.resident(index).wave.set_flag(Flag::Scc, first);
                }
                self.meet(index, true, false);
            }
            Outcome::Message(message) => self.send(index, message),
            Outcome::End | Outcome::EndSaved => self.end_wave(index),
            Outcome::Trap(id) => self.trap(index, id, None),
            Outcome::FloatException(_) => self.trap(index, 0, None),
            Outcome::Fault(fault) => self.fault(index, Flag::MemViol, self.bad_access(index, &fault)),
            Outcome::Unsupported => self.bad_instruction(index),
            Outcome::Next | Outcome::Sleep | Outcome::StateChanged | Outcome::Returned => {}
        }
    }

    #[inline]
    fn meet(&mut self, index: u32, signal: bool, wait: bool) {
        let resident = self.resident(index);
        resident.signals += u64::from(signal);
        resident.waits += u64::from(wait);
        self.open_barrier();
    }

    #[inline]
    fn open_barrier(&mut self) {
        for index in lanes_in(self.group.open_barrier()).map(u32::from) {
            if self.resident(index).wave.flag(Flag::DebugEn) {
                self.end_step(index);
            }
        }
    }

    pub fn end_wave(&mut self, index: u32) {
        if let Some(trace) = &mut self.observers.trace
            && let Some(slot) = self.group.dispatch.hardware_slot(self.group.slot, index)
        {
            trace.ended(self.tick, slot);
        }
        self.group.waves[index as usize] = None;
        self.open_barrier();
    }

    fn send(&mut self, index: u32, message: u16) {
        let (queue, id, doorbell) =
            (self.group.dispatch.queue, self.group.wave_id(index), self.queue.doorbell);
        let wave = &mut self.resident(index).wave;
        match message & 0xf {
            MSG_INTERRUPT => {
                let (m0, in_handler) = (wave.word(slot::M0), wave.flag(Flag::Priv));
                self.events.push(DeviceEvent::Interrupt { queue, wave: id, m0, in_handler });
            }
            MSG_DEALLOC_VGPRS => wave.set_flag(Flag::NoVgprs, true),
            MSG_GET_DOORBELL => wave.set_word(slot::EXEC, doorbell),
            _ => {}
        }
    }

    /// The trap of DEBUG_EN. A wave in a barrier takes it when that opens, and one that has ended never does.
    fn end_step(&mut self, index: u32) {
        let Some(resident @ Resident { wave, .. }) = self.group.resident(index) else { return };
        let has_trapped = wave.flag(Flag::Priv) || self.group.dispatch.abi.is_stopped(wave);
        if !self.group.in_barrier(resident) && !has_trapped {
            self.resident(index).wave.set_flag(Flag::TrapAfterInst, true);
            self.trap(index, 0, None);
        }
    }

    /// Does what the hardware and the driver's first-level handler do, and runs the queue's handler. `id` is 0
    /// unless the wave ran an `s_trap`. The source is `cwsr_trap_handler_gfx9.asm` and its like in Linux.
    #[cold]
    pub fn trap(&mut self, index: u32, id: u8, fault: Option<Stop>) {
        let (queue, wave_id, dispatch) = (self.queue, self.group.wave_id(index), self.group.dispatch.clone());
        let wave = &mut self.group.resident_mut(index).expect("only resident waves trap").wave;
        let pc = canonical(wave.pc);
        let ttmps = std::array::from_fn(|number| wave.scalar(Scalar::Ttmp(number as u8)));
        let planted = id != 0 && self.code.traps_at(pc);
        let trapped = Trapped { wave: wave_id, id, pc, fault, planted, ttmps };
        self.events.push(DeviceEvent::Trapped(Box::new(trapped)));
        let Some(handler) = queue.trap_handler.filter(|_| !wave.flag(Flag::Priv)) else {
            if id == 0 {
                wave.set_flag(Flag::Priv, false);
                wave.set_flag(Flag::Halt, true);
            } else {
                wave.pc += 4;
            }
            return;
        };
        wave.set_flag(Flag::Priv, true);
        wave.set_pair(slot::TTMP, pc | u64::from(id) << (32 + dispatch.spec.trap_id_shift));
        let halt_register = wave.chip().flag(Flag::Halt).expect("every chip can halt a wave").0;
        wave.set_word(slot::TTMP + 12, wave.hardware(halt_register));
        wave.set_pair(slot::TTMP + 14, handler.tma);
        if queue.debugged {
            let flags = slot::TTMP + dispatch.spec.debug_ttmp;
            wave.set_word(flags, wave.word(flags) | DEBUGGER_ATTACHED);
        }
        wave.set_trap_addresses(handler.tba, handler.tma);
        wave.pc = handler.tba;
        self.run_handler(index);
    }

    fn run_handler(&mut self, index: u32) {
        let mut tick = self.tick;
        loop {
            let mut running = self.group.running(index, self.gpuvm.reborrow(), tick);
            running.bus.doorbell = self.queue.doorbell;
            let outcome =
                self.code.run(&mut running.resident.wave, &mut running.bus, self.tick + HANDLER_BUDGET);
            tick = running.bus.tick;
            let goes_on = matches!(outcome, Outcome::Message(_) | Outcome::StateChanged | Outcome::Sleep);
            self.act_on(index, outcome);
            if !goes_on {
                return;
            }
        }
    }

    fn fault(&mut self, index: u32, flag: Flag, stop: Stop) {
        let wave = &mut self.resident(index).wave;
        wave.set_flag(flag, true);
        wave.set_flag(Flag::XnackError, page_fault_address(&stop).is_some());
        let stop = Stop { instruction: Some(wave.pc), ..stop };
        self.trap(index, 0, Some(stop));
    }

    #[cold]
    fn bad_access(&self, index: u32, fault: &Fault) -> Stop {
        let &Fault { segment, direction, lanes, address: offset } = fault;
        let (id, memory) = (self.group.wave_id(index), self.gpuvm.memory());
        let summary = AccessSummary { segment, direction, lanes, offset };
        let mut detail = summary.describe(id, &self.group.dispatch, memory);
        let is_absent = || {
            !memory.is_mapped(offset) && memory.saved == Saved::InPart || memory.why_absent(offset).is_some()
        };
        if memory.saved != Saved::No && segment == Segment::Global && is_absent() {
            let detail = format!("{} {}, which the file lacks", summary.subject(), summary.address(id));
            return Stop { detail, lanes, address: Some(summary.address(id)), ..Reason::Unavailable.into() };
        }
        if segment == Segment::Global {
            detail += &match (memory.nearest(offset), memory.why_absent(offset)) {
                (None, _) => ", which is not mapped".into(),
                (_, Some(why)) => format!("; that page is unavailable: {why}"),
                (Some(region), _) if region.range.contains(&offset) && memory.is_read_only(offset) => {
                    " and is read-only".into()
                }
                _ => String::new(),
            };
        } else if segment == Segment::Lds {
            detail += ": give its dynamic LDS with --lds BYTES, or --lds 0 if it has none";
        }
        Stop { detail, lanes, address: Some(summary.address(id)), ..Reason::MemoryViolation.into() }
    }

    #[cold]
    fn bad_instruction(&mut self, index: u32) {
        let wave = &self.group.resident(index).expect("only resident waves run").wave;
        let (pc, memory) = (wave.pc, self.gpuvm.memory());
        let Some((bytes, text)) = self.code.disassemble(pc, wave.lanes(), memory) else {
            let detail = format!("the wave jumped to {}, where there is no code", memory.describe(pc));
            let stop = Stop { detail, address: Some(Address::global(pc)), ..Reason::MemoryViolation.into() };
            return self.fault(index, Flag::MemViol, stop);
        };
        let bytes = bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ");
        let detail = match self.code.fetch(wave, memory) {
            Some(_) => format!("the simulator cannot execute `{text}` (bytes {bytes})"),
            None => format!("bytes {bytes} (`{text}`) are no {} instruction", wave.chip().name),
        };
        self.fault(index, Flag::IllegalInst, Stop { detail, ..Reason::IllegalInstruction.into() });
    }
}
