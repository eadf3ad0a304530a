//! The device as a driver sees it: an address space, queues that take launches, and events.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::parallel::Workers;
use super::state::{ActiveDispatch, Place, State};
use super::symbols::Symbols;
use crate::amdgpu::chip::{Chip, Flag};
use crate::amdgpu::object::CodeObject;
use crate::amdgpu::trap::{Abi, BREAKPOINT};
use crate::model::{Error, HwReg, Region, RegionKind, Result, Watch, WaveId};
use crate::sim::check::{Checker, Checks, Diagnosis, LayoutReader, Layouts};
use crate::sim::code::Code;
use crate::sim::dispatch::{ComputeRegisters, Dispatch, Placement, Queue, QueueId, TrapHandler};
use crate::sim::memory::{Allocation, Backing, HostAccess, Mapping, Memory, Name};
use crate::sim::spec::{SHADER_ENGINES, Spec};
use crate::sim::sqtt;
use crate::sim::workgroup::{DeviceEvent, Resident, Turn};
use crate::target::{Inspect, Tick};

pub const DEFAULT_WAVE_SLOTS: u32 = 2560;
/// A debugger follows wave ids below 2^24. Past half of that, an idle device numbers its waves from 1 again.
const RENUMBER_AFTER: WaveId = WaveId(1 << 23);
const RECENT_LAYOUTS: usize = 32;
/// For our own trap handler, unless a runtime has placed it. Linux never maps this page for a process.
const SPARE_PAGE: u64 = 0x7fff_ffff_f000;

/// Gives the addresses of the calls that a wave is in, innermost first.
pub type Unwinder = fn(&mut dyn Inspect, WaveId) -> Vec<u64>;
/// Is shown each dispatch before any of its waves is launched.
pub type OnLaunch = Arc<dyn Fn(&Device, &Dispatch) + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Config {
    /// The most waves of one dispatch that are resident at once.
    pub wave_slots: u32,
    pub checks: Checks,
    pub layouts: LayoutReader,
    /// Hears of each finding.
    pub on_finding: fn(Diagnosis),
    /// Whether waves run on past their findings.
    pub keep_going: bool,
    /// How many host threads may run workgroups. It changes no result.
    pub jobs: usize,
    /// For reports.
    pub unwinder: Option<Unwinder>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            wave_slots: DEFAULT_WAVE_SLOTS,
            checks: Checks::default(),
            layouts: |_| Layouts::default(),
            on_finding: drop,
            keep_going: false,
            jobs: 1,
            unwinder: None,
        }
    }
}

/// What has changed the state, other than the waves' own instructions. The later variant outranks the earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// It came between slices, so a checkpoint of this moment can stand for it in a replay.
    Replayable,
    /// No replay can reach this moment from before. It holds a clause that says why.
    Irreversible(&'static str),
}

/// The GPUs of one process. They share an address space, so a second GPU is only more queues.
///
/// A wave is held by setting its HALT, and stepped by setting its DEBUG_EN, as on hardware.
pub struct Device {
    pub watches: Vec<Watch>,
    /// Whether new waves start with HALT set.
    pub launch_halted: bool,
    /// Bits that new waves start with.
    pub launch_bits: Option<(HwReg, u32)>,
    pub checker: Option<Checker>,
    pub trace: sqtt::Unit,
    pub symbols: Symbols,
    pub on_launch: Option<OnLaunch>,
    pub(super) unwinder: Option<Unwinder>,
    pub(super) state: State,
    pub(super) code: Code,
    pub(super) workers: Workers,
    pub(super) events: Vec<DeviceEvent>,
    pub(super) change: Option<Change>,
    /// When to look next for what the host has written to coherent pages.
    pub(super) next_refresh: Tick,
    /// Where our own trap handler is, once it is loaded.
    pub(super) own_handler: Option<TrapHandler>,
    /// Whether traps go to our own handler, whatever their queue's is.
    pub(super) intercepts_traps: bool,
    chip: &'static Chip,
    spec: &'static Spec,
    abi: Abi,
    pub(super) config: Config,
    /// The last that was given out of each.
    last_queue: u32,
    pub(super) last_dispatch: Option<Arc<Dispatch>>,
    last_code_version: u64,
    /// Dispatches of different layouts, newest first.
    recent: Vec<Arc<Dispatch>>,
}

