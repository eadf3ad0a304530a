//! One client's conversation: bytes in, bytes out, no I/O.

use std::convert::Infallible;
use std::path::Path;

use gdbstub::common::{Signal, Tid};
use gdbstub::conn::Connection;
use gdbstub::stub::state_machine::GdbStubStateMachine;
use gdbstub::stub::{DisconnectReason, GdbStub, MultiThreadStopReason};

use super::dialect::{self, Talk};
use super::framing::{self, Input, MAX_PACKET, hex_number};
use super::stub::{Origin, Stub, tid_of, wave_of};
use crate::control::{Debugger, Motion, Report};
use crate::model::{Error, Result};
use crate::server::monitor::{self, Monitor};
use crate::source::view::NO_WAVES;
use crate::target::Wake;

#[derive(Debug, PartialEq)]
pub enum Ending {
    /// The client has detached, vanished or broken the protocol.
    Left,
    Killed,
    /// The client has let a fault take its course.
    Faulted,
    Exited(u8),
    /// The GPU or the process has gone.
    Lost(Error),
}

/// Collects what gdbstub says.
struct Replies(Vec<u8>);

impl Connection for Replies {
    type Error = Infallible;

    fn write(&mut self, byte: u8) -> Result<(), Infallible> {
        self.0.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

type Machine<'a> = GdbStubStateMachine<'a, Stub<'a>, Replies>;

/// Where gdbstub collects a packet.
pub struct PacketBuffer(Vec<u8>);

impl Default for PacketBuffer {
    /// gdbstub searches past each checksum for another `#`. Among zeros it would search all of the buffer.
    fn default() -> Self {
        Self(vec![b'#'; MAX_PACKET])
    }
}

pub struct Session<'a> {
    stub: Stub<'a>,
    /// `None` once the conversation is over.
    machine: Option<Machine<'a>>,
    talk: Talk,
    acknowledges: bool,
    /// An interrupt that crossed a stop reply on the wire applies to the next resume.
    interrupt_waits: bool,
    last_packet: Vec<u8>,
    pub output: Vec<u8>,
    pub ending: Option<Ending>,
}

impl<'a> Session<'a> {
    /// `first_packet` tells which client this is. It is not yet answered.
    pub fn new(
        debugger: &'a mut Debugger,
        monitor: &'a mut Monitor,
        buffer: &'a mut PacketBuffer,
        symbol_files: &Path,
        first_packet: &[u8],
        origin: Origin,
    ) -> Result<Self> {
        let dialect = dialect::recognise(first_packet);
        let talk = Talk::new(debugger.connect(dialect.client(), symbol_files)?);
        monitor.face_forward();
        let mut stub = Stub::new(debugger, monitor, dialect, origin)?;
        stub.selected = tid_of(talk.report.wave());
        let gdbstub = GdbStub::builder(Replies(Vec::new())).with_packet_buffer(&mut buffer.0).build();
        let machine = gdbstub.ok().and_then(|gdbstub| gdbstub.run_state_machine(&mut stub).ok());
        let (last_packet, output, ending) = Default::default();
        let mut session = Self {
            stub,
            machine,
            talk,
            acknowledges: true,
            interrupt_waits: false,
            last_packet,
            output,
            ending,
        };
        // Acknowledgements are ours to send, for the packets that gdbstub never sees too.
        session.feed(b"QStartNoAckMode");
        session.feed(format!("Hg{:x}", session.stub.selected).as_bytes());
        Ok(session)
    }

    pub fn is_running(&self) -> bool {
        matches!(self.machine, Some(Machine::Running(_)))
    }

    pub fn wake(&mut self) -> Wake<'_> {
        self.stub.debugger.wake()
    }

    pub fn receive(&mut self, input: Input) {
        match input {
            _ if self.ending.is_some() => {}
            Input::Packet(packet) => {
                self.output.extend(self.acknowledges.then_some(b'+'));
                log::trace!("<- {}", packet.escape_ascii());
                if !self.is_running() {
                    self.packet(&packet);
                }
            }
            Input::Interrupt if self.is_running() => {
                let stop = self.stub.debugger.interrupt();
                self.progress(stop);
            }
            // Only while the client is between the steps of one command.
            Input::Interrupt => self.interrupt_waits = self.talk.unseen.is_some(),
            Input::Resend if self.acknowledges => self.output.extend(&self.last_packet),
            Input::Damaged if self.acknowledges => self.output.push(b'-'),
            Input::Resend | Input::Damaged | Input::Rubbish => {
                self.hang_up("it sent something that is not a packet")
            }
        }
    }

