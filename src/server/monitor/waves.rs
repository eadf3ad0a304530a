//! `monitor waves`.

use super::table::{or_unavailable, row, table};
use crate::control::Debugger;
use crate::model::{Result, Scalar, WaveId, WaveInfo, canonical, parse_number};

#[derive(clap::Args)]
pub struct Args {
    /// Only the waves with these ids
    ids: Vec<u32>,
    /// Only waves at this PC
    #[arg(long, value_name = "PC", value_parser = parse_number)]
    at: Option<u64>,
    /// Only the waves of this workgroup
    #[arg(long, value_name = "X[,Y[,Z]]", value_delimiter = ',')]
    group: Vec<u32>,
    /// Only waves that have faulted or trapped, or whose breakpoint hit is yet to be reported
    #[arg(long)]
    stopped: bool,
    /// Leave out this many matches
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: usize,
    /// Print at most this many
    #[arg(long, value_name = "N", default_value_t = 256)]
    count: usize,
    /// Make the printed waves threads, whatever --thread-limit leaves out
    #[arg(long)]
    show: bool,
}

impl Args {
    fn admits(&self, wave: &WaveInfo) -> bool {
        let in_group = |id: [u32; 3]| self.group.iter().copied().chain([0, 0]).take(3).eq(id);
        (self.ids.is_empty() || self.ids.contains(&wave.id.0))
            && (self.group.is_empty() || wave.workgroup.is_some_and(in_group))
            && (!self.stopped || wave.stop.is_some())
    }
}

pub fn run(args: &Args, debugger: &mut Debugger, selected: Option<WaveId>) -> Result<String> {
    let all = debugger.gpu().all_waves()?;
    let mut matches = Vec::new();
    for wave in all.iter().filter(|wave| args.admits(wave)) {
        let pc = debugger.gpu().scalar(wave.id, Scalar::Pc)?;
        if args.at.is_none_or(|at| pc == Some(canonical(at))) {
            matches.push((wave, pc));
        }
    }
    let count = if args.show { args.count.min(debugger.thread_limit()) } else { args.count };
    let page: Vec<_> = matches.iter().skip(args.skip).take(count).collect();
    if args.show {
        debugger.show(&Vec::from_iter(page.iter().map(|(wave, _)| wave.id)))?;
    }

    let mut rows = vec![row(["", "id", "wave", "pc", "exec", "thread", ""])];
    for (wave, pc) in &page {
        let exec = debugger.gpu().scalar(wave.id, Scalar::Exec)?;
        rows.push(row([
            if selected == Some(wave.id) { "*" } else { "" },
            &wave.id.0.to_string(),
            &wave.to_string(),
            &or_unavailable(pc.map(|pc| format!("{pc:#x}"))),
            &or_unavailable(exec.map(|exec| format!("{:#x}", exec & wave.lane_mask()))),
            if debugger.listed().contains(&wave.id) { "listed" } else { "unlisted" },
            &wave.remark().unwrap_or_default(),
        ]));
    }
    let mut text = if page.is_empty() { String::new() } else { table(&rows) };
    text += &format!("{} of {} waves match", matches.len(), all.len());
    if page.len() < matches.len() {
        text += &format!("; {} are printed: use --skip and --count", page.len());
    }
    if args.show {
        text += "\nThey are threads now; lldb lists them from its next stop.";
    }
    Ok(text)
}
