//! Compares a buffer with a reference, piece by piece, and says which elements are wrong and in what pattern.

use std::io::{self, Write};

use super::heat_map;
use super::number::{decode, integer, text};
use crate::amdgpu::chip::Chip;
use crate::model::{Element, bits_of};

/// A cell of the picture stands for several elements where an array has more rows or columns.
const MOST_CELLS: u64 = 2048;
/// So many ranges of indices are listed, where they have no pattern.
const MOST_RANGES: usize = 6;

/// A float is right if it is within `absolute + relative × |expected|` of what is expected, as for `numpy.isclose`.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

/// What is compared, and how.
#[derive(Clone)]
pub struct Terms {
    /// The types of the buffer's elements and of the reference's.
    pub elements: [Element; 2],
    /// It has at least one axis.
    pub shape: Vec<u64>,
    pub tolerance: Tolerance,
}

pub struct Comparison<'a> {
    terms: &'a Terms,
    chip: &'static Chip,
    compared: u64,
    wrong: u64,
    /// The first wrong element's number, and both of its values.
    pub first: Option<(u64, [u64; 2])>,
    /// For each axis, a bit for each index at which an element is wrong.
    indices: Vec<Vec<u64>>,
    /// How many of the wrong ones are NaN, infinite and zero.
    kinds: [u64; 3],
    /// The least and the greatest ratio of the other wrong ones to what was expected.
    ratios: Option<[f64; 2]>,
    picture: Picture,
}

/// The last axis runs across, and the others down. An array of one axis is wrapped into lines.
struct Picture {
    /// In elements.
    width: u64,
    /// The elements that a cell has, down and across.
    cell: [u64; 2],
    columns: usize,
    /// 0 where all are right, 1 where one is wrong, and NaN where a wrong one is.
    cells: Vec<f64>,
}

impl<'a> Comparison<'a> {
    pub fn new(terms: &'a Terms, chip: &'static Chip) -> Self {
        let count = terms.shape.iter().product::<u64>().max(1);
        let width = match terms.shape[..] {
            [_, .., last] => last.max(1),
            _ => count.isqrt().next_power_of_two().max(64).min(count),
        };
        let sides = [count.div_ceil(width), width];
        let cell = sides.map(|side| side.div_ceil(MOST_CELLS));
        let [rows, columns] = [0, 1].map(|axis| sides[axis].div_ceil(cell[axis]) as usize);
        Self {
            terms,
            chip,
            compared: 0,
            wrong: 0,
            first: None,
            indices: terms.shape.iter().map(|size| vec![0; size.div_ceil(64) as usize]).collect(),
            kinds: [0; 3],
            ratios: None,
            picture: Picture { width, cell, columns, cells: vec![0.0; rows * columns] },
        }
    }

    /// Takes the next elements, as many of each.
    pub fn add(&mut self, found: &[u8], expected: &[u8]) {
        let [own, reference] = self.terms.elements;
        if own != reference || found != expected {
            let pairs = found.chunks_exact(own.bytes()).zip(expected.chunks_exact(reference.bytes()));
            for (number, (found, expected)) in (self.compared..).zip(pairs) {
                self.judge(number, [bits_of(found), bits_of(expected)]);
            }
        }
        self.compared += (found.len() / own.bytes()) as u64;
    }

    fn judge(&mut self, number: u64, bits: [u64; 2]) {
        let Terms { elements, tolerance, .. } = self.terms;
        let [found, expected] =
            [0, 1].map(|side| decode(elements[side], bits[side], self.chip).unwrap_or(f64::NAN));
        let is_right = if elements.iter().any(|element| element.is_float()) {
            let allowed = tolerance.absolute + tolerance.relative * expected.abs();
            let is_close = expected.is_finite() && (found - expected).abs() <= allowed;
            let is_nearest = found.is_finite() && found == rounded(expected, elements[0]);
            is_close || is_nearest || found == expected || found.is_nan() && expected.is_nan()
        } else {
            integer(elements[0], bits[0]) == integer(elements[1], bits[1])
        };
        if is_right {
            return;
        }
        self.wrong += 1;
        self.first.get_or_insert((number, bits));
        let mut rest = number;
        for (indices, size) in self.indices.iter_mut().zip(&self.terms.shape).rev() {
            indices[(rest % size / 64) as usize] |= 1 << (rest % size % 64);
            rest /= size;
        }
        let ratio = found / expected;
        match [found.is_nan(), found.is_infinite(), found == 0.0].iter().position(|&is| is) {
            Some(kind) => self.kinds[kind] += 1,
            None => self.ratios = Some(self.ratios.map_or([ratio; 2], |[a, b]| [a.min(ratio), b.max(ratio)])),
        }
        let Picture { width, cell, columns, cells } = &mut self.picture;
        let cell = &mut cells
            [(number / *width / cell[0]) as usize * *columns + (number % *width / cell[1]) as usize];
        *cell = if found.is_nan() || cell.is_nan() { f64::NAN } else { 1.0 };
    }

