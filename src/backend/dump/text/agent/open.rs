//! A wave that is being read, and its `name: value` cells.

use std::collections::{BTreeMap, BTreeSet};

use crate::backend::dump::moment::Load;
use crate::backend::dump::text::cursor::{self, Cursor, numbered};
use crate::backend::dump::wave::{Source, Wave};
use crate::model::{HwReg, Scalar, Vector, canonical};

/// Whether the PC in a title is sure to be that wave's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    WholeTitle,
    BrokenTitle,
}

#[derive(Default)]
pub struct Code {
    pub listing: BTreeMap<u64, String>,
    pub loads: BTreeSet<Load>,
    pub functions: BTreeSet<String>,
}

pub struct Open {
    pub wave: Wave,
    pub title: Trust,
    /// Version 1 prints one wave for all that share its PC.
    pub others: u16,
    /// Version 1 prints VGPRs lane by lane.
    pub lane: Option<u8>,
    pub in_lds: bool,
    /// Lines of source may come, with any words in them.
    pub in_disassembly: bool,
    pub code: Code,
    pub has_registers: bool,
    /// Its `pc` register agrees with its title.
    pub confirmed: bool,
    /// Another process's output broke into it.
    pub muddled: bool,
    /// The reporter has left registers or lanes out.
    pub is_abridged: bool,
    pub ended: bool,
}

impl Open {
    pub fn new(source: Source, title: Trust) -> Self {
        Self {
            wave: Wave::new(source),
            title,
            others: 0,
            lane: None,
            in_lds: false,
            in_disassembly: false,
            code: Code::default(),
            has_registers: false,
            confirmed: false,
            muddled: false,
            is_abridged: false,
            ended: false,
        }
    }

    /// Another process's bytes in a wave that is all there would have made some register repeat.
    pub fn is_sure(&self) -> bool {
        self.confirmed && self.ended && !self.muddled
    }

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
        // Each value has its lane's number, which may skip ahead only after a `...`.
        let (mut next, mut may_skip, mut is_abridged) = (0, false, false);
        while next < 64 {
            let cell = rest.attempt(|rest| {
                let lane = rest.expect("[").and_then(|()| rest.decimal::<u8>())?;
                (lane == next || may_skip && (next..64).contains(&lane)).then_some(())?;
                Some((lane, rest.expect("]").and_then(|()| rest.dword())?))
            });
            if let Some((lane, value)) = cell {
                self.wave.vector_mut(register).set(lane, value);
                (next, may_skip) = (lane + 1, false);
            } else if !may_skip && rest.accept_ellipsis() {
                (may_skip, is_abridged) = (true, true);
            } else {
                break;
            }
        }
        self.is_abridged |= is_abridged;
        (known != 0 || is_abridged || matches!(next, 32 | 64)).then_some(known == 0)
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
