//! The device as a debugger sees it: its waves, and each space of memory.

use std::sync::Arc;

use super::gpu::{Change, Device};
use crate::model::{
    self, Address, Error, Lanes, Location, Reason, Result, Space, Stop, Vector, WaveId, WaveInfo,
    lane_ranges, lanes_in,
};
use crate::sim::check::RegisterId;
use crate::sim::dispatch::Dispatch;
use crate::sim::exec::swizzle;
use crate::sim::memory::PAGE;
use crate::sim::wave::Wave;
use crate::sim::workgroup::{Resident, Workgroup};

/// A report names no more of a deep stack.
const REPORTED_CALLERS: usize = 16;

impl Device {
    /// The resident waves, by rising id.
    pub fn waves(&self) -> impl Iterator<Item = WaveId> {
        let groups = self
            .state
            .active
            .iter()
            .flat_map(|active| active.groups.iter().map(|slot| (&active.dispatch, slot)));
        groups.flat_map(|(dispatch, slot)| {
            let resident = (0..dispatch.group_waves).filter(|&index| slot.is_resident(dispatch, index));
            resident.map(|index| dispatch.wave_id(slot.number, index))
        })
    }

    pub fn is_resident(&self, wave: WaveId) -> bool {
        self.dispatch_of(wave).is_some()
    }

    /// That of a resident wave.
    pub fn dispatch_of(&self, wave: WaveId) -> Option<&Arc<Dispatch>> {
        let (place, index) = self.state.locate(wave)?;
        let (dispatch, slot) = self.state.at(place);
        slot.is_resident(dispatch, index).then_some(dispatch)
    }

    /// Whether the wave is resident, and neither halted nor in a barrier.
    pub fn can_run(&self, wave: WaveId) -> bool {
        self.state.locate(wave).is_some_and(|(place, index)| {
            let (dispatch, slot) = self.state.at(place);
            slot.can_run(dispatch, index)
        })
    }

    /// A resident wave's workgroup, and its index there.
    pub fn group(&self, wave: WaveId) -> Option<(&Arc<Workgroup>, u32)> {
        self.state.group(wave)
    }

    pub fn wave(&self, wave: WaveId) -> Option<&Wave> {
        self.group(wave).and_then(|(group, index)| Some(&group.resident(index)?.wave))
    }

    /// None is known if the wave lacks the register.
    pub fn lanes(&self, wave: WaveId, register: Vector) -> Lanes {
        let values = self.wave(wave).and_then(|wave| wave.vector(register));
        let mut lanes = Lanes::from_values(values.unwrap_or_default().iter().copied());
        if self.group(wave).is_some_and(|(group, _)| !group.gaps.is_empty()) {
            let is_unknown = |&lane: &u8| !self.knows(wave, Location::of_vector(register, lane));
            lanes_in(lanes.known).filter(is_unknown).for_each(|lane| lanes.known &= !(1 << lane));
        }
        lanes
    }

    pub fn wave_mut(&mut self, wave: WaveId) -> Option<&mut Wave> {
        Some(&mut self.resident_mut(wave)?.wave)
    }

    pub fn resident_mut(&mut self, wave: WaveId) -> Option<&mut Resident> {
        self.state.group_mut(wave).and_then(|(group, index)| group.resident_mut(index))
    }

    /// As `wave_mut`, for a debugger that will write a register in some lanes.
    pub fn wave_to_write(&mut self, wave: WaveId, registers: &[RegisterId], lanes: u64) -> Option<&mut Wave> {
        let (group, index) = self.checked_group(wave)?;
        let Resident { wave, record, .. } = group.resident_mut(index)?;
        record.data.define(registers, lanes, wave);
        Some(wave)
    }

    /// A wave's workgroup, ready for the checks to hear what a debugger writes there.
    fn checked_group(&mut self, wave: WaveId) -> Option<(&mut Workgroup, u32)> {
        let (group, index) = self.state.group_mut(wave)?;
        self.checker.iter().for_each(|checker| group.begin_checks(checker));
        Some((group, index))
    }

    pub fn info(&self, wave: WaveId) -> Option<WaveInfo> {
        let (place, index) = self.state.locate(wave)?;
        let (dispatch, slot) = self.state.at(place);
        let waits = |group: &Arc<Workgroup>| group.resident(index).is_some_and(|one| group.in_barrier(one));
        slot.is_resident(dispatch, index).then(|| WaveInfo {
            slot: dispatch.hardware_slot(slot.slot, index),
            in_barrier: slot.built.get().is_some_and(waits),
            ..dispatch.wave_info(wave)
        })
    }

