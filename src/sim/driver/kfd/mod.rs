//! A simulated KFD, and a ROCm process that runs one kernel on it.

mod asic;
mod core;
mod ioctl;
#[cfg(test)]
mod kernel_handler;
mod process;
mod save;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use asic::Asic;
use ioctl::{Debug, code};
use nix::libc::SIGTRAP;
use process::{Process, Stage};
use save::SaveArea;
use serde::Deserialize;

use super::front::{Driver, PID};
use crate::amdgpu::chip::Flag;
use crate::model::{Address, Result, Scalar, Space, WaveId};
use crate::os::{Errno, Fd, Pointee, ProcessCall, Reply, SysResult};
use crate::sim::DeviceEvent;
use crate::sim::driver::machine::Machine;
use crate::sim::wave::Wave;

const GPU_ID: u32 = 0x1d0c;
/// How many instructions the GPU runs during a system call.
const BUDGET: u64 = 4000;

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Kfd,
    Memory,
    Pipe,
    CodeObject,
}

/// How the machine differs from the usual one.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setup {
    /// The runtime was started without `HSA_ENABLE_DEBUG`, so the first waves have junk in their TTMPs.
    junk_ttmps: bool,
    /// The GPU hangs when the queue has been resumed this often.
    hang_at_resume: Option<u32>,
    /// Where the runtime leaves core files when it aborts.
    cores: Option<PathBuf>,
    r_version: Option<u64>,
    /// KFD gives the address of a page fault, as Linux 6.12 does not.
    fault_address: bool,
    /// Without precise memory, a wave has run past an access by the time it hears of the fault.
    late_faults: bool,
    /// A queue has a CU mask, with which gfx11 cannot be debugged.
    cu_mask: bool,
}

pub struct Amdkfd {
    setup: Setup,
    machine: Machine,
    asic: &'static Asic,
    process: Process,
    nodes: BTreeMap<Fd, Node>,
    /// `None` unless a debugger has enabled the trap.
    debug: Option<Debug>,
    queue: Queue,
    area: SaveArea,
    /// The GPU preempts nothing any more.
    hung: bool,
    /// Each word of GPUVM that was written from outside, as it was before.
    overwritten: BTreeMap<u64, u32>,
    resumes: u32,
    /// A wave has met a breakpoint or a step after the debugger left.
    fell_into_a_trap: bool,
    /// The runtime has been told of a page fault, with no address for it.
    false_page_fault: bool,
}

/// The process's one compute queue.
#[derive(Default)]
struct Queue {
    exists: bool,
    suspended: bool,
    /// The waves stay at their first instruction until a debugger has seen them there.
    waiting: bool,
    exceptions: u64,
}

impl Amdkfd {
    /// A process whose kernel has been dispatched. Launching it instead takes it back to its start.
    pub fn new(mut machine: Machine, setup: Setup) -> Result<Self> {
        let asic = Asic::of(machine.chip())?;
        let mut process = Process::new(machine.code(), setup.r_version.unwrap_or(11));
        let area = SaveArea::new(asic, &mut machine, &mut process.memory);
        let mut driver = Self {
            setup,
            machine,
            asic,
            process,
            nodes: BTreeMap::new(),
            debug: None,
            queue: Queue { exists: true, waiting: true, exceptions: code::QUEUE_NEW, suspended: false },
            area,
            hung: false,
            overwritten: BTreeMap::new(),
            resumes: 0,
            fell_into_a_trap: false,
            false_page_fault: false,
        };
        for id in driver.waves_where(|_| true).into_iter().filter(|_| driver.setup.junk_ttmps) {
            let wave = driver.machine.wave_mut(id).expect("it is resident");
            (6..=11).for_each(|ttmp| wave.set_scalar(Scalar::Ttmp(ttmp), 0x7654_3210));
        }
        Ok(driver)
    }

