//! gdbstub, which parses and answers the packets for registers, memory, watchpoints, files and monitor commands.
//!
//! Threads, resuming and stops are `session`'s, so gdbstub has nothing to remember. Each packet gets a new state
//! machine, and an error that is fatal to one costs only that packet.

mod files;
mod target;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;

use gdbstub::conn::Connection;
use gdbstub::stub::GdbStub;
use gdbstub::stub::state_machine::GdbStubStateMachine::Idle;

use super::framing::{self, MAX_PACKET};
use super::stub::Stub;
use crate::model::{Error, Result};
use target::Adapted;

pub struct Adapter {
    buffer: Vec<u8>,
    files: BTreeMap<u32, File>,
}

impl Default for Adapter {
    /// gdbstub searches past each checksum for another `#`. Among zeros it would search all of the buffer.
    fn default() -> Self {
        Self { buffer: vec![b'#'; MAX_PACKET], files: BTreeMap::new() }
    }
}

impl Adapter {
    /// gdbstub's reply, and what a monitor command has printed before it.
    pub fn ask(&mut self, stub: &mut Stub, packet: &[u8]) -> Result<(Vec<u8>, String)> {
        let mut target = Adapted { stub, files: &mut self.files, console: String::new(), refusal: None };
        let gdbstub = GdbStub::builder(Replies(Vec::new())).with_packet_buffer(&mut self.buffer).build();
        let mut machine = gdbstub.map_err(malformed)?.run_state_machine(&mut target).map_err(malformed)?;
        for byte in framing::frame(packet) {
            let Idle(idle) = machine else { break };
            machine = idle.incoming_data(&mut target, byte).map_err(malformed)?;
        }
        match (target.refusal, machine) {
            (Some(error), _) => Err(error),
            (None, Idle(mut idle)) => Ok((framing::body(&idle.borrow_conn().0).into(), target.console)),
            (None, _) => Err(malformed("it resumes or disconnects")),
        }
    }
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::Refused(format!("the packet is malformed: {cause}"))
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
