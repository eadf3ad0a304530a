//! The simulated machine: its program takes a step, and its GPU runs a little, during each of the debugger's calls.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use nix::libc::SIGTRAP;
use serde::Deserialize;

use super::core::write_cores;
use super::memory::AddressSpace;
use super::rocr::{Exception, Rocr};
use super::tracee::{R_DEBUG, Stage, Tracee};
use crate::amdgpu::chip::Flag;
use crate::model::{Error, LoadedCode, Result, Scalar, WaveId};
use crate::os::{Fd, SysResult, kfd};
use crate::sim::kmd::{Driver, Topology};
use crate::sim::via::front::PID;
use crate::sim::via::machine::Machine;
use crate::sim::wave::Wave;
use crate::sim::{Config, Device, DeviceEvent, Runtime};

/// The process that makes the system calls.
pub const DEBUGGER: i32 = 1;
/// How many instructions the GPU runs during a system call.
const BUDGET: u64 = 4000;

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
    /// A wave has run past an access by the time it hears of the fault.
    late_faults: bool,
    /// A queue has a CU mask, with which gfx11 cannot be debugged.
    cu_mask: bool,
    /// A larger GPU, which a debugger is told is the next stepping of the chip.
    pub second_gpu: Option<SecondGpu>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SecondGpu {
    Idle,
    /// The program repeats its launch there while a debugger has the first GPU's waves stopped.
    Busy,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Node {
    Kfd,
    Memory,
    Pipe,
    CodeObject,
}

pub struct SimulatedHost {
    pub(super) setup: Setup,
    pub(super) rocr: Rocr,
    pub(super) tracee: Tracee,
    pub(super) debugger: Arc<AddressSpace>,
    pub(super) nodes: BTreeMap<Fd, Node>,
    pub(super) code: LoadedCode,
    /// Each word of GPUVM that the debugger has written, as it was before.
    pub(super) overwritten: BTreeMap<u64, u32>,
    launch: Runtime,
    awaits_debugger: bool,
    /// The waves whose fault has been made late.
    delayed: BTreeSet<WaveId>,
    /// What the runtime has been told that it should not have been.
    offence: Option<&'static str>,
}

impl SimulatedHost {
    /// Takes the launch out of the device's queue, for the program to submit through the driver.
    pub fn new(Machine { mut device, runtime: launch, .. }: Machine, setup: Setup) -> Result<Self> {
        let mut topology = Topology::new(device.chip(), 1 + u32::from(setup.second_gpu.is_some()))?;
        topology.xccs = if topology.asic.gc >= [9, 4, 3] && !device.chip().wave32 { 2 } else { 1 };
        topology.gives_fault_address = setup.fault_address;
        let dispatches = Vec::from_iter(device.dispatches().cloned());
        let queue = device.queue_mut(launch.dispatch.queue);
        let trap_handler = queue.and_then(|queue| queue.trap_handler).unwrap_or_default();
        device.destroy_queue(launch.dispatch.queue);
        let code = device.symbols.code_objects().next().expect("the runtime has loaded one").clone();
        let tracee = Tracee::new(&code, setup.r_version.unwrap_or(11));
        let debugger = Arc::new(AddressSpace::default());
        debugger.tracee.get_or_init(|| tracee.memory.clone());
        let start = || {
            let mut driver = Driver::new(topology, Config::default());
            driver.open(DEBUGGER, || Ok(debugger.clone()))?;
            driver.open(PID, || Ok(tracee.memory.clone()))?;
            Rocr::new(driver, tracee.memory.clone(), dispatches, trap_handler)
        };
        let mut rocr =
            start().map_err(|errno| Error::System(format!("cannot simulate KFD: {}", errno.desc())))?;
        rocr.process().device = device;
        let (nodes, overwritten, delayed) = Default::default();
        Ok(Self {
            setup,
            rocr,
            tracee,
            debugger,
            nodes,
            code,
            overwritten,
            launch,
            awaits_debugger: false,
            delayed,
            offence: None,
        })
    }

    pub(super) fn device(&mut self) -> &mut Device {
        &mut self.rocr.process().device
    }

    /// Runs the program until the launch's first waves are resident. They stay there until a debugger resumes them.
    pub(super) fn start(&mut self) {
        self.tracee.stage = Stage::Started;
        while self.rocr.queues.first().is_none_or(|queue| queue.submitted == 0) {
            self.run_program().expect("the driver takes what the runtime asks");
        }
        self.awaits_debugger = true;
        self.rocr.driver.run(0);
        for id in self.waves_where(|_| true).into_iter().filter(|_| self.setup.junk_ttmps).collect::<Vec<_>>()
        {
            let wave = self.device().wave_mut(id).expect("it is resident");
            (6..=11).for_each(|ttmp| wave.set_scalar(Scalar::Ttmp(ttmp), 0x7654_3210));
        }
    }

    pub(super) fn take_turn(&mut self) {
        self.run_program().expect("the driver takes what the runtime asks");
        let process = self.rocr.process();
        self.awaits_debugger &= process.resumes == 0;
        if self.setup.hang_at_resume == Some(process.resumes) && !process.is_hung {
            process.hang("the scenario says so");
        }
        if self.tracee.has_memory() && !self.awaits_debugger {
            self.rocr.driver.run(BUDGET);
        }
        if self.setup.late_faults || self.setup.r_version == Some(9) {
            self.alter_stopped_waves();
        }
    }

    /// One step of the program's main thread.
    fn run_program(&mut self) -> SysResult<()> {
        let Some(stage) = self.tracee.runnable_stage() else { return Ok(()) };
        let (topology, mode) = (self.rocr.driver.topology, if self.setup.junk_ttmps { 1 } else { 3 });
        let gpus = Vec::from_iter(topology.gpu_ids());
        // libhsakmt maps a save area from the render node where there is no SVM, as on gfx10.1.
        let device_memory = topology.asic.gc[..2] == [10, 1];
        match stage {
            Stage::Started | Stage::Enabling => {
                self.tracee.stage =
                    if self.rocr.enable(R_DEBUG, mode)? { Stage::Enabled } else { Stage::Enabling };
            }
            Stage::Loaded => {
                self.rocr.create_queue(gpus[0], device_memory, self.setup.cu_mask)?;
                self.tracee.stage = Stage::Dispatched;
            }
            Stage::Dispatched => {
                let is_due = self.setup.second_gpu == Some(SecondGpu::Busy) && self.rocr.queues.len() == 1;
                if is_due && self.device().launch_halted {
                    self.rocr.create_queue(gpus[1], device_memory, false)?;
                }
                if let Some(exception) = self.rocr.take_exception()? {
                    self.abort(exception);
                } else if self.rocr.submit() && self.rocr.destroy_queues()? {
                    let ended = self.launch.observe(&self.rocr.process().device, &[DeviceEvent::Idle]);
                    ended.unwrap_or_else(|error| log::error!("{error}"));
                    self.tracee.finish();
                }
            }
            Stage::Unloaded | Stage::Disabling => match self.rocr.enable(0, 0)? {
                true => self.tracee.die(0),
                false => self.tracee.stage = Stage::Disabling,
            },
            _ => self.tracee.go_on(),
        }
        Ok(())
    }

    fn abort(&mut self, exception: Exception) {
        self.offence = match exception {
            Exception::OfQueue(kfd::WAVE_TRAP) => Some("a trap, which has killed the process"),
            Exception::PageFault { gpu_id: 0 } => Some("a report of a page fault at address 0"),
            _ => None,
        };
        if let Some(folder) = self.setup.cores.take() {
            let id = self.rocr.queues[0].id;
            self.rocr.process().save(id);
            let written = write_cores(self.rocr.process(), &self.tracee.memory, &folder);
            written.expect("the folder for cores is writable");
        }
        self.tracee.abort();
    }

    /// Makes them look as other hardware, or an older trap handler, leaves them.
    fn alter_stopped_waves(&mut self) {
        let abi = self.device().abi().clone();
        for id in self.waves_where(|wave| abi.is_stopped(wave)) {
            let device = &mut self.rocr.process().device;
            let pc = device.wave(id).and_then(|wave| abi.pc(wave)).unwrap_or_default();
            let size = device.disassemble(id, pc).map_or(0, |(bytes, _)| bytes.len() as u64);
            let wave = device.wave_mut(id).expect("it is resident");
            if self.setup.late_faults && wave.flag(Flag::MemViol) && self.delayed.insert(id) {
                abi.set_pc(wave, pc + size);
            }
            // Before version 10, ROCr's handler for gfx94x leaves whatever was in this bit.
            if self.setup.r_version == Some(9) {
                wave.set_scalar(Scalar::Ttmp(6), wave.scalar(Scalar::Ttmp(6)) | 1 << 31);
            }
        }
    }

    fn waves_where(&mut self, test: impl Fn(&Wave) -> bool) -> Vec<WaveId> {
        let device = &*self.device();
        device.waves().filter(|&wave| device.wave(wave).is_some_and(&test)).collect()
    }

    /// Everything that is not as the debugger found it, a phrase each.
    pub(super) fn changes(&mut self) -> Vec<String> {
        // The runtime may have yet to hear of what the debugger told it last.
        (0..2).for_each(|_| self.take_turn());
        let killed = self.tracee.stage == Stage::Zombie(SIGTRAP);
        if let Some(offence) = self.offence.or(killed.then_some("a trap, which has killed the process")) {
            return vec![offence.into()];
        }
        if !self.tracee.has_memory() || self.tracee.stage == Stage::Aborting {
            return Vec::new();
        }
        let halted = self.waves_where(|wave| wave.flag(Flag::Halt) || wave.flag(Flag::DebugEn));
        let numbered = self.waves_where(|wave| wave.scalar(Scalar::Ttmp(5)) != 0);
        let process = self.rocr.process();
        // Nobody can reach the waves of a GPU that hangs by itself.
        let lost = process.is_hung && self.setup.hang_at_resume.is_some();
        let is_changed_code = |(&address, &old): (&u64, &u32)| {
            let (memory, mut now) = (process.device.memory(), [0; 4]);
            memory.read(address, &mut now);
            memory.is_executable(address)
                && u32::from_le_bytes(now) != old
                && is_patch(u32::from_le_bytes(now))
        };
        [
            (process.is_debugged(), "debugging is enabled"),
            (process.is_hung && !lost, "the GPU hangs"),
            (self.overwritten.iter().any(is_changed_code), "a breakpoint is planted"),
            (!halted.is_empty() && !lost, "waves are halted"),
            (!numbered.is_empty() && !lost, "waves keep their numbers"),
            (self.tracee.is_traced(), "the process is traced"),
            (self.tracee.is_hooked(), "the loader is patched"),
            (matches!(self.tracee.stage, Stage::Enabling | Stage::Disabling), "the runtime waits"),
        ]
        .into_iter()
        .filter(|&(wrong, _)| wrong)
        .map(|(_, what)| what.into())
        .collect()
    }
}

/// `s_trap 1` before gfx11 and from it on, or `s_nop 0`.
fn is_patch(word: u32) -> bool {
    matches!(word, 0xbf92_0001 | 0xbf90_0001 | 0xbf80_0000)
}
