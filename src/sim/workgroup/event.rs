//! What the device tells whoever drives it.

use crate::model::{Scalar, Space, Stop, WaveId};
use crate::sim::dispatch::QueueId;

pub enum DeviceEvent {
    /// Its stores have reached the host.
    DispatchComplete { queue: QueueId },
    /// No dispatch is running or waiting any more.
    Idle,
    /// `s_sendmsg sendmsg(MSG_INTERRUPT)`.
    Interrupt { queue: QueueId, wave: WaveId, m0: u32, in_handler: bool },
    /// It comes before whatever the trap handler then does.
    Trapped(Box<Trapped>),
    /// The wave's instruction accesses the memory of the watch with this index.
    Watched(WaveId, usize, Box<Stop>),
    /// A check or a search kept the wave from running its next instruction.
    Held(WaveId, Box<Stop>),
}

pub struct Trapped {
    pub wave: WaveId,
    /// The operand of an `s_trap`, or else 0.
    pub id: u8,
    /// That of the `s_trap` or the faulting instruction. After a step or a float exception, that of the next.
    pub pc: u64,
    /// What the simulator knows of a fault, which is more than the wave's registers tell.
    pub fault: Option<Stop>,
    /// Whether it ran into a breakpoint of `Device::set_breakpoint`.
    pub planted: bool,
    /// As they were before the trap.
    pub ttmps: [u64; Scalar::TTMPS as usize],
}

/// The address of a fault that came from the page tables. Any other is caught before it reaches them.
pub fn page_fault_address(fault: &Stop) -> Option<u64> {
    fault
        .address
        .filter(|address| address.space == Space::Global && address.offset < 1 << 47)
        .map(|address| address.offset)
}
