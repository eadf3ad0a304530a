//! A matrix as a PNG picture.

use std::io::{self, Write};

pub const LEGEND: &str = "NaN is magenta, inf red and -inf cyan";
const NAN: [u8; 3] = [255, 0, 255];
const INFINITY: [u8; 3] = [255, 0, 0];
const NEGATIVE_INFINITY: [u8; 3] = [0, 255, 255];
/// From the least value to the greatest: navy, green, yellow. Brightness rises all the way.
const RAMP: [[f64; 3]; 3] = [[20.0, 20.0, 70.0], [30.0, 150.0, 110.0], [250.0, 235.0, 60.0]];
/// A small matrix is enlarged to about this many pixels along its longer side.
const SIDE: usize = 512;

/// Draws at least one row of `values`, between the ends of `scale`.
pub fn draw(values: &[f64], columns: usize, scale: [f64; 2], out: &mut dyn Write) -> io::Result<()> {
    let rows = values.len() / columns;
    let cell = (SIDE / rows.max(columns)).clamp(1, 32);
    let mut encoder = png::Encoder::new(out, (columns * cell) as u32, (rows * cell) as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut pixels = Vec::new();
    for row in values.chunks_exact(columns) {
        let line = Vec::from_iter(row.iter().flat_map(|&value| colour(value, scale).repeat(cell)));
        pixels.extend(line.repeat(cell));
    }
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    Ok(writer.finish()?)
}

fn colour(value: f64, [least, greatest]: [f64; 2]) -> [u8; 3] {
    match value {
        f64::INFINITY => INFINITY,
        f64::NEG_INFINITY => NEGATIVE_INFINITY,
        _ if value.is_nan() => NAN,
        _ => {
            // Halves, since the difference of two doubles may overflow.
            let span = greatest / 2.0 - least / 2.0;
            let place = if span > 0.0 { (value / 2.0 - least / 2.0) / span * 2.0 } else { 0.0 };
            let lower = (place as usize).min(1);
            let mix = |channel: usize| {
                RAMP[lower][channel]
                    + (place - lower as f64) * (RAMP[lower + 1][channel] - RAMP[lower][channel])
            };
            std::array::from_fn(|channel| mix(channel) as u8)
        }
    }
}
