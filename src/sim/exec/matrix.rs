//! MFMA and WMMA: D = A × B + C, on matrices that are spread over a wave's lanes and registers.
//!
//! The layouts are those of the CDNA3 ISA guide, section 7.1.4, and the RDNA3 and RDNA4 guides' chapters on WMMA.

use half::bf16;

use super::action::{Prepared, plain};
use super::number::{Float8, Format, bf16_to_f32, bit_field};
use super::operand::{Column, Context, Register, Source};
use crate::amdgpu::isa::{Field, Role};
use crate::sim::wave::Wave;

#[derive(Clone, Copy)]
enum Element {
    Float(Format),
    Bf16,
    /// An f32 of which only ten bits of fraction count.
    Xf32,
    Float8(Float8),
    Integer {
        bits: u32,
        signed: bool,
    },
}

impl Element {
    fn named(name: &str, context: &Context, negated: bool) -> Option<Self> {
        Some(match name {
            "f16" => Self::Float(Format::F16),
            "f32" => Self::Float(Format::F32),
            "f64" => Self::Float(Format::F64),
            "bf16" => Self::Bf16,
            "xf32" => Self::Xf32,
            "i32" => Self::Integer { bits: 32, signed: true },
            "i8" => Self::Integer { bits: 8, signed: true },
            "iu8" => Self::Integer { bits: 8, signed: negated },
            "iu4" => Self::Integer { bits: 4, signed: negated },
            _ => Self::Float8(Float8::named(name, context.quirks.fp8_has_one_zero)?),
        })
    }

    fn bits(self) -> usize {
        match self {
            Self::Float(Format { bits, .. }) | Self::Integer { bits, .. } => bits as usize,
            Self::Bf16 => 16,
            Self::Xf32 => 32,
            Self::Float8(_) => 8,
        }
    }

    /// From the low bits. An f64 holds every element exactly, and every sum of integer products.
    fn decode(self, bits: u64) -> f64 {
        match self {
            Self::Float(format) => format.decode(bits),
            Self::Bf16 => bf16_to_f32(bits as u32).into(),
            Self::Xf32 => Format::F32.decode(bits & !0x1fff),
            Self::Float8(format) => format.decode(bits as u8).into(),
            Self::Integer { bits: width, signed } => bit_field(bits, 0, width, signed) as i64 as f64,
        }
    }

    fn encode(self, value: f64, saturate: bool) -> u64 {
        match self {
            Self::Float(format) => format.encode(value),
            Self::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
            _ if saturate => u64::from(value as i32 as u32),
            _ => u64::from(value as i64 as u32),
        }
    }
}

/// A matrix in registers: each lane holds a run of items.
#[derive(Clone, Copy)]
struct Matrix {
    source: Source,
    dwords: u8,
    element: Element,
    /// The bit where a lane's first item starts, and the distance to the next.
    first_bit: usize,
    item_bits: usize,
    /// Whether even and odd items are negated.
    negated: [bool; 2],
    absolute: bool,
}

impl Matrix {
    fn new(context: &Context, role: Role, name: &str) -> Option<Self> {
        let operand = context.inst.operand(role)?;
        let element = Element::named(name, context, operand.neg)?;
        let is_float = !matches!(element, Element::Integer { .. });
        let is_addend = role == Role::Src2;
        let odd = if is_addend || element.bits() != 16 { operand.neg } else { operand.neg_hi };
        Some(Self {
            source: Source::of(operand)?,
            dwords: if is_addend { context.dwords(Role::Dst) } else { operand.dwords },
            element,
            first_bit: 0,
            item_bits: element.bits(),
            negated: [is_float && operand.neg, is_float && odd],
            absolute: is_float && is_addend && (operand.neg_hi || operand.abs),
        })
    }

    fn items(&self) -> usize {
        usize::from(self.dwords) * 32 / self.item_bits
    }

    /// Every item of every lane, as `[item][lane]`.
    fn read(&self, wave: &Wave) -> Vec<[f64; 64]> {
        let item = |item: usize| {
            // A constant is every item.
            let start = match self.source {
                Source::Vector(_) => self.first_bit + item * self.item_bits,
                Source::Uniform(_) => 0,
            };
            let [low, high] = [0, 1].map(|next| self.source.dword((start / 32 + next) as u8).column(wave));
            std::array::from_fn(|lane| {
                let value =
                    self.element.decode((u64::from(high[lane]) << 32 | u64::from(low[lane])) >> (start % 32));
                let value = if self.absolute { value.abs() } else { value };
                if self.negated[item % 2] { -value } else { value }
            })
        };
        (0..self.items()).map(item).collect()
    }
}

/// Where one element of D and C is, and where its row of A and its column of B start.
struct Cell {
    item: usize,
    lane: usize,
    a_lane: usize,
    b_lane: usize,
}

struct Product {
    a: Matrix,
    b: Matrix,
    c: Matrix,
    result: Register,
    cells: Vec<Cell>,
    /// The length of a row of A. It fills a lane's items, and goes on `lane_step` lanes further.
    depth: usize,
    lane_step: usize,
    /// The lane of B that stands in for each.
    b_lanes: [usize; 64],
    saturate: bool,
}

