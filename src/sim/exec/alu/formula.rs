//! Turns a closure on one lane's values into an operation on waves. Its signature gives the operands' types.

use std::marker::PhantomData;

use half::f16;

use crate::sim::exec::host::Shared;
use crate::sim::exec::number::{Format, bit_field};

/// One value for each lane. Integers are extended to 64 bits as their type says.
pub type Values = [u64; 64];

/// No operation has more inputs: three operands, and VCC for `v_div_fmas`.
pub const INPUTS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Absent,
    /// The lane's bit of a mask.
    Bit,
    Integer {
        bits: u32,
        signed: bool,
    },
    Float(Format),
    /// Two 16-bit values, which `op_sel` chooses and `neg` negates separately.
    Halves,
}

impl Kind {
    #[inline(always)]
    pub const fn bits(self) -> u32 {
        match self {
            Self::Absent => 0,
            Self::Bit => 1,
            Self::Integer { bits, .. } | Self::Float(Format { bits, .. }) => bits,
            Self::Halves => 32,
        }
    }

    /// The class of a float in `Mode::unusual` and `Mode::flushed`.
    pub const fn mode_bit(self) -> u8 {
        if let Self::Float(format) = self { format.mode_bit() } else { 0 }
    }

    #[inline(always)]
    pub fn format(self) -> Option<Format> {
        if let Self::Float(format) = self { Some(format) } else { None }
    }

    /// An operand's bits as a number.
    pub fn decode(self, value: u64) -> f64 {
        match self {
            Self::Float(format) => format.decode(value),
            Self::Integer { bits, signed } => bit_field(value, 0, bits, signed) as i64 as f64,
            _ => value as f64,
        }
    }
}

/// A type that an operand can have.
pub trait Lane: Copy + Shared {
    const KIND: Kind;

    fn from_lane(bits: u64) -> Self;
    fn to_lane(self) -> u64;
}

macro_rules! lanes {
    ($($type:ty: $kind:expr, |$bits:ident| $from:expr, |$value:ident| $to:expr;)*) => {$(
        impl Lane for $type {
            const KIND: Kind = $kind;

            #[inline(always)]
            fn from_lane($bits: u64) -> Self {
                $from
            }

            #[inline(always)]
            fn to_lane(self) -> u64 {
                let $value = self;
                $to
            }
        }
    )*};
}

lanes! {
    u8: Kind::Integer { bits: 8, signed: false }, |bits| bits as u8, |value| value.into();
    u16: Kind::Integer { bits: 16, signed: false }, |bits| bits as u16, |value| value.into();
    i16: Kind::Integer { bits: 16, signed: true }, |bits| bits as i16, |value| value as u64;
    u32: Kind::Integer { bits: 32, signed: false }, |bits| bits as u32, |value| value.into();
    i32: Kind::Integer { bits: 32, signed: true }, |bits| bits as i32, |value| value as u64;
    u64: Kind::Integer { bits: 64, signed: false }, |bits| bits, |value| value;
    i64: Kind::Integer { bits: 64, signed: true }, |bits| bits as i64, |value| value as u64;
    f16: Kind::Float(Format::F16), |bits| f16::from_bits(bits as u16), |value| value.to_bits().into();
    f32: Kind::Float(Format::F32), |bits| f32::from_bits(bits as u32), |value| value.to_bits().into();
    f64: Kind::Float(Format::F64), |bits| f64::from_bits(bits), |value| value.to_bits();
    Bit: Kind::Bit, |bits| Bit(bits != 0), |value| value.0.into();
    Halves: Kind::Halves, |bits| Halves([bits as u16, (bits >> 16) as u16]),
        |value| u64::from(value.0[0]) | u64::from(value.0[1]) << 16;
}

#[derive(Clone, Copy)]
pub struct Bit(pub bool);

/// The low half, then the high one.
#[derive(Clone, Copy)]
pub struct Halves(pub [u16; 2]);

/// An integer result before it is made to fit a `T`: CLAMP saturates it, and otherwise it wraps.
pub struct Unbounded<T>(i64, PhantomData<T>);

#[inline(always)]
pub fn fit<T>(value: i64) -> Unbounded<T> {
    Unbounded(value, PhantomData)
}

