//! Any vector ALU instruction in any MODE: gather the inputs, compute, adjust the result, and write it.

use super::formula::{INPUTS, Kind, Values};
use super::operands::{Destination, Extract, Indexing, Input, Part, Rest, mode_bits};
use super::operation::{Flush, Operation};
use crate::amdgpu::isa::Dpp;
use crate::model::{HwReg, lanes_in};
use crate::sim::exec::access::Memory;
use crate::sim::exec::action::{Action, Outcome};
use crate::sim::exec::cross_lane::dpp_source;
use crate::sim::exec::number::{Format, Rounding, bit_field, compare_exact};
use crate::sim::exec::operand::Source;
use crate::sim::wave::{Mode, Wave, slot};

pub struct General {
    pub operation: Operation,
    pub inputs: Vec<Input>,
    pub destination: Destination,
    /// Where the resulting lane mask goes.
    pub masks: [u8; 2],
    pub dpp: Option<Dpp>,
    pub clamp: bool,
    /// OMOD's factor.
    pub scale: Option<f64>,
    pub indexing: Option<Indexing>,
}

/// An instruction's effect, before it is written.
pub struct Results {
    lanes: u64,
    pub inputs: [Values; INPUTS],
    values: Values,
    mask: u64,
}

/// Bits of TRAPSTS.EXCP.
mod exception {
    pub const INVALID: u8 = 1;
    pub const DENORMAL_INPUT: u8 = 2;
    pub const DIVISION_BY_ZERO: u8 = 4;
    pub const OVERFLOW: u8 = 8;
    pub const UNDERFLOW: u8 = 16;
    pub const INEXACT: u8 = 32;
    pub const INTEGER_DIVISION_BY_ZERO: u8 = 64;
}

impl General {
    /// Whether it uses whole registers, or halves for f16, and no modifier but `abs` and `neg`.
    pub fn is_plain(&self) -> bool {
        const HALF: Kind = Kind::Float(Format::F16);
        let is_plain_input = |input: &Input| match input.extract {
            Extract::All => input.kind != Kind::Bit || !matches!(input.source, Source::Vector(_)),
            Extract::Part { part, .. } => input.kind == HALF && part.bits == 16,
            _ => false,
        };
        let is_plain_result = match self.destination {
            Destination::Vector { part, rest, .. } if self.operation.output == HALF => {
                part.bits >= 16 && rest != Rest::Sign
            }
            Destination::Vector { part, .. } => part == Part::WHOLE,
            _ => true,
        };
        is_plain_result
            && self.inputs.iter().all(is_plain_input)
            && self.dpp.is_none()
            && self.scale.is_none()
            && self.indexing.is_none()
            && !self.clamp
    }

    /// Whether `other` must read its inputs before this writes its result.
    pub fn overwrites_input_of(&self, other: &Self) -> bool {
        let Destination::Vector { register, part, rest } = self.destination else { return false };
        let dwords = |kind: Kind| 0..kind.bits().div_ceil(32) as u8;
        other.inputs.iter().any(|input| {
            let read = if let Extract::Part { part, .. } = input.extract { part } else { Part::WHOLE };
            let is_written =
                |source| dwords(self.operation.output).any(|at| source == Source::Vector(register).dword(at));
            read.mask() & rest.changed_bits(part) != 0
                && dwords(input.kind).any(|at| is_written(input.source.dword(at)))
        })
    }

    #[inline]
    pub fn offsets(&self, wave: &Wave) -> [usize; 4] {
        let m0 = wave.word(slot::M0);
        let offsets = match self.indexing {
            Some(indexing) => indexing(m0),
            None if wave.mode.gpr_index => [12, 13, 14, 15].map(|bit| (m0 >> bit & 1) * (m0 & 0xff)),
            None => [0; 4],
        };
        offsets.map(|offset| offset as usize)
    }

    /// The lanes that compute, before DPP.
    #[inline]
    pub fn lanes(&self, wave: &Wave) -> u64 {
        if matches!(self.destination, Destination::Scalar(_)) { 1 } else { wave.exec() }
    }

    pub fn set_scalar(&self, wave: &mut Wave, slot: u8, value: u64, bit: u64) {
        wave.set_word(slot, (bit_field(value, 0, self.operation.output.bits(), false) | bit) as u32);
    }

    #[inline]
    pub fn set_masks(&self, wave: &mut Wave, mask: u64) {
        if self.operation.has_bit {
            for slot in self.masks {
                wave.set_lane_mask(slot, mask);
            }
        }
    }

