//! `qwavestub.json`, the one packet through which the client scripts and other tools get structured data.
//!
//! It holds `{"query": NAME, "thread": ID, …}` in hex, and so does its reply: `{"result": …}` or `{"error": TEXT}`.
//! Without a thread, the query is about the selected one.

use std::rc::Rc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::registers::Register;
use super::stub::{StepUnit, Stub};
use super::thread::ThreadId;
use crate::control::ClientBreakpoint;
use crate::model::{Error, Focus, PRIVATE_APERTURE, Result, SHARED_APERTURE, lanes_in};
use crate::server::monitor::{self, lanes};
use crate::source::view;

pub const OUTDATED_SCRIPT: &str = "the client script is from another version of wavestub: save it again with \
    `wavestub script gdb` or `wavestub script lldb`";

const MAX_SOURCE_BYTES: usize = 4 << 20;

const HOST_SCALARS: &str = "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip eflags";

#[derive(Deserialize)]
struct Envelope {
    thread: Option<ThreadId>,
    #[serde(flatten)]
    query: Query,
}

#[derive(Deserialize)]
#[serde(tag = "query", rename_all = "snake_case")]
enum Query {
    /// `{runs, history}`: whether the waves can run, and run backwards.
    Target,
    /// `{lanes, stop}`: the wave's size, and why it stopped by itself or null. Null for any other thread.
    Wave,
    /// What a monitor command prints at once. If it fails, so does the query.
    Monitor { line: String },
    /// What that command prints in the next moment, or null if it has ended. Between these it can be given up.
    MonitorMore,
    /// `{size, text}` of the instruction at an address, or null if that is unavailable. Host code is an error.
    Instruction { address: u64 },
    /// `{parts: [{threads, select}], flags, names_lanes, rest}`: a lane command's argument, taken apart.
    ParseLanes { text: String },
    /// `{focus, lanes: [{lane, state, work_item}]}`: the lanes that `select` names, as in `0 4-7 -active`.
    Lanes {
        #[serde(default)]
        select: String,
    },
    /// The text that shows each lane's value, with equal ones folded and the inactive lanes last.
    FoldLanes { values: Vec<(u8, String)> },
    /// The names of the registers that `info registers` shows for these words. `scalar`, `vector` and `all`
    /// stand for those that are available, and any other word for itself.
    Registers { select: String },
    /// `{local, private}`: the flat addresses of the workgroup's LDS and the focused lane's scratch.
    Apertures,
    /// The user's breakpoints, in place of the last list. They save offering a hit to lanes that cannot match.
    SetBreakpoints { breakpoints: Vec<Breakpoint> },
    /// Says that the client has counted the wave's hit, so that no other lane is offered it.
    CountedHit,
    /// Says that the user sees the thread's stop. lldb's packets do not always tell.
    ShownStop,
    /// The active lanes that were not offered the hit that the user sees.
    UnofferedLanes,
    /// Says whether the next command steps by `line` or by `instruction`. The packets do not always tell.
    AnnounceStep { unit: StepUnit },
    /// Whether the target description should be read again, since the loaded kernels have another wave size.
    HasNewDescription,
    /// `{files: [{path, md5, built}], max_bytes}`: the source files that tell where optimized kernels change their
    /// arguments. One is the file that was compiled if it has the `md5`, or without that is no newer than `built`.
    WantedSources,
    /// A part of one of those.
    Source { path: std::path::PathBuf, md5: Option<String>, text: String, is_last: bool },
}

#[derive(Deserialize)]
struct Breakpoint {
    address: u64,
    condition: Option<String>,
    /// It is a `dprintf`.
    #[serde(default)]
    prints: bool,
    /// A script decides whether it stops.
    #[serde(default)]
    scripted: bool,
}

impl Breakpoint {
    fn classify(&self, view: &view::View) -> ClientBreakpoint {
        match self.condition.as_ref().map(|text| view::Condition::parse(view, self.address, text)) {
            Some(Ok(condition)) if !self.scripted => ClientBreakpoint::Conditional(Rc::new(condition)),
            None if self.prints => ClientBreakpoint::Printing,
            None if !self.scripted => ClientBreakpoint::Unconditional,
            _ => ClientBreakpoint::Opaque,
        }
    }
}

pub fn answer(stub: &mut Stub, text: &[u8]) -> String {
    let result = serde_json::from_slice(text)
        .map_err(|error| Error::Refused(format!("{error}; perhaps {OUTDATED_SCRIPT}")))
        .and_then(|Envelope { thread, query }| run(stub, thread.unwrap_or(stub.selection.general), query));
    let reply =
        result.map_or_else(|error| json!({"error": error.to_string()}), |value| json!({"result": value}));
    hex::encode(reply.to_string())
}

