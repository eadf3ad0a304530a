//! Packets as values. The forms are those of gdb's manual ("Remote Protocol") and lldb's `lldbgdbremote.md`.

use super::thread::ThreadId;
use crate::control::Motion;

/// Where a thread is optional, `None` stands for both "any" and "all".
#[derive(Debug, PartialEq)]
pub enum Packet {
    Supported(Features),
    StartNoAck,
    StopReason,
    CurrentThread,
    SelectGeneral(Option<ThreadId>),
    SelectResumed(Option<ThreadId>),
    IsAlive(Option<ThreadId>),
    FirstThreads,
    MoreThreads,
    ListActions,
    /// `vCont`.
    Resume(Vec<Action>),
    /// `c`, `s`, `bc` and their kin, which name no thread.
    ResumeSelected {
        action: Action,
        reverse: bool,
    },
    /// `!`: the connection is to outlast the program.
    Extend,
    /// `vRun`.
    Run {
        has_arguments: bool,
    },
    Detach,
    /// `k` is answered with an exit, and `vKill` with `OK`.
    Kill {
        reports_exit: bool,
    },
    /// With the bytecode of each condition.
    InsertBreakpoint {
        address: u64,
        conditions: Vec<Vec<u8>>,
    },
    RemoveBreakpoint(u64),
    Transfer {
        document: Document,
        offset: u64,
        length: u64,
    },

    HostInfo,
    ProcessInfo,
    EnableErrorStrings,
    ThreadsInfo,
    ThreadStopInfo(ThreadId),
    /// With no thread, it asks whether the packet is known.
    ThreadExtendedInfo(Option<ThreadId>),
    MemoryRegion(u64),

    /// The JSON of a `query::Query`.
    Query(Vec<u8>),
    /// A packet that only the client scripts of another release send.
    OutdatedScript,

    // gdbstub answers the rest. They are told apart for the dialects.
    Attached,
    Offsets,
    ReadRegisters,
    ReadRegister(u64),
    WriteRegister,
    ReadMemory {
        address: u64,
        length: u64,
    },
    InsertWatchpoint,
    Monitor,
    Other,
}

/// What the client's `qSupported` says of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Features {
    pub multiprocess: bool,
    pub swbreak: bool,
    /// It offers `qRelocInsn`, as every gdb does and nothing else.
    pub is_gdb: bool,
    pub reads_xml: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub motion: Motion,
    /// 0 for none.
    pub signal: u8,
    pub thread: Option<ThreadId>,
}

/// What `qXfer` reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Document {
    Description,
    Threads,
    Executable,
    Libraries,
    LibrariesSvr4,
}