    pub fn compute(&self, wave: &Wave) -> Results {
        let lanes = self.lanes(wave);
        let mut results = Results { lanes, inputs: [[0; 64]; INPUTS], values: [0; 64], mask: 0 };
        let count = 64 - lanes.leading_zeros() as usize;
        let offsets = self.offsets(wave);
        for (index, input) in self.inputs.iter().enumerate() {
            let values = &mut results.inputs[index];
            match self.dpp.filter(|_| index == 0) {
                Some(dpp) => {
                    input.read(wave, offsets[index], values);
                    results.lanes = shuffle(dpp, wave, values);
                }
                None => input.read(wave, offsets[index], &mut values[..count]),
            }
            input.modify(&mut values[..count], wave.mode, self.operation.flush);
        }
        results.mask = (self.operation.lane_by_lane)(results.lanes, &results.inputs, &mut results.values);
        match self.operation.output {
            Kind::Float(format) => {
                if format == Format::F16 && wave.word(slot::FP16_OVFL) != 0 {
                    self.saturate(&mut results);
                }
                self.adjust_floats(format, wave.mode, &mut results, count);
            }
            Kind::Integer { bits: bits @ ..64, signed } if self.clamp => {
                let least = if signed { -1 << (bits - 1) } else { 0 };
                for value in &mut results.values[..count] {
                    *value = (*value as i64).clamp(least, least + (1 << bits) - 1) as u64;
                }
            }
            _ => {}
        }
        results
    }

    /// The exact result of a lane as `a × b + c`, if the operation says what it is.
    fn exact(&self, results: &Results, lane: usize) -> Option<[f64; 3]> {
        let inputs = [0, 1, 2].map(|index| self.operation.inputs[index].decode(results.inputs[index][lane]));
        Some(self.operation.exact?(inputs))
    }

    /// MODE.FP16_OVFL: an overflow gives the greatest f16. A true infinity stays.
    fn saturate(&self, results: &mut Results) {
        for lane in lanes_in(results.lanes).map(usize::from) {
            if self.exceptions(results, lane) & exception::OVERFLOW != 0 {
                results.values[lane] -= 1;
            }
        }
    }

    fn adjust_floats(&self, format: Format, mode: Mode, results: &mut Results, count: usize) {
        let rounding = Rounding::from_mode(mode_bits(mode.round, format));
        if rounding != Rounding::Nearest {
            for lane in 0..count {
                let Some([a, b, c]) = self.exact(results, lane) else { break };
                let nearest = results.values[lane];
                let side = compare_exact([a, b, c], format.decode(nearest));
                // Terms of opposite sign that cancel give -0 when rounding down, and +0 otherwise.
                let cancels = format.magnitude(nearest) == 0
                    && side.is_eq()
                    && (a * b).is_sign_negative() != c.is_sign_negative();
                let sign = if cancels && rounding == Rounding::Down { format.sign() } else { 0 };
                results.values[lane] = format.round(nearest, side, rounding) | sign;
            }
        }
        let values = &mut results.values[..count];
        let keeps_denormals = mode_bits(mode.denorm, format) & 2 != 0;
        if let Some(scale) = self.scale.filter(|_| !mode.ieee && !keeps_denormals) {
            values.iter_mut().for_each(|value| *value = format.encode(format.decode(*value) * scale + 0.0));
        }
        if self.clamp {
            for value in values.iter_mut().filter(|value| mode.dx10_clamp || !format.is_nan(**value)) {
                let number = format.decode(*value);
                *value = format.encode(if number > 0.0 { number.min(1.0) } else { 0.0 });
            }
        }
        if self.operation.flush == Flush::Always || !keeps_denormals && self.operation.flush != Flush::Never {
            values.iter_mut().for_each(|value| *value = format.flush(*value));
        }
    }

    /// The float inputs that a lane's result stands for.
    fn float_inputs(&self, results: &Results, lane: usize) -> impl Iterator<Item = (Format, u64)> {
        let meant = self.operation.meant.clone();
        meant.filter_map(move |index| {
            Some((self.operation.inputs[index].format()?, results.inputs[index][lane]))
        })
    }

    fn makes_nan(&self, results: &Results, lane: usize) -> bool {
        self.operation.output.format().is_some_and(|format| format.is_nan(results.values[lane]))
            && self.float_inputs(results, lane).next().is_some()
            && !self.float_inputs(results, lane).any(|(format, value)| format.is_nan(value))
    }

