//! Number formats, and the arithmetic on them that the host lacks.

mod bits;
mod float;
mod minifloat;

pub use bits::{ROUNDER, bit_field, power_of_two, to_integer};
pub use float::{
    Float, Format, Rounding, bf16_to_f32, compare_exact, f32_to_bf16, frexp, ldexp, ldexp_factors,
};
pub use minifloat::{Minifloat, next_random, scale_factor};
