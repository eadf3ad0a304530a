//! The back end as run control sees it.

use std::os::fd::AsFd;

use super::events::FIRST_LOOK;
use super::process::Kfd;
use super::watch::Watches;
use super::wave::Wave;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::process::{ProcessMemory, kernel_name};
use crate::amdgpu::trap;
use crate::model::{
    Address, Dispatch, Error, Event, Evidence, Lanes, LoadedCode, Queue, Result, Scalar, Space, Vector,
    Watch, WaveId, WaveInfo,
};
use crate::os::failed;
use crate::target::{Execute, HostThreads, Inspect, Mapping, Plan, Run, Wake};

impl Kfd {
    /// Where some bytes lie in the process. Those past the end of LDS or scratch lie nowhere.
    fn locate(&self, address: Address, length: usize) -> Vec<std::ops::Range<u64>> {
        let Address { space, offset } = address;
        match space {
            Space::Global => std::iter::once(offset..offset.saturating_add(length as u64)).collect(),
            Space::Lds(wave) | Space::Private(wave, _) => {
                self.waves.resting(wave).map(|wave| wave.saved.locate(address, length)).unwrap_or_default()
            }
        }
    }
}

impl Inspect for Kfd {
    fn chip(&self) -> &'static Chip {
        self.waves.layout.chip
    }

    fn waves(&mut self, limit: usize) -> Result<Vec<WaveId>> {
        Ok(self.waves.all.keys().take(limit).copied().collect())
    }

    fn wave(&mut self, wave: WaveId) -> Option<WaveInfo> {
        Some(self.waves.all.get(&wave)?.info.clone())
    }

    fn scalar(&mut self, wave: WaveId, register: Scalar) -> Result<Option<u64>> {
        Ok(self.waves.resting(wave).and_then(|wave| wave.scalar(register, &self.waves.abi)))
    }

    fn vector(&mut self, wave: WaveId, register: Vector) -> Result<Lanes> {
        match self.waves.resting(wave) {
            Some(wave) => wave.saved.read_vector(register, &mut self.memory),
            None => Ok(Lanes::UNKNOWN),
        }
    }

    fn read(&mut self, address: Address, buffer: &mut [u8]) -> Result<usize> {
        if !self.link.tracer.is_traced() {
            return Ok(0);
        }
        let pieces = self.locate(address, buffer.len());
        match address.space {
            Space::Private(..) => self.memory.read_scratch(&pieces, buffer),
            _ => self.memory.read_pieces(&pieces, buffer),
        }
    }

    /// What the process lacks, its GPUs lack. The rest may be plain host memory, which they cannot reach either.
    fn mapping(&mut self, address: u64) -> Result<Mapping> {
        let absent = self.link.tracer.is_traced() && self.read(Address::global(address), &mut [0])? == 0;
        Ok(if absent { Mapping::Unmapped } else { Mapping::Unknown })
    }

    fn code_objects(&mut self) -> Vec<LoadedCode> {
        self.code.loaded()
    }

    fn dispatches(&mut self) -> Vec<Dispatch> {
        let code = self.code.loaded();
        let named = |dispatch: &Dispatch| Dispatch {
            kernel: dispatch.entry.and_then(|entry| kernel_name(&code, entry)),
            ..dispatch.clone()
        };
        self.waves.dispatches.values().map(named).collect()
    }

    fn queues(&mut self) -> Vec<Queue> {
        self.waves.suspended_queues()
    }

    fn evidence(&self) -> Option<&Evidence> {
        Some(&self.evidence).filter(|evidence| !evidence.faults.is_empty())
    }

    fn execute(&mut self) -> Option<&mut dyn Execute> {
        Some(self)
    }
}

impl Execute for Kfd {
    fn write_scalar(&mut self, wave: WaveId, register: Scalar, value: u64) -> Result<()> {
        if matches!(register, Scalar::Ttmp(_)) {
            return Err(Error::Refused(format!("{register} belongs to the trap handler")));
        }
        self.scalar(wave, register)?.ok_or_else(|| lacks(register))?;
        if let Some(wave) = self.waves.all.get_mut(&wave) {
            wave.set_scalar(register, value, &self.waves.abi);
        }
        Ok(())
    }

    fn write_vector(&mut self, wave: WaveId, register: Vector, lanes: &Lanes) -> Result<()> {
        let range = self
            .waves
            .resting(wave)
            .and_then(|wave| wave.saved.vector(register))
            .ok_or_else(|| lacks(register))?;
        let mut bytes = self.memory.read(range.clone())?;
        if (bytes.len() as u64) < range.end - range.start {
            return Err(Error::System(format!("{register} cannot be read from the save area")));
        }
        for (lane, slot) in (0..).zip(bytes.as_chunks_mut().0) {
            *slot = lanes.get(lane).map_or(*slot, u32::to_le_bytes);
        }
        self.memory.write(range.start, &bytes)
    }

