//! The arithmetic of matrix instructions.

use std::cell::RefCell;

use super::elements::{Element, Items, Matrix};
use super::layout::{Layout, Shape};
use crate::amdgpu::isa::{Field, Place, Role};
use crate::sim::exec::action::{Prepared, vectorised};
use crate::sim::exec::number::scale_factor;
use crate::sim::exec::operand::{Column, Context, Register, Source};
use crate::sim::wave::{Row, Wave};

/// So many elements along K share a scale.
const SCALE_BLOCK: usize = 32;

/// Some bits of each lane of an operand.
#[derive(Clone, Copy)]
pub struct Selected {
    source: Source,
    shift: u32,
}

impl Selected {
    #[inline(always)]
    pub fn column(self, wave: &Wave) -> Column {
        self.source.column(wave).map(|value| value >> self.shift)
    }
}

pub struct Product {
    pub(super) a: Matrix,
    pub(super) b: Matrix,
    pub(super) c: Matrix,
    pub(super) result: Register,
    pub(super) size: usize,
    pub(super) layout: Layout,
    /// BLGP: the group of 16 lanes of B that stands in for each.
    pub(super) b_groups: Option<[usize; 4]>,
    /// For each item of a sparse A, two bits that say where among four elements it belongs.
    pub(super) indices: Option<Selected>,
    /// Of A and B.
    scales: Option<[Selected; 2]>,
    saturates: bool,
}

thread_local! {
    /// Room for the three matrices, kept so that no instruction allocates or clears it.
    static ITEMS: RefCell<Vec<Items>> = const { RefCell::new(Vec::new()) };
}

pub fn prepare(context: &Context) -> Prepared {
    let product = Product::new(context)?;
    Some(vectorised(
        #[inline(always)]
        move |wave| {
            let mut items = ITEMS.take();
            product.run(wave, &mut items);
            ITEMS.set(items);
        },
    ))
}

impl Product {
    /// `None` for any other instruction.
    pub fn new(context: &Context) -> Option<Self> {
        let field = |field| context.inst.field(field);
        // Such as `mfma_f32_32x32x8f16`, `…_16x16x4bf16_1k`, `…_4x4x1_16b_f32` and `…_16x16x32_fp8_bf8`.
        let [kind, result_type, rest] =
            *context.name().strip_prefix("v_")?.splitn(3, '_').collect::<Vec<_>>()
        else {
            return None;
        };
        let (is_mfma, is_sparse) = match kind {
            "mfma" | "smfmac" => (true, kind == "smfmac"),
            "wmma" | "swmmac" => (false, kind == "swmmac"),
            _ => return None,
        };
        let [size, _, rest] = *rest.splitn(3, 'x').collect::<Vec<_>>() else { return None };
        let (depth, types) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let shape = Shape { size: size.parse().ok()?, depth: depth.parse().ok()?, is_sparse };
        let mut types = types.split('_').filter(|word| word.starts_with(char::is_alphabetic));
        let a_type = types.next()?;
        let mut a = Matrix::new(context, Role::Src0, a_type)?;
        let mut b = Matrix::new(context, Role::Src1, types.next().unwrap_or(a_type))?;
        let mut c = Matrix::new(context, if is_sparse { Role::Dst } else { Role::Src2 }, result_type)?;

        let mut b_groups = None;
        match field(Field::Blgp) as usize {
            _ if a_type == "f8f6f4" => {}
            0 => {}
            negated if c.element.bits() == 64 => {
                for (bit, matrix) in [&mut a, &mut b, &mut c].into_iter().enumerate() {
                    matrix.negated = [matrix.negated[0] || negated >> bit & 1 == 1; 2];
                }
            }
            pattern @ 1..=3 => b_groups = Some([[0, 1, 0, 1], [2, 3, 2, 3], [1, 2, 3, 0]][pattern - 1]),
            pattern => b_groups = Some([pattern % 4; 4]),
        }
        let layout = if is_mfma {
            Layout::of_mfma(context, shape, [&a, &b, &c])
        } else {
            let repeats = b.items() >= shape.depth;
            // RDNA3 gives a 16-bit result half of a dword.
            if repeats && c.item_bits == 16 {
                (c.item_bits, c.first_bit) =
                    (32, if context.inst.operand(Role::Src2)?.high { 16 } else { 0 });
            }
            (c.items() * usize::from(context.lanes) == 16 * 16)
                .then(|| Layout::of_wmma(context, shape, [&a, &b], repeats))?
        };

        // A register holds several sets of indices.
        let set = if field(Field::Cbsz) == 0 { field(Field::Abid) | field(Field::IndexKey) } else { 0 };
        let indices =
            Selected { source: context.source(Role::Src2)?, shift: set * 2 * a.items() as u32 % 32 };
        let scale = |role| {
            let operand = context.inst.operand(role)?;
            // A float constant gives its exponent.
            let byte = u32::from(operand.high) | u32::from(operand.high_hi) << 1;
            let shift = if matches!(operand.place, Place::Float(_)) { 23 } else { 8 * byte };
            Some(Selected { source: Source::of(operand)?, shift })
        };
        Some(Self {
            a,
            b,
            c,
            result: context.register(Role::Dst)?,
            size: shape.size,
            layout,
            b_groups,
            indices: is_sparse.then_some(indices),
            scales: scale(Role::ScaleA).zip(scale(Role::ScaleB)).map(Into::into),
            saturates: field(Field::Clamp) != 0,
        })
    }