impl Device {
    pub fn new(chip: &'static Chip, config: Config) -> Result<Self> {
        let (spec, abi) = (Spec::of(chip)?, Abi::new(chip)?);
        Ok(Self {
            watches: Vec::new(),
            launch_halted: false,
            launch_bits: None,
            checker: config.checks.any().then(|| Checker::new(config.checks)),
            trace: sqtt::Unit::new(chip, SHADER_ENGINES),
            symbols: Symbols::default(),
            on_launch: None,
            unwinder: config.unwinder,
            state: State::default(),
            code: Code::new(chip, spec, abi.s_trap(BREAKPOINT), config.checks.any()),
            workers: Workers::new(config.jobs),
            events: Vec::new(),
            change: None,
            next_refresh: 0,
            own_handler: None,
            intercepts_traps: false,
            chip,
            spec,
            abi,
            config,
            last_queue: 0,
            last_dispatch: None,
            last_code_version: 0,
            recent: Vec::new(),
        })
    }

    pub fn chip(&self) -> &'static Chip {
        self.chip
    }

    pub fn spec(&self) -> &'static Spec {
        self.spec
    }

    pub fn abi(&self) -> &Abi {
        &self.abi
    }

    pub fn memory(&self) -> &Memory {
        &self.state.memory
    }

    pub fn now(&self) -> Tick {
        self.state.tick
    }

    /// Whether no dispatch is running or waiting. Only the host knows whether more will come.
    pub fn is_idle(&self) -> bool {
        self.state.active.is_empty()
    }

    pub fn take_events(&mut self) -> Vec<DeviceEvent> {
        std::mem::take(&mut self.events)
    }

    pub fn map(&mut self, mapping: Mapping) -> Result<()> {
        self.note(Change::Replayable);
        self.state.memory.map(mapping)
    }

    /// Lets waves write only those pages of the mapping at `start` that hold part of `writable`.
    pub fn protect(&mut self, start: u64, writable: Range<u64>) {
        self.note(Change::Replayable);
        self.state.memory.protect(start, writable);
    }

    /// It takes the place of those that it overlaps.
    pub fn add_allocation(&mut self, allocation: Allocation) {
        self.note(Change::Replayable);
        self.state.memory.add_allocation(allocation);
    }

    /// Accesses to it are out of bounds from now on.
    pub fn free_allocation(&mut self, start: u64, by: Name) {
        self.note(Change::Replayable);
        if let Some(allocation) = self.state.memory.allocations_mut().starting_at(start) {
            allocation.freed_by = Some(by);
        }
    }

    /// Its addresses may be put to any use.
    pub fn forget_allocations(&mut self, range: Range<u64>) {
        self.note(Change::Replayable);
        self.state.memory.allocations_mut().remove_if(range, |_| true);
    }

    /// From now on, what no allocation holds of the mapping at `start` is out of bounds.
    pub fn make_pool(&mut self, start: u64) {
        self.note(Change::Replayable);
        self.state.memory.make_pool(start);
    }

    /// Names the code that a loader has put at `load_bias`.
    pub fn load_code(&mut self, name: String, load_bias: u64, object: impl Into<Arc<CodeObject>>) {
        let object = object.into();
        self.checker.iter_mut().for_each(|checker| checker.load_code(load_bias, &object));
        self.symbols.insert(name, load_bias, object);
    }

    /// Maps `trap_handler.s`, which stops every wave that enters it.
    pub fn load_trap_handler(&mut self, tba: u64) -> Result<TrapHandler> {
        let handlers: BTreeMap<&str, &str> =
            serde_json::from_str(include_str!("../../../regdb/trap_handler.json"))
                .expect("regdb/trap_handler.json is valid");
        let text = self.chip.family.as_deref().and_then(|family| handlers.get(family));
        let bytes =
            text.and_then(|text| hex::decode(text).ok()).expect("every simulated family has a trap handler");
        let range = tba..tba + bytes.len() as u64;
        let region = Region { name: "the trap handler".into(), range, kind: RegionKind::Code };
        self.map(Mapping { region, writable: false, executable: true, backing: Backing::Zeros })?;
        self.state.memory.write(tba, &bytes);
        Ok(*self.own_handler.insert(TrapHandler { tba, tma: 0 }))
    }

    /// From now on, waves that trap enter our own handler. Returns its address.
    pub fn intercept_traps(&mut self) -> Result<u64> {
        self.intercepts_traps = true;
        Ok(self.own_handler.map_or_else(|| self.load_trap_handler(SPARE_PAGE), Ok)?.tba)
    }

    /// Whether a debugger's back end runs it.
    pub fn is_served(&self) -> bool {
        self.intercepts_traps
    }

    /// Undoes what a debugger's back end has set.
    pub fn release(&mut self) {
        self.intercepts_traps = false;
        self.watches.clear();
        // Stores in place would pass by the device's copies of the host's pages.
        self.state.memory.acquire();
        self.set_host_access(HostAccess::InPlace);
    }

    pub fn create_queue(&mut self, queue: Queue) -> QueueId {
        self.note(Change::Replayable);
        self.last_queue += 1;
        self.state.queues.insert(QueueId(self.last_queue), queue);
        QueueId(self.last_queue)
    }

    /// Returns the dispatch's id. It starts when the queue's earlier dispatches have completed.
    pub fn submit(&mut self, queue: QueueId, registers: ComputeRegisters) -> Result<u64> {
        let settings =
            self.state.queues.get(&queue).ok_or_else(|| Error::Refused("that queue is gone".into()))?;
        let (trap_handler, save_room) = (settings.trap_handler.unwrap_or_default(), settings.save_room);
        let (id, mut first_wave) =
            self.last_submitted().map_or((1, WaveId(1)), |last| (last.id + 1, last.end_wave()));
        if self.is_idle() && first_wave > RENUMBER_AFTER {
            (first_wave, self.state.turn) = (WaveId(1), Turn::default());
        }
        let others = self.dispatches().filter(|other| other.queue != queue);
        let busy_units = others.flat_map(|other| other.units.clone()).fold(0, |mask, unit| mask | 1 << unit);
        let placement = Placement {
            id,
            queue,
            first_wave,
            wave_slots: self.config.wave_slots,
            save_room,
            busy_units,
            trap_handler,
        };
        let mut dispatch = Dispatch::after(&self.recent, self.chip, registers, placement)?;
        let kernel = dispatch.registers.packet.and_then(|packet| self.symbols.kernel(packet.entry));
        let last = kernel.and_then(|kernel| kernel.parameters().last());
        dispatch.argument_bytes = last.map_or(0, |last| last.offset.saturating_add(last.size));
        let dispatch = Arc::new(dispatch);
        if !self.recent.iter().any(|recent| recent.shares_layout_with(&dispatch)) {
            self.recent.truncate(RECENT_LAYOUTS - 1);
            self.recent.insert(0, dispatch.clone());
        }
        if let Some(on_launch) = self.on_launch.clone() {
            self.write_back();
            on_launch(self, &dispatch);
        }
        self.last_dispatch = Some(dispatch.clone());
        // Between dispatches the host changes memory as it likes, and nothing records that.
        self.note(if self.is_idle() {
            Change::Irreversible("the dispatch began here")
        } else {
            Change::Replayable
        });
        self.state.waiting.push(dispatch);
        self.start_next(queue);
        Ok(id)
    }

    /// The active ones, and then those that wait.
    pub fn dispatches(&self) -> impl Iterator<Item = &Arc<Dispatch>> {
        self.state.active.iter().map(|active| &active.dispatch).chain(&self.state.waiting)
    }

    pub fn last_submitted(&self) -> Option<&Arc<Dispatch>> {
        self.last_dispatch.as_ref()
    }

    /// Of all dispatches that are active or waiting.
    pub fn unfinished_groups(&self) -> u64 {
        let resident = self.state.active.iter().map(|active| active.groups.len() as u64);
        let waiting = self.state.waiting.iter().map(|dispatch| u64::from(dispatch.groups));
        self.state.unlaunched_groups() + resident.chain(waiting).sum::<u64>()
    }

    fn start_next(&mut self, queue: QueueId) {
        let State { active, waiting, .. } = &mut self.state;
        let is_free = active.iter().all(|active| active.dispatch.queue != queue);
        let Some(next) = waiting.iter().position(|dispatch| is_free && dispatch.queue == queue) else {
            return;
        };
        let started = ActiveDispatch::new(waiting.remove(next));
        let groups = started.groups.len();
        let at = active.partition_point(|other| other.dispatch.first_wave < started.dispatch.first_wave);
        active.insert(at, started);
        if self.state.memory.acquire() {
            self.note(Change::Replayable);
        }
        (0..groups).for_each(|group| self.launched((at, group)));
        self.complete_if_done(at);
    }

    /// Frees the slot of a workgroup whose waves have all ended.
    pub(super) fn end_group(&mut self, place: Place) {
        match self.state.replace_group(place) {
            Some(next) => self.launched(next),
            None => self.complete_if_done(place.0),
        }
    }

    fn launched(&mut self, (at, group): Place) {
        let ActiveDispatch { dispatch, groups, .. } = &mut self.state.active[at];
        let group = &mut groups[group];
        if self.trace.is_on() {
            let slots = (0..dispatch.waves_in(group.number))
                .filter_map(|index| dispatch.hardware_slot(group.slot, index));
            slots.for_each(|slot| self.trace.launched(self.state.tick, slot));
        }
        if self.launch_halted || self.launch_bits.is_some() {
            for Resident { wave, .. } in group.get_mut(dispatch).waves.iter_mut().flatten() {
                wave.set_flag(Flag::Halt, self.launch_halted);
                self.launch_bits
                    .inspect(|&(register, bits)| wave.set_hardware(register, wave.hardware(register) | bits));
            }
        }
    }

    fn complete_if_done(&mut self, at: usize) {
        if self.state.active[at].groups.is_empty() {
            let dispatch = self.state.active.remove(at).dispatch;
            self.state.memory.write_back();
            self.events.push(DeviceEvent::DispatchComplete { queue: dispatch.queue });
            self.start_next(dispatch.queue);
            if self.is_idle() && !matches!(self.events.last(), Some(DeviceEvent::Idle)) {
                self.events.push(DeviceEvent::Idle);
            }
        }
    }

    pub(super) fn note(&mut self, change: Change) {
        self.change = self.change.max(Some(change));
    }

    pub(super) fn note_new_code(&mut self) {
        self.last_code_version += 1;
        self.state.code_version = self.last_code_version;
        self.note(Change::Replayable);
    }

    /// The gravest since the last call.
    pub fn take_change(&mut self) -> Option<Change> {
        if std::mem::take(&mut self.state.memory.raced_with_host) {
            self.note(Change::Irreversible("an atomic met a write by the host just before"));
        }
        self.change.take()
    }

    pub fn set_host_access(&mut self, access: HostAccess) {
        self.state.memory.set_host_access(access);
    }

    /// Gives the host every store that it has yet to see.
    pub fn write_back(&mut self) {
        self.state.memory.write_back();
    }

    pub fn checkpoint(&self) -> State {
        let mut state = self.state.clone();
        state.memory.detach();
        state
    }

    /// Afterwards the device is detached from the host's memory.
    pub fn restore(&mut self, checkpoint: &State) {
        self.write_back();
        if checkpoint.code_version != self.state.code_version {
            self.code.invalidate_pages(0..u64::MAX);
        }
        self.state = checkpoint.clone();
    }
}

