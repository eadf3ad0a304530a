//! The process's waves, as they were when its queues were last suspended.
//!
//! Edits stay in our copy until the queues resume, so that merely looking writes nothing to the process.

use std::collections::{BTreeMap, BTreeSet};

use super::events::as_system;
use crate::amdgpu::chip::Flag;
use crate::amdgpu::cwsr::{self, Layout, SavedQueue, SavedWave};
use crate::amdgpu::isa;
use crate::amdgpu::object::PRELOAD_HEADER_BYTES;
use crate::amdgpu::process::{ProcessMemory, read_dispatch};
use crate::amdgpu::trap::{self, Abi};
use crate::model::{Dispatch, Error, Event, Reason, Result, Scalar, Stop, WaveId, WaveInfo};
use crate::os::Errno;
use crate::os::failed;
use crate::os::kfd::{self, DebugTrap, DeviceEntry, QueueEntry};
use crate::os::memory::Memory;
use crate::target::{Plan, Run};

/// Above each `WaveId` in the TTMPs, so that junk is not taken for one.
const ID_TAG: u64 = u64::from_be_bytes(*b"wave\0\0\0\0");
const UNNUMBERED: WaveId = WaveId(0);
const ID_LIMIT: u32 = 1 << 24;
pub const WAVE_EXCEPTIONS: u64 = kfd::WAVE_ABORT
    | kfd::WAVE_TRAP
    | kfd::WAVE_MATH_ERROR
    | kfd::WAVE_ILLEGAL_INSTRUCTION
    | kfd::WAVE_MEMORY_VIOLATION
    | kfd::WAVE_APERTURE_VIOLATION;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Motion {
    Held,
    Running,
    Stepping { from: u64, from_barrier: bool },
}

pub struct Wave {
    pub saved: SavedWave,
    pub info: WaveInfo,
    pub queue: QueueEntry,
    /// Where it is parked if we stop it.
    park_at: Option<u64>,
    motion: Motion,
    /// The trap handler had stopped it before we came, and the runtime knows.
    found_stopped: bool,
}

impl Wave {
    /// Takes from its earlier self what the save area does not tell.
    fn remember(&mut self, known: &Self) {
        (self.motion, self.found_stopped) = (known.motion, known.found_stopped);
        (self.info.id, self.info.dispatch) = (known.info.id, known.info.dispatch);
        self.info.stop = known.info.stop.clone();
    }
}

pub struct Waves {
    pub all: BTreeMap<WaveId, Wave>,
    /// By queue and packet.
    pub dispatches: BTreeMap<(u32, u64), Dispatch>,
    pub layout: Layout,
    pub abi: Abi,
    /// The GPUs that we debug, which are all of one kind.
    pub devices: Vec<DeviceEntry>,
    /// Whether waves trap on watchpoints. `None` until we have a say in that.
    pub watching: Option<bool>,
    /// The waves to be found next were launched before anyone asked for their TTMPs to be set up.
    pub junk_ttmps: bool,
    /// What has happened and is yet to be reported.
    pub events: Vec<Event>,
    /// The queues that we hold suspended. `None` while they run, or `all` is otherwise out of date.
    suspended: Option<Vec<u32>>,
    all_run: bool,
    /// Whether new waves launch halted, and whether any may have that we have not seen.
    launch_halted: bool,
    unseen_halted: bool,
    /// The waves to be found next were there before us.
    first_look: bool,
    last_wave: u32,
    last_dispatch: u64,
}

impl Waves {
    pub fn new(layout: Layout, devices: Vec<DeviceEntry>) -> Result<Self> {
        Ok(Self {
            all: BTreeMap::new(),
            dispatches: BTreeMap::new(),
            layout,
            abi: Abi::new(layout.chip)?,
            devices,
            watching: None,
            junk_ttmps: false,
            events: Vec::new(),
            suspended: None,
            all_run: false,
            launch_halted: false,
            unseen_halted: false,
            first_look: true,
            last_wave: 0,
            last_dispatch: 0,
        })
    }

