//! `monitor line`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::origin::history;
use crate::amdgpu::isa::Inst;
use crate::analysis::values::line::{self, REACH, Visit, Wanted};
use crate::control::Debugger;
use crate::model::{Element, Result, Scalar, WaveId};
use crate::target::Inspect;

#[derive(clap::Args)]
pub struct Args {
    /// An earlier line of the wave [default: the one that it ran last]
    #[arg(value_name = "[FILE:]LINE", value_parser = parse_line)]
    line: Option<Wanted>,
    /// The type of what is only loaded, moved or stored [default: f32 if it looks like that, or else integers]
    #[arg(long = "as", value_name = "TYPE")]
    element: Option<Element>,
    /// Also show what a long line computed and then replaced
    #[arg(long)]
    all: bool,
}

fn parse_line(text: &str) -> Result<Wanted, std::num::ParseIntError> {
    let (file, line) = text.rsplit_once(':').map_or((None, text), |(file, line)| (Some(file.into()), line));
    Ok(Wanted { file, line: line.parse()? })
}

/// Shows `each` the moment, the PC and the instruction of each of the wave's last `REACH`, the oldest first.
pub fn recent<T>(
    gpu: &mut dyn Inspect,
    wave: WaveId,
    each: impl Fn(u64, u64, Option<&Inst>) -> T,
) -> Result<Vec<T>> {
    let (lanes, mut decoded) = (gpu.wave(wave).map_or(64, |info| info.lanes), HashMap::new());
    let visits = history(gpu)?.recent(wave, REACH)?.into_iter().map(|(tick, pc)| {
        let inst = match decoded.entry(pc) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(gpu.instruction_at(lanes, pc)?),
        };
        Ok(each(tick, pc, inst.as_ref()))
    });
    visits.collect()
}

pub fn run(args: &Args, debugger: &mut Debugger, wave: WaveId) -> Result<String> {
    let gpu = debugger.gpu();
    let visits = recent(gpu, wave, |tick, pc, inst| {
        let name = inst.map_or("", |inst| inst.opcode.operation);
        let call = inst.filter(|_| matches!(name, "s_swappc_b64" | "s_call_b64"));
        Visit { tick, pc, returns_to: call.map(|inst| pc + inst.size as u64), jumps: name == "s_setpc_b64" }
    })?;
    let (pc, chip) = (gpu.scalar(wave, Scalar::Pc)?.unwrap_or_default(), gpu.chip());
    let name = gpu.wave(wave).map(|info| info.to_string()).unwrap_or_default();
    let (line, moments) = line::last_run(&visits, pc, args.line.as_ref(), &debugger.view)?;
    let shown = line::shown(&moments);
    let cut =
        if shown.len() < moments.len() { format!("the last {} of ", shown.len()) } else { String::new() };
    let report = line::report(&history(debugger.gpu())?.recollect(shown)?, args.element, args.all, chip);
    let plural = if moments.len() == 1 { "" } else { "s" };
    Ok(format!("{name}, {line}, {cut}{} instruction{plural}:\n{report}", moments.len()))
}
