//! gdb, which takes a wave for a thread of an x86-64 CPU.

use super::plain::{Dialect, announcement};
use super::skipped_stops::{SkippedWatch, note_lane_read};
use crate::control::{Motion, Report, Request};
use crate::model::{Error, Result, WaveId};
use crate::server::rsp::packet::Packet;
use crate::server::rsp::stub::{Origin, StepUnit, Stub};
use crate::target::Run;

const NO_XML: &str = "this gdb was built without XML support, so it cannot see GPU registers or code objects: \
    use one built with expat, such as your distribution's";

const OWN_EXECUTABLE: &str = "if you gave gdb the code object, which it cannot read, disconnect and start gdb \
    with no file: wavestub serves the symbols";

#[derive(Default)]
pub struct Gdb {
    skipped_watch: SkippedWatch,
}

impl Dialect for Gdb {
    fn amend(&mut self, stub: &mut Stub, packet: &Packet, answer: Result<Vec<u8>>) -> Result<Vec<u8>> {
        let refuse = |why: &str| Err(Error::Refused(why.into()));
        note_lane_read(stub, packet);
        match *packet {
            // While it connects, these are the replies whose error text gdb shows without giving up.
            Packet::Attached if !stub.client.features.reads_xml => refuse(NO_XML),
            Packet::Offsets
                if stub.debugger.host.is_none()
                    && !stub.client.has_fetched_files
                    && stub.origin != Origin::Child =>
            {
                refuse(OWN_EXECUTABLE)
            }
            Packet::ReadMemory { address, length } => {
                self.skipped_watch.read(address, length);
                let is_ret = length == 1 && answer.as_deref() == Ok(b"c3");
                if is_ret
                    && stub.selection.general.wave().is_some()
                    && stub.pc(stub.selection.general) == Some(address)
                {
                    return refuse("gdb 13 would take this byte for `ret`, and ignore our unwind rules");
                }
                answer
            }
            _ => answer,
        }
    }

    fn interpret(&mut self, stub: &mut Stub, request: &mut Request) -> Option<Report> {
        // Backwards, gdb sends the same packets for a line as for an instruction.
        if stub.client.step_unit == Some(StepUnit::Line) && request.reverse && request.motion == Motion::Step
        {
            request.motion = Motion::StepLane(0..0);
        }
        self.skipped_watch.resumed(request, stub.client.command_in_progress.is_none())
    }

    /// gdb takes a second hit in answer to its step off the first.
    fn offer_again(&mut self, stub: &mut Stub, _: &mut Request, due: &[WaveId]) -> Option<Report> {
        // `stepi N` would count each hit as an instruction. gdb's steps off a breakpoint hold the other waves.
        let counts_steps = |last: &Request| last.motion == Motion::Step && last.resumed == Run::All;
        let wave =
            due.first().filter(|_| !stub.client.command_in_progress.as_ref().is_some_and(counts_steps))?;
        Some(stub.debugger.offer_next_lane(*wave))
    }

    fn stopped(&mut self, stub: &mut Stub) -> Option<String> {
        self.skipped_watch.stopped(stub);
        announcement(stub)
    }
}
