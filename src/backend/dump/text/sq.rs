//! The SQ_WAVE registers and GPR rows that umr prints, and RADV's trap handler after it.

use super::cursor::{Cursor, Dwords};
use super::reader::damaged;
use crate::backend::dump::builder::Builder;
use crate::backend::dump::wave::{Source, Wave};
use crate::model::{HwReg, Lanes, Scalar, Vector};

/// What SQ returns for a wave that is not there.
pub const ABSENT: u32 = 0xbebe_beef;
/// No real state has this many bits of `ABSENT` and no others.
const TELLING_BITS: u32 = 16;
/// Operand numbers, by which rows of SGPRs go on past the last SGPR.
const VCC_LO: u32 = 106;
const VCC_HI: u32 = 107;
pub const TTMP0: u32 = 108;

/// One dword of a wave's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Whole(Scalar),
    Low(Scalar),
    High(Scalar),
    /// A half of TBA or TMA.
    TrapBase,
    Unknown,
}

impl Cell {
    /// By any of its spellings, such as `ixSQ_WAVE_GPR_ALLOC`, `GPRALLOC` or `Wave_Status`.
    pub fn named(name: &[u8]) -> Self {
        let mut buffer = [0; 32];
        let Some(upper) = buffer.get_mut(..name.len()) else { return Self::Unknown };
        upper.copy_from_slice(name);
        upper.make_ascii_uppercase();
        let name = str::from_utf8(upper).unwrap_or_default();
        let hardware = |register| Self::Whole(Scalar::Hw(register));
        match ["IX", "SQ_", "WAVE_"]
            .iter()
            .fold(name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name))
        {
            "PC_LO" => Self::Low(Scalar::Pc),
            "PC_HI" => Self::High(Scalar::Pc),
            "EXEC_LO" => Self::Low(Scalar::Exec),
            "EXEC_HI" => Self::High(Scalar::Exec),
            "M0" => Self::Whole(Scalar::M0),
            "TBA_LO" | "TBA_HI" | "TMA_LO" | "TMA_HI" => Self::TrapBase,
            "GPRALLOC" => hardware(HwReg::GprAlloc),
            "LDSALLOC" => hardware(HwReg::LdsAlloc),
            "IBSTS" | "IBSTS1" => hardware(HwReg::IbSts),
            "IBSTS2" => hardware(HwReg::IbSts2),
            name => HwReg::named(name).map_or(Self::Unknown, hardware),
        }
    }

    pub fn operand(number: u32) -> Self {
        match number {
            ..VCC_LO => Self::Whole(Scalar::Sgpr(number as u8)),
            VCC_LO => Self::Low(Scalar::Vcc),
            VCC_HI => Self::High(Scalar::Vcc),
            _ if number - TTMP0 < Scalar::TTMPS.into() => Self::Whole(Scalar::Ttmp((number - TTMP0) as u8)),
            _ => Self::Unknown,
        }
    }
}

/// A wave that is being read.
pub struct Draft {
    pub wave: Wave,
    /// The state registers so far. A 64-bit register is known only with both its halves.
    cells: Vec<(Cell, u32)>,
}

impl Draft {
    pub fn new(source: Source) -> Self {
        Self { wave: Wave::new(source), cells: Vec::with_capacity(24) }
    }

    pub fn get(&self, cell: Cell) -> Option<u32> {
        self.cells.iter().find(|(known, _)| *known == cell).map(|&(_, value)| value)
    }

    pub fn has(&self, register: HwReg) -> bool {
        self.get(Cell::Whole(Scalar::Hw(register))).is_some()
    }

    /// Whether `value` can be of this wave, which it cannot if the wave has another.
    pub fn admits(&self, cell: Cell, value: u32) -> bool {
        self.get(cell).is_none_or(|known| known == value)
    }

    pub fn set(&mut self, cell: Cell, value: u32) {
        match cell {
            Cell::TrapBase | Cell::Unknown => {}
            Cell::Whole(Scalar::Sgpr(_) | Scalar::Ttmp(_)) if value == ABSENT => {}
            Cell::Whole(gpr @ (Scalar::Sgpr(_) | Scalar::Ttmp(_))) => self.wave.set_scalar(gpr, value.into()),
            _ if self.get(cell).is_some() => {}
            _ => self.cells.push((cell, value)),
        }
    }

    pub fn set_vgpr(&mut self, number: u8, values: &[u32]) {
        let mut lanes = Lanes::UNKNOWN;
        (0..)
            .zip(values)
            .filter(|(_, value)| **value != ABSENT)
            .for_each(|(lane, &value)| lanes.set(lane, value));
        *self.wave.vector_mut(Vector::Vgpr(number)) = lanes;
    }

    pub fn finish(mut self, builder: &mut Builder) -> Wave {
        let is_absent = |&(cell, value): &(Cell, u32)| {
            value == ABSENT || may_be_absent(cell, value) && value.count_ones() >= TELLING_BITS
        };
        if self.cells.iter().any(is_absent) {
            builder.warn(
                "some waves ended while they were read (bebebeef): their lost registers are unavailable",
            );
            self.cells.retain(|&(cell, value)| value != ABSENT && !may_be_absent(cell, value));
        }
        for &(cell, value) in &self.cells {
            match cell {
                Cell::Whole(register) => self.wave.set_scalar(register, value.into()),
                Cell::Low(register) if let Some(high) = self.get(Cell::High(register)) => {
                    self.wave.set_scalar(register, u64::from(high) << 32 | u64::from(value));
                }
                _ => {}
            }
        }
        self.wave
    }
}

/// Some registers are masked on their way out, so that a part of `ABSENT` shows. Its bits look like exceptions.
fn may_be_absent(cell: Cell, value: u32) -> bool {
    use HwReg::{HwId, HwId1, HwId2, InstDw0, InstDw1};
    let Cell::Whole(Scalar::Hw(register)) = cell else { return false };
    value & !ABSENT == 0 && !matches!(register, HwId | HwId1 | HwId2 | InstDw0 | InstDw1)
}

/// Reads `= { … }` with `length` values. A torn row yields nothing, since its values may have shifted.
pub fn braced(length: usize, rest: &mut Cursor, builder: &mut Builder) -> Option<Dwords> {
    let row = rest.expect("= {").map(|()| rest.dwords(64));
    let whole = row.filter(|row| row.len() == length && rest.expect("}").is_some());
    if whole.is_none() {
        damaged(rest, builder);
    }
    whole
}

/// The values of a row of VGPRs, and its width. Of a row shortened with `...`, the lanes before that are known.
pub fn vgpr_row(rest: &mut Cursor, builder: &mut Builder) -> Option<(Dwords, Option<u8>)> {
    let row = rest.expect("= {").map(|()| rest.dwords(64)).and_then(|row| match row.len() {
        _ if rest.accept_ellipsis() => Some((row, None)),
        lanes @ (32 | 64) => rest.expect("}").map(|()| (row, Some(lanes as u8))),
        _ => None,
    });
    if row.is_none() {
        damaged(rest, builder);
    }
    row
}

/// Reads the `N]` of a row of VGPRs, if the row's values follow.
pub fn vgpr_number(rest: &mut Cursor) -> Option<u8> {
    let number = rest.decimal()?;
    rest.expect("]")?;
    rest.clone().expect("= {").map(|()| number)
}
