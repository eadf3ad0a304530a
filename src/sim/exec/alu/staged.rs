//! The fast path for every operation and nearly every modifier. It works on 32 lanes at a time, in stages: bring
//! each input into shape, run the operation's kernel, and adjust and place the result.

use std::cell::RefCell;

use super::formula::{INPUTS, Kind};
use super::general::General;
use super::kernel::{Kernel, Rows};
use super::operands::{Destination, Extract, Input, Part, Rest};
use super::operation::Flush;
use crate::sim::exec::cross_lane::Permutation;
use crate::sim::exec::host::Vectors;
use crate::sim::exec::number::Format;
use crate::sim::exec::operand::{LANE_BITS, Register, Source, merge};
use crate::sim::wave::{Mode, Row, Wave};

pub struct Staged {
    vectors: Vectors,
    kernel: Kernel,
    permutation: Option<Permutation>,
    /// For each input, whether the kernel can read its registers as they are.
    as_is: [bool; INPUTS],
    /// As bits of `Mode::flushed`, the modes that make each input's denormals zero, and then the result's.
    flushed_in: [u8; INPUTS + 1],
}

/// Kept between instructions, since clearing it would cost as much as a simple one.
struct Scratch {
    permuted: [Row; 2],
    inputs: [[Row; 2]; INPUTS],
    /// For each half of the wave.
    results: [[Row; 2]; 2],
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = const {
        let pair = [Row::ZERO; 2];
        RefCell::new(Scratch { permuted: pair, inputs: [pair; INPUTS], results: [pair; 2] })
    };
}

impl Staged {
    /// `None` for OMOD, for CLAMP on anything but f16 and f32, and on a host with no vector instructions.
    pub fn new(general: &General, lanes: u8) -> Option<Self> {
        let operation = &general.operation;
        let can_clamp = matches!(operation.output, Kind::Float(Format::F16 | Format::F32));
        let is_mask_in_vgpr =
            |input: &Input| input.kind == Kind::Bit && matches!(input.source, Source::Vector(_));
        if general.scale.is_some()
            || general.clamp && !can_clamp
            || general.inputs.iter().any(is_mask_in_vgpr)
        {
            return None;
        }
        let flushed_in = |kind: Kind, is_result: bool| match (kind.format(), operation.flush) {
            (None, _) | (_, Flush::Never) => 0,
            (_, Flush::Results) if !is_result => 0,
            (_, Flush::Always) => Mode::ALWAYS,
            (Some(format), _) => format.mode_bit(),
        };
        let mut staged = Self {
            vectors: Vectors::detect()?,
            kernel: operation.kernel.clone(),
            permutation: general.dpp.map(|dpp| Permutation::new(dpp, lanes)),
            as_is: [false; INPUTS],
            flushed_in: [flushed_in(operation.output, true); INPUTS + 1],
        };
        for (index, input) in general.inputs.iter().enumerate() {
            let is_whole = match input.extract {
                Extract::All => true,
                Extract::Part { part, .. } => part.start == 0 && part.bits >= input.kind.bits(),
                Extract::Halves(parts) => parts == [false, true].map(Part::half),
                Extract::Widened(_) => false,
            };
            staged.as_is[index] = is_whole && (input.keep, input.flip) == (u64::MAX, 0);
            staged.flushed_in[index] = flushed_in(input.kind, false);
        }
        Some(staged)
    }

    pub fn run(&self, general: &General, wave: &mut Wave) {
        SCRATCH.with_borrow_mut(|scratch| {
            let offsets = general.offsets(wave);
            let (mut lanes, mut mask) = (general.lanes(wave), 0);
            if let Some(permutation) = &self.permutation {
                lanes = permutation.enabled(lanes);
            }
            let halves = [lanes as u32, (lanes >> Row::LANES) as u32];
            for half in (0..2).filter(|&half| halves[half] != 0) {
                mask |=
                    u64::from(self.compute(general, wave, &offsets, half, scratch)) << (half * Row::LANES);
            }
            for half in (0..2).filter(|&half| halves[half] != 0) {
                let results = &scratch.results[half];
                match general.destination {
                    Destination::Nowhere => {}
                    Destination::Scalar(slot) => {
                        general.set_scalar(wave, slot, results[0].0[0].into(), mask & 1)
                    }
                    Destination::Vector { register, part, rest } => {
                        let (register, bits) = (register.plus(offsets[3]), general.operation.output.bits());
                        let place = Placement::new(part, rest, bits);
                        self.write(wave, register, half, halves[half], &results[0], place);
                        if bits == 64 {
                            self.write(wave, register.plus(1), half, halves[half], &results[1], None);
                        }
                    }
                }
            }
            general.set_masks(wave, mask & lanes);
        });
    }

