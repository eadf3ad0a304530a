//! The scalar ALU's integer operations. Its float operations share the vector ALU's table.

use super::action::{Prepared, plain};
use super::host::Shared;
use super::number::bit_field;
use super::operand::{Context, Uniform};
use crate::amdgpu::isa::{Field, Role};
use crate::sim::wave::{Wave, slot};

pub fn prepare(context: &Context) -> Prepared {
    let (stem, suffix) = context.name().strip_prefix("s_")?.rsplit_once('_')?;
    if suffix.starts_with('f') {
        return None;
    }
    let alu = Alu::new(context, stem, suffix.starts_with('i'))?;
    if let Some(logic) = stem.strip_suffix("_saveexec") {
        return alu.masking_exec(logic, true);
    }
    if let Some(logic) = stem.strip_suffix("_wrexec") {
        return alu.masking_exec(logic, false);
    }
    if let Some(relation) = stem.strip_prefix("cmp_").or(stem.strip_prefix("cmpk_")) {
        return alu.comparison(relation);
    }
    arithmetic(alu, stem).or_else(|| bitwise(alu, stem)).or_else(|| moves(alu, stem))
}

fn arithmetic(alu: Alu, stem: &str) -> Prepared {
    let overflows = |result: u64| (result, i32::try_from(result as i64).is_err());
    let carries = |result: u64| (result, result >> 32 != 0);
    match stem {
        "add" | "addk" if alu.signed => alu.with_scc(move |a, b, _| overflows(a.wrapping_add(b))),
        "sub" if alu.signed => alu.with_scc(move |a, b, _| overflows(a.wrapping_sub(b))),
        "add" => alu.with_scc(move |a, b, _| carries(a.wrapping_add(b))),
        "sub" => alu.with_scc(move |a, b, _| carries(a.wrapping_sub(b))),
        "addc" => alu.with_scc(move |a, b, scc| carries(a + b + u64::from(scc))),
        "subb" => alu.with_scc(move |a, b, scc| carries(a.wrapping_sub(b + u64::from(scc)))),
        "lshl1_add" | "lshl2_add" | "lshl3_add" | "lshl4_add" => {
            let shift: u32 = stem[4..5].parse().ok()?;
            alu.with_scc(move |a, b, _| carries((a << shift) + b))
        }
        "add_nc" => alu.value(u64::wrapping_add),
        "sub_nc" => alu.value(u64::wrapping_sub),
        "mul" | "mulk" => alu.value(u64::wrapping_mul),
        "mul_hi" => alu.value(|a, b| a.wrapping_mul(b) >> 32),
        "min" => alu.with_scc(|a, b, _| if (a as i64) < b as i64 { (a, true) } else { (b, false) }),
        "max" => alu.with_scc(|a, b, _| if a as i64 >= b as i64 { (a, true) } else { (b, false) }),
        "abs" | "absdiff" => alu.nonzero(|a, b| (a.wrapping_sub(b) as i32).unsigned_abs().into()),
        _ => None,
    }
}

fn bitwise(alu: Alu, stem: &str) -> Prepared {
    let bits = if alu.wide[0] { 64 } else { 32 };
    let index = move |value: u64| value as u32 & (bits - 1);
    let position = move |count: u32| if count >= bits { u64::MAX } else { count.into() };
    match stem {
        "not" => alu.nonzero(|a, _| !a),
        "lshl" => alu.nonzero(move |a, b| a << index(b)),
        "lshr" => alu.nonzero(move |a, b| a >> index(b)),
        "ashr" => alu.nonzero(move |a, b| (a as i64 >> index(b)) as u64),
        "bfe" => alu.nonzero(move |a, b| bit_field(a, index(b), b as u32 >> 16 & 0x7f, alu.signed)),
        "bfm" => {
            let index = move |value: u64| value & if alu.wide_result { 63 } else { 31 };
            alu.value(move |a, b| ((1 << index(a)) - 1) << index(b))
        }
        "brev" => alu.value(move |a, _| a.reverse_bits() >> (64 - bits)),
        "bcnt0_i32" => alu.nonzero(move |a, _| (bits - a.count_ones()).into()),
        "bcnt1_i32" => alu.nonzero(|a, _| a.count_ones().into()),
        "ctz_i32" => alu.value(move |a, _| position(a.trailing_zeros())),
        "ff0_i32" => alu.value(move |a, _| position(a.trailing_ones())),
        "clz_i32" => alu.value(move |a, _| position((a << (64 - bits)).leading_zeros())),
        "cls" | "cls_i32" => {
            alu.value(move |a, _| position(((a ^ (a as i64 >> 63) as u64) << (64 - bits)).leading_zeros()))
        }
        "bitcmp0" => alu.test(move |a, b| a >> index(b) & 1 == 0),
        "bitcmp1" => alu.test(move |a, b| a >> index(b) & 1 == 1),
        "bitset0" | "bitset1" => {
            let (set, last) = (u64::from(stem == "bitset1"), if alu.wide_result { 63 } else { 31 });
            alu.updating().value(move |old, bit| old & !(1 << (bit & last)) | set << (bit & last))
        }
        "bitreplicate_b64" => alu.value(|a, _| (0..32).map(|bit| (a >> bit & 1) * (3 << (2 * bit))).sum()),
        "quadmask" => {
            alu.nonzero(|a, _| (0..16).map(|quad| u64::from(a >> (4 * quad) & 15 != 0) << quad).sum())
        }
        "wqm" => alu.nonzero(|a, _| ((a | a >> 1 | a >> 2 | a >> 3) & 0x1111_1111_1111_1111) * 15),
        "and" => alu.nonzero(|a, b| a & b),
        "or" => alu.nonzero(|a, b| a | b),
        "xor" => alu.nonzero(|a, b| a ^ b),
        "and_not1" => alu.nonzero(|a, b| a & !b),
        _ => {
            let table = Logic::named(stem)?;
            alu.nonzero(move |a, b| table.apply(a, b))
        }
    }
}

