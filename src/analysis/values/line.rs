//! What a source line loaded, computed and stored when a wave last ran it. It needs only the line table.

use std::collections::HashMap;
use std::fmt::Write as _;

use super::number::{describe, integer, likely_float, text};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::object::SourceLine;
use crate::model::{
    Effect, Element, Error, LaneEffect, Location, Meaning, Recollection, Result, Scalar, Storage, bits_of,
    lane_ranges, lanes_named,
};
use crate::source::view::View;

/// How many of the wave's last instructions are searched.
pub const REACH: u64 = 1 << 14;
/// Of a line that has more, the last ones are shown.
const MOST_INSTRUCTIONS: usize = 200;
/// A longer report is abridged.
const MOST_LINES: usize = 120;

/// A line as the user names it.
#[derive(Clone)]
pub struct Wanted {
    /// The end of its path. Without one, the line is in the file of the innermost frame that has such a line.
    pub file: Option<String>,
    pub line: u32,
}

/// An instruction that the wave has run.
pub struct Visit {
    pub tick: u64,
    pub pc: u64,
    /// Where it returns to, if it is a call.
    pub returns_to: Option<u64>,
    /// Whether it jumps to an address in registers, as a return does.
    pub jumps: bool,
}

/// The line, and the moments of its instructions in its last run. `visits` come in order, and `pc` follows them.
pub fn last_run(
    visits: &[Visit],
    pc: u64,
    wanted: Option<&Wanted>,
    view: &View,
) -> Result<(SourceLine, Vec<u64>)> {
    let frames = view.lines_at(visits.iter().map(|visit| visit.pc).chain([pc]));
    let own = without_calls(visits, pc);
    let line = match wanted {
        Some(wanted) => find(visits, wanted, &frames[&pc], &frames),
        None => own.iter().find_map(|visit| left_line(&frames[&visit.pc], &frames[&pc])),
    };
    let line = line.ok_or_else(|| {
        Error::Refused(match wanted {
            _ if visits.is_empty() => "the wave has run no instruction yet".into(),
            _ if frames.values().all(Vec::is_empty) => "this code has no line table: build it with -g".into(),
            Some(wanted) => {
                format!("line {} is not among the wave's last {} instructions", wanted.line, visits.len())
            }
            None => "the wave has run no line yet".into(),
        })
    })?;
    let is_on_line = |visit: &Visit| frames[&visit.pc].contains(&line);
    // A line that the user names may be in a function that has returned.
    let end = visits.iter().rposition(is_on_line).map_or(0, |last| last + 1);
    let (mut moments, mut later, mut has_left) = (Vec::new(), u64::MAX, false);
    // Optimised code mixes its lines. So the run goes on past others, as far as the start of this turn of a loop.
    for visit in without_calls(&visits[..end], visits.get(end).map_or(pc, |next| next.pc)) {
        has_left |= !is_on_line(visit) && !frames[&visit.pc].is_empty();
        if has_left && visit.pc >= later {
            break;
        }
        later = visit.pc;
        moments.extend(is_on_line(visit).then_some(visit.tick));
    }
    moments.reverse();
    Ok((line, moments))
}

/// The newest first, without those inside calls that have returned.
fn without_calls(mut visits: &[Visit], mut next_pc: u64) -> Vec<&Visit> {
    let mut own = Vec::new();
    while let Some((last, earlier)) = visits.split_last() {
        let call =
            last.jumps.then(|| earlier.iter().rposition(|visit| visit.returns_to == Some(next_pc))).flatten();
        let at = call.unwrap_or(earlier.len());
        own.push(&visits[at]);
        (next_pc, visits) = (visits[at].pc, &visits[..at]);
    }
    own
}

/// Of an instruction's line and the inlined calls around it, the outermost that the wave is no longer in.
fn left_line(frames: &[SourceLine], present: &[SourceLine]) -> Option<SourceLine> {
    let shared =
        frames.iter().rev().zip(present.iter().rev()).take_while(|(one, other)| one == other).count();
    frames.iter().rev().nth(shared).or(frames.first()).cloned()
}

