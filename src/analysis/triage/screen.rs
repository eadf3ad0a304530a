//! The report as one screen.

use std::fmt;

use super::conclusion::{Culprit, waves};
use super::report::Report;
use super::shown::Shown;
use crate::model::{EventRole, LogEvent, printable};

/// What fits on a screen. JSON has the rest.
const LISTED_GROUPS: usize = 8;
const LISTED_REMARKS: usize = 12;
const LISTED_EVENTS: usize = 10;
const EVENT_CHARS: usize = 200;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let generation = self.chip.map_or(String::new(), |chip| format!(", {}", chip.generation));
        writeln!(f, "Verdict: {} ({}{generation})", self.verdict, waves(self.wave_count()))?;
        write_remarks(f, "  ", &self.findings)?;
        if let Some(side) = self.side {
            writeln!(f, "Blame: {}", side.name().replace('-', " "))?;
        }
        if let Some(Culprit { pc, instruction, confidence, .. }) = &self.culprit {
            writeln!(
                f,
                "Culprit ({confidence}): {pc:#x}: {}",
                instruction.as_deref().unwrap_or("unavailable")
            )?;
        }
        write_remarks(f, "Next: ", &self.next_steps)?;
        self.write_timeline(f)?;
        for (rank, group) in self.groups.iter().enumerate().take(LISTED_GROUPS) {
            if rank == 0 || !self.groups[rank - 1].details.is_empty() || !group.details.is_empty() {
                writeln!(f)?;
            }
            write!(f, "{group}")?;
        }
        if let Some(rest) = self.groups.get(LISTED_GROUPS..).filter(|rest| !rest.is_empty()) {
            writeln!(f, "... and {} at other PCs", waves(rest.iter().map(Shown::count).sum()))?;
        }
        if !self.evidence.warnings.is_empty() {
            writeln!(f)?;
        }
        write_remarks(f, "Warning: ", &self.evidence.warnings)
    }
}

impl Report {
    /// The events of the current incidents. Where they are too many, the first of each role come before any second.
    fn write_timeline(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let current = self.evidence.incidents.iter().filter(|incident| incident.current);
        let (mut rows, mut seen) = (Vec::new(), [0; 4]);
        for (order, (event, role)) in current.flat_map(|incident| incident.with_roles()).enumerate() {
            seen[role as usize] += usize::from(role != EventRole::Cause);
            rows.push((seen[role as usize], order, event, role));
        }
        let left_out = rows.len().saturating_sub(LISTED_EVENTS);
        rows.sort_by_key(|&(turn, ..)| turn);
        rows.truncate(LISTED_EVENTS);
        rows.sort_by_key(|&(_, order, ..)| order);

        let cells = |(_, _, event, role): &(_, _, &LogEvent, EventRole)| {
            let columns = [event.time.as_deref(), event.device.as_deref(), Some(role.name())];
            columns.map(|cell| printable(cell.unwrap_or_default()).into_owned())
        };
        let widths =
            [0, 1, 2].map(|column| rows.iter().map(|row| cells(row)[column].len()).max().unwrap_or(0));
        if !rows.is_empty() {
            writeln!(f, "\nTimeline:")?;
        }
        for row @ (_, _, event, _) in &rows {
            for (cell, width) in cells(row).iter().zip(widths).filter(|&(_, width)| width > 0) {
                write!(f, "  {cell:width$}")?;
            }
            let cut =
                event.text.char_indices().nth(EVENT_CHARS).map(|(end, _)| format!("{}…", &event.text[..end]));
            let process = event.process.as_ref().map_or(String::new(), |process| format!(" [{process}]"));
            let count = if event.count > 1 { format!(" ({} times)", event.count) } else { String::new() };
            writeln!(
                f,
                "  {}",
                printable(&format!("{}{process}{count}", cut.as_ref().unwrap_or(&event.text)))
            )?;
        }
        if left_out > 0 { writeln!(f, "  {left_out} more, which --json shows") } else { Ok(()) }
    }
}

fn write_remarks(f: &mut fmt::Formatter<'_>, prefix: &str, remarks: &[String]) -> fmt::Result {
    for remark in remarks.iter().take(LISTED_REMARKS) {
        writeln!(f, "{prefix}{}", printable(remark))?;
    }
    match remarks.len().saturating_sub(LISTED_REMARKS) {
        0 => Ok(()),
        more => writeln!(f, "{prefix}{more} more, which --json shows"),
    }
}