    /// The runtime has gone, and KFD has undone our settings.
    pub fn forget(&mut self) {
        self.replace(BTreeMap::new());
        (self.suspended, self.watching) = (None, None);
        (self.launch_halted, self.first_look) = (false, false);
    }

    pub fn device(&self, gpu_id: u32) -> Option<&DeviceEntry> {
        self.devices.iter().find(|device| device.gpu_id == gpu_id)
    }

    pub fn are_suspended(&self) -> bool {
        self.suspended.is_some()
    }

    /// A wave whose place in the save area is known.
    pub fn resting(&self, wave: WaveId) -> Option<&Wave> {
        self.all.get(&wave).filter(|_| self.are_suspended())
    }

    /// Whether each wave that may move waits at a barrier, so for one that may not.
    pub fn are_stalled(&self) -> bool {
        let mut moving = self.all.values().filter(|wave| wave.motion != Motion::Held).peekable();
        !self.all_run && moving.peek().is_some() && moving.all(|wave| wave.info.in_barrier)
    }

    /// Decides who moves at the next `resume`.
    pub fn plan(&mut self, plan: &Plan) {
        self.all_run = plan.run == Run::All;
        for (id, wave) in &mut self.all {
            wave.motion = match &plan.run {
                _ if plan.step == Some(*id) => {
                    let from = self.abi.pc(&wave.saved).unwrap_or_default();
                    Motion::Stepping { from, from_barrier: wave.info.in_barrier }
                }
                Run::Only(waves) if !waves.contains(id) => Motion::Held,
                _ => Motion::Running,
            };
            if wave.motion != Motion::Held {
                (wave.info.stop, wave.found_stopped) = (None, false);
            }
        }
    }

    /// Suspends the queues and reads their waves, unless that is done. Can be tried again after an error.
    pub fn suspend(&mut self, trap: &DebugTrap, memory: &mut Memory) -> Result<()> {
        if self.are_suspended() {
            return Ok(());
        }
        let mut queues = self.queues(trap)?;
        let mut ids: Vec<u32> = queues.iter().map(|queue| queue.queue_id).collect();
        if !ids.is_empty() {
            trap.suspend(&mut ids, WAVE_EXCEPTIONS).map_err(failed("suspend the queues"))?;
            check_marks(&ids)?;
        }
        // One that is marked invalid is being destroyed.
        queues.retain(|queue| !ids.contains(&(queue.queue_id | kfd::QUEUE_INVALID)));
        let described: Vec<_> =
            queues.iter().filter_map(|queue| Some(self.device(queue.gpu_id)?.queue(queue))).collect();
        memory.in_one_call = !self.first_look && !self.all_run;
        let saved = cwsr::read_queues(self.layout, memory, &described).map_err(as_system)?;
        self.merge(memory, queues.iter().copied().zip(saved))?;
        self.suspended = Some(queues.iter().map(|queue| queue.queue_id).collect());
        (self.first_look, self.junk_ttmps) = (false, false);
        Ok(())
    }

    fn queues(&self, trap: &DebugTrap) -> Result<Vec<QueueEntry>> {
        let mut queues = trap.queues().map_err(failed("list the queues"))?;
        queues.retain(|queue| queue.queue_type == kfd::QUEUE_TYPE_AQL && self.device(queue.gpu_id).is_some());
        Ok(queues)
    }

