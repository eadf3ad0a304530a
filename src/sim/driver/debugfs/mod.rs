//! The debugfs nodes of `amdgpu_debugfs.c` and `amdgpu_ttm.c`, with the kernel's errors and quirks.

mod asic;
mod registers;
mod sq;
mod vm;

use std::collections::BTreeMap;
use std::time::Duration;

use asic::Asic;
use serde::Deserialize;
use sq::Sq;
use vm::{PageTables, Physical, Shape};

use super::{CARD, Driver};
use crate::model::{Address, Error, RegionKind, Result};
use crate::os::{Errno, Fd, Pointee, SysResult};
use crate::sim::Machine;

/// Waves take turns whenever this much time has passed.
const TURN: Duration = Duration::from_micros(100);
const INSTRUCTIONS_A_MICROSECOND: u64 = 1;
/// How far the program gets once the debugger has left.
const LAST_INSTRUCTIONS: u64 = 100_000;
const FB_OFFSET: u32 = 0x4f0;
/// This GPU's place in its XGMI hive, and the size of each place, in units of 16 MiB.
const HIVE: [u32; 2] = [3, 0x1000];

/// What is special about the machine.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setup {
    /// By default, what the kernel picks for the chip.
    tables: Option<Shape>,
    /// The chip has one array of two CUs.
    pub small: bool,
    /// Instructions that each wave has run before the debugger comes.
    head_start: u64,
    /// How many waves another tool has halted.
    pub halted: usize,
    /// Every other workgroup has the second VMID.
    two_processes: bool,
    /// The buffers in system memory are not the driver's own.
    userptr: bool,
    /// Writes to SQ_IND_DATA have no effect.
    deaf: bool,
    /// The GPU is reset after this many microseconds.
    reset_after: Option<u64>,
    lockup_timeout: String,
    display: bool,
    no_discovery: bool,
    lockdown: bool,
    unmounted: bool,
    unprivileged: bool,
}

enum Node {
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
    setup: Setup,
    sq: Sq,
    tables: PageTables,
    nodes: BTreeMap<Fd, Node>,
    /// What was written to registers that have no behaviour here, and to each bank's SQ_IND_INDEX.
    plain: BTreeMap<(sq::Bank, u32), u32>,
    gfxoff_holds: u32,
    resets: u32,
    /// Waves stay at their entry until the debugger's first command.
    started: bool,
    now: Duration,
    last_turn: Duration,
    /// Code has been written, and SQC_CACHES not yet.
    stale_code: bool,
    original_code: Vec<(u64, Vec<u8>)>,
    /// What would have upset a real driver or GPU.
    offences: Vec<String>,
}