    /// One step of the program's main thread.
    fn run_program(&mut self) {
        let Some(stage) = self.process.runnable_stage() else { return };
        let waits = self.debug.is_some();
        match stage {
            Stage::Started | Stage::Unloaded => {
                let enabling = stage == Stage::Started;
                if !enabling {
                    self.deactivate();
                }
                self.debug.iter_mut().for_each(|debug| debug.raise(code::PROCESS_RUNTIME));
                self.process.stage = if enabling { Stage::Enabling } else { Stage::Disabling };
                if !waits {
                    self.process.wake_runtime();
                }
            }
            Stage::Loaded => {
                (self.queue.exists, self.queue.exceptions) = (true, code::QUEUE_NEW);
                for wave in self.waves_where(|_| true) {
                    let halted = self.machine.launch_halted;
                    self.machine.wave_mut(wave).expect("it is resident").set_flag(Flag::Halt, halted);
                }
                self.process.stage = Stage::Dispatched;
            }
            // Destroying a queue waits until it is resumed.
            Stage::Dispatched if self.machine.is_idle() && !self.queue.suspended => {
                self.queue = Default::default();
                self.process.finish();
            }
            Stage::Dying(_) => {
                (self.queue, self.debug) = Default::default();
                self.process.go_on();
            }
            _ => self.process.go_on(),
        }
    }

    fn run_gpu(&mut self) {
        if !self.queue.exists || self.queue.suspended || self.queue.waiting || self.hung {
            return;
        }
        if let Err(error) = self.machine.run(BUDGET) {
            log::error!("{error}");
        }
        self.take_interrupts();
    }

    fn take_interrupts(&mut self) {
        while !self.machine.events.is_empty() {
            for signal in std::mem::take(&mut self.machine.events) {
                match signal {
                    DeviceEvent::Trapped(trapped) => {
                        let address = trapped.fault.as_ref().and_then(|fault| fault.address);
                        self.interrupt(trapped.wave, address);
                    }
                    DeviceEvent::Watched(wave, index, _) => self.hit_watch(wave, index),
                    _ => {}
                }
            }
        }
    }

    /// Tells the debugger what ROCr's handler would, or the runtime if there is no debugger.
    fn interrupt(&mut self, wave: WaveId, address: Option<Address>) {
        let abi = self.machine.abi().clone();
        let Some(pc) = self.machine.wave(wave).and_then(|wave| abi.pc(wave)) else { return };
        let size = self.machine.disassemble(wave, pc).map_or(0, |(bytes, _)| bytes.len() as u64);
        let Some(wave) = self.machine.wave_mut(wave) else { return };
        // Before version 10, ROCr's handler for gfx94x leaves whatever was in this bit.
        if self.setup.r_version == Some(9) && self.asic.xccs > 1 {
            wave.set_scalar(Scalar::Ttmp(6), wave.scalar(Scalar::Ttmp(6)) | 1 << 31);
        }
        if address.is_some() && self.setup.late_faults && !self.debug.as_ref().is_some_and(|it| it.precise) {
            abi.set_pc(wave, pc + size);
        }
        let address = address.filter(|address| address.space == Space::Global && address.offset < 1 << 47);
        wave.set_flag(Flag::XnackError, address.is_some());
        let exception = if address.is_some() {
            code::WAVE_MEMORY_VIOLATION
        } else if wave.flag(Flag::MemViol) {
            code::WAVE_APERTURE_VIOLATION
        } else if wave.flag(Flag::IllegalInst) {
            code::WAVE_ILLEGAL_INSTRUCTION
        } else if wave.scalar(Scalar::Ttmp(6)) >> 25 & 15 == 2 {
            code::WAVE_ABORT
        } else {
            code::WAVE_TRAP
        };
        let Some(debug) = &mut self.debug else {
            self.fell_into_a_trap |= exception == code::WAVE_TRAP;
            return self.abort();
        };
        self.queue.exceptions |= exception;
        debug.notify(exception);
        if let Some(Address { space: Space::Global, offset }) = address {
            debug.page_fault(offset & !0xfff);
        }
    }

    fn hit_watch(&mut self, id: WaveId, index: usize) {
        let Some(number) = self.debug.as_ref().and_then(|debug| debug.watch_number(index)) else { return };
        let launched_watching =
            self.debug.as_ref().is_some_and(|debug| debug.launch_watching) && !self.area.has_held(id);
        let Some(wave) = self.machine.wave_mut(id) else { return };
        if launched_watching {
            self.asic.enable_watches(wave);
        }
        // A stepping wave has trapped already.
        if self.asic.raise_watch(wave, number) && !wave.flag(Flag::Halt) {
            self.machine.trap(id);
        }
    }

