//! From a vector memory instruction's operands to the places that it accesses.

use super::buffer::Buffer;
use super::places::{Piece, Places};
use crate::amdgpu::isa::{Encoding, Field, Role};
use crate::model::{PRIVATE_APERTURE, SHARED_APERTURE, lanes_in};
use crate::sim::exec::access::Segment;
use crate::sim::exec::operand::{Context, Register, SCRATCH_BASE, Uniform};
use crate::sim::wave::{Wave, slot};

/// The part of an address that differs between lanes.
#[derive(Clone, Copy)]
pub enum PerLane {
    Nothing,
    Offset(Register),
    /// A signed number of elements of this size.
    Index(Register, u32),
    Pointer(Register),
    /// The lane's number times this.
    Number(u32),
}

impl PerLane {
    #[inline]
    fn fill(self, wave: &Wave, base: u64, addresses: &mut [u64]) {
        match self {
            Self::Nothing => addresses.fill(base),
            Self::Offset(register) => {
                for (address, &offset) in addresses.iter_mut().zip(register.read(wave)) {
                    *address = base.wrapping_add(offset.into());
                }
            }
            Self::Index(register, size) => {
                for (address, &index) in addresses.iter_mut().zip(register.read(wave)) {
                    *address = base.wrapping_add_signed(i64::from(index as i32) * i64::from(size));
                }
            }
            Self::Pointer(register) => {
                let pointers = register.read(wave).iter().zip(register.plus(1).read(wave));
                for (address, (&low, &high)) in addresses.iter_mut().zip(pointers) {
                    *address = base.wrapping_add(u64::from(low) | u64::from(high) << 32);
                }
            }
            Self::Number(step) => {
                for (lane, address) in (0..).zip(addresses) {
                    *address = base.wrapping_add(lane * u64::from(step));
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Addressing {
    /// With `from_m0`, bits 15:0 of M0 are added. `ds_*_2addr` has a second offset.
    Lds {
        per_lane: PerLane,
        from_m0: bool,
        offset: u32,
        second: Option<u32>,
    },
    Global {
        per_lane: PerLane,
        base: Uniform,
        offset: i64,
    },
    Scratch {
        per_lane: PerLane,
        base: Uniform,
        offset: i64,
    },
    Flat {
        per_lane: PerLane,
        base: Uniform,
        offset: i64,
        scratch_holds_lane: bool,
    },
    Buffer(Buffer),
}

impl Addressing {
    /// `bytes` is the size of what is at one address.
    pub fn new(context: &Context, bytes: u32) -> Option<Self> {
        let (inst, name) = (context.inst, context.name());
        let per_lane = match context.dwords(Role::Address) {
            0 if name.contains("addtid") => PerLane::Number(4),
            0 => PerLane::Nothing,
            1 if context.quirks.signed_vector_offsets && inst.opcode.encoding != Encoding::Ds => {
                PerLane::Index(
                    context.register(Role::Address)?,
                    if inst.field(Field::ScaleOffset) == 0 { 1 } else { bytes },
                )
            }
            1 => PerLane::Offset(context.register(Role::Address)?),
            _ => PerLane::Pointer(context.register(Role::Address)?),
        };
        let (base, offset) = (context.uniform_or_zero(Role::Base)?, inst.offset().into());
        Some(match inst.opcode.encoding {
            Encoding::Ds if name.contains("2addr") => {
                let step = if name.contains("stride64") { 64 * bytes } else { bytes };
                let [offset, second] = [Field::Offset0, Field::Offset1].map(|field| inst.field(field) * step);
                Self::Lds { per_lane, from_m0: false, offset, second: Some(second) }
            }
            Encoding::Ds => {
                let from_m0 = inst.operand(Role::Address).is_none();
                let offset = if name.contains("_src2_") { 0 } else { offset as u32 };
                Self::Lds { per_lane, from_m0, offset, second: None }
            }
            Encoding::Global => Self::Global { per_lane, base, offset },
            Encoding::Scratch => Self::Scratch { per_lane, base, offset },
            Encoding::Flat => Self::Flat {
                per_lane,
                base,
                offset,
                scratch_holds_lane: context.quirks.scratch_pointers_hold_lane,
            },
            Encoding::Mubuf | Encoding::Mtbuf => Self::Buffer(Buffer::new(context)?),
            _ => return None,
        })
    }

    pub fn places(&self, wave: &Wave, bytes: u32) -> Places {
        let mut places = Places::new(wave.lanes());
        self.resolve(wave, bytes, &mut places);
        places
    }

    fn resolve(&self, wave: &Wave, bytes: u32, places: &mut Places) {
        let whole =
            Piece { segment: Segment::Global, lanes: wave.exec(), displacement: 0, bytes, first_dword: 0 };
        let private = Segment::Private { base: wave.pair(slot::FLAT_SCRATCH) };
        let addresses = &mut places.addresses[..wave.lanes().into()];
        match *self {
            Self::Lds { per_lane, from_m0, offset, second } => {
                per_lane.fill(
                    wave,
                    if from_m0 { u64::from(wave.word(slot::M0) & 0xffff) } else { 0 },
                    addresses,
                );
                let first = Piece { segment: Segment::Lds, displacement: offset.into(), ..whole };
                places.push(first);
                if let Some(second) = second {
                    places.push(Piece {
                        displacement: second.into(),
                        first_dword: bytes as usize / 4,
                        ..first
                    });
                }
            }
            Self::Global { per_lane, base, offset } => {
                per_lane.fill(wave, base.pair(wave).wrapping_add_signed(offset), addresses);
                places.push(whole);
            }
            Self::Scratch { per_lane, base, offset } => {
                per_lane.fill(wave, u64::from(base.word(wave)).wrapping_add_signed(offset), addresses);
                places.push(Piece { segment: private, ..whole });
            }
            Self::Flat { per_lane, base, offset, scratch_holds_lane } => {
                per_lane.fill(wave, base.pair(wave).wrapping_add_signed(offset), addresses);
                let lanes_at = |aperture: &dyn Fn(u64) -> u64| -> u64 {
                    let inside =
                        |&lane: &u8| addresses[usize::from(lane)] >> 32 == aperture(lane.into()) >> 32;
                    lanes_in(whole.lanes).filter(inside).map(|lane| 1 << lane).sum()
                };
                let in_lds = lanes_at(&|_| SHARED_APERTURE);
                let in_scratch = lanes_at(&|lane| {
                    if scratch_holds_lane { SCRATCH_BASE | lane << 52 } else { PRIVATE_APERTURE }
                });
                places.push(Piece { lanes: whole.lanes & !in_lds & !in_scratch, ..whole });
                places.push(Piece { segment: Segment::Lds, lanes: in_lds, ..whole });
                places.push(Piece { segment: private, lanes: in_scratch, ..whole });
            }
            Self::Buffer(buffer) => buffer.resolve(wave, whole, places),
        }
    }
}
