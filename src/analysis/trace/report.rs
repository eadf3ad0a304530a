//! A recording as text, as JSON, and in the Chrome trace format.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Result, Write};

use serde::Serialize;
use serde_json::json;

use super::recording::Issue;
use super::{Recording, TracedWave};
use crate::amdgpu::sqtt::{Class, Kind};
use crate::model::Slot;

/// A raw buffer does not say which shader engine wrote it.
pub fn simd_name(slot: Slot) -> String {
    format!("sa{}.wgp{}.simd{}", slot.array, slot.unit, slot.simd)
}

fn slot_name(slot: Slot) -> String {
    format!("{}.wave{}", simd_name(slot), slot.wave)
}

fn counts(counts: &BTreeMap<impl std::fmt::Display, u64>) -> String {
    counts.iter().map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
}

pub fn summary(recording: &Recording) -> String {
    format!(
        "{} cycles, {} waves started, {} ended, {} instructions on {}",
        recording.cycles,
        recording.waves_started(),
        recording.waves_ended(),
        recording.instructions(),
        simd_name(recording.detailed)
    )
}

pub fn text(recording: &Recording, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "{} thread trace: {}", recording.format.name, summary(recording))?;
    for warning in &recording.warnings {
        writeln!(out, "warning: {warning}")?;
    }
    writeln!(out, "tokens: {}\n", counts(&recording.tokens))?;

    let mut row = |[wave, slot, start, end, entry, classes]: [&str; 6]| {
        let line = format!("{wave:>6}  {slot:<21} {start:>10} {end:>10}  {entry:<14}  {classes}");
        writeln!(out, "{}", line.trim_end())
    };
    row(["wave", "slot", "start", "end", "entry", "instructions"])?;
    for (index, wave) in recording.waves.iter().enumerate() {
        let [start, end] =
            [wave.start, wave.end].map(|time| time.map_or("-".into(), |time| time.to_string()));
        let entry = wave.entry.map_or("-".into(), |entry| format!("{entry:#x}"));
        row([&index.to_string(), &slot_name(wave.slot), &start, &end, &entry, &counts(&wave.classes())])?;
    }

    for (index, wave) in recording.waves.iter().enumerate().filter(|(_, wave)| !wave.instructions.is_empty())
    {
        writeln!(out, "\nwave {index}:")?;
        for issue in &wave.instructions {
            writeln!(out, "{:>12}  {}", issue.time, issue.class)?;
        }
    }
    Ok(())
}

pub fn json(recording: &Recording, out: &mut dyn Write) -> Result<()> {
    #[derive(Serialize)]
    struct Report<'a> {
        version: u32,
        generation: &'a str,
        cycles: u64,
        waves_started: usize,
        waves_ended: usize,
        tokens: &'a BTreeMap<Kind, u64>,
        warnings: &'a [String],
        waves: Vec<Wave<'a>>,
    }
    #[derive(Serialize)]
    struct Wave<'a> {
        slot: String,
        start: Option<u64>,
        end: Option<u64>,
        entry: Option<String>,
        classes: BTreeMap<Class, u64>,
        instructions: &'a [Issue],
    }
    let waves = recording.waves.iter().map(|wave| Wave {
        slot: slot_name(wave.slot),
        start: wave.start,
        end: wave.end,
        entry: wave.entry.map(|entry| format!("{entry:#x}")),
        classes: wave.classes(),
        instructions: &wave.instructions,
    });
    let report = Report {
        version: 1,
        generation: &recording.format.name,
        cycles: recording.cycles,
        waves_started: recording.waves_started(),
        waves_ended: recording.waves_ended(),
        tokens: &recording.tokens,
        warnings: &recording.warnings,
        waves: waves.collect(),
    };
    serde_json::to_writer(&mut *out, &report)?;
    writeln!(out)
}

/// A process for each SIMD, a thread for each slot, a slice for each wave and an instant for each instruction.
/// The format counts in microseconds; here each stands for a cycle.
pub fn chrome(recording: &Recording, out: &mut dyn Write) -> Result<()> {
    let slots: BTreeSet<_> = recording.waves.iter().map(|wave| wave.slot).collect();
    let names = slots.into_iter().flat_map(|slot| {
        let (pid, tid) = track(slot);
        [("process_name", simd_name(slot)), ("thread_name", format!("slot {}", slot.wave))].map(
            |(kind, name)| json!({"ph": "M", "name": kind, "pid": pid, "tid": tid, "ts": 0, "args": {"name": name}}),
        )
    });
    let waves =
        recording.waves.iter().enumerate().flat_map(|(index, wave)| events(index, wave, recording.cycles));

    write!(out, "{{\"traceEvents\": [")?;
    for (index, event) in names.chain(waves).enumerate() {
        write!(out, "{}\n{event}", if index == 0 { "" } else { "," })?;
    }
    writeln!(out, "\n]}}")
}

fn events(index: usize, wave: &TracedWave, cycles: u64) -> impl Iterator<Item = serde_json::Value> {
    let (pid, tid) = track(wave.slot);
    let start = wave.start.unwrap_or(0);
    let life = json!({
        "ph": "X", "name": format!("wave {index}"), "cat": "wave", "pid": pid, "tid": tid,
        "ts": start, "dur": wave.end.unwrap_or(cycles) - start,
    });
    std::iter::once(life).chain(wave.instructions.iter().map(move |issue| {
        json!({"ph": "i", "s": "t", "name": issue.class, "cat": "instruction", "pid": pid, "tid": tid, "ts": issue.time})
    }))
}

/// Viewers want thread ids that are unique across processes, and treat 0 as special.
fn track(slot: Slot) -> (u32, u32) {
    let simd = 1 + u32::from(slot.array) * 32 + u32::from(slot.unit) * 4 + u32::from(slot.simd);
    (simd, simd * 100 + u32::from(slot.wave))
}
