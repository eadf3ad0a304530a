//! A wave's architectural state: what its instructions can read and write.

use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};

use crate::amdgpu::chip::{Chip, Flag};
use crate::amdgpu::regdb::Field;
use crate::model::{HwReg, Location, Scalar, Storage, Vector};

/// One vector register in 32 lanes. A wave64 has two rows for each register, so that one loop serves both sizes.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Row(pub [u32; Row::LANES]);

impl Row {
    pub const LANES: usize = 32;
    pub const ZERO: Self = Self::splat(0);

    #[inline(always)]
    pub const fn splat(value: u32) -> Self {
        Self([value; Self::LANES])
    }

    /// Sets each lane from its number.
    #[inline(always)]
    pub fn fill(&mut self, value: impl Fn(usize) -> u32) {
        for lane in 0..Self::LANES {
            self.0[lane] = value(lane);
        }
    }
}

/// Places in `Wave::scalars`, after the SGPRs.
pub mod slot {
    pub const VCC: u8 = 106;
    pub const TTMP: u8 = 108;
    pub const M0: u8 = 124;
    pub const EXEC: u8 = 126;
    pub const FLAT_SCRATCH: u8 = 128;
    pub const XNACK_MASK: u8 = 130;
    /// 0 or 1, and followed by a zero so that it can be read as 64 bits.
    pub const SCC: u8 = 132;
    /// Like `SCC`, but brought up to date only for an instruction that reads them.
    pub const VCCZ: u8 = 134;
    pub const EXECZ: u8 = 136;
    pub const TBA: u8 = 138;
    pub const TMA: u8 = 140;
    /// MODE.FP16_OVFL, as a mask of all lanes or none.
    pub const FP16_OVFL: u8 = 142;
    /// The start of 16 slots that read as zero.
    pub const ZERO: u8 = 144;
    /// The start of 16 slots that nothing reads.
    pub const DISCARD: u8 = 160;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wave {
    pub pc: u64,
    /// Any `u8` is a valid index, which spares every instruction a bounds check.
    pub scalars: [u32; 256],
    pub vgprs: Vec<Row>,
    pub agprs: Vec<Row>,
    /// gfx10's shared VGPRs, which a wave64 numbers after its own. Both rows of each hold the same values.
    pub shared_vgprs: Vec<Row>,
    /// Indexed by `HwReg`. SCC, EXECZ and VCCZ are filled in when read.
    hardware: [u32; HwReg::ALL.len()],
    pub mode: Mode,
    lanes: u8,
    target: Target,
}

/// What ALU instructions need of MODE, kept decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mode {
    /// FP_ROUND: f32 in bits 1:0; f64 and f16 in bits 3:2.
    pub round: u8,
    /// FP_DENORM, in the same order. In each pair bit 0 keeps denormal inputs and bit 1 denormal results.
    pub denorm: u8,
    pub ieee: bool,
    pub dx10_clamp: bool,
    /// The float exceptions that trap, in the order of TRAPSTS.EXCP.
    pub exceptions: u8,
    pub gpr_index: bool,
    /// The banks of an instruction's VGPRs, as `Inst::in_banks` takes them.
    pub vgpr_banks: u8,
    /// VSKIP: vector instructions do nothing.
    pub skips_vectors: bool,
    /// The classes of instructions that must leave their fast paths.
    pub unusual: u8,
    /// The classes whose denormal inputs and results are all zero. It always has `ALWAYS`.
    pub flushed: u8,
}

impl Mode {
    /// Where `vgpr_banks` is in MODE, by the kernel's trap handler for gfx12.1. Its register headers lack the field.
    pub const BANKS_SHIFT: u32 = 12;

    /// Classes of instructions: all of them, and those on f32, on f64 and on f16.
    pub const ALWAYS: u8 = 1;
    pub const SINGLE: u8 = 2;
    pub const DOUBLE: u8 = 4;
    pub const HALF: u8 = 8;
    /// Those whose fast paths take no account of GPR_IDX_EN.
    pub const UNINDEXED: u8 = 16;
}

/// A chip that compares by identity.
#[derive(Clone, Copy)]
struct Target(&'static Chip);

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl std::fmt::Debug for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.name)
    }
}

