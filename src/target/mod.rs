//! The seam between run control and the back ends. It carries mechanism only.
//!
//! Every back end offers [`Inspect`]. What one cannot do, it does not offer.

mod recall;
mod registers;
pub mod snapshot;

use std::os::fd::BorrowedFd;

pub use crate::os::host::*;
pub use recall::*;
pub use registers::*;

use crate::amdgpu::chip::{Chip, Flag};
use crate::amdgpu::isa::{self, Inst};
use crate::model::{
    Address, Continuation, Dispatch, Error, Event, Evidence, Lanes, LoadedCode, Queue, Region, Result,
    Scalar, Stop, Vector, Vm, Watch, WaveId, WaveInfo,
};

/// Reads a GPU whose waves are at rest. A back end starts that way.
pub trait Inspect {
    fn chip(&self) -> &'static Chip;

    /// The first `limit` resident waves, by rising id, at a cost that follows `limit`.
    fn waves(&mut self, limit: usize) -> Result<Vec<WaveId>>;

    /// The most lanes that any wave has, or may come to have.
    fn max_lanes(&mut self) -> Result<u8> {
        if self.execute().is_some() {
            return Ok(64);
        }
        let waves = self.waves(usize::MAX)?;
        Ok(waves.into_iter().filter_map(|id| Some(self.wave(id)?.lanes)).max().unwrap_or(64))
    }

    /// `None` if the wave is not resident.
    fn wave(&mut self, wave: WaveId) -> Option<WaveInfo>;

    /// `None` if the source does not hold the register.
    fn scalar(&mut self, wave: WaveId, register: Scalar) -> Result<Option<u64>>;

    fn vector(&mut self, wave: WaveId, register: Vector) -> Result<Lanes>;

    /// Fills a prefix of `buffer` and returns its length, which is 0 where nothing can be read.
    fn read(&mut self, address: Address, buffer: &mut [u8]) -> Result<usize>;

    /// Whether the GPU could reach a global address. Memory that `read` cannot give may still be mapped.
    fn mapping(&mut self, _address: u64) -> Result<Mapping> {
        Ok(Mapping::Unknown)
    }

    fn code_objects(&mut self) -> Vec<LoadedCode> {
        Vec::new()
    }

    /// Includes the code that has no code object, such as a dump's words around each PC.
    fn regions(&mut self) -> Vec<Region> {
        Vec::new()
    }

    fn dispatches(&mut self) -> Vec<Dispatch> {
        Vec::new()
    }

    fn queues(&mut self) -> Vec<Queue> {
        Vec::new()
    }

    fn evidence(&self) -> Option<&Evidence> {
        None
    }

    /// What a simulator needs to go on from here, if the source knows it.
    fn continuation(&self) -> Option<Continuation> {
        self.evidence()?.continuation.clone()
    }

    /// Where the source holds several processes, makes `Space::Global` mean this one's memory.
    fn use_vm(&mut self, _vm: Option<Vm>) {}

    fn execute(&mut self) -> Option<&mut dyn Execute> {
        None
    }

    fn device(&mut self) -> Option<&mut dyn ChipRegisters> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapping {
    Mapped,
    Unmapped,
    Unknown,
}

impl dyn Inspect + '_ {
    pub fn all_waves(&mut self) -> Result<Vec<WaveInfo>> {
        Ok(self.waves(usize::MAX)?.into_iter().filter_map(|id| self.wave(id)).collect())
    }

    /// `None` if the chip lacks the flag or the source lacks its register.
    pub fn flag(&mut self, wave: WaveId, flag: Flag) -> Result<Option<bool>> {
        let Some((register, field)) = self.chip().flag(flag) else { return Ok(None) };
        Ok(self.scalar(wave, Scalar::Hw(register))?.map(|value| field.get(value as u32) != 0))
    }

    /// Exactly `N` bytes, or an error that names the address.
    pub fn read_array<const N: usize>(&mut self, address: Address) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        if self.read(address, &mut bytes)? < N {
            return Err(Error::Refused(format!("the memory at {address} is unavailable")));
        }
        Ok(bytes)
    }

    /// As a wave of this many `lanes` would run it. `None` if the memory is unavailable or holds no instruction.
    pub fn instruction_at(&mut self, lanes: u8, address: u64) -> Result<Option<Inst>> {
        let bytes = self.read_up_to(Address::global(address), isa::MAX_BYTES)?;
        Ok(isa::decode(self.chip(), lanes, &bytes))
    }

    /// As many of `bytes` bytes as can be read.
    pub fn read_up_to(&mut self, address: Address, bytes: usize) -> Result<Vec<u8>> {
        let mut buffer = vec![0; bytes];
        let length = self.read(address, &mut buffer)?;
        buffer.truncate(length);
        Ok(buffer)
    }
}

