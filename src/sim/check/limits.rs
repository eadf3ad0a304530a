//! `out-of-bounds` where hardware gives zeros instead of a fault: registers that the wave was not given, and buffer
//! offsets that have overflowed or lie beyond their descriptor.

use super::descriptor::{BufferAccess, Overrun};
use std::cell::OnceCell;

use super::kind::Kind;
use super::registers::{self, AGPR, SCALAR, Use, VCC};
use super::report::{ReportContext, Wording};
use crate::amdgpu::buffer::Layout;
use crate::amdgpu::isa::{Field, Inst, Place, Role};
use crate::model::{Vector, lanes_in};
use crate::sim::bus::who;
use crate::sim::dispatch::Dispatch;
use crate::sim::memory::Memory;
use crate::sim::wave::Wave;

/// The first register of each file that a descriptor sizes, and the number after its last.
const FILES: [(u16, u16); 3] = [(0, AGPR), (AGPR, SCALAR), (SCALAR, VCC)];
const SIGN: u32 = 1 << 31;
/// A compiler may add a small constant to the offset with which a program masks a lane.
const MASK_SLACK: u32 = 64;

/// A count of registers in each of `FILES`.
#[derive(Clone, Copy, Default)]
pub struct Counts([u16; 3]);

impl Counts {
    pub fn given(dispatch: &Dispatch) -> Self {
        Self(dispatch.register_counts)
    }

    #[inline]
    pub fn hold(self, traits: &Traits) -> bool {
        self.0.iter().zip(traits.needed.0).fold(true, |holds, (&given, needed)| holds & (needed <= given))
    }
}

pub struct Traits {
    needed: Counts,
    buffer: Option<RawBuffer>,
    access: Option<BufferAccess>,
}

/// The operands of a buffer instruction that has no index.
struct RawBuffer {
    /// The first SGPR of the descriptor.
    resource: u8,
    offset: Option<u8>,
    scalar_offset: Option<u8>,
    immediate: u32,
    layout: OnceCell<Option<Layout>>,
}

impl Traits {
    pub fn new(inst: &Inst, uses: &[Use]) -> Self {
        let needed = FILES.map(|(first, end)| {
            let inside = uses.iter().filter(|one| (first..end).contains(&one.registers.start));
            inside.map(|one| one.registers.end - first).max().unwrap_or(0)
        });
        Self { needed: Counts(needed), buffer: RawBuffer::new(inst), access: BufferAccess::new(inst) }
    }

    #[inline]
    pub fn excess(&self, wave: &Wave, dispatch: &Dispatch, memory: &Memory) -> Option<Excess> {
        let given = Counts::given(dispatch);
        if !given.hold(self) {
            let file = (0..FILES.len()).find(|&file| self.needed.0[file] > given.0[file])?;
            return Some(Excess::Register { file, needed: self.needed.0[file], given: given.0[file] });
        }
        if dispatch.registers.guards_buffers {
            return self.access.as_ref()?.overrun(wave, memory).map(Excess::Overrun);
        }
        self.buffer.as_ref()?.overflow(wave)
    }
}

impl RawBuffer {
    fn new(inst: &Inst) -> Option<Self> {
        let number = |role| match inst.operand(role)?.place {
            Place::Sgpr(number) | Place::Vgpr(number) => Some(number),
            _ => None,
        };
        (inst.opcode.operation.contains("buffer_") && inst.field(Field::Idxen) == 0).then_some(Self {
            resource: number(Role::Resource)?,
            offset: number(Role::Address),
            scalar_offset: number(Role::Offset),
            immediate: inst.offset() as u32,
            layout: OnceCell::new(),
        })
    }

    /// A descriptor of about 2 GiB bounds nothing. Triton and its like use one to drop the lanes that they give the
    /// offset 2^31 or -1, so any other offset that it drops was meant to be reached.
    fn overflow(&self, wave: &Wave) -> Option<Excess> {
        let layout = self.layout.get_or_init(|| Layout::new(wave.chip())).as_ref()?;
        let records = layout.read([0, 1, 2, 3].map(|word| wave.word(self.resource + word))).records;
        if !(SIGN - 16..=SIGN).contains(&records) {
            return None;
        }
        let is_mask = |offset: u32| offset == u32::MAX || (SIGN - 1..=SIGN + MASK_SLACK).contains(&offset);
        let uniform =
            Some(self.scalar_offset.map_or(0, |number| wave.word(number))).filter(|&it| !is_mask(it))?;
        let offsets = self.offset.and_then(|number| wave.vector(Vector::Vgpr(number))).unwrap_or(&[0; 64]);
        let total = |lane: u8| {
            u64::from(offsets[usize::from(lane)].wrapping_add(self.immediate)) + u64::from(uniform)
        };
        let overflows = |&lane: &u8| total(lane) >= SIGN.into() && !is_mask(offsets[usize::from(lane)]);
        let lanes = lanes_in(wave.exec()).filter(overflows).fold(0, |lanes, lane| lanes | 1 << lane);
        Some(Excess::Offset { lanes, offset: total(lanes_in(lanes).next()?) })
    }
}

pub enum Excess {
    Overrun(Overrun),
    Register {
        file: usize,
        needed: u16,
        given: u16,
    },
    /// With the first lane's offset.
    Offset {
        lanes: u64,
        offset: u64,
    },
}

impl Excess {
    pub fn word(&self, context: &ReportContext) -> Wording {
        match *self {
            Self::Overrun(ref overrun) => overrun.word(),
            Self::Register { file, needed, given } => {
                let (register, kind) =
                    (registers::name(FILES[file].0 + needed - 1), ["VGPRs", "AGPRs", "SGPRs"][file]);
                let text =
                    format!("the wave uses {register}, and the kernel's descriptor gives it {given} {kind}");
                let fix = match (file, context.dispatch.spec.unified_vgprs) {
                    (0, true) => format!(
                        "raise .amdhsa_accum_offset and .amdhsa_next_free_vgpr to at least {}",
                        needed.next_multiple_of(4)
                    ),
                    (1, true) => format!(
                        "raise .amdhsa_next_free_vgpr to at least {needed} above .amdhsa_accum_offset"
                    ),
                    (2, _) => format!("raise .amdhsa_next_free_sgpr to at least {needed}"),
                    _ => format!("raise .amdhsa_next_free_vgpr to at least {needed}"),
                };
                Wording::new(Kind::OutOfBounds, text, fix).lanes(context.exec)
            }
            Self::Offset { lanes, offset } => {
                let text = format!(
                    "{} a buffer offset that has overflowed, {offset:#x} ({}) in the first; the descriptor ends at 2 GiB, \
                     so a load gives zero and a store is lost",
                    who(lanes, "use"),
                    offset as i32
                );
                let fix = "add the large or negative part of the offset to the base address, in 64 bits";
                Wording::new(Kind::OutOfBounds, text, fix).lanes(lanes)
            }
        }
    }
}