    pub fn dispatch_info(&self, dispatch: &Dispatch) -> model::Dispatch {
        let registers = &dispatch.registers;
        let entry = registers.packet.map_or(registers.program, |packet| packet.entry);
        model::Dispatch {
            id: dispatch.id,
            kernel: self.symbols.kernel_name(entry).map(String::from),
            entry: Some(entry),
            kernarg: registers.packet.map(|packet| packet.kernarg),
            grid: Some(registers.grid),
            block: Some(registers.block),
        }
    }

    /// The bytes and the text of the instruction at `pc`, as a resident wave would run it.
    pub fn disassemble(&self, wave: WaveId, pc: u64) -> Option<(Vec<u8>, String)> {
        self.code.disassemble(pc, self.dispatch_of(wave)?.lanes(), self.memory())
    }

    /// A few lines for a run with no debugger: why a wave stopped, where, and which wave it is.
    pub fn report(&self, wave: WaveId, stop: &Stop) -> String {
        let pc = stop.instruction.or(self.wave(wave).map(|wave| wave.pc)).unwrap_or_default();
        let signal = match stop.reason {
            Reason::MemoryViolation => "SIGSEGV, ",
            Reason::IllegalInstruction => "SIGILL, ",
            Reason::FloatException => "SIGFPE, ",
            Reason::Assert => "SIGABRT, ",
            _ => "",
        };
        // Only the lanes that fail an assert take the branch to its trap.
        let asserted = self.wave(wave).filter(|_| stop.reason == Reason::Assert);
        let lanes = asserted.map_or(String::new(), |wave| format!(" in lanes {}", lane_ranges(wave.exec())));
        let mut report = format!("{signal}{stop}{lanes}\n  at:          {}", self.symbols.describe(pc));
        for call in self.callers(wave, pc).into_iter().take(REPORTED_CALLERS) {
            report += &format!("\n  called from: {}", self.symbols.describe(call));
        }
        report.extend(self.disassemble(wave, pc).map(|(_, text)| format!("\n  instruction: {text}")));
        report.extend(self.info(wave).map(|info| format!("\n  wave:        {info}")));
        report.extend(stop.fix.iter().map(|fix| format!("\n  fix:         {fix}")));
        report
    }

    /// Fills the prefix of `buffer` that can be read, and returns its length. Breakpoints show as their traps.
    pub fn read(&self, address: Address, buffer: &mut [u8]) -> usize {
        let length = self.read_regardless(address, buffer);
        match address.space {
            Space::Global => length,
            Space::Lds(wave) | Space::Private(wave, _) => {
                self.known_bytes(wave, Location::in_memory(address, length as u32)) as usize
            }
        }
    }

    /// How many of some bytes come before the first that a resumed snapshot lacks.
    pub fn known_bytes(&self, wave: WaveId, location: Location) -> u32 {
        let group = self
            .state
            .locate(wave)
            .and_then(|(place, index)| Some((self.state.at(place).1.built.get()?, index)));
        group.map_or(location.bytes, |(group, index)| group.gaps.known_bytes(index, location))
    }

    pub fn knows(&self, wave: WaveId, location: Location) -> bool {
        self.known_bytes(wave, location) == location.bytes
    }

    /// Says whether some bytes of a wave or of its workgroup are known.
    pub fn set_known(&mut self, wave: WaveId, location: Location, known: bool) {
        if let Some((group, index)) = self.state.group_mut(wave) {
            if known { group.gaps.close(index, location) } else { group.gaps.open(index, location) }
        }
    }

    /// As `read`, with zeros for what a resumed snapshot lacks.
    fn read_regardless(&self, address: Address, buffer: &mut [u8]) -> usize {
        match address.space {
            Space::Global => self.read_trace(address.offset, buffer).unwrap_or_else(|| {
                let length = self.memory().read(address.offset, buffer);
                self.code.show_breakpoints(address.offset, &mut buffer[..length]);
                length
            }),
            Space::Lds(wave) => {
                let place = self.state.locate(wave).map(|(place, _)| self.state.at(place));
                let lds = place.map_or(&[][..], |(dispatch, slot)| &slot.get(dispatch).lds);
                let lds = lds.get(address.offset as usize..).unwrap_or_default();
                let length = lds.len().min(buffer.len());
                buffer[..length].copy_from_slice(&lds[..length]);
                length
            }
            Space::Private(wave, lane) => {
                let bytes = self.private(wave, lane, address.offset).zip(buffer.chunks_mut(1));
                bytes.map_while(|(at, byte)| (self.memory().read(at, byte) == 1).then_some(())).count()
            }
        }
    }

