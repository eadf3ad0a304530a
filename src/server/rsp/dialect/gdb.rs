//! gdb.

use std::fmt::Write;

use gdbstub::common::{Signal, Tid};

use super::{Dialect, Talk, describe, signal_of};
use crate::control::{Motion, Report, Request};
use crate::model::{Error, Reason, WatchKind};
use crate::server::rsp::files::xml_text;
use crate::server::rsp::framing::{escape, hex_number, window};
use crate::server::rsp::stub::{Origin, Stub, tid_of};
use crate::source::view::Client;

pub struct Gdb;

const NO_XML: &str = "this gdb was built without XML support, so it cannot see GPU registers or code objects: \
    use one built with expat, such as your distribution's";

const OWN_EXECUTABLE: &str = "if you gave gdb the code object, which it cannot read, disconnect and start gdb \
    with no file: wavestub serves the symbols";

impl Dialect for Gdb {
    fn client(&self) -> Client {
        Client::Gdb
    }

    fn description(&self) -> &'static str {
        include_str!("../../../../target-xml/gdb.xml")
    }

    fn features(&self) -> &'static str {
        ";qXfer:threads:read+;ConditionalBreakpoints+"
    }

    fn lists_libraries_as_svr4(&self) -> bool {
        false
    }

    fn names_every_thread(&self) -> bool {
        false
    }

    fn knows_unavailable(&self) -> bool {
        true
    }

    fn answer(&self, stub: &mut Stub, talk: &mut Talk, packet: &str) -> Option<Vec<u8>> {
        if let Some(range) = packet.strip_prefix("qXfer:threads:read::") {
            let (offset, length) = range.split_once(',')?;
            let (offset, length) = (hex_number(offset)?, hex_number(length)? as usize);
            if offset == 0 {
                talk.threads_xml = threads_xml(stub, talk);
                (talk.unseen, talk.steps_by_line) = (None, false);
                stub.monitor.face_forward();
            }
            let part = window(talk.threads_xml.as_bytes(), offset, length);
            let last = offset.saturating_add(part.len() as u64) >= talk.threads_xml.len() as u64;
            return Some([if last { b"l" } else { b"m" }, escape(part).as_slice()].concat());
        }
        if let Some(arguments) = packet.strip_prefix("Z0,").or(packet.strip_prefix("Z1,")) {
            let inserted = stub.insert_conditional(arguments);
            return Some(
                inserted.map_or_else(|error| self.error_reply(talk, packet, &error), |()| "OK".into()).into(),
            );
        }
        if let Some(list) = packet.strip_prefix("qwavestub.conditions:") {
            stub.learn_conditions(list);
            return Some("OK".into());
        }
        if packet == "qwavestub.line-step" {
            talk.steps_by_line = true;
            return Some("OK".into());
        }
        // While it connects, these are the replies whose error text gdb shows without giving up.
        let lacks_xml = talk.offer.contains("qRelocInsn+") && !talk.offer.contains("xmlRegisters=");
        let advice = match packet.split(':').next()? {
            "qAttached" if lacks_xml => NO_XML,
            "qOffsets" if !stub.files.any_fetched && stub.origin != Origin::Child => OWN_EXECUTABLE,
            _ => return None,
        };
        Some(self.error_reply(talk, packet, &Error::Refused(advice.into())).into())
    }

    /// gdb 13 takes text after `E` for data where it expects data.
    fn error_reply(&self, _: &Talk, packet: &str, error: &Error) -> String {
        if !["P", "Z", "qAttached", "qOffsets"].iter().any(|kind| packet.starts_with(kind)) {
            return "E01".into();
        }
        format!("E.{}", error.to_string().replace(['#', '$', '*', '}'], " "))
    }

    fn stop_reply(&self, stub: &mut Stub, talk: &Talk) -> String {
        let mut tid = tid_of(talk.report.wave());
        let (signal, reason) = match &talk.report {
            Report::Stopped(wave, stop) => {
                let reason = match (stop.reason, stub.watch_hit(stop.address)) {
                    (Reason::Breakpoint, _) => "swbreak:;".into(),
                    (Reason::Watch, Some((address, watch))) => {
                        stub.oversight.expect_read(*wave, address..address.saturating_add(watch.bytes));
                        let kind = match watch.kind {
                            WatchKind::Write => "watch",
                            WatchKind::Read => "rwatch",
                            WatchKind::Access => "awatch",
                        };
                        format!("{kind}:{address:x};")
                    }
                    _ => String::new(),
                };
                (signal_of(stop.reason), reason)
            }
            Report::AtEnd(_) => (Signal::SIGTRAP, "swbreak:;".into()),
            Report::Halted(_) => (Signal::SIGTRAP, String::new()),
            Report::Interrupted(_) => (Signal::SIGINT, String::new()),
            Report::CodeChanged(_) => (Signal::SIGTRAP, "library:;".into()),
            Report::HistoryStart(_) => (Signal::SIGTRAP, "replaylog:begin;".into()),
            // Only a finished step makes gdb go on with the `continue` that this step was part of.
            Report::WaveEnded { wave, passing_breakpoint: true } => {
                (stub.ended, tid) = (Some(*wave), tid_of(Some(*wave)));
                (Signal::SIGTRAP, String::new())
            }
            Report::WaveEnded { .. } => {
                tid = stub.threads()[0];
                (Signal::SIGZERO, String::new())
            }
            Report::Stuck(..) | Report::Exited(_) => (Signal::SIGZERO, String::new()),
        };
        stub.selected = tid;
        talk.reply_head(stub, tid, signal) + &reason
    }

    fn announcement(&self, stub: &mut Stub, report: &Report) -> Option<String> {
        match report {
            Report::Stopped(wave, stop) if stop.reason > Reason::Breakpoint => {
                Some(describe(stub, *wave, stop))
            }
            Report::Stuck(_, why) => Some(why.clone()),
            Report::WaveEnded { passing_breakpoint: false, .. } => Some("The wave has ended.".into()),
            _ => None,
        }
    }

    /// Backwards, gdb sends the same packets for a line as for an instruction.
    fn interpret(&self, talk: &Talk, request: &mut Request) {
        if talk.steps_by_line && request.reverse && request.motion == Motion::Step {
            request.motion = Motion::StepLane(0..0);
        }
    }

    /// gdb 13 takes a 0xc3 at the PC for `ret`, and then ignores our unwind rules.
    fn is_misled_by(&self, stub: &mut Stub, tid: Tid, address: u64, bytes: &[u8]) -> bool {
        bytes == [0xc3] && stub.pc(tid) == Some(address)
    }
}

fn threads_xml(stub: &mut Stub, talk: &Talk) -> String {
    let mut xml = String::from("<threads>");
    for tid in stub.threads() {
        let (name, remark) = stub.title(tid);
        let _ = write!(xml, r#"<thread id="{}" name="{}""#, talk.thread_id(tid), xml_text(&name));
        // gdb parses the whole list at every stop, so it is kept short.
        xml += &remark.map_or("/>".into(), |remark| format!(">{}</thread>", xml_text(&remark)));
    }
    xml + "</threads>"
}
