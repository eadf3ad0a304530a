//! gdb takes a wave for one thread of a CPU, and so passes over some stops without a word. What it reads
//! before it resumes gives that away.

use std::ops::Range;

use crate::control::{Report, Request};
use crate::model::{Reason, WaveId};
use crate::server::rsp::stub::Stub;
use crate::source::view::View;

const ONE_LANE: &str = "gdb has read variables of one lane only and passed a breakpoint. If that was for a \
    condition, it may miss hits: use --gdb, or see `monitor help condition`";

const OTHER_THREAD: &str = "gdb ties `watch` to the thread that set it, so it shows no values here and tries no \
    condition; `watch -l` does both for every wave";

#[derive(Default)]
pub struct SkippedStopDetector {
    /// The last watchpoint hit and the client's addresses for it, until the client reads them.
    unread_hit: Option<(WaveId, Range<u64>)>,
    /// The last stop was at a breakpoint whose condition, if it has one, only the client knows.
    at_plain_breakpoint: bool,
    has_read_variable: bool,
    has_warned: bool,
}

impl SkippedStopDetector {
    pub fn stopped(&mut self, stub: &mut Stub) {
        self.at_plain_breakpoint = stub.debugger.is_unconditional(&stub.report);
        self.has_read_variable = false;
        if let Report::Stopped(wave, stop) = &stub.report
            && let (Reason::Watch, Some((address, watch))) = (stop.reason, stub.watches.hit_by(stop.address))
        {
            self.unread_hit = Some((*wave, address..address.saturating_add(watch.bytes)));
        }
    }

    pub fn read(&mut self, address: u64, bytes: u64) {
        self.has_read_variable |= View::variable_owner(address).is_some();
        let end = address.saturating_add(bytes);
        self.unread_hit.take_if(|(_, watched)| address < watched.end && watched.start < end);
    }

    /// The client resumes. Returns a stop to show instead, if it has dropped one that the user asked for.
    pub fn resumed(&mut self, request: &Request, user_saw_stop: bool) -> Option<Report> {
        if user_saw_stop {
            self.unread_hit = None;
        } else if self.at_plain_breakpoint && self.has_read_variable && !self.has_warned {
            log::warn!("{ONE_LANE}");
            self.has_warned = true;
        }
        let (wave, _) = self.unread_hit.take_if(|(wave, _)| request.admits(*wave))?;
        Some(Report::Stuck(Some(wave), OTHER_THREAD.into()))
    }
}