pub fn prepare(context: &Context) -> Prepared {
    let name = context.name();
    let mfma = name.strip_prefix("v_mfma_");
    let (result_type, rest) = mfma.or(name.strip_prefix("v_wmma_"))?.split_once('_')?;
    // Such as `32x32x8f16`, `16x16x4bf16_1k`, `4x4x1_16b_f32` and `16x16x32_fp8_bf8`.
    let [size, _, rest] = *rest.splitn(3, 'x').collect::<Vec<_>>() else { return None };
    let (depth, types) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    let mut types = types.split('_').filter(|word| word.starts_with(char::is_alphabetic));
    let a_type = types.next()?;
    let mut product = Product {
        a: Matrix::new(context, Role::Src0, a_type)?,
        b: Matrix::new(context, Role::Src1, types.next().unwrap_or(a_type))?,
        c: Matrix::new(context, Role::Src2, result_type)?,
        result: context.register(Role::Dst)?,
        cells: Vec::new(),
        depth: depth.parse().ok()?,
        lane_step: 16,
        b_lanes: std::array::from_fn(|lane| lane),
        saturate: context.inst.field(Field::Clamp) != 0,
    };
    match mfma {
        Some(_) => product.lay_out_mfma(context, size.parse().ok()?),
        None => product.lay_out_wmma(context)?,
    }
    Some(plain(move |wave| product.run(wave)))
}

impl Product {
    /// One instruction multiplies several independent blocks, each with a result of `size` × `size`.
    fn lay_out_mfma(&mut self, context: &Context, size: usize) {
        let field = |field| context.inst.field(field) as usize;
        let blocks = self.c.items() * 64 / (size * size);
        let is_double = self.c.element.bits() == 64;
        self.lane_step = size * blocks;
        // CBSZ and ABID: groups of blocks share the A of one of them. BLGP rearranges B's lanes.
        let shared = if is_double { 0 } else { (1 << field(Field::Cbsz)) - 1 };
        match field(Field::Blgp) {
            negated if is_double => {
                for (bit, matrix) in [&mut self.a, &mut self.b, &mut self.c].into_iter().enumerate() {
                    matrix.negated = [matrix.negated[0] || negated >> bit & 1 == 1; 2];
                }
            }
            0 => {}
            half @ (1 | 2) => self.b_lanes = self.b_lanes.map(|lane| lane % 32 + 32 * (half - 1)),
            3 => self.b_lanes.rotate_left(16),
            quarter => self.b_lanes = self.b_lanes.map(|lane| lane % 16 + 16 * (quarter % 4)),
        }
        for (item, lane) in (0..self.c.items()).flat_map(|item| (0..64).map(move |lane| (item, lane))) {
            // The rows of all blocks, one after another, are dealt to the groups of `size` lanes in fours.
            let (group, groups) = (lane / size, 64 / size);
            let (block, row) = match (is_double, blocks) {
                (true, 1) => (0, item * groups + group),
                (true, _) => (group % blocks, group / blocks),
                (false, _) => {
                    let row = (item / 4 * groups + group) * 4 + item % 4;
                    (row / size, row % size)
                }
            };
            let a_block = block & !shared | field(Field::Abid) & shared;
            self.cells.push(Cell {
                item,
                lane,
                a_lane: a_block * size + row,
                b_lane: block * size + lane % size,
            });
        }
    }

    fn lay_out_wmma(&mut self, context: &Context) -> Option<()> {
        let groups = usize::from(context.lanes) / 16;
        let items = 16 / groups;
        // RDNA3 repeats all of A in each group of 16 lanes, and gives a 16-bit result half of a dword.
        let repeats = self.a.items() >= self.depth;
        if repeats && self.c.item_bits == 16 {
            self.c.item_bits = 32;
            self.c.first_bit = if context.inst.operand(Role::Src2)?.high { 16 } else { 0 };
        }
        for (item, lane) in (0..items).flat_map(|item| (0..16 * groups).map(move |lane| (item, lane))) {
            let group = lane / 16;
            let row = if repeats { item * groups + group } else { group % 2 * 8 + group / 2 * 4 + item };
            self.cells.push(Cell { item, lane, a_lane: row, b_lane: lane % 16 });
        }
        (self.c.items() == items).then_some(())
    }

    /// EXEC does not matter: every lane takes part.
    fn run(&self, wave: &mut Wave) {
        let (a, b, c) = (self.a.read(wave), self.b.read(wave), self.c.read(wave));
        let mut results: Vec<Column> = vec![[0; 64]; self.c.dwords.into()];
        let steps: Vec<_> = (0..self.depth).map(|k| (k % a.len(), k / a.len() * self.lane_step)).collect();
        for cell in &self.cells {
            let factors = steps.iter().map(|&(item, lanes)| {
                (a[item][(cell.a_lane + lanes) % 64], b[item][self.b_lanes[(cell.b_lane + lanes) % 64]])
            });
            let addend = c[cell.item][cell.lane];
            let sum = match self.a.element {
                Element::Float(Format::F64) => factors.fold(addend, |sum, (a, b)| a.mul_add(b, sum)),
                Element::Float(Format::F32) => {
                    factors.fold(addend as f32, |sum, (a, b)| (a as f32).mul_add(b as f32, sum)).into()
                }
                _ => factors.fold(addend, |sum, (a, b)| a * b + sum),
            };
            let start = self.c.first_bit + cell.item * self.c.item_bits;
            let bits = self.c.element.encode(sum, self.saturate);
            results[start / 32][cell.lane] |= (bits as u32) << (start % 32);
            if self.c.item_bits == 64 {
                results[start / 32 + 1][cell.lane] = (bits >> 32) as u32;
            }
        }
        let changed =
            if self.c.item_bits > self.c.element.bits() { 0xffff << self.c.first_bit } else { u32::MAX };
        for (dword, values) in results.iter().enumerate() {
            self.result.plus(dword).write_bits(wave, u64::MAX, values, changed);
        }
    }
}
