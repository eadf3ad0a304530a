//! `monitor lanes`, and the lists of lanes that the scripts' lane commands take and print.

use serde::Serialize;

use super::table::{or_unavailable, row, table};
use super::values::vector_named;
use crate::control::Debugger;
use crate::model::{Error, Result, Scalar, Vector, WaveId, fold_lanes, lane_ranges, lanes_named};
use crate::source::Launch;

#[derive(clap::Args)]
pub struct Args {
    /// Give one row to a run of lanes that differ in nothing but their position
    #[arg(long)]
    fold: bool,
    /// Lanes such as 3 or 4-7, a filter (-active, -inactive or -all), and registers to show, such as v0 or a3
    #[arg(allow_hyphen_values = true, value_name = "LANES|VGPR")]
    words: Vec<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Lane {
    lane: u8,
    /// `active`, `inactive`, `unknown` without EXEC, or `unused` past the workgroup's end.
    state: &'static str,
    /// Its position in the workgroup.
    work_item: Option<[u32; 3]>,
}

pub fn of(debugger: &mut Debugger, wave: WaveId) -> Result<Vec<Lane>> {
    let active = debugger.active_lanes(wave);
    let gpu = debugger.gpu();
    let info = gpu.wave(wave).ok_or_else(|| Error::Refused("the wave has ended".into()))?;
    let exec = gpu.scalar(wave, Scalar::Exec)?;
    let launch = Launch::of(gpu, wave).filter(|launch| launch.lanes().is_some());
    let describe = |lane: u8| {
        let item = launch.as_ref().map(|launch| launch.work_item(lane));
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

/// The start of a lane command's argument, in ROCgdb's syntax.
#[derive(Serialize)]
pub struct Selection<'a> {
    /// At least one.
    parts: Vec<Part>,
    /// The letters of the flags `-q`, `-c` and `-s`.
    flags: String,
    /// Whether there was anything but flags.
    names_lanes: bool,
    rest: &'a str,
}

#[derive(Serialize)]
struct Part {
    /// The first and last of the client's thread numbers. `None` for the selected thread.
    threads: Option<(usize, usize)>,
    /// Words for `select`.
    select: String,
}

const FILTERS: [&str; 3] = ["-active", "-inactive", "-all"];

/// `N`, `N-M` or `*`.
fn range(text: &str) -> Option<(usize, usize)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    if text == "*" { Some((0, usize::MAX)) } else { first.parse().ok().zip(last.parse().ok()) }
}

/// The words are `all`, `[[1.]THREADS.]LANES`, filters and flags. Only the client knows its thread numbers.
pub fn parse(text: &str) -> Selection<'_> {
    let mut selection =
        Selection { parts: Vec::new(), flags: String::new(), names_lanes: false, rest: text.trim() };
    let mut filter = "";
    loop {
        let (word, after) = selection.rest.split_once(char::is_whitespace).unwrap_or((selection.rest, ""));
        match Vec::from_iter(word.split('.'))[..] {
            ["-q" | "-c" | "-s"] => selection.flags += &word[1..],
            ["all"] => selection.names_lanes = true,
            [_] if FILTERS.contains(&word) => filter = word,
            [lanes] if range(lanes).is_some() => selection.add(None, lanes),
            [threads, lanes] | ["1", threads, lanes] if range(threads).and(range(lanes)).is_some() => {
                selection.add(range(threads), lanes)
            }
            _ => break,
        }
        selection.rest = after.trim_start();
    }
    selection.rest = selection.rest.strip_prefix("-- ").unwrap_or(selection.rest);
    selection.names_lanes |= !(selection.parts.is_empty() && filter.is_empty());
    if selection.parts.is_empty() {
        selection.add(None, "*");
    }
    selection.parts.iter_mut().for_each(|part| part.select += filter);
    selection
}

impl Selection<'_> {
    fn add(&mut self, threads: Option<(usize, usize)>, lanes: &str) {
        match self.parts.last_mut().filter(|last| last.threads == threads) {
            Some(last) => last.select += &format!("{lanes} "),
            None => self.parts.push(Part { threads, select: format!("{lanes} ") }),
        }
    }
}