fn moves(alu: Alu, stem: &str) -> Prepared {
    let Alu { sources: [source, _], destination, .. } = alu;
    let relative = |slot: u8, offset: u32| match u32::from(slot).saturating_add(offset) {
        index if index <= u32::from(slot::M0) => Some(index as u8),
        _ => None,
    };
    let indexed = move |offsets: fn(u32) -> [u32; 2]| {
        Some(plain(move |wave| {
            let [from, to] = offsets(wave.word(slot::M0));
            // Out of range, a source is s0 and a result is dropped.
            let slot = if from == 0 { source.slot } else { relative(source.slot, from).unwrap_or(0) };
            let destination = relative(destination, to).unwrap_or(slot::DISCARD);
            Alu { destination, ..alu }.write(wave, Uniform { slot, ..source }.pair(wave));
        }))
    };
    match stem {
        "mov" | "movk" => alu.value(|a, _| a),
        "cselect" => alu.with_scc(|a, b, scc| (if scc { a } else { b }, scc)),
        "cmov" | "cmovk" => alu.updating().with_scc(|old, new, scc| (if scc { new } else { old }, scc)),
        "sext_i32" => {
            let width = alu.source_bits;
            alu.value(move |a, _| bit_field(a, 0, width, true))
        }
        "pack_ll_b32" => alu.value(|a, b| a & 0xffff | b << 16),
        "pack_lh_b32" => alu.value(|a, b| a & 0xffff | b & 0xffff_0000),
        "pack_hl_b32" => alu.value(|a, b| a >> 16 | b << 16),
        "pack_hh_b32" => alu.value(|a, b| a >> 16 | b & 0xffff_0000),
        "movrels" => indexed(|m0| [m0, 0]),
        "movreld" => indexed(|m0| [0, m0]),
        "movrelsd_2" => indexed(|m0| [m0 & 0x3ff, m0 >> 16 & 0x3ff]),
        _ => None,
    }
}

/// A bitwise function of two values, as its results for 00, 01, 10 and 11 in every bit.
#[derive(Clone, Copy)]
struct Logic([u64; 4]);

impl Logic {
    fn named(name: &str) -> Option<Self> {
        let results = match name {
            "and" => [0, 0, 0, 1],
            "or" => [0, 1, 1, 1],
            "xor" => [0, 1, 1, 0],
            "nand" => [1, 1, 1, 0],
            "nor" => [1, 0, 0, 0],
            "xnor" => [1, 0, 0, 1],
            "and_not0" => [0, 1, 0, 0],
            "and_not1" => [0, 0, 1, 0],
            "or_not0" => [1, 1, 0, 1],
            "or_not1" => [1, 0, 1, 1],
            _ => return None,
        };
        Some(Self(results.map(u64::wrapping_neg)))
    }

    #[inline]
    fn apply(self, a: u64, b: u64) -> u64 {
        !a & !b & self.0[0] | !a & b & self.0[1] | a & !b & self.0[2] | a & b & self.0[3]
    }
}

/// An instruction's operands. The tables see each as 64 bits, extended as the name's type says.
#[derive(Clone, Copy)]
struct Alu {
    sources: [Uniform; 2],
    wide: [bool; 2],
    signed: bool,
    /// The number that the name ends with.
    source_bits: u32,
    destination: u8,
    wide_result: bool,
}

impl Alu {
    fn new(context: &Context, stem: &str, signed: bool) -> Option<Self> {
        let has_result = context.inst.operand(Role::Dst).is_some();
        let mut alu = Self {
            sources: [context.uniform_or_zero(Role::Src0)?, context.uniform_or_zero(Role::Src1)?],
            wide: [Role::Src0, Role::Src1].map(|role| context.dwords(role) == 2),
            signed,
            source_bits: context.name().rsplit(char::is_alphabetic).next()?.parse().ok()?,
            destination: if has_result { context.written_slot(Role::Dst)? } else { slot::DISCARD },
            wide_result: context.dwords(Role::Dst) == 2,
        };
        let immediate = Uniform::constant(bit_field(context.inst.field(Field::Simm16).into(), 0, 16, signed));
        match stem {
            "movk" | "cmovk" => alu.sources[0] = immediate,
            "addk" | "mulk" => alu.sources = [Uniform::slot(alu.destination), immediate],
            _ if stem.starts_with("cmpk_") => alu.sources[1] = immediate,
            _ => {}
        }
        Some(alu)
    }

