//! A debugger takes a wave for one thread of a CPU, and so passes over some stops without a word. What it asks
//! for before it resumes gives that away.

use std::ops::Range;

use crate::control::{Report, Request};
use crate::model::{Reason, WaveId};
use crate::server::rsp::packet::Packet;
use crate::server::rsp::position::Position;
use crate::server::rsp::registers::Register;
use crate::server::rsp::stub::Stub;
use crate::source::view::{View, WINDOWS};

const OTHER_THREAD: &str = "gdb ties `watch` to the thread that set it, so it shows no values here and tries no \
    condition; `watch -l` does both for every wave";

/// Tells run control if the packet reads something that differs between lanes, and returns whether it does.
pub fn note_lane_read(stub: &mut Stub, packet: &Packet) -> bool {
    let selected = stub.selection.general.wave();
    let wave = match *packet {
        Packet::ReadMemory { address, .. } => View::lane_owner(address, selected),
        Packet::ReadRegister(number) => {
            let register = Register::numbered(number as usize);
            selected
                .filter(|_| matches!(register, Some(Register::Lane | Register::Position(Position::WorkItem))))
        }
        _ => None,
    };
    wave.inspect(|wave| stub.debugger.note_lane_read(*wave)).is_some()
}

/// Notices that gdb has dropped a watchpoint's hit.
#[derive(Default)]
pub struct SkippedWatch {
    /// The last hit and the client's addresses for it, until the client reads them.
    unread_hit: Option<(WaveId, Range<u64>)>,
}

impl SkippedWatch {
    pub fn stopped(&mut self, stub: &mut Stub) {
        if let Report::Stopped(wave, stop) = &stub.report
            && let (Reason::Watch, Some((address, watch))) = (stop.reason, stub.watches.hit_by(stop.address))
        {
            self.unread_hit = Some((*wave, address..address.saturating_add(watch.bytes)));
        }
    }

    pub fn read(&mut self, address: u64, bytes: u64) {
        let end = address.saturating_add(bytes);
        self.unread_hit.take_if(|(_, watched)| address < watched.end && watched.start < end);
    }

    /// The client resumes. Returns a stop to show instead, if it has dropped one that the user asked for.
    pub fn resumed(&mut self, request: &Request, user_saw_stop: bool) -> Option<Report> {
        self.unread_hit.take_if(|_| user_saw_stop);
        let (wave, _) = self.unread_hit.take_if(|(wave, _)| request.admits(*wave))?;
        Some(Report::Stuck(Some(wave), OTHER_THREAD.into()))
    }
}

/// Tells the stops that lldb shows from those that it passes. It fetches every thread's state for both, before it
/// tries conditions and ignore counts.
#[derive(Default)]
pub struct ShownStops {
    /// lldb has fetched the threads at a hit, and nothing has yet said that the user sees it.
    is_undecided: bool,
    /// Our script's stop hook is in place, so a stop that it does not report was passed.
    has_hook: bool,
    /// lldb's command line printed the last stop that the user saw, so it will print the next.
    prints_stops: bool,
    has_read_lane: bool,
    /// The first thing that lldb did at this stop was to evaluate an expression.
    has_tried_condition: bool,
}

impl ShownStops {
    pub fn packet(&mut self, stub: &mut Stub, packet: &Packet) {
        self.has_read_lane |= note_lane_read(stub, packet);
        match *packet {
            Packet::ThreadsInfo => match &stub.report {
                Report::Stopped(wave, stop)
                    if stop.reason == Reason::Watch || stub.debugger.has_offer(*wave) =>
                {
                    self.is_undecided = stub.client.command_in_progress.is_some()
                }
                _ => stub.end_command(),
            },
            // lldb asks this as it prints a thread's line.
            Packet::ThreadExtendedInfo(Some(thread)) => {
                self.prints_stops = true;
                stub.end_command();
                if let Some(wave) = thread.wave().filter(|_| !stub.client.script_saw_stop) {
                    stub.debugger.close_offer(wave);
                }
            }
            // Each evaluation looks for room for its result, far above any mapping.
            Packet::MemoryRegion(address) if address >= WINDOWS.end => {
                self.has_tried_condition |= !self.has_read_lane
            }
            _ => {}
        }
    }

    /// lldb resumes. Returns whether it has passed a hit.
    pub fn resumed(&mut self, stub: &mut Stub) -> bool {
        self.has_hook |= std::mem::take(&mut stub.client.script_saw_stop);
        let unreported = stub.client.command_in_progress.as_ref().filter(|_| self.is_undecided);
        // An ignore count leaves no trace, and must not turn a reverse run round.
        let passed = unreported
            .map(|last| self.has_hook || self.has_tried_condition || (self.prints_stops && last.reverse));
        if passed == Some(false) {
            self.prints_stops = false;
            stub.end_command();
            stub.debugger.close_offers();
        }
        (self.is_undecided, self.has_read_lane, self.has_tried_condition) = (false, false, false);
        passed == Some(true)
    }
}
