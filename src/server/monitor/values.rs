//! `monitor values`.

use std::fmt::Write;

use super::table::or_unavailable;
use crate::amdgpu::chip::Chip;
use crate::control::Debugger;
use crate::model::{Address, Error, Result, Scalar, Space, Vector, WaveId, parse_number};
use crate::sim::{Minifloat, Quirks};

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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Element {
    /// E4M3, as this GPU has it: FNUZ on gfx94x, and the Open Compute Project's elsewhere
    Fp8,
    /// E5M2, likewise
    Bf8,
    F16,
    Bf16,
    F32,
    F64,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    Hex,
}

impl Element {
    fn bytes(self) -> usize {
        match self {
            Self::Fp8 | Self::Bf8 | Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 | Self::Hex => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// The elements in `bytes`, lowest first.
    fn print(self, chip: &Chip, bytes: &[u8]) -> String {
        let texts = bytes.chunks_exact(self.bytes()).map(|element| {
            let bits = element.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
            let unused = 64 - 8 * self.bytes();
            let minifloat = |name| {
                let is_fnuz = Quirks::of(chip).is_some_and(|quirks| quirks.fp8_has_one_zero);
                or_unavailable(
                    Minifloat::named(name, is_fnuz).map(|it| format!("{:?}", it.decode(bits as u32))),
                )
            };
            let text = match self {
                Self::Fp8 => minifloat("fp8"),
                Self::Bf8 => minifloat("bf8"),
                Self::F16 => half::f16::from_bits(bits as u16).to_string(),
                Self::Bf16 => format!("{:?}", half::bf16::from_bits(bits as u16)),
                Self::F32 => format!("{:?}", f32::from_bits(bits as u32)),
                Self::F64 => format!("{:?}", f64::from_bits(bits)),
                Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                    ((bits << unused) as i64 >> unused).to_string()
                }
                Self::U8 | Self::U16 | Self::U32 | Self::U64 => bits.to_string(),
                Self::Hex => format!("{bits:#010x}"),
            };
            text.trim_end_matches(".0").to_owned()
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

/// The file's letter and the first and last number of `v3` or `s[4:7]`.
fn registers_named(name: &str) -> Option<(&str, u8, u8)> {
    let (file, numbers) = name.trim_start_matches('$').split_at_checked(1)?;
    let numbers = numbers.strip_prefix('[').map_or(Some(numbers), |inner| inner.strip_suffix(']'))?;
    let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
    ["v", "a", "s"].contains(&file).then_some((file, first.parse().ok()?, last.parse().ok()?))
}

pub fn run(args: &Args, debugger: &mut Debugger, wave: Option<WaveId>) -> Result<String> {
    let needed = || wave.ok_or_else(|| Error::Refused("this needs a wave: select a thread".into()));
    if let Some(range) = registers_named(&args.place) {
        return registers(args.element, range, debugger, needed()?);
    }
    let focus = wave.map(|wave| debugger.focus(wave));
    let (space, offset) = match args.place.split_once('#') {
        Some(("local", offset)) => (Space::Lds(needed()?), offset),
        Some(("private", offset)) => (Space::Private(needed()?, focus.map_or(0, |focus| focus.lane)), offset),
        _ => (Space::Global, args.place.as_str()),
    };
    let mut start = Address { space, offset: parse_number(offset)? };
    let (wanted, per_line) = (usize::from(args.count) * args.element.bytes(), 8 * args.element.bytes());
    let mut bytes = vec![0; wanted];
    if space == Space::Global {
        // It may be a client's address for a variable, or for LDS or private memory.
        let length = debugger.read(focus, start.offset, &mut bytes)?;
        bytes.truncate(length);
        start = debugger.resolve(focus, start.offset).map_or(start, |(address, _)| address);
    } else {
        bytes = debugger.gpu().read_up_to(start, wanted)?;
    }
    let at = |distance: usize| Address { offset: start.offset.wrapping_add(distance as u64), ..start };
    let (chip, mut text) = (debugger.gpu().chip(), String::new());
    for (line, elements) in bytes.chunks(per_line).enumerate() {
        let _ = writeln!(text, "{}: {}", at(line * per_line), args.element.print(chip, elements));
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
        or_unavailable(bytes.map(|bytes| element.print(chip, &bytes)))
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
