//! The simulated GPU behind the nodes: its set-up, its memory and its resets.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::asic::Asic;
use super::sq::{self, Sq};
use super::vm::{PageTables, Physical, Shape};
use crate::model::{Address, Error, RegionKind, Result, Scalar};
use crate::os::{Errno, Fd, SysResult};
use crate::sim::via::machine::Machine;

pub const FB_OFFSET: u32 = 0x4f0;
/// This GPU's place in its XGMI hive, and the size of each place, in units of 16 MiB.
pub const HIVE: [u32; 2] = [3, 0x1000];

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

pub enum Node {
    Config,
    GfxOff,
    /// Each with the argument of its last SET_STATE.
    Registers([u32; 11]),
    Waves([u32; 9]),
    Memory {
        system: bool,
    },
    /// The count of resets when each of its contexts was made.
    Render(Vec<u32>),
}

pub struct Amdgpu {
    pub(super) setup: Setup,
    pub(super) sq: Sq,
    pub(super) tables: PageTables,
    pub(super) nodes: BTreeMap<Fd, Node>,
    /// What was written to registers that have no behaviour here, and to each bank's SQ_IND_INDEX.
    pub(super) plain: BTreeMap<(sq::Bank, u32), u32>,
    pub(super) gfxoff_holds: u32,
    pub(super) resets: u32,
    /// A reset has taken the waves.
    pub(super) evicted: bool,
    pub(super) born: Instant,
    pub(super) halted_since: Option<Instant>,
    /// Waves stay at their entry until the debugger's first command.
    pub(super) started: bool,
    pub(super) now: Duration,
    pub(super) last_turn: Duration,
    /// Code has been written, and SQC_CACHES not yet.
    pub(super) stale_code: bool,
    pub(super) original_code: Vec<(u64, Vec<u8>)>,
    /// What would have upset a real driver or GPU.
    pub(super) offences: Vec<String>,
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
        let usual = if asic.is_gfx9() && asic.gc >= [9, 4, 1] { Shape::Further } else { Shape::Usual };
        let hive_offset = asic.offsets.xgmi_lfb_cntl.map_or(0, |_| HIVE[0] * HIVE[1]);
        let vram_base = u64::from(FB_OFFSET + hive_offset) << 24;
        let shape = setup.tables.unwrap_or(usual);
        let mut tables = PageTables::new(shape, asic.is_gfx12(), vram_base);
        let mut original_code = Vec::new();
        for region in machine.regions() {
            tables.map(region.range.clone(), shape == Shape::System || region.kind == RegionKind::Data);
            if region.kind == RegionKind::Code {
                let mut bytes = vec![0; (region.range.end - region.range.start) as usize];
                machine.memory().read(region.range.start, &mut bytes);
                original_code.push((region.range.start, bytes));
            }
        }
        let mut sq = Sq::new(asic, machine, setup.two_processes);
        if setup.head_start > 0 {
            sq.run(setup.head_start);
        }
        for id in sq.machine.waves().take(setup.halted).collect::<Vec<_>>() {
            sq.set_halt(id, true);
            sq.halted_by_others.insert(id);
        }
        for id in Vec::from_iter(sq.machine.waves().filter(|_| setup.abandoned)) {
            sq.set_halt(id, true);
        }
        for id in Vec::from_iter(sq.machine.waves().filter(|_| setup.junk_ttmps)) {
            sq.machine.wave_mut(id).expect("it is resident").set_scalar(Scalar::Ttmp(6), 0x4654_3210);
        }
        Ok(Self {
            gfxoff_holds: setup.abandoned.into(),
            setup,
            sq,
            tables,
            nodes: BTreeMap::new(),
            plain: BTreeMap::new(),
            resets: 0,
            evicted: false,
            born: Instant::now(),
            halted_since: None,
            started: false,
            now: Duration::ZERO,
            last_turn: Duration::ZERO,
            stale_code: false,
            original_code,
            offences: Vec::new(),
        })
    }

    pub(super) fn offend(&mut self, offence: impl Into<String>) {
        let offence = offence.into();
        if !self.offences.contains(&offence) {
            self.offences.push(offence);
        }
    }

    pub(super) fn run(&mut self, instructions: u64) -> bool {
        let ran = !self.evicted && self.sq.run(instructions);
        if ran && self.stale_code && self.sq.machine.chip().wave32 {
            self.offend("waves that ran with a stale instruction cache");
        }
        ran
    }

    pub(super) fn reset(&mut self) {
        (self.resets, self.evicted) = (self.resets + 1, true);
        self.sq.evict();
    }

    /// `amdgpu_job_timedout`.
    pub(super) fn watch_job(&mut self, timeout: Duration) {
        let waves = Vec::from_iter(self.sq.machine.waves().filter(|_| !self.evicted));
        if !waves.into_iter().any(|id| self.sq.is_halted(id)) {
            self.halted_since = None;
        } else if self.halted_since.get_or_insert_with(Instant::now).elapsed() > timeout {
            self.offend("a reset for the job timeout");
            self.reset();
        }
    }

    pub(super) fn config(&self) -> Vec<u8> {
        let asic = &self.sq.asic;
        let mut config = [0; 36];
        (config[0], config[1], config[3], config[4]) = (5, asic.engines, asic.compute_units, asic.arrays);
        config[27..29].copy_from_slice(&asic.family);
        bytemuck::cast_slice(&config).to_vec()
    }

    /// How much of an access to memory the driver carries out.
    pub(super) fn check_memory(&self, system: bool, offset: u64, length: usize) -> SysResult<usize> {
        let size = self.tables.vram_size();
        if system {
            let owned = |address| {
                let place = Physical { system, address };
                self.tables.table_byte(place).is_some()
                    || !self.setup.userptr && self.tables.mapped_at(place).is_some()
            };
            (offset..offset + length as u64).all(owned).then_some(length).ok_or(Errno::EPERM)
        } else if !(offset | length as u64).is_multiple_of(4) {
            Err(Errno::EINVAL)
        } else if offset >= size {
            Err(Errno::ENXIO)
        } else {
            Ok(length.min((size - offset) as usize))
        }
    }

    pub(super) fn read_memory(&self, system: bool, offset: u64, length: usize) -> SysResult<Vec<u8>> {
        let byte = |address| {
            let (place, mut byte) = (Physical { system, address }, [0]);
            self.tables.mapped_at(place).map(|address| self.sq.machine.memory().read(address, &mut byte));
            self.tables.table_byte(place).unwrap_or(byte[0])
        };
        Ok((offset..).take(self.check_memory(system, offset, length)?).map(byte).collect())
    }

    pub(super) fn write_memory(&mut self, system: bool, offset: u64, bytes: &[u8]) -> SysResult<usize> {
        let length = self.check_memory(system, offset, bytes.len())?;
        for (address, byte) in (offset..).zip(&bytes[..length]) {
            match self.tables.mapped_at(Physical { system, address }) {
                Some(address) if self.sq.machine.write(Address::global(address), &[*byte]).is_ok() => {
                    let is_code =
                        |(start, code): &(u64, Vec<u8>)| address.wrapping_sub(*start) < code.len() as u64;
                    self.stale_code |= self.original_code.iter().any(is_code);
                }
                _ => self.offend("a write to memory that is not the process's"),
            }
        }
        Ok(length)
    }
}
