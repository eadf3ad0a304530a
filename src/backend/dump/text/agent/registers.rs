//! The agent's `name: value` cells.

use super::Open;
use crate::backend::dump::text::cursor::{self, Cursor, numbered};
use crate::backend::dump::wave::{Source, Wave};
use crate::model::{HwReg, Scalar, Vector, canonical};

impl Open {
    /// This and `vector` return whether the register came in order, or `None` if it has no proper value.
    pub fn scalar(&mut self, register: Scalar, rest: &mut Cursor) -> Option<bool> {
        let digits = rest.hex_digits();
        let is_half = matches!(register, Scalar::Exec | Scalar::Vcc) && digits.len() == 8 && !rest.is_cut();
        let value = cursor::hex(digits).filter(|_| is_half || digits.len() == 2 * register.bytes())?;
        if is_half {
            self.wave.info.lanes = 32;
        }
        let in_order = match (register, self.wave.scalar(register)) {
            (Scalar::Pc, Some(title)) => {
                let repeated = std::mem::replace(&mut self.confirmed, true);
                return Some(!repeated && title == canonical(value));
            }
            (Scalar::Sgpr(number), None) => {
                let mut sgprs =
                    self.wave.scalars().rev().filter(|(known, _)| matches!(known, Scalar::Sgpr(_)));
                sgprs.next().is_none_or(|(last, _)| last < Scalar::Sgpr(number))
            }
            (_, known) => known.is_none(),
        };
        self.wave.set_scalar(register, value);
        Some(in_order)
    }

    pub fn vector(&mut self, register: Vector, rest: &mut Cursor) -> Option<bool> {
        let known = self.wave.vector(register).map_or(0, |lanes| lanes.known);
        if let Some(lane) = self.lane {
            let value = rest.dword()?;
            self.wave.vector_mut(register).set(lane, value);
            return Some(known >> lane == 0);
        }
        let mut lanes = 0;
        while lanes < 64
            && let Some(value) = rest.attempt(|rest| {
                (rest.accept("[") && rest.decimal() == Some(lanes) && rest.accept("]"))
                    .then(|| rest.dword())?
            })
        {
            self.wave.vector_mut(register).set(lanes, value);
            lanes += 1;
        }
        (known != 0 || matches!(lanes, 32 | 64)).then_some(known == 0)
    }
}

#[derive(Clone, Copy)]
pub enum Register {
    Scalar(Scalar),
    Vector(Vector),
}

impl Register {
    pub fn named(name: &[u8]) -> Option<Self> {
        let below = |prefix, count| numbered::<u8>(name, prefix).filter(|&number| number < count);
        Some(match name {
            [b's', b'0'..=b'9', ..] => Self::Scalar(Scalar::Sgpr(below("s", Scalar::SGPRS)?)),
            [b't', b't', ..] => Self::Scalar(Scalar::Ttmp(below("ttmp", Scalar::TTMPS)?)),
            [b'v', b'0'..=b'9', ..] => Self::Vector(Vector::Vgpr(numbered(name, "v")?)),
            [b'a', ..] => Self::Vector(Vector::Agpr(numbered(name, "a").or(numbered(name, "acc"))?)),
            b"pc" => Self::Scalar(Scalar::Pc),
            b"exec" | b"EXEC" => Self::Scalar(Scalar::Exec),
            b"vcc" => Self::Scalar(Scalar::Vcc),
            b"m0" | b"M0" => Self::Scalar(Scalar::M0),
            b"flat_scratch" | b"scratch_base" => Self::Scalar(Scalar::FlatScratch),
            _ => {
                let named = |register: &&HwReg| register.name().as_bytes().eq_ignore_ascii_case(name);
                Self::Scalar(Scalar::Hw(*HwReg::ALL.iter().find(named)?))
            }
        })
    }
}

/// The width of EXEC gives the size of a wave, and so do its VGPRs.
pub fn settle_lanes(wave: &mut Wave) {
    let rows_of_32 = wave.vectors().filter(|lanes| lanes.known == u64::from(u32::MAX)).count();
    if wave.info.lanes == 32 && wave.vectors().any(|lanes| lanes.known >> 32 != 0) {
        // The masks have lost half of their digits.
        wave.retain_scalars(|register, _| !matches!(register, Scalar::Exec | Scalar::Vcc));
        wave.info.lanes = 64;
    } else if rows_of_32 > 1 && wave.source == Source::Debugger {
        wave.info.lanes = 32;
    }
}