    /// `None` unless the address is in the thread trace unit's buffers.
    fn read_trace(&self, address: u64, buffer: &mut [u8]) -> Option<usize> {
        if self.memory().is_mapped(address) { None } else { self.trace.read(address, buffer) }
    }

    /// Writes all of the bytes or none, even those that are read-only to waves.
    pub fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        self.check_writable(address, bytes.len())?;
        let written = address.offset..address.offset.saturating_add(bytes.len() as u64);
        if let Space::Lds(wave) | Space::Private(wave, _) = address.space {
            self.set_known(wave, Location::in_memory(address, bytes.len() as u32), true);
        }
        match address.space {
            Space::Global => self.write_global(address.offset, bytes),
            Space::Lds(wave) => {
                self.note(Change::Replayable);
                if let Some((group, _)) = self.checked_group(wave) {
                    group.lds[address.offset as usize..][..bytes.len()].copy_from_slice(bytes);
                    group.record.data.define(written);
                }
                Ok(())
            }
            Space::Private(wave, lane) => {
                if let Some(resident) =
                    self.checked_group(wave).and_then(|(group, index)| group.resident_mut(index))
                {
                    resident.record.data.define_scratch(written, lane);
                }
                let places: Vec<_> = self.private(wave, lane, address.offset).zip(bytes.chunks(1)).collect();
                places.into_iter().try_for_each(|(at, byte)| self.write_global(at, byte))
            }
        }
    }

    pub fn check_writable(&self, address: Address, bytes: usize) -> Result<()> {
        let in_handler =
            self.own_handler.is_some_and(|own| address.offset.wrapping_sub(own.tba) < PAGE as u64);
        if address.space == Space::Global && in_handler {
            return Err(Error::Refused("the trap handler cannot be changed".into()));
        }
        if self.read_regardless(address, &mut vec![0; bytes]) < bytes {
            return Err(Error::Refused(format!("the {bytes} bytes at {address} are not all mapped")));
        }
        Ok(())
    }

    fn write_global(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        if self.read_trace(address, &mut []).is_some() {
            return Ok(());
        }
        let written = self.state.memory.write(address, bytes);
        if written != Some(false) {
            self.note(Change::Replayable);
        }
        if self.memory().is_executable(address) {
            self.code.invalidate(address..address + bytes.len() as u64);
            self.note_new_code();
        }
        written
            .map(drop)
            .ok_or_else(|| Error::Refused(format!("the host's memory at {address:#x} cannot be written")))
    }

    /// Copies the host's pages at these addresses now, so that the past keeps what a `write` is about to replace.
    pub fn preserve(&self, address: Address, bytes: usize) {
        let places: Vec<_> = match address.space {
            Space::Global => (address.offset..).take(bytes).collect(),
            Space::Private(wave, lane) => self.private(wave, lane, address.offset).take(bytes).collect(),
            Space::Lds(_) => Vec::new(),
        };
        places.into_iter().for_each(|at| _ = self.memory().readable(at, 1));
    }

    /// Waves trap there, but memory does not change. So no checkpoint holds a breakpoint, and its trap takes no tick.
    pub fn set_breakpoint(&mut self, address: u64, set: bool) -> Result<()> {
        if set {
            self.check_writable(Address::global(address), 4)?;
        }
        self.code.set_breakpoint(address, set);
        Ok(())
    }

    /// Where each byte of a lane's scratch is in GPUVM, from `offset` on.
    fn private(&self, wave: WaveId, lane: u8, offset: u64) -> impl Iterator<Item = u64> + use<> {
        let scratch =
            self.group(wave).filter(|(group, _)| lane < group.dispatch.lanes()).map(|(group, index)| {
                let dispatch = &group.dispatch;
                let (base, lanes) = (group.scratch(index).start, dispatch.lanes());
                (offset..dispatch.registers.scratch.lane_bytes.into())
                    .map(move |offset| base + swizzle(offset, lane, lanes))
            });
        scratch.into_iter().flatten()
    }
}
