//! Comparisons.

use half::f16;

use super::formula::Lane;
use super::operation::{Flush, Operation, hot, op, through_f32};
use crate::sim::exec::number::Format;

/// The test for a relation, or for its opposite, made by `$make` from a closure on two values.
macro_rules! relations {
    ($relation:expr, $make:ident) => {{
        let (relation, opposite) = match $relation {
            "ne" => ("eq", true),
            "u" => ("o", true),
            "t" => ("f", true),
            relation => relation.strip_prefix('n').map_or((relation, false), |relation| (relation, true)),
        };
        Some(match relation {
            "lt" => $make!(|a, b| (a < b) != opposite),
            "le" => $make!(|a, b| (a <= b) != opposite),
            "eq" => $make!(|a, b| (a == b) != opposite),
            "ge" => $make!(|a, b| (a >= b) != opposite),
            "gt" => $make!(|a, b| (a > b) != opposite),
            "lg" | "o" | "f" => {
                let (unequal, equal) = (relation != "f", relation == "o");
                $make!(|a, b| (unequal & ((a < b) | (a > b)) | equal & (a == b)) != opposite)
            }
            _ => return None,
        })
    }};
}

pub fn table(relation: &str, suffix: &str) -> Option<Operation> {
    macro_rules! halves {
        (|$a:ident, $b:ident| $test:expr) => {
            through_f32(move |$a: f16, $b: f16| $test, move |$a: f32, $b: f32| $test)
        };
    }
    match (relation, suffix) {
        ("class", "f16") => class::<f16>(),
        ("class", "f32") => class::<f32>(),
        ("class", "f64") => class::<f64>(),
        (_, "f16") => relations!(relation, halves),
        (_, "f32") => ordering::<f32>(relation),
        (_, "f64") => ordering::<f64>(relation),
        (_, "u16") => ordering::<u16>(relation),
        (_, "i16") => ordering::<i16>(relation),
        (_, "u32") => ordering::<u32>(relation),
        (_, "i32") => ordering::<i32>(relation),
        (_, "u64") => ordering::<u64>(relation),
        (_, "i64") => ordering::<i64>(relation),
        _ => None,
    }
}

fn ordering<T: Lane + PartialOrd>(relation: &str) -> Option<Operation> {
    macro_rules! typed {
        (|$a:ident, $b:ident| $test:expr) => {
            hot(move |$a: T, $b: T| $test)
        };
    }
    relations!(relation, typed)
}

/// Bits 0 and 1 of the second operand are the NaNs, and the rest run from -infinity to +infinity.
fn class<T: Lane>() -> Option<Operation> {
    #[inline(always)]
    fn class_of(format: Format, value: u64) -> u32 {
        let magnitude = format.magnitude(value);
        let from_zero = u32::from(magnitude != 0)
            + u32::from(magnitude >> format.fraction_bits != 0)
            + u32::from(magnitude == format.infinity());
        let number = if value & format.sign() == 0 { 6 + from_zero } else { 5 - from_zero };
        if format.is_nan(value) { u32::from(value & format.quiet_bit() != 0) } else { number }
    }
    let test = op(
        #[inline(always)]
        |a: T, classes: u16| {
            T::KIND
                .format()
                .is_some_and(|format| u32::from(classes) >> class_of(format, a.to_lane()) & 1 == 1)
        },
    );
    Some(test.flushing(Flush::Never))
}
