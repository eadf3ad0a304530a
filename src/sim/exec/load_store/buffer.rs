//! Addresses through a buffer descriptor.

use super::places::{Piece, Places};
use crate::amdgpu::buffer::{Descriptor, Layout};
use crate::amdgpu::isa::{Field, Role};
use crate::model::lanes_in;
use crate::sim::exec::access::Segment;
use crate::sim::exec::operand::{Context, Register, Source, Uniform};
use crate::sim::wave::Wave;

/// The SGPRs that hold a descriptor.
#[derive(Clone, Copy)]
pub struct Resource {
    words: Uniform,
    layout: Layout,
}

impl Resource {
    pub fn new(context: &Context, role: Role) -> Option<Self> {
        Some(Self { words: context.uniform(role)?, layout: Layout::new(context.chip)? })
    }

    #[inline(always)]
    pub fn read(&self, wave: &Wave) -> Descriptor {
        self.layout.read([0, 1, 2, 3].map(
            #[inline(always)]
            |index| self.words.dword(index).word(wave),
        ))
    }
}

#[derive(Clone, Copy)]
pub struct Buffer {
    resource: Resource,
    pub index: Option<Register>,
    pub offset: Option<Register>,
    pub scalar_offset: Uniform,
    pub immediate: u32,
    /// A formatted access is in range or out of it as a whole, not dword by dword.
    is_indivisible: bool,
}

impl Buffer {
    pub fn new(context: &Context) -> Option<Self> {
        let [has_index, has_offset] =
            [Field::Idxen, Field::Offen].map(|field| context.inst.field(field) != 0);
        let first = context.register(Role::Address);
        Some(Self {
            resource: Resource::new(context, Role::Resource)?,
            index: first.filter(|_| has_index),
            offset: first.filter(|_| has_offset).map(|first| first.plus(has_index.into())),
            scalar_offset: context.uniform_or_zero(Role::Offset)?,
            immediate: context.inst.offset() as u32,
            is_indivisible: context.name().contains("format"),
        })
    }

    #[inline(always)]
    pub fn descriptor(&self, wave: &Wave) -> Descriptor {
        let descriptor = self.resource.read(wave);
        if self.index.is_some() || descriptor.adds_lane || descriptor.wide_size.is_some() {
            descriptor
        } else {
            descriptor.raw(self.scalar_offset.word(wave))
        }
    }

    /// For a descriptor of scratch: its base, and what is added to each lane's offset. The scalar offset is not
    /// swizzled, so compilers scale the stack pointer by the wave's size.
    #[inline(always)]
    pub fn as_scratch(&self, descriptor: &Descriptor, wave: &Wave) -> Option<(u64, u32)> {
        let (scalar_offset, lanes) = (self.scalar_offset.word(wave), u32::from(wave.lanes()));
        let (frame, rest) = (scalar_offset >> lanes.trailing_zeros() & !3, scalar_offset & (4 * lanes - 1));
        let is_scratch =
            descriptor.adds_lane && descriptor.swizzle == Some((4, lanes)) && self.index.is_none();
        is_scratch.then_some((descriptor.base + u64::from(rest), frame))
    }

    /// Lanes that are out of range get no piece: their loads give zero and their stores are dropped.
    pub fn resolve(&self, wave: &Wave, whole: Piece, places: &mut Places) {
        let (descriptor, scalar_offset) = (self.descriptor(wave), self.scalar_offset.word(wave));
        let column =
            |register: Option<Register>| register.map_or([0; 64], |at| Source::Vector(at).column(wave));
        let offsets = column(self.offset).map(|offset| offset.wrapping_add(self.immediate));

        if let Some((base, frame)) = self.as_scratch(&descriptor, wave) {
            places.addresses = offsets.map(|offset| offset.wrapping_add(frame).into());
            return places.push(Piece { segment: Segment::Private { base }, ..whole });
        }

        let indices = column(self.index);
        let mut in_range = [0; 4];
        let dwords = whole.bytes.div_ceil(4) as usize;
        for lane in lanes_in(whole.lanes) {
            let (index, offset) = (indices[usize::from(lane)], offsets[usize::from(lane)]);
            let index = index.wrapping_add(if descriptor.adds_lane { lane.into() } else { 0 });
            // A wide descriptor's offsets are all summed first, and do not wrap at 32 bits.
            let (start, offset) = match descriptor.wide_size {
                None => (descriptor.base + u64::from(scalar_offset), u64::from(offset)),
                Some(_) => {
                    let parts = [offset.wrapping_sub(self.immediate), self.immediate, scalar_offset];
                    (descriptor.base, parts.map(u64::from).iter().sum())
                }
            };
            places.addresses[usize::from(lane)] = start + descriptor.locate(index, offset);
            // AMD reports that a raw access which crosses the end of a wide buffer loses one more dword.
            let crosses = descriptor.wide_size.is_some_and(|size| offset + u64::from(whole.bytes) > size);
            let margin = if crosses && self.index.is_none() { 4 } else { 0 };
            for (dword, lanes) in (1..).zip(&mut in_range[..dwords]) {
                let end = offset
                    + margin
                    + u64::from(if self.is_indivisible { whole.bytes } else { whole.bytes.min(4 * dword) });
                *lanes |= u64::from(descriptor.holds(self.index.is_some(), index, end)) << lane;
            }
        }
        let step = descriptor.locate(0, 4u32);
        if step == 4 && in_range[0] == in_range[dwords - 1] {
            return places.push(Piece { lanes: in_range[0], ..whole });
        }
        for (first_dword, &lanes) in in_range.iter().enumerate() {
            let displacement = descriptor.locate(0, 4 * first_dword as u32);
            places.push(Piece { lanes, displacement, bytes: whole.bytes.min(4), first_dword, ..whole });
        }
    }
}
