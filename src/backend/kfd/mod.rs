//! A ROCm process's waves, through the debugger interface of KFD.
//!
//! No wave is read in place. Suspending a queue makes the hardware save its waves into the process's memory,
//! where we read and edit them, and resuming it loads them back.

mod code;
mod doctor;
mod events;
mod gpu;
mod watch;
mod waves;

use std::os::fd::OwnedFd;
use std::time::Duration;

use code::Code;
pub use doctor::doctor;
use watch::Watches;
use waves::Waves;

use crate::amdgpu::cwsr::Layout;
use crate::model::{Error, Evidence, Result};
use crate::os::kfd::{self, DebugTrap, DeviceEntry, RuntimeInfo};
use crate::os::memory::Memory;
use crate::os::tracer::Tracer;
use crate::os::{Errno, File, Sys, failed, twice};

pub struct Kfd {
    sys: Sys,
    link: Link,
    memory: Memory,
    /// The address of the loader's `r_debug`, while the runtime is up.
    runtime: Option<u64>,
    waves: Waves,
    watches: Watches,
    code: Code,
    /// The page faults since the last resume.
    evidence: Evidence,
    /// When to suspend the queues to see whether a wave has ended, and how long to wait after that.
    next_look: Option<(Duration, Duration)>,
}

/// Our hold on the process. Dropping it gives the process back, but for what we did to its waves.
struct Link {
    trap: DebugTrap,
    /// KFD writes a byte for each exception.
    pipe: [File; 2],
    pollable: Option<OwnedFd>,
    enabled: bool,
    tracer: Tracer,
}

impl Kfd {
    /// Returns with the waves at rest. The process's own threads run on.
    pub fn attach(sys: Sys, pid: i32) -> Result<Self> {
        let kfd = doctor::open_kfd(&sys).map_err(Error::System)?;
        let link = Link::new(&sys, kfd, Tracer::attach(&sys, pid)?)?;
        Self::new(sys, link)
    }

    /// The program starts at the first resume. Without `stdio`, it leaves our standard input and output alone.
    pub fn launch(sys: Sys, command: &[String], stdio: bool) -> Result<Self> {
        let kfd = doctor::open_kfd(&sys).map_err(Error::System)?;
        let link = Link::new(&sys, kfd, Tracer::launch(&sys, command, stdio)?)?;
        Self::new(sys, link)
    }

    fn new(sys: Sys, mut link: Link) -> Result<Self> {
        let runtime = link.enable()?;
        let memory = Memory::open(&sys, link.tracer.pid)?;
        let (devices, others) = choose_devices(&link.trap)?;
        let chip = devices[0].chip()?;
        let mut code = Code::default();
        for other in
            others.iter().filter_map(|device| device.chip().ok()).filter(|other| other.mach != chip.mach)
        {
            log::warn!("debugging the waves on {}, and not those on {}", chip.name, other.name);
            code.foreign.push(other.mach);
        }
        let mut waves = Waves::new(Layout::of(chip)?, devices)?;
        waves.junk_ttmps =
            runtime.runtime_state != kfd::RUNTIME_DISABLED && !waves.devices[0].sets_ttmps_up(&runtime);
        let (watches, evidence) = Default::default();
        let mut kfd =
            Self { sys, link, memory, runtime: None, waves, watches, code, evidence, next_look: None };
        kfd.follow_runtime(runtime)?;
        kfd.come_to_rest()?;
        kfd.waves.events.clear();
        kfd.link.tracer.keep_alive();
        Ok(kfd)
    }

    /// Each step is tried again if it fails, and no failure keeps us from the next step.
    fn leave(&mut self) -> Result<()> {
        let waves = twice(|| match self.runtime.is_some() && self.link.tracer.is_traced() {
            true => self.waves.release(&self.link.trap, &mut self.memory),
            false => Ok(()),
        });
        self.forget_runtime();
        waves.and(self.link.leave())
    }
}

impl Drop for Kfd {
    fn drop(&mut self) {
        if let Err(error) = self.leave() {
            log::warn!("{error}");
        }
    }
}

impl Link {
    fn new(sys: &Sys, kfd: File, tracer: Tracer) -> Result<Self> {
        let pipe = sys.pipe().map_err(failed("make a pipe"))?;
        Ok(Self {
            trap: DebugTrap { kfd, pid: tracer.pid },
            pollable: pipe[0].pollable(),
            pipe,
            enabled: false,
            tracer,
        })
    }

    fn enable(&mut self) -> Result<RuntimeInfo> {
        let exceptions = waves::WAVE_EXCEPTIONS | kfd::DEVICE_MEMORY_VIOLATION | kfd::PROCESS_RUNTIME;
        let refused =
            |why: &str| Error::System(format!("KFD will not debug process {}: {why}", self.tracer.pid));
        let runtime = self.trap.enable(exceptions, &self.pipe[1]).map_err(|errno| match errno {
            Errno::EALREADY => refused("another debugger has it; end that one"),
            Errno::EBUSY => {
                refused("it uses cooperative launches, which this GPU cannot debug; use `attach --gpu`")
            }
            Errno::ENODEV => {
                refused("one of the machine's GPUs is older than gfx9; remove it, or use `attach --gpu`")
            }
            Errno::EINVAL => refused("hardware scheduling is off; see `wavestub doctor`"),
            _ => failed("enable debugging")(errno),
        })?;
        self.enabled = true;
        Ok(runtime)
    }

    fn leave(&mut self) -> Result<()> {
        let mut disabled = Ok(());
        if self.enabled && self.tracer.is_traced() {
            disabled = twice(|| self.trap.disable().map_err(failed("disable debugging")));
        }
        self.enabled = false;
        // Stopping its threads also ends a wait of the runtime's for our answer.
        disabled.and(self.tracer.leave())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Err(error) = self.leave() {
            log::warn!("{error}");
        }
    }
}

/// The GPUs to debug, which must be of one kind, and the rest. That is the kind of the largest GPU in use, or
/// failing that, of the largest.
fn choose_devices(trap: &DebugTrap) -> Result<(Vec<DeviceEntry>, Vec<DeviceEntry>)> {
    let devices = trap.devices().map_err(failed("list the GPUs"))?;
    let queues = trap.queues().map_err(failed("list the queues"))?;
    let rank = |device: &&DeviceEntry| {
        let in_use = queues.iter().any(|queue| queue.gpu_id == device.gpu_id);
        (in_use, doctor::debuggable(device).is_ok(), device.simd_count)
    };
    let best = *devices
        .iter()
        .max_by_key(rank)
        .ok_or_else(|| Error::System("the process may use no GPU: see `wavestub doctor`".into()))?;
    doctor::debuggable(&best).map_err(Error::System)?;
    Ok(devices.into_iter().partition(|device| device.gfx_target_version == best.gfx_target_version))
}
