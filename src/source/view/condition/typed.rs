//! C's typing rules, as far as conditions need them.

use super::node::{Node, Number, Operator};
use crate::model::{Error, PRIVATE_APERTURE, Result, SHARED_APERTURE};
use crate::source::dwarf::carrier::{Carrier, SLOT_BYTES};
use crate::source::dwarf::{Id, Meaning, Place, Pointee, Shape, Tree};

pub const INT: Number = Number::Integer { bytes: 4, signed: true };
const ADDRESS: Number = Number::Integer { bytes: 8, signed: false };

pub enum Expression {
    Number(Number, Node),
    /// An address and what is there.
    Pointer(Option<Id>, Node),
    Array {
        element: Id,
        counts: Vec<u64>,
        address: Node,
    },
    Record(Id, Node),
}

pub struct Scope<'a> {
    pub tree: &'a Tree,
    /// In the ELF file.
    pub address: u64,
    pub load_bias: u64,
}

fn refused(why: &str) -> Error {
    Error::Input(format!("the condition {why}"))
}

fn binary(operator: Operator, number: Number, left: Node, right: Node) -> Node {
    Node::Binary(operator, number, Box::new([left, right]))
}

fn plus(address: Node, offset: u64) -> Node {
    binary(Operator::Plus, ADDRESS, address, Node::Constant(offset))
}

impl Scope<'_> {
    pub fn name(&self, name: &str) -> Result<Expression> {
        let slot = |slot: u16| plus(Node::Carrier(Carrier::Rbx), u64::from(slot) * SLOT_BYTES);
        let unknown = || refused(&format!("names `{name}`, which is not in scope at the breakpoint"));
        let Some(meaning) = self.tree.look_up(self.address, name) else {
            // A member function names its object's members bare, and a lambda its captures.
            let this = (name != "this").then(|| self.name("this").ok()).flatten().ok_or_else(unknown)?;
            return self.member(self.dereference(this)?, name).map_err(|_| unknown());
        };
        let (ty, address) = match meaning {
            Meaning::Enumerator(value) => return Ok(Expression::Number(INT, Node::Constant(value as u64))),
            Meaning::Constant { ty, bits } => {
                let number = self.number(ty)?;
                return Ok(Expression::Number(number, Node::Constant(number.loaded(bits))));
            }
            Meaning::Lost => {
                return Err(refused(&format!(
                    "names `{name}`, which is optimized out there: build with -O0"
                )));
            }
            Meaning::Variable { ty, place: Place::Slot(index) } => return self.object(ty, slot(index), true),
            Meaning::Variable { ty, place: Place::Global(at) } => {
                (ty, Node::Constant(at.wrapping_add(self.load_bias)))
            }
            Meaning::Variable { ty, place: Place::Managed(at) } => {
                (ty, Node::Load(ADDRESS, Node::Constant(at.wrapping_add(self.load_bias)).into()))
            }
            Meaning::Variable { ty, place: Place::Lds(at) } => {
                (ty, plus(Node::Carrier(Carrier::R12), at.into()))
            }
            Meaning::Variable { ty, place: Place::Behind(index) } => {
                (ty, Node::Load(ADDRESS, slot(index).into()))
            }
        };
        self.object(ty, address, false)
    }

    fn number(&self, ty: Id) -> Result<Number> {
        match self.tree.shape(ty) {
            Some(Shape::Integer { bytes: bytes @ 1..=8, signed }) => Ok(Number::Integer { bytes, signed }),
            Some(Shape::Bool) => Ok(Number::Integer { bytes: 1, signed: false }),
            Some(Shape::Float { bytes: bytes @ (2 | 4 | 8) }) => Ok(Number::Float { bytes }),
            Some(Shape::Bf16) => Ok(Number::Bf16),
            _ => Err(refused("uses a type that the stub cannot compute with")),
        }
    }

    /// What is at `address`. A slot has widened its pointer already.
    fn object(&self, ty: Id, address: Node, is_slot: bool) -> Result<Expression> {
        Ok(match self.tree.shape(ty) {
            Some(Shape::Array { element, counts, .. }) => Expression::Array { element, counts, address },
            Some(Shape::Record { id, .. }) => Expression::Record(id, address),
            Some(Shape::Pointer { target, pointee, is_reference }) => {
                let narrow =
                    |address: Node| Node::Load(Number::Integer { bytes: 4, signed: false }, address.into());
                let pointer = match pointee {
                    Pointee::Lds if !is_slot => plus(narrow(address), SHARED_APERTURE),
                    Pointee::Private if !is_slot => plus(narrow(address), PRIVATE_APERTURE),
                    _ => Node::Load(ADDRESS, address.into()),
                };
                match target {
                    // C++ has no reference to a reference, and a damaged file's could be endless.
                    Some(target) if is_reference && !self.tree.is_reference(target) => {
                        self.object(target, pointer, false)?
                    }
                    _ => Expression::Pointer(target, pointer),
                }
            }
            _ => {
                let number = self.number(ty)?;
                Expression::Number(number, Node::Load(number, address.into()))
            }
        })
    }

    pub fn index(&self, base: Expression, index: Expression) -> Result<Expression> {
        let (element, counts, address) = match base {
            Expression::Array { element, counts, address } => {
                (element, counts.into_iter().skip(1).collect(), address)
            }
            Expression::Pointer(Some(element), address) => (element, Vec::new(), address),
            _ => return Err(refused("indexes something that is neither an array nor a pointer to data")),
        };
        let Expression::Number(Number::Integer { .. }, index) = index else {
            return Err(refused("has an index that is not an integer"));
        };
        let bytes = self.tree.bytes(element).ok_or_else(|| refused("indexes a type of unknown size"))?;
        let stride = Node::Constant(counts.iter().fold(bytes, |bytes, &count| bytes.wrapping_mul(count)));
        let address =
            binary(Operator::Plus, ADDRESS, address, binary(Operator::Times, ADDRESS, index, stride));
        if counts.is_empty() {
            self.object(element, address, false)
        } else {
            Ok(Expression::Array { element, counts, address })
        }
    }

    pub fn dereference(&self, pointer: Expression) -> Result<Expression> {
        self.index(pointer, Expression::Number(INT, Node::Constant(0)))
    }

    pub fn member(&self, record: Expression, name: &str) -> Result<Expression> {
        let missing = || refused(&format!("names a member `{name}` that is missing or a bit-field"));
        let Expression::Record(record, address) = record else { return Err(missing()) };
        let (offset, ty) = self.tree.member(record, name).ok_or_else(missing)?;
        self.object(ty, plus(address, offset), false)
    }
}

