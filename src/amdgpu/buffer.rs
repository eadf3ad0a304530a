//! Buffer descriptors, as in the "Buffer Addressing" section of each ISA guide.

use crate::amdgpu::chip::Chip;
use crate::amdgpu::regdb::Field;
use crate::model::canonical;

/// Where a chip keeps a descriptor's fields.
#[derive(Clone, Copy)]
pub struct Layout {
    stride: &'static Field,
    swizzle_enable: &'static Field,
    index_stride: &'static Field,
    add_tid_enable: &'static Field,
    oob_select: Option<&'static Field>,
}

pub struct Descriptor {
    pub base: u64,
    pub stride: u32,
    pub records: u32,
    /// The bytes of an element, and how many indices are interleaved.
    pub swizzle: Option<(u32, u32)>,
    pub adds_lane: bool,
    oob_select: Option<u32>,
}

impl Layout {
    pub fn new(chip: &Chip) -> Option<Self> {
        let registers = chip.registers();
        let (second, fourth) =
            (registers.register("SQ_BUF_RSRC_WORD1")?, registers.register("SQ_BUF_RSRC_WORD3")?);
        Some(Self {
            stride: second.field("STRIDE")?,
            swizzle_enable: second.field("SWIZZLE_ENABLE")?,
            index_stride: fourth.field("INDEX_STRIDE")?,
            add_tid_enable: fourth.field("ADD_TID_ENABLE")?,
            oob_select: fourth.field("OOB_SELECT"),
        })
    }

    pub fn read(&self, [first, second, records, fourth]: [u32; 4]) -> Descriptor {
        let swizzle = self.swizzle_enable.get(second);
        Descriptor {
            base: canonical(u64::from(second) << 32 | u64::from(first)),
            stride: self.stride.get(second),
            records,
            swizzle: (swizzle != 0).then(|| (2 << swizzle, 8 << self.index_stride.get(fourth))),
            adds_lane: self.add_tid_enable.get(fourth) != 0,
            oob_select: self.oob_select.map(|field| field.get(fourth)),
        }
    }
}

impl Descriptor {
    pub fn linear(self) -> Self {
        Self { swizzle: None, ..self }
    }

    /// Whether the bytes of record `index` up to `end` are within the buffer. The scalar offset does not count.
    pub fn holds(&self, has_index: bool, index: u32, end: u64) -> bool {
        let (in_records, in_stride) = (index < self.records, end <= self.stride.into());
        match self.oob_select {
            Some(0) => in_records && in_stride,
            Some(1) => in_records,
            Some(2) => self.records != 0,
            Some(_) if self.swizzle.is_some() && self.stride != 0 => in_records && in_stride,
            None if self.adds_lane && !has_index => true,
            None if has_index && self.stride != 0 => in_records,
            _ => end <= self.records.into(),
        }
    }

    pub fn locate(&self, index: u32, offset: u32) -> u64 {
        let [index, offset, stride] = [index, offset, self.stride].map(u64::from);
        let Some((element, group)) =
            self.swizzle.map(|(element, group)| (u64::from(element), u64::from(group)))
        else {
            return index * stride + offset;
        };
        (index / group * stride + offset / element * element) * group
            + index % group * element
            + offset % element
    }
}
