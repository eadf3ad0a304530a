//! `qwavestub.json`, the one packet through which the client scripts and other tools get structured data.
//!
//! It holds `{"query": NAME, "thread": ID, …}` in hex, and so does its reply: `{"result": …}` or `{"error": TEXT}`.
//! Without a thread, the query is about the selected one.

use std::rc::Rc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::registers::Register;
use super::stub::Stub;
use super::thread::ThreadId;
use crate::control::Condition;
use crate::model::{Error, Focus, PRIVATE_APERTURE, Result, SHARED_APERTURE};
use crate::server::monitor::{self, lanes};
use crate::source::view;

pub const OUTDATED_SCRIPT: &str = "the client script is from another version of wavestub: save it again with \
    `wavestub script gdb` or `wavestub script lldb`";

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
    /// What a monitor command prints. If it fails, so does the query.
    Monitor { line: String },
    /// `{size, text}` of the instruction at an address, or null if that is unavailable. Host code is an error.
    Instruction { address: u64 },
    /// `{focus, lanes: [{lane, state, work_item}], rest}`: the lanes that the start of `select` names, as in
    /// `lane apply`, and the text after that.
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
    /// Every condition that the client evaluates itself, by address, in place of the last list. We use those
    /// that we can parse to focus a lane that matches.
    SetConditions { conditions: Vec<(u64, String)> },
    /// Says that the next command steps by line. Backwards, gdb's packets do not tell.
    AnnounceLineStep,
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
            json!(format!("{}{}\n", stub.notices(), text.trim_end()))
        }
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
            let (lanes, rest) = lanes::select(&lanes::of(stub.debugger, wave)?, &select)?;
            json!({"focus": lane, "lanes": lanes, "rest": rest})
        }
        Query::FoldLanes { values } => json!(lanes::fold(&lanes::of(stub.debugger, needed()?.wave)?, values)),
        Query::Registers { select } => json!(register_names(stub, thread, &select)),
        Query::Apertures => json!({"local": SHARED_APERTURE, "private": PRIVATE_APERTURE}),
        Query::SetConditions { conditions } => {
            let parse = |(address, text): (u64, String)| {
                let condition = view::Condition::parse(&stub.debugger.view, address, &text).ok()?;
                Some((address, Rc::new(condition) as Rc<dyn Condition>))
            };
            let conditions = conditions.into_iter().filter_map(parse).collect();
            stub.debugger.breakpoints.set_client_conditions(conditions);
            Value::Null
        }
        Query::AnnounceLineStep => {
            stub.client.steps_by_line = true;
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
