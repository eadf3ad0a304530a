//! The TTMPs of a stopped wave, and how to stop, run and step it.

use std::sync::LazyLock;

use serde::Deserialize;

use super::exceptions::Exceptions;
use super::registers::{Bits, Registers, RegistersMut};
use crate::amdgpu::chip::{Chip, Flag};
use crate::model::{Error, Reason, Result, Scalar, Stop};

/// The operands of `s_trap`.
pub const BREAKPOINT: u8 = 1;
pub const ASSERT: u8 = 2;
pub const DEBUG_TRAP: u8 = 3;

const WAVE_ID: [Bits; 2] = [Bits::ttmp(4, 0, 31), Bits::ttmp(5, 0, 31)];
const TRAP_ID: Bits = Bits::ttmp(6, 25, 28);
const SAVED_HALT: Bits = Bits::ttmp(6, 29, 29);
const STOPPED: Bits = Bits::ttmp(6, 30, 30);
const PARKED_PC_HI: Bits = Bits::ttmp(11, 7, 22);

/// A row of `regdb/trap.json`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Layout {
    families: Vec<String>,
    /// SOPP opcodes.
    s_trap: u32,
    s_endpgm: u32,
    /// The SOPP opcode and operand of the instruction at which a wave waits for its workgroup.
    barrier_wait: [u32; 2],
    /// Those of `s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)`.
    vgpr_release: Option<[u32; 2]>,
    /// KFD's precise memory mode hangs a wave in an `s_clause`. Linux offered it all the same, until 2025.
    #[serde(default)]
    hangs_with_precise_memory: bool,
    /// A wave must not sit halted on `s_endpgm` or on a release of its VGPRs.
    parks: bool,
    /// STATUS.SKIP_EXPORT tells a stopped wave from one with junk in TTMP6.
    marks_skip_export: bool,
    workgroup: [Bits; 3],
    workgroup_yz_valid: Option<Bits>,
    wave_in_group: Bits,
    packet: Bits,
    dispatch_invalid: Option<Bits>,
    parked_pc_lo: Bits,
    /// Where there is such a bit, a launch leaves junk in TTMP4 to TTMP6 and clears it.
    initialized: Option<Bits>,
}

/// What the launch of a wave leaves in its TTMPs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The index of the dispatch packet in its queue's ring.
    pub packet: u32,
    pub workgroup: [u32; 3],
    pub wave_in_group: u32,
}

/// The ABI of one chip. Making one looks fields up by name, so keep it.
#[derive(Clone, Debug)]
pub struct Abi {
    layout: &'static Layout,
    halt: Bits,
    debug_en: Bits,
    skip_export: Option<Bits>,
    /// Set where nobody has asked for TTMP6 to be set up at launch, so that it may hold junk.
    needs_mark: bool,
    /// The `r_version` of the runtime whose handler this is.
    runtime_version: i32,
    pub exceptions: Exceptions,
}

impl Abi {
    pub fn new(chip: &Chip) -> Result<Self> {
        static LAYOUTS: LazyLock<Vec<Layout>> = LazyLock::new(|| {
            serde_json::from_str(include_str!("../../../regdb/trap.json")).expect("regdb/trap.json is valid")
        });
        let abi = || {
            let family = chip.family.as_ref()?;
            let layout = LAYOUTS.iter().find(|layout| layout.families.contains(family))?;
            Some(Self {
                layout,
                halt: Bits::flag(chip, Flag::Halt)?,
                debug_en: Bits::flag(chip, Flag::DebugEn)?,
                skip_export: Bits::flag(chip, Flag::SkipExport).filter(|_| layout.marks_skip_export),
                needs_mark: false,
                runtime_version: i32::MAX,
                exceptions: Exceptions::new(chip),
            })
        };
        abi().ok_or_else(|| {
            Error::Refused(format!("the trap handler of {} is unknown: this needs gfx9 to gfx12", chip.name))
        })
    }

    /// The same runtime's ABI on another chip.
    pub fn on(&self, chip: &Chip) -> Result<Self> {
        Ok(Self { runtime_version: self.runtime_version, ..Self::new(chip)? })
    }

    pub fn set_runtime_version(&mut self, version: i32) {
        self.runtime_version = version;
    }

    /// For waves whose launch may have left junk in TTMP6: only STATUS.SKIP_EXPORT vouches for it.
    pub fn distrusting_ttmps(self) -> Self {
        Self { needs_mark: true, ..self }
    }

    pub fn barrier_wait(&self) -> u32 {
        sopp(self.layout.barrier_wait[0]) | self.layout.barrier_wait[1]
    }

