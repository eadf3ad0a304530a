//! The bare machine: resident waves, memory, and a scheduler to run them. It knows no debugger.
//!
//! A wave is held by setting its HALT, and stepped by setting its DEBUG_EN, as on hardware.

use std::rc::Rc;

use super::breakpoints::Breakpoints;
use super::check::Checker;
use super::code::{Code, is_code};
use super::dispatch::Dispatcher;
use super::exec::swizzle;
use super::launch::Launch;
use super::memory::Memory;
use super::observe::Attention;
use super::schedule::Scheduler;
use super::spec::SHADER_ENGINES;
use super::sqtt;
use super::state::State;
use super::trap::Trapped;
use super::wave::Wave;
use super::workgroup::Workgroup;
use crate::amdgpu::chip::Flag;
use crate::model::{Address, Error, Result, Space, Stop, Watch, WaveId, WaveInfo};
use crate::target::Tick;

pub struct Machine {
    pub dispatcher: Dispatcher,
    /// What has happened since their owner last took them.
    pub signals: Vec<Signal>,
    pub watches: Vec<Watch>,
    /// Whether new waves start with HALT set.
    pub launch_halted: bool,
    /// Called whenever the kernel ends, but not when a replay passes its end.
    pub on_end: Option<Box<OnEnd>>,
    pub state: State,
    pub code: Code,
    pub checker: Option<Checker>,
    pub trace: sqtt::Unit,
    scheduler: Scheduler,
    pub breakpoints: Breakpoints,
    /// Whether a checkpoint may hold other code than memory does.
    code_edited: bool,
}

pub type OnEnd = dyn FnMut(&Machine) -> Result<()>;

pub enum Signal {
    /// The trap handler has halted a wave.
    Trapped(Box<Trapped>),
    /// The wave's instruction accesses the memory of the watch with this index.
    #[cfg_attr(not(feature = "fake-driver"), allow(dead_code, reason = "the simulated drivers use it"))]
    Watched(WaveId, usize, Box<Stop>),
    /// A check or a scan kept the wave from running its next instruction.
    Held(WaveId, Box<Stop>),
    Ended(WaveId),
}

impl Machine {
    /// Loads the kernel. Its first waves are resident, and none has run.
    pub fn new(launch: Launch) -> Result<Self> {
        let (checks, lanes) = (launch.checks, launch.kernel.descriptor.lanes());
        let mut memory = Memory::default();
        let dispatcher = Dispatcher::new(launch, &mut memory)?;
        Ok(Self {
            signals: Vec::new(),
            watches: Vec::new(),
            launch_halted: false,
            on_end: None,
            state: State::new(memory, dispatcher.berths),
            code: Code::new(dispatcher.chip, dispatcher.spec, lanes),
            checker: checks.any().then(|| Checker::new(checks)),
            trace: sqtt::Unit::new(dispatcher.chip, SHADER_ENGINES),
            scheduler: Scheduler::default(),
            breakpoints: Breakpoints::default(),
            code_edited: false,
            dispatcher,
        })
    }

    pub fn memory(&self) -> &Memory {
        &self.state.memory
    }

    pub fn now(&self) -> Tick {
        self.state.tick
    }

    pub fn ended_groups(&self) -> u32 {
        self.state.launched - self.state.resident_groups()
    }

    pub fn has_ended(&self) -> bool {
        self.state.resident_groups() == 0
    }

    /// The resident waves, by rising id.
    pub fn waves(&self) -> impl Iterator<Item = WaveId> {
        let ids =
            move |group| (0..self.dispatcher.group_waves).map(move |index| self.dispatcher.id(group, index));
        self.state.groups(..).flat_map(ids).filter(|&wave| self.is_resident(wave))
    }

    pub fn is_resident(&self, wave: WaveId) -> bool {
        let (number, index) = self.dispatcher.locate(wave);
        self.state.is(number, |group| group.resident(index).is_some())
    }

    /// Whether the wave is resident, and neither halted nor in a barrier.
    pub fn can_run(&self, wave: WaveId) -> bool {
        let (number, index) = self.dispatcher.locate(wave);
        self.state.is(number, |group| group.can_run(index))
    }

    /// A resident wave's workgroup, and its index there.
    pub fn group(&mut self, wave: WaveId) -> Option<(&Rc<Workgroup>, u32)> {
        let (number, index) = self.dispatcher.locate(wave);
        let group = self.state.group(number, &self.dispatcher)?;
        group.resident(index).is_some().then_some((group, index))
    }

    pub fn wave(&mut self, wave: WaveId) -> Option<&Wave> {
        self.group(wave).and_then(|(group, index)| Some(&group.resident(index)?.wave))
    }

    pub fn wave_mut(&mut self, wave: WaveId) -> Option<&mut Wave> {
        let (number, index) = self.dispatcher.locate(wave);
        Some(&mut self.state.group_mut(number, &self.dispatcher)?.waves[index as usize].as_mut()?.wave)
    }

    pub fn info(&mut self, wave: WaveId) -> Option<WaveInfo> {
        let (group, index) = self.group(wave)?;
        let (berth, in_barrier) = (group.berth, group.in_barrier(group.resident(index)?));
        Some(WaveInfo {
            slot: self.dispatcher.slot(berth, index),
            in_barrier,
            ..self.dispatcher.wave_info(wave)
        })
    }

    /// The bytes and the text of the instruction at `pc`.
    pub fn disassemble(&self, pc: u64) -> Option<(Vec<u8>, String)> {
        self.code.disassemble(pc, self.memory())
    }