impl Amdgpu {
    pub fn new(machine: Machine, setup: Setup) -> Result<Self> {
        let chip = machine.dispatcher.chip;
        let asic = Asic::of(chip)
            .ok_or_else(|| Error::Input(format!("--via needs gfx9 to gfx12, not {}", chip.name)))?;
        let asic = if setup.small { Asic { engines: 1, arrays: 1, compute_units: 2, ..asic } } else { asic };
        let slots = asic.xccs * asic.engines * asic.arrays * asic.units() * 4 * asic.slots;
        if machine.dispatcher.berths * machine.dispatcher.group_waves > slots {
            return Err(Error::Input(format!("this GPU has {slots} wave slots; lower --wave-slots")));
        }
        let usual = if asic.is_gfx9() && asic.gc >= [9, 4, 1] { Shape::Further } else { Shape::Usual };
        let hive_offset = asic.offsets.xgmi_lfb_cntl.map_or(0, |_| HIVE[0] * HIVE[1]);
        let vram_base = u64::from(FB_OFFSET + hive_offset) << 24;
        let shape = setup.tables.unwrap_or(usual);
        let mut tables = PageTables::new(shape, asic.is_gfx12(), vram_base);
        let mut original_code = Vec::new();
        for region in machine.memory().regions() {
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
        Ok(Self {
            setup,
            sq,
            tables,
            nodes: BTreeMap::new(),
            plain: BTreeMap::new(),
            gfxoff_holds: 0,
            resets: 0,
            started: false,
            now: Duration::ZERO,
            last_turn: Duration::ZERO,
            stale_code: false,
            original_code,
            offences: Vec::new(),
        })
    }

    fn offend(&mut self, offence: impl Into<String>) {
        let offence = offence.into();
        if !self.offences.contains(&offence) {
            self.offences.push(offence);
        }
    }

    fn run(&mut self, instructions: u64) -> bool {
        let ran = self.resets == 0 && self.sq.run(instructions);
        if ran && self.stale_code && self.sq.machine.dispatcher.chip.wave32 {
            self.offend("waves that ran with a stale instruction cache");
        }
        ran
    }

    fn config(&self) -> Vec<u8> {
        let asic = &self.sq.asic;
        let mut config = [0; 36];
        (config[0], config[1], config[3], config[4]) = (5, asic.engines, asic.compute_units, asic.arrays);
        config[27..29].copy_from_slice(&asic.family);
        bytemuck::cast_slice(&config).to_vec()
    }

    /// How much of an access to memory the driver carries out.
    fn check_memory(&self, system: bool, offset: u64, length: usize) -> SysResult<usize> {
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

    fn read_memory(&self, system: bool, offset: u64, length: usize) -> SysResult<Vec<u8>> {
        let byte = |address| {
            let (place, mut byte) = (Physical { system, address }, [0]);
            self.tables.mapped_at(place).map(|address| self.sq.machine.memory().read(address, &mut byte));
            self.tables.table_byte(place).unwrap_or(byte[0])
        };
        Ok((offset..).take(self.check_memory(system, offset, length)?).map(byte).collect())
    }

    fn write_memory(&mut self, system: bool, offset: u64, bytes: &[u8]) -> SysResult<usize> {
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

impl Driver for Amdgpu {
    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let (asic, setup) = (&self.sq.asic, &self.setup);
        let device = format!("/sys/class/drm/card{CARD}/device");
        let lockdown = if setup.lockdown {
            "none [integrity] confidentiality"
        } else {
            "[none] integrity confidentiality"
        };
        let mut files = vec![
            (format!("{device}/drm/renderD129/dev"), "226:129".to_owned()),
            (
                format!("/sys/class/drm/card{CARD}-DP-1/enabled"),
                if setup.display { "enabled" } else { "disabled" }.into(),
            ),
            ("/sys/kernel/security/lockdown".into(), lockdown.into()),
            ("/sys/module/amdgpu/parameters/lockup_timeout".into(), setup.lockup_timeout.clone()),
            ("/sys/module/amdgpu/parameters/gpu_recovery".into(), "-1".into()),
        ];
        files.extend(
            (!setup.unmounted).then(|| (format!("/sys/kernel/debug/dri/{CARD}/name"), "amdgpu".into())),
        );
        files.extend(asic.offsets.xgmi_lfb_cntl.map(|_| (format!("{device}/xgmi_device_id"), "1".into())));
        for xcc in (0..asic.xccs).filter(|_| !setup.no_discovery) {
            let [major, minor, revision] = asic.gc.map(|part| part.to_string());
            let bases = asic.segments(xcc).map(|base| format!("0x{base:08X}")).join("\n");
            let attributes = [
                ("major", major),
                ("minor", minor),
                ("revision", revision),
                ("harvest", "0x0".into()),
                ("base_addr", bases),
            ];
            files.extend(
                attributes.map(|(name, text)| (format!("{device}/ip_discovery/die/0/GC/{xcc}/{name}"), text)),
            );
        }
        files.into_iter().map(|(path, text)| (path, (text + "\n").into_bytes())).collect()
    }

    fn open(&mut self, fd: Fd, path: &str) -> SysResult<()> {
        let node = match path.strip_prefix(&format!("/sys/kernel/debug/dri/{CARD}/amdgpu_")) {
            None if path == "/dev/dri/renderD129" => Node::Render(Vec::new()),
            Some(_) if self.setup.unmounted => return Err(Errno::ENOENT),
            Some(_) if self.setup.unprivileged => return Err(Errno::EACCES),
            Some("vram") => Node::Memory { system: false },
            Some("iomem") => Node::Memory { system: true },
            Some(_) if self.setup.lockdown => return Err(Errno::ENOENT),
            Some("gca_config") => Node::Config,
            Some("gfxoff") => Node::GfxOff,
            Some("regs2") => Node::Registers([0; 11]),
            Some("gprwave") => Node::Waves([0; 9]),
            _ => return Err(Errno::ENOENT),
        };
        self.nodes.insert(fd, node);
        Ok(())
    }

    fn close(&mut self, fd: Fd) {
        self.nodes.remove(&fd);
    }

    fn read(&mut self, fd: Fd, offset: Option<u64>, length: usize) -> SysResult<Vec<u8>> {
        let offset = offset.unwrap_or(0);
        let bytes = |dwords: Vec<u32>| bytemuck::cast_slice(&dwords).to_vec();
        match self.nodes[&fd] {
            Node::Memory { system } => self.read_memory(system, offset, length),
            _ if !(offset | length as u64).is_multiple_of(4) => Err(Errno::EINVAL),
            Node::Config => Ok(self.config().into_iter().skip(offset as usize).take(length).collect()),
            Node::Registers(state) => self.read_registers(state, offset as u32 / 4, length / 4).map(bytes),
            Node::Waves(state) => self.read_wave(state, offset as u32, length / 4).map(bytes),
            Node::GfxOff | Node::Render(_) => Err(Errno::EINVAL),
        }
    }

    fn write(&mut self, fd: Fd, offset: u64, bytes: &[u8]) -> SysResult<usize> {
        let dwords: Vec<u32> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        match self.nodes[&fd] {
            Node::Memory { system } => return self.write_memory(system, offset, bytes),
            _ if !(offset | bytes.len() as u64).is_multiple_of(4) => return Err(Errno::EINVAL),
            Node::Registers(state) => self.write_registers(state, offset as u32 / 4, &dwords)?,
            Node::GfxOff => {
                for allow in dwords {
                    match self.gfxoff_holds.checked_add_signed(if allow == 0 { 1 } else { -1 }) {
                        Some(holds) => self.gfxoff_holds = holds,
                        None => self.offend("a GFXOFF hold given back that was never taken"),
                    }
                }
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(bytes.len())
    }

    fn ioctl(
        &mut self,
        fd: Fd,
        request: u32,
        argument: &mut [u8],
        _: Option<&mut Pointee>,
    ) -> SysResult<i64> {
        let is = |kind: u32, number: u32, dwords: u32| request == 3 << 30 | dwords << 18 | kind << 8 | number;
        match self.nodes.get_mut(&fd) {
            Some(Node::Registers(state)) if is(0x20, 1, 11) => {
                *state = bytemuck::try_pod_read_unaligned(argument).map_err(|_| Errno::EINVAL)?;
            }
            Some(Node::Waves(state)) if is(0x20, 0, 9) => {
                *state = bytemuck::try_pod_read_unaligned(argument).map_err(|_| Errno::EFAULT)?;
            }
            Some(Node::Render(contexts)) if is(b'd'.into(), 0x42, 4) => {
                let [operation, _, id, _]: [u32; 4] =
                    bytemuck::try_pod_read_unaligned(argument).map_err(|_| Errno::EFAULT)?;
                let answer = match operation {
                    1 => {
                        contexts.push(self.resets);
                        contexts.len() as u32
                    }
                    4 => u32::from(
                        *contexts.get((id as usize).wrapping_sub(1)).ok_or(Errno::EINVAL)? != self.resets,
                    ),
                    _ => return Err(Errno::EINVAL),
                };
                argument.copy_from_slice(bytemuck::cast_slice(&[answer, 0, 0, 0]));
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(0)
    }

    fn elapse(&mut self, time: Duration) {
        self.now += time;
        if self.resets == 0
            && self.setup.reset_after.is_some_and(|after| self.now >= Duration::from_micros(after))
        {
            self.resets += 1;
            self.sq.evict();
        }
        if self.now - self.last_turn >= TURN {
            let passed = self.now - std::mem::replace(&mut self.last_turn, self.now);
            if self.started {
                self.run(passed.as_micros() as u64 * INSTRUCTIONS_A_MICROSECOND);
            }
        }
    }

    fn left_behind(&mut self) -> Vec<String> {
        let mut left = Vec::new();
        if self.gfxoff_holds > 0 {
            left.push(format!("{} holds on GFXOFF", self.gfxoff_holds));
        }
        for (start, code) in &self.original_code {
            let mut now = code.clone();
            self.sq.machine.memory().read(*start, &mut now);
            left.extend(
                code.iter()
                    .zip(now)
                    .position(|(old, new)| *old != new)
                    .map(|at| format!("changed code at {:#x}", start + at as u64)),
            );
        }
        for id in self.sq.machine.waves().filter(|_| self.resets == 0).collect::<Vec<_>>() {
            match (self.sq.is_halted(id), self.sq.halted_by_others.contains(&id)) {
                (true, false) => left.push(format!("wave {} halted", id.0)),
                (false, true) => left.push(format!("wave {} released, which another had halted", id.0)),
                _ => {}
            }
        }
        // The program goes on without us, and may save its results.
        let end = self.sq.machine.now() + LAST_INSTRUCTIONS;
        while self.sq.machine.on_end.is_some() && self.sq.machine.now() < end && self.run(100) {}
        left.append(&mut self.offences);
        left
    }
}