    fn suspend(&mut self) {
        if !std::mem::replace(&mut self.queue.suspended, true) {
            self.mistake_saves_for_steps();
            self.area.save(&mut self.machine, &mut self.process.memory);
        }
    }

    fn resume(&mut self) {
        self.queue.waiting = false;
        if std::mem::take(&mut self.queue.suspended) {
            self.resumes += 1;
            self.hung |= !self.area.restore(&mut self.machine, &self.process.memory);
            self.hung |= self.setup.hang_at_resume == Some(self.resumes);
            // The scheduler preempts queues of its own accord too.
            if self.resumes.is_multiple_of(4) {
                self.mistake_saves_for_steps();
            }
        }
    }

    /// `SINGLE_STEP_MISSED_WORKAROUND` of the kernel's handler.
    fn mistake_saves_for_steps(&mut self) {
        if self.machine.chip().flag(Flag::TrapAfterInst).is_none() {
            let stepping = self.waves_where(|wave| wave.flag(Flag::DebugEn) && !wave.flag(Flag::Halt));
            for wave in stepping {
                save::leave_barrier(self.asic, &mut self.machine, wave);
                self.machine.trap(wave);
            }
            self.take_interrupts();
        }
    }

    /// The runtime has heard of a fault.
    fn abort(&mut self) {
        if let Some(folder) = self.setup.cores.take() {
            self.suspend();
            self.write_cores(&folder).expect("the folder for cores is writable");
        }
        self.process.abort();
    }

    fn waves_where(&mut self, test: impl Fn(&Wave) -> bool) -> Vec<WaveId> {
        let waves: Vec<_> = self.machine.waves().collect();
        waves.into_iter().filter(|&wave| self.machine.wave(wave).is_some_and(&test)).collect()
    }

    /// `/proc/PID/mem`, which reaches VRAM too.
    fn read_memory(&mut self, address: u64, length: usize) -> SysResult<Vec<u8>> {
        if !self.process.has_memory() {
            return Ok(Vec::new());
        }
        let mut bytes = self.process.memory.at(address, length).to_vec();
        if bytes.is_empty() {
            bytes.resize(length, 0);
            let length = self.machine.read(Address::global(address), &mut bytes);
            bytes.truncate(length);
        }
        if bytes.is_empty() && length > 0 { Err(Errno::EIO) } else { Ok(bytes) }
    }

    fn write_memory(&mut self, address: u64, bytes: &[u8]) -> SysResult<usize> {
        let old = self.read_memory(address, bytes.len())?;
        let bytes = &bytes[..old.len()];
        if !bytes.is_empty() && !self.process.memory.write(address, bytes) {
            self.machine.write(Address::global(address), bytes).map_err(|_| Errno::EIO)?;
            if let Ok(word) = old.try_into() {
                self.overwritten.entry(address).or_insert(u32::from_le_bytes(word));
            }
        }
        Ok(bytes.len())
    }
}