    /// Fills the prefix of `buffer` that can be read, and returns its length.
    pub fn read(&mut self, address: Address, buffer: &mut [u8]) -> usize {
        match address.space {
            Space::Global => self
                .trace
                .read(address.offset, buffer)
                .unwrap_or_else(|| self.state.memory.read(address.offset, buffer)),
            Space::Lds(wave) => {
                let (number, _) = self.dispatcher.locate(wave);
                let lds = self.state.group(number, &self.dispatcher).map_or(&[][..], |group| &group.lds);
                let lds = lds.get(address.offset as usize..).unwrap_or_default();
                let length = lds.len().min(buffer.len());
                buffer[..length].copy_from_slice(&lds[..length]);
                length
            }
            Space::Private(wave, lane) => {
                let addresses = self.private(wave, lane, address.offset, buffer.len());
                addresses
                    .into_iter()
                    .zip(buffer.chunks_mut(1))
                    .map(|(at, byte)| self.memory().read(at, byte))
                    .sum()
            }
        }
    }

    /// Writes all of the bytes or none.
    pub fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        self.check_writable(address, bytes.len())?;
        match address.space {
            Space::Global => {
                self.plant(true);
                self.code_edited |= is_code(address.offset, self.memory());
                self.write_global(address.offset, bytes);
            }
            Space::Lds(wave) => {
                let (number, _) = self.dispatcher.locate(wave);
                if let Some(group) = self.state.group_mut(number, &self.dispatcher) {
                    let start = address.offset as u32;
                    group.lds[start as usize..][..bytes.len()].copy_from_slice(bytes);
                    group.record.initialise(start..start + bytes.len() as u32);
                }
            }
            Space::Private(wave, lane) => {
                for (at, byte) in self.private(wave, lane, address.offset, bytes.len()).into_iter().zip(bytes)
                {
                    self.state.memory.write(at, &[*byte]);
                }
            }
        }
        Ok(())
    }

    pub fn check_writable(&mut self, address: Address, bytes: usize) -> Result<()> {
        let handler = self
            .memory()
            .nearest(address.offset)
            .is_some_and(|region| region.range.start == self.dispatcher.handler);
        if address.space == Space::Global && handler {
            return Err(Error::Refused("the trap handler cannot be changed".into()));
        }
        if self.read(address, &mut vec![0; bytes]) < bytes {
            return Err(Error::Refused(format!("the {bytes} bytes at {address} are not all mapped")));
        }
        Ok(())
    }

    pub fn write_global(&mut self, address: u64, bytes: &[u8]) {
        self.state.memory.write(address, bytes);
        if is_code(address, self.memory()) {
            self.code.invalidate(address..address + bytes.len() as u64);
        }
    }

    /// Where each of these bytes of a lane's scratch is in GPUVM, as far as the lane has them.
    fn private(&mut self, wave: WaveId, lane: u8, offset: u64, bytes: usize) -> Vec<u64> {
        let Some((group, index)) = self.group(wave) else { return Vec::new() };
        let (berth, lanes) = (group.berth, self.dispatcher.wave_info(wave).lanes);
        let base = self.dispatcher.scratch_base(berth, index);
        let end = if lane < lanes { self.dispatcher.private_bytes.into() } else { 0 };
        (offset..end).take(bytes).map(|offset| base + swizzle(offset, lane, lanes)).collect()
    }

    pub fn checkpoint(&mut self) -> State {
        self.plant(false);
        self.state.clone()
    }

    pub fn restore(&mut self, checkpoint: &State) {
        self.plant(false);
        self.state = checkpoint.clone();
        if self.code_edited {
            self.code.clear();
        }
    }

    /// The wave whose turn it is, and how far it may go. `only` is sorted.
    pub fn next(&mut self, only: Option<&[WaveId]>) -> Option<(WaveId, u64)> {
        self.scheduler.next(&self.state, &self.dispatcher, only)
    }

    /// Runs waves in their turns for about `budget` instructions. Returns early when there are `signals` other than
    /// `Ended`, or when no wave can run.
    #[cfg(any(test, feature = "fake-driver"))]
    pub fn run(&mut self, budget: u64) -> Result<()> {
        let end = self.now().saturating_add(budget);
        while let Some((wave, allowance)) = self.next(None).filter(|_| self.now() < end) {
            let seen = self.signals.len();
            self.run_wave(wave, allowance.min(end - self.now()))?;
            if self.signals[seen..].iter().any(|signal| !matches!(signal, Signal::Ended(_))) {
                break;
            }
        }
        Ok(())
    }

    /// Runs a resident wave that is not in a barrier, even a halted one, for at most `budget` instructions.
    pub fn run_wave(&mut self, wave: WaveId, budget: u64) -> Result<()> {
        let start = self.now();
        let yielded = self.advance(wave, budget, Attention::Alert);
        self.scheduler
            .charge(self.dispatcher.locate(wave), if yielded { u64::MAX } else { self.now() - start });
        match self.on_end.take_if(|_| self.state.resident_groups() == 0) {
            Some(mut on_end) => {
                let outcome = on_end(self);
                self.on_end = Some(on_end);
                outcome
            }
            None => Ok(()),
        }
    }

    pub fn launch_next(&mut self, ended: u32) {
        let Some(number) = self.state.replace_group(ended, &self.dispatcher) else { return };
        if self.trace.is_on() {
            self.trace_launch(number);
        }
        if self.launch_halted
            && let Some(group) = self.state.group_mut(number, &self.dispatcher)
        {
            group.waves.iter_mut().flatten().for_each(|resident| resident.wave.set_flag(Flag::Halt, true));
        }
    }
}
