//! Sorts the device's events into those for the debugger and those for the host.

use super::host::Host;
use super::marks::marked;
use super::simulator::Simulator;
use crate::model::{Reason, Scalar, Stop, WaveId};
use crate::sim::{DeviceEvent, Trapped};

impl<H: Host> Simulator<H> {
    /// The stops, and then the host's events. One instruction can stop its wave for several reasons, such as two
    /// watchpoints.
    pub(super) fn take_events(&mut self) -> (Vec<(WaveId, Stop)>, Vec<DeviceEvent>) {
        let (mut stops, mut for_host) = (Vec::<(WaveId, Stop)>::new(), Vec::new());
        for event in self.device.take_events() {
            let stop = match event {
                DeviceEvent::Trapped(trapped) => (trapped.wave, self.accept(*trapped)),
                DeviceEvent::Watched(wave, _, stop) | DeviceEvent::Held(wave, stop) => (wave, *stop),
                // Our own handler sent it.
                DeviceEvent::Interrupt { wave, in_handler: true, .. }
                    if stops.iter().any(|stop| stop.0 == wave) =>
                {
                    continue;
                }
                other => {
                    for_host.push(other);
                    continue;
                }
            };
            if !stops.contains(&stop) {
                stops.push(stop);
            }
        }
        (stops, for_host)
    }

    /// Reads why the handler stopped a wave, as for a real GPU, and makes the wave ready to go on.
    fn accept(&mut self, Trapped { wave: id, fault, planted, ttmps, .. }: Trapped) -> Stop {
        let (now, abi) = (self.device.now(), self.device.abi().clone());
        let point = self.point(id).expect("our handler ends no wave");
        let wave = self.device.wave_mut(id).expect("our handler ends no wave");
        let stopped = marked(wave);
        let stop = if planted { abi.accept(wave) } else { abi.reason(wave) };
        abi.run(wave);
        (0..).zip(ttmps).for_each(|(number, value)| wave.set_scalar(Scalar::Ttmp(number), value));
        self.marks.record(point, now, stopped, wave);
        let after_s_trap = Some(wave.pc.wrapping_sub(4));
        match stop {
            None => Reason::Step.into(),
            Some(stop) => match stop.reason {
                Reason::Breakpoint if !planted => {
                    Stop { detail: "trap id 1".into(), instruction: after_s_trap, ..Reason::DebugTrap.into() }
                }
                Reason::Assert | Reason::DebugTrap => Stop { instruction: after_s_trap, ..stop },
                _ => fault.unwrap_or(stop),
            },
        }
    }
}
