//! The process's waves, as they were when its queues were last suspended.
//!
//! Edits stay in our copy until the queues resume, so that merely looking writes nothing to the process.

use std::collections::{BTreeMap, BTreeSet};

use super::launches;
use super::link::Devices;
use super::wave::{Intent, Wave, debugger_code};
use crate::amdgpu::chip::Flag;
use crate::amdgpu::cwsr::{self, Layout, SavedQueue};
use crate::amdgpu::process::{ProcessMemory, decode, read_dispatch};
use crate::amdgpu::trap::Abi;
use crate::model::{Dispatch, Error, Event, Reason, Result, Scalar, WaveId};
use crate::os::kfd::{self, DebugTrap, QueueEntry};
use crate::os::memory::Memory;
use crate::os::{Errno, failed};
use crate::target::{Plan, Run};

/// Above each `WaveId` in the TTMPs, so that junk is not taken for one.
const ID_TAG: u64 = u64::from_be_bytes(*b"wave\0\0\0\0");
const UNNUMBERED: WaveId = WaveId(0);
const ID_LIMIT: u32 = 1 << 24;

pub struct Waves {
    pub all: BTreeMap<WaveId, Wave>,
    /// By queue and packet.
    pub dispatches: BTreeMap<(u32, u64), Dispatch>,
    pub layout: Layout,
    pub abi: Abi,
    pub devices: Devices,
    /// Whether waves trap on watchpoints. `None` until we have a say in that.
    pub watching: Option<bool>,
    /// The waves to be found next were launched before anyone asked for their TTMPs to be set up.
    pub junk_ttmps: bool,
    /// What has happened and is yet to be reported.
    pub events: Vec<Event>,
    /// The GPUs whose page fault the runtime has not been told of.
    pub page_faults: BTreeSet<u32>,
    /// The addresses of the breakpoints that are planted while the plan runs.
    pub breakpoints: BTreeSet<u64>,
    /// The queues that we hold suspended. `None` while they run, or `all` is otherwise out of date.
    suspended: Option<Vec<QueueEntry>>,
    pub all_run: bool,
    /// Whether new waves launch halted, and whether any may have that we have not seen.
    launch_halted: bool,
    unseen_halted: bool,
    /// The waves to be found next were there before us.
    pub first_look: bool,
    last_wave: u32,
    last_dispatch: u64,
}

impl Waves {
    pub fn new(devices: Devices) -> Result<Self> {
        let layout = Layout::of(devices.debugged[0].chip()?)?;
        Ok(Self {
            all: BTreeMap::new(),
            dispatches: BTreeMap::new(),
            layout,
            abi: Abi::new(layout.chip)?,
            devices,
            watching: None,
            junk_ttmps: false,
            events: Vec::new(),
            page_faults: BTreeSet::new(),
            breakpoints: BTreeSet::new(),
            suspended: None,
            all_run: false,
            launch_halted: false,
            unseen_halted: false,
            first_look: true,
            last_wave: 0,
            last_dispatch: 0,
        })
    }

    /// Debugs another kind of GPU. No wave has been seen yet.
    pub fn switch_to(&mut self, devices: Devices) -> Result<()> {
        self.layout = Layout::of(devices.debugged[0].chip()?)?;
        (self.abi, self.devices) = (self.abi.on(self.layout.chip)?, devices);
        Ok(())
    }

    /// The runtime has gone, and KFD has undone our settings.
    pub fn forget(&mut self) {
        self.replace(BTreeMap::new());
        (self.suspended, self.watching) = (None, None);
        (self.launch_halted, self.first_look) = (false, false);
    }

    /// A wave whose place in the save area is known.
    pub fn resting(&self, wave: WaveId) -> Option<&Wave> {
        self.all.get(&wave).filter(|_| self.suspended.is_some())
    }

    /// Whether each wave that may move waits at a barrier for one that may not.
    pub fn are_stalled(&self) -> bool {
        let group = |wave: &Wave| (wave.info.dispatch, wave.info.workgroup);
        let (held, moving): (Vec<_>, Vec<_>) =
            self.all.values().partition(|wave| wave.intent == Intent::Hold);
        let blocked: BTreeSet<_> = held.into_iter().map(group).collect();
        let waits = |wave: &&Wave| wave.info.in_barrier && blocked.contains(&group(wave));
        !self.all_run && !moving.is_empty() && moving.iter().all(waits)
    }