impl Packet {
    /// `None` if it is malformed, or asks for an action that we did not offer.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(bytes);
        // These start a name that ends at a separator. Any other packet is a letter and its arguments.
        if text.starts_with(['q', 'Q', 'v', 'j']) {
            let (name, arguments) = text.split_once([':', ';']).unwrap_or((&text, ""));
            return Self::named(name, arguments);
        }
        let resume = |action, reverse| Self::ResumeSelected { action, reverse };
        Some(match text.split_at_checked(1).unwrap_or_default() {
            ("?", _) => Self::StopReason,
            ("H", selection) => match selection.split_at_checked(1)? {
                ("g", id) => Self::SelectGeneral(thread(id)?),
                ("c", id) => Self::SelectResumed(thread(id)?),
                _ => return None,
            },
            ("T", id) => Self::IsAlive(thread(id)?),
            ("c" | "C" | "s" | "S", _) => resume(action(&text)?, false),
            ("b", forward @ ("c" | "s")) => resume(action(forward)?, true),
            ("!", "") => Self::Extend,
            ("D", _) => Self::Detach,
            ("k", _) => Self::Kill { reports_exit: true },
            ("Z", point) if point.starts_with(['0', '1']) => breakpoint(point)?,
            ("z", point) if point.starts_with(['0', '1']) => {
                Self::RemoveBreakpoint(number(point.split(',').nth(1)?)?)
            }
            ("Z", _) => Self::InsertWatchpoint,
            ("g", _) => Self::ReadRegisters,
            ("p", register) => Self::ReadRegister(number(register)?),
            ("P", _) => Self::WriteRegister,
            ("m", range) => pair(range).map(|(address, length)| Self::ReadMemory { address, length })?,
            _ => Self::Other,
        })
    }

    fn named(name: &str, arguments: &str) -> Option<Self> {
        Some(match name {
            "qSupported" => {
                let offers = |feature| arguments.split(';').any(|offer| offer.starts_with(feature));
                Self::Supported(Features {
                    multiprocess: offers("multiprocess+"),
                    swbreak: offers("swbreak+"),
                    is_gdb: offers("qRelocInsn+"),
                    reads_xml: offers("xmlRegisters="),
                })
            }
            "QStartNoAckMode" => Self::StartNoAck,
            "qC" => Self::CurrentThread,
            "qfThreadInfo" => Self::FirstThreads,
            "qsThreadInfo" => Self::MoreThreads,
            "vCont?" => Self::ListActions,
            "vCont" => Self::Resume(arguments.split(';').map(action).collect::<Option<_>>()?),
            "vRun" => Self::Run { has_arguments: arguments.contains(';') },
            "vKill" => Self::Kill { reports_exit: false },
            "qXfer" => transfer(arguments)?,
            "qAttached" => Self::Attached,
            "qOffsets" => Self::Offsets,
            "qHostInfo" => Self::HostInfo,
            "qProcessInfo" => Self::ProcessInfo,
            "QEnableErrorStrings" => Self::EnableErrorStrings,
            "jThreadsInfo" => Self::ThreadsInfo,
            "jThreadExtendedInfo" if arguments.is_empty() => Self::ThreadExtendedInfo(None),
            // The closing brace comes escaped, as `}]`.
            "jThreadExtendedInfo" => {
                let fields: serde_json::Value = serde_json::from_str(arguments.trim_end_matches(']')).ok()?;
                Self::ThreadExtendedInfo(Some(fields["thread"].as_u64()?.try_into().ok()?))
            }
            "qMemoryRegionInfo" => Self::MemoryRegion(number(arguments)?),
            _ if name.starts_with("qRcmd,") => Self::Monitor,
            "qwavestub.json" => Self::Query(hex::decode(arguments).ok()?),
            _ if name.starts_with("qwavestub.") => Self::OutdatedScript,
            _ => match name.strip_prefix("qThreadStopInfo") {
                Some(id) => Self::ThreadStopInfo(thread(id)??),
                None => Self::Other,
            },
        })
    }
}

fn number(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

fn pair(text: &str) -> Option<(u64, u64)> {
    let (first, second) = text.split_once(',')?;
    number(first).zip(number(second))
}

/// `TID`, `pPID` or `pPID.TID`. There is only one process.
fn thread(id: &str) -> Option<Option<ThreadId>> {
    let id = if id.starts_with('p') { id.split_once('.').map_or("-1", |(_, id)| id) } else { id };
    match if id == "-1" { 0 } else { number(id)? } {
        0 => Some(None),
        number => ThreadId::try_from(number).ok().map(Some),
    }
}

/// One action of a `vCont`. The older packets have the same form, but for an address, which we refuse.
fn action(text: &str) -> Option<Action> {
    let (action, id) = text.split_once(':').unwrap_or((text, "-1"));
    let (motion, signal) = match action.split_at_checked(1)? {
        ("c", "") => (Motion::Continue, "0"),
        ("s", "") => (Motion::Step, "0"),
        ("C", signal) => (Motion::Continue, signal),
        ("S", signal) => (Motion::Step, signal),
        ("r", range) => (pair(range).map(|(start, end)| Motion::StepLane(start..end))?, "0"),
        _ => return None,
    };
    Some(Action { motion, signal: number(signal)?.try_into().ok()?, thread: thread(id)? })
}

/// `TYPE,ADDRESS,KIND;XLENGTH,BYTECODE…`. There is only one kind of breakpoint.
fn breakpoint(text: &str) -> Option<Packet> {
    let (address, rest) = text.split_once(',')?.1.split_once(',')?;
    let bytecode = |condition: &str| hex::decode(condition.trim_end_matches(';').split_once(',')?.1).ok();
    let conditions = rest.split('X').skip(1).map(bytecode).collect::<Option<_>>()?;
    Some(Packet::InsertBreakpoint { address: number(address)?, conditions })
}

/// `OBJECT:read:ANNEX:OFFSET,LENGTH`.
fn transfer(text: &str) -> Option<Packet> {
    let [object, "read", annex, range] = Vec::from_iter(text.split(':'))[..] else {
        return Some(Packet::Other);
    };
    let document = match object {
        "features" if annex == "target.xml" => Document::Description,
        "features" => return None,
        "threads" => Document::Threads,
        "exec-file" => Document::Executable,
        "libraries" => Document::Libraries,
        "libraries-svr4" => Document::LibrariesSvr4,
        _ => return Some(Packet::Other),
    };
    pair(range).map(|(offset, length)| Packet::Transfer { document, offset, length })
}
