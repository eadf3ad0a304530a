//! The connection to one process: its tracer, and its debug trap in KFD.

use std::os::fd::OwnedFd;

use super::doctor;
use crate::model::{Error, Result};
use crate::os::kfd::{self, DebugTrap, DeviceEntry, RuntimeInfo};
use crate::os::tracer::Tracer;
use crate::os::{Errno, File, Sys, failed, twice};

/// Dropping it gives the process back, but does not undo what was done to its waves.
pub struct Link {
    pub trap: DebugTrap,
    /// KFD writes a byte for each exception.
    pub pipe: [File; 2],
    pub pollable: Option<OwnedFd>,
    enabled: bool,
    pub tracer: Tracer,
}

impl Link {
    pub fn new(sys: &Sys, kfd: File, tracer: Tracer) -> Result<Self> {
        let pipe = sys.pipe().map_err(failed("make a pipe"))?;
        Ok(Self {
            trap: DebugTrap { kfd, pid: tracer.pid },
            pollable: pipe[0].pollable(),
            pipe,
            enabled: false,
            tracer,
        })
    }

    pub fn enable(&mut self) -> Result<RuntimeInfo> {
        self.enabled = false;
        let exceptions = kfd::WAVE_EXCEPTIONS | kfd::DEVICE_MEMORY_VIOLATION | kfd::PROCESS_RUNTIME;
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

    pub fn leave(&mut self) -> Result<()> {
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

/// The process's GPUs. A debugger knows one set of registers, so it debugs one kind.
pub struct Devices {
    pub debugged: Vec<DeviceEntry>,
    pub others: Vec<DeviceEntry>,
}

impl Devices {
    /// Chooses the kind of the largest GPU that has a queue, or failing that, of the largest.
    pub fn choose(trap: &DebugTrap) -> Result<Self> {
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
        let (debugged, others) =
            devices.into_iter().partition(|device| device.gfx_target_version == best.gfx_target_version);
        Ok(Self { debugged, others })
    }

    pub fn all(&self) -> impl Iterator<Item = &DeviceEntry> {
        self.debugged.iter().chain(&self.others)
    }

    /// `None` unless the GPU is of the kind that is debugged.
    pub fn debugged(&self, gpu_id: u32) -> Option<&DeviceEntry> {
        self.debugged.iter().find(|device| device.gpu_id == gpu_id)
    }
}
