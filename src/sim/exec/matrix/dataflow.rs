//! A matrix instruction's operands as matrices, and the elements that each of its results comes from.

use std::ops::Range;

use super::elements::{self, Matrix};
use super::layout::Strip;
use super::product::{Product, column_in_a};
use crate::model::{Cause, Element, Meaning, Tile, Value};
use crate::sim::exec::effect::{Dataflow, Output};
use crate::sim::exec::number::{Format, Minifloat, f32_to_bf16};
use crate::sim::exec::operand::Source;
use crate::sim::wave::{Row, Wave};

impl Matrix {
    /// `None` for elements of less than a byte.
    fn number(&self) -> Option<Element> {
        use elements::Element::*;
        let is =
            |name, format| [false, true].iter().any(|&fnuz| Minifloat::named(name, fnuz) == Some(format));
        match self.element {
            Bf16 => Some(Element::Bf16),
            Small(format) if is("fp8", format) => Some(Element::Fp8),
            Small(format) => is("bf8", format).then_some(Element::Bf8),
            Integer { bits, signed } => Element::integer(bits as usize / 8, signed),
            float => Element::float(float.bits() as usize / 8),
        }
    }

    fn value(&self, wave: &Wave, place: usize) -> Value {
        let (item, lane) = (place / usize::from(wave.lanes()), place % usize::from(wave.lanes()));
        let first_bit = match self.source {
            Source::Vector(_) => self.first_bit + item as u32 * self.item_bits,
            Source::Uniform(_) => 0,
        };
        let bytes = first_bit / 8..(first_bit + self.element.bits()).div_ceil(8);
        self.source.value(wave, lane as u8, bytes, self.number().map_or(Meaning::Bits, Meaning::Number))
    }

    /// Elements of a byte or less are widened, since a scale may take them beyond their own range.
    fn tile(&self, columns: usize, values: Vec<f64>) -> Tile {
        let (element, encode): (_, fn(f64) -> u64) = match self.element {
            elements::Element::F16 => (Element::F16, |value| Format::F16.encode(value)),
            elements::Element::Bf16 => (Element::Bf16, |value| f32_to_bf16(value as f32).into()),
            elements::Element::F64 => (Element::F64, f64::to_bits),
            elements::Element::Integer { .. } => (Element::I32, |value| u64::from(value as i32 as u32)),
            _ => (Element::F32, |value| Format::F32.encode(value)),
        };
        Tile { element, columns, bits: values.into_iter().map(encode).collect() }
    }
}

impl Product {
    /// For each stored element of a strip's row of A: its place, and its column.
    fn row_of_a(&self, wave: &Wave, strip: &Strip) -> Vec<(usize, usize)> {
        let indices = self.indices.map(|indices| indices.column(wave));
        let places = self.layout.along_a.iter().map(|step| strip.a_lane + step).enumerate();
        places
            .map(|(stored, place)| (place, column_in_a(indices.as_ref(), stored, place, wave.lanes().into())))
            .collect()
    }

    /// A, B, C and D. Where an instruction multiplies several blocks, they stand one below another.
    pub fn tiles(&self, wave: &Wave) -> [Tile; 4] {
        let (size, depth, width) = (self.size, self.layout.along_b.len(), self.layout.width);
        let blocks = self.layout.strips.len() * width / (size * size);
        let (mut after, mut items) = (wave.clone(), Vec::new());
        self.run(&mut after, &mut items);
        let mut sums = vec![[0.0; Row::LANES]; self.c.items() * wave.halves()];
        self.c.written_to(self.result).read(&after, &mut sums);
        let (in_a, in_b, in_c) = self.read(wave, &mut items);

        let [mut a, mut b, mut c, mut d] =
            [depth, depth, size, size].map(|side| vec![0.0; blocks * size * side]);
        for strip in &self.layout.strips {
            let (block, column) = (strip.b_lane / size, strip.b_lane % size);
            let row = block * size + strip.a_lane % size;
            for (place, k) in self.row_of_a(wave, strip) {
                a[row * depth + k] = in_a[place];
            }
            for (k, step) in self.layout.along_b.iter().enumerate() {
                b[(block * depth + k) * size + column..][..width]
                    .copy_from_slice(&in_b[strip.b_lane + step..][..width]);
            }
            for (to, from) in [(&mut c, in_c.as_flattened()), (&mut d, sums.as_flattened())] {
                to[row * size + column..][..width].copy_from_slice(&from[strip.place..][..width]);
            }
        }
        [self.a.tile(depth, a), self.b.tile(size, b), self.c.tile(size, c), self.c.tile(size, d)]
    }
}

/// Each item of D is an output.
impl Dataflow for Product {
    fn outputs(&self, wave: &Wave) -> Vec<Output> {
        let (d, lanes) = (self.c.written_to(self.result), wave.lanes());
        let items = (0..d.items()).map(|item| d.value(wave, item * usize::from(lanes)));
        items
            .filter_map(|it| Some(Output::new(it.location?, u64::MAX >> (64 - lanes)).meaning(it.meaning)))
            .collect()
    }

    /// The inputs are the element of C, and then the factors from A and B in pairs.
    fn cause(&self, wave: &Wave, item: usize, lane: u8, _: Range<u32>) -> Cause {
        let place = item * usize::from(wave.lanes()) + usize::from(lane);
        let strips = &self.layout.strips;
        let strip =
            strips.iter().find(|strip| (strip.place..strip.place + self.layout.width).contains(&place));
        let strip = strip.expect("the strips cover D");
        let factors = self.row_of_a(wave, strip).into_iter().flat_map(|(in_a, k)| {
            let in_b = strip.b_lane + self.layout.along_b[k] + place - strip.place;
            let in_b = self.b_groups.map_or(in_b, |groups| in_b & !0x30 | groups[in_b / 16 % 4] << 4);
            [self.a.value(wave, in_a), self.b.value(wave, in_b)]
        });
        Cause::Computed([self.c.value(wave, place)].into_iter().chain(factors).collect())
    }
}