    /// Decides who moves at the next `resume`. A wave that has faulted never does.
    pub fn plan(&mut self, plan: &Plan) {
        self.all_run = plan.run == Run::All;
        for (id, wave) in &mut self.all {
            wave.intent = match &plan.run {
                _ if wave.has_faulted() => Intent::Hold,
                _ if plan.step == Some(*id) => Intent::Step {
                    from: wave.saved_pc(&self.abi),
                    past_barrier: wave.info.in_barrier && !wave.on_barrier,
                },
                Run::Only(waves) if !waves.contains(id) => Intent::Hold,
                _ => Intent::Run,
            };
            if wave.intent != Intent::Hold {
                (wave.info.stop, wave.runtime_knows) = (None, false);
            }
        }
    }

    /// Steps a wave over a release of its VGPRs without running it, since the next save would end the wave.
    /// False if it stands on any other instruction.
    pub fn step_over_vgpr_release(&mut self, id: WaveId, memory: &mut Memory) -> Result<bool> {
        let Some((release, wave)) = self.abi.vgpr_release().zip(self.all.get_mut(&id)) else {
            return Ok(false);
        };
        let pc = wave.saved_pc(&self.abi);
        if decode(&memory.read(pc..pc.saturating_add(4))?) != Some(release) {
            return Ok(false);
        }
        wave.set_scalar(Scalar::Pc, pc + 4, &self.abi);
        self.events.push(Event::Stopped(id, wave.info.stop.insert(Reason::Step.into()).clone()));
        Ok(true)
    }

    /// Suspends the queues and reads their waves, unless that is done. Can be tried again after an error.
    pub fn suspend(&mut self, trap: &DebugTrap, memory: &mut Memory) -> Result<()> {
        if self.suspended.is_some() {
            return Ok(());
        }
        let (mut queues, _) = self.queues(trap)?;
        trap.suspend(&mut queues, kfd::WAVE_EXCEPTIONS)?;
        let describe = |queue: &QueueEntry| Some(self.devices.debugged(queue.gpu_id)?.queue(queue));
        let described: Vec<_> = queues.iter().filter_map(describe).collect();
        memory.in_one_call = !self.first_look && !self.all_run;
        let saved = cwsr::read_queues(self.layout, memory, &described).map_err(kfd::unexpected)?;
        self.merge(memory, queues.iter().copied().zip(saved))?;
        self.suspended = Some(queues);
        (self.first_look, self.junk_ttmps) = (false, false);
        Ok(())
    }

    pub fn suspended_queues(&self) -> Vec<crate::model::Queue> {
        let describe = |queue: &QueueEntry| {
            let own = self.dispatches.iter().filter(|((id, _), _)| *id == queue.queue_id);
            crate::model::Queue {
                id: queue.queue_id,
                ring: Some((queue.ring_base_address, queue.ring_size.into())),
                dispatches: own.map(|(_, dispatch)| dispatch.id).collect(),
            }
        };
        self.suspended.iter().flatten().map(describe).collect()
    }

