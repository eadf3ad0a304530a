//! lldb, and the extensions of its `lldbgdbremote.md`, which any client may use.

use serde::Serialize;
use serde_json::{Map, Value};

use super::plain::{Dialect, announcement, expedited, reply_head};
use super::skipped_stops::ShownStops;
use crate::control::{Motion, Report, Request};
use crate::model::{Address, Error, Reason, RegionKind, Result, Stop, WaveId};
use crate::server::rsp::framing::escape;
use crate::server::rsp::packet::Packet;
use crate::server::rsp::signal::{self, SIGSTOP, Signal};
use crate::server::rsp::stub::{StepUnit, Stub};
use crate::server::rsp::thread::ThreadId;
use crate::source::view::{KERNEL_END, WINDOWS};
use crate::target::{HostMapping, HostStop, Run};

/// lldb reads memory in aligned lines of this size.
const CACHE_LINE: u64 = 512;
/// The most regions whose start a stop reply carries.
const MOST_EXPEDITED: usize = 1024;

#[derive(Default)]
pub struct Lldb {
    shown_stops: ShownStops,
    knows_libraries: bool,
    has_probed_registers: bool,
    /// Where the last read ended, if it was cut short.
    short_read_end: Option<u64>,
}

impl Dialect for Lldb {
    fn amend(&mut self, stub: &mut Stub, packet: &Packet, answer: Result<Vec<u8>>) -> Result<Vec<u8>> {
        self.shown_stops.packet(stub, packet);
        let short_read_end = self.short_read_end.take();
        match (packet, answer) {
            // An error here would make lldb write all registers at once from then on. It drops the value.
            (Packet::ReadRegister(0), _) if !std::mem::replace(&mut self.has_probed_registers, true) => {
                Ok("xx".repeat(8).into())
            }
            // It would show 0xcc for each byte.
            (Packet::ReadRegister(_), Ok(value)) if value.starts_with(b"xx") => {
                Err(Error::Refused("unavailable".into()))
            }
            // The description's order is not the order of `g`.
            (Packet::ReadRegisters, _) => Ok(Vec::new()),
            // An error for the rest of a cache line would void the part that lldb has.
            (&Packet::ReadMemory { address, .. }, Err(_)) if short_read_end == Some(address) => {
                Ok("xx".into())
            }
            (&Packet::ReadMemory { address, length }, Ok(digits)) => {
                let read = digits.len() as u64 / 2;
                self.short_read_end = (read < length).then(|| address.wrapping_add(read));
                Ok(digits)
            }
            (_, answer) => answer,
        }
    }

    fn interpret(&mut self, stub: &mut Stub, request: &mut Request) -> Option<Report> {
        self.knows_libraries = true;
        let has_passed_hit = self.shown_stops.resumed(stub);
        // To continue all the threads that it knows, lldb may name each. The unlisted waves go with them.
        if let (Motion::Continue, Run::Only(named)) = (&request.motion, &request.resumed)
            && stub.debugger.listed().iter().all(|wave| named.binary_search(wave).is_ok())
            && stub.host_threads().filter_map(ThreadId::host).all(|thread| request.host.admits(thread))
        {
            (request.resumed, request.host.only) = (Run::All, None);
        }
        // lldb has no packet for a source-level step. But only then, or for a counted `stepi`, does it step one
        // wave twice without showing a stop in between.
        let goes_on = |last: &Request| last.motion != Motion::Continue && last.wave == request.wave;
        if request.motion == Motion::Step
            && request.also_step.is_empty()
            && !has_passed_hit
            && stub.client.step_unit != Some(StepUnit::Instruction)
            && stub.client.command_in_progress.as_ref().is_some_and(goes_on)
        {
            request.motion = Motion::StepLane(0..0);
        }
        None
    }

    /// lldb steps off a breakpoint until the PC changes. So that step gets a made-up PC, and the next resume the hit.
    fn offer_again(&mut self, stub: &mut Stub, request: &mut Request, due: &[WaveId]) -> Option<Report> {
        if due.is_empty() || stub.client.step_unit == Some(StepUnit::Instruction) {
            return None;
        }
        let displaced = &mut stub.client.displaced;
        let stepped = request.wave.filter(|_| request.motion != Motion::Continue);
        let (leaving, mut moving): (Vec<_>, Vec<_>) = (request.also_step.iter().copied().chain(stepped))
            .partition(|wave| due.contains(wave) && !displaced.contains(wave));
        let Some(&last) = leaving.last() else {
            displaced.retain(|wave| !due.contains(wave));
            return Vec::from_iter(due.iter().map(|wave| stub.debugger.offer_next_lane(*wave)))
                .into_iter()
                .next();
        };
        displaced.extend(leaving);
        let Some(wave) = moving.pop() else { return Some(Report::Stopped(last, Reason::Step.into())) };
        request.resumed = Run::Only(moving.iter().copied().chain([wave]).collect());
        (request.wave, request.also_step) = (Some(wave), moving);
        None
    }

