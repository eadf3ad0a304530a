//! All that differs between gdb and lldb on the wire.

mod gdb;
mod lldb;

use gdbstub::common::{Signal, Tid};

use super::stub::{Stub, tid_of};
use crate::control::{Report, Request};
use crate::model::{Error, Reason, Stop};
use crate::server::monitor;
use crate::source::view::Client;

/// lldb opens by turning acknowledgements off; gdb opens with `qSupported`.
pub fn recognise(first_packet: &[u8]) -> &'static dyn Dialect {
    if first_packet == b"QStartNoAckMode" { &lldb::Lldb } else { &gdb::Gdb }
}

pub trait Dialect {
    fn client(&self) -> Client;

    /// Its file in `target-xml/`.
    fn description(&self) -> &'static str;

    /// Added to gdbstub's reply to `qSupported`.
    fn features(&self) -> &'static str;

    fn lists_libraries_as_svr4(&self) -> bool;

    fn names_every_thread(&self) -> bool;

    /// Whether it takes `xx` to mean that a register is unavailable.
    fn knows_unavailable(&self) -> bool;

    /// The reply to a packet that gdbstub does not know, or would answer in a way that this client cannot use.
    fn answer(&self, stub: &mut Stub, talk: &mut Talk, packet: &str) -> Option<Vec<u8>>;

    fn error_reply(&self, talk: &Talk, packet: &str, error: &Error) -> String;

    /// The stop reply for `talk.report`, which is not an exit. Sets `stub.selected` and `stub.ended`.
    fn stop_reply(&self, stub: &mut Stub, talk: &Talk) -> String;

    /// What to print on the client's console before that reply.
    fn announcement(&self, stub: &mut Stub, report: &Report) -> Option<String>;

    /// Fills in what the client means and its packets do not say.
    fn interpret(&self, talk: &Talk, request: &mut Request);

    /// Whether the client would take these bytes for x86 code and act on them.
    fn is_misled_by(&self, _stub: &mut Stub, _tid: Tid, _address: u64, _bytes: &[u8]) -> bool {
        false
    }
}

/// What has been said so far on a connection.
pub struct Talk {
    /// The client's `qSupported`.
    pub offer: String,
    pub report: Report,
    /// Whether the client has been told of the symbol files.
    pub knows_libraries: bool,
    /// The last request, until the client shows the user a stop.
    pub unseen: Option<Request>,
    /// Our gdb script has said that the command under way steps by line.
    pub steps_by_line: bool,
    pub wants_error_text: bool,
    pub has_probed_registers: bool,
    /// The thread list that is being transferred.
    pub threads_xml: String,
}

impl Talk {
    pub fn new(report: Report) -> Self {
        Self {
            offer: String::new(),
            report,
            knows_libraries: false,
            unseen: None,
            steps_by_line: false,
            wants_error_text: false,
            has_probed_registers: false,
            threads_xml: String::new(),
        }
    }

    fn thread_id(&self, tid: Tid) -> String {
        if self.offer.contains("multiprocess+") { format!("p1.{tid:x}") } else { format!("{tid:x}") }
    }

    /// `T`, the signal, the thread and its expedited registers.
    fn reply_head(&self, stub: &mut Stub, tid: Tid, signal: Signal) -> String {
        let registers =
            stub.expedite(tid).into_iter().map(|(number, value)| format!("{number:02x}:{value};"));
        format!("T{:02x}thread:{};{}", signal.0, self.thread_id(tid), String::from_iter(registers))
    }
}

fn signal_of(reason: Reason) -> Signal {
    match reason {
        Reason::MemoryViolation => Signal::SIGSEGV,
        Reason::IllegalInstruction => Signal::SIGILL,
        Reason::FloatException => Signal::SIGFPE,
        Reason::Assert => Signal::SIGABRT,
        Reason::Step
        | Reason::Breakpoint
        | Reason::Watch
        | Reason::DebugTrap
        | Reason::Deadlock
        | Reason::Check => Signal::SIGTRAP,
    }
}

/// The thread's name and the stop, as one line.
fn describe(stub: &mut Stub, wave: crate::model::WaveId, stop: &Stop) -> String {
    let mut line = format!("{}: {stop}", stub.title(tid_of(Some(wave))).0);
    // The client shows the PC, which is past the access and may be on the next source line.
    if let (Reason::Watch, Some(address)) = (stop.reason, stop.instruction)
        && let Some((_, text)) = monitor::instruction(&mut *stub.debugger.gpu, Some(wave), address)
    {
        let source = stub.debugger.view.line_at(address);
        line += &format!(" with `{text}` at {}", source.map_or(format!("{address:#x}"), ToString::to_string));
    }
    line
}
