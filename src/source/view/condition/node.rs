//! A typed expression, and its evaluation on one lane.

use crate::model::{Error, Focus, Result};
use crate::source::dwarf::carrier::Carrier;
use crate::source::expression::extend;
use crate::source::view::thread::View;
use crate::target::Inspect;

/// An arithmetic type. A value is 64 bits: an integer extended from its size, or an `f64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer {
        bytes: u64,
        signed: bool,
    },
    Float {
        bytes: u64,
    },
    /// Only as it is stored: operations see a `float`.
    Bf16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    ShiftLeft,
    ShiftRight,
    Plus,
    Minus,
    Times,
    Divide,
    Remainder,
}

#[derive(Debug)]
pub enum Node {
    Constant(u64),
    Carrier(Carrier),
    Lane,
    /// From an address in the client's flat memory.
    Load(Number, Box<Node>),
    Convert {
        from: Number,
        to: Number,
        value: Box<Node>,
    },
    /// With the type of both operands.
    Binary(Operator, Number, Box<[Node; 2]>),
}

impl Node {
    pub fn evaluate(&self, view: &mut View, gpu: &mut dyn Inspect, focus: Focus) -> Result<u64> {
        let unavailable = || Error::Refused("a value in it is optimized out or cannot be read".into());
        Ok(match self {
            Self::Constant(value) => *value,
            Self::Carrier(register) => view.window(gpu, Some(focus), *register).ok_or_else(unavailable)?,
            Self::Lane => focus.lane.into(),
            Self::Load(number, address) => {
                let (address, mut stored) = (address.evaluate(view, gpu, focus)?, [0; 8]);
                let bytes = &mut stored[..number.bytes() as usize];
                if view.read(gpu, Some(focus), address, bytes)? < bytes.len() {
                    return Err(unavailable());
                }
                number.loaded(u64::from_le_bytes(stored))
            }
            Self::Convert { from, to, value } => from.convert(value.evaluate(view, gpu, focus)?, *to),
            Self::Binary(operator, number, operands) => {
                match (operator, operands[0].evaluate(view, gpu, focus)?) {
                    (Operator::And, 0) => 0,
                    (Operator::Or, 1) => 1,
                    (_, left) => operator.apply(*number, left, operands[1].evaluate(view, gpu, focus)?)?,
                }
            }
        })
    }
}

impl Number {
    pub fn bytes(self) -> u64 {
        match self {
            Self::Integer { bytes, .. } | Self::Float { bytes } => bytes,
            Self::Bf16 => 2,
        }
    }

    /// The value of the bits that memory holds.
    pub fn loaded(self, bits: u64) -> u64 {
        match self {
            Self::Integer { bytes, signed } => extend(bits, bytes, signed),
            Self::Float { bytes: 2 } => half::f16::from_bits(bits as u16).to_f64().to_bits(),
            Self::Float { bytes: 4 } => f64::from(f32::from_bits(bits as u32)).to_bits(),
            Self::Float { .. } => bits,
            Self::Bf16 => half::bf16::from_bits(bits as u16).to_f64().to_bits(),
        }
    }

    fn exact(self, value: u64) -> f64 {
        match self {
            Self::Integer { signed: true, .. } => value as i64 as f64,
            Self::Integer { signed: false, .. } => value as f64,
            Self::Float { .. } | Self::Bf16 => f64::from_bits(value),
        }
    }

    pub fn rounded(self, value: f64) -> u64 {
        if self.bytes() == 8 { value } else { (value as f32).into() }.to_bits()
    }

    /// C's implicit conversions, which never make an integer of a float.
    fn convert(self, value: u64, to: Self) -> u64 {
        match to {
            Self::Integer { .. } => to.loaded(value),
            Self::Float { .. } | Self::Bf16 => to.rounded(self.exact(value)),
        }
    }
}

impl Operator {
    fn apply(self, number: Number, a: u64, b: u64) -> Result<u64> {
        use std::cmp::Ordering::{Equal, Greater, Less};
        let signed = matches!(number, Number::Integer { signed: true, .. });
        let wide = |value: u64| if signed { i128::from(value as i64) } else { value.into() };
        let (x, y) = (f64::from_bits(a), f64::from_bits(b));
        let is_float = matches!(number, Number::Float { .. });
        let order = if is_float { x.partial_cmp(&y) } else { Some(wide(a).cmp(&wide(b))) };
        let arithmetic =
            |float: f64, integer: u64| if is_float { number.rounded(float) } else { number.loaded(integer) };
        Ok(match self {
            Self::And | Self::Or => b,
            Self::Equal => (order == Some(Equal)).into(),
            Self::NotEqual => (order != Some(Equal)).into(),
            Self::Less => (order == Some(Less)).into(),
            Self::Greater => (order == Some(Greater)).into(),
            Self::LessOrEqual => matches!(order, Some(Less | Equal)).into(),
            Self::GreaterOrEqual => matches!(order, Some(Greater | Equal)).into(),
            Self::BitOr => a | b,
            Self::BitXor => a ^ b,
            Self::BitAnd => a & b,
            Self::ShiftLeft => number.loaded(a.wrapping_shl(b as u32)),
            Self::ShiftRight => (wide(a) >> (b % 64)) as u64,
            Self::Plus => arithmetic(x + y, a.wrapping_add(b)),
            Self::Minus => arithmetic(x - y, a.wrapping_sub(b)),
            Self::Times => arithmetic(x * y, a.wrapping_mul(b)),
            Self::Divide if is_float => number.rounded(x / y),
            Self::Divide | Self::Remainder if b == 0 => {
                return Err(Error::Refused("it divides by zero".into()));
            }
            Self::Divide => number.loaded((wide(a) / wide(b)) as u64),
            Self::Remainder => (wide(a) % wide(b)) as u64,
        })
    }
}
