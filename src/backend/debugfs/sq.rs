//! The SQ's window on its waves: their records, SQ_CMD, and the registers behind SQ_IND_INDEX.

use super::nodes::{Instance, Nodes, Part, Place};
use super::tables::Layout;
use crate::amdgpu::chip::{Chip, Flag};
use crate::amdgpu::regdb::Location;
use crate::amdgpu::wave_record::WaveRecord;
use crate::model::{Error, HwReg, Result, Scalar, Slot};
use crate::target::Bank;

/// What an empty slot reads as, and the rest of a record whose wave ended while it was read.
const EMPTY_SLOT: u32 = 0xBEBE_BEEF;
const SIMDS: u8 = 4;
/// SQIND_WAVE_SGPRS_OFFSET and SQIND_WAVE_VGPRS_OFFSET in the driver.
pub const SGPR_INDEX: u32 = 0x200;
pub const VGPR_INDEX: u32 = 0x400;

#[derive(Clone, Copy)]
pub enum Command {
    Halt,
    Resume,
    Step,
}

impl Command {
    /// CMD and DATA.
    fn fields(self) -> (&'static str, u32) {
        match self {
            Self::Halt => ("SETHALT", 1),
            Self::Resume => ("SETHALT", 0),
            Self::Step => ("SINGLE_STEP", 0),
        }
    }
}

/// A live wave's state registers, as the driver's `read_wave_data` gives them.
#[derive(Clone)]
pub struct Record {
    chip: &'static Chip,
    layout: &'static Layout,
    dwords: Vec<u32>,
}

impl Record {
    fn named(&self, name: &str) -> Option<u32> {
        self.dwords.get(1 + self.layout.record.iter().position(|held| held == name)?).copied()
    }

    pub fn scalar(&self, register: Scalar) -> Option<u64> {
        let pair = |low, high| Some(u64::from(self.named(low)?) | u64::from(self.named(high)?) << 32);
        match register {
            Scalar::Pc => pair("PC_LO", "PC_HI").map(crate::model::canonical),
            Scalar::Exec => pair("EXEC_LO", "EXEC_HI"),
            Scalar::M0 => self.named("M0").map(u64::from),
            Scalar::Hw(register) => self.named(register.name()).map(u64::from),
            _ => None,
        }
    }

    pub fn view(&self) -> WaveRecord<impl Fn(HwReg) -> Option<u32>> {
        WaveRecord::new(self.chip, |register| self.named(register.name()))
    }

    pub fn is(&self, flag: Flag) -> bool {
        self.view().flag(flag) == Some(true)
    }

    pub fn is_halted(&self) -> bool {
        self.view().halted() == Some(true)
    }

    pub fn pc(&self) -> u64 {
        self.scalar(Scalar::Pc).unwrap_or_default()
    }

    pub fn vmid(&self) -> u8 {
        self.view().vmid().unwrap_or_default()
    }

    /// Whether both could be of one wave: these registers never change during its life.
    pub fn matches(&self, other: &Self) -> bool {
        let released_vgprs = self.is(Flag::NoVgprs) || other.is(Flag::NoVgprs);
        let same = |name| self.named(name) == other.named(name);
        ["HW_ID", "HW_ID1", "HW_ID2", "LDS_ALLOC"].into_iter().all(same)
            && (released_vgprs || same("GPR_ALLOC"))
    }
}

impl Nodes {
    pub fn instances(&self) -> Vec<Instance> {
        let gpu = &self.identity;
        // A WGP is two CUs, and has one instance for each of its four SIMDs.
        let count = if gpu.chip.wave32 { gpu.compute_units / 2 * SIMDS } else { gpu.compute_units };
        let mut instances = Vec::new();
        for xcc in gpu.xccs() {
            for se in 0..gpu.engines {
                for array in 0..gpu.arrays {
                    instances.extend((0..count).map(|index| Instance { xcc, se, array, index }));
                }
            }
        }
        instances
    }

    /// The slots of an instance, or none if it is idle.
    pub fn busy_places(&mut self, instance: Instance) -> Result<Vec<Place>> {
        let first = Place { instance, simd: 0, wave: 0 };
        let status = self.read_indirect(first, self.index_of("SQ_DEBUG_STS_LOCAL")?)?;
        if status == EMPTY_SLOT || self.register("SQ_DEBUG_STS_LOCAL")?.get(status, "BUSY") == Some(0) {
            return Ok(Vec::new());
        }
        let (simds, slots) = (if self.identity.chip.wave32 { 1 } else { SIMDS }, self.identity.layout.slots);
        Ok((0..simds).flat_map(|simd| (0..slots).map(move |wave| Place { instance, simd, wave })).collect())
    }

    /// Engines are numbered through all XCCs.
    pub fn slot(&self, place: Place) -> Slot {
        let Instance { xcc, se, array, index } = place.instance;
        let has_wgps = self.identity.chip.wave32;
        let (unit, simd) = if has_wgps { (index / SIMDS, index % SIMDS) } else { (index, place.simd) };
        Slot { se: xcc * self.identity.engines + se, array, unit, simd, wave: place.wave, has_wgps }
    }

