//! `monitor lanes`, and the lists of lanes that the scripts' lane commands take and print.

use serde::Serialize;

use super::table::{or_unavailable, row, table};
use super::values::vector_named;
use crate::control::Debugger;
use crate::model::{Error, Result, Scalar, Vector, WaveId, lane_ranges};

#[derive(clap::Args)]
pub struct Args {
    /// Such as v0 or a3
    #[arg(value_parser = |name: &str| vector_named(name).ok_or("not a vector register such as v0"))]
    registers: Vec<Vector>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Lane {
    lane: u8,
    /// `active`, `inactive`, `unknown` without EXEC, or `unused` past the workgroup's end.
    state: &'static str,
    /// Its position in the workgroup.
    work_item: Option<[u64; 3]>,
}

pub fn of(debugger: &mut Debugger, wave: WaveId) -> Result<Vec<Lane>> {
    let active = debugger.active_lanes(wave);
    let gpu = debugger.gpu();
    let info = gpu.wave(wave).ok_or_else(|| Error::Refused("the wave has ended".into()))?;
    let exec = gpu.scalar(wave, Scalar::Exec)?;
    let dispatch = gpu.dispatches().into_iter().find(|dispatch| Some(dispatch.id) == info.dispatch);
    let block = dispatch.and_then(|dispatch| dispatch.block);
    let describe = |lane: u8| {
        let flat = info.index.map(|index| u64::from(index) * u64::from(info.lanes) + u64::from(lane));
        let item = block.zip(flat).map(|(block, flat)| work_item(block, flat));
        let state = match (exec, item) {
            (_, Some(None)) => "unused",
            (Some(_), _) if active >> lane & 1 == 1 => "active",
            (Some(_), _) => "inactive",
            (None, _) => "unknown",
        };
        Lane { lane, state, work_item: item.flatten() }
    };
    Ok((0..info.lanes).map(describe).collect())
}

/// The position in its workgroup of the work-item with this flat id, if there is one.
fn work_item(block: [u32; 3], flat: u64) -> Option<[u64; 3]> {
    let [width, height, depth] = block.map(u64::from);
    let z = flat.checked_div(width * height).filter(|z| *z < depth)?;
    Some([flat % width, flat / width % height, z])
}

/// The lanes that the first words of `text` name, and the rest of it. The words are `all`, numbers and ranges
/// such as `4-7`, and the filters `-active` and `-inactive`. Without a number, all used lanes are meant.
pub fn select<'a>(lanes: &[Lane], text: &'a str) -> Result<(Vec<Lane>, &'a str)> {
    let (mut named, mut states, mut rest) = (Vec::new(), None, text.trim());
    loop {
        let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        match (word, first.parse::<usize>(), last.parse::<usize>()) {
            ("all", ..) => {}
            ("-active", ..) => states = Some(&["active", "unknown"][..]),
            ("-inactive", ..) => states = Some(&["inactive"]),
            (_, Ok(first), Ok(last)) => {
                let range = lanes.get(first..=last).filter(|range| !range.is_empty());
                let beyond = || Error::Refused(format!("this wave has lanes 0 to {}", lanes.len() - 1));
                named.extend(range.ok_or_else(beyond)?);
            }
            _ => break,
        }
        rest = after.trim_start();
    }
    if named.is_empty() {
        named.extend(lanes.iter().filter(|lane| lane.state != "unused"));
    }
    named.retain(|lane: &Lane| states.is_none_or(|states| states.contains(&lane.state)));
    Ok((named, rest))
}

/// A line for each different value, with the lanes that have it.
pub fn fold(lanes: &[Lane], values: Vec<(u8, String)>) -> String {
    let mut groups: Vec<(u64, String)> = Vec::new();
    for (lane, value) in values.into_iter().filter(|(lane, _)| usize::from(*lane) < lanes.len()) {
        match groups.iter_mut().find(|(_, known)| *known == value) {
            Some((mask, _)) => *mask |= 1 << lane,
            None => groups.push((1 << lane, value)),
        }
    }
    let lines = groups.into_iter().map(|(mask, value)| {
        format!("lane{} {}: {value}\n", if mask.count_ones() == 1 { "" } else { "s" }, lane_ranges(mask))
    });
    let inactive: u64 = lanes.iter().filter(|lane| lane.state == "inactive").map(|lane| 1 << lane.lane).sum();
    lines.chain((inactive != 0).then(|| format!("inactive: {}\n", lane_ranges(inactive)))).collect()
}

pub fn run(args: &Args, debugger: &mut Debugger, wave: WaveId) -> Result<String> {
    let focus = debugger.focus(wave);
    let lanes = of(debugger, wave)?;
    let gpu = debugger.gpu();
    let columns =
        args.registers.iter().map(|register| gpu.vector(wave, *register)).collect::<Result<Vec<_>>>()?;
    let mut rows = vec![row(["", "lane", "state", "work-item"])];
    rows[0].extend(args.registers.iter().map(Vector::to_string));
    for Lane { lane, state, work_item } in lanes {
        let marker = if lane == focus.lane { "*" } else { "" };
        let item = work_item.map_or("-".into(), |[x, y, z]| format!("[{x},{y},{z}]"));
        let mut cells = row([marker, &lane.to_string(), state, &item]);
        let values = columns.iter().map(|values| values.get(lane).map(|value| format!("{value:#010x}")));
        cells.extend(values.map(or_unavailable));
        rows.push(cells);
    }
    Ok(format!("{}\n{}", gpu.wave(wave).map(|info| info.to_string()).unwrap_or_default(), table(&rows)))
}
