//! The program's CPU threads beside its waves.
//!
//! They run from a request's first `Purpose::Run` to its report, whatever phases the waves go through meanwhile.

use std::collections::BTreeSet;

use crate::model::{Address, Result, Space, Watch};
use crate::target::{HOST_PC, HostModule, HostPlan, HostThreads, Inspect};

/// What a client has been shown of the process, and its breakpoints there.
pub struct Host {
    /// The executable that the client loaded. It stays the client's even if the process becomes another program.
    pub executable: HostModule,
    pub libraries: Vec<HostModule>,
    /// The main thread comes first.
    pub threads: Vec<i32>,
    /// The threads that the last request has brought to a breakpoint, reported or not.
    pub arrived: Vec<i32>,
    pub(super) breakpoints: BTreeSet<u64>,
}

impl Host {
    /// `None` if the back end has no threads to show.
    pub(super) fn take_control(gpu: &mut dyn Inspect) -> Result<Option<Self>> {
        let Some(threads) = threads_of(gpu) else { return Ok(None) };
        if !threads.take_control()? {
            return Ok(None);
        }
        let executable = threads.modules().first().cloned().unwrap_or_default();
        let (libraries, listed, arrived, breakpoints) = Default::default();
        let mut host = Self { executable, libraries, threads: listed, arrived, breakpoints };
        host.halt(threads, &HostPlan::default())?;
        Ok(Some(host))
    }

    pub(super) fn halt(&mut self, threads: &mut dyn HostThreads, plan: &HostPlan) -> Result<()> {
        let halted = threads.halt();
        self.threads = threads.threads();
        self.libraries =
            threads.modules().iter().filter(|module| **module != self.executable).cloned().collect();
        let mut pc = |thread| Some(u64::from_le_bytes(threads.register(thread, HOST_PC)?.try_into().ok()?));
        self.arrived = self.threads.clone();
        self.arrived.retain(|&thread| {
            plan.admits(thread) && pc(thread).is_some_and(|pc| self.breakpoints.contains(&pc))
        });
        halted
    }

    pub fn modules(&self) -> impl Iterator<Item = &HostModule> {
        [&self.executable].into_iter().chain(&self.libraries)
    }

    pub fn has_code_at(&self, address: u64) -> bool {
        self.modules().any(|module| module.range.contains(&address))
    }

    /// A debugger also sets one on the stack, at any alignment, to call a function.
    pub(super) fn claims_breakpoint(&self, gpu: &mut dyn Inspect, address: u64) -> bool {
        let is_mapped = |threads: &mut dyn HostThreads| threads.read(address, &mut [0]) > 0;
        let is_gpu_code = gpu
            .code_objects()
            .iter()
            .any(|code| address.wrapping_sub(code.load_bias) < code.elf.len() as u64)
            || address.is_multiple_of(4) && gpu_reaches(gpu, Address::global(address));
        self.has_code_at(address) || !is_gpu_code && threads_of(gpu).is_some_and(is_mapped)
    }
}

pub fn threads_of(gpu: &mut dyn Inspect) -> Option<&mut dyn HostThreads> {
    gpu.execute()?.host()
}

/// Whether the GPU can read the address. What it cannot, only host threads can reach.
pub fn gpu_reaches(gpu: &mut dyn Inspect, address: Address) -> bool {
    address.space != Space::Global || gpu.read_array::<1>(address).is_ok()
}

/// Gives each watchpoint to those that can reach its memory, and returns the GPU's.
pub fn share_watches(gpu: &mut dyn Inspect, watches: &[Watch]) -> Result<Vec<Watch>> {
    let (on_gpu, host_only): (Vec<Watch>, _) =
        watches.iter().partition(|watch| gpu_reaches(gpu, watch.address));
    if let Some(threads) = threads_of(gpu) {
        let mut shared = on_gpu.clone();
        shared.retain(|watch| {
            watch.address.space == Space::Global && threads.read(watch.address.offset, &mut [0]) > 0
        });
        threads.set_watches(&host_only, &shared)?;
    }
    Ok(on_gpu)
}
