//! `buffer_load_format_*`, `tbuffer_store_format_*` and their like, as in "Buffer Data" of the RDNA4 guide.

use half::f16;

use super::address::Addressing;
use super::buffer::Buffer;
use super::channel::{Channel, channels};
use super::places::{Data, Places};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::{Encoding, Field, Role, buffer_format};
use crate::model::lanes_in;
use crate::sim::exec::access::{Access, Direction, Fault, Memory};
use crate::sim::exec::action::{Action, Outcome, Prepared, straight};
use crate::sim::exec::operand::{Context, Register, Source};
use crate::sim::wave::Wave;

/// The values of DST_SEL: 0 is zero, and X to W follow each other.
const SELECT_ONE: u32 = 1;
const SELECT_X: u32 = 4;

/// The format of one 8-bit UNORM, which has no name because it is the assembler's default.
const UNNAMED_FORMAT: u32 = 1;

struct Formatted {
    chip: &'static Chip,
    buffer: Buffer,
    /// A typed instruction's. The others take the descriptor's.
    format: Option<u32>,
    /// How many of X to W the instruction moves.
    count: usize,
    /// For D16, the half of the first register in which X is.
    first_half: Option<usize>,
    direction: Direction,
    /// Where a load goes if it goes to no register.
    lds: Option<Addressing>,
    register: Register,
}

/// What the descriptor makes of the instruction.
struct Element {
    /// None, for a resource that is not bound: loads then give zero, and stores do nothing.
    channels: Vec<Channel>,
    selects: [u32; 4],
    places: Places,
}

pub fn prepare(context: &Context, lds: Option<Addressing>) -> Prepared {
    let name = context.name();
    let loads = name.contains("_load_");
    let register = context.register(if loads { Role::Dst } else { Role::Data });
    let formatted = Formatted {
        chip: context.chip,
        buffer: Buffer::new(context)?,
        format: (context.inst.opcode.encoding == Encoding::Mtbuf).then(|| context.inst.field(Field::Format)),
        count: name.rsplit('_').next()?.len(),
        first_half: name.contains("d16").then_some(name.contains("d16_hi").into()),
        direction: if loads { Direction::Read } else { Direction::Write },
        register: register.or(lds.map(|_| Register { accumulator: false, number: 0 }))?,
        lds,
    };
    Some(straight(formatted, None))
}

impl Formatted {
    fn element(&self, wave: &Wave) -> Element {
        let descriptor = self.buffer.descriptor(wave);
        let code = self.format.unwrap_or(descriptor.format);
        let name = buffer_format(self.chip, code).or((code == UNNAMED_FORMAT).then_some(""));
        let channels = name.and_then(channels).unwrap_or_default();
        let identity = [0, 1, 2, 3].map(|at| if at < channels.len() { SELECT_X + at as u32 } else { 0 });
        let bytes = channels.iter().map(|channel| channel.bits).sum::<u32>() / 8;
        let places = Addressing::Buffer(self.buffer).places(wave, bytes.max(1));
        Element {
            selects: if self.format.is_some() || bytes == 0 { identity } else { descriptor.selects },
            places: places.only(if bytes == 0 { 0 } else { u64::MAX }),
            channels,
        }
    }

    /// The register that holds one of X to W, and its first bit there.
    fn place(&self, component: usize) -> (Register, usize) {
        match self.first_half {
            Some(first) => (self.register.plus((first + component) / 2), (first + component) % 2 * 16),
            None => (self.register.plus(component), 0),
        }
    }

    fn load(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Result<(), Box<Fault>> {
        let (Element { channels, selects, places }, d16) = (self.element(wave), self.first_half.is_some());
        let mut data: Data = [[0; 64]; 4];
        places.read(memory, &mut data)?;
        let one = match channels.first() {
            Some(channel) if channel.is_integer() => 1,
            _ if d16 => f16::ONE.to_bits().into(),
            _ => 1f32.to_bits(),
        };
        for (component, &select) in selects.iter().enumerate().take(self.count) {
            let (register, shift) = self.place(component);
            let channel = channels.get(select.wrapping_sub(SELECT_X) as usize);
            let values = std::array::from_fn(|lane| {
                let element =
                    data.iter().rfold(0, |element, column| element << 32 | u128::from(column[lane]));
                channel.map_or(u32::from(select == SELECT_ONE) * one, |channel| channel.load(element, d16))
                    << shift
            });
            match &self.lds {
                Some(lds) => lds.places(wave, 4).write(memory, &[values; 4]),
                None => register.write_bits(
                    wave,
                    wave.exec(),
                    &values,
                    if d16 { 0xffff << shift } else { u32::MAX },
                ),
            }
        }
        Ok(())
    }

    /// Each channel gets the component that a load would take from it, and X if the instruction has none such.
    fn store(&self, wave: &Wave, memory: &mut dyn Memory) -> Result<(), Box<Fault>> {
        let Element { channels, selects, places } = self.element(wave);
        places.check_writable(memory, Direction::Write)?;
        let mut data: Data = [[0; 64]; 4];
        for (select, channel) in (SELECT_X..).zip(channels) {
            let Some(component) = selects.iter().position(|&chosen| chosen == select) else { continue };
            let (register, shift) = self.place(if component < self.count { component } else { 0 });
            let values = Source::Vector(register).column(wave);
            for lane in lanes_in(wave.exec()).map(usize::from) {
                let part = channel.store(values[lane] >> shift, self.first_half.is_some());
                data.iter_mut()
                    .enumerate()
                    .for_each(|(dword, column)| column[lane] |= (part >> (32 * dword)) as u32);
            }
        }
        places.write(memory, &data);
        Ok(())
    }
}

impl Action for Formatted {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        let done = if self.direction == Direction::Read {
            self.load(wave, memory)
        } else {
            self.store(wave, memory)
        };
        done.map_or_else(Outcome::Fault, |()| Outcome::Next)
    }

    fn accesses_memory(&self) -> bool {
        true
    }

    fn accesses(&self, wave: &Wave, each: &mut dyn FnMut(&Access)) {
        self.element(wave).places.show(self.direction, each);
        if let Some(lds) = &self.lds {
            lds.places(wave, 4).show(Direction::Write, each);
        }
    }
}
