//! Waves sorted by PC, and the state of each.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use super::code::Code;
use super::loops::{Exit, Loop};
use crate::amdgpu::chip::Flag;
use crate::amdgpu::wave_record::WaveRecord;
use crate::model::{HwReg, Reason, Result, Scalar, Stop, WaveId, WaveInfo};
use crate::target::Inspect;

/// How many instructions are decoded in all, at the likeliest PCs first. One PC takes up to a thousand.
const MAX_INSTRUCTIONS: usize = 1 << 18;

/// Of a wave, or of them all. Ordered from the least suspicious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Unknown,
    Running,
    MemoryWait,
    Barrier,
    Loop,
    Trap,
    IllegalInstruction,
    MemoryFault,
    HardwareError,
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
            Self::HardwareError => "hardware-error",
        })
    }
}

/// The waves at one PC of one address space.
pub struct Group {
    pub pc: Option<u64>,
    /// Never empty. The most suspicious comes first.
    pub waves: Vec<(State, WaveInfo)>,
    pub code: Code,
    pub enclosing_loop: Option<Loop>,
    /// The limit on decoding kept its code from being read.
    pub is_unread: bool,
}

impl Group {
    pub fn new(pc: Option<u64>, waves: Vec<(State, WaveInfo)>) -> Self {
        Self { pc, waves, code: Code::default(), enclosing_loop: None, is_unread: false }
    }

    /// `at 0x1000`.
    pub fn place(&self) -> String {
        self.pc.map_or("at an unknown PC".into(), |pc| format!("at {pc:#x}"))
    }

    pub fn count(&self, wanted: State) -> usize {
        self.waves.iter().filter(|(state, _)| *state == wanted).count()
    }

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

    fn sort(&mut self) {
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
        let at_wait = at_pc.and_then(|node| node.inst.as_ref()?.wait()).is_some();
        // A wave that a trap stopped has let its accesses finish; one halted in its slot stays as it was.
        let accesses = record.outstanding().map(|it| it.vm + it.stores);
        // A loop with a load is most often caught at its wait, and memory has answered if no access is outstanding.
        let is_passing = self.enclosing_loop.is_some() && accesses == Some(0);
        let waits = at_wait && wave.slot.is_some() && !is_passing || accesses > Some(0);
        // gfx12 has no IN_BARRIER. There a wave that was halted in its slot shows it by the instruction.
        let halted_in_slot = wave.slot.is_some() && wave.stop.is_none();
        let flagless = status.is_none() || halted_in_slot && gpu.chip().flag(Flag::InBarrier).is_none();
        let stuck = self.enclosing_loop.as_ref().is_some_and(|it| it.exit != Exit::Open);
        match reason(wave) {
            Some(Reason::EccError) => State::HardwareError,
            Some(Reason::FatalHalt) => State::Trap,
            Some(Reason::MemoryViolation) => State::MemoryFault,
            Some(Reason::IllegalInstruction) => State::IllegalInstruction,
            Some(Reason::Assert | Reason::DebugTrap | Reason::FloatException | Reason::Check) => State::Trap,
            _ if self.code.zeroed => State::IllegalInstruction,
            _ if wave.in_barrier || flagless && self.code.is_barrier(self.code.pc) => State::Barrier,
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
    let mut groups: Vec<_> = by_pc.into_iter().map(|((pc, _), waves)| Group::new(pc, waves)).collect();
    groups.iter_mut().for_each(Group::sort);
    groups.sort_by_key(|group| Reverse((reason(group.wave()), group.waves.len())));
    let mut decoded = 0;
    for group in &mut groups {
        group.is_unread = decoded >= MAX_INSTRUCTIONS;
        if let Some(pc) = group.pc.filter(|_| !group.is_unread) {
            gpu.use_vm(group.wave().vm());
            group.code = Code::around(gpu, group.wave().lanes, pc)?;
            group.enclosing_loop = Loop::around_pc(&group.code);
            decoded += 1 + group.code.graph.nodes.len();
        }
        for index in 0..group.waves.len() {
            group.waves[index].0 = group.state_of(gpu, &group.waves[index].1);
        }
        group.sort();
    }
    groups.sort_by_key(|group| Reverse(group.state()));
    Ok(groups)
}

/// The wave to show first, without reading any code: the gravest stop, else one whose registers can be
/// trusted, else one that a barrier may be waiting for. Of equals, the lowest id.
pub fn most_suspicious(gpu: &mut dyn Inspect) -> Result<Option<WaveId>> {
    let waves = gpu.all_waves()?.into_iter().rev();
    Ok(waves.max_by_key(|wave| (reason(wave), wave.halted, !wave.in_barrier)).map(|wave| wave.id))
}
