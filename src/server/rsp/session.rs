//! One client's conversation: inputs in, bytes out, no I/O.

use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::adapter::Adapter;
use super::agent::Bytecode;
use super::dialect::{self, Dialect, Gdb, Lldb, Plain, lldb};
use super::documents::Transfer;
use super::framing::{self, Input, MAX_PACKET};
use super::packet::{Action, Packet};
use super::stub::{Origin, Stub};
use super::{query, resume, signal};
use crate::control::{Debugger, Motion, Report, Task};
use crate::model::{Error, Exit, Focus, Reason, Result};
use crate::server::monitor::Monitor;
use crate::source::view::{Client, View};
use crate::target::Wake;

/// The name by which `WAVESTUB_LOG` knows the packet log.
const LOG: &str = "wavestub::rsp";

const FEATURES: &str = "vContSupported+;multiprocess+;QStartNoAckMode+;swbreak+;hwbreak+;\
    ConditionalBreakpoints+;qXfer:features:read+;qXfer:threads:read+;qXfer:exec-file:read+;qXfer:libraries:read+";

/// lldb gives a monitor command up after a second without output, and gdb complains after two.
const KEEP_ALIVE: Duration = Duration::from_millis(250);

/// A monitor command that takes long.
struct LongCommand {
    /// It is sent at the end. At a Ctrl-C gdb leaves after any packet, and would take the rest for later replies.
    text: String,
    last_heard: Instant,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    /// The client has detached, vanished or broken the protocol.
    Left,
    /// The client has detached from a program that needs us until it ends.
    Detached,
    Killed,
    /// The client has let a fault take its course.
    Faulted,
    Exited(u8),
    /// The GPU or the process has gone.
    Lost(Error),
}

pub struct Session<'a> {
    stub: Stub<'a>,
    dialect: Box<dyn Dialect>,
    adapter: Adapter,
    transfer: Transfer,
    symbol_files: &'a Path,
    /// The resume whose stop reply the client is waiting for.
    task: Option<Task>,
    /// Or else the monitor command.
    command: Option<LongCommand>,
    acknowledges: bool,
    /// An interrupt that crossed a stop reply on the wire applies to the next resume.
    interrupt_waits: bool,
    last_packet: Vec<u8>,
    pub output: Vec<u8>,
    pub ending: Option<Ending>,
    /// The client may start the program again, so the session goes on when that ends.
    is_extended: bool,
    /// How the program ended, while the session goes on.
    outcome: Option<Ending>,
}

impl<'a> Session<'a> {
    pub fn new(
        debugger: &'a mut Debugger,
        monitor: &'a mut Monitor,
        symbol_files: &'a Path,
        origin: Origin,
    ) -> Result<Self> {
        Ok(Self {
            stub: Stub::new(debugger, monitor, origin)?,
            dialect: Box::new(Plain),
            adapter: Adapter::default(),
            transfer: Transfer::default(),
            symbol_files,
            task: None,
            command: None,
            acknowledges: true,
            interrupt_waits: false,
            last_packet: Vec::new(),
            output: Vec::new(),
            ending: None,
            is_extended: false,
            outcome: None,
        })
    }