    /// The other stops carry their text as a description.
    fn stopped(&mut self, stub: &mut Stub) -> Option<String> {
        if matches!(&stub.report, Report::Stopped(_, stop) if stop.reason == Reason::Breakpoint)
            && let Err(error) = stub.debugger.offer_unreported_hits()
        {
            log::warn!("{error}");
        }
        let is_watch = matches!(&stub.report, Report::Stopped(_, stop) if stop.reason == Reason::Watch);
        if is_watch { announcement(stub) } else { None }
    }

    fn stop_reply(&mut self, stub: &mut Stub) -> String {
        // lldb ignores a stop of any thread but the one that it stepped.
        if let Report::WaveEnded { wave, .. } = stub.report {
            stub.ended = Some(wave);
        }
        let (subject, threads) = (subject(stub), stub.threads());
        stub.selection.general = subject;
        let ids = Vec::from_iter(threads.iter().map(|thread| format!("{:x}", thread.number()))).join(",");
        let pcs = threads.iter().map(|thread| format!("{:x}", stub.pc(*thread).unwrap_or(u64::MAX)));
        let pcs = Vec::from_iter(pcs).join(",");
        let stops = threads.iter().map(|thread| stop_info(stub, *thread));
        let stops =
            Vec::from_iter(stops.filter(|info| info.reason.is_some() || info.tid == subject.number()));
        let stops = hex::encode(serde_json::to_vec(&stops).unwrap_or_default());
        let reloads = !self.knows_libraries
            || matches!(stub.report, Report::CodeChanged(_) | Report::Host(_, HostStop::ModulesChanged));
        let (head, library) = (thread_stop_info(stub, subject), if reloads { "library:;" } else { "" });
        format!("{head}threads:{ids};thread-pcs:{pcs};jstopinfo:{stops};{library}{}", unaligned_memory(stub))
    }
}

/// A dump's memory can start inside a cache line, which lldb then fails to read. It gets those bytes with the
/// stop, and a line more, since it uses them only for a read that lies wholly within them.
fn unaligned_memory(stub: &mut Stub) -> String {
    if stub.debugger.can_execute() {
        return String::new();
    }
    stub.focus(stub.selection.general);
    let gpu = stub.debugger.gpu();
    let starts = gpu.regions().into_iter().map(|region| region.range.start);
    let entries = starts.filter(|start| start % CACHE_LINE != 0).take(MOST_EXPEDITED).filter_map(|start| {
        let bytes = gpu.read_up_to(Address::global(start), 2 * CACHE_LINE as usize).ok()?;
        (!bytes.is_empty()).then(|| format!("memory:{start:#x}={};", hex::encode(bytes)))
    });
    entries.collect()
}

/// Why a thread stopped, in lldb's words.
#[derive(Serialize)]
struct StopInfo {
    tid: u64,
    name: String,
    #[serde(skip)]
    cause: Option<Signal>,
    signal: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    registers: Map<String, Value>,
}

/// The part that the replies to `qHostInfo` and `qProcessInfo` share.
pub fn machine(stub: &Stub) -> String {
    // With `-linux`, lldb would look for a dynamic linker. With `-unknown`, it would reject the host's files.
    let triple = if stub.debugger.host.is_some() { "x86_64" } else { "x86_64-unknown-unknown" };
    format!("triple:{};endian:little;ptrsize:8;", hex::encode(triple))
}

/// lldb asks for this before it shows the user a stop, so every PC is the true one.
pub fn threads_info(stub: &mut Stub) -> Vec<u8> {
    stub.client.displaced.clear();
    let threads = stub.threads().into_iter().map(|thread| {
        let registers = expedited(stub, thread).map(|(number, value)| (number.to_string(), value.into()));
        StopInfo { registers: registers.collect(), ..stop_info(stub, thread) }
    });
    escape(&serde_json::to_vec(&Vec::from_iter(threads)).unwrap_or_default())
}

pub fn thread_stop_info(stub: &mut Stub, thread: ThreadId) -> String {
    let info = stop_info(stub, thread);
    let reason = info.reason.map(|reason| format!("reason:{reason};")).unwrap_or_default();
    let description =
        info.description.map(|text| format!("description:{};", hex::encode(text))).unwrap_or_default();
    format!(
        "{}hexname:{};{reason}{description}",
        reply_head(stub, thread, info.cause),
        hex::encode(info.name)
    )
}

/// The thread that the last stop is about.
fn subject(stub: &Stub) -> ThreadId {
    match stub.report {
        Report::WaveEnded { wave, .. } => ThreadId::Wave(wave),
        _ => stub.subject(),
    }
}

