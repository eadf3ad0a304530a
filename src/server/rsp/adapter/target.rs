//! gdbstub's `Target`. It has one thread as far as gdbstub knows: the one that the client has selected.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;
use std::num::NonZeroUsize;

use gdbstub::arch::{Arch, RegId, Registers};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::single_register_access::{SingleRegisterAccess, SingleRegisterAccessOps};
use gdbstub::target::ext::base::singlethread::SingleThreadBase;
use gdbstub::target::ext::breakpoints::{
    self as ext, Breakpoints, BreakpointsOps, HwWatchpoint, HwWatchpointOps,
};
use gdbstub::target::ext::host_io::HostIoOps;
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps};
use gdbstub::target::{Target, TargetError, TargetResult};

use crate::model::{Address, Error, Focus, Result, WatchKind};
use crate::server::monitor;
use crate::server::rsp::registers::Register;
use crate::server::rsp::stub::Stub;
use crate::source::view::Client;

pub struct Adapted<'a, 'b> {
    pub stub: &'a mut Stub<'b>,
    /// The files that the client has open, by descriptor.
    pub files: &'a mut BTreeMap<u32, File>,
    pub console: String,
    /// Why the packet failed. gdbstub would send only a number.
    pub refusal: Option<Error>,
}

impl Adapted<'_, '_> {
    fn focus(&mut self) -> Option<Focus> {
        self.stub.focus(self.stub.selection.general)
    }

    fn refuse<T>(&mut self, result: Result<T>) -> TargetResult<T, Self> {
        result.map_err(|error| {
            self.refusal = Some(error);
            TargetError::NonFatal
        })
    }
}

pub enum Amdgpu {}

impl Arch for Amdgpu {
    type Usize = u64;
    type Registers = FirstRegisters;
    type BreakpointKind = usize;
    type RegId = Register;
}

impl RegId for Register {
    fn from_raw_id(number: usize) -> Option<(Self, Option<NonZeroUsize>)> {
        Self::numbered(number).map(|register| (register, NonZeroUsize::new(register.bytes())))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FirstRegisters(Vec<Option<u64>>);

impl Registers for FirstRegisters {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.0.last().copied().flatten().unwrap_or_default()
    }

    fn gdb_serialize(&self, write: impl FnMut(Option<u8>)) {
        let bytes = |value: &Option<u64>| value.map_or([None; 8], |value| value.to_le_bytes().map(Some));
        self.0.iter().flat_map(bytes).for_each(write);
    }

    fn gdb_deserialize(&mut self, _: &[u8]) -> Result<(), ()> {
        Ok(())
    }
}

impl Target for Adapted<'_, '_> {
    type Arch = Amdgpu;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, Amdgpu, Infallible> {
        BaseOps::SingleThread(self)
    }

    /// The dialects read gdbstub's replies before they go out.
    fn use_rle(&self) -> bool {
        false
    }

    /// `session` takes the breakpoint packets, whose conditions gdbstub would drop.
    fn guard_rail_implicit_sw_breakpoints(&self) -> bool {
        true
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_monitor_cmd(&mut self) -> Option<MonitorCmdOps<'_, Self>> {
        Some(self)
    }

    fn support_host_io(&mut self) -> Option<HostIoOps<'_, Self>> {
        Some(self)
    }
}

impl SingleThreadBase for Adapted<'_, '_> {
    fn read_registers(&mut self, registers: &mut FirstRegisters) -> TargetResult<(), Self> {
        let read = self.stub.first_registers(self.stub.selection.general);
        self.refuse(read).map(|values| registers.0 = values)
    }

    fn write_registers(&mut self, _: &FirstRegisters) -> TargetResult<(), Self> {
        self.refuse(Err(Error::Refused("registers are written one at a time".into())))
    }

    fn support_single_register_access(&mut self) -> Option<SingleRegisterAccessOps<'_, (), Self>> {
        Some(self)
    }

    fn read_addrs(&mut self, address: u64, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        let focus = self.focus();
        let read = match self.stub.debugger.read(focus, address, buffer) {
            Ok(0) => {
                Err(Error::Refused(format!("the memory at {} is unavailable", Address::global(address))))
            }
            read => read,
        };
        self.refuse(read)
    }

    fn write_addrs(&mut self, address: u64, bytes: &[u8]) -> TargetResult<(), Self> {
        // gdb probes for the binary write packet with an empty one.
        if bytes.is_empty() {
            return Ok(());
        }
        let focus = self.focus();
        let written = self.stub.debugger.write(focus, address, bytes);
        // gdb drops the text of this error.
        self.refuse(written.inspect_err(|error| log::warn!("cannot write to {address:#x}: {error}")))
    }
}

impl SingleRegisterAccess<()> for Adapted<'_, '_> {
    fn read_register(&mut self, (): (), register: Register, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        let read = self.stub.read_register(self.stub.selection.general, register);
        let bytes = self.refuse(read)?.unwrap_or_default();
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }

    fn write_register(&mut self, (): (), register: Register, bytes: &[u8]) -> TargetResult<(), Self> {
        let written = self.stub.write_register(self.stub.selection.general, register, bytes);
        self.refuse(written)
    }
}

impl Breakpoints for Adapted<'_, '_> {
    fn support_hw_watchpoint(&mut self) -> Option<HwWatchpointOps<'_, Self>> {
        Some(self)
    }
}

impl HwWatchpoint for Adapted<'_, '_> {
    fn add_hw_watchpoint(&mut self, flat: u64, bytes: u64, kind: ext::WatchKind) -> TargetResult<bool, Self> {
        let focus = self.focus();
        let added = self.stub.watches.insert(self.stub.debugger, focus, flat, bytes, our_kind(kind));
        // gdb drops the text of this error.
        self.refuse(added.inspect_err(|error| log::warn!("cannot watch {flat:#x}: {error}"))).map(|()| true)
    }

    fn remove_hw_watchpoint(
        &mut self,
        flat: u64,
        bytes: u64,
        kind: ext::WatchKind,
    ) -> TargetResult<bool, Self> {
        let removed = self.stub.watches.remove(self.stub.debugger, flat, bytes, our_kind(kind));
        self.refuse(removed).map(|()| true)
    }
}

fn our_kind(kind: ext::WatchKind) -> WatchKind {
    match kind {
        ext::WatchKind::Write => WatchKind::Write,
        ext::WatchKind::Read => WatchKind::Read,
        ext::WatchKind::ReadWrite => WatchKind::Access,
    }
}

impl MonitorCmd for Adapted<'_, '_> {
    fn handle_monitor_cmd(&mut self, line: &[u8], _: ConsoleOutput<'_>) -> Result<(), Infallible> {
        let wave = self.focus().map(|focus| focus.wave);
        let line = String::from_utf8_lossy(line);
        let answer = self.stub.monitor.run(self.stub.debugger, wave, &line);
        if self.stub.monitor.is_busy() {
            return Ok(());
        }
        self.console = answer.unwrap_or_else(|error| format!("error: {error}")).trim_end().to_owned() + "\n";
        // lldb does not tell a stub of `thread select`, so its user may have another wave in mind.
        if self.stub.debugger.client() == Client::Lldb
            && monitor::depends_on_selection(&line)
            && let Some(info) = wave.and_then(|wave| self.stub.debugger.gpu().wave(wave))
        {
            self.console.insert_str(0, &format!("{info} (--wave {}):\n", info.id.0));
        }
        Ok(())
    }
}