    /// Leaves a half's results in `scratch`, and returns its part of the resulting mask.
    #[inline(always)]
    fn compute(
        &self,
        general: &General,
        wave: &Wave,
        offsets: &[usize; 4],
        half: usize,
        scratch: &mut Scratch,
    ) -> u32 {
        let (vectors, flushed) = (self.vectors, wave.mode.flushed);
        let Scratch { permuted, inputs, results } = scratch;
        let mut rows: Rows = [[&Row::ZERO; 2]; INPUTS];
        for (index, (input, shaped)) in general.inputs.iter().zip(inputs).enumerate() {
            let (is_wide, flushes) = (input.kind.bits() == 64, self.flushed_in[index] & flushed != 0);
            let raw = match input.source {
                Source::Vector(register) if let (0, Some(permutation)) = (index, &self.permutation) => {
                    for (dword, row) in permuted[..=usize::from(is_wide)].iter_mut().enumerate() {
                        permutation.gather(wave, register.plus(offsets[0] + dword), half, row);
                    }
                    None
                }
                Source::Vector(register) => {
                    let register = register.plus(offsets[index]);
                    Some([
                        register.row(wave, half),
                        if is_wide { register.plus(1).row(wave, half) } else { &Row::ZERO },
                    ])
                }
                Source::Uniform(uniform) if input.kind == Kind::Bit => {
                    let mask = uniform.dword(half as u8).word(wave);
                    vectors.run(
                        &mask,
                        &mut shaped[0],
                        #[inline(always)]
                        |mask, row| {
                            row.fill(|lane| mask & LANE_BITS[lane]);
                        },
                    );
                    rows[index][0] = &shaped[0];
                    continue;
                }
                Source::Uniform(uniform) => {
                    let mut value = [if is_wide { uniform.pair(wave) } else { uniform.word(wave).into() }];
                    if !self.as_is[index] || flushes {
                        input.modify(&mut value, wave.mode, general.operation.flush);
                    }
                    vectors.run(
                        &value[0],
                        shaped,
                        #[inline(always)]
                        |value, rows| {
                            *rows = [Row::splat(*value as u32), Row::splat((value >> 32) as u32)];
                        },
                    );
                    rows[index] = shaped.each_ref();
                    continue;
                }
            };
            if let Some(raw) = raw.filter(|_| self.as_is[index] && !flushes) {
                rows[index] = raw;
                continue;
            }
            shape(vectors, input, raw.unwrap_or(permuted.each_ref()), shaped);
            if let Some(format) = input.kind.format().filter(|_| flushes) {
                flush(vectors, format, shaped);
            }
            rows[index] = shaped.each_ref();
        }

        let results = &mut results[half];
        let mask = (self.kernel)(vectors, &rows, results);
        if let Kind::Float(format) = general.operation.output {
            if general.clamp {
                clamp(vectors, format, wave.mode.dx10_clamp, &mut results[0]);
            }
            if self.flushed_in[INPUTS] & flushed != 0 {
                flush(vectors, format, results);
            }
        }
        mask
    }

    #[inline(always)]
    fn write(
        &self,
        wave: &mut Wave,
        register: Register,
        half: usize,
        lanes: u32,
        values: &Row,
        place: Option<Placement>,
    ) {
        let Some(row) = register.row_mut(wave, half) else { return };
        match place {
            None => self.vectors.run(
                values,
                row,
                #[inline(always)]
                |values, row| {
                    merge(&mut row.0, &values.0, lanes, u32::MAX);
                },
            ),
            Some(Placement { field, start, changed }) => self.vectors.run(
                values,
                row,
                #[inline(always)]
                move |values, row| {
                    let mut placed = Row::ZERO;
                    placed.fill(|lane| field.of(values.0[lane]) << start);
                    merge(&mut row.0, &placed.0, lanes, changed);
                },
            ),
        }
    }
}