    /// Lets the waves run for a moment.
    pub fn poll(&mut self) {
        let stop = self.stub.debugger.poll();
        self.progress(stop);
    }

    fn packet(&mut self, packet: &[u8]) {
        let text = std::str::from_utf8(packet).unwrap_or_default();
        if let Some(reply) = self.answer(text) {
            return self.send(&reply);
        }
        self.overhear(text);
        let replies = self.feed(packet);
        let refusal = self.stub.refusal.take();
        for reply in framing::bodies(&replies) {
            match (&refusal, text) {
                (Some(error), _) => {
                    self.send(self.stub.dialect.error_reply(&self.talk, text, error).as_bytes())
                }
                _ if text.starts_with("qSupported") => {
                    self.send(&[reply, self.stub.dialect.features().as_bytes()].concat())
                }
                _ => self.send(reply),
            }
        }
        match &self.machine {
            Some(Machine::Running(_)) => self.resume(),
            Some(Machine::Disconnected(over)) if over.get_reason() == DisconnectReason::Kill => {
                // gdbstub answers neither kill packet, and both clients wait.
                self.send(if text == "k" { b"X09" } else { b"OK" });
                self.ending = Some(Ending::Killed);
            }
            Some(Machine::Disconnected(_)) => self.ending = Some(Ending::Left),
            Some(_) => {}
            None => self.hang_up("it sent a malformed packet"),
        }
    }

    /// The packets that gdbstub does not get.
    fn answer(&mut self, packet: &str) -> Option<Vec<u8>> {
        if packet == "QStartNoAckMode" {
            self.acknowledges = false;
            return Some("OK".into());
        }
        if packet == "?" {
            let reply = self.stub.dialect.stop_reply(&mut self.stub, &self.talk);
            self.feed(format!("Hg{:x}", self.stub.selected).as_bytes());
            return Some(reply.into());
        }
        // For our client scripts: the size of an instruction, and its text.
        if let Some(address) = packet.strip_prefix("qwavestub.disassemble:") {
            let wave = self.stub.focus(self.stub.selected).map(|focus| focus.wave);
            let line = monitor::instruction(&mut *self.stub.debugger.gpu, wave, hex_number(address)?);
            return Some(
                line.map_or("E01".into(), |(size, text)| format!("{size:x};{}", hex::encode(text))).into(),
            );
        }
        // gdbstub would build a reply of any size.
        let read = packet.strip_prefix('m').and_then(|read| read.split_once(','));
        if read
            .and_then(|(_, length)| hex_number(length))
            .is_some_and(|length| length > MAX_PACKET as u64 / 2)
        {
            return Some("E01".into());
        }
        self.stub.dialect.answer(&mut self.stub, &mut self.talk, packet)
    }

    /// Notes what gdbstub keeps to itself.
    fn overhear(&mut self, packet: &str) {
        let thread = |id: &str| Tid::new(hex_number(id.rsplit('.').next()?)? as usize);
        if packet.starts_with("qSupported") {
            self.talk.offer = packet.into();
        } else if let Some(id) = packet.strip_prefix("Hg") {
            self.stub.selected = thread(id).unwrap_or(self.stub.threads()[0]);
        } else if let Some(id) = packet.strip_prefix("Hc") {
            self.stub.actions.only = thread(id);
        }
    }

    /// Hands gdbstub a packet, and returns its replies. An error of its own leaves no machine.
    fn feed(&mut self, packet: &[u8]) -> Vec<u8> {
        for byte in framing::frame(packet) {
            self.machine = match self.machine.take() {
                Some(Machine::Idle(idle)) => idle.incoming_data(&mut self.stub, byte).ok(),
                other => other,
            };
        }
        self.take_replies()
    }

