//! What the hardware does when a wave traps: it saves the PC in TTMPs and runs the handler, `trap_handler.s`.

use std::collections::BTreeMap;

use super::advance::run;
use super::exec::Outcome;
use super::machine::{Machine, Signal};
use crate::amdgpu::chip::{Chip, Flag};
use crate::model::{Scalar, Stop, WaveId, canonical};

pub struct Trapped {
    pub wave: WaveId,
    /// What the simulator knows of a fault, which is more than the wave's registers tell.
    pub fault: Option<Stop>,
    /// Whether it ran into a breakpoint that `Machine::patch` planted.
    pub planted: bool,
    /// As they were before the trap.
    pub ttmps: [u64; Scalar::TTMPS as usize],
}

/// The handler's code, for a chip that the simulator runs.
pub fn handler(chip: &Chip) -> Vec<u8> {
    let handlers: BTreeMap<&str, &str> = serde_json::from_str(include_str!("../../regdb/trap_handler.json"))
        .expect("regdb/trap_handler.json is valid");
    let text = chip.family.as_deref().and_then(|family| handlers.get(family));
    text.and_then(|text| hex::decode(text).ok()).expect("every simulated family has a trap handler")
}

impl Machine {
    /// Takes a resident wave through the handler, which leaves it halted. `id` is 0 unless it ran an `s_trap`.
    pub fn trap(&mut self, wave_id: WaveId, id: u8, fault: Option<Stop>) {
        let mut running = self.state.running(wave_id, &self.dispatcher);
        let (wave, bus) = (&mut running.resident.wave, &mut running.bus);
        let pc = canonical(wave.pc);
        let ttmps = std::array::from_fn(|number| wave.scalar(Scalar::Ttmp(number as u8)));
        let planted = id != 0 && self.breakpoints.is_planted_at(pc);
        let mut trapped = Some(Box::new(Trapped { wave: wave_id, fault, planted, ttmps }));
        wave.set_scalar(Scalar::Ttmp(0), pc);
        wave.set_scalar(Scalar::Ttmp(1), pc >> 32 | u64::from(id) << self.dispatcher.spec.trap_id_shift);
        wave.set_flag(Flag::Priv, true);
        wave.pc = self.dispatcher.handler;
        loop {
            match run(&mut self.code, wave, bus, u64::MAX) {
                Outcome::Message(_) => self.signals.extend(trapped.take().map(Signal::Trapped)),
                Outcome::StateChanged => {}
                Outcome::Returned => return,
                other => unreachable!("the trap handler, which nothing can change, gave {other:?}"),
            }
        }
    }
}
