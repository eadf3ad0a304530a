//! lldb, whose extensions are described in its `lldbgdbremote.md`.

use gdbstub::common::{Signal, Tid};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Dialect, Talk, describe, signal_of};
use crate::control::{Motion, Report, Request};
use crate::model::{Error, Reason, RegionKind, Stop};
use crate::server::rsp::framing::{escape, hex_number};
use crate::server::rsp::stub::{Stub, tid_of, wave_of};
use crate::source::view::Client;

pub struct Lldb;

/// With `-linux`, lldb would look for a dynamic linker.
const TRIPLE: &str = "x86_64-unknown-unknown";

/// Why a thread stopped, in lldb's words.
#[derive(Default, Serialize)]
struct StopInfo {
    tid: usize,
    name: String,
    signal: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    registers: Map<String, Value>,
}

impl Dialect for Lldb {
    fn client(&self) -> Client {
        Client::Lldb
    }

    fn description(&self) -> &'static str {
        include_str!("../../../../target-xml/lldb.xml")
    }

    fn features(&self) -> &'static str {
        ""
    }

    fn lists_libraries_as_svr4(&self) -> bool {
        true
    }

    fn names_every_thread(&self) -> bool {
        true
    }

    /// It would show 0xcc for each byte.
    fn knows_unavailable(&self) -> bool {
        false
    }

    fn answer(&self, stub: &mut Stub, talk: &mut Talk, packet: &str) -> Option<Vec<u8>> {
        let machine = || format!("triple:{};endian:little;ptrsize:8;", hex::encode(TRIPLE));
        let reply = match packet {
            "qHostInfo" => machine() + "watchpoint_exceptions_received:after;",
            "qProcessInfo" => machine() + "pid:1;",
            "qC" => format!("QC{}", talk.thread_id(stub.selected)),
            "QEnableErrorStrings" => {
                talk.wants_error_text = true;
                "OK".into()
            }
            "QListThreadsInStopReply" => "OK".into(),
            // An error here would make lldb write all registers at once from then on. It drops the value.
            "p0" if !std::mem::replace(&mut talk.has_probed_registers, true) => "xx".repeat(8),
            // The description's order is not the order of `g`.
            "g" => String::new(),
            // lldb asks for this when, and only when, it shows the user a stop.
            "jThreadsInfo" => {
                talk.unseen = None;
                stub.monitor.face_forward();
                let threads = stub.threads().into_iter().map(|tid| {
                    let registers =
                        stub.expedite(tid).into_iter().map(|(n, value)| (n.to_string(), value.into()));
                    StopInfo { registers: registers.collect(), ..stop_info(stub, &talk.report, tid) }
                });
                let threads: Vec<_> = threads.collect();
                return Some(escape(&serde_json::to_vec(&threads).ok()?));
            }
            // lldb reads whole cache lines, and an error for the rest of one voids the part that it got.
            _ if stub.short_read_end.take().is_some_and(|end| packet.starts_with(&format!("m{end:x},"))) => {
                "xx".into()
            }
            _ => match packet.strip_prefix("qThreadStopInfo") {
                Some(tid) => thread_reply(stub, talk, Tid::new(hex_number(tid)? as usize)?),
                None => region_reply(stub, hex_number(packet.strip_prefix("qMemoryRegionInfo:")?)?),
            },
        };
        Some(reply.into())
    }

    fn error_reply(&self, talk: &Talk, _: &str, error: &Error) -> String {
        if talk.wants_error_text { format!("E01;{}", hex::encode(error.to_string())) } else { "E01".into() }
    }

    fn stop_reply(&self, stub: &mut Stub, talk: &Talk) -> String {
        // lldb ignores a stop of any thread but the one that it stepped.
        if let Report::WaveEnded { wave, .. } = talk.report {
            stub.ended = Some(wave);
        }
        stub.selected = subject(&talk.report);
        let threads = stub.threads();
        let ids: Vec<_> = threads.iter().map(|tid| format!("{tid:x}")).collect();
        let pcs: Vec<_> =
            threads.iter().map(|tid| format!("{:x}", stub.pc(*tid).unwrap_or(u64::MAX))).collect();
        let stops = threads.iter().map(|tid| stop_info(stub, &talk.report, *tid));
        let stops: Vec<_> =
            stops.filter(|info| info.reason.is_some() || info.tid == subject(&talk.report).get()).collect();
        let stops = hex::encode(serde_json::to_vec(&stops).unwrap_or_default());
        let library = if !talk.knows_libraries || matches!(talk.report, Report::CodeChanged(_)) {
            "library:;"
        } else {
            ""
        };
        let head = thread_reply(stub, talk, stub.selected);
        format!("{head}threads:{};thread-pcs:{};jstopinfo:{stops};{library}", ids.join(","), pcs.join(","))
    }

    /// The other stops carry their text as a description.
    fn announcement(&self, stub: &mut Stub, report: &Report) -> Option<String> {
        match report {
            Report::Stopped(wave, stop) if stop.reason == Reason::Watch => Some(describe(stub, *wave, stop)),
            _ => None,
        }
    }

    /// lldb has no packet for a source-level step. But only then, or for a counted `stepi`, does it step one
    /// wave twice without showing a stop in between.
    fn interpret(&self, talk: &Talk, request: &mut Request) {
        let goes_on = |last: &Request| last.motion != Motion::Continue && last.wave == request.wave;
        if request.motion == Motion::Step && talk.unseen.as_ref().is_some_and(goes_on) {
            request.motion = Motion::StepLane(0..0);
        }
    }
}

