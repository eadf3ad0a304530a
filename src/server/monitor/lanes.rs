//! `monitor lanes`.

use super::values::vector_named;
use super::{or_unavailable, row, table};
use crate::control::Debugger;
use crate::model::{Error, Result, Scalar, Vector, WaveId};

#[derive(clap::Args)]
pub struct Args {
    /// Such as v0 or a3
    #[arg(value_parser = |name: &str| vector_named(name).ok_or("not a vector register such as v0"))]
    registers: Vec<Vector>,
}

pub fn run(args: &Args, debugger: &mut Debugger, wave: WaveId) -> Result<String> {
    let focus = debugger.focus(wave);
    let gpu = &mut *debugger.gpu;
    let info = gpu.wave(wave).ok_or_else(|| Error::Refused("the wave has ended".into()))?;
    let exec = gpu.scalar(wave, Scalar::Exec)?;
    let block = gpu
        .dispatches()
        .iter()
        .find(|dispatch| Some(dispatch.id) == info.dispatch)
        .and_then(|dispatch| dispatch.block);
    let columns =
        args.registers.iter().map(|register| gpu.vector(wave, *register)).collect::<Result<Vec<_>>>()?;

    let mut rows = vec![row(["", "lane", "state", "work-item"])];
    rows[0].extend(args.registers.iter().map(Vector::to_string));
    for lane in 0..info.lanes {
        let flat = info.index.map(|index| u64::from(index) * u64::from(info.lanes) + u64::from(lane));
        let item = block.zip(flat).map(|(block, flat)| work_item(block, flat));
        let state = match (exec, &item) {
            (_, Some(None)) => "unused",
            (Some(exec), _) if exec >> lane & 1 == 1 => "active",
            (Some(_), _) => "inactive",
            (None, _) => "unknown",
        };
        let marker = if lane == focus.lane { "*" } else { "" };
        let mut cells =
            row([marker, &lane.to_string(), state, &item.flatten().unwrap_or_else(|| "-".into())]);
        cells.extend(
            columns
                .iter()
                .map(|values| or_unavailable(values.get(lane).map(|value| format!("{value:#010x}")))),
        );
        rows.push(cells);
    }
    Ok(format!("{info}\n{}", table(&rows)))
}

/// The position in its workgroup of the work-item with this flat id, if there is one.
fn work_item(block: [u32; 3], flat: u64) -> Option<String> {
    let [width, height, depth] = block.map(u64::from);
    let z = flat.checked_div(width * height).filter(|z| *z < depth)?;
    Some(format!("[{},{},{z}]", flat % width, flat / width % height))
}
