//! The ROCm process: its memory, what its runtime does in turn, and its threads as `ptrace` shows them.

use std::collections::BTreeMap;
use std::ops::Range;

use nix::libc::{PTRACE_EVENT_STOP, SIGABRT, SIGCONT, SIGKILL, SIGSTOP, SIGTRAP};

use super::PID;
use crate::model::LoadedCode;
use crate::os::{Errno, ProcessCall, Ptrace, Reply, SysResult};

/// The second is the runtime's, and only waits.
pub const THREADS: [i32; 2] = [PID, PID + 1];
/// The program's file, and where the code object lies in it.
pub const PROGRAM: &str = "/opt/my app";
pub const CODE_OFFSET: usize = 0x3000;

const RUNTIME: u64 = 0x7f10_0000_0000;
const R_BRK: u64 = RUNTIME;
pub const R_DEBUG: u64 = RUNTIME + 0x100;
const LINK_MAP: u64 = RUNTIME + 0x200;
/// `read_dispatch_id` in the `amd_queue_t`.
pub const READ_POINTER: u64 = RUNTIME + 0x380;
const URI: u64 = RUNTIME + 0xf00;
const CODE_OBJECT: u64 = 0x5600_0000_0000;
/// `endbr64; ret`.
const EMPTY_FUNCTION: [u8; 5] = [0xf3, 0x0f, 0x1e, 0xfa, 0xc3];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Started,
    /// In RUNTIME_ENABLE, until the debugger answers.
    Enabling,
    Enabled,
    Loading,
    Loaded,
    Dispatched,
    Aborting,
    Finished,
    Unloading,
    Unloaded,
    Disabling,
    /// Its memory goes some time before `wait` tells this status.
    Dying(i32),
    Zombie(i32),
}

#[derive(Default)]
pub struct HostMemory {
    /// Each with whether it maps a device.
    pub mappings: BTreeMap<u64, (Vec<u8>, bool)>,
}

impl HostMemory {
    pub fn map(&mut self, address: u64, bytes: Vec<u8>, device: bool) {
        self.mappings.insert(address, (bytes, device));
    }

    /// Up to `length` bytes, or none if they are not mapped.
    pub fn at(&self, address: u64, length: usize) -> &[u8] {
        let mapping = self.mappings.range(..=address).next_back();
        let rest = mapping
            .and_then(|(start, (bytes, _))| bytes.get((address - start) as usize..))
            .unwrap_or_default();
        &rest[..length.min(rest.len())]
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        let mapping = self.mappings.range_mut(..=address).next_back();
        let place = mapping
            .and_then(|(start, (all, _))| all.get_mut((address - start) as usize..)?.get_mut(..bytes.len()));
        place.map(|place| place.copy_from_slice(bytes)).is_some()
    }

    /// The first ranges, as long as `get_user_pages` can pin them.
    fn pinned<'a>(&self, ranges: &'a [Range<u64>]) -> SysResult<&'a [Range<u64>]> {
        if ranges.len() > 1024 {
            return Err(Errno::EINVAL);
        }
        let is_plain = |range: &&Range<u64>| {
            let mapping = self.mappings.range(..=range.start).next_back();
            mapping.is_some_and(|(start, (bytes, device))| !device && range.end <= start + bytes.len() as u64)
        };
        Some(&ranges[..ranges.iter().take_while(is_plain).count()])
            .filter(|ranges| !ranges.is_empty())
            .ok_or(Errno::EFAULT)
    }
}

/// A thread that is traced.
#[derive(Default)]
struct Tracee {
    stopped: bool,
    /// What `wait` will tell.
    status: Option<i32>,
}

pub struct Process {
    pub memory: HostMemory,
    pub stage: Stage,
    tracees: BTreeMap<i32, Tracee>,
    /// It is the debugger's child, and shuts its runtime down before it exits.
    launched: bool,
    job_stopped: bool,
    /// Whether the main thread stands after an `int3` in `R_BRK`.
    in_r_brk: bool,
}