    /// When `poll` is worth calling. `None` while the client has the target stopped.
    pub fn wake(&mut self) -> Option<Wake<'_>> {
        if self.command.is_some() {
            return Some(Wake::Now);
        }
        Some(self.task.as_ref()?.wake(self.stub.debugger))
    }

    /// The ending of a session whose connection has closed.
    pub fn hung_up(&mut self) -> Ending {
        self.outcome.take().unwrap_or(Ending::Left)
    }

    pub fn receive(&mut self, input: Input) {
        match input {
            _ if self.ending.is_some() => {}
            Input::Packet(bytes) => {
                self.output.extend(self.acknowledges.then_some(b'+'));
                log::trace!(target: LOG, "<- {}", bytes.escape_ascii());
                // A client that sends a packet has given up waiting for its command.
                self.command = None;
                if self.task.is_none() {
                    self.packet(&bytes);
                }
            }
            Input::Interrupt => self.interrupt(),
            // gdb asks so when it has waited long, even if nothing is acknowledged.
            Input::Resend if self.command.is_some() => {}
            Input::Resend if self.acknowledges => self.output.extend(&self.last_packet),
            Input::Damaged if self.acknowledges => self.output.push(b'-'),
            Input::Resend | Input::Damaged | Input::Rubbish => {
                log::warn!("closing the connection to a client: it sent something that is not a packet");
                self.ending = Some(Ending::Left);
            }
        }
    }

    /// Lets the waves run for a moment, or the monitor command.
    pub fn poll(&mut self) {
        if let Some(command) = self.command.take() {
            return self.proceed(command);
        }
        if let Some(outcome) = self.task.as_mut().and_then(|task| task.poll(self.stub.debugger).transpose()) {
            self.task = None;
            self.conclude(outcome);
        }
    }

    fn proceed(&mut self, mut command: LongCommand) {
        let text = self.stub.monitor.proceed(self.stub.debugger);
        command.text += &text.unwrap_or_else(|error| format!("error: {error}\n"));
        if !self.stub.monitor.is_busy() {
            return self.end_command(&command.text);
        }
        if command.last_heard.elapsed() > KEEP_ALIVE {
            match self.stub.debugger.client() {
                Client::Lldb => self.send(b"O"),
                // Any byte will do, and gdb passes over this one.
                _ => self.output.push(b'+'),
            }
            command.last_heard = Instant::now();
        }
        self.command = Some(command);
    }

    fn end_command(&mut self, text: &str) {
        self.print(text);
        self.send(b"OK");
    }

    /// A Ctrl-C on the terminal that we share with the client. gdb passes none on during a monitor command, and
    /// reads only one more packet, so the text goes as the reply itself.
    pub fn hear_ctrl_c(&mut self) {
        if let Some(command) = self.command.take() {
            let text = command.text + &self.stub.monitor.interrupt();
            self.send(hex::encode(text).as_bytes());
        }
    }

    fn interrupt(&mut self) {
        if let Some(command) = self.command.take() {
            let text = command.text + &self.stub.monitor.interrupt();
            return self.end_command(&text);
        }
        match self.task.take().map(|task| task.interrupt(self.stub.debugger)) {
            Some(outcome) => self.conclude(outcome),
            None => self.interrupt_waits = self.stub.client.command_in_progress.is_some(),
        }
    }

    fn packet(&mut self, bytes: &[u8]) {
        let packet = Some(bytes).filter(|bytes| bytes.len() <= MAX_PACKET - 4).and_then(Packet::parse);
        let answer = match &packet {
            None => Err(Error::Refused(
                "the packet is malformed, too long, or asks for what was not offered".into(),
            )),
            Some(Packet::StopReason | Packet::Resume(_) | Packet::ResumeSelected { .. })
                if self.outcome.is_some() =>
            {
                Ok("W00".into())
            }
            Some(Packet::Resume(actions)) => return self.resume(actions, false),
            Some(Packet::ResumeSelected { action, reverse }) => {
                return self
                    .resume(&resume::spell_out(action.clone(), *reverse, &self.stub.selection), *reverse);
            }
            Some(packet) => {
                let answer = self.answer(packet, bytes);
                if *packet == Packet::Monitor && answer.is_ok() && self.stub.monitor.is_busy() {
                    return self.command =
                        Some(LongCommand { text: String::new(), last_heard: Instant::now() });
                }
                self.dialect.amend(&mut self.stub, packet, answer)
            }
        };
        let reply = answer.unwrap_or_else(|error| {
            log::debug!(target: LOG, "{error}");
            dialect::error_reply(&self.stub, packet.as_ref(), &error).into()
        });
        self.send(&reply);
    }

    fn answer(&mut self, packet: &Packet, bytes: &[u8]) -> Result<Vec<u8>> {
        let stub = &mut self.stub;
        match *packet {
            Packet::StartNoAck => self.acknowledges = false,
            Packet::EnableErrorStrings => stub.client.wants_error_text = true,
            Packet::SelectGeneral(thread) => {
                stub.selection.general = thread.unwrap_or(stub.selection.general)
            }
            Packet::SelectResumed(thread) => stub.selection.resumed = thread,
            Packet::IsAlive(Some(thread))
                if stub.resident(thread).is_none() && !stub.threads().contains(&thread) =>
            {
                return Err(Error::Refused("the thread has ended".into()));
            }
            Packet::IsAlive(_) => {}
            Packet::Detach if stub.debugger.sustains_program() => self.ending = Some(Ending::Detached),
            Packet::Extend if stub.debugger.relaunch.is_some() => self.is_extended = true,
            Packet::Detach => self.ending = Some(Ending::Left),
            Packet::Kill { reports_exit } => {
                self.end_program(Ending::Killed);
                return Ok(if reports_exit { "X09" } else { "OK" }.into());
            }
            Packet::InsertBreakpoint { address, .. } if View::is_in_stack(address) => {}
            Packet::InsertBreakpoint { address, ref conditions } => {
                stub.focus(stub.selection.general);
                let conditions = conditions.iter().map(|code| Rc::new(Bytecode(code.clone())) as _);
                stub.debugger.insert_breakpoint(address, conditions.collect())?;
            }
            Packet::RemoveBreakpoint(address) => stub.debugger.remove_breakpoint(address),
            _ => return self.answer_with_data(packet, bytes),
        }
        Ok("OK".into())
    }

    fn answer_with_data(&mut self, packet: &Packet, bytes: &[u8]) -> Result<Vec<u8>> {
        let stub = &mut self.stub;
        let text = match *packet {
            Packet::Supported(features) => {
                stub.client.features = features;
                let reverse = if stub.debugger.can_reverse() { ";ReverseContinue+;ReverseStep+" } else { "" };
                // A gdb that rejects our description would take this list for a Linux process's.
                let svr4 = if features.is_gdb { "" } else { ";qXfer:libraries-svr4:read+" };
                if features.is_gdb {
                    self.recognise(Client::Gdb, Gdb::default())?;
                }
                format!("PacketSize={MAX_PACKET:x};{FEATURES}{reverse}{svr4}")
            }
            Packet::HostInfo => {
                self.recognise(Client::Lldb, Lldb::default())?;
                lldb::machine(&self.stub) + "watchpoint_exceptions_received:after;"
            }
            Packet::ProcessInfo => lldb::machine(stub) + "pid:1;",
            Packet::Offsets if let Some(host) = &stub.debugger.host => {
                format!("TextSeg={:x}", host.executable.range.start)
            }
            // A client that quits then kills the program, as it does one that it started itself.
            Packet::Attached if stub.debugger.sustains_program() => "0".into(),
            Packet::ListActions => "vCont;c;C;s;S;r".into(),
            Packet::Run { has_arguments } if self.is_extended => {
                // gdb drops the text of this error.
                self.restart(has_arguments).inspect_err(|error| log::warn!("cannot run: {error}"))?
            }
            Packet::StopReason => self.dialect.stop_reply(stub),
            Packet::CurrentThread => format!("QC{}", stub.spell(stub.selection.general)),
            Packet::FirstThreads => {
                format!("m{}", Vec::from_iter(stub.threads().into_iter().map(|id| stub.spell(id))).join(","))
            }
            Packet::MoreThreads => "l".into(),
            Packet::ThreadsInfo => return Ok(lldb::threads_info(stub)),
            Packet::ThreadStopInfo(thread) => lldb::thread_stop_info(stub, thread),
            Packet::ThreadExtendedInfo(thread) => if thread.is_some() { "{}]" } else { "OK" }.into(),
            Packet::MemoryRegion(address) => lldb::memory_region(stub, address),
            Packet::Transfer { document, offset, length } => {
                return self.transfer.read(stub, document, offset, length);
            }
            Packet::Query(ref text) => query::answer(stub, text),
            Packet::OutdatedScript => {
                if !std::mem::replace(&mut stub.client.has_outdated_script, true) {
                    log::warn!("{}", query::OUTDATED_SCRIPT);
                }
                return Err(Error::Refused(query::OUTDATED_SCRIPT.into()));
            }
            // gdbstub would build a reply of any size.
            Packet::ReadMemory { length, .. } if length > MAX_PACKET as u64 / 2 => {
                return Err(Error::Refused("the reply would not fit a packet".into()));
            }
            _ => {
                let (reply, console) = self.adapter.ask(stub, bytes)?;
                if !console.is_empty() {
                    self.print(&console);
                }
                return Ok(reply);
            }
        };
        Ok(text.into())
    }

    /// The client has shown which debugger it is.
    fn recognise(&mut self, client: Client, dialect: impl Dialect + 'static) -> Result<()> {
        self.dialect = Box::new(dialect);
        let prepared = self.stub.debugger.prepare(client, self.symbol_files);
        prepared.inspect_err(|error| self.ending = Some(Ending::Lost(error.clone())))
    }

    fn resume(&mut self, actions: &[Action], reverse: bool) {
        let stub = &mut self.stub;
        if let Some((Focus { wave, .. }, made)) = stub.debugger.with_view(View::make_call) {
            return self.stop(match made {
                Ok(()) => Report::Stopped(wave, Reason::Breakpoint.into()),
                Err(error) => {
                    Report::Stuck(Some(wave), format!("the call has changed nothing, because {error}"))
                }
            });
        }
        let mut request = resume::request(actions, reverse, stub.selection.general);
        let skipped = self.dialect.interpret(stub, &mut request);
        stub.monitor.turn(&mut request);
        // A step after a fault tries the instruction again, so that a slip of the hand ends nothing.
        if let Some(Action { signal, .. }) = actions.iter().find(|action| action.signal != 0)
            && let Report::Stopped(wave, stop) = &stub.report
            && stop.reason.is_fault()
            && (&request.motion, request.reverse) == (&Motion::Continue, false)
            && stub.debugger.can_execute()
            && !stub.debugger.pass_fault(*wave)
        {
            return self.finish(&format!("X{signal:02x}"), Ending::Faulted);
        }
        let due = stub.debugger.due_offers(&request);
        if !due.is_empty()
            && std::mem::take(&mut self.interrupt_waits)
            && stub.client.command_in_progress.is_some()
        {
            return self.stop(Report::Interrupted(due.first().copied()));
        }
        if let Some(report) = skipped.or_else(|| self.dialect.offer_again(stub, &mut request, &due)) {
            stub.client.command_in_progress.get_or_insert(request);
            return self.stop(report);
        }
        let continues_command = stub.client.command_in_progress.replace(request.clone()).is_some();
        match Task::start(stub.debugger, request) {
            Ok(task) => self.task = Some(task),
            Err(error) => return self.conclude(Err(error)),
        }
        if std::mem::take(&mut self.interrupt_waits) && continues_command {
            self.interrupt()
        } else {
            self.poll()
        }
    }

    /// Answers the resume packet.
    fn conclude(&mut self, outcome: Result<Report>) {
        match outcome {
            Ok(Report::Exited(exit)) => self.finish(&signal::exit_reply(exit), Ending::Exited(exit.status())),
            Ok(report) => self.stop(report),
            Err(error @ Error::Gone(_)) => {
                self.print(&format!("{error}\n"));
                self.finish("X09", Ending::Lost(error));
            }
            Err(error) => {
                let stub = &mut self.stub;
                let asked = stub.client.command_in_progress.as_ref().and_then(|request| request.wave);
                let mut waves = asked.into_iter().chain(stub.debugger.listed().to_vec());
                let wave = waves.find(|wave| stub.debugger.gpu().wave(*wave).is_some());
                self.stop(Report::Stuck(wave, format!("cannot resume: {error}")));
            }
        }
    }

    fn stop(&mut self, report: Report) {
        (self.stub.report, self.stub.ended, self.stub.client.unoffered_lanes) = (report, None, 0);
        let announcement = self.dialect.stopped(&mut self.stub);
        self.print(&announcement.map(|line| line + "\n").unwrap_or_default());
        let reply = self.dialect.stop_reply(&mut self.stub);
        self.send(reply.as_bytes());
    }

    fn finish(&mut self, reply: &str, ending: Ending) {
        self.print("");
        self.send(reply.as_bytes());
        self.end_program(ending);
    }

    fn end_program(&mut self, ending: Ending) {
        if !self.is_extended || matches!(ending, Ending::Lost(_)) {
            return self.ending = Some(ending);
        }
        // A signal or the client's exit may end the server before it hears of the outcome.
        self.stub.debugger.failed_check |= matches!(ending, Ending::Faulted | Ending::Exited(1..));
        (self.stub.report, self.outcome) = (Report::Exited(Exit::Code(0)), Some(ending));
    }

    /// Returns the new launch's first stop reply.
    fn restart(&mut self, has_arguments: bool) -> Result<String> {
        if has_arguments {
            return Err(Error::Refused(
                "a kernel's arguments come from --arg: clear these with `set args`".into(),
            ));
        }
        let stub = &mut self.stub;
        stub.monitor.release(stub.debugger);
        stub.report = stub.debugger.restart()?;
        (stub.watches, stub.ended, stub.selection.resumed, self.outcome) = Default::default();
        stub.end_command();
        Ok(self.dialect.stop_reply(stub))
    }

    /// To the client's console, after any warnings that wait. Only before a stop reply or a monitor command's.
    fn print(&mut self, text: &str) {
        let text = self.stub.notices() + text;
        if !text.is_empty() {
            self.send(format!("O{}", hex::encode(text)).as_bytes());
        }
    }

    fn send(&mut self, body: &[u8]) {
        log::trace!(target: LOG, "-> {}", body.escape_ascii());
        self.last_packet = framing::frame(body);
        self.output.extend(&self.last_packet);
    }
}

impl Drop for Session<'_> {
    /// The client may vanish, or a signal may come, while the waves run. In a panic the back end may be gone, and
    /// its own `drop` cleans up.
    fn drop(&mut self) {
        let task = self.task.take().filter(|_| !std::thread::panicking());
        if let Some(Err(error)) = task.map(|task| task.interrupt(self.stub.debugger)) {
            log::warn!("cannot halt the waves: {error}");
        }
    }
}
