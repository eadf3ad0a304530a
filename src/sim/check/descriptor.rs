//! `out-of-bounds` beyond the range of a buffer descriptor, where the API forbids what hardware would drop.

use super::kind::Kind;
use super::registers::{Way, uses};
use super::report::Wording;
use crate::amdgpu::buffer::Layout;
use crate::amdgpu::isa::{Encoding, Field, Inst, Place, Role, decode};
use crate::model::{Vector, lanes_in};
use crate::sim::bus::who;
use crate::sim::memory::Memory;
use crate::sim::wave::Wave;

/// How far the first use of a loaded register is looked for.
const LOOK_AHEAD_BYTES: usize = 8192;

/// The operands of an instruction that goes through a descriptor.
pub struct BufferAccess {
    /// The first SGPR of the descriptor.
    resource: u8,
    index: Option<u8>,
    offset: Option<u8>,
    scalar_offset: Option<Place>,
    immediate: u32,
    /// How far past its start the last dword begins.
    reach: u32,
    is_scalar: bool,
    verb: &'static str,
}

pub struct Overrun {
    lanes: u64,
    text: String,
}

impl BufferAccess {
    pub fn new(inst: &Inst) -> Option<Self> {
        let (name, is_scalar) = (inst.opcode.operation, inst.opcode.encoding == Encoding::Smem);
        let number = |role| match inst.operand(role)?.place {
            Place::Sgpr(number) | Place::Vgpr(number) => Some(number),
            _ => None,
        };
        let resource = number(if is_scalar { Role::Base } else { Role::Resource })
            .filter(|_| name.contains("buffer_"))?;
        let [has_index, has_offset] = [Field::Idxen, Field::Offen].map(|field| inst.field(field) != 0);
        let verb = if name.contains("atomic") {
            "update"
        } else if name.contains("store") {
            "write"
        } else {
            "read"
        };
        // Compilers round scalar loads up, and an atomic's data may be two values.
        let data =
            inst.operand(Role::Dst).or(inst.operand(Role::Data)).filter(|_| !is_scalar && verb != "update");
        Some(Self {
            resource,
            index: number(Role::Address).filter(|_| has_index),
            offset: number(Role::Address)
                .filter(|_| has_offset)
                .map(|first| first.wrapping_add(has_index.into())),
            scalar_offset: inst.operand(Role::Offset).map(|operand| operand.place),
            immediate: inst.offset() as u32,
            reach: data.map_or(0, |data| 4 * u32::from(data.dwords.saturating_sub(1))),
            is_scalar,
            verb,
        })
    }

    /// Only for a descriptor of one of the program's buffers. The compiler makes others for its own tables.
    pub fn overrun(&self, wave: &Wave, memory: &Memory) -> Option<Overrun> {
        let descriptor =
            Layout::new(wave.chip())?.read([0, 1, 2, 3].map(|word| wave.word(self.resource + word)));
        let value = |register: Option<u8>, lane: u8| {
            register
                .and_then(|number| wave.vector(Vector::Vgpr(number)))
                .map_or(0, |row| row[usize::from(lane)])
        };
        let uniform = match self.scalar_offset {
            Some(Place::Sgpr(number)) => wave.word(number),
            Some(Place::Integer(constant)) => constant as u32,
            _ => 0,
        };
        let (unit, reach) = if self.index.is_some() { ("element", 0) } else { ("byte", self.reach) };
        let position = |lane| match self.index {
            Some(_) => u64::from(value(self.index, lane)),
            None => u64::from(value(self.offset, lane).wrapping_add(self.immediate)) + u64::from(uniform),
        };
        let records = u64::from(descriptor.records);
        let beyond = |reach: u32| {
            lanes_in(if self.is_scalar { 1 } else { wave.exec() })
                .filter(|&lane| position(lane) + u64::from(reach) >= records)
                .fold(0, |lanes, lane| lanes | 1 << lane)
        };
        let mut strays = beyond(reach);
        if strays != 0 && reach != 0 && self.verb == "read" && is_widened(wave, memory) == Some(true) {
            strays = beyond(reach - 4);
        }
        let first = position(lanes_in(strays).next()?).max(records);
        let buffer = memory.allocations().at(descriptor.base)?;
        let lanes = if self.is_scalar { 0 } else { strays };
        let from = match descriptor.base - buffer.range.start {
            0 => String::new(),
            start => format!(" from byte {start}"),
        };
        let (subject, name) = (who(lanes, self.verb), &buffer.name);
        let text =
            format!("{subject} {unit} {first} of a descriptor that has {records} {unit}s of {name}{from}");
        Some(Overrun { lanes, text })
    }
}

/// Whether the last dword of the load at the PC is spare. ACO fetches unaligned bytes as whole dwords and one more, and
/// shifts them into place with `v_alignbyte_b32`.
fn is_widened(wave: &Wave, memory: &Memory) -> Option<bool> {
    let mut code = [0; LOOK_AHEAD_BYTES];
    memory.read(wave.pc, &mut code);
    let load = decode(wave.chip(), wave.lanes(), &code)?;
    let last = uses(&load, wave.lanes()).into_iter().find(|used| used.way == Way::Written)?.registers.end - 1;
    let mut offset = load.size;
    loop {
        let inst = decode(wave.chip(), wave.lanes(), code.get(offset..)?)?;
        let mut all = uses(&inst, wave.lanes());
        all.retain(|used| (used.registers.start..used.registers.end).contains(&last));
        if !all.is_empty() {
            let is_unused = all.iter().all(|used| used.way == Way::Written);
            return Some(is_unused || inst.opcode.operation == "v_alignbyte_b32");
        }
        offset += inst.size;
    }
}

impl Overrun {
    pub fn word(&self) -> Wording {
        let fix = "keep the index within the descriptor's range, or enable robustBufferAccess if the shader relies on \
                   loads there giving zero and stores being dropped";
        Wording::new(Kind::OutOfBounds, self.text.clone(), fix).lanes(self.lanes)
    }
}
