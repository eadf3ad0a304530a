//! `monitor values`.

use std::fmt::Write;

use super::table::or_unavailable;
use crate::control::Debugger;
use crate::model::{Address, Error, Result, Space, Vector, WaveId, parse_number};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "TYPE")]
    element: Element,
    /// A register such as v3, an address, local#OFFSET in LDS, or private#OFFSET in the focused lane's scratch
    place: String,
    /// How many elements of memory
    #[arg(default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    count: u16,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Element {
    F16,
    Bf16,
    F32,
    I32,
    U32,
    Hex,
}

impl Element {
    fn bytes(self) -> usize {
        if matches!(self, Self::F16 | Self::Bf16) { 2 } else { 4 }
    }

    /// The elements in `bytes`, lowest first.
    fn print(self, bytes: &[u8]) -> String {
        let texts = bytes.chunks_exact(self.bytes()).map(|element| {
            let bits = element.iter().rev().fold(0, |bits, byte| bits << 8 | u32::from(*byte));
            match self {
                Self::F16 => half::f16::from_bits(bits as u16).to_string(),
                Self::Bf16 => {
                    format!("{:?}", half::bf16::from_bits(bits as u16)).trim_end_matches(".0").into()
                }
                Self::F32 => format!("{:?}", f32::from_bits(bits)).trim_end_matches(".0").into(),
                Self::I32 => (bits as i32).to_string(),
                Self::U32 => bits.to_string(),
                Self::Hex => format!("{bits:#010x}"),
            }
        });
        Vec::from_iter(texts).join(" ")
    }
}

pub fn vector_named(name: &str) -> Option<Vector> {
    match name.trim_start_matches('$').split_at_checked(1)? {
        ("v", number) => number.parse().ok().map(Vector::Vgpr),
        ("a", number) => number.parse().ok().map(Vector::Agpr),
        _ => None,
    }
}

pub fn run(args: &Args, debugger: &mut Debugger, wave: Option<WaveId>) -> Result<String> {
    let wave = wave.ok_or_else(|| Error::Refused("this needs a wave: select a thread".into()));
    let mut text = String::new();
    if let Some(register) = vector_named(&args.place) {
        let wave = wave?;
        let values = debugger.gpu().vector(wave, register)?;
        for lane in 0..debugger.gpu().wave(wave).map_or(0, |info| info.lanes) {
            let value = values.get(lane).map(|value| args.element.print(&value.to_le_bytes()));
            let _ = writeln!(text, "{register}[{lane}]: {}", or_unavailable(value));
        }
        return Ok(text);
    }
    let (space, offset) = match args.place.split_once('#') {
        Some(("local", offset)) => (Space::Lds(wave?), offset),
        Some(("private", offset)) => {
            let focus = debugger.focus(wave?);
            (Space::Private(focus.wave, focus.lane), offset)
        }
        _ => (Space::Global, args.place.as_str()),
    };
    let start = parse_number(offset)?;
    let at = |distance: usize| Address { space, offset: start.wrapping_add(distance as u64) };
    let (wanted, per_line) = (usize::from(args.count) * args.element.bytes(), 8 * args.element.bytes());
    let bytes = debugger.gpu().read_up_to(at(0), wanted)?;
    for (line, elements) in bytes.chunks(per_line).enumerate() {
        let _ = writeln!(text, "{}: {}", at(line * per_line), args.element.print(elements));
    }
    if bytes.len() < wanted {
        let _ = writeln!(text, "{}: unavailable", at(bytes.len()));
    }
    Ok(text)
}