fn run(stub: &mut Stub, thread: ThreadId, query: Query) -> Result<Value> {
    let focus = stub.focus(thread);
    let wave = focus.map(|focus| focus.wave);
    let needed = || focus.ok_or_else(|| Error::Refused(monitor::NEEDS_WAVE.into()));
    Ok(match query {
        Query::Target => json!({"runs": stub.debugger.can_execute(), "history": stub.debugger.can_reverse()}),
        Query::Wave => json!(
            wave.and_then(|wave| stub.debugger.gpu().wave(wave))
                .map(|info| { json!({"lanes": info.lanes, "stop": info.stop.map(|stop| stop.to_string())}) })
        ),
        Query::Monitor { line } => {
            let text = stub.monitor.run(stub.debugger, wave, &line)?;
            let end = if stub.monitor.is_busy() { "" } else { "\n" };
            json!(format!("{}{}{end}", stub.notices(), text.trim_end()))
        }
        Query::MonitorMore if stub.monitor.is_busy() => json!(stub.monitor.proceed(stub.debugger)?),
        Query::MonitorMore => Value::Null,
        Query::Instruction { address } => {
            if stub.debugger.host.as_ref().is_some_and(|host| host.has_code_at(address)) {
                return Err(Error::Refused("this is host code".into()));
            }
            let instruction =
                stub.debugger.with_view(|view, gpu| monitor::instruction(view, gpu, wave, address));
            json!(instruction.map(|(size, text)| json!({"size": size, "text": text})))
        }
        Query::Lanes { select } => {
            let Focus { wave, lane } = needed()?;
            let lanes = lanes::select(&lanes::of(stub.debugger, wave)?, select.split_whitespace())?;
            json!({"focus": lane, "lanes": lanes})
        }
        Query::ParseLanes { text } => json!(lanes::parse(&text)),
        Query::FoldLanes { values } => json!(lanes::fold(&lanes::of(stub.debugger, needed()?.wave)?, values)),
        Query::Registers { select } => json!(register_names(stub, thread, &select)),
        Query::Apertures => json!({"local": SHARED_APERTURE, "private": PRIVATE_APERTURE}),
        Query::SetBreakpoints { breakpoints } => {
            let described = breakpoints.iter().map(|each| (each.address, each.classify(&stub.debugger.view)));
            stub.debugger.breakpoints.describe(described);
            Value::Null
        }
        Query::CountedHit => {
            stub.debugger.note_counted_hit(needed()?.wave);
            Value::Null
        }
        Query::ShownStop => {
            stub.client.script_saw_stop = true;
            stub.end_command();
            if let Some(wave) = wave {
                stub.debugger.close_offer(wave);
            }
            Value::Null
        }
        Query::UnofferedLanes => json!(Vec::from_iter(lanes_in(stub.client.unoffered_lanes))),
        Query::AnnounceStep { unit } => {
            stub.client.step_unit = Some(unit);
            Value::Null
        }
        Query::HasNewDescription => {
            json!(stub.debugger.can_execute() && stub.debugger.max_lanes()? != stub.client.described_lanes)
        }
        Query::WantedSources => {
            let files = stub.debugger.view.wanted_sources().into_iter();
            let files = files.map(|(view::SourceName { path, md5 }, built)| {
                let built = built.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
                let built = built.filter(|_| md5.is_none()).unwrap_or_default().as_secs_f64();
                json!({"path": path.to_string_lossy(), "md5": md5.map(hex::encode), "built": built})
            });
            json!({"files": Vec::from_iter(files), "max_bytes": MAX_SOURCE_BYTES})
        }
        Query::Source { path, md5, text, is_last } => {
            let whole = std::mem::take(&mut stub.client.source_text) + &text;
            if whole.len() > MAX_SOURCE_BYTES {
                return Err(Error::Refused(format!("a source file may have {MAX_SOURCE_BYTES} bytes")));
            } else if is_last {
                let md5 = md5.and_then(|md5| hex::FromHex::from_hex(md5).ok());
                stub.debugger.view.read_source(&view::SourceName { path, md5 }, &whole);
            } else {
                stub.client.source_text = whole;
            }
            Value::Null
        }
    })
}

fn register_names(stub: &mut Stub, thread: ThreadId, select: &str) -> Vec<String> {
    let (chip, mut names) = (stub.debugger.gpu().chip(), Vec::new());
    for word in if select.trim().is_empty() { "scalar" } else { select }.split_whitespace() {
        let (scalars, vectors) = (matches!(word, "scalar" | "all"), matches!(word, "vector" | "all"));
        if thread.host().is_some() && (scalars || vectors) {
            names.extend(HOST_SCALARS.split(' ').filter(|_| scalars).map(String::from));
            names.extend((0..16).filter(|_| vectors).map(|number| format!("xmm{number}")));
        } else if scalars {
            names.extend(["pc", "lane"].map(String::from));
        } else if !vectors {
            names.push(word.trim_start_matches('$').into());
        }
        let wanted = Register::all().filter(|(_, register)| match register {
            Register::Vector(_, width) => vectors && *width == 64,
            _ => scalars,
        });
        names.extend(wanted.filter_map(|(_, register)| {
            register.name(chip).filter(|_| matches!(stub.read_register(thread, register), Ok(Some(_))))
        }));
    }
    names
}