/// The lanes that `words` name, by ranges and a filter. `*`, `all` or no range, means those with a work-item.
pub fn select<'a>(lanes: &[Lane], words: impl Iterator<Item = &'a str>) -> Result<Vec<Lane>> {
    let (filters, mut ranges): (Vec<_>, Vec<_>) = words.partition(|word| FILTERS.contains(word));
    if ranges.is_empty() {
        ranges.push("*");
    }
    let mut named = Vec::new();
    for word in ranges {
        if matches!(word, "*" | "all") {
            named.extend(lanes.iter().filter(|lane| lane.state != "unused" || filters.contains(&"-all")));
            continue;
        }
        let unknown =
            || Error::Refused(format!("`{word}` is neither a lane nor a vector register such as v0"));
        let (first, last) = range(word).ok_or_else(unknown)?;
        let beyond = || Error::Refused(format!("this wave has lanes 0 to {}", lanes.len() - 1));
        named.extend(lanes.get(first..=last).filter(|range| !range.is_empty()).ok_or_else(beyond)?);
    }
    named.retain(|lane: &Lane| match filters.last() {
        Some(&"-active") => matches!(lane.state, "active" | "unknown"),
        Some(&"-inactive") => lane.state == "inactive",
        _ => true,
    });
    Ok(named)
}

/// A line for each different value, with the lanes that have it.
pub fn fold(lanes: &[Lane], values: Vec<(u8, String)>) -> String {
    let folded = fold_lanes(values.into_iter().filter(|(lane, _)| usize::from(*lane) < lanes.len()));
    let lines = folded.into_iter().map(|(mask, value)| format!("{}: {value}\n", lanes_named(mask)));
    let inactive: u64 = lanes.iter().filter(|lane| lane.state == "inactive").map(|lane| 1 << lane.lane).sum();
    lines.chain((inactive != 0).then(|| format!("inactive: {}\n", lane_ranges(inactive)))).collect()
}

pub fn run(args: &Args, debugger: &mut Debugger, wave: WaveId) -> Result<String> {
    let focus = debugger.focus(wave);
    let words = args.words.iter().map(String::as_str);
    let registers = Vec::from_iter(words.clone().filter_map(vector_named));
    let mut lanes = of(debugger, wave)?;
    let mut chosen = words.filter(|word| vector_named(word).is_none()).peekable();
    if args.fold || chosen.peek().is_some() {
        lanes = select(&lanes, chosen)?;
    }
    let gpu = debugger.gpu();
    let columns = registers.iter().map(|register| gpu.vector(wave, *register)).collect::<Result<Vec<_>>>()?;
    let values = |lane: u8| Vec::from_iter(columns.iter().map(|values| values.get(lane)));
    let is_alike = |one: &Lane, next: &Lane| {
        args.fold
            && (one.lane + 1, one.state, values(one.lane)) == (next.lane, next.state, values(next.lane))
            && ![one.lane, next.lane].contains(&focus.lane)
    };
    let mut rows = vec![row(["", "lane", "state", "work-item"])];
    rows[0].extend(registers.iter().map(Vector::to_string));
    for run in lanes.chunk_by(is_alike) {
        let span = |text: fn(&Lane) -> String| {
            let mut ends = vec![text(&run[0]), text(&run[run.len() - 1])];
            ends.dedup();
            ends.join("-")
        };
        let marker = if run[0].lane == focus.lane { "*" } else { "" };
        let items = span(|lane| lane.work_item.map_or("-".into(), |[x, y, z]| format!("[{x},{y},{z}]")));
        let mut cells = row([marker, &span(|lane| lane.lane.to_string()), run[0].state, &items]);
        let texts = values(run[0].lane).into_iter().map(|value| value.map(|value| format!("{value:#010x}")));
        cells.extend(texts.map(or_unavailable));
        rows.push(cells);
    }
    Ok(format!("{}\n{}", gpu.wave(wave).map(|info| info.to_string()).unwrap_or_default(), table(&rows)))
}