fn find(
    visits: &[Visit],
    wanted: &Wanted,
    present: &[SourceLine],
    frames: &HashMap<u64, Vec<SourceLine>>,
) -> Option<SourceLine> {
    let run =
        || visits.iter().rev().flat_map(|visit| &frames[&visit.pc]).filter(|one| one.line == wanted.line);
    let found = match &wanted.file {
        Some(file) => run().find(|one| std::path::Path::new(&*one.file).ends_with(file)),
        None => {
            present.iter().find_map(|frame| run().find(|one| one.file == frame.file)).or_else(|| run().next())
        }
    };
    found.cloned()
}

/// Those of a line's moments that are shown.
pub fn shown(moments: &[u64]) -> &[u64] {
    &moments[moments.len().saturating_sub(MOST_INSTRUCTIONS)..]
}

/// `element` is the type of the values to which no instruction gives one. Unless `all` is set, a long report leaves
/// out the values that the line computed and then replaced.
pub fn report(instructions: &[Recollection], element: Option<Element>, all: bool, chip: &Chip) -> String {
    let effects =
        instructions.iter().flat_map(|one| one.effects.iter().map(|effect| (&*one.instruction.text, effect)));
    let effects = Vec::from_iter(effects.filter(|(_, effect)| !effect.lanes.is_empty()));
    let whole = print(&effects, element, chip);
    if all || whole.lines().count() <= MOST_LINES {
        return whole;
    }
    let lasts = |&(at, &(_, effect)): &(usize, &(&str, &Effect))| {
        let is_replaced = |own: &LaneEffect| {
            let mut later = effects[at + 1..].iter().flat_map(|(_, effect)| &effect.lanes);
            later.any(|other| own.location.overlap(other.location) == Some(0..own.location.bytes))
        };
        effect.is_load || effect.lanes[0].location.is_memory() || !effect.lanes.iter().all(is_replaced)
    };
    let lasting = Vec::from_iter(effects.iter().enumerate().filter(lasts).map(|(_, effect)| *effect));
    let note = match effects.len() - lasting.len() {
        0 => String::new(),
        left_out => format!("--all adds the {left_out} values that the line computed and then replaced.\n"),
    };
    print(&lasting, element, chip) + &note
}

/// Each effect comes with the text of its instruction.
fn print(effects: &[(&str, &Effect)], element: Option<Element>, chip: &Chip) -> String {
    let mut out = String::new();
    for &(instruction, effect) in effects {
        let is_store = effect.lanes[0].location.is_memory();
        let verb = match (effect.is_load, is_store) {
            (true, _) => {
                format!("loaded {} from {}", effect.lanes[0].location, places(effect, |it| it.source))
            }
            (_, true) => format!("stored to {}", places(effect, |lane| Some(lane.location))),
            _ => format!("computed {}", effect.lanes[0].location),
        };
        let _ = writeln!(out, "{verb}: `{instruction}`");
        values(effect, element, chip).iter().for_each(|line| _ = writeln!(out, "  {line}"));
    }
    out
}

/// The first lane's address, and the step from lane to lane if there is one.
fn places(effect: &Effect, place: fn(&LaneEffect) -> Option<Location>) -> String {
    let known = Vec::from_iter(
        effect.lanes.iter().filter_map(|it| Some((i128::from(it.lane.unwrap_or(0)), place(it)?))),
    );
    let outside = effect.lanes.iter().filter(|lane| place(lane).is_none());
    let outside = outside.fold(0, |mask, it| mask | 1 << it.lane.unwrap_or(0));
    let Some(&(first_lane, first)) = known.first() else { return "out of range".into() };
    let distance = |location: Location| i128::from(location.offset) - i128::from(first.offset);
    let step = known.get(1).map_or(0, |&(lane, second)| distance(second) / (lane - first_lane));
    let is_regular = known.iter().all(|&(lane, at)| distance(at) == step * (lane - first_lane));
    let text = match step {
        _ if !is_regular => format!("{first} in lane {first_lane}, and so on"),
        0 => first.to_string(),
        _ => format!("{first} in lane {first_lane}, {step:+} bytes a lane"),
    };
    if outside == 0 { text } else { format!("{text}, out of range in lanes {}", lane_ranges(outside)) }
}

