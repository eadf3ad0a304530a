//! The back end's state, and how changes from outside the waves enter its history.

use rustc_hash::FxHashMap;

use super::history::History;
use super::host::Host;
use super::marks::TrapMarks;
use super::plan::ActivePlan;
use super::replay::Replay;
use crate::amdgpu::chip::Flag;
use crate::model::{Address, Error, Exit, HwReg, Lanes, Location, Result, Scalar, Stop, Vector, WaveId};
use crate::sim::memory::HostAccess;
use crate::sim::{Change, Device, DeviceEvent, Point};

pub struct Simulator<H> {
    pub host: H,
    pub(super) device: Device,
    /// `None` while every wave is at rest.
    pub(super) plan: Option<ActivePlan>,
    pub(super) stops: FxHashMap<WaveId, Stop>,
    /// The last wave to fault, unless the user has changed something since that may mend it.
    pub(super) doomed: Option<WaveId>,
    pub(super) marks: TrapMarks,
    pub(super) history: Option<History>,
    /// What is kept from one question about history to the next.
    pub(super) replay: Option<Box<Replay>>,
    /// Whether a run that leaves a buffer wrong goes back to the store to blame, and stops there.
    pub stops_at_mismatch: bool,
    /// The address of our trap handler.
    pub(super) handler: u64,
    /// Whether the user has changed something that no checkpoint holds yet.
    edited: bool,
    /// Those that the host has yet to hear of.
    pub(super) host_events: Vec<DeviceEvent>,
    /// Those that the chip has and that the simulator models.
    hardware_registers: Vec<HwReg>,
}

impl<H: Host> Simulator<H> {
    /// Keeps no history if `history_bytes` is 0.
    pub fn new(mut device: Device, host: H, history_bytes: u64) -> Result<Self> {
        let registers = device.chip().registers();
        let is_modelled = |register: &HwReg| {
            !matches!(register, HwReg::IbDbg0 | HwReg::IbDbg1 | HwReg::InstDw0 | HwReg::InstDw1)
                && registers.register(&format!("SQ_WAVE_{}", register.name())).is_some()
        };
        let handler = device.intercept_traps()?;
        device.set_host_access(if history_bytes > 0 { HostAccess::Cached } else { HostAccess::InPlace });
        device.take_change();
        device.symbols.changed = false;
        Ok(Self {
            history: (history_bytes > 0).then(|| History::new(device.checkpoint(), history_bytes)),
            host,
            device,
            plan: None,
            stops: FxHashMap::default(),
            doomed: None,
            marks: TrapMarks::default(),
            replay: None,
            stops_at_mismatch: true,
            handler,
            edited: false,
            host_events: Vec::new(),
            hardware_registers: HwReg::ALL.iter().copied().filter(is_modelled).collect(),
        })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn is_in_the_past(&self) -> bool {
        self.history.as_ref().is_some_and(|history| self.device.now() < history.end())
    }

    /// Lets the host do its work. Returns the program's exit status, if it has one.
    pub fn serve(&mut self) -> Result<Option<Exit>> {
        if self.is_in_the_past() {
            return self.host.serve_in_the_past();
        }
        let events = std::mem::take(&mut self.host_events);
        self.with_device(|device, host| host.serve(device, &events))?
    }

    /// Changes the device on the host's behalf. The events that this raises go to the host.
    pub fn with_device<T>(&mut self, change: impl FnOnce(&mut Device, &mut H) -> T) -> Result<T> {
        if self.is_in_the_past() {
            return Err(Error::Refused(
                "the waves are in the past: continue to the end of history first".into(),
            ));
        }
        let result = change(&mut self.device, &mut self.host);
        self.host_events.extend(self.device.take_events());
        self.keep_changes();
        Ok(result)
    }

    /// Puts into history whatever has changed the device, other than its waves.
    pub(super) fn keep_changes(&mut self) {
        let edit = std::mem::take(&mut self.edited).then_some(Change::Replayable);
        let change = self.device.take_change().max(edit);
        self.replay.take_if(|_| change.is_some());
        match (change, &mut self.history) {
            (Some(Change::Replayable), Some(history)) => history.keep(self.device.checkpoint(), true),
            (Some(Change::Irreversible(why)), Some(history)) => {
                history.restart(self.device.checkpoint(), why)
            }
            _ => {}
        }
    }

    /// To be called before the user's change of anything that a checkpoint holds.
    pub(super) fn edit(&mut self) -> Result<()> {
        let now = self.device.now();
        if let Some(history) = self.history.as_mut().filter(|history| history.end() > now) {
            if self.device.memory().has_host_pages() {
                return Err(Error::Refused(
                    "the program has seen what comes next, so the past cannot change: continue to the end of history first".into(),
                ));
            }
            log::warn!(
                "a write in the past discards the future: {} recorded instructions",
                history.end() - now
            );
            history.discard_after(now);
            self.marks.discard_after(now);
            self.device.checker.iter_mut().for_each(|checker| checker.discard_after(now));
        }
        (self.edited, self.doomed) = (true, None);
        Ok(())
    }

    /// Clients write back what they have read. That is no change, and must not discard the future.
    pub(super) fn write_memory(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        self.device.check_writable(address, bytes.len())?;
        let mut old = vec![0; bytes.len()];
        if self.device.read(address, &mut old) == bytes.len() && old == bytes {
            return Ok(());
        }
        self.edit()?;
        if self.history.is_some() {
            self.device.preserve(address, bytes.len());
        }
        self.device.write(address, bytes)
    }

    pub(super) fn point(&self, wave: WaveId) -> Result<Point> {
        let resident = self.device.group(wave).and_then(|(group, index)| group.resident(index));
        Ok((
            wave,
            resident.ok_or_else(|| Error::Refused(format!("wave {} is not resident", wave.0)))?.retired,
        ))
    }

    /// With the trap handler's marks.
    pub(super) fn shown_scalar(&self, wave: WaveId, register: Scalar) -> Result<Option<u64>> {
        let point = self.point(wave)?;
        if matches!(register, Scalar::Hw(register) if !self.hardware_registers.contains(&register)) {
            return Ok(None);
        }
        let value = self.device.group(wave).and_then(|(group, index)| group.scalar(index, register));
        let value = value.filter(|_| self.device.knows(wave, self.known_part(register)));
        Ok(value.map(|value| value ^ self.marks.flipped(point, register)))
    }

    pub(super) fn shown_vector(&self, wave: WaveId, register: Vector) -> Result<Lanes> {
        self.point(wave)?;
        Ok(self.device.lanes(wave, register))
    }

    /// What a resumed snapshot must have held for a register to be shown.
    pub(super) fn known_part(&self, register: Scalar) -> Location {
        let holds_scc =
            self.device.chip().flag(Flag::Scc).is_some_and(|(holder, _)| register == Scalar::Hw(holder));
        if holds_scc { Location::SCC } else { Location::of_scalar(register) }
    }
}
