//! An entry of the tables: a formula, its types, and how MODE bears on it.

use super::direct::{self, Plan};
use super::formula::{Answer, Flushed, Formula, INPUTS, Kind, Values};
use super::kernel::{self, Kernel};
use crate::model::lanes_in;
use crate::sim::exec::host::Compiled;

/// Which denormals an operation treats as zero.
#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    AsModeSays,
    Always,
    /// Only results, and as MODE says.
    Results,
    Never,
}

/// Computes some lanes, and returns their bits of the resulting mask.
type LaneByLane = dyn Fn(u64, &[Values; INPUTS], &mut Values) -> u64 + Send + Sync;

/// Gives the inputs' exact result as `a`, `b` and `c` of `a × b + c`.
pub type Exact = fn([f64; 3]) -> [f64; 3];

pub struct Operation {
    pub inputs: [Kind; INPUTS],
    pub output: Kind,
    pub has_bit: bool,
    pub lane_by_lane: Box<LaneByLane>,
    pub kernel: Kernel,
    pub flush: Flush,
    /// For an operation that follows MODE.FP_ROUND.
    pub exact: Option<Exact>,
    /// The inputs that the result stands for. The others are approximations to it, where a NaN means nothing.
    pub meant: std::ops::Range<usize>,
    /// The scalar slot of a last input that the instruction does not name.
    pub hidden: Option<u8>,
    /// It is part of an integer division, and raises only that exception.
    pub divides_integers: bool,
    pub direct: Option<Box<dyn Fn(Plan) -> Option<Compiled> + Send + Sync>>,
}

impl Operation {
    pub fn flushing(self, flush: Flush) -> Self {
        Self { flush, direct: None, ..self }
    }

    pub fn reading(self, slot: u8) -> Self {
        Self { hidden: Some(slot), ..self }
    }

    pub fn exactly(self, exact: Exact) -> Self {
        Self { exact: Some(exact), ..self }
    }

    pub fn meaning(self, meant: std::ops::Range<usize>) -> Self {
        Self { meant, ..self }
    }
}

pub fn op<Args, F: Formula<Args>>(formula: F) -> Operation {
    with_kernel(formula, kernel::kernel(formula))
}

/// An operation on f16 values, with a formula on f32 values whose results round to the same.
pub fn through_f32<Args, SingleArgs, F: Formula<Args>>(
    formula: F,
    single: impl Formula<SingleArgs>,
) -> Operation {
    with_kernel(formula, kernel::through_f32::<Args, F, _>(single))
}

/// As `through_f32`, with the fastest path too. All of its inputs and its result must be f16.
pub fn hot_halves<Args, SingleArgs: 'static, F: Formula<Args>>(
    formula: F,
    single: impl Formula<SingleArgs>,
) -> Operation {
    Operation {
        direct: Some(Box::new(move |plan| direct::compile_halves(single, plan))),
        ..through_f32(formula, single)
    }
}

fn with_kernel<Args, F: Formula<Args>>(formula: F, kernel: Kernel) -> Operation {
    let lane_by_lane = move |lanes: u64, inputs: &[Values; INPUTS], results: &mut Values| {
        let mut mask = 0;
        for lane in lanes_in(lanes) {
            let lane = usize::from(lane) % 64;
            let (value, bit) =
                formula.apply([inputs[0][lane], inputs[1][lane], inputs[2][lane], inputs[3][lane]]);
            results[lane] = value;
            mask |= u64::from(bit) << lane;
        }
        mask
    };
    Operation {
        inputs: F::INPUTS,
        output: F::Answer::VALUE,
        has_bit: F::Answer::HAS_BIT,
        lane_by_lane: Box::new(lane_by_lane),
        kernel,
        flush: Flush::AsModeSays,
        exact: None,
        meant: 0..INPUTS,
        hidden: None,
        divides_integers: false,
        direct: None,
    }
}

/// An operation so common that its 32- and 64-bit forms also get the fastest path. It must not mix
/// float formats.
pub fn hot<Args: 'static, F: Formula<Args>>(formula: F) -> Operation {
    let mut operation = op(formula);
    if const { F::INPUTS[0].bits() >= 32 && F::Answer::VALUE.bits() != 16 } {
        operation.direct = Some(Box::new(move |plan| direct::compile(formula, plan)));
    }
    operation
}

/// As `hot`, for an approximation. On f32 it treats denormals as zero, whatever MODE says.
pub fn hot_approximation<Args: 'static, F: Formula<Args>>(formula: F) -> Operation {
    if const { F::INPUTS[0].bits() == 32 } {
        let direct = move |plan| direct::compile(Flushed(formula), plan);
        Operation { direct: Some(Box::new(direct)), ..op(formula).flushing(Flush::Always) }
    } else {
        op(formula)
    }
}

/// The FMA, which is most of what many kernels run, is compiled for each usual mix of vector and scalar operands.
pub fn hottest<Args: 'static, F: Formula<Args>>(formula: F) -> Operation {
    if const { F::INPUTS[0].bits() >= 32 } {
        Operation {
            direct: Some(Box::new(move |plan| direct::compile_by_shape(formula, plan))),
            ..op(formula)
        }
    } else {
        hot(formula)
    }
}