    fn exceptions(&self, results: &Results, lane: usize) -> u8 {
        let inputs = || self.float_inputs(results, lane);
        let raised = |condition: bool, exception: u8| if condition { exception } else { 0 };
        if self.operation.divides_integers {
            let by_zero = inputs().any(|(format, value)| format.magnitude(value) == 0);
            return raised(by_zero, exception::INTEGER_DIVISION_BY_ZERO);
        }
        let invalid =
            self.makes_nan(results, lane) || inputs().any(|(format, value)| format.is_signalling(value));
        let of_inputs = raised(invalid, exception::INVALID)
            | raised(inputs().any(|(format, value)| format.is_denormal(value)), exception::DENORMAL_INPUT);
        let Some(format) = self.operation.output.format().filter(|_| !self.operation.meant.is_empty()) else {
            return of_inputs;
        };
        let result = format.decode(results.values[lane]);
        let exact = self.exact(results, lane);
        let inexact = exact.is_some_and(|exact| compare_exact(exact, result).is_ne());
        let unbounded =
            result.is_infinite() && inputs().all(|(format, value)| format.decode(value).is_finite());
        let pole =
            unbounded && exact.is_none() && inputs().any(|(format, value)| format.magnitude(value) == 0);
        of_inputs
            | raised(pole, exception::DIVISION_BY_ZERO)
            | raised(unbounded && !pole, exception::OVERFLOW | exception::INEXACT)
            | raised(inexact && result.abs() < format.least_normal(), exception::UNDERFLOW)
            | raised(inexact, exception::INEXACT)
    }

    pub fn commit(&self, wave: &mut Wave, results: &Results) -> Outcome {
        match self.destination {
            Destination::Nowhere => {}
            Destination::Scalar(slot) => self.set_scalar(wave, slot, results.values[0], results.mask),
            Destination::Vector { register, part, rest } => {
                let register = register.plus(self.offsets(wave)[3]);
                let bits = self.operation.output.bits();
                if bits == 64 {
                    register.plus(1).write(
                        wave,
                        results.lanes,
                        &results.values.map(|value| (value >> 32) as u32),
                    );
                }
                let (width, signed) = (part.bits.min(bits), rest == Rest::Sign);
                let placed =
                    results.values.map(|value| (bit_field(value, 0, width, signed) as u32) << part.start);
                register.write_bits(wave, results.lanes, &placed, rest.changed_bits(part));
            }
        }
        self.set_masks(wave, results.mask);
        if wave.mode.exceptions == 0 { Outcome::Next } else { self.raise(wave, results) }
    }

    #[cold]
    fn raise(&self, wave: &mut Wave, results: &Results) -> Outcome {
        let raised = lanes_in(results.lanes).fold(0, |all, lane| all | self.exceptions(results, lane.into()));
        let has_trapsts = wave.field(HwReg::Trapsts, "EXCP").is_some();
        let flags = if has_trapsts { HwReg::Trapsts } else { HwReg::ExcpFlagUser };
        wave.set_hardware(flags, wave.hardware(flags) | u32::from(raised));
        match raised & wave.mode.exceptions {
            0 => Outcome::Next,
            enabled => Outcome::FloatException(enabled),
        }
    }
}

impl Action for General {
    fn run(&self, wave: &mut Wave, _: &mut dyn Memory) -> Outcome {
        let results = self.compute(wave);
        self.commit(wave, &results)
    }

    fn new_nans(&self, wave: &Wave) -> u64 {
        if self.operation.output.format().is_none() {
            return 0;
        }
        let results = self.compute(wave);
        lanes_in(results.lanes)
            .filter(|&lane| self.makes_nan(&results, lane.into()))
            .map(|lane| 1 << lane)
            .sum()
    }
}

/// Moves values between lanes as DPP says, and returns the lanes that then compute.
fn shuffle(dpp: Dpp, wave: &Wave, values: &mut Values) -> u64 {
    let (before, exec) = (*values, wave.exec());
    let mut enabled = 0;
    for lane in lanes_in(exec) {
        let source = dpp_source(dpp.control, lane)
            .filter(|&source| source < wave.lanes() && (dpp.fetch_inactive || exec >> source & 1 == 1));
        values[usize::from(lane)] = source.map_or(0, |source| before[usize::from(source)]);
        let selected = dpp.row_mask >> (lane / 16) & dpp.bank_mask >> (lane / 4 % 4) & 1 == 1;
        enabled |= u64::from(selected && (source.is_some() || dpp.bound_ctrl)) << lane;
    }
    enabled
}