    pub fn vgpr_release(&self) -> Option<u32> {
        self.layout.vgpr_release.map(|[opcode, operand]| sopp(opcode) | operand)
    }

    pub fn hangs_with_precise_memory(&self) -> bool {
        self.layout.hangs_with_precise_memory
    }

    pub fn s_trap(&self, id: u8) -> u32 {
        sopp(self.layout.s_trap) | u32::from(id)
    }

    pub fn s_endpgm(&self) -> u32 {
        sopp(self.layout.s_endpgm)
    }

    /// Whether a stopped wave's PC names a dummy instruction, and the program's PC is in the TTMPs.
    pub fn parks(&self) -> bool {
        self.layout.parks
    }

    /// Whether the trap handler or `stop` has halted the wave.
    pub fn is_stopped(&self, wave: &impl Registers) -> bool {
        STOPPED.is_set(wave)
            && self.halt.get(wave) != Some(0)
            && self.layout.initialized.is_none_or(|bit| bit.is_set(wave))
            && self.skip_export.is_none_or(|mark| !self.needs_mark || mark.is_set(wave))
    }

    /// A hardware register as the program had it, without the HALT and the mark of a stop.
    pub fn unmarked(&self, wave: &impl Registers, register: Scalar) -> Option<u64> {
        let value = wave.get(register)?;
        let halt = Some(self.halt).filter(|_| !SAVED_HALT.is_set(wave));
        let marks = halt.into_iter().chain(self.skip_export).filter(|_| self.is_stopped(wave));
        Some(marks.fold(value, |value, bit| bit.cleared_in(register, value)))
    }

    /// The program's PC, parked or not.
    pub fn pc(&self, wave: &impl Registers) -> Option<u64> {
        if self.parks() && self.is_stopped(wave) {
            Some(u64::from(self.layout.parked_pc_lo.get(wave)?) | u64::from(PARKED_PC_HI.get(wave)?) << 32)
        } else {
            wave.get(Scalar::Pc)
        }
    }

    pub fn set_pc(&self, wave: &mut impl RegistersMut, pc: u64) {
        if self.parks() && self.is_stopped(wave) {
            self.layout.parked_pc_lo.set(wave, pc as u32);
            PARKED_PC_HI.set(wave, (pc >> 32) as u32);
        } else {
            wave.set(Scalar::Pc, pc);
        }
    }

    /// The gravest cause on record. A finished step leaves none on chips without `Flag::TrapAfterInst`.
    pub fn reason(&self, wave: &impl Registers) -> Option<Stop> {
        let trap = self.trap_id(wave).map(|id| match id {
            BREAKPOINT => Reason::Breakpoint.into(),
            ASSERT => Reason::Assert.into(),
            DEBUG_TRAP => Reason::DebugTrap.into(),
            _ => Stop { detail: format!("trap id {id}"), ..Reason::DebugTrap.into() },
        });
        trap.into_iter().chain(self.exceptions.reason(wave)).max_by_key(|stop| stop.reason)
    }

    /// `reason`, for a wave that the handler has just stopped. Puts the PC back on a breakpoint, once.
    pub fn accept(&self, wave: &mut impl RegistersMut) -> Option<Stop> {
        let reason = self.reason(wave);
        if let (Some(BREAKPOINT), Some(pc)) = (self.trap_id(wave), self.pc(wave)) {
            self.set_pc(wave, pc.wrapping_sub(4));
            TRAP_ID.set(wave, 0);
        }
        reason
    }

    /// `accept`, for a wave in a core file. A debugger that has numbered the wave has put its PC back already,
    /// and ROCdbgapi leaves the id of a breakpoint in TTMP6 long after the hit.
    pub fn accept_from_core(&self, wave: &mut impl RegistersMut) -> Option<Stop> {
        if self.wave_id(wave).is_some() && self.trap_id(wave) == Some(BREAKPOINT) {
            TRAP_ID.set(wave, 0);
        }
        self.is_stopped(wave).then(|| self.accept(wave)).flatten()
    }

    fn trap_id(&self, wave: &impl Registers) -> Option<u8> {
        TRAP_ID.get(wave).filter(|&id| id != 0 && self.is_stopped(wave)).map(|id| id as u8)
    }

    /// Stops a wave as the handler would. `park_at` holds an `s_trap` that never runs.
    pub fn stop(&self, wave: &mut impl RegistersMut, park_at: u64) {
        if self.is_stopped(wave) {
            return;
        }
        self.initialize(wave);
        let (pc, halted) = (wave.get(Scalar::Pc), self.halt.is_set(wave));
        TRAP_ID.set(wave, 0);
        SAVED_HALT.set(wave, halted.into());
        for bit in [STOPPED, self.halt].into_iter().chain(self.skip_export) {
            bit.set(wave, 1);
        }
        if let Some(pc) = pc.filter(|_| self.parks()) {
            self.set_pc(wave, pc);
            wave.set(Scalar::Pc, park_at);
        }
    }

