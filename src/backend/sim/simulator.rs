//! The machine as a debugger's back end.

use rustc_hash::FxHashMap;

use super::footprint::Footprints;
use super::history::History;
use super::resume::Motion;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::trap::BREAKPOINT;
use crate::model::{
    Address, Dispatch, Error, Event, HwReg, Lanes, LoadedCode, Region, Result, Scalar, Stop, Vector, Watch,
    WaveId, WaveInfo, lanes_in,
};
use crate::sim::machine::Machine;
use crate::sim::state::Point;
use crate::target::{Device, Execute, Inspect, Mapping, Plan, Rewind, Wake};

pub struct Simulator {
    pub machine: Machine,
    /// `None` while every wave is at rest.
    pub(super) motion: Option<Motion>,
    pub(super) stops: FxHashMap<WaveId, Stop>,
    pub(super) footprints: Footprints,
    pub(super) history: Option<History>,
    /// Whether the user has changed something that no checkpoint holds yet.
    pub(super) edited: bool,
    /// Those that the chip has and that the simulator models.
    hardware_registers: Vec<HwReg>,
}

impl Simulator {
    /// Keeps no history if `history_bytes` is 0.
    pub fn new(mut machine: Machine, history_bytes: u64) -> Self {
        let registers = machine.dispatcher.chip.registers();
        let is_modelled = |register: &HwReg| {
            !matches!(register, HwReg::IbDbg0 | HwReg::IbDbg1 | HwReg::InstDw0 | HwReg::InstDw1)
                && registers.register(&format!("SQ_WAVE_{}", register.name())).is_some()
        };
        Self {
            history: (history_bytes > 0).then(|| History::new(machine.checkpoint(), history_bytes)),
            machine,
            motion: None,
            stops: FxHashMap::default(),
            footprints: Footprints::default(),
            edited: false,
            hardware_registers: HwReg::ALL.iter().copied().filter(is_modelled).collect(),
        }
    }

    pub(super) fn point(&mut self, wave: WaveId) -> Result<Point> {
        let resident = self.machine.group(wave).and_then(|(group, index)| group.resident(index));
        Ok((
            wave,
            resident.ok_or_else(|| Error::Refused(format!("wave {} is not resident", wave.0)))?.retired,
        ))
    }

    /// To be called before the user's change of anything that a checkpoint holds.
    pub(super) fn edit(&mut self) {
        let now = self.machine.now();
        if let Some(history) = self.history.as_mut().filter(|history| history.end() > now) {
            log::warn!(
                "a write in the past discards the future: {} recorded instructions",
                history.end() - now
            );
            history.discard_after(now);
            self.footprints.discard_after(now);
            self.machine.checker.iter_mut().for_each(|checker| checker.discard_after(now));
        }
        self.edited = true;
    }
}

impl Inspect for Simulator {
    fn chip(&self) -> &'static Chip {
        self.machine.dispatcher.chip
    }

    fn waves(&mut self, limit: usize) -> Result<Vec<WaveId>> {
        Ok(self.machine.waves().take(limit).collect())
    }

    fn wave(&mut self, wave: WaveId) -> Option<WaveInfo> {
        Some(WaveInfo { stop: self.stops.get(&wave).cloned(), ..self.machine.info(wave)? })
    }

    fn scalar(&mut self, wave: WaveId, register: Scalar) -> Result<Option<u64>> {
        let point = self.point(wave)?;
        if matches!(register, Scalar::Hw(register) if !self.hardware_registers.contains(&register)) {
            return Ok(None);
        }
        let value = self.machine.group(wave).and_then(|(group, index)| group.scalar(index, register));
        Ok(value.map(|value| value ^ self.footprints.flipped(point, register)))
    }

    fn vector(&mut self, wave: WaveId, register: Vector) -> Result<Lanes> {
        self.point(wave)?;
        let values = self.machine.wave(wave).and_then(|wave| wave.vector(register));
        Ok(Lanes::from_values(values.unwrap_or_default().iter().copied()))
    }

    fn read(&mut self, address: Address, buffer: &mut [u8]) -> Result<usize> {
        self.machine.plant(true);
        Ok(self.machine.read(address, buffer))
    }

    fn mapping(&mut self, address: u64) -> Result<Mapping> {
        let readable = self.read(Address::global(address), &mut [0])? > 0;
        Ok(if readable { Mapping::Mapped } else { Mapping::Unmapped })
    }

    fn code_objects(&mut self) -> Vec<LoadedCode> {
        vec![self.machine.dispatcher.code.clone()]
    }

    fn regions(&mut self) -> Vec<Region> {
        // Scratch is read lane by lane, and no wave is ever seen in the trap handler.
        let unlisted = [self.machine.dispatcher.scratch.start, self.machine.dispatcher.handler];
        let is_listed =
            |region: &&Region| !unlisted.contains(&region.range.start) && !region.range.is_empty();
        self.machine.memory().regions().filter(is_listed).cloned().collect()
    }

    fn dispatches(&mut self) -> Vec<Dispatch> {
        vec![self.machine.dispatcher.info.clone()]
    }

    fn execute(&mut self) -> Option<&mut dyn Execute> {
        Some(self)
    }

    fn device(&mut self) -> Option<&mut dyn Device> {
        Some(self)
    }
}