impl Wave {
    /// A wave of 32 or 64 lanes with every register zero.
    pub fn new(chip: &'static Chip, lanes: u8, vgprs: u16, agprs: u16) -> Self {
        let rows = |count: u16| vec![Row::ZERO; usize::from(count) * usize::from(lanes) / Row::LANES];
        let mut wave = Self {
            pc: 0,
            scalars: [0; 256],
            vgprs: rows(vgprs),
            agprs: rows(agprs),
            shared_vgprs: Vec::new(),
            hardware: [0; HwReg::ALL.len()],
            mode: Mode::default(),
            lanes,
            target: Target(chip),
        };
        wave.decode_mode();
        wave
    }

    /// Appends registers in which lanes n and n + 32 are one.
    pub fn share_vgprs(&mut self, count: u16) {
        self.shared_vgprs = vec![Row::ZERO; 2 * usize::from(count)];
    }

    pub fn chip(&self) -> &'static Chip {
        self.target.0
    }

    pub fn lanes(&self) -> u8 {
        self.lanes
    }

    /// Rows for each vector register.
    pub fn halves(&self) -> usize {
        usize::from(self.lanes) / Row::LANES
    }

    /// Those that a `Vector` can name: the first bank's.
    pub fn vgpr_count(&self) -> u16 {
        (self.vgprs.len() / self.halves()).min(256) as u16
    }

    pub fn agpr_count(&self) -> u16 {
        (self.agprs.len() / self.halves()) as u16
    }

    /// What a clone costs.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + (self.vgprs.len() + self.agprs.len() + self.shared_vgprs.len()) * size_of::<Row>()
    }

    /// The active lanes.
    #[inline]
    pub fn exec(&self) -> u64 {
        self.lane_mask(slot::EXEC)
    }

    /// Whether every lane is active.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.exec() == u64::MAX >> (64 - self.lanes)
    }

    /// A mask of one bit for each lane, from one or two scalar slots.
    #[inline]
    pub fn lane_mask(&self, slot: u8) -> u64 {
        if self.lanes == 64 { self.pair(slot) } else { self.word(slot).into() }
    }

    #[inline]
    pub fn set_lane_mask(&mut self, slot: u8, mask: u64) {
        if self.lanes == 64 { self.set_pair(slot, mask) } else { self.set_word(slot, mask as u32) }
    }

    #[inline]
    pub fn word(&self, slot: u8) -> u32 {
        self.scalars[usize::from(slot)]
    }

    #[inline]
    pub fn set_word(&mut self, slot: u8, value: u32) {
        self.scalars[usize::from(slot)] = value;
    }

    #[inline]
    pub fn pair(&self, slot: u8) -> u64 {
        u64::from(self.word(slot)) | u64::from(self.word(slot.wrapping_add(1))) << 32
    }

    #[inline]
    pub fn set_pair(&mut self, slot: u8, value: u64) {
        self.set_word(slot, value as u32);
        self.set_word(slot.wrapping_add(1), (value >> 32) as u32);
    }

    pub fn scalar(&self, register: Scalar) -> u64 {
        match (register, slot_of(register)) {
            (Scalar::Hw(register), _) => self.hardware(register).into(),
            (_, None) => self.pc,
            (_, Some(slot)) if register.bytes() == 8 => self.pair(slot),
            (_, Some(slot)) => self.word(slot).into(),
        }
    }

    pub fn set_scalar(&mut self, register: Scalar, value: u64) {
        match (register, slot_of(register)) {
            (Scalar::Hw(register), _) => self.set_hardware(register, value as u32),
            (_, None) => self.pc = value,
            (_, Some(slot)) if register.bytes() == 8 => self.set_pair(slot, value),
            (_, Some(slot)) => self.set_word(slot, value as u32),
        }
    }

    /// Sets the trap handler's address and that of its data, which a handler can ask for.
    pub fn set_trap_addresses(&mut self, tba: u64, tma: u64) {
        self.set_pair(slot::TBA, tba);
        self.set_pair(slot::TMA, tma);
    }

    /// One value for each lane, or `None` if the wave was not given that register.
    pub fn vector(&self, register: Vector) -> Option<&[u32]> {
        let (file, number) = match register {
            Vector::Vgpr(number) => (&self.vgprs, usize::from(number)),
            Vector::Agpr(number) => (&self.agprs, usize::from(number)),
        };
        file.get(number * self.halves()..(number + 1) * self.halves()).map(bytemuck::cast_slice)
    }

    pub fn vector_mut(&mut self, register: Vector) -> Option<&mut [u32]> {
        let halves = self.halves();
        let (file, number) = match register {
            Vector::Vgpr(number) => (&mut self.vgprs, usize::from(number)),
            Vector::Agpr(number) => (&mut self.agprs, usize::from(number)),
        };
        file.get_mut(number * halves..(number + 1) * halves).map(bytemuck::cast_slice_mut)
    }

    /// The bytes of some registers. `None` for memory, and for a register that the wave was not given.
    pub fn read(&self, Location { storage, offset, bytes }: Location) -> Option<Vec<u8>> {
        let in_file = |file: &[Row], lane: u8, number: usize| {
            let at = number * usize::from(self.lanes) + usize::from(lane);
            bytemuck::cast_slice::<_, u32>(file).get(at).copied().filter(|_| lane < self.lanes)
        };
        let dword = |number: usize| match storage {
            Storage::Vgprs(lane) => in_file(&self.vgprs, lane, number).or_else(|| {
                in_file(&self.shared_vgprs, lane, number.checked_sub(self.vgprs.len() / self.halves())?)
            }),
            Storage::Agprs(lane) => in_file(&self.agprs, lane, number),
            Storage::Sgprs => self.scalars[..Scalar::SGPRS.into()].get(number).copied(),
            Storage::Special(register) => self.scalars.get(usize::from(slot_of(register)?) + number).copied(),
            Storage::Scc => Some(self.word(slot::SCC)),
            Storage::Global | Storage::Lds | Storage::Private(_) => None,
        };
        let places = (offset as usize..).take(bytes as usize);
        places.map(|at| Some(dword(at / 4)?.to_le_bytes()[at % 4])).collect()
    }

    pub fn hardware(&self, register: HwReg) -> u32 {
        let derived = [
            (Flag::Scc, self.word(slot::SCC) != 0),
            (Flag::Execz, self.exec() == 0),
            (Flag::Vccz, self.lane_mask(slot::VCC) == 0),
        ];
        derived.into_iter().fold(self.hardware[register as usize], |value, (flag, set)| {
            match self.chip().flag(flag) {
                Some((holder, field)) if holder == register => field.set(value, set.into()),
                _ => value,
            }
        })
    }

    pub fn set_hardware(&mut self, register: HwReg, value: u32) {
        self.hardware[register as usize] = value;
        if let Some((_, field)) = self.chip().flag(Flag::Scc).filter(|(holder, _)| *holder == register) {
            self.set_word(slot::SCC, field.get(value));
        }
        if matches!(register, HwReg::Mode | HwReg::TrapCtrl) {
            self.decode_mode();
        }
    }

    /// False if the chip has no such flag.
    pub fn flag(&self, flag: Flag) -> bool {
        self.chip().flag(flag).is_some_and(|(register, field)| match flag {
            Flag::Scc | Flag::Execz | Flag::Vccz => field.get(self.hardware(register)) != 0,
            _ => field.get(self.hardware[register as usize]) != 0,
        })
    }

    /// Does nothing if the chip has no such flag.
    pub fn set_flag(&mut self, flag: Flag, set: bool) {
        if let Some((register, field)) = self.chip().flag(flag) {
            self.set_hardware(register, field.set(self.hardware(register), set.into()));
        }
    }

    /// `None` if the chip has no such field.
    pub fn field(&self, register: HwReg, name: &str) -> Option<u32> {
        Some(self.chip().field(register, name)?.get(self.hardware(register)))
    }

    /// Does nothing if the chip has no such field.
    pub fn set_field(&mut self, register: HwReg, name: &str, value: u32) {
        if let Some(field) = self.chip().field(register, name) {
            self.set_hardware(register, field.set(self.hardware(register), value));
        }
    }

    fn decode_mode(&mut self) {
        const NAMES: [&str; 8] =
            ["FP_ROUND", "FP_DENORM", "EXCP_EN", "GPR_IDX_EN", "IEEE", "DX10_CLAMP", "FP16_OVFL", "VSKIP"];
        // By `Chip::mach`. Compiled code changes MODE around each division and each indexed register.
        static FIELDS: [OnceLock<[Option<&Field>; NAMES.len()]>; 256] = [const { OnceLock::new() }; 256];
        let (chip, mode) = (self.chip(), self.hardware[HwReg::Mode as usize]);
        let fields =
            FIELDS[usize::from(chip.mach)].get_or_init(|| NAMES.map(|name| chip.field(HwReg::Mode, name)));
        let [round, denorm, exceptions, gpr_index, ieee, dx10_clamp, fp16_overflow, skip] =
            fields.map(|field| Some(field?.get(mode) as u8));
        let [round, denorm, gpr_index, fp16_overflow, skip] =
            [round, denorm, gpr_index, fp16_overflow, skip].map(Option::unwrap_or_default);
        // Where MODE has no EXCP_EN, TRAP_CTRL starts with the same seven bits.
        let exceptions = exceptions.unwrap_or(self.hardware[HwReg::TrapCtrl as usize] as u8) & 0x7f;
        let classes = |holds: &dyn Fn(u8) -> bool| {
            (u8::from(holds(0)) * Mode::SINGLE) | (u8::from(holds(2)) * (Mode::DOUBLE | Mode::HALF))
        };
        let unusual =
            |shift| round >> shift & 3 != 0 || matches!(denorm >> shift & 3, 1 | 2) || exceptions != 0;
        self.mode = Mode {
            round,
            denorm,
            ieee: ieee == Some(1),
            // A chip without the bit always clamps NaN to zero.
            dx10_clamp: dx10_clamp != Some(0),
            exceptions,
            gpr_index: gpr_index != 0,
            vgpr_banks: if chip.vgpr_banks { (mode >> Mode::BANKS_SHIFT) as u8 } else { 0 },
            skips_vectors: skip != 0,
            unusual: classes(&unusual)
                | (skip * Mode::ALWAYS)
                | (gpr_index * Mode::UNINDEXED)
                | (fp16_overflow * Mode::HALF),
            flushed: classes(&|shift| denorm >> shift & 3 == 0) | Mode::ALWAYS,
        };
        self.set_pair(slot::FP16_OVFL, u64::from(fp16_overflow).wrapping_neg());
    }
}