/// What an operation gives: a value, a bit for a lane mask, or both.
pub trait Answer {
    const VALUE: Kind;
    const HAS_BIT: bool = false;

    fn split(self) -> (u64, bool);
}

impl<T: Lane> Answer for T {
    const VALUE: Kind = T::KIND;

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.to_lane(), false)
    }
}

impl<T: Lane> Answer for Unbounded<T> {
    const VALUE: Kind = T::KIND;

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.0 as u64, false)
    }
}

impl Answer for bool {
    const VALUE: Kind = Kind::Absent;
    const HAS_BIT: bool = true;

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (0, self)
    }
}

impl<T: Answer> Answer for (T, bool) {
    const VALUE: Kind = T::VALUE;
    const HAS_BIT: bool = true;

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.0.split().0, self.1)
    }
}

/// A closure whose parameters are the tuple `Args`.
pub trait Formula<Args>: Copy + Shared {
    const INPUTS: [Kind; INPUTS];
    type Answer: Answer;

    const HAS_USUAL_CASE: bool = false;

    fn apply(&self, inputs: [u64; INPUTS]) -> (u64, bool);

    /// A cheaper way to the value, and whether it is right for these inputs.
    #[inline(always)]
    fn apply_usual(&self, inputs: [u64; INPUTS]) -> (u64, bool) {
        (self.apply(inputs).0, true)
    }
}

/// A formula for the usual inputs, which also says whether they are, and one for all inputs.
#[derive(Clone, Copy)]
pub struct WithUsualCase<Usual, Full>(pub Usual, pub Full);

impl<Args, Usual: Formula<Args>, Full: Formula<Args>> Formula<Args> for WithUsualCase<Usual, Full> {
    const INPUTS: [Kind; INPUTS] = Full::INPUTS;
    type Answer = Full::Answer;
    const HAS_USUAL_CASE: bool = true;

    #[inline(always)]
    fn apply(&self, inputs: [u64; INPUTS]) -> (u64, bool) {
        self.1.apply(inputs)
    }

    #[inline(always)]
    fn apply_usual(&self, inputs: [u64; INPUTS]) -> (u64, bool) {
        self.0.apply(inputs)
    }
}

/// A formula whose denormal inputs and results are zero.
#[derive(Clone, Copy)]
pub struct Flushed<F>(pub F);

impl<F> Flushed<F> {
    #[inline(always)]
    fn one(kind: Kind, value: u64) -> u64 {
        if let Kind::Float(format) = kind { format.flush(value) } else { value }
    }

    #[inline(always)]
    fn all(kinds: [Kind; INPUTS], [a, b, c, d]: [u64; INPUTS]) -> [u64; INPUTS] {
        [Self::one(kinds[0], a), Self::one(kinds[1], b), Self::one(kinds[2], c), d]
    }
}

impl<Args, F: Formula<Args>> Formula<Args> for Flushed<F> {
    const INPUTS: [Kind; INPUTS] = F::INPUTS;
    type Answer = F::Answer;
    const HAS_USUAL_CASE: bool = F::HAS_USUAL_CASE;

    #[inline(always)]
    fn apply(&self, inputs: [u64; INPUTS]) -> (u64, bool) {
        let (value, bit) = self.0.apply(Self::all(F::INPUTS, inputs));
        (Self::one(F::Answer::VALUE, value), bit)
    }

    #[inline(always)]
    fn apply_usual(&self, inputs: [u64; INPUTS]) -> (u64, bool) {
        let (value, is_usual) = self.0.apply_usual(Self::all(F::INPUTS, inputs));
        (Self::one(F::Answer::VALUE, value), is_usual)
    }
}

macro_rules! formulas {
    ($(($($type:ident $index:literal),*))*) => {$(
        impl<Function, R, $($type: Lane),*> Formula<($($type,)*)> for Function
        where
            Function: Fn($($type),*) -> R + Copy + Shared,
            R: Answer,
        {
            const INPUTS: [Kind; INPUTS] = {
                let mut kinds = [Kind::Absent; INPUTS];
                $(kinds[$index] = $type::KIND;)*
                kinds
            };
            type Answer = R;

            #[inline(always)]
            fn apply(&self, inputs: [u64; INPUTS]) -> (u64, bool) {
                self($($type::from_lane(inputs[$index])),*).split()
            }
        }
    )*};
}

formulas! { (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) }