    /// Lets a wave go. The causes of a stop are forgotten.
    pub fn run(&self, wave: &mut impl RegistersMut) {
        self.debug_en.set(wave, 0);
        if !self.is_stopped(wave) {
            return;
        }
        if let Some(pc) = self.pc(wave) {
            wave.set(Scalar::Pc, pc);
        }
        let halted = SAVED_HALT.is_set(wave);
        self.halt.set(wave, halted.into());
        for bits in [STOPPED, SAVED_HALT, TRAP_ID].into_iter().chain(self.skip_export) {
            bits.set(wave, 0);
        }
        self.exceptions.clear(wave);
    }

    /// As `run`, but the wave traps after one instruction.
    pub fn step(&self, wave: &mut impl RegistersMut) {
        self.run(wave);
        self.debug_en.set(wave, 1);
    }

    /// A TTMP without the bit that the handler sets when a wave first enters it.
    pub fn as_launched(&self, wave: &impl Registers, ttmp: u8) -> Option<u64> {
        let value = wave.get(Scalar::Ttmp(ttmp))?;
        Some(self.layout.initialized.map_or(value, |bit| bit.cleared_in(Scalar::Ttmp(ttmp), value)))
    }

    /// The number that a debugger gave the wave.
    pub fn wave_id(&self, wave: &impl Registers) -> Option<u64> {
        let id = u64::from(WAVE_ID[0].get(wave)?) | u64::from(WAVE_ID[1].get(wave)?) << 32;
        (id != 0 && self.layout.initialized.is_none_or(|bit| bit.is_set(wave))).then_some(id)
    }

    /// 0 takes the number away.
    pub fn set_wave_id(&self, wave: &mut impl RegistersMut, id: u64) {
        self.initialize(wave);
        WAVE_ID[0].set(wave, id as u32);
        WAVE_ID[1].set(wave, (id >> 32) as u32);
    }

    fn initialize(&self, wave: &mut impl RegistersMut) {
        if let Some(bit) = self.layout.initialized.filter(|bit| !bit.is_set(wave)) {
            (4..=6).for_each(|ttmp| wave.set(Scalar::Ttmp(ttmp), 0));
            bit.set(wave, 1);
        }
    }

    /// `None` if the TTMPs are absent or marked as junk. Only KFD's compute waves have an origin.
    pub fn origin(&self, wave: &impl Registers) -> Option<Origin> {
        let layout = self.layout;
        let initialized = layout.initialized.is_none_or(|bit| bit.is_set(wave));
        // Before version 10, the handler that sets `initialized` leaves junk in `dispatch_invalid`.
        let meaningful = initialized && (layout.initialized.is_none() || self.runtime_version >= 10);
        if meaningful && layout.dispatch_invalid.is_some_and(|bit| bit.is_set(wave)) {
            return None;
        }
        let [x, y, z] = layout.workgroup.map(|bits| bits.get(wave));
        let has_yz = layout.workgroup_yz_valid.is_none_or(|bit| bit.is_set(wave));
        Some(Origin {
            packet: layout.packet.get(wave)?,
            workgroup: if has_yz { [x?, y?, z?] } else { [x?, 0, 0] },
            wave_in_group: layout.wave_in_group.get(wave)?,
        })
    }

    /// Does what the SPI does when it launches a wave.
    pub fn set_origin(&self, wave: &mut impl RegistersMut, origin: Origin) {
        let layout = self.layout;
        for (bits, id) in layout.workgroup.into_iter().zip(origin.workgroup) {
            bits.set(wave, id);
        }
        layout.workgroup_yz_valid.inspect(|bit| bit.set(wave, 1));
        layout.packet.set(wave, origin.packet);
        layout.wave_in_group.set(wave, origin.wave_in_group);
    }

    /// For a wave whose launch did not set its TTMPs up: keeps only what the trap handler wrote there.
    pub fn discard_origin(&self, wave: &mut impl RegistersMut) {
        if !self.skip_export.is_some_and(|bit| bit.is_set(wave)) {
            wave.set(Scalar::Ttmp(6), 0);
        }
        self.initialize(wave);
        self.layout.dispatch_invalid.inspect(|bit| bit.set(wave, 1));
    }
}

pub const fn sopp(opcode: u32) -> u32 {
    0xBF80_0000 | opcode << 16
}