impl Process {
    pub fn new(code: &LoadedCode, r_version: u64) -> Self {
        let mut memory = HostMemory::default();
        memory.map(RUNTIME, vec![0; 0x1000], false);
        memory.write(R_BRK, &EMPTY_FUNCTION);
        memory.write(R_DEBUG, bytemuck::bytes_of(&[r_version, LINK_MAP, R_BRK]));
        memory.write(LINK_MAP, bytemuck::bytes_of(&[code.load_bias, URI]));
        // The ring has gone round a few times.
        memory.write(READ_POINTER, &192u64.to_le_bytes());
        memory.map(CODE_OBJECT, code.elf.to_vec(), false);
        memory
            .write(URI, format!("memory://{PID}#offset={CODE_OBJECT:#x}&size={}", code.elf.len()).as_bytes());
        Self {
            memory,
            stage: Stage::Dispatched,
            tracees: BTreeMap::new(),
            launched: false,
            job_stopped: false,
            in_r_brk: false,
        }
    }

    /// Starts it afresh, stopped after its `exec`. This time it will load its code from its own file.
    pub fn spawn(&mut self, code: &LoadedCode) -> Reply {
        let uri =
            format!("file://{}#offset={CODE_OFFSET}&size={}\0", PROGRAM.replace(' ', "%20"), code.elf.len());
        self.memory.write(URI, uri.as_bytes());
        self.memory.write(R_DEBUG + 8, &[0; 8]);
        (self.stage, self.launched) = (Stage::Started, true);
        self.tracees.insert(PID, Tracee::default());
        self.signal(SIGTRAP);
        Reply::value(PID.into())
    }

    pub fn has_memory(&self) -> bool {
        (Stage::Started..=Stage::Disabling).contains(&self.stage)
    }

    pub fn runtime_is_enabled(&self) -> bool {
        (Stage::Enabling..=Stage::Unloaded).contains(&self.stage)
    }

    pub fn is_traced(&self) -> bool {
        !self.tracees.is_empty()
    }

    pub fn is_hooked(&self) -> bool {
        self.memory.at(R_BRK, EMPTY_FUNCTION.len()) != EMPTY_FUNCTION
    }

    pub fn runnable_stage(&self) -> Option<Stage> {
        let stopped = self.job_stopped || self.tracees.get(&PID).is_some_and(|main| main.stopped);
        (!stopped).then_some(self.stage)
    }

    /// The runtime has heard of a fault.
    pub fn abort(&mut self) {
        if self.has_memory() {
            self.stage = Stage::Aborting;
        }
    }

    pub fn wake_runtime(&mut self) {
        match self.stage {
            Stage::Enabling => self.stage = Stage::Enabled,
            Stage::Disabling => self.die(0),
            _ => {}
        }
    }

    pub fn finish(&mut self) {
        if self.launched { self.stage = Stage::Finished } else { self.die(0) }
    }

    /// Takes a step that does not involve KFD.
    pub fn go_on(&mut self) {
        self.in_r_brk = false;
        match self.stage {
            Stage::Enabled => self.call_r_brk(Stage::Loading, 0, 1),
            Stage::Loading => self.call_r_brk(Stage::Loaded, LINK_MAP, 0),
            Stage::Finished => self.call_r_brk(Stage::Unloading, LINK_MAP, 2),
            Stage::Unloading => self.call_r_brk(Stage::Unloaded, 0, 0),
            Stage::Aborting => self.signal(SIGABRT),
            Stage::Dying(status) => self.stage = Stage::Zombie(status),
            _ => {}
        }
    }

    fn call_r_brk(&mut self, next: Stage, map: u64, state: u64) {
        self.memory.write(R_DEBUG + 8, bytemuck::bytes_of(&[map, R_BRK, state]));
        self.stage = next;
        if self.is_hooked() {
            self.in_r_brk = true;
            self.signal(SIGTRAP);
        }
    }

    fn signal(&mut self, signal: i32) {
        match self.tracees.get_mut(&PID) {
            Some(main) => *main = Tracee { stopped: true, status: Some(signal << 8 | 0x7f) },
            None => self.deliver(signal),
        }
    }

    fn deliver(&mut self, signal: i32) {
        match signal {
            0 => {}
            SIGSTOP | SIGCONT => self.job_stopped = signal == SIGSTOP,
            _ => self.die(signal),
        }
    }