/// Which waves move after `Execute::resume`. The others stay exactly as they are.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// Runs one instruction, before any other wave where there is a choice, and stops with `Reason::Step`.
    /// A step into a barrier ends when the barrier opens; so does a step of a wave that is in one.
    pub step: Option<WaveId>,
    pub run: Run,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Run {
    Only(Vec<WaveId>),
    /// New waves may launch too.
    All,
}

/// Changes and runs a GPU. The cycle is `resume`, `poll` until something happens, `halt`.
/// Everything else, `Inspect` included, is called only between `halt` and the next `resume`.
pub trait Execute {
    fn write_scalar(&mut self, wave: WaveId, register: Scalar, value: u64) -> Result<()>;

    /// Writes the lanes that `lanes` knows.
    fn write_vector(&mut self, wave: WaveId, register: Vector, lanes: &Lanes) -> Result<()>;

    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()>;

    /// The instruction that makes a wave stop with `Reason::Breakpoint`, or why there is none.
    fn breakpoint_word(&self) -> Result<u32>;

    /// Plants or lifts a breakpoint. Unlike `write`, this is no part of the program's history.
    fn patch(&mut self, address: u64, word: u32) -> Result<()> {
        self.write(Address::global(address), &word.to_le_bytes())
    }

    /// Replaces the set of watchpoints. On an error the old set stays.
    fn set_watches(&mut self, watches: &[Watch]) -> Result<()>;

    /// Clears `WaveInfo::stop` of the waves that it lets go. A wave that faulted tries again, unless its PC
    /// may be past the cause: then it stays, and the fault goes to the program's runtime.
    fn resume(&mut self, plan: &Plan) -> Result<()>;

    /// Returns within a few milliseconds, with what has happened so far.
    fn poll(&mut self) -> Result<Vec<Event>>;

    /// Brings every wave to rest. Returns what happened since the last `poll`.
    fn halt(&mut self) -> Result<Vec<Event>>;

    /// When `poll` is worth calling again after it returned nothing.
    fn wake(&self) -> Wake<'_>;

    /// Leaves the GPU as it was found. Breakpoints are lifted already. Dropping a back end does the same.
    fn release(&mut self) -> Result<()>;

    /// After `release`, brings the waves to rest again. Those that have run meanwhile may have other ids.
    fn reattach(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends the program if it is ours to end, and otherwise releases it.
    fn kill(&mut self) -> Result<()> {
        self.release()
    }

    /// The program's CPU threads. `poll` must also poll their tracer. They may run under any plan.
    fn host(&mut self) -> Option<&mut dyn HostThreads> {
        None
    }

    /// Tells the program's runtime of the fault that this wave has stopped for. Its queue then runs no more.
    /// False if the back end cannot.
    fn pass_fault(&mut self, _wave: WaveId) -> bool {
        false
    }

    /// Whether the program needs us to run at all. It is then killed when we end, unless a client detaches from it.
    fn sustains_program(&self) -> bool {
        false
    }

    fn rewind(&mut self) -> Option<&mut dyn Rewind> {
        None
    }
}

pub enum Wake<'a> {
    /// At once: `poll` is what does the work.
    Now,
    /// After a short sleep.
    Soon,
    /// When this becomes readable, and now and then besides.
    Readable(BorrowedFd<'a>),
}

/// A moment of the run: the count of program instructions retired by all waves.
/// Planted traps and the trap handler change neither the count nor the schedule.
pub type Tick = u64;

/// Moves through a recorded run. In the past, `Execute::resume` follows the recorded schedule whatever its plan
/// holds back, and stops only the waves that the plan names; a write discards the future.
pub trait Rewind: Recall {
    fn now(&self) -> Tick;

    /// The latest moment before `tick` that `seek` reaches without replaying; `None` at the start of history.
    fn checkpoint_before(&self, tick: Tick) -> Option<Tick>;

    /// Why history does not reach back to where the program began, as a clause.
    fn why_history_starts(&self) -> Option<&'static str>;

    fn seek(&mut self, tick: Tick) -> Result<()>;

    /// The moment just before the last instruction that `wave` retired before `now`.
    fn previous(&self, wave: WaveId) -> Option<Tick>;

    /// Replays towards `until`, with no breakpoint planted, and returns at the first of these:
    /// - a wave is about to run an instruction at one of `pcs` (`Reason::Breakpoint`);
    /// - a wave's next instruction accesses watched memory (`Reason::Watch`).
    ///
    /// That instruction has not run. It is the one of moment `now`, so `seek(now + 1)` passes it, cheaply.
    fn scan(&mut self, until: Tick, pcs: &[u64]) -> Result<Option<(WaveId, Stop)>>;
}