    fn write(&mut self, address: Address, mut bytes: &[u8]) -> Result<()> {
        let pieces = self.locate(address, bytes.len());
        if pieces.iter().map(|piece| piece.end - piece.start).sum::<u64>() < bytes.len() as u64 {
            return Err(Error::Refused(format!("the memory at {address} cannot be written")));
        }
        self.memory.forget_scratch();
        for piece in pieces {
            let (now, later) = bytes.split_at((piece.end - piece.start) as usize);
            self.memory.write(piece.start, now)?;
            bytes = later;
        }
        Ok(())
    }

    fn breakpoint_word(&self) -> Result<u32> {
        Ok(self.waves.abi.s_trap(trap::BREAKPOINT))
    }

    fn patch(&mut self, address: u64, word: u32) -> Result<()> {
        self.patches.patch(&self.waves.abi, &mut self.memory, address, word)
    }

    fn set_watches(&mut self, watches: &[Watch]) -> Result<()> {
        Watches::check(watches, &self.waves.devices.debugged)?;
        let old = std::mem::replace(&mut self.watches.wanted, watches.into());
        self.arm_watches().or_else(|error| {
            self.watches.wanted = old;
            self.arm_watches().and(Err(error))
        })
    }

    fn resume(&mut self, plan: &Plan) -> Result<()> {
        let has_faulted = |id: &WaveId| self.waves.all.get(id).is_some_and(Wave::has_faulted);
        if plan.step.as_ref().is_some_and(has_faulted) {
            return Err(Error::Refused("this wave has faulted; `continue` hands that to the runtime".into()));
        }
        let passes_faults = match &plan.run {
            Run::All => true,
            Run::Only(waves) => plan.step.is_none() && !waves.is_empty() && waves.iter().all(has_faulted),
        };
        if let Some(id) = plan.step
            && self.waves.step_over_vgpr_release(id, &mut self.memory)?
        {
            return Ok(());
        }
        self.waves.plan(plan);
        self.waves.breakpoints.clone_from(&self.patches.breakpoints);
        self.memory.forget_scratch();
        self.evidence.faults.clear();
        self.next_look = None;
        if plan.step.is_some() || plan.run != Run::All {
            self.next_look =
                Some((self.sys.clock().map_err(failed("read the clock"))? + FIRST_LOOK, FIRST_LOOK));
        }
        if plan.run == Run::All {
            self.link.tracer.release_held()?;
        }
        let passed = if passes_faults { self.waves.pass_faults_on(&self.link.trap) } else { Ok(()) };
        match passed.and_then(|()| self.waves.resume(&self.link.trap, &mut self.memory)) {
            // `poll` will tell how it ended.
            Err(Error::Gone(_)) if self.memory.is_gone() => Ok(()),
            result => result,
        }
    }

    fn poll(&mut self) -> Result<Vec<Event>> {
        self.report(Self::listen)
    }

    fn halt(&mut self) -> Result<Vec<Event>> {
        self.report(Self::come_to_rest)
    }

    fn wake(&self) -> Wake<'_> {
        match &self.link.pollable {
            Some(_) if self.link.tracer.is_lively() && self.next_look.is_none() => Wake::Soon,
            Some(pipe) => Wake::Readable(pipe.as_fd()),
            None => Wake::Now,
        }
    }

    fn host(&mut self) -> Option<&mut dyn HostThreads> {
        Some(&mut self.link.tracer)
    }

    fn release(&mut self) -> Result<()> {
        self.leave()
    }

    fn reattach(&mut self) -> Result<()> {
        // Unlike its pid, its memory cannot have passed to another process.
        if self.memory.is_gone() {
            return Err(Error::Gone("the process has ended".into()));
        }
        let launched = self.link.tracer.launched;
        *self = Self::attach(self.sys.clone(), self.link.tracer.pid, self.options)?;
        self.link.tracer.launched = launched;
        Ok(())
    }

    fn kill(&mut self) -> Result<()> {
        let killed = if self.link.tracer.launched { self.link.tracer.kill() } else { Ok(()) };
        killed.and(self.leave())
    }
}

fn lacks(register: impl std::fmt::Display) -> Error {
    Error::Refused(format!("this wave has no {register}"))
}