    /// `None` if the slot is empty.
    pub fn record(&mut self, place: Place) -> Result<Option<Record>> {
        let (chip, layout) = (self.identity.chip, self.identity.layout);
        let dwords = self.read_wave(place, Part::Record, 1 + layout.record.len())?;
        // Older kernels leave out the last register.
        if dwords.len() < layout.record.len() || dwords[0] != layout.record_type {
            return Err(Error::System(format!(
                "the driver's wave records are not those of {}; report this, with --record",
                chip.name
            )));
        }
        let record = Record { chip, layout, dwords };
        let torn = [HwReg::GprAlloc, HwReg::IbSts, HwReg::Mode]
            .iter()
            .any(|held| record.named(held.name()) == Some(EMPTY_SLOT));
        // A slot that the chip lacks may answer for another.
        let here = record.view().slot().is_some_and(|slot| slot.wave == place.wave);
        Ok((record.is(Flag::Valid) && here && !torn).then_some(record))
    }

    /// Reads one register where `record` reads them all. An empty slot may seem halted too.
    pub fn seems_halted(&mut self, place: Place) -> Result<bool> {
        let Some((register, halt)) = self.identity.chip.flag(Flag::Halt) else { return Ok(true) };
        let value = self.read_indirect(place, self.index_of(&format!("SQ_WAVE_{}", register.name()))?)?;
        Ok(value != EMPTY_SLOT && halt.get(value) != 0)
    }

    pub fn index_of(&self, name: &str) -> Result<u32> {
        match self.register(name)?.location {
            Location::Indirect(index) => Ok(index),
            _ => Err(Error::Refused(format!("{name} is not a register of a wave"))),
        }
    }

    /// Points SQ_IND_INDEX at a register, and writes `data` to SQ_IND_DATA, which follows it.
    fn point_at(&mut self, place: Place, lane: u8, index: u32, data: Option<u32>) -> Result<()> {
        let register = self.register("SQ_IND_INDEX")?;
        let selection = register.compose(&[
            ("WAVE_ID", place.wave.into()),
            ("SIMD_ID", place.simd.into()),
            ("THREAD_ID", lane.into()),
            ("WORKITEM_ID", lane.into()),
            ("FORCE_READ", 1),
            ("INDEX", index),
        ]);
        let values: Vec<u32> = [selection].into_iter().chain(data).collect();
        self.write(place.instance.xcc, place.instance.bank(), register, &values)
    }

    pub fn read_indirect(&mut self, place: Place, index: u32) -> Result<u32> {
        self.point_at(place, 0, index, None)?;
        let [value] = self.read(place.instance.xcc, place.instance.bank(), self.register("SQ_IND_DATA")?)?;
        Ok(value)
    }

    pub fn write_indirect(&mut self, place: Place, lane: u8, index: u32, value: u32) -> Result<()> {
        self.point_at(place, lane, index, Some(value))
    }

    /// The value of a field of SQ_CMD, or why this chip has none.
    fn command_value(&self, field: &str, name: &str) -> Result<u32> {
        let value = self.register("SQ_CMD")?.field(field).and_then(|field| field.value_of(name));
        value.ok_or_else(|| {
            Error::Refused(format!(
                "{} has no {name} command, so debugfs can neither step it nor pass a breakpoint; use attach --pid",
                self.identity.chip.name
            ))
        })
    }

    pub fn supports(&self, command: Command) -> Result<()> {
        self.command_value("CMD", command.fields().0).map(drop)
    }

    fn send(
        &mut self,
        xcc: u8,
        bank: Bank,
        command: Command,
        mode: &str,
        whom: [(&str, u32); 2],
    ) -> Result<()> {
        let (name, data) = command.fields();
        let what = [
            ("CMD", self.command_value("CMD", name)?),
            ("DATA", data),
            ("MODE", self.command_value("MODE", mode)?),
        ];
        let register = self.register("SQ_CMD")?;
        self.write(xcc, bank, register, &[register.compose(&what) | register.compose(&whom)])
    }

    pub fn command(&mut self, place: Place, command: Command) -> Result<()> {
        let whom = [("WAVE_ID", place.wave.into()), ("SIMD_ID", place.simd.into())];
        self.send(place.instance.xcc, place.instance.bank(), command, "SINGLE", whom)
    }

    /// To every wave, or to those of one VMID.
    pub fn broadcast(&mut self, vmid: Option<u8>, command: Command) -> Result<()> {
        let whom = [("CHECK_VMID", vmid.is_some().into()), ("VM_ID", vmid.unwrap_or(0).into())];
        self.identity.xccs().try_for_each(|xcc| self.send(xcc, Bank::default(), command, "BROADCAST", whom))
    }

    pub fn invalidate_instruction_caches(&mut self) -> Result<()> {
        let register = self.register("SQC_CACHES")?;
        let value = register.compose(&[("TARGET_INST", 1), ("INVALIDATE", 1)]);
        self.identity.xccs().try_for_each(|xcc| self.write(xcc, Bank::default(), register, &[value]))
    }
}