    /// A, B and C as they enter the product, with their signs, scales and swaps applied.
    #[inline(always)]
    pub(super) fn read<'a>(
        &self,
        wave: &Wave,
        items: &'a mut Vec<Items>,
    ) -> (&'a [f64], &'a [f64], &'a mut [Items]) {
        let [a_rows, b_rows, c_rows] =
            [&self.a, &self.b, &self.c].map(|matrix| matrix.items() * wave.halves());
        items.resize(items.len().max(a_rows + b_rows + c_rows), [0.0; Row::LANES]);
        let (a, rest) = items.split_at_mut(a_rows);
        let (b, rest) = rest.split_at_mut(b_rows);
        let c = &mut rest[..c_rows];
        for (matrix, items) in [(&self.a, &mut *a), (&self.b, &mut *b), (&self.c, &mut *c)] {
            matrix.read(wave, items);
        }

        let (a, b) = (a.as_flattened_mut(), b.as_flattened_mut());
        if let Some(groups) = self.b_groups {
            for item in b.as_chunks_mut::<16>().0.as_chunks_mut::<4>().0 {
                *item = groups.map(|group| item[group]);
            }
        }
        if let Some([of_a, of_b]) = self.scales {
            self.scale(a, &self.layout.along_a, &of_a.column(wave));
            self.scale(b, &self.layout.along_b, &of_b.column(wave));
        }
        (a, b, c)
    }

    #[inline(always)]
    pub(super) fn run(&self, wave: &mut Wave, items: &mut Vec<Items>) {
        let (a, b, c) = self.read(wave, items);
        // Products of narrower elements are exact in f64, and their sum is rounded once.
        let in_f32 = |a: f64, b: f64, sum: f64| (a as f32).mul_add(b as f32, sum as f32).into();
        let sums = c.as_flattened_mut();
        match (self.layout.width, self.a.element) {
            (4, Element::F32) => self.accumulate::<4>(wave, a, b, sums, in_f32),
            (4, _) => self.accumulate::<4>(wave, a, b, sums, f64::mul_add),
            (_, Element::F32) => self.accumulate::<16>(wave, a, b, sums, in_f32),
            _ => self.accumulate::<16>(wave, a, b, sums, f64::mul_add),
        }
        self.c.write(wave, self.result, c, self.saturates);
    }

    /// Each group of lanes holds the scales of one block along K.
    #[inline(always)]
    fn scale(&self, values: &mut [f64], along: &[usize], scales: &Column) {
        let mut factors = [0.0; 64];
        for (factor, &scale) in factors.iter_mut().zip(scales) {
            *factor = scale_factor(scale as u8);
        }
        for (places, factors) in along.chunks(SCALE_BLOCK).zip(factors.chunks(self.size)) {
            for &place in places {
                values[place..].iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
            }
        }
    }

    #[inline(always)]
    fn accumulate<const WIDTH: usize>(
        &self,
        wave: &Wave,
        a: &[f64],
        b: &[f64],
        c: &mut [f64],
        fma: impl Fn(f64, f64, f64) -> f64,
    ) {
        let Layout { strips, along_a, along_b, .. } = &self.layout;
        let (indices, lanes) = (self.indices.map(|indices| indices.column(wave)), usize::from(wave.lanes()));
        let (b, c) = (b.as_chunks::<WIDTH>().0, c.as_chunks_mut::<WIDTH>().0);
        for strip in strips {
            let mut sums = c[strip.place / WIDTH];
            for (stored, &step) in along_a.iter().enumerate() {
                let place = strip.a_lane + step;
                let k = column_in_a(indices.as_ref(), stored, place, lanes);
                let (factor, row) = (a[place], &b[(strip.b_lane + along_b[k]) / WIDTH]);
                for (sum, &value) in sums.iter_mut().zip(row) {
                    *sum = fma(factor, value, *sum);
                }
            }
            c[strip.place / WIDTH] = sums;
        }
    }
}

/// The column of the element that a row of A stores as its `stored`th, at `place`.
#[inline(always)]
pub fn column_in_a(indices: Option<&Column>, stored: usize, place: usize, lanes: usize) -> usize {
    indices.map_or(stored, |indices| {
        let (item, lane) = (place >> lanes.trailing_zeros(), place & (lanes - 1));
        stored / 2 * 4 + (indices[lane] >> (2 * item) & 3) as usize
    })
}
