//! A process under debug, and what changes when its runtime starts, loads code or ends.

use std::collections::BTreeSet;
use std::time::Duration;

use super::code::Code;
use super::link::Link;
use super::patches::Patches;
use super::watch::Watches;
use super::waves::Waves;
use crate::amdgpu::process::RDebug;
use crate::model::{Error, Evidence, Result};
use crate::os::kfd::{self, RuntimeInfo};
use crate::os::memory::Memory;
use crate::os::{Sys, failed, twice};

/// Versions 8 and 9 changed only gfx94x and gfx11. A runtime older than 9 can be debugged only under `exec`, since
/// it announces itself through an ioctl that Linux lacks.
const R_VERSIONS: std::ops::RangeInclusive<i32> = 7..=11;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Waves wait for each memory access, so that a fault or a watchpoint stops them right after it.
    pub precise_memory: bool,
}

pub struct Kfd {
    pub(super) sys: Sys,
    pub(super) options: Options,
    pub(super) link: Link,
    pub(super) memory: Memory,
    /// The address of the loader's `r_debug`, while the runtime is up.
    pub(super) runtime: Option<u64>,
    pub(super) waves: Waves,
    pub(super) watches: Watches,
    pub(super) code: Code,
    pub(super) patches: Patches,
    /// The page faults since the last resume.
    pub(super) evidence: Evidence,
    /// The GPUs that have had a page fault. KFD keeps the address of only the first.
    pub(super) faulted: BTreeSet<u32>,
    /// When to suspend the queues to see whether a wave has ended, and how long to wait after that.
    pub(super) next_look: Option<(Duration, Duration)>,
}

impl Kfd {
    pub(super) fn follow_runtime(&mut self, runtime: RuntimeInfo) -> Result<()> {
        match runtime.runtime_state {
            kfd::RUNTIME_ENABLED => self.start_runtime(runtime.r_debug),
            kfd::RUNTIME_DISABLED => {
                self.forget_runtime();
                self.link.tracer.unhook()
            }
            kfd::RUNTIME_BUSY => Err(Error::System(
                "KFD cannot debug this process now: end any other debugger on this GPU; on gfx1100 to gfx1103, run \
                 the program without a CU mask"
                    .into(),
            )),
            _ => Err(Error::System("the driver could not start debugging: see dmesg".into())),
        }
    }

    fn start_runtime(&mut self, r_debug: u64) -> Result<()> {
        let RDebug { version, brk, .. } = RDebug::read(&mut self.memory, r_debug).map_err(kfd::unexpected)?;
        if !R_VERSIONS.contains(&version) {
            return Err(Error::System(format!(
                "the ROCm runtime has debug version {version}, and this wavestub knows {} to {}: update the older",
                R_VERSIONS.start(),
                R_VERSIONS.end()
            )));
        }
        self.runtime = Some(r_debug);
        self.waves.abi.set_runtime_version(version);
        if self.options.precise_memory {
            let asked = self.link.trap.set_flags(kfd::FLAG_SINGLE_MEM_OP);
            asked.map_err(failed("ask for precise memory faults"))?;
        }
        self.arm_watches()?;
        self.link.tracer.hook(&mut self.memory, brk)?;
        self.read_code().map(drop)
    }

    pub(super) fn forget_runtime(&mut self) {
        self.runtime = None;
        self.waves.forget();
        self.watches.forget();
        self.code.clear();
        self.patches = Patches::default();
    }

    pub(super) fn arm_watches(&mut self) -> Result<()> {
        let on = !self.watches.wanted.is_empty();
        if self.runtime.is_none() || !on && self.waves.watching.is_none() {
            return Ok(());
        }
        if self.waves.watching.is_none() {
            self.link.trap.launch_watching().map_err(failed("make new waves trap on watchpoints"))?;
        }
        self.waves.watching = Some(on);
        self.watches.arm(&self.link.trap, &self.waves.devices.debugged)
    }

    /// True if the code objects have changed.
    pub(super) fn read_code(&mut self) -> Result<bool> {
        let Some(r_debug) = self.runtime else { return Ok(false) };
        let list = RDebug::read(&mut self.memory, r_debug).and_then(|r_debug| r_debug.list(&mut self.memory));
        let Some(list) = list.map_err(kfd::unexpected)? else { return Ok(false) };
        Ok(self.code.update(list, &self.sys, self.link.tracer.pid, &mut self.memory))
    }

    /// Each step is tried again if it fails, and no failure keeps us from the next step.
    pub(super) fn leave(&mut self) -> Result<()> {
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
