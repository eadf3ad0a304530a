//! gdbstub's `Target` over a debugger: waves are threads, and GPUVM with its windows is memory.

use std::convert::Infallible;

use gdbstub::common::Tid;
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{MultiThreadBase, MultiThreadResumeOps};
use gdbstub::target::ext::base::single_register_access::SingleRegisterAccessOps;
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps};
use gdbstub::target::ext::target_description_xml_override::TargetDescriptionXmlOverrideOps;
use gdbstub::target::ext::{breakpoints, exec_file, host_io, libraries};
use gdbstub::target::{Target, TargetError, TargetResult};

use super::dialect::Dialect;
use super::files::Files;
use super::oversight::Oversight;
use super::registers::{Amdgpu, FirstRegisters};
use super::resume::Actions;
use super::{description, notices};
use crate::control::Debugger;
use crate::model::{Address, Error, Focus, Result, Watch, WaveId};
use crate::server::monitor::Monitor;
use crate::source::view::NO_WAVES;

/// A wave's thread id is its `WaveId`. Clients give up on a target with no thread, so this one stands in.
pub const PLACEHOLDER: Tid = Tid::new(1 << 24).unwrap();

pub fn tid_of(wave: Option<WaveId>) -> Tid {
    wave.and_then(|wave| Tid::new(wave.0 as usize)).unwrap_or(PLACEHOLDER)
}

pub fn wave_of(tid: Tid) -> Option<WaveId> {
    (tid < PLACEHOLDER).then(|| WaveId(tid.get() as u32))
}

/// How the client's process is related to ours.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Stranger,
    /// It started us, for `--stdio`.
    Parent,
    /// We started it.
    Child,
}

pub struct Stub<'a> {
    pub debugger: &'a mut Debugger,
    pub monitor: &'a mut Monitor,
    pub dialect: &'static dyn Dialect,
    pub description: String,
    pub files: Files,
    pub actions: Actions,
    /// Each watchpoint under the address that the client gave.
    pub watches: Vec<(u64, Watch)>,
    /// The thread of the client's last `Hg`, or of the last stop.
    pub selected: Tid,
    /// A wave that has ended stays for one stop where the client would otherwise lose its place.
    pub ended: Option<WaveId>,
    pub placeholder_pc: u64,
    pub origin: Origin,
    /// Where the last read ended, if it was cut short.
    pub short_read_end: Option<u64>,
    /// Why the last packet failed. gdbstub sends only a number.
    pub refusal: Option<Error>,
    pub oversight: Oversight,
}

impl<'a> Stub<'a> {
    pub fn new(
        debugger: &'a mut Debugger,
        monitor: &'a mut Monitor,
        dialect: &'static dyn Dialect,
        origin: Origin,
    ) -> Result<Self> {
        Ok(Self {
            description: description::describe(&mut *debugger.gpu, dialect)?,
            files: Files::default(),
            debugger,
            monitor,
            dialect,
            actions: Actions::default(),
            watches: Vec::new(),
            selected: PLACEHOLDER,
            ended: None,
            placeholder_pc: NO_WAVES,
            origin,
            short_read_end: None,
            refusal: None,
            oversight: Oversight::default(),
        })
    }

    pub fn threads(&self) -> Vec<Tid> {
        let waves = self.debugger.listed().iter().chain(&self.ended);
        let threads: Vec<Tid> = waves.map(|wave| tid_of(Some(*wave))).collect();
        if threads.is_empty() { vec![PLACEHOLDER] } else { threads }
    }

    /// The thread's wave, if it has one that is resident.
    pub fn resident(&mut self, tid: Tid) -> Option<WaveId> {
        wave_of(tid).filter(|wave| self.debugger.gpu.wave(*wave).is_some())
    }

    pub fn focus(&mut self, tid: Tid) -> Option<Focus> {
        let wave = self.resident(tid)?;
        self.debugger.gpu.select(wave);
        Some(self.debugger.focus(wave))
    }

    /// The thread's name, and what is remarkable about it.
    pub fn title(&mut self, tid: Tid) -> (String, Option<String>) {
        let Some(wave) = wave_of(tid) else { return ("no waves".into(), None) };
        let Some(info) = self.debugger.gpu.wave(wave) else { return ("AMDGPU Wave (ended)".into(), None) };
        (info.to_string(), info.remark())
    }

    /// The warnings that the client cannot have seen on our standard error.
    pub fn notices(&self) -> String {
        Some(notices::take()).filter(|_| self.origin == Origin::Stranger).unwrap_or_default()
    }