    /// Takes in what was saved, where the waves are in a new order. An error leaves `all` as it was.
    fn merge(
        &mut self,
        memory: &mut Memory,
        queues: impl Iterator<Item = (QueueEntry, SavedQueue)>,
    ) -> Result<()> {
        let (mut waves, mut seen) = (Vec::new(), BTreeSet::new());
        for (queue, mut saved_queue) in queues {
            for mut saved in std::mem::take(&mut saved_queue.waves) {
                if self.junk_ttmps {
                    self.abi.discard_origin(&mut saved);
                }
                let id = self.abi.wave_id(&saved).and_then(|id| u32::try_from(id ^ ID_TAG).ok()).map(WaveId);
                let mut wave = Wave {
                    info: saved.info(UNNUMBERED, &self.abi),
                    saved,
                    queue,
                    park_at: saved_queue.debugger_memory,
                    motion: if self.all_run { Motion::Running } else { Motion::Held },
                    found_stopped: false,
                };
                match id.filter(|id| seen.insert(*id)).and_then(|id| self.all.get(&id)) {
                    Some(known) => wave.remember(known),
                    None => self.meet(&mut wave, &saved_queue, memory)?,
                }
                waves.push(wave);
            }
        }
        if self.layout.chip.flag(Flag::InBarrier).is_none() {
            self.infer_barriers(&mut waves, memory)?;
        }
        waves.sort_by_key(|wave| {
            (wave.info.dispatch, wave.info.workgroup.map(|[x, y, z]| [z, y, x]), wave.info.index)
        });
        let mut events = Vec::new();
        for wave in &mut waves {
            if wave.info.id == UNNUMBERED {
                self.last_wave += 1;
                wave.info.id = WaveId(self.last_wave);
            } else if wave.motion == Motion::Held {
                continue;
            }
            events.extend(self.take_stop(wave, memory)?);
        }
        if self.last_wave >= ID_LIMIT {
            return Err(Error::Gone("the wave numbers have run out: attach again".into()));
        }
        self.events.extend(events);
        self.replace(waves.into_iter().map(|wave| (wave.info.id, wave)).collect());
        Ok(())
    }

    /// Where STATUS has no IN_BARRIER: a wave that is free to move, yet stands just past a wait, still waits.
    fn infer_barriers(&self, waves: &mut [Wave], memory: &mut Memory) -> Result<()> {
        let (mut free, mut words) = (Vec::new(), Vec::new());
        for wave in waves {
            if !self.abi.is_stopped(&wave.saved) {
                let pc = self.abi.pc(&wave.saved).unwrap_or_default();
                words.push(pc.saturating_sub(4)..pc);
                free.push(wave);
            } else if wave.motion == Motion::Held {
                wave.info.in_barrier = self.all.get(&wave.info.id).is_some_and(|known| known.info.in_barrier);
            }
        }
        for (wave, word) in free.into_iter().zip(memory.gather(&words)?) {
            let inst = isa::decode(self.layout.chip, wave.info.lanes, &word);
            wave.info.in_barrier = inst.is_some_and(|inst| inst.opcode.mnemonic == "s_barrier_wait");
        }
        Ok(())
    }

    fn replace(&mut self, waves: BTreeMap<WaveId, Wave>) {
        let old = std::mem::replace(&mut self.all, waves);
        for (id, wave) in old.into_iter().filter(|(id, _)| !self.all.contains_key(id)) {
            if wave.motion != Motion::Held && !(self.all_run && wave.motion == Motion::Running) {
                self.events.push(Event::Ended(id));
            }
        }
        let live: BTreeSet<_> = self.all.values().filter_map(|wave| wave.info.dispatch).collect();
        self.dispatches.retain(|_, dispatch| live.contains(&dispatch.id));
    }

    /// Finds the dispatch of a wave that we have not seen before, and undoes a halt at its launch.
    fn meet(&mut self, wave: &mut Wave, queue: &SavedQueue, memory: &mut Memory) -> Result<()> {
        let mut entry = None;
        if let Some((number, address)) =
            self.abi.origin(&wave.saved).and_then(|origin| queue.packet(origin.packet))
        {
            let key = (wave.queue.queue_id, number);
            if !self.dispatches.contains_key(&key) {
                self.dispatches.insert(key, read_dispatch(memory, self.last_dispatch + 1, address)?);
                self.last_dispatch += 1;
            }
            (wave.info.dispatch, entry) = (Some(self.dispatches[&key].id), self.dispatches[&key].entry);
        }
        let stopped = self.abi.is_stopped(&wave.saved);
        wave.found_stopped = stopped && self.first_look;
        let pc = self.abi.pc(&wave.saved);
        let at_entry = entry
            .is_none_or(|entry| pc == Some(entry) || pc == Some(entry.wrapping_add(PRELOAD_HEADER_BYTES)));
        if !self.first_look && !stopped && at_entry {
            wave.saved.set_flag(Flag::Halt, false);
        }
        Ok(())
    }