    /// The queues that are debugged, and the others.
    fn queues(&self, trap: &DebugTrap) -> Result<(Vec<QueueEntry>, Vec<QueueEntry>)> {
        let is_debugged = |queue: &QueueEntry| {
            queue.queue_type == kfd::QUEUE_TYPE_AQL && self.devices.debugged(queue.gpu_id).is_some()
        };
        Ok(trap.queues().map_err(failed("list the queues"))?.into_iter().partition(is_debugged))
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
                let mut wave = Wave {
                    info: saved.info(UNNUMBERED, &self.abi),
                    saved,
                    queue,
                    debugger_memory: saved_queue.debugger_memory,
                    intent: if self.all_run { Intent::Run } else { Intent::Hold },
                    runtime_knows: false,
                    on_barrier: false,
                    displaced_from: None,
                };
                let id = number_of(&self.abi, &wave);
                // A stopped wave with one of our numbers was left by a wavestub that was killed.
                wave.runtime_knows = self.first_look && id.is_none() && self.abi.is_stopped(&wave.saved);
                match id.filter(|id| seen.insert(*id)).and_then(|id| self.all.get(&id)) {
                    Some(known) => wave.remember(known, &self.abi),
                    None => self.meet(&mut wave, &saved_queue, memory)?,
                }
                waves.push(wave);
            }
        }
        self.find_barriers(&mut waves, memory)?;
        waves.sort_by_key(|wave| {
            (wave.info.dispatch, wave.info.workgroup.map(|[x, y, z]| [z, y, x]), wave.info.index)
        });
        let mut events = Vec::new();
        for wave in &mut waves {
            if wave.info.id == UNNUMBERED {
                self.last_wave += 1;
                wave.info.id = WaveId(self.last_wave);
            } else if wave.intent == Intent::Hold {
                continue;
            }
            events.extend(wave.take_stop(&self.abi, memory)?.map(|stop| Event::Stopped(wave.info.id, stop)));
        }
        if self.last_wave >= ID_LIMIT {
            return Err(Error::Gone("the wave numbers have run out: attach again".into()));
        }
        self.events.extend(events);
        self.replace(waves.into_iter().map(|wave| (wave.info.id, wave)).collect());
        Ok(())
    }

    /// Finds the waves that were saved on the instruction of a barrier at which they wait.
    fn find_barriers(&self, waves: &mut [Wave], memory: &mut Memory) -> Result<()> {
        let has_flag = self.layout.chip.flag(Flag::InBarrier).is_some();
        // A wave that waited may have been saved again before it ran the instruction anew.
        let waited = |wave: &Wave| self.all.get(&wave.info.id).is_some_and(|known| known.on_barrier);
        let waves = waves.iter_mut().filter(|wave| wave.may_wait(&self.abi, has_flag && !waited(wave)));
        let waves: Vec<_> = waves.collect();
        let pcs = waves.iter().map(|wave| wave.saved_pc(&self.abi));
        let words = memory.gather(&pcs.map(|pc| pc..pc.saturating_add(4)).collect::<Vec<_>>())?;
        for (wave, word) in waves.into_iter().zip(words) {
            wave.on_barrier = decode(&word) == Some(self.abi.barrier_wait());
            wave.info.in_barrier |= wave.on_barrier;
        }
        Ok(())
    }

    fn replace(&mut self, waves: BTreeMap<WaveId, Wave>) {
        let old = std::mem::replace(&mut self.all, waves);
        for (id, wave) in old.into_iter().filter(|(id, _)| !self.all.contains_key(id)) {
            if wave.intent != Intent::Hold && !(self.all_run && wave.intent == Intent::Run) {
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
        if !self.first_look {
            launches::undo_halt(&mut wave.saved, &self.abi, entry);
        }
        Ok(())
    }

    /// Keeps every wave at rest, those of queues that the process has yet to make included.
    pub fn hold(&mut self, trap: &DebugTrap) -> Result<()> {
        self.plan(&Plan { step: None, run: Run::Only(Vec::new()) });
        self.set_launch_halted(trap, true)
    }

    fn set_launch_halted(&mut self, trap: &DebugTrap, halted: bool) -> Result<()> {
        if self.launch_halted != halted && launches::can_be_halted(&self.devices) {
            match trap.launch_halted(halted) {
                Ok(()) => (self.launch_halted, self.unseen_halted) = (halted, true),
                // The runtime is not up, so nothing launches.
                Err(Errno::EPERM) => {}
                Err(errno) => return Err(failed("set how waves launch")(errno)),
            }
        }
        Ok(())
    }

    /// Lets new waves run, and finds those that launched halted on queues that were not suspended.
    fn open_launches(&mut self, trap: &DebugTrap, memory: &mut Memory) -> Result<()> {
        self.set_launch_halted(trap, false)?;
        if let Some(held) = self.suspended.as_ref().filter(|_| self.unseen_halted) {
            let (debugged, others) = self.queues(trap)?;
            if debugged.iter().any(|queue| !held.iter().any(|held| held.queue_id == queue.queue_id)) {
                self.store(memory)?;
                self.suspended = None;
                self.suspend(trap, memory)?;
            }
            launches::release_all(trap, memory, &self.devices, others)?;
            self.unseen_halted = false;
        }
        Ok(())
    }

    /// Carries out the plan, unless the queues run already.
    pub fn resume(&mut self, trap: &DebugTrap, memory: &mut Memory) -> Result<()> {
        if self.all_run {
            self.open_launches(trap, memory)?;
        }
        if self.suspended.is_some() {
            self.store(memory)?;
        }
        trap.resume(&self.suspended.take().unwrap_or_default())
    }

    /// Puts each wave in the state that its intent asks for, and writes those that changed.
    fn store(&mut self, memory: &Memory) -> Result<()> {
        let mut debugger_memories = BTreeSet::new();
        for (id, wave) in &mut self.all {
            self.abi.set_wave_id(&mut wave.saved, ID_TAG | u64::from(id.0));
            debugger_memories.extend(wave.prepare(&self.abi, &self.breakpoints)?);
            if let Some(on) = self.watching {
                self.abi.exceptions.enable_watches(&mut wave.saved, on);
            }
        }
        let code = debugger_code(&self.abi);
        let code = debugger_memories.into_iter().map(|address| (address, bytemuck::bytes_of(&code)));
        self.write_back(memory, code.collect())
    }

    fn write_back(&mut self, memory: &Memory, others: Vec<(u64, &[u8])>) -> Result<()> {
        let changes = self.all.values().filter_map(|wave| wave.saved.changes());
        memory.scatter(&changes.chain(others).collect::<Vec<_>>())?;
        self.all.values_mut().for_each(|wave| wave.saved.mark_written());
        Ok(())
    }

    /// Tells the runtime of every stop that it would have heard of without a debugger.
    pub fn pass_faults_on(&mut self, trap: &DebugTrap) -> Result<()> {
        let mut queues = BTreeMap::<_, u64>::new();
        for wave in self.all.values().filter(|wave| !wave.runtime_knows && wave.exceptions() != 0) {
            *queues.entry((wave.queue.gpu_id, wave.queue.queue_id)).or_default() |= wave.exceptions();
        }
        for ((gpu_id, queue_id), mut exceptions) in queues {
            if self.page_faults.contains(&gpu_id) {
                exceptions |= kfd::DEVICE_MEMORY_VIOLATION;
            }
            let sent = trap.send_to_runtime(exceptions, gpu_id, queue_id);
            sent.map_err(failed("pass a fault on to the runtime"))?;
            self.page_faults.remove(&gpu_id);
            let told = self.all.values_mut().filter(|wave| wave.queue.queue_id == queue_id);
            told.for_each(|wave| wave.runtime_knows |= wave.exceptions() != 0);
        }
        Ok(())
    }

    /// Leaves the waves as they would be had we never come, for KFD to resume. One that has faulted stays
    /// stopped, and the runtime hears of it now. Can be tried again after an error.
    pub fn release(&mut self, trap: &DebugTrap, memory: &mut Memory) -> Result<()> {
        self.suspend(trap, memory)?;
        self.plan(&Plan { step: None, run: Run::Only(Vec::new()) });
        self.open_launches(trap, memory)?;
        for wave in self.all.values_mut() {
            wave.undo_displacement(&self.abi);
            if number_of(&self.abi, wave).is_some() {
                self.abi.set_wave_id(&mut wave.saved, 0);
            }
            if !wave.runtime_knows && wave.exceptions() == 0 {
                self.abi.run(&mut wave.saved);
            }
            if self.watching.is_some() {
                self.abi.exceptions.enable_watches(&mut wave.saved, false);
            }
        }
        self.write_back(memory, Vec::new())?;
        self.pass_faults_on(trap)
    }
}

/// The number that a wavestub has left in the wave's TTMPs.
fn number_of(abi: &Abi, wave: &Wave) -> Option<WaveId> {
    u32::try_from(abi.wave_id(&wave.saved)? ^ ID_TAG).ok().map(WaveId)
}
