//! `monitor descriptor`.

use crate::analysis::triage::{Descriptor, Kind};
use crate::model::{Address, Error, Result, Scalar, WaveId, parse_number, printable};
use crate::target::Inspect;

#[derive(clap::Args)]
pub struct Args {
    /// Its first SGPR, such as s8, or its address
    place: String,
    /// Without this, it is an image if its TYPE says so, and otherwise a buffer
    kind: Option<Kind>,
}

pub fn run(args: &Args, gpu: &mut dyn Inspect, wave: WaveId) -> Result<String> {
    let mut words = read(gpu, wave, &args.place)?;
    let chip = gpu.chip();
    let kind = args.kind.unwrap_or_else(|| Kind::guess(chip, &words));
    words.truncate(kind.dwords());
    let descriptor = Descriptor::new(chip, kind, words).ok_or_else(|| {
        Error::Refused(format!("the four dwords at {} are not all available", printable(&args.place)))
    })?;
    Ok(format!("{descriptor}\n{}", descriptor.fields()))
}

/// As many dwords as are available, up to the longest descriptor's.
fn read(gpu: &mut dyn Inspect, wave: WaveId, place: &str) -> Result<Vec<u32>> {
    let most = Kind::Image.dwords();
    let Some(numbers) = place.trim_start_matches('$').strip_prefix('s') else {
        let bytes = gpu.read_up_to(Address::global(parse_number(place)?), 4 * most)?;
        return Ok(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect());
    };
    let first = numbers.trim_start_matches('[').split(':').next().and_then(|number| number.parse().ok());
    let first = first.filter(|&first| first < Scalar::SGPRS).ok_or_else(|| {
        Error::Input(format!("`{}` is no SGPR: write s8, s[8:11] or an address", printable(place)))
    })?;
    let words = (first..Scalar::SGPRS).map_while(|number| gpu.scalar(wave, Scalar::Sgpr(number)).ok()?);
    Ok(words.take(most).map(|word| word as u32).collect())
}
