//! A matrix as text, as a NumPy array and as a heat map.

use std::fmt::Write as _;
use std::io::{self, Write};

use super::heat_map;
use super::number::{decode, text};
use crate::amdgpu::chip::Chip;
use crate::file::npy;
use crate::model::{Element, Tile};

/// Of a larger one, only so many rows and columns are printed.
const MOST_SHOWN: usize = 64;

pub fn shape(tile: &Tile) -> String {
    format!(
        "{}x{} {}",
        tile.bits.len() / tile.columns,
        tile.columns,
        format!("{:?}", tile.element).to_lowercase()
    )
}

/// With the numbers of its rows and columns.
pub fn print(tile: &Tile, chip: &Chip) -> String {
    let rows = tile.bits.chunks(tile.columns).take(MOST_SHOWN).enumerate().map(|(number, row)| {
        let cells = row.iter().take(MOST_SHOWN).map(|&bits| text(tile.element, bits, chip));
        (format!("{number}:"), Vec::from_iter(cells))
    });
    let header = Vec::from_iter((0..tile.columns.min(MOST_SHOWN)).map(|column| format!("[{column}]")));
    let lines = Vec::from_iter([(String::new(), header)].into_iter().chain(rows));
    let width = |column: usize| lines.iter().map(|(_, cells)| cells[column].len()).max().unwrap_or(0);
    let (widths, mut out) = (Vec::from_iter((0..lines[0].1.len()).map(width)), String::new());
    for (label, cells) in &lines {
        let _ = write!(out, "{label:>3}");
        cells.iter().zip(&widths).for_each(|(cell, width)| _ = write!(out, " {cell:>width$}"));
        out.push('\n');
    }
    if tile.columns.max(tile.bits.len() / tile.columns) > MOST_SHOWN {
        out += &format!("Only {MOST_SHOWN} rows and columns are shown: --save writes all.\n");
    }
    out
}

fn numbers(tile: &Tile, chip: &Chip) -> Vec<f64> {
    tile.bits.iter().map(|&bits| decode(tile.element, bits, chip).unwrap_or(f64::NAN)).collect()
}

/// The floats that NumPy lacks become `float32`, which holds them exactly.
pub fn write_npy(tile: &Tile, chip: &Chip, out: &mut dyn Write) -> io::Result<()> {
    let shape = [tile.bits.len() / tile.columns, tile.columns].map(|size| size as u64);
    if matches!(tile.element, Element::Fp8 | Element::Bf8 | Element::Bf16) {
        out.write_all(&npy::header("'<f4'", &shape))?;
        return numbers(tile, chip)
            .into_iter()
            .try_for_each(|number| out.write_all(&(number as f32).to_le_bytes()));
    }
    let (element, bytes) = (tile.element, tile.element.bytes());
    let kind = if element.is_float() {
        'f'
    } else if element.is_signed_integer() {
        'i'
    } else {
        'u'
    };
    out.write_all(&npy::header(&format!("'{}{kind}{bytes}'", if bytes == 1 { '|' } else { '<' }), &shape))?;
    tile.bits.iter().try_for_each(|bits| out.write_all(&bits.to_le_bytes()[..bytes]))
}

/// The least and the greatest of its finite values.
fn scale(numbers: &[f64]) -> [f64; 2] {
    let finite = numbers.iter().copied().filter(|number| number.is_finite());
    [finite.clone().reduce(f64::min), finite.reduce(f64::max)].map(|end| end.unwrap_or(0.0))
}

pub fn write_png(tile: &Tile, chip: &Chip, out: &mut dyn Write) -> io::Result<()> {
    let numbers = numbers(tile, chip);
    heat_map::draw(&numbers, tile.columns, scale(&numbers), out)
}

/// What the colours of `write_png` mean.
pub fn legend(tile: &Tile, chip: &Chip) -> String {
    let [least, greatest] = scale(&numbers(tile, chip));
    format!("navy is {least:.4e} and yellow {greatest:.4e}; {}", heat_map::LEGEND)
}