impl Device {
    /// Unmaps every page that holds part of `range`.
    pub fn unmap(&mut self, range: Range<u64>) {
        self.note(Change::Replayable);
        if self.state.memory.unmap(range.clone()) {
            self.code.invalidate_pages(range);
            self.note_new_code();
        }
    }

    /// For code that the host has changed. Otherwise decoded instructions are kept from one dispatch to the next.
    pub fn invalidate_code(&mut self) {
        self.code.invalidate_pages(0..u64::MAX);
        self.note_new_code();
    }

    /// For code and data that a debugger may have changed in the host's memory, in the middle of a dispatch.
    pub fn invalidate_caches(&mut self) {
        self.state.memory.acquire();
        self.invalidate_code();
    }

    pub fn unload_code(&mut self, load_bias: u64) {
        self.symbols.remove(load_bias);
        self.checker.iter_mut().for_each(Checker::forget_code);
    }

    pub fn queue_mut(&mut self, queue: QueueId) -> Option<&mut Queue> {
        self.note(Change::Replayable);
        self.state.queues.get_mut(&queue)
    }

    pub fn suspend_queue(&mut self, queue: QueueId, suspended: bool) {
        self.write_back();
        self.queue_mut(queue).into_iter().for_each(|queue| queue.suspended = suspended);
    }

    /// Its waves vanish, and its dispatches never complete.
    pub fn destroy_queue(&mut self, queue: QueueId) {
        self.note(Change::Replayable);
        self.write_back();
        self.state.active.retain(|active| active.dispatch.queue != queue);
        self.state.waiting.retain(|dispatch| dispatch.queue != queue);
        self.state.queues.remove(&queue);
    }
}