    /// Holds a wave that has stopped for a reason. Any other goes on at the next `resume`.
    fn take_stop(&self, wave: &mut Wave, memory: &mut Memory) -> Result<Option<Event>> {
        let trapped = self.abi.is_stopped(&wave.saved);
        let cause = if trapped { self.abi.accept(&mut wave.saved) } else { None };
        let stop = match (cause, wave.motion) {
            (Some(stop), _) if stop.reason != Reason::Step => stop,
            (cause, Motion::Stepping { from, from_barrier }) => {
                // A context save can swallow the trap of a step. So where no bit records that trap, the kernel's
                // handler takes every save of a stepping wave for it, whether or not the instruction has run.
                let moved = cause.is_some() || from_barrier || self.abi.pc(&wave.saved) != Some(from);
                if wave.info.in_barrier || !(moved || trapped && self.may_branch(wave, from, memory)?) {
                    return Ok(None);
                }
                Stop::from(Reason::Step)
            }
            _ => return Ok(None),
        };
        (wave.motion, wave.info.stop) = (Motion::Held, Some(stop.clone()));
        Ok(Some(Event::Stopped(wave.info.id, stop)))
    }

    /// Whether the instruction at `pc` can leave the PC where it is.
    fn may_branch(&self, wave: &Wave, pc: u64, memory: &mut Memory) -> Result<bool> {
        let bytes = memory.read(pc..pc.saturating_add(isa::MAX_BYTES as u64))?;
        let Some(inst) = isa::decode(self.layout.chip, wave.info.lanes, &bytes) else { return Ok(true) };
        let indirect = matches!(inst.opcode.operation, "s_setpc_b64" | "s_swappc_b64");
        let target =
            inst.operand(isa::Role::Src0).filter(|_| indirect).and_then(|source| match source.place {
                isa::Place::Sgpr(low) => {
                    let half = |number| wave.saved.scalar(Scalar::Sgpr(number), &self.abi);
                    Some(half(low)? | half(low + 1)? << 32)
                }
                _ => Some(pc),
            });
        Ok(target.or(inst.branch_target(pc)) == Some(pc))
    }

    /// Keeps every wave at rest, those of queues that the process has yet to make included.
    pub fn hold(&mut self, trap: &DebugTrap) -> Result<()> {
        self.plan(&Plan { step: None, run: Run::Only(Vec::new()) });
        self.set_launch_halted(trap, true)
    }

    fn set_launch_halted(&mut self, trap: &DebugTrap, halted: bool) -> Result<()> {
        if self.launch_halted != halted {
            match trap.launch_halted(halted) {
                Ok(()) => (self.launch_halted, self.unseen_halted) = (halted, true),
                // The runtime is not up, so nothing launches.
                Err(Errno::EPERM) => {}
                Err(errno) => return Err(failed("set how waves launch")(errno)),
            }
        }
        Ok(())
    }

    /// Lets new waves run, and finds those that launched halted on queues made since we suspended.
    fn open_launches(&mut self, trap: &DebugTrap, memory: &mut Memory) -> Result<()> {
        self.set_launch_halted(trap, false)?;
        if let Some(held) = self.suspended.as_ref().filter(|_| self.unseen_halted) {
            if self.queues(trap)?.iter().any(|queue| !held.contains(&queue.queue_id)) {
                self.store(memory)?;
                self.suspended = None;
                self.suspend(trap, memory)?;
            }
            self.unseen_halted = false;
        }
        Ok(())
    }

    /// Carries out the plan, unless the queues run already.
    pub fn resume(&mut self, trap: &DebugTrap, memory: &mut Memory) -> Result<()> {
        if self.all_run {
            self.open_launches(trap, memory)?;
        }
        if !self.are_suspended() {
            return Ok(());
        }
        self.store(memory)?;
        let mut ids = self.suspended.take().unwrap_or_default();
        if !ids.is_empty() {
            trap.resume(&mut ids).map_err(failed("resume the queues"))?;
        }
        check_marks(&ids)
    }