    /// No error is fatal to the connection: the client is told, and debugging goes on.
    pub fn refuse<T>(&mut self, result: Result<T>) -> TargetResult<T, Self> {
        result.map_err(|error| {
            self.refusal = Some(error);
            TargetError::Errno(1)
        })
    }
}

impl Target for Stub<'_> {
    type Arch = Amdgpu;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, Amdgpu, Infallible> {
        BaseOps::MultiThread(self)
    }

    /// `session` reads gdbstub's replies before they go out.
    fn use_rle(&self) -> bool {
        false
    }

    fn use_fork_stop_reason(&self) -> bool {
        false
    }

    fn use_vfork_stop_reason(&self) -> bool {
        false
    }

    fn use_vforkdone_stop_reason(&self) -> bool {
        false
    }

    fn support_breakpoints(&mut self) -> Option<breakpoints::BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_monitor_cmd(&mut self) -> Option<MonitorCmdOps<'_, Self>> {
        Some(self)
    }

    fn support_target_description_xml_override(
        &mut self,
    ) -> Option<TargetDescriptionXmlOverrideOps<'_, Self>> {
        Some(self)
    }

    fn support_host_io(&mut self) -> Option<host_io::HostIoOps<'_, Self>> {
        Some(self)
    }

    fn support_exec_file(&mut self) -> Option<exec_file::ExecFileOps<'_, Self>> {
        Some(self)
    }

    fn support_libraries(&mut self) -> Option<libraries::LibrariesOps<'_, Self>> {
        if self.dialect.lists_libraries_as_svr4() { None } else { Some(self) }
    }

    fn support_libraries_svr4(&mut self) -> Option<libraries::LibrariesSvr4Ops<'_, Self>> {
        if self.dialect.lists_libraries_as_svr4() { Some(self) } else { None }
    }
}

impl MultiThreadBase for Stub<'_> {
    fn read_registers(&mut self, registers: &mut FirstRegisters, tid: Tid) -> TargetResult<(), Self> {
        let read = self.first_registers(tid);
        *registers = self.refuse(read)?;
        Ok(())
    }

    fn write_registers(&mut self, _: &FirstRegisters, _: Tid) -> TargetResult<(), Self> {
        self.refuse(Err(Error::Refused("registers are written one at a time".into())))
    }

    fn support_single_register_access(&mut self) -> Option<SingleRegisterAccessOps<'_, Tid, Self>> {
        Some(self)
    }

    fn read_addrs(&mut self, address: u64, buffer: &mut [u8], tid: Tid) -> TargetResult<usize, Self> {
        self.oversight.read(address, buffer.len());
        let focus = self.focus(tid);
        let Debugger { view, gpu, .. } = &mut *self.debugger;
        let read = match view.read(&mut **gpu, focus, address, buffer) {
            Ok(length) if length == 0 || self.dialect.is_misled_by(self, tid, address, buffer) => {
                Err(Error::Refused(format!("the memory at {} is unavailable", Address::global(address))))
            }
            read => read,
        };
        let short = read.as_ref().ok().filter(|length| **length < buffer.len());
        self.short_read_end = short.map(|length| address.wrapping_add(*length as u64));
        self.refuse(read)
    }

    fn write_addrs(&mut self, address: u64, bytes: &[u8], tid: Tid) -> TargetResult<(), Self> {
        // gdb probes for the binary write packet with an empty one.
        if bytes.is_empty() {
            return Ok(());
        }
        let focus = self.focus(tid);
        let written = self.debugger.edit().map(drop).and_then(|()| {
            let Debugger { view, gpu, .. } = &mut *self.debugger;
            view.write(&mut **gpu, focus, address, bytes)
        });
        self.debugger.view.invalidate();
        // gdb drops the text of this error.
        self.refuse(written.inspect_err(|error| log::warn!("cannot write to {address:#x}: {error}")))
    }

    fn list_active_threads(&mut self, each: &mut dyn FnMut(Tid)) -> Result<(), Infallible> {
        self.threads().into_iter().for_each(each);
        Ok(())
    }

    fn is_thread_alive(&mut self, tid: Tid) -> Result<bool, Infallible> {
        Ok(self.resident(tid).is_some() || self.threads().contains(&tid))
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }
}

impl MonitorCmd for Stub<'_> {
    fn handle_monitor_cmd(&mut self, line: &[u8], mut out: ConsoleOutput<'_>) -> Result<(), Infallible> {
        let wave = self.focus(self.selected).map(|focus| focus.wave);
        let answer = self.monitor.run(self.debugger, wave, &String::from_utf8_lossy(line));
        let answer = answer.unwrap_or_else(|error| format!("error: {error}"));
        gdbstub::outputln!(out, "{}{}", self.notices(), answer.trim_end());
        Ok(())
    }
}
