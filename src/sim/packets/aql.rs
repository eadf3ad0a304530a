//! AQL, the packets of HSA, with AMD's signals and its protocol for growing scratch.
//!
//! The sources are the HSA System Architecture Specification, and ROCr's `amd_hsa_queue.h`, `amd_hsa_signal.h` and
//! `amd_aql_queue.cpp`.

use std::mem::offset_of;

use super::engine::{Engine, Failure, Outcome, Ring, gpu_counter, wide};
use super::pm4::Pm4;
use crate::amdgpu::aql::{PACKET_BYTES, queue};
use crate::sim::dispatch::Scratch;
use crate::sim::dispatch::aql::{Context, DispatchPacket};

const VENDOR_SPECIFIC: u8 = 0;
const INVALID: u8 = 1;
const KERNEL_DISPATCH: u8 = 2;
const BARRIER_AND: u8 = 3;
const BARRIER_OR: u8 = 5;
/// AMD's vendor formats.
const PM4_INDIRECT_BUFFER: u8 = 1;
const BARRIER_VALUE: u8 = 2;

/// Bits of a queue's properties.
const ENABLE_PROFILING: u32 = 1 << 3;
const USE_SCRATCH_ONCE: u32 = 1 << 4;

/// What the inactive signal asks of the runtime.
const NEED_SCRATCH: u64 = 1;
const FOR_WAVE32: u64 = 0x400;
const RECLAIM_SCRATCH: u64 = 512;

/// Offsets in `amd_signal_t`.
mod signal {
    pub const VALUE: u64 = 8;
    pub const MAILBOX: u64 = 16;
    pub const EVENT_ID: u64 = 24;
    pub const START_TIME: u64 = 32;
    pub const END_TIME: u64 = 40;
}

#[derive(Default)]
pub struct Aql {
    stage: Stage,
    pm4: Pm4,
    has_enlarged_a_stack: bool,
}

/// How far the packet at the read index has got. The index moves only when the packet is complete.
#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    New,
    /// The runtime has been asked for scratch.
    AwaitingScratch,
    /// Since this time.
    Started(u64),
    /// The packet is complete, and the runtime is taking back the scratch that it lent.
    ReturningScratch,
}

impl Aql {
    /// Returns whether anything was done.
    pub fn step(&mut self, ring: &Ring, engine: &mut Engine) -> Outcome<bool> {
        let queue = ring.read_pointer.wrapping_sub(queue::READ_DISPATCH_ID);
        let field = |offset| queue.wrapping_add(offset);
        if self.pm4.is_in_buffer() {
            return self.pm4.step(None, engine);
        }
        let lends_scratch = |engine: &Engine| {
            Ok::<_, Failure>(engine.load::<u32>(field(queue::PROPERTIES))? & USE_SCRATCH_ONCE != 0)
        };
        match self.stage {
            Stage::ReturningScratch if lends_scratch(engine)? => return Ok(false),
            Stage::ReturningScratch => self.stage = Stage::New,
            Stage::AwaitingScratch if value(engine, engine.load(field(queue::INACTIVE_SIGNAL))?)? != 0 => {
                return Ok(false);
            }
            _ => {}
        }
        let Some(at) = ring.next(engine)? else { return Ok(false) };
        let address = ring.address(at);
        // The header is written last.
        let [kind, _, format, _]: [u8; 4] = engine.load(address)?;
        if kind == INVALID {
            return Ok(false);
        }
        let packet: [u32; 16] = engine.load(address)?;
        let Stage::Started(start) = self.stage else {
            let now = gpu_counter();
            match (kind, format) {
                (KERNEL_DISPATCH, _) if !self.dispatch(ring, at, queue, engine)? => return Ok(true),
                (KERNEL_DISPATCH, _) => {}
                (VENDOR_SPECIFIC, PM4_INDIRECT_BUFFER) => {
                    self.pm4.enter([packet[2], packet[3], packet[4]])?
                }
                _ if !is_open(kind, format, &packet, engine)? => return Ok(false),
                _ => {}
            }
            self.stage = Stage::Started(now);
            return Ok(true);
        };

        let completion = wide(&packet[14..]);
        if completion != 0 && engine.load::<u32>(field(queue::PROPERTIES))? & ENABLE_PROFILING != 0 {
            engine.store(completion.wrapping_add(signal::START_TIME), start)?;
            engine.store(completion.wrapping_add(signal::END_TIME), gpu_counter())?;
        }
        self.stage = Stage::New;
        if kind == KERNEL_DISPATCH && lends_scratch(engine)? {
            self.stage = Stage::ReturningScratch;
            change(engine, engine.load(field(queue::INACTIVE_SIGNAL))?, |_| RECLAIM_SCRATCH)?;
        }
        engine.store(address, u32::from(INVALID))?;
        ring.advance(engine, at.wrapping_add(PACKET_BYTES))?;
        if completion != 0 {
            change(engine, completion, |value| value.wrapping_sub(1))?;
        }
        Ok(true)
    }

