//! The simulated GPU: its set-up, its turns and its resets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::amdgpu::chip::Flag;
use crate::model::{Error, RegionKind, Result, Scalar, WaveId};
use crate::os::Fd;
use crate::sim::kmd::debugfs::{Asic, Debugfs, Node, Shape};
use crate::sim::via::machine::Machine;
use crate::sim::{DeviceEvent, StopPolicy};

/// What is special about the machine.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setup {
    /// By default, what the kernel picks for the chip.
    pub tables: Option<Shape>,
    /// The chip has one array of two CUs.
    pub small: bool,
    /// Instructions that each wave has run before the debugger comes.
    pub head_start: u64,
    /// How many waves another tool has halted.
    pub halted: usize,
    /// Every other workgroup has the second VMID.
    pub two_processes: bool,
    /// The buffers in system memory are not the driver's own.
    pub userptr: bool,
    /// Writes to SQ_IND_DATA have no effect.
    pub deaf: bool,
    /// The GPU is reset after this many microseconds.
    pub reset_after: Option<u64>,
    /// Another job's ring is reset after this many microseconds, which leaves our waves alone.
    pub ring_reset_after: Option<u64>,
    /// The module's parameter. If it is given, real time counts towards it.
    pub lockup_timeout: String,
    /// The GPU is reset once waves have been halted for this many real milliseconds.
    pub job_timeout: Option<u64>,
    /// A debugger was killed while it held GFXOFF and every wave.
    pub abandoned: bool,
    /// TTMP6 has not been set up, and happens to have the stopped bit.
    pub junk_ttmps: bool,
    /// sysfs calls every graphics core harvested.
    pub harvested: bool,
    pub display: bool,
    pub no_discovery: bool,
    pub lockdown: bool,
    pub unmounted: bool,
    pub unprivileged: bool,
}

pub struct Amdgpu {
    pub(super) setup: Setup,
    pub(super) debugfs: Debugfs,
    pub(super) machine: Machine,
    pub(super) nodes: BTreeMap<Fd, Node>,
    /// For each open render node, the count of resets when each of its contexts was made.
    pub(super) contexts: BTreeMap<Fd, Vec<u32>>,
    pub(super) resets: u32,
    /// A reset has taken the waves.
    pub(super) evicted: bool,
    pub(super) born: Instant,
    halted_since: Option<Instant>,
    /// The waves that somebody else halted, and that must stay so.
    pub(super) halted_by_others: BTreeSet<WaveId>,
    pub(super) now: Duration,
    pub(super) last_turn: Duration,
    pub(super) original_code: Vec<(u64, Vec<u8>)>,
}

impl Amdgpu {
    pub fn new(machine: Machine, setup: Setup) -> Result<Self> {
        let chip = machine.chip();
        let asic = Asic::of(chip)
            .ok_or_else(|| Error::Input(format!("--via needs gfx9 to gfx12, not {}", chip.name)))?;
        let asic = if setup.small { Asic { engines: 1, arrays: 1, compute_units: 2, ..asic } } else { asic };
        let slots = asic.xccs * asic.engines * asic.arrays * asic.units() * 4 * asic.slots;
        if machine.dispatch().max_resident_groups * machine.dispatch().group_waves > slots {
            return Err(Error::Input(format!("this GPU has {slots} wave slots; lower --wave-slots")));
        }
        let mut debugfs = Debugfs::new(asic, setup.tables);
        (debugfs.userptr, debugfs.deaf, debugfs.gfxoff_holds) =
            (setup.userptr, setup.deaf, setup.abandoned.into());
        let mut original_code = Vec::new();
        for region in machine.regions() {
            let system = setup.tables == Some(Shape::System) || region.kind == RegionKind::Data;
            debugfs.tables.map(region.range.clone(), system);
            if region.kind == RegionKind::Code {
                let mut bytes = vec![0; (region.range.end - region.range.start) as usize];
                machine.memory().read(region.range.start, &mut bytes);
                original_code.push((region.range.start, bytes));
            }
        }
        debugfs.sq.two_processes = setup.two_processes;
        debugfs.sq.seat(&machine);
        let mut gpu = Self {
            setup,
            debugfs,
            machine,
            nodes: BTreeMap::new(),
            contexts: BTreeMap::new(),
            resets: 0,
            evicted: false,
            born: Instant::now(),
            halted_since: None,
            halted_by_others: BTreeSet::new(),
            now: Duration::ZERO,
            last_turn: Duration::ZERO,
            original_code,
        };
        if gpu.setup.head_start > 0 {
            gpu.run(gpu.setup.head_start);
        }
        for (number, id) in Vec::from_iter(gpu.machine.waves().enumerate()) {
            let wave = gpu.machine.wave_mut(id).expect("it is resident");
            gpu.halted_by_others.extend((number < gpu.setup.halted).then_some(id));
            if number < gpu.setup.halted || gpu.setup.abandoned {
                wave.set_flag(Flag::Halt, true);
            }
            if gpu.setup.junk_ttmps {
                wave.set_scalar(Scalar::Ttmp(6), 0x4654_3210);
            }
        }
        Ok(gpu)
    }

    pub(super) fn is_halted(&self, id: WaveId) -> bool {
        self.machine.wave(id).is_some_and(|wave| wave.flag(Flag::Halt))
    }

    /// Gives every wave that can run a turn of at most `instructions`. Returns whether any could.
    pub(super) fn run(&mut self, instructions: u64) -> bool {
        let ready =
            Vec::from_iter(self.machine.waves().filter(|&id| !self.evicted && self.machine.can_run(id)));
        let launching = std::mem::take(&mut self.debugfs.sq.launching);
        for &id in ready.iter().filter(|id| !launching.contains(id)) {
            self.machine.run_wave(id, instructions, StopPolicy::Live);
            self.halted_by_others.extend(self.is_halted(id).then_some(id));
            self.note_traps();
        }
        if ready.is_empty() {
            return false;
        }
        self.debugfs.sq.seat(&self.machine);
        if self.debugfs.stale_code && self.machine.chip().wave32 {
            self.debugfs.offend("waves that ran with a stale instruction cache");
        }
        true
    }

    /// A wave that has trapped is its handler's to let go.
    pub(super) fn note_traps(&mut self) {
        self.machine.collect_events().unwrap_or_else(|error| log::error!("{error}"));
        for event in self.machine.events.drain(..) {
            if let DeviceEvent::Trapped(trapped) = event {
                self.halted_by_others.insert(trapped.wave);
            }
        }
    }

    pub(super) fn reset(&mut self) {
        (self.resets, self.evicted) = (self.resets + 1, true);
        self.debugfs.sq.evict();
    }

    /// `amdgpu_job_timedout`.
    pub(super) fn watch_job(&mut self, timeout: Duration) {
        let waves = Vec::from_iter(self.machine.waves().filter(|_| !self.evicted));
        if !waves.into_iter().any(|id| self.is_halted(id)) {
            self.halted_since = None;
        } else if self.halted_since.get_or_insert_with(Instant::now).elapsed() > timeout {
            self.debugfs.offend("a reset for the job timeout");
            self.reset();
        }
    }
}
