//! `monitor values`.

use std::fmt::Write;

use super::place::{self, registers_named};
use super::table::or_unavailable;
use crate::amdgpu::chip::Chip;
use crate::analysis::values::number;
use crate::control::Debugger;
use crate::model::{Address, Element, Error, Result, Scalar, Vector, WaveId, bits_of};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "TYPE")]
    element: Element,
    /// Registers such as v3, a[0:15] or s[4:7], an address, local#OFFSET in LDS, or private#OFFSET in the focused
    /// lane's scratch
    place: String,
    /// How many elements of memory
    #[arg(default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    count: u16,
}

/// The elements in `bytes`, lowest first.
fn print(element: Element, chip: &Chip, bytes: &[u8]) -> String {
    Vec::from_iter(bytes.chunks_exact(element.bytes()).map(|one| number::text(element, bits_of(one), chip)))
        .join(" ")
}

pub fn vector_named(name: &str) -> Option<Vector> {
    match name.trim_start_matches('$').split_at_checked(1)? {
        ("v", number) => number.parse().ok().map(Vector::Vgpr),
        ("a", number) => number.parse().ok().map(Vector::Agpr),
        _ => None,
    }
}

pub fn run(args: &Args, debugger: &mut Debugger, wave: Option<WaveId>) -> Result<String> {
    if let Some(range) = registers_named(&args.place) {
        return registers(args.element, range, debugger, place::needed(wave)?);
    }
    let focus = wave.map(|wave| debugger.focus(wave));
    let (wanted, per_line) = (usize::from(args.count) * args.element.bytes(), 8 * args.element.bytes());
    let (start, bytes) = place::read(debugger, focus, place::address(&args.place, focus)?, wanted)?;
    let at = |distance: usize| Address { offset: start.offset.wrapping_add(distance as u64), ..start };
    let (chip, mut text) = (debugger.gpu().chip(), String::new());
    for (line, elements) in bytes.chunks(per_line).enumerate() {
        let _ = writeln!(text, "{}: {}", at(line * per_line), print(args.element, chip, elements));
    }
    if bytes.len() < wanted {
        let _ = writeln!(text, "{}: unavailable", at(bytes.len()));
    }
    Ok(text)
}

/// A line for each run of equal lanes, or one for SGPRs.
fn registers(
    element: Element,
    (file, first, last): (&str, u8, u8),
    debugger: &mut Debugger,
    wave: WaveId,
) -> Result<String> {
    if last < first || !(4 * (usize::from(last - first) + 1)).is_multiple_of(element.bytes()) {
        let why = "give the lower register first, and pairs for a 64-bit type, as in v[2:3]";
        return Err(Error::Refused(why.into()));
    }
    let name = if first == last { format!("{file}{first}") } else { format!("{file}[{first}:{last}]") };
    let gpu = debugger.gpu();
    let chip = gpu.chip();
    let print = |words: Option<Vec<u32>>| {
        let bytes = words.map(|words| Vec::from_iter(words.into_iter().flat_map(u32::to_le_bytes)));
        or_unavailable(bytes.map(|bytes| print(element, chip, &bytes)))
    };
    if file == "s" {
        if !Scalar::all().any(|scalar| scalar == Scalar::Sgpr(last)) {
            return Err(Error::Refused(format!("there is no s{last}")));
        }
        let words =
            (first..=last).map(|number| Ok(gpu.scalar(wave, Scalar::Sgpr(number))?.map(|it| it as u32)));
        return Ok(format!("{name}: {}\n", print(words.collect::<Result<_>>()?)));
    }
    let register = if file == "v" { Vector::Vgpr } else { Vector::Agpr };
    let columns =
        (first..=last).map(|number| gpu.vector(wave, register(number))).collect::<Result<Vec<_>>>()?;
    let lanes = 0..gpu.wave(wave).map_or(0, |info| info.lanes);
    let lines =
        Vec::from_iter(lanes.map(|lane| (lane, print(columns.iter().map(|it| it.get(lane)).collect()))));
    let folded = lines.chunk_by(|one, next| one.1 == next.1).map(|run| match run {
        [(first, text), .., (last, _)] => format!("{name}[{first}-{last}]: {text}\n"),
        _ => format!("{name}[{}]: {}\n", run[0].0, run[0].1),
    });
    Ok(folded.collect())
}
