//! `monitor disasm`.

use std::fmt::Write;

use crate::amdgpu::isa;
use crate::model::{Address, Error, Result, Scalar, WaveId, parse_number, printable};
use crate::source::view::View;
use crate::target::Inspect;

#[derive(clap::Args)]
pub struct Args {
    /// Where to start: an address, or `pc`
    #[arg(default_value = "pc")]
    address: String,
    /// How many instructions
    #[arg(default_value_t = 8)]
    count: u16,
}

/// The size and text of the instruction at `address`, as `wave` would run it. `None` if it is unavailable.
pub fn instruction(
    view: &View,
    gpu: &mut dyn Inspect,
    wave: Option<WaveId>,
    address: u64,
) -> Option<(usize, String)> {
    let bytes = gpu.read_up_to(Address::global(address), isa::MAX_BYTES).ok()?;
    if bytes.is_empty() {
        // Some reports have the text alone. The next line's address gives the size.
        let mut lines = gpu.evidence()?.listing.range(address..);
        let (_, text) = lines.next().filter(|(at, _)| **at == address)?;
        let size =
            lines.next().map(|(next, _)| (next - address) as usize).filter(|size| *size <= isa::MAX_BYTES);
        return Some((size.unwrap_or(4), printable(text).into_owned()));
    }
    let lanes = wave
        .and_then(|wave| gpu.wave(wave))
        .map_or(if gpu.chip().wave32 { 32 } else { 64 }, |info| info.lanes);
    Some(match isa::decode(gpu.chip(), lanes, &bytes) {
        Some(inst) => (inst.size, view.instruction_text(&inst, address)),
        None => isa::disassemble(gpu.chip(), lanes, &bytes),
    })
}

pub fn run(args: &Args, view: &View, gpu: &mut dyn Inspect, wave: Option<WaveId>) -> Result<String> {
    let pc = wave.map(|wave| gpu.scalar(wave, Scalar::Pc)).transpose()?.flatten();
    let mut address = match args.address.as_str() {
        "pc" | "$pc" => pc.ok_or_else(|| Error::Refused("there is no PC: give an address".into()))?,
        address => parse_number(address)?,
    };
    let mut text = String::new();
    for _ in 0..args.count {
        let marker = if Some(address) == pc { "=>" } else { "  " };
        let Some((size, instruction)) = instruction(view, gpu, wave, address) else {
            let _ = writeln!(text, "{marker} {address:#x}: unavailable");
            break;
        };
        let _ = writeln!(text, "{marker} {address:#x}: {instruction}");
        address = address.wrapping_add(size as u64);
    }
    Ok(text)
}