/// Lines of lanes and their values. Runs of equal values are folded, as are those of evenly spaced integers.
fn values(effect: &Effect, element: Option<Element>, chip: &Chip) -> Vec<String> {
    let (bytes, is_store) = (effect.lanes[0].bytes.len(), effect.lanes[0].location.is_memory());
    if effect.meaning == Meaning::Mask || effect.lanes[0].location.storage == Storage::Special(Scalar::Exec) {
        let lanes = lane_ranges(bits_of(&effect.lanes[0].bytes));
        return vec![if lanes.is_empty() {
            "set for no lane".into()
        } else {
            format!("set for lanes {lanes}")
        }];
    }
    let all = |size: usize| effect.lanes.iter().flat_map(move |lane| lane.bytes.chunks(size)).map(bits_of);
    let is_float = |bits| likely_float(bits, 4, chip).is_some();
    let element = match effect.meaning {
        Meaning::Number(own) => Some(own),
        _ if let Some(given) = element.filter(|given| bytes.is_multiple_of(given.bytes())) => Some(given),
        _ if bytes.is_multiple_of(4)
            && all(4).any(is_float)
            && all(4).all(|bits| bits << 33 == 0 || is_float(bits)) =>
        {
            Some(Element::F32)
        }
        _ => None,
    };
    let size = element
        .map_or(if bytes == 8 && !effect.is_load && !is_store { 8 } else { bytes.min(4) }, Element::bytes);
    let one = |bits: u64| match element {
        Some(element) if element.is_float() || effect.meaning == Meaning::Bits => text(element, bits, chip),
        _ => describe(Meaning::Number(element.unwrap_or(Element::Hex)), bits, size as u32, chip),
    };
    let cell = |lane: &LaneEffect| {
        let texts = Vec::from_iter(lane.bytes.chunks(size).map(|bytes| one(bits_of(bytes))));
        if texts.len() == 1 || lane.lane.is_none() {
            texts.join(" ")
        } else {
            format!("({})", texts.join(" "))
        }
    };
    let number = |lane: &LaneEffect| {
        let is_integer = size == bytes && element.is_none_or(|element| !element.is_float());
        is_integer.then(|| integer(element.unwrap_or(Element::U64), bits_of(&lane.bytes)))
    };
    let step = |pair: &[LaneEffect]| match number(&pair[0]).zip(number(&pair[1])) {
        _ if pair[0].bytes == pair[1].bytes => Some(0),
        numbers => numbers.map(|(one, next)| next - one),
    };
    let mut lines = Vec::new();
    for mut rest in effect.lanes.chunk_by(|one, next| one.lane.map(|lane| lane + 1) == next.lane) {
        while !rest.is_empty() {
            let even = |lanes: &[LaneEffect]| {
                let first = lanes.get(..2).and_then(step);
                1 + lanes.windows(2).take_while(|pair| first.is_some() && step(pair) == first).count()
            };
            let folds = |lanes: &[LaneEffect]| {
                let fewest = if lanes.get(..2).and_then(step) == Some(0) { 4 } else { 8 };
                even(lanes) >= fewest.min(effect.lanes.len()).max(2)
            };
            let listed =
                (1..rest.len().min((32 / bytes).clamp(1, 8))).take_while(|&at| !folds(&rest[at..])).count()
                    + 1;
            let run;
            (run, rest) = rest.split_at(if folds(rest) { even(rest) } else { listed });
            let text = match run {
                [first, .., last] if folds(run) && first.bytes == last.bytes => cell(first),
                [first, second, .., last] if folds(run) => {
                    format!("{} {} … {}", cell(first), cell(second), cell(last))
                }
                _ => Vec::from_iter(run.iter().map(cell)).join(" "),
            };
            lines.push(match run.iter().try_fold(0, |mask, it| Some(mask | 1 << it.lane?)) {
                Some(mask) => {
                    format!("{}: {text}", lanes_named(mask))
                }
                None => text,
            });
        }
    }
    lines
}
