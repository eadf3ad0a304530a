//! The protocol as gdb's manual gives it, with no guess about what the client means.

use crate::control::{Report, Request};
use crate::model::{Address, Error, Reason, Result, Stop, WatchKind, WaveId};
use crate::server::monitor;
use crate::server::rsp::packet::Packet;
use crate::server::rsp::signal::{self, SIGINT, SIGTRAP, Signal};
use crate::server::rsp::stub::Stub;
use crate::server::rsp::thread::ThreadId;
use crate::target::HostStop;

/// The defaults are the plain protocol.
pub trait Dialect {
    /// Sees each answer on its way out, and may replace it.
    fn amend(&mut self, _: &mut Stub, _: &Packet, answer: Result<Vec<u8>>) -> Result<Vec<u8>> {
        answer
    }

    /// Fills in what the client means and its packets do not say. A report is sent in place of resuming.
    fn interpret(&mut self, _: &mut Stub, _: &mut Request) -> Option<Report> {
        None
    }

    /// `request` would move the waves in `due`, whose hits another lane is due a turn at. A report is sent in
    /// place of resuming.
    fn offer_again(&mut self, _: &mut Stub, _: &mut Request, _due: &[WaveId]) -> Option<Report> {
        None
    }

    /// Called once for each new `stub.report`. Returns what to print on the client's console.
    fn stopped(&mut self, stub: &mut Stub) -> Option<String> {
        // Only a debugger makes several resumes of one command.
        stub.monitor.face_forward();
        stub.debugger.close_offers();
        announcement(stub)
    }

    /// The stop reply for `stub.report`, which is not an exit. Selects the thread that it names.
    fn stop_reply(&mut self, stub: &mut Stub) -> String {
        let (thread, signal, reason) = stop(stub);
        stub.selection.general = thread;
        reply_head(stub, thread, signal) + &reason
    }
}

pub struct Plain;

impl Dialect for Plain {}

/// The thread, the signal and the stop reason.
fn stop(stub: &mut Stub) -> (ThreadId, Option<Signal>, String) {
    let swbreak = if stub.client.features.swbreak { "swbreak:;" } else { "" };
    let thread = stub.subject();
    let trap = |reason: &str| (thread, Some(SIGTRAP), reason.to_owned());
    let watch = |access| match stub.watches.hit_by(access).map(|(address, watch)| (address, watch.kind)) {
        Some((address, WatchKind::Write)) => trap(&format!("watch:{address:x};")),
        Some((address, WatchKind::Read)) => trap(&format!("rwatch:{address:x};")),
        Some((address, WatchKind::Access)) => trap(&format!("awatch:{address:x};")),
        None => trap(""),
    };
    match &stub.report {
        Report::Stopped(_, stop) => match stop.reason {
            Reason::Breakpoint => trap(swbreak),
            Reason::Watch => watch(stop.address),
            reason => (thread, Some(signal::of(reason)), String::new()),
        },
        Report::Host(_, stop) => match *stop {
            HostStop::Step => trap(""),
            HostStop::Breakpoint => trap(swbreak),
            HostStop::Watch(address) => watch(Some(Address::global(address))),
            HostStop::Signal(number) => (thread, Signal::try_from(number).ok(), String::new()),
            HostStop::ModulesChanged => trap("library:;"),
        },
        Report::AtEnd(_) => trap(swbreak),
        Report::Halted(_) => trap(""),
        Report::Interrupted(_) => (thread, Some(SIGINT), String::new()),
        Report::CodeChanged(_) => trap("library:;"),
        Report::HistoryStart(_) => trap("replaylog:begin;"),
        // Only a finished step makes a client go on with the `continue` that this step was part of.
        &Report::WaveEnded { wave, passing_breakpoint: true } => {
            stub.ended = Some(wave);
            (ThreadId::Wave(wave), Some(SIGTRAP), String::new())
        }
        Report::WaveEnded { .. } => (stub.threads()[0], None, String::new()),
        Report::Stuck(..) | Report::Exited(_) => (thread, None, String::new()),
    }
}

/// What a stop reply has no room for.
pub fn announcement(stub: &mut Stub) -> Option<String> {
    match stub.report.clone() {
        Report::Stopped(wave, stop) if stop.reason > Reason::Breakpoint => Some(describe(stub, wave, &stop)),
        Report::Stuck(_, why) => Some(why),
        Report::WaveEnded { passing_breakpoint: false, .. } => Some("The wave has ended.".into()),
        _ => None,
    }
}

/// The thread's name and the stop, as one line.
fn describe(stub: &mut Stub, wave: WaveId, stop: &Stop) -> String {
    let mut line = format!("{}: {stop}", stub.title(ThreadId::Wave(wave)).0);
    // The client shows the PC, which is past the access and may be on the next source line.
    if let (Reason::Watch, Some(address)) = (stop.reason, stop.instruction)
        && let Some((_, text)) =
            stub.debugger.with_view(|view, gpu| monitor::instruction(view, gpu, Some(wave), address))
    {
        let source = stub.debugger.view.line_at(address);
        line += &format!(" with `{text}` at {}", source.map_or(format!("{address:#x}"), ToString::to_string));
    }
    line.extend(stop.fix.iter().map(|fix| format!(". Fix: {fix}")));
    line
}

/// `T`, the signal, the thread and its expedited registers.
pub fn reply_head(stub: &mut Stub, thread: ThreadId, signal: Option<Signal>) -> String {
    let registers = expedited(stub, thread).map(|(number, value)| format!("{number:02x}:{value};"));
    let registers = String::from_iter(registers);
    format!("T{:02x}thread:{};{registers}", signal.map_or(0, signal::number), stub.spell(thread))
}

/// The numbers and hex values of the registers that show where a thread is. Sending them saves packets at a stop.
pub fn expedited(stub: &mut Stub, thread: ThreadId) -> impl Iterator<Item = (usize, String)> + use<> {
    let values = stub.first_registers(thread).unwrap_or_default().into_iter().enumerate();
    values.filter_map(|(number, value)| Some((number, hex::encode(value?.to_le_bytes()))))
}

/// `packet` is `None` if it was malformed.
pub fn error_reply(stub: &Stub, packet: Option<&Packet>, error: &Error) -> String {
    use Packet::{Attached, InsertBreakpoint, InsertWatchpoint, Offsets, WriteRegister};
    match packet {
        _ if stub.client.wants_error_text => format!("E01;{}", hex::encode(error.to_string())),
        // Where it expects data, gdb 13 takes text after `E` for that.
        Some(WriteRegister | InsertBreakpoint { .. } | InsertWatchpoint | Attached | Offsets) => {
            format!("E.{}", error.to_string().replace(['#', '$', '*', '}'], " "))
        }
        _ => "E01".into(),
    }
}
