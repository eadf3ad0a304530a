//! Which lane and item hold each element of a matrix.
//!
//! The layouts are those of AMD's Matrix Instruction Calculator, and for gfx950 those of AMD's rocjitsu. An
//! element's place is its item's number times the wave's size, plus its lane.

use super::elements::Matrix;
use crate::amdgpu::isa::Field;
use crate::sim::exec::operand::Context;

/// A mnemonic's shape: results of `size` × `size`, each a sum over `depth`.
#[derive(Clone, Copy)]
pub struct Shape {
    pub size: usize,
    pub depth: usize,
    /// A holds two of every four elements along K.
    pub is_sparse: bool,
}

/// Neighbouring elements in a row of C and D, which neighbouring lanes hold.
pub struct Strip {
    pub place: usize,
    /// The lanes in which its row of A and its first column of B start.
    pub a_lane: usize,
    pub b_lane: usize,
}

pub struct Layout {
    /// The elements in a strip: 4 or 16.
    pub width: usize,
    pub strips: Vec<Strip>,
    /// How far from its start each element of a row of A is, and each of a column of B.
    pub along_a: Vec<usize>,
    pub along_b: Vec<usize>,
}

/// K is dealt to groups of lanes, a `run` of items to each in turn.
fn deal(
    count: usize,
    items: usize,
    run: usize,
    lanes: usize,
    group_lane: impl Fn(usize) -> usize,
) -> Vec<usize> {
    let groups = count.div_ceil(items);
    (0..count).map(|k| (k / (run * groups) * run + k % run) * lanes + group_lane(k / run % groups)).collect()
}

impl Layout {
    /// An MFMA multiplies several independent blocks at once.
    pub fn of_mfma(context: &Context, shape: Shape, [a, b, c]: [&Matrix; 3]) -> Self {
        let (size, field) = (shape.size, |field| context.inst.field(field) as usize);
        let blocks = c.items() * 64 / (size * size);
        let is_double = c.element.bits() == 64;
        // CBSZ and ABID: groups of blocks share the A of one of them. They mean other things where there is one block.
        let shared = if is_double { 0 } else { ((1 << field(Field::Cbsz)) - 1) & (blocks - 1) };
        let (width, mut strips) = (size.min(16), Vec::new());
        for (item, lane) in
            (0..c.items()).flat_map(|item| (0..64).step_by(width).map(move |lane| (item, lane)))
        {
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
            strips.push(Strip {
                place: item * 64 + lane,
                a_lane: a_block * size + row,
                b_lane: block * size + lane % size,
            });
        }
        // An operand of eight registers is two of four, each with half of K.
        let along = |matrix: &Matrix, count| {
            let items = matrix.items();
            let run = if items * matrix.item_bits as usize == 256 { items / 2 } else { items };
            deal(count, items, run, 64, |group| group * size * blocks)
        };
        let along_a = along(a, shape.depth >> u32::from(shape.is_sparse));
        Self { width, strips, along_a, along_b: along(b, shape.depth) }
    }

    /// With `repeats`, as on RDNA3, each group of 16 lanes holds all of A and B.
    pub fn of_wmma(context: &Context, shape: Shape, [a, b]: [&Matrix; 2], repeats: bool) -> Self {
        let lanes = usize::from(context.lanes);
        let groups = lanes / 16;
        // In a wave64, the upper half goes on from where each group of the lower half stops.
        let interleaved = |group: usize| group % 2 * 2 + group / 2;
        let strip = |(item, group): (usize, usize)| {
            let row = if repeats { item * groups + group } else { interleaved(group) * 4 + item };
            Strip { place: item * lanes + group * 16, a_lane: row, b_lane: 0 }
        };
        let strips = (0..16 / groups).flat_map(|item| (0..groups).map(move |group| (item, group)));
        // A dense product pairs like items of like lanes, so the order of K does not show in it.
        let along = |matrix: &Matrix, count: usize, run_bits: usize| {
            let (items, bits) = (matrix.items(), matrix.item_bits as usize);
            let is_interleaved = shape.is_sparse && bits < 16 && count / items == 4;
            let run = if shape.is_sparse { items.min(run_bits / bits) } else { items };
            deal(count, items, run, lanes, |group| {
                16 * if is_interleaved { interleaved(group) } else { group }
            })
        };
        let along_a = along(a, shape.depth >> u32::from(shape.is_sparse), 64);
        Self { width: 16, strips: strips.map(strip).collect(), along_a, along_b: along(b, shape.depth, 128) }
    }
}
