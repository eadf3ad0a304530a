//! Runs a process up to the entry of one launch.
//!
//! A breakpoint at the kernel's entry finds each launch. While one is on the GPU the breakpoint is lifted and new
//! waves launch halted instead, so that its waves pass many at a time, and yet none of the next launch runs unseen.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use super::process::Kfd;
use super::wave::Wave;
use crate::amdgpu::aql::PACKET_BYTES;
use crate::amdgpu::aql::queue::READ_DISPATCH_ID;
use crate::amdgpu::object::CodeObject;
use crate::model::{Address, Error, Event, Exit, Result};
use crate::os::failed;
use crate::target::{Execute, Inspect, Plan, Run};

const NAP: Duration = Duration::from_micros(500);
/// After so many naps, the waves that have launched halted are looked for even if no other has ended.
const NAPS_BETWEEN_LOOKS: u32 = 40;

/// What the search for a launch asks and tells.
pub trait LaunchFilter {
    /// It is asked about every kernel that is loaded.
    fn wants(&self, symbol: &str) -> bool;

    /// Such a kernel has been launched. Returns whether this is the launch.
    fn is_done(&mut self) -> bool;

    fn gives_up(&self) -> bool;
}

pub enum SearchEnd {
    /// Every wave is at rest, and none of this launch has run. `address` is its packet's, and `queue` its `amd_queue_t`'s.
    Launch {
        address: u64,
        index: u32,
        dispatch_id: u64,
        queue: u64,
    },
    Exited(u8),
    /// The runtime is yet to hear of it.
    Faulted,
    GivenUp,
}

impl Kfd {
    /// Launches that are on the GPU already do not count.
    pub fn seek_launch(&mut self, filter: &mut dyn LaunchFilter) -> Result<SearchEnd> {
        let mut seen = BTreeSet::from_iter(self.waves.dispatches.keys().copied());
        let mut kernels = self.kernels(filter);
        loop {
            let mut is_running = false;
            for (&key, dispatch) in &self.waves.dispatches {
                let wave = self.waves.all.values().find(|wave| wave.info.dispatch == Some(dispatch.id));
                let Some(wave) =
                    wave.filter(|_| kernels.iter().any(|&(entry, _)| dispatch.entry == Some(entry)))
                else {
                    continue;
                };
                if seen.insert(key) && filter.is_done() {
                    return Ok(launch(wave, key.1));
                }
                is_running = true;
            }
            if self.waves.all.values().any(Wave::has_faulted) {
                return Ok(SearchEnd::Faulted);
            }
            if !is_running
                && self
                    .waves
                    .all
                    .values()
                    .any(|wave| wave.info.dispatch.is_none() && wave.info.stop.is_some())
            {
                return Err(Error::System(
                    "a wave does not say which launch it is of: start the program under `capture`".into(),
                ));
            }
            let events = match is_running {
                true => self.run_briefly(Run::Only(self.waves.all.keys().copied().collect()), filter)?,
                false => self.run_to_breakpoints(kernels.iter().map(|&(_, start)| start), filter)?,
            };
            for event in events {
                match event {
                    Event::Exited(exit) => return Ok(SearchEnd::Exited(exit.status())),
                    Event::CodeChanged => kernels = self.kernels(filter),
                    _ => {}
                }
            }
            if filter.gives_up() {
                return Ok(SearchEnd::GivenUp);
            }
        }
    }

    /// The entry of each that is wanted, and where its waves start.
    fn kernels(&self, filter: &dyn LaunchFilter) -> Vec<(u64, u64)> {
        let mut found = Vec::new();
        for code in self.code.loaded() {
            let kernels = CodeObject::parse(code.elf).into_iter().flat_map(|object| object.kernels);
            let wanted = kernels.filter(|kernel| filter.wants(&kernel.name));
            found.extend(wanted.map(|kernel| {
                (kernel.entry.wrapping_add(code.load_bias), kernel.start().wrapping_add(code.load_bias))
            }));
        }
        found
    }

    fn run_to_breakpoints(
        &mut self,
        addresses: impl Iterator<Item = u64>,
        filter: &dyn LaunchFilter,
    ) -> Result<Vec<Event>> {
        let (trap, mut planted) = (self.breakpoint_word()?, Vec::new());
        let word_at = |kfd: &mut Self, address| {
            (kfd as &mut dyn Inspect).read_array(Address::global(address)).map(u32::from_le_bytes)
        };
        let plant = |address| {
            planted.push((address, word_at(self, address)?));
            self.patch(address, trap)
        };
        let events = { addresses }.try_for_each(plant).and_then(|()| self.run_briefly(Run::All, filter));
        for (address, original) in planted {
            // The code may have been unloaded meanwhile.
            if word_at(self, address).is_ok_and(|word| word == trap) {
                self.patch(address, original)?;
            }
        }
        events
    }

    /// Until something happens.
    fn run_briefly(&mut self, run: Run, filter: &dyn LaunchFilter) -> Result<Vec<Event>> {
        let (mut naps, mut events) =
            (0..if run == Run::All { u32::MAX } else { NAPS_BETWEEN_LOOKS }, Vec::new());
        self.resume(&Plan { step: None, run })?;
        while events.is_empty() && naps.next().is_some() && !filter.gives_up() {
            self.sys.sleep(NAP).map_err(failed("sleep"))?;
            events = self.poll()?;
        }
        events.extend(self.halt()?);
        Ok(events)
    }

    /// The process's mappings that its GPUs share, by address: those of a device, and those that libhsakmt has
    /// kept from being forked. A mapping of `/dev/kfd` holds doorbells and registers.
    pub fn gpu_mappings(&self) -> Result<Vec<Range<u64>>> {
        let text = self
            .sys
            .read_file(&format!("/proc/{}/smaps", self.link.tracer.pid))
            .map_err(failed("list the mappings"))?;
        let (mut found, mut last) = (Vec::new(), None);
        for line in String::from_utf8_lossy(&text).lines() {
            let hex = |text| u64::from_str_radix(text, 16).ok();
            let range = line
                .split(' ')
                .next()
                .and_then(|word| word.split_once('-'))
                .and_then(|(start, end)| Some(hex(start)?..hex(end)?));
            let has = |flag| line.starts_with("VmFlags:") && line.split(' ').any(|word| word == flag);
            if range.is_some() {
                last = range.filter(|_| !line.ends_with(" /dev/kfd"));
            } else if has("sh") || has("dc") && has("rd") {
                found.extend(last.take());
            }
        }
        Ok(found)
    }

    /// How many waves the GPU holds at once. The runtime has sized the buffer of `printf` for so many.
    pub fn wave_slots(&self) -> u32 {
        let device = &self.waves.devices.debugged[0];
        device.simd_count.saturating_mul(device.max_waves_per_simd)
    }

    /// After `release`. If we started the process, waits for its end and returns its status.
    pub fn wait(&mut self) -> Result<Option<u8>> {
        let (pid, launched) = (self.link.tracer.pid, self.link.tracer.launched);
        if !launched {
            return Ok(None);
        }
        let ended = self.sys.wait(pid, true).map_err(failed("wait for the program"))?;
        Ok(ended.map(|(_, status)| Exit::from(status).status()))
    }
}

fn launch(wave: &Wave, dispatch_id: u64) -> SearchEnd {
    let index = dispatch_id % (u64::from(wave.queue.ring_size) / PACKET_BYTES);
    SearchEnd::Launch {
        address: wave.queue.ring_base_address + index * PACKET_BYTES,
        index: index as u32,
        dispatch_id,
        queue: wave.queue.read_pointer_address.wrapping_sub(READ_DISPATCH_ID),
    }
}