/// Some bits of a dword, extended.
#[derive(Clone, Copy)]
struct BitField {
    left: u32,
    right: u32,
    kept: u32,
}

impl BitField {
    #[inline(always)]
    fn new(Part { start, bits }: Part, signed: bool) -> Self {
        Self {
            left: 32 - start - bits,
            right: 32 - bits,
            kept: u32::MAX >> if signed { 0 } else { 32 - bits },
        }
    }

    #[inline(always)]
    fn of(self, value: u32) -> u32 {
        ((value << self.left) as i32 >> self.right) as u32 & self.kept
    }
}

/// Where a result that is less than a dword goes.
#[derive(Clone, Copy)]
struct Placement {
    field: BitField,
    start: u32,
    changed: u32,
}

impl Placement {
    #[inline(always)]
    fn new(part: Part, rest: Rest, result_bits: u32) -> Option<Self> {
        let bits = part.bits.min(result_bits);
        (bits < 32).then(|| Self {
            field: BitField::new(Part { start: 0, bits }, rest == Rest::Sign),
            start: part.start,
            changed: rest.changed_bits(part),
        })
    }
}

/// Selects an input's bits, and applies `abs` and `neg`.
fn shape(vectors: Vectors, input: &Input, [raw, raw_high]: [&Row; 2], [low, high]: &mut [Row; 2]) {
    let signs = |raw: &Row, row: &mut Row, field: BitField, shift: u32| {
        let (keep, flip) = ((input.keep >> shift) as u32, (input.flip >> shift) as u32);
        vectors.run(
            raw,
            row,
            #[inline(always)]
            move |raw, row| row.fill(|lane| field.of(raw.0[lane]) & keep ^ flip),
        );
    };
    let (whole, keep, flip) = (BitField::new(Part::WHOLE, false), input.keep as u32, input.flip as u32);
    match input.extract {
        Extract::All => signs(raw, low, whole, 0),
        Extract::Part { part, signed } => signs(raw, low, BitField::new(part, signed), 0),
        Extract::Widened(part) => vectors.run(
            raw,
            low,
            #[inline(always)]
            move |raw, row| {
                row.fill(|lane| raw.0[lane] >> part.start & keep >> 16 ^ flip >> 16);
                *row = vectors.widen(row);
            },
        ),
        Extract::Halves([first, second]) => vectors.run(
            raw,
            low,
            #[inline(always)]
            move |raw, row| {
                row.fill(|lane| {
                    (raw.0[lane] >> first.start & ((1 << first.bits) - 1) | raw.0[lane] >> second.start << 16)
                        & keep
                        ^ flip
                });
            },
        ),
    }
    if input.kind.bits() == 64 {
        signs(raw_high, high, whole, 32);
    }
}

fn flush(vectors: Vectors, format: Format, rows: &mut [Row; 2]) {
    if format == Format::F64 {
        return vectors.run(
            &(),
            rows,
            #[inline(always)]
            |(), [low, high]| {
                for (low, high) in low.0.iter_mut().zip(&mut high.0) {
                    let value = Format::F64.flush(u64::from(*high) << 32 | u64::from(*low));
                    (*low, *high) = (value as u32, (value >> 32) as u32);
                }
            },
        );
    }
    let (exponent, sign) = (format.infinity() as u32, format.sign() as u32);
    vectors.run(
        &(),
        &mut rows[0],
        #[inline(always)]
        move |(), row| {
            for value in &mut row.0 {
                *value &= if *value & exponent == 0 { sign } else { u32::MAX };
            }
        },
    );
}

/// To [0, 1]. Positive floats are in the order of their bits.
fn clamp(vectors: Vectors, format: Format, zeroes_nans: bool, row: &mut Row) {
    let (infinity, sign) = (format.infinity() as u32, format.sign() as u32);
    let (one, kept_nans) =
        ((format.bias() as u32) << format.fraction_bits, if zeroes_nans { 0 } else { u32::MAX });
    vectors.run(
        &(),
        row,
        #[inline(always)]
        move |(), row| {
            for value in &mut row.0 {
                let magnitude = *value & (sign - 1);
                let number = if *value & sign == 0 { magnitude.min(one) } else { 0 };
                *value = if magnitude > infinity { *value & kept_nans } else { number };
            }
        },
    );
}
