//! Waves sorted by PC, and the state of each.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::code::{Code, Line};
use super::loops::{Exit, Loop};
use crate::amdgpu::chip::Flag;
use crate::amdgpu::wave_record::WaveRecord;
use crate::model::{HwReg, Reason, Result, Scalar, Stop, WaveInfo};
use crate::target::Inspect;

/// The code is read at this many PCs, the likeliest first.
const MAX_PCS: usize = 128;

/// Of a wave, or of them all. Ordered from the least suspicious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "String")]
pub enum State {
    Unknown,
    Running,
    MemoryWait,
    Barrier,
    Loop,
    Trap,
    IllegalInstruction,
    MemoryFault,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown => "unknown",
            Self::Running => "running",
            Self::MemoryWait => "memory-wait",
            Self::Barrier => "barrier",
            Self::Loop => "loop",
            Self::Trap => "trap",
            Self::IllegalInstruction => "illegal-instruction",
            Self::MemoryFault => "memory-fault",
        })
    }
}

impl From<State> for String {
    fn from(state: State) -> Self {
        state.to_string()
    }
}

/// The waves at one PC of one address space.
pub struct Group {
    pub pc: Option<u64>,
    /// Never empty. The most suspicious comes first.
    pub waves: Vec<(State, WaveInfo)>,
    pub code: Code,
    pub enclosing_loop: Option<Loop>,
}

impl Group {
    pub fn state(&self) -> State {
        self.waves[0].0
    }

    /// The wave that stands for the group.
    pub fn wave(&self) -> &WaveInfo {
        &self.waves[0].1
    }

    pub fn stop(&self) -> Option<&Stop> {
        self.wave().stop.as_ref()
    }

    pub fn sort(&mut self) {
        self.waves.sort_by_key(|(state, wave)| Reverse((*state, reason(wave), wave.halted)));
    }

    fn state_of(&self, gpu: &mut dyn Inspect, wave: &WaveInfo) -> State {
        let at_pc = self.code.at_pc();
        let mut read = |register| Some(gpu.scalar(wave.id, Scalar::Hw(register)).ok()?? as u32);
        let (status, ib_sts, ib_sts2) = (read(HwReg::Status), read(HwReg::IbSts), read(HwReg::IbSts2));
        let record = WaveRecord::new(gpu.chip(), |register| match register {
            HwReg::IbSts => ib_sts,
            _ => ib_sts2,
        });
        let at_wait = at_pc.and_then(|line| line.inst.as_ref()?.wait()).is_some();
        // A wave that a trap stopped has let its accesses finish; one halted in its slot stays as it was.
        let waits =
            at_wait && wave.slot.is_some() || record.outstanding().is_some_and(|it| it.vm + it.stores > 0);
        // gfx12 has no IN_BARRIER. There a wave that was halted in its slot shows it by the instruction.
        let halted_in_slot = wave.slot.is_some() && wave.stop.is_none();
        let flagless = status.is_none() || halted_in_slot && gpu.chip().flag(Flag::InBarrier).is_none();
        let stuck = self.enclosing_loop.as_ref().is_some_and(|it| it.exit != Exit::Open);
        match reason(wave) {
            Some(Reason::MemoryViolation) => State::MemoryFault,
            Some(Reason::IllegalInstruction) => State::IllegalInstruction,
            Some(Reason::Assert | Reason::DebugTrap | Reason::FloatException | Reason::Check) => State::Trap,
            _ if self.code.zeroed => State::IllegalInstruction,
            _ if wave.in_barrier || flagless && at_pc.is_some_and(Line::is_barrier) => State::Barrier,
            Some(Reason::Deadlock) => State::Loop,
            _ if stuck => State::Loop,
            _ if self.pc.is_none() => State::Unknown,
            None if wave.halted && waits => State::MemoryWait,
            _ => State::Running,
        }
    }
}

pub fn reason(wave: &WaveInfo) -> Option<Reason> {
    wave.stop.as_ref().map(|stop| stop.reason)
}

/// The most suspicious first.
pub fn groups(gpu: &mut dyn Inspect) -> Result<Vec<Group>> {
    let mut by_pc = BTreeMap::<_, Vec<_>>::new();
    for wave in gpu.all_waves()? {
        by_pc.entry((gpu.scalar(wave.id, Scalar::Pc)?, wave.vmid)).or_default().push((State::Unknown, wave));
    }
    let new = |((pc, _), waves)| Group { pc, waves, code: Code::default(), enclosing_loop: None };
    let mut groups: Vec<_> = by_pc.into_iter().map(new).collect();
    groups.iter_mut().for_each(Group::sort);
    groups.sort_by_key(|group| Reverse((reason(group.wave()), group.waves.len())));
    for (rank, group) in groups.iter_mut().enumerate() {
        if let Some(pc) = group.pc.filter(|_| rank < MAX_PCS) {
            gpu.select(group.wave().id);
            group.code = Code::around(gpu, group.wave().lanes, pc)?;
            group.enclosing_loop = Loop::around_pc(&group.code);
        }
        for index in 0..group.waves.len() {
            group.waves[index].0 = group.state_of(gpu, &group.waves[index].1);
        }
        group.sort();
    }
    groups.sort_by_key(|group| Reverse(group.state()));
    Ok(groups)
}