    /// Launches the packet at `at`, or else asks for the scratch that it needs and returns false.
    fn dispatch(&mut self, ring: &Ring, at: u64, queue: u64, engine: &mut Engine) -> Outcome<bool> {
        let (address, field) = (ring.address(at), |offset| queue.wrapping_add(offset));
        let mut packet: DispatchPacket = engine.load(address)?;
        let descriptor = packet.descriptor(engine.device.memory())?;
        let (lanes, given) = (descriptor.lanes(), packet.private_segment_size);
        let lane_bytes = given.max(descriptor.private_segment_fixed_size);
        // HIP 6.3 caps a dynamic stack at 16 KiB, even below the frames that the compiler has counted. The runtime
        // sizes scratch by the packet, so that is where the need is stated.
        if lane_bytes > given {
            if !std::mem::replace(&mut self.has_enlarged_a_stack, true) {
                log::warn!(
                    "the runtime gives a kernel {given} bytes of stack, and it needs {lane_bytes}: it gets them \
                     here, but on a GPU it would overrun its scratch"
                );
            }
            packet.private_segment_size = lane_bytes;
            engine.store(address + offset_of!(DispatchPacket, private_segment_size) as u64, lane_bytes)?;
        }
        let mut scratch = Scratch::default();
        if lane_bytes > 0 {
            let base = engine.load::<u64>(field(queue::SCRATCH_RESOURCE_DESCRIPTOR))? & ((1 << 48) - 1);
            scratch = engine.scratch(base, engine.load(field(queue::COMPUTE_TMPRING_SIZE))?, lanes);
            let items: u64 = packet.workgroup_size.into_iter().map(u64::from).product();
            if scratch.lane_bytes < lane_bytes || u64::from(scratch.waves) * u64::from(lanes) < items {
                let inactive = engine.load(field(queue::INACTIVE_SIGNAL))?;
                if inactive == 0 || self.stage == Stage::AwaitingScratch {
                    return Err(Failure::Invalid(format!(
                        "the runtime has not given a kernel the {lane_bytes} bytes of scratch that each lane needs"
                    )));
                }
                self.stage = Stage::AwaitingScratch;
                change(
                    engine,
                    inactive,
                    |_| if lanes == 32 { NEED_SCRATCH | FOR_WAVE32 } else { NEED_SCRATCH },
                )?;
                return Ok(false);
            }
            scratch.lane_bytes = lane_bytes;
        }
        let (index, dispatch_id) = ((at % ring.bytes / PACKET_BYTES) as _, at / PACKET_BYTES);
        let context = Context { address, index, dispatch_id, queue, scratch };
        engine.launch(packet.registers(engine.device.memory(), &context)?).map(|()| true)
    }
}

/// Whether a barrier packet's condition holds.
fn is_open(kind: u8, format: u8, packet: &[u32; 16], engine: &Engine) -> Outcome<bool> {
    let signals = packet[2..12].chunks(2).map(wide).filter(|&signal| signal != 0);
    let zeros = || signals.clone().map(|signal| Ok(value(engine, signal)? == 0)).collect::<Outcome<Vec<_>>>();
    match (kind, format) {
        (BARRIER_AND, _) => Ok(!zeros()?.contains(&false)),
        (BARRIER_OR, _) => Ok(zeros()?.contains(&true)),
        (VENDOR_SPECIFIC, BARRIER_VALUE) if wide(&packet[2..]) == 0 => Ok(true),
        (VENDOR_SPECIFIC, BARRIER_VALUE) => {
            let [signal, reference, mask] = [2, 4, 6].map(|word| wide(&packet[word..]));
            let order = (value(engine, signal)? & mask as i64).cmp(&(reference as i64));
            let conditions = [order.is_eq(), order.is_ne(), order.is_lt(), order.is_ge()];
            let condition = conditions.get(packet[8] as usize).copied();
            condition
                .ok_or_else(|| Failure::Invalid(format!("{} is no condition of an AQL barrier", packet[8])))
        }
        (VENDOR_SPECIFIC, _) => {
            Err(Failure::Unsupported(format!("the AQL vendor packet of format {format}")))
        }
        _ => Err(Failure::Unsupported(format!("the AQL packet of type {kind}"))),
    }
}

fn value(engine: &Engine, signal: u64) -> Outcome<i64> {
    engine.load(signal.wrapping_add(signal::VALUE))
}

/// Changes a signal's value, and wakes whoever sleeps on it.
fn change(engine: &mut Engine, signal: u64, change: impl FnMut(u64) -> u64) -> Outcome<()> {
    // The host may destroy the signal as soon as it has changed.
    let mailbox: u64 = engine.load(signal.wrapping_add(signal::MAILBOX))?;
    let event: u32 = engine.load(signal.wrapping_add(signal::EVENT_ID))?;
    engine.update(signal.wrapping_add(signal::VALUE), change)?;
    engine.interrupts.extend((mailbox != 0).then_some(event));
    Ok(())
}