impl Driver for Amdkfd {
    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let node = "/sys/class/kfd/kfd/topology/nodes";
        let gpu = format!(
            "simd_count 256\ngfx_target_version {}\nfw_version 469\ncapability {}\n",
            asic::target_version(self.machine.chip()),
            self.asic.capability()
        );
        let threads = process::THREADS.map(|tid| (format!("/proc/{PID}/task/{tid}/comm"), "rocm".into()));
        [
            (format!("{node}/0/properties"), "cpu_cores_count 8\nsimd_count 0\n".into()),
            (format!("{node}/1/properties"), gpu),
            ("/proc/sys/kernel/yama/ptrace_scope".into(), "1\n".into()),
        ]
        .into_iter()
        .chain(threads)
        .map(|(path, text): (String, String)| (path, text.into_bytes()))
        .collect()
    }

    fn open(&mut self, fd: Fd, path: &str) -> SysResult<()> {
        let node = match path.strip_prefix(&format!("/proc/{PID}/")) {
            None if path == "/dev/kfd" => Node::Kfd,
            Some(_) if !self.process.has_memory() => return Err(Errno::ESRCH),
            Some("mem") => Node::Memory,
            Some(file) if file.strip_prefix("root") == Some(process::PROGRAM) => Node::CodeObject,
            _ => return Err(Errno::ENOENT),
        };
        self.nodes.insert(fd, node);
        Ok(())
    }

    fn close(&mut self, fd: Fd) {
        self.nodes.remove(&fd);
    }

    fn read(&mut self, fd: Fd, offset: Option<u64>, length: usize) -> SysResult<Vec<u8>> {
        match (self.nodes[&fd], offset) {
            (Node::Memory, Some(address)) => self.read_memory(address, length),
            (Node::CodeObject, Some(offset)) => {
                let program = [&[0; process::CODE_OFFSET][..], &self.machine.code().elf, b"more"].concat();
                Ok(program.into_iter().skip(offset as usize).take(length).collect())
            }
            (Node::Pipe, None) => {
                let waiting = self.debug.as_mut().map_or(0, |debug| std::mem::take(&mut debug.unread));
                if waiting == 0 { Err(Errno::EAGAIN) } else { Ok(vec![b'.'; waiting.min(length)]) }
            }
            _ => Err(Errno::EINVAL),
        }
    }

    fn write(&mut self, fd: Fd, offset: u64, bytes: &[u8]) -> SysResult<usize> {
        match self.nodes[&fd] {
            Node::Memory => self.write_memory(offset, bytes),
            _ => Err(Errno::EINVAL),
        }
    }

    fn ioctl(
        &mut self,
        fd: Fd,
        request: u32,
        argument: &mut [u8],
        pointee: Option<&mut Pointee>,
    ) -> SysResult<i64> {
        if self.nodes[&fd] != Node::Kfd {
            return Err(Errno::ENOTTY);
        }
        self.kfd_ioctl(request, argument, pointee)
    }

    fn pipe(&mut self, read: Fd, write: Fd) -> SysResult<()> {
        self.nodes.extend([(read, Node::Pipe), (write, Node::Pipe)]);
        Ok(())
    }

    fn process(&mut self, call: &ProcessCall) -> SysResult<Reply> {
        if matches!(call, ProcessCall::Spawn { .. }) {
            self.queue = Queue::default();
            return Ok(self.process.spawn(self.machine.code()));
        }
        self.process.call(call)
    }

    fn elapse(&mut self, _time: Duration) {
        self.run_program();
        self.run_gpu();
    }

    fn left_behind(&mut self) -> Vec<String> {
        if self.fell_into_a_trap || self.process.stage == Stage::Zombie(SIGTRAP) {
            return vec!["a trap, which has killed the process".into()];
        }
        if self.false_page_fault {
            return vec!["a report of a page fault at address 0".into()];
        }
        if !self.process.has_memory() || self.process.stage == Stage::Aborting {
            return Vec::new();
        }
        // Nobody can reach the waves of a GPU that hangs by itself.
        let lost = self.hung && self.setup.hang_at_resume.is_some();
        let halted = self.waves_where(|wave| wave.flag(Flag::Halt) || wave.flag(Flag::DebugEn));
        let numbered = self.waves_where(|wave| wave.scalar(Scalar::Ttmp(5)) != 0);
        let s_trap = self.asic.s_trap_1;
        let is_planted = |(&address, &old): (&u64, &u32)| {
            let mut now = [0; 4];
            self.machine.memory().read(address, &mut now);
            u32::from_le_bytes(now) == s_trap && old != s_trap
        };
        [
            (self.debug.is_some(), "debugging is enabled"),
            (self.hung && !lost, "the GPU hangs"),
            (self.overwritten.iter().any(is_planted), "a breakpoint is planted"),
            (!halted.is_empty() && !lost, "waves are halted"),
            (!numbered.is_empty() && !lost, "waves keep their numbers"),
            (self.process.is_traced(), "the process is traced"),
            (self.process.is_hooked(), "the loader is patched"),
            (matches!(self.process.stage, Stage::Enabling | Stage::Disabling), "the runtime waits"),
        ]
        .into_iter()
        .filter(|(wrong, _)| *wrong)
        .map(|(_, what)| what.into())
        .collect()
    }
}