    fn take_replies(&mut self) -> Vec<u8> {
        std::mem::take(match &mut self.machine {
            Some(Machine::Idle(machine)) => &mut machine.borrow_conn().0,
            Some(Machine::Running(machine)) => &mut machine.borrow_conn().0,
            Some(Machine::Disconnected(machine)) => &mut machine.borrow_conn().0,
            Some(Machine::CtrlCInterrupt(_)) | None => return Vec::new(),
        })
    }

    fn resume(&mut self) {
        let signal = self.stub.actions.signal.filter(|signal| *signal != Signal::SIGZERO);
        let mut request = self.stub.request();
        self.stub.dialect.interpret(&self.talk, &mut request);
        self.stub.monitor.turn(&mut request);
        let after_fault = matches!(&self.talk.report, Report::Stopped(_, stop) if stop.reason.is_fault());
        if let Some(signal) =
            signal.filter(|_| after_fault && request.motion == Motion::Continue && !request.reverse)
            && self.stub.debugger.edit().is_ok()
        {
            return self.finish(&format!("X{:02x}", signal.0), Ending::Faulted);
        }
        if let Some(dropped) = self.stub.oversight.resumed(&request, self.talk.unseen.is_none()) {
            return self.stop(dropped);
        }
        let interrupted = std::mem::take(&mut self.interrupt_waits) && self.talk.unseen.is_some();
        self.talk.unseen = Some(request.clone());
        self.talk.knows_libraries = true;
        let debugger = &mut *self.stub.debugger;
        let stop = debugger
            .resume(request)
            .and_then(|()| if interrupted { debugger.interrupt() } else { debugger.poll() });
        self.progress(stop);
    }

    fn progress(&mut self, stop: Result<Option<Report>>) {
        match stop {
            Ok(None) => {}
            Ok(Some(Report::Exited(status))) => {
                self.finish(&format!("W{status:02x}"), Ending::Exited(status))
            }
            Ok(Some(report)) => self.stop(report),
            Err(error @ Error::Gone(_)) => {
                self.print(&format!("{error}\n"));
                self.finish("X09", Ending::Lost(error));
            }
            Err(error) => {
                let asked = self.talk.unseen.as_ref().and_then(|request| request.wave);
                let listed = self.stub.threads().into_iter().filter_map(wave_of);
                let wave =
                    asked.into_iter().chain(listed).find(|wave| self.stub.debugger.gpu.wave(*wave).is_some());
                self.stop(Report::Stuck(wave, format!("cannot resume: {error}")));
            }
        }
    }

    fn stop(&mut self, report: Report) {
        let dialect = self.stub.dialect;
        let announcement = dialect.announcement(&mut self.stub, &report);
        self.print(&announcement.map(|line| line + "\n").unwrap_or_default());
        let at_plain_breakpoint = self.stub.debugger.is_unconditional(&report);
        self.stub.oversight.stopped(at_plain_breakpoint);
        self.stub.ended = None;
        self.stub.placeholder_pc = if let Report::AtEnd(pc) = report { pc } else { NO_WAVES };
        self.talk.report = report;
        let reply = dialect.stop_reply(&mut self.stub, &self.talk);
        self.send(reply.as_bytes());
        // gdbstub's stop replies have no room for names and reasons. It gets one only to learn the thread.
        if let Some(Machine::Running(running)) = self.machine.take() {
            let stop =
                MultiThreadStopReason::SignalWithThread { tid: self.stub.selected, signal: Signal::SIGTRAP };
            self.machine = running.report_stop(&mut self.stub, stop).ok();
            self.take_replies();
        }
    }

    fn finish(&mut self, reply: &str, ending: Ending) {
        self.print("");
        self.send(reply.as_bytes());
        (self.machine, self.ending) = (None, Some(ending));
    }

    fn hang_up(&mut self, why: &str) {
        log::warn!("closing the connection to a client: {why}");
        (self.machine, self.ending) = (None, Some(Ending::Left));
    }

    /// To the client's console, after any warnings that wait. Only before a stop reply.
    fn print(&mut self, text: &str) {
        let text = self.stub.notices() + text;
        if !text.is_empty() {
            self.send(format!("O{}", hex::encode(text)).as_bytes());
        }
    }

    fn send(&mut self, body: &[u8]) {
        log::trace!("-> {}", body.escape_ascii());
        self.last_packet = framing::frame(body);
        self.output.extend(&self.last_packet);
    }
}