fn subject(report: &Report) -> Tid {
    match report {
        Report::WaveEnded { wave, .. } => tid_of(Some(*wave)),
        _ => tid_of(report.wave()),
    }
}

fn thread_reply(stub: &mut Stub, talk: &Talk, tid: Tid) -> String {
    let info = stop_info(stub, &talk.report, tid);
    let reason = info.reason.map(|reason| format!("reason:{reason};")).unwrap_or_default();
    let description =
        info.description.map(|text| format!("description:{};", hex::encode(text))).unwrap_or_default();
    let head = talk.reply_head(stub, tid, Signal(info.signal));
    format!("{head}hexname:{};{reason}{description}", hex::encode(info.name))
}

fn stop_info(stub: &mut Stub, report: &Report, tid: Tid) -> StopInfo {
    let trap = Signal::SIGTRAP;
    // Any other signal, or an exception, would count as a crash and end a batch of commands.
    let note = |text: &str| (Signal::SIGSTOP, Some("signal"), Some(text.to_owned()));
    let (signal, reason, description) = match report {
        _ if tid != subject(report) => bystander(stub, tid),
        Report::Stopped(_, stop) => stopped(stub, stop),
        Report::AtEnd(_) => (trap, Some("breakpoint"), None),
        Report::Halted(_) => note("halted"),
        Report::Interrupted(_) => (Signal::SIGSTOP, Some("signal"), None),
        Report::Stuck(_, why) => note(why),
        Report::WaveEnded { passing_breakpoint: true, .. } => (trap, Some("trace"), None),
        Report::WaveEnded { .. } => note("the wave has ended"),
        Report::HistoryStart(_) => note("the start of the recorded history"),
        // With no signal and no reason, lldb loads the new files and resumes.
        Report::CodeChanged(_) | Report::Exited(_) => (Signal::SIGZERO, None, None),
    };
    StopInfo {
        tid: tid.get(),
        name: stub.title(tid).0,
        signal: signal.0,
        reason,
        description,
        ..StopInfo::default()
    }
}

type Cause = (Signal, Option<&'static str>, Option<String>);

fn stopped(stub: &mut Stub, stop: &Stop) -> Cause {
    let signal = signal_of(stop.reason);
    match (stop.reason, stub.watch_hit(stop.address)) {
        (Reason::Step, _) => (signal, Some("trace"), None),
        (Reason::Breakpoint, _) => (signal, Some("breakpoint"), None),
        (Reason::Watch, Some((address, _))) => (signal, Some("watchpoint"), Some(address.to_string())),
        // Under `signal`, lldb would renumber it for its host and hand it back at the next resume.
        _ => {
            let name = signal.to_string();
            let name = name.split(' ').next().unwrap_or_default();
            (signal, Some("exception"), Some(format!("signal {name}: {stop}")))
        }
    }
}

/// lldb steps every listed thread off its breakpoint before it continues, so their hits must show now or never.
fn bystander(stub: &mut Stub, tid: Tid) -> Cause {
    match wave_of(tid) {
        Some(wave) if stub.debugger.has_queued_hit(wave) => (Signal::SIGTRAP, Some("breakpoint"), None),
        _ => (Signal::SIGZERO, None, None),
    }
}

/// Memory that no region describes may still be readable, so its permissions are left open.
fn region_reply(stub: &mut Stub, address: u64) -> String {
    let regions = stub.debugger.gpu.regions();
    let Some(region) = regions.iter().find(|region| region.range.contains(&address)) else {
        return "E01".into();
    };
    let (start, size) = (region.range.start, region.range.end - region.range.start);
    let permissions = if region.kind == RegionKind::Code { "rx" } else { "rw" };
    format!("start:{start:x};size:{size:x};permissions:{permissions};name:{};", hex::encode(&region.name))
}
