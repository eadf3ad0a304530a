//! Buffer descriptors, as in the "Buffer Addressing" section of each ISA guide.

use crate::amdgpu::chip::Chip;
use crate::amdgpu::regdb::Field;
use crate::model::canonical;

/// In words 1 and 3 on gfx9 and gfx10, where scratch is reached through a descriptor.
pub const SWIZZLE_ENABLE: u32 = 1 << 31;
pub const ADD_TID_ENABLE: u32 = 1 << 23;

/// Where a chip keeps a descriptor's fields.
#[derive(Clone, Copy)]
pub struct Layout {
    stride: &'static Field,
    swizzle_enable: &'static Field,
    index_stride: &'static Field,
    add_tid_enable: &'static Field,
    oob_select: Option<&'static Field>,
    stride_scale: Option<&'static Field>,
    /// gfx9's two fields of a format count as one.
    format: [Option<&'static Field>; 3],
    is_wide: bool,
}

pub struct Descriptor {
    pub base: u64,
    pub stride: u32,
    pub records: u32,
    /// The bytes of an element, and how many indices are interleaved.
    pub swizzle: Option<(u32, u32)>,
    pub adds_lane: bool,
    /// As a typed instruction's FORMAT would give it.
    pub format: u32,
    /// DST_SEL, for X to W.
    pub selects: [u32; 4],
    oob_select: Option<u32>,
    /// Only a wide descriptor has this size in bytes, which counts the scalar offset whether or not there is an index.
    pub wide_size: Option<u64>,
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
            stride_scale: fourth.field("STRIDE_SCALE"),
            format: ["FORMAT", "DATA_FORMAT", "NUM_FORMAT"].map(|name| fourth.field(name)),
            is_wide: chip.wide_buffers,
        })
    }

    #[inline(always)]
    pub fn read(&self, [first, second, records, fourth]: [u32; 4]) -> Descriptor {
        if self.is_wide {
            return Descriptor::wide([first, second, records, fourth]);
        }
        let swizzle = self.swizzle_enable.get(second);
        let get = |field: Option<&Field>| field.map_or(0, |field| field.get(fourth));
        Descriptor {
            base: canonical(u64::from(second) << 32 | u64::from(first)),
            stride: self.stride.get(second) * [1, 4, 8, 32][get(self.stride_scale) as usize % 4],
            format: get(self.format[0]) | get(self.format[1]) | get(self.format[2]) << 4,
            selects: [0, 3, 6, 9].map(|shift| fourth >> shift & 7),
            records,
            swizzle: (swizzle != 0).then(|| (2 << swizzle, 8 << self.index_stride.get(fourth))),
            adds_lane: self.add_tid_enable.get(fourth) != 0,
            oob_select: self.oob_select.map(|field| field.get(fourth)),
            wide_size: None,
        }
    }
}

impl Descriptor {
    /// gfx1250's, which no register header describes. The fields are as AMD's rocjitsu reads them.
    fn wide(words: [u32; 4]) -> Self {
        let all = words.iter().rfold(0, |all, &word| all << 32 | u128::from(word));
        let bits = |first: u32, count: u32| (all >> first) as u64 & ((1 << count) - 1);
        Self {
            base: canonical(bits(0, 57)),
            stride: bits(108, 14) as u32 * [1, 4, 8, 32][bits(122, 2) as usize],
            records: bits(57, 45).try_into().unwrap_or(u32::MAX),
            swizzle: (bits(124, 1) == 1).then_some((16, 32)),
            adds_lane: false,
            format: 0,
            selects: [0; 4],
            oob_select: Some(bits(125, 1) as u32),
            wide_size: Some(bits(57, 45)),
        }
    }

    /// For an access with no index. The RDNA4 guide's "Raw Buffer" has no swizzled form, and counts the scalar offset
    /// in its range. Mesa's compiler relies on both, and leaves the top bits of an address in the swizzle's field.
    #[inline]
    pub fn raw(self, scalar_offset: u32) -> Self {
        let counted = if matches!(self.oob_select, None | Some(3)) { scalar_offset } else { 0 };
        Self { swizzle: None, records: self.records.saturating_sub(counted), ..self }
    }

    /// The greatest `end` that a raw buffer `holds`.
    #[inline]
    pub fn raw_end(&self) -> u32 {
        match self.oob_select {
            Some(0) if self.records != 0 => self.stride,
            Some(1 | 2) if self.records != 0 => u32::MAX,
            _ => self.records,
        }
    }

    /// Whether the bytes of record `index` up to `end` are within the buffer.
    pub fn holds(&self, has_index: bool, index: u32, end: u64) -> bool {
        let (in_records, in_stride) = (index < self.records, end <= self.stride.into());
        if let Some(size) = self.wide_size {
            let in_size = u64::from(index) * u64::from(self.stride) + end <= size;
            return self.swizzle.is_some() || in_size && (self.oob_select == Some(0) || in_stride);
        }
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

    pub fn locate(&self, index: u32, offset: impl Into<u64>) -> u64 {
        let ([index, stride], offset) = ([index, self.stride].map(u64::from), offset.into());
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