    /// Makes the destination's old value the first source, and the first source the second.
    fn updating(self) -> Self {
        let sources = [Uniform::slot(self.destination), self.sources[0]];
        Self { sources, wide: [self.wide_result, self.wide[0]], ..self }
    }

    #[inline(always)]
    fn read(&self, wave: &Wave, index: usize) -> u64 {
        match (self.wide[index], self.signed) {
            (true, _) => self.sources[index].pair(wave),
            (false, true) => self.sources[index].word(wave) as i32 as u64,
            (false, false) => self.sources[index].word(wave).into(),
        }
    }

    #[inline(always)]
    fn write(&self, wave: &mut Wave, value: u64) {
        if self.wide_result {
            wave.set_pair(self.destination, value);
        } else {
            wave.set_word(self.destination, value as u32);
        }
    }

    /// From two values and SCC to a result and SCC, each `None` if it stays. Most instructions have operands of
    /// one width, so those are compiled apart.
    fn bind(self, compute: impl Fn(u64, u64, bool) -> (Option<u64>, Option<bool>) + Shared) -> Prepared {
        #[inline(always)]
        fn run(alu: Alu, wave: &mut Wave, compute: &impl Fn(u64, u64, bool) -> (Option<u64>, Option<bool>)) {
            let (value, scc) = compute(alu.read(wave, 0), alu.read(wave, 1), wave.word(slot::SCC) != 0);
            value.inspect(|&value| alu.write(wave, value));
            scc.inspect(|&scc| wave.set_word(slot::SCC, scc.into()));
        }
        let alike = move |wide, signed| Self { wide: [wide; 2], wide_result: wide, signed, ..self };
        Some(match (self.wide, self.wide_result, self.signed) {
            ([false, false], false, false) => plain(move |wave| run(alike(false, false), wave, &compute)),
            ([false, false], false, true) => plain(move |wave| run(alike(false, true), wave, &compute)),
            ([true, true], true, _) => plain(move |wave| run(alike(true, false), wave, &compute)),
            _ => plain(move |wave| run(self, wave, &compute)),
        })
    }

    /// An operation that leaves SCC alone.
    fn value(self, compute: impl Fn(u64, u64) -> u64 + Shared) -> Prepared {
        self.bind(move |a, b, _| (Some(compute(a, b)), None))
    }

    /// An operation from two values and SCC to a value and SCC.
    fn with_scc(self, compute: impl Fn(u64, u64, bool) -> (u64, bool) + Shared) -> Prepared {
        self.bind(move |a, b, scc| {
            let (value, scc) = compute(a, b, scc);
            (Some(value), Some(scc))
        })
    }

    /// An operation that sets SCC if its result is not zero.
    fn nonzero(self, compute: impl Fn(u64, u64) -> u64 + Shared) -> Prepared {
        let kept = if self.wide_result { u64::MAX } else { u32::MAX.into() };
        self.with_scc(move |a, b, _| {
            let value = compute(a, b) & kept;
            (value, value != 0)
        })
    }

    /// An operation whose only result is SCC.
    fn test(self, holds: impl Fn(u64, u64) -> bool + Shared) -> Prepared {
        self.bind(move |a, b, _| (None, Some(holds(a, b))))
    }

    /// Only 32-bit values are ever ordered, and those are extended, so one signed comparison serves all.
    fn comparison(self, relation: &str) -> Prepared {
        match relation {
            "eq" => self.test(|a, b| a == b),
            "lg" => self.test(|a, b| a != b),
            "lt" => self.test(|a, b| (a as i64) < b as i64),
            "le" => self.test(|a, b| a as i64 <= b as i64),
            "gt" => self.test(|a, b| a as i64 > b as i64),
            "ge" => self.test(|a, b| a as i64 >= b as i64),
            _ => None,
        }
    }

    /// Combines the source with EXEC into EXEC. The result is the old EXEC if it `saves`, else the new.
    fn masking_exec(self, logic: &str, saves: bool) -> Prepared {
        let logic = Logic::named(logic)?;
        let exec = Self { destination: slot::EXEC, ..self }.updating();
        let kept = if self.wide_result { u64::MAX } else { u32::MAX.into() };
        Some(plain(move |wave| {
            let old = exec.read(wave, 0);
            let new = logic.apply(self.read(wave, 0), old) & kept;
            self.write(wave, if saves { old } else { new });
            exec.write(wave, new);
            wave.set_word(slot::SCC, (new != 0).into());
        }))
    }
}
