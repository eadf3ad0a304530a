//! What an instruction is about to write, and where that comes from.

use std::ops::Range;

use super::access::{Access, Segment};
use super::operand::{Register, Source};
use crate::model::{Cause, Location, Meaning, Storage, Value};
use crate::sim::wave::{Wave, location_of_slot};

/// Both methods are given the wave before the instruction. No speed is asked of them.
pub trait Dataflow: Send + Sync {
    fn outputs(&self, wave: &Wave) -> Vec<Output>;

    /// For some bytes of one lane of an output, within its `value`. Only constants come with their bits.
    fn cause(&self, wave: &Wave, output: usize, lane: u8, part: Range<u32>) -> Cause;
}

/// One result, in each lane that writes it. Where lanes write the same byte, the highest wins.
#[derive(Clone)]
pub struct Output {
    /// A scalar result is lane 0's, and a mask is every lane's.
    pub lanes: u64,
    pub is_scalar: bool,
    /// The bytes that hold the result. The others get zeros or its sign.
    pub value: Range<u32>,
    pub meaning: Meaning,
    /// Lane 0's, unless there is an `access`.
    location: Location,
    access: Option<Box<Access>>,
}

impl Output {
    pub fn new(location: Location, lanes: u64) -> Self {
        Self {
            lanes,
            is_scalar: false,
            value: 0..location.bytes,
            meaning: Meaning::Bits,
            location,
            access: None,
        }
    }

    pub fn scalar(location: Location) -> Self {
        Self { is_scalar: true, ..Self::new(location, 1) }
    }

    pub fn in_memory(access: &Access) -> Self {
        let output = Self::new(access.location(0), access.lanes);
        Self { is_scalar: access.scalar, access: Some(access.clone().into()), ..output }
    }

    pub fn meaning(self, meaning: Meaning) -> Self {
        Self { meaning, ..self }
    }

    pub fn holding(self, value: Range<u32>) -> Self {
        Self { value, ..self }
    }

    pub fn location(&self, lane: u8) -> Location {
        self.access.as_ref().map_or(self.location.in_lane(lane), |access| access.location(lane))
    }

    /// The lanes that write some of `target`.
    pub fn lanes_at(&self, target: Location) -> u64 {
        match &self.access {
            Some(access) => access.lanes_at(target),
            None if self.location.in_lane(target.lane().unwrap_or(0)).overlap(target).is_none() => 0,
            None => self.lanes & target.lane().map_or(u64::MAX, |lane| 1 << lane),
        }
    }
}

impl Access {
    pub fn location(&self, lane: u8) -> Location {
        let (offset, bytes) = (self.addresses[usize::from(lane)], self.bytes);
        match self.segment {
            Segment::Global => Location { storage: Storage::Global, offset, bytes },
            Segment::Lds => Location { storage: Storage::Lds, offset, bytes },
            Segment::Private { .. } => Location { storage: Storage::Private(lane), offset, bytes },
        }
    }

    /// The lanes that access some of `target`.
    pub fn lanes_at(&self, target: Location) -> u64 {
        let lanes = match (self.segment, target.storage) {
            (Segment::Global, Storage::Global) | (Segment::Lds, Storage::Lds) => self.lanes,
            (Segment::Private { .. }, Storage::Private(lane)) => self.lanes & 1 << lane,
            _ => return 0,
        };
        self.lanes_within(lanes, target.offset, target.bytes.into())
    }
}

impl Register {
    pub fn location(self, lane: u8, bytes: u32) -> Location {
        let storage = if self.accumulator { Storage::Agprs(lane) } else { Storage::Vgprs(lane) };
        Location { storage, offset: 4 * self.number as u64, bytes }
    }
}

impl Source {
    /// At most eight of its bytes, as a lane reads them.
    pub fn value(self, wave: &Wave, lane: u8, bytes: Range<u32>, meaning: Meaning) -> Value {
        let (location, bits) = match self {
            Self::Vector(register) => (Some(register.location(lane, bytes.end)), 0),
            Self::Uniform(uniform) => (location_of_slot(uniform.slot, bytes.end), uniform.pair(wave)),
        };
        let bits = bits.unbounded_shr(8 * bytes.start) & u64::MAX >> (64 - 8 * bytes.len());
        Value { location: location.map(|location| location.part(bytes)), bits, meaning }
    }
}

pub fn at(location: Location, meaning: Meaning) -> Value {
    Value { location: Some(location), bits: 0, meaning }
}

pub fn constant(bits: u64) -> Value {
    Value { location: None, bits, meaning: Meaning::Bits }
}

pub fn copy(location: Location) -> Cause {
    Cause::Copy(at(location, Meaning::Bits))
}