type Cause = (Option<Signal>, Option<&'static str>, Option<String>);

fn stop_info(stub: &mut Stub, thread: ThreadId) -> StopInfo {
    // Any other signal, or an exception, would count as a crash and end a batch of commands.
    let note = |text: &str| (Some(SIGSTOP), Some("signal"), Some(text.to_owned()));
    let has_arrived =
        stub.debugger.host.as_ref().zip(thread.host()).is_some_and(|(host, id)| host.arrived.contains(&id));
    let (cause, reason, description) = match &stub.report {
        // lldb steps every listed thread off its breakpoint before it continues, so hits show now or never.
        report
            if has_arrived
                && (thread != subject(stub)
                    || !matches!(
                        report,
                        Report::Host(_, HostStop::Step | HostStop::Watch(_) | HostStop::Signal(_))
                    )) =>
        {
            stopped(stub, &Reason::Breakpoint.into())
        }
        _ if thread != subject(stub) => {
            let reason = thread.wave().and_then(|wave| {
                let is_displaced = stub.client.displaced.contains(&wave);
                if is_displaced { Some(Reason::Step) } else { stub.debugger.unreported_reason(wave) }
            });
            reason.map(|reason| stopped(stub, &reason.into())).unwrap_or_default()
        }
        Report::Stopped(_, stop) => stopped(stub, stop),
        Report::Host(_, stop) => match *stop {
            HostStop::Step => stopped(stub, &Reason::Step.into()),
            HostStop::Breakpoint => stopped(stub, &Reason::Breakpoint.into()),
            HostStop::Watch(at) => {
                stopped(stub, &Stop { address: Some(Address::global(at)), ..Reason::Watch.into() })
            }
            HostStop::Signal(number) => (Signal::try_from(number).ok(), Some("signal"), None),
            HostStop::ModulesChanged => Cause::default(),
        },
        Report::AtEnd(_) => stopped(stub, &Reason::Breakpoint.into()),
        Report::Halted(_) => note("halted"),
        Report::Interrupted(_) => (Some(SIGSTOP), Some("signal"), None),
        Report::Stuck(_, why) => note(why),
        Report::WaveEnded { passing_breakpoint: true, .. } => stopped(stub, &Reason::Step.into()),
        Report::WaveEnded { .. } => note("the wave has ended"),
        Report::HistoryStart(_) => note("the start of the recorded history"),
        // With no signal and no reason, lldb loads the new files and resumes.
        Report::CodeChanged(_) | Report::Exited(_) => Cause::default(),
    };
    let (name, signal) = (stub.title(thread).0, cause.map_or(0, signal::number));
    StopInfo { tid: thread.number(), name, cause, signal, reason, description, registers: Map::new() }
}

fn stopped(stub: &Stub, stop: &Stop) -> Cause {
    let signal = signal::of(stop.reason);
    let (reason, description) = match (stop.reason, stub.watches.hit_by(stop.address)) {
        (Reason::Step, _) => ("trace", None),
        (Reason::Breakpoint, _) => ("breakpoint", None),
        (Reason::Watch, Some((address, _))) => ("watchpoint", Some(address.to_string())),
        // Under `signal`, lldb would renumber it for its host and hand it back at the next resume.
        _ => ("exception", Some(format!("signal {signal}: {stop}"))),
    };
    (Some(signal), Some(reason), description)
}

/// The region at `address`, or the gap up to the next one, which has no permissions.
pub fn memory_region(stub: &mut Stub, address: u64) -> String {
    // lldb would keep its expressions' values in a gap at 0, and show them as what a null pointer points to.
    // After a plain error it would never ask again.
    if address == 0 {
        return format!("error:{};", hex::encode("nothing is mapped at 0"));
    }
    let ours = [(KERNEL_END.start & !0xfff..KERNEL_END.end | 0xfff, "rx"), (WINDOWS, "rw")];
    // A driver sees a runtime's code as data, and lldb plants no return breakpoint there.
    let code = stub.debugger.view.code_ranges();
    let mut all = Vec::from_iter(code.map(|range| HostMapping {
        range,
        permissions: "rx".into(),
        name: "code".into(),
    }));
    all.extend(stub.debugger.gpu().regions().into_iter().map(|region| {
        let permissions = if region.kind == RegionKind::Code { "rx" } else { "rw" };
        HostMapping { range: region.range, permissions: permissions.into(), name: region.name }
    }));
    all.extend(stub.debugger.host_threads().into_iter().flat_map(|host| host.mappings()));
    all.extend(ours.map(|(range, permissions)| HostMapping {
        range,
        permissions: permissions.into(),
        name: "wavestub".into(),
    }));
    let later = all.into_iter().filter(|mapping| mapping.range.end > address);
    match later.min_by_key(|mapping| mapping.range.start.max(address)) {
        Some(HostMapping { range, permissions, name }) if range.contains(&address) => {
            let (start, size) = (range.start, range.end - range.start);
            format!("start:{start:x};size:{size:x};permissions:{permissions};name:{};", hex::encode(name))
        }
        next => format!(
            "start:{address:x};size:{:x};",
            next.map_or(u64::MAX, |mapping| mapping.range.start) - address
        ),
    }
}