    /// Puts each wave in the state that its motion asks for, and writes those that changed.
    fn store(&mut self, memory: &Memory) -> Result<()> {
        let mut parking = BTreeSet::new();
        for (id, wave) in &mut self.all {
            let saved = &mut wave.saved;
            self.abi.set_wave_id(saved, ID_TAG | u64::from(id.0));
            match wave.motion {
                Motion::Running => self.abi.run(saved),
                Motion::Stepping { .. } => self.abi.step(saved),
                Motion::Held if self.abi.is_stopped(saved) => {}
                Motion::Held if self.abi.parks() => {
                    let park_at = wave.park_at.ok_or_else(|| {
                        Error::System("the runtime left no room to park waves in: update ROCm".into())
                    })?;
                    parking.insert(park_at);
                    self.abi.stop(saved, park_at);
                }
                Motion::Held => self.abi.stop(saved, 0),
            }
            if let Some(on) = self.watching {
                self.abi.exceptions.enable_watches(saved, on);
            }
        }
        let guard = self.abi.s_trap(trap::ASSERT).to_le_bytes();
        self.write_back(memory, parking.into_iter().map(|address| (address, &guard[..])).collect())
    }

    fn write_back(&mut self, memory: &Memory, others: Vec<(u64, &[u8])>) -> Result<()> {
        let changes = self.all.values().filter_map(|wave| wave.saved.changes());
        memory.scatter(&changes.chain(others).collect::<Vec<_>>())?;
        self.all.values_mut().for_each(|wave| wave.saved.mark_written());
        Ok(())
    }

    /// Leaves the waves as they would be had we never come, for KFD to resume. One that has faulted stays
    /// stopped, and the runtime hears of it now. Can be tried again after an error.
    pub fn release(&mut self, trap: &DebugTrap, memory: &mut Memory) -> Result<()> {
        self.suspend(trap, memory)?;
        self.plan(&Plan { step: None, run: Run::Only(Vec::new()) });
        self.open_launches(trap, memory)?;
        let mut faults = BTreeMap::new();
        for (id, wave) in &mut self.all {
            if self.abi.wave_id(&wave.saved) == Some(ID_TAG | u64::from(id.0)) {
                self.abi.set_wave_id(&mut wave.saved, 0);
            }
            match wave.info.stop.as_ref().map_or(0, |stop| exceptions_of(stop.reason)) {
                _ if wave.found_stopped => {}
                0 => self.abi.run(&mut wave.saved),
                exceptions => {
                    *faults.entry((wave.queue.gpu_id, wave.queue.queue_id)).or_default() |= exceptions
                }
            }
            if self.watching.is_some() {
                self.abi.exceptions.enable_watches(&mut wave.saved, false);
            }
        }
        self.write_back(memory, Vec::new())?;
        faults.into_iter().try_for_each(|((gpu_id, queue_id), exceptions)| {
            trap.send_to_runtime(exceptions, gpu_id, queue_id)
                .map_err(failed("pass a fault on to the runtime"))
        })
    }
}

/// What the runtime would have been told of a stop.
fn exceptions_of(reason: Reason) -> u64 {
    match reason {
        Reason::Assert => kfd::WAVE_ABORT,
        Reason::FloatException => kfd::WAVE_MATH_ERROR,
        Reason::IllegalInstruction => kfd::WAVE_ILLEGAL_INSTRUCTION,
        Reason::MemoryViolation => kfd::WAVE_MEMORY_VIOLATION | kfd::DEVICE_MEMORY_VIOLATION,
        _ => 0,
    }
}

fn check_marks(ids: &[u32]) -> Result<()> {
    if ids.iter().any(|id| id & kfd::QUEUE_ERROR != 0) {
        return Err(Error::Gone("the GPU has hung or was reset: see dmesg".into()));
    }
    Ok(())
}