/// Where a register other than the PC or a hardware register starts in `Wave::scalars`.
fn slot_of(register: Scalar) -> Option<u8> {
    match register {
        Scalar::Exec => Some(slot::EXEC),
        Scalar::Vcc => Some(slot::VCC),
        Scalar::FlatScratch => Some(slot::FLAT_SCRATCH),
        Scalar::M0 => Some(slot::M0),
        Scalar::Sgpr(number) => Some(number),
        Scalar::Ttmp(number) => Some(slot::TTMP + number),
        Scalar::Pc | Scalar::Hw(_) => None,
    }
}

/// The bytes from a place in `Wave::scalars` on. `None` for one that is no register of the program's.
pub fn location_of_slot(first: u8, bytes: u32) -> Option<Location> {
    let special = |register, start| (Storage::Special(register), first - start);
    let (storage, dword) = match first {
        ..slot::VCC => (Storage::Sgprs, first),
        slot::VCC..slot::TTMP => special(Scalar::Vcc, slot::VCC),
        slot::TTMP..slot::M0 => special(Scalar::Ttmp(first - slot::TTMP), first),
        slot::M0 => special(Scalar::M0, slot::M0),
        slot::EXEC..slot::FLAT_SCRATCH => special(Scalar::Exec, slot::EXEC),
        slot::FLAT_SCRATCH..slot::XNACK_MASK => special(Scalar::FlatScratch, slot::FLAT_SCRATCH),
        slot::SCC => return Some(Location::SCC),
        _ => return None,
    };
    Some(Location { storage, offset: 4 * u64::from(dword), bytes })
}