    fn die(&mut self, status: i32) {
        if self.has_memory() {
            (self.stage, self.job_stopped) = (Stage::Dying(status), false);
            self.tracees.values_mut().for_each(|tracee| *tracee = Tracee::default());
        }
    }

    pub fn call(&mut self, call: &ProcessCall) -> SysResult<Reply> {
        match *call {
            ProcessCall::Ptrace(tid, request) => self.ptrace(tid, request).map(Reply::value),
            ProcessCall::Wait { pid, .. } => self.wait(pid),
            ProcessCall::Kill { pid: PID, signal: signal @ (SIGKILL | SIGCONT) } => {
                // A tracer sees SIGCONT before the thread goes on.
                self.deliver(signal);
                if signal == SIGCONT {
                    self.signal(signal);
                }
                Ok(Reply::default())
            }
            ProcessCall::ReadMemory { pid: PID, ref ranges } if self.has_memory() => {
                let read =
                    |range: &Range<u64>| self.memory.at(range.start, (range.end - range.start) as usize);
                Ok(Reply::bytes(self.memory.pinned(ranges)?.iter().map(read).collect::<Vec<_>>().concat()))
            }
            ProcessCall::WriteMemory { pid: PID, ref ranges, ref bytes } if self.has_memory() => {
                let mut done = 0;
                for range in self.memory.pinned(ranges)? {
                    let length = (range.end - range.start) as usize;
                    self.memory.write(range.start, &bytes[done..done + length]);
                    done += length;
                }
                Ok(Reply::value(done as i64))
            }
            _ => Err(Errno::ESRCH),
        }
    }

    fn ptrace(&mut self, tid: i32, request: Ptrace) -> SysResult<i64> {
        if !self.has_memory() || !THREADS.contains(&tid) {
            return Err(Errno::ESRCH);
        }
        if let Ptrace::Seize { .. } = request {
            return self.tracees.insert(tid, Tracee::default()).map_or(Ok(0), |_| Err(Errno::EPERM));
        }
        let tracee = self.tracees.get_mut(&tid).ok_or(Errno::ESRCH)?;
        match request {
            Ptrace::Interrupt if !tracee.stopped => {
                *tracee =
                    Tracee { stopped: true, status: Some(PTRACE_EVENT_STOP << 16 | SIGTRAP << 8 | 0x7f) };
            }
            Ptrace::Interrupt => {}
            _ if !tracee.stopped => return Err(Errno::ESRCH),
            Ptrace::PeekUser { offset: 128 } => {
                return Ok(if tid == PID && self.in_r_brk { R_BRK as i64 + 1 } else { 0x40_1000 });
            }
            Ptrace::Continue { signal } => {
                (*tracee, self.in_r_brk) = (Tracee::default(), false);
                self.deliver(signal);
            }
            Ptrace::Detach { signal } => {
                self.tracees.remove(&tid);
                // Only half of the instruction at `R_BRK` is ahead of it.
                self.deliver(if tid == PID && self.in_r_brk { SIGTRAP } else { signal });
                // The stop has interrupted RUNTIME_ENABLE, and its retry finds no debugger.
                self.wake_runtime();
            }
            _ => return Err(Errno::EIO),
        }
        Ok(0)
    }

    fn wait(&mut self, tid: i32) -> SysResult<Reply> {
        let tell = |status: i32| Ok(Reply { value: tid.into(), bytes: status.to_le_bytes().into() });
        let others = self.tracees.keys().any(|&other| other != tid);
        match (self.tracees.get_mut(&tid), self.stage) {
            (None, Stage::Zombie(status)) if self.launched && tid == PID => tell(status),
            (None, _) if self.launched && tid == PID => Ok(Reply::default()),
            (None, _) => Err(Errno::ECHILD),
            (Some(_), Stage::Zombie(status)) if tid != PID || !others => {
                self.tracees.remove(&tid);
                tell(status)
            }
            (Some(tracee), _) => tracee.status.take().map_or(Ok(Reply::default()), tell),
        }
    }
}