impl Expression {
    /// Its type and value after C's integer promotions. A pointer counts as its address.
    fn promoted(self) -> Result<(Number, Node)> {
        match self {
            Self::Number(Number::Integer { bytes: ..4, .. }, node) => Ok((INT, node)),
            Self::Number(Number::Bf16, node) => Ok((Number::Float { bytes: 4 }, node)),
            Self::Number(number, node) => Ok((number, node)),
            Self::Pointer(_, address) | Self::Array { address, .. } => Ok((ADDRESS, address)),
            Self::Record(..) => Err(refused("uses a whole struct: name one of its members")),
        }
    }

    /// 1 or 0.
    pub fn truth(self) -> Result<Node> {
        let (number, node) = self.promoted()?;
        Ok(binary(Operator::NotEqual, number, node, Node::Constant(0)))
    }

    pub fn combine(self, operator: Operator, other: Self) -> Result<Self> {
        use Operator::*;
        if matches!(operator, And | Or) {
            return Ok(Self::Number(INT, binary(operator, INT, self.truth()?, other.truth()?)));
        }
        let compares = matches!(operator, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual);
        if !compares && !matches!((&self, &other), (Self::Number(..), Self::Number(..))) {
            return Err(refused("computes with a pointer: write p[i]"));
        }
        let (left, right) = (self.promoted()?, other.promoted()?);
        let rank = |number: &Number| match *number {
            Number::Integer { bytes, signed } => (false, bytes, !signed),
            _ => (true, number.bytes(), false),
        };
        let common = std::cmp::max_by_key(left.0, right.0, rank);
        if matches!(common, Number::Float { .. })
            && !compares
            && !matches!(operator, Plus | Minus | Times | Divide)
        {
            return Err(refused("applies an integer operator to a float"));
        }
        let common = if matches!(operator, ShiftLeft | ShiftRight) { left.0 } else { common };
        let convert = |(from, value): (Number, Node)| Node::Convert { from, to: common, value: value.into() };
        Ok(Self::Number(
            if compares { INT } else { common },
            binary(operator, common, convert(left), convert(right)),
        ))
    }
}