// Clients write back what they have read. That is no change, and must not discard the future.
impl Execute for Simulator {
    fn write_scalar(&mut self, wave: WaveId, register: Scalar, value: u64) -> Result<()> {
        let shown = self.scalar(wave, register)?;
        let changed = value ^ shown.ok_or_else(|| Error::Refused(format!("this GPU has no {register}")))?;
        if changed != 0 {
            self.edit();
            let point = self.point(wave)?;
            self.footprints.unflip(point, register, changed);
            if let Some(wave) = self.machine.wave_mut(wave) {
                wave.set_scalar(register, wave.scalar(register) & !changed | value & changed);
            }
        }
        Ok(())
    }

    fn write_vector(&mut self, wave: WaveId, register: Vector, lanes: &Lanes) -> Result<()> {
        let old = self.vector(wave, register)?;
        if old.known == 0 {
            return Err(Error::Refused(format!("the kernel does not allocate {register}")));
        }
        for lane in lanes_in(lanes.known & old.known).filter(|&lane| lanes.get(lane) != old.get(lane)) {
            self.edit();
            if let Some(values) = self.machine.wave_mut(wave).and_then(|wave| wave.vector_mut(register)) {
                values[usize::from(lane)] = lanes.values[usize::from(lane)];
            }
        }
        Ok(())
    }

    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        self.machine.check_writable(address, bytes.len())?;
        if (self as &mut dyn Inspect).read_up_to(address, bytes.len())? == bytes {
            return Ok(());
        }
        self.edit();
        self.machine.write(address, bytes)
    }

    fn breakpoint_word(&self) -> Result<u32> {
        Ok(self.machine.dispatcher.abi.s_trap(BREAKPOINT))
    }

    fn patch(&mut self, address: u64, word: u32) -> Result<()> {
        self.machine.patch(address, word)
    }

    fn set_watches(&mut self, watches: &[Watch]) -> Result<()> {
        self.machine.watches = watches.to_vec();
        Ok(())
    }

    fn resume(&mut self, plan: &Plan) -> Result<()> {
        self.keep_edits();
        let motion = Motion::new(plan, self.machine.now());
        self.stops.retain(|&wave, _| !motion.names(wave));
        self.motion = Some(motion);
        Ok(())
    }

    fn poll(&mut self) -> Result<Vec<Event>> {
        self.run_slices()
    }

    fn halt(&mut self) -> Result<Vec<Event>> {
        self.motion = None;
        Ok(Vec::new())
    }

    fn wake(&self) -> Wake<'_> {
        if self.motion.as_ref().is_some_and(|motion| !motion.stalled) { Wake::Now } else { Wake::Soon }
    }

    fn release(&mut self) -> Result<()> {
        self.halt().map(drop)
    }

    fn rewind(&mut self) -> Option<&mut dyn Rewind> {
        self.history.is_some().then_some(self)
    }
}
