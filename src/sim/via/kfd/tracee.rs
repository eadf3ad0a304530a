//! The ROCm process: its stages, its loader, and its threads as `ptrace` shows them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nix::libc::{PTRACE_EVENT_STOP, SIGABRT, SIGCONT, SIGKILL, SIGSTOP, SIGTRAP};

use super::memory::AddressSpace;
use crate::model::LoadedCode;
use crate::os::{Errno, ProcessCall, Ptrace, Reply, SysResult};
use crate::sim::via::front::PID;

/// The second is the runtime's, and only waits.
pub const THREADS: [i32; 2] = [PID, PID + 1];
/// The program's file, and where the code object lies in it.
pub const PROGRAM: &str = "/opt/my app";
pub const CODE_OFFSET: usize = 0x3000;

const RUNTIME: u64 = 0x7f10_0000_0000;
const R_BRK: u64 = RUNTIME;
pub const R_DEBUG: u64 = RUNTIME + 0x100;
const LINK_MAP: u64 = RUNTIME + 0x200;
const URI: u64 = RUNTIME + 0xf00;
const CODE_OBJECT: u64 = 0x5600_0000_0000;
/// `endbr64; ret`.
const EMPTY_FUNCTION: [u8; 5] = [0xf3, 0x0f, 0x1e, 0xfa, 0xc3];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    /// Whether it is spawned or attached to decides how it begins.
    Unborn,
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

/// A thread that is traced.
#[derive(Default)]
struct Thread {
    stopped: bool,
    /// What `wait` will tell.
    status: Option<i32>,
}

pub struct Tracee {
    pub memory: Arc<AddressSpace>,
    pub stage: Stage,
    threads: BTreeMap<i32, Thread>,
    /// It is the debugger's child, and shuts its runtime down before it exits.
    launched: bool,
    job_stopped: bool,
    /// Whether the main thread stands after an `int3` in `R_BRK`.
    in_r_brk: bool,
}

impl Tracee {
    pub fn new(code: &LoadedCode, r_version: u64) -> Self {
        let memory = Arc::new(AddressSpace::default());
        memory.map(RUNTIME, vec![0; 0x1000], false);
        memory.put(R_BRK, &EMPTY_FUNCTION);
        memory.put(R_DEBUG, bytemuck::bytes_of(&[r_version, LINK_MAP, R_BRK]));
        memory.put(LINK_MAP, bytemuck::bytes_of(&[code.load_bias, URI]));
        memory.map(CODE_OBJECT, code.elf.to_vec(), false);
        memory.put(URI, format!("memory://{PID}#offset={CODE_OBJECT:#x}&size={}", code.elf.len()).as_bytes());
        Self {
            memory,
            stage: Stage::Unborn,
            threads: BTreeMap::new(),
            launched: false,
            job_stopped: false,
            in_r_brk: false,
        }
    }

    /// Starts it afresh, stopped after its `exec`. This time it will load its code from its own file.
    pub fn spawn(&mut self, code: &LoadedCode) -> Reply {
        let uri =
            format!("file://{}#offset={CODE_OFFSET}&size={}\0", PROGRAM.replace(' ', "%20"), code.elf.len());
        self.memory.put(URI, uri.as_bytes());
        self.memory.put(R_DEBUG + 8, &[0; 8]);
        (self.stage, self.launched) = (Stage::Started, true);
        self.threads.insert(PID, Thread::default());
        self.signal(SIGTRAP);
        Reply::value(PID.into())
    }

    pub fn has_memory(&self) -> bool {
        self.stage <= Stage::Disabling
    }

    pub fn is_traced(&self) -> bool {
        !self.threads.is_empty()
    }

    pub fn is_hooked(&self) -> bool {
        self.memory.at(R_BRK, EMPTY_FUNCTION.len()) != EMPTY_FUNCTION
    }

    pub fn runnable_stage(&self) -> Option<Stage> {
        let stopped = self.job_stopped || self.threads.get(&PID).is_some_and(|main| main.stopped);
        (!stopped && self.stage != Stage::Unborn).then_some(self.stage)
    }

    /// The runtime has heard of a fault.
    pub fn abort(&mut self) {
        if self.has_memory() {
            self.stage = Stage::Aborting;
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
        self.memory.put(R_DEBUG + 8, bytemuck::bytes_of(&[map, R_BRK, state]));
        self.stage = next;
        if self.is_hooked() {
            self.in_r_brk = true;
            self.signal(SIGTRAP);
        }
    }

    fn signal(&mut self, signal: i32) {
        match self.threads.get_mut(&PID) {
            Some(main) => *main = Thread { stopped: true, status: Some(signal << 8 | 0x7f) },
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

    pub fn die(&mut self, status: i32) {
        if self.has_memory() {
            (self.stage, self.job_stopped) = (Stage::Dying(status), false);
            self.memory.has_ended.store(true, Relaxed);
            self.threads.values_mut().for_each(|thread| *thread = Thread::default());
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
                    self.memory.put(range.start, &bytes[done..done + length]);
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
            return self.threads.insert(tid, Thread::default()).map_or(Ok(0), |_| Err(Errno::EPERM));
        }
        let thread = self.threads.get_mut(&tid).ok_or(Errno::ESRCH)?;
        match request {
            Ptrace::Interrupt if !thread.stopped => {
                *thread =
                    Thread { stopped: true, status: Some(PTRACE_EVENT_STOP << 16 | SIGTRAP << 8 | 0x7f) };
            }
            Ptrace::Interrupt => {}
            _ if !thread.stopped => return Err(Errno::ESRCH),
            Ptrace::PeekUser { offset: 128 } => {
                return Ok(if tid == PID && self.in_r_brk { R_BRK as i64 + 1 } else { 0x40_1000 });
            }
            Ptrace::Continue { signal } => {
                (*thread, self.in_r_brk) = (Thread::default(), false);
                self.deliver(signal);
            }
            Ptrace::Detach { signal } => {
                self.threads.remove(&tid);
                // Only half of the instruction at `R_BRK` is ahead of it.
                self.deliver(if tid == PID && self.in_r_brk { SIGTRAP } else { signal });
            }
            _ => return Err(Errno::EIO),
        }
        Ok(0)
    }

    fn wait(&mut self, tid: i32) -> SysResult<Reply> {
        let tell = |status: i32| Ok(Reply { value: tid.into(), bytes: status.to_le_bytes().into() });
        let others = self.threads.keys().any(|&other| other != tid);
        match (self.threads.get_mut(&tid), self.stage) {
            (None, Stage::Zombie(status)) if self.launched && tid == PID => tell(status),
            (None, _) if self.launched && tid == PID => Ok(Reply::default()),
            (None, _) => Err(Errno::ECHILD),
            (Some(_), Stage::Zombie(status)) if tid != PID || !others => {
                self.threads.remove(&tid);
                tell(status)
            }
            (Some(thread), _) => thread.status.take().map_or(Ok(Reply::default()), tell),
        }
    }
}