    /// The count of wrong elements, and their pattern.
    pub fn summary(&self, name: &str) -> Vec<String> {
        let shape = &self.terms.shape;
        let axis = |axis: usize| match shape.len() - axis {
            1 if shape.len() == 1 => "elements".into(),
            1 => "columns".into(),
            2 => "rows".into(),
            _ => format!("indices (axis {axis})"),
        };
        let axes =
            self.indices.iter().enumerate().map(|(at, indices)| pattern(&axis(at), indices, shape[at]));
        let kinds = self.kinds.iter().zip(["NaN", "infinite", "zero"]).filter(|(count, _)| **count > 0);
        let mut kinds = Vec::from_iter(kinds.map(|(&count, kind)| format!("{} {kind}", self.some(count))));
        // Only ratios that lie close together point to a cause.
        let is_narrow = |[least, most]: &[f64; 2]| (0.5..=2.0).contains(&(most / least));
        if let Some(ends) = self.ratios.filter(|ends| self.terms.elements[0].is_float() && is_narrow(ends)) {
            let mut ends = ends.map(|ratio| format!("{:?}", ratio as f32)).to_vec();
            ends.dedup();
            let others = self.some(self.wrong - self.kinds.iter().sum::<u64>());
            kinds.push(format!("{others} {} times what is expected", ends.join(" to ")));
        }
        let lines = [
            Some(format!("{name}: {} of {} elements {} wrong", self.wrong, self.compared, verb(self.wrong))),
            Some(format!("  pattern:     {}", Vec::from_iter(axes).join("; "))),
            (!kinds.is_empty()).then(|| format!("  values:      {}", kinds.join("; "))),
        ];
        lines.into_iter().flatten().collect()
    }

    /// As in "3 are", of the wrong elements.
    fn some(&self, count: u64) -> String {
        if count == self.wrong && count > 1 { "all are".into() } else { format!("{count} {}", verb(count)) }
    }

    /// As in "element [2, 5] is 1, not 2".
    pub fn describe(&self, (number, bits): (u64, [u64; 2])) -> String {
        let Terms { shape, elements, .. } = self.terms;
        let index =
            |axis: usize| (number / shape[axis + 1..].iter().product::<u64>() % shape[axis]).to_string();
        let mut texts = [0, 1].map(|side| text(elements[side], bits[side], self.chip));
        // Floats of two widths may have the same shortest form.
        if texts[0] == texts[1] {
            texts = [0, 1].map(|side| {
                format!("{:?}", decode(elements[side], bits[side], self.chip).unwrap_or(f64::NAN))
            });
        }
        let [found, expected] = texts;
        format!(
            "element [{}] is {found}, not {expected}",
            Vec::from_iter((0..shape.len()).map(index)).join(", ")
        )
    }

    /// Right elements are navy, wrong ones yellow, and wrong NaNs magenta.
    pub fn draw(&self, out: &mut dyn Write) -> io::Result<()> {
        heat_map::draw(&self.picture.cells, self.picture.columns, [0.0, 1.0], out)
    }
}

/// The nearest value that a buffer of this type can hold.
fn rounded(value: f64, element: Element) -> f64 {
    match element {
        Element::F32 => (value as f32).into(),
        Element::F16 => half::f16::from_f64(value).into(),
        Element::Bf16 => half::bf16::from_f64(value).into(),
        _ => value,
    }
}

fn verb(count: u64) -> &'static str {
    if count == 1 { "is" } else { "are" }
}

/// The indices whose bits are set, as ranges. Those that repeat at one distance are folded.
fn pattern(name: &str, bits: &[u64], size: u64) -> String {
    let is_set = |index: u64| index < size && bits[(index / 64) as usize] >> (index % 64) & 1 == 1;
    let mut next = 0;
    let mut ranges = std::iter::from_fn(|| {
        let first = (next..size).find(|&index| is_set(index))?;
        next = (first..).find(|&index| !is_set(index))?;
        Some(first..next)
    });
    let listed = Vec::from_iter(ranges.by_ref().take(MOST_RANGES));
    let spell = |range: &std::ops::Range<u64>| match range.end - 1 {
        last if last == range.start => last.to_string(),
        last => format!("{}-{last}", range.start),
    };
    if listed[0] == (0..size) {
        return format!("all {name}");
    }
    let period = listed.get(1).map_or(0, |second| second.start - listed[0].start);
    let (mut count, mut last, mut repeats) = (0, listed[0].clone(), true);
    for range in listed.iter().cloned().chain(ranges) {
        repeats &= range == (listed[0].start + count * period..size.min(listed[0].end + count * period));
        (count, last) = (count + 1, range);
    }
    let all = Vec::from_iter(listed.iter().map(spell)).join(", ");
    match count {
        4.. if repeats => {
            format!("{name} {}, and again every {period} up to {}", spell(&listed[0]), last.end - 1)
        }
        _ if count > MOST_RANGES as u64 => format!("{name} {all} and others, up to {}", last.end - 1),
        _ => format!("{name} {all}"),
    }
}
