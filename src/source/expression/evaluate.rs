//! The stack machine.

use super::location::{Location, Storage, space};
use super::operation::{Op, extend, is_vector_register};

/// These end a damaged expression that loops or grows without end.
const MAX_STEPS: usize = 4096;
const MAX_PIECES: usize = 1024;

/// One lane in one frame of a wave.
pub trait Context {
    fn lane(&self) -> u8;
    /// In the ELF file.
    fn pc(&self) -> u64;
    fn load_bias(&self) -> u64;
    /// In the lane's private memory.
    fn frame_base(&mut self) -> Option<u64>;
    fn cfa(&mut self) -> Option<Location>;
    /// Fills all of `buffer` from memory or a register.
    fn fetch(&mut self, storage: &Storage, offset: u64, buffer: &mut [u8]) -> Option<()>;

    /// Fills all of `buffer`.
    fn read(&mut self, location: &Location, mut buffer: &mut [u8]) -> Option<()> {
        for piece in location.slice(0, buffer.len() as u64)?.0 {
            let part = buffer.split_off_mut(..piece.bytes as usize)?;
            match &piece.storage {
                Storage::Undefined => return None,
                Storage::Implicit(bytes) => {
                    part.copy_from_slice(bytes.get(piece.offset as usize..)?.get(..part.len())?)
                }
                storage => self.fetch(storage, piece.offset, part)?,
            }
        }
        Some(())
    }

    /// A little-endian number of at most 8 bytes.
    fn number(&mut self, location: &Location, bytes: u8) -> Option<u64> {
        let mut value = [0; 8];
        self.read(location, value.get_mut(..bytes.into())?)?;
        Some(u64::from_le_bytes(value))
    }
}

/// `first` is on the stack at the start. `None` if the expression is ill-formed, or needs what is unavailable.
pub fn evaluate(ops: &[Op], context: &mut dyn Context, first: Option<Location>) -> Option<Location> {
    let stack = first.into_iter().map(Entry::Location).collect();
    let mut machine = Machine { context, stack, steps_left: MAX_STEPS };
    machine.run(ops)?;
    match machine.stack.pop() {
        None => Some(Location::at(Storage::Undefined, 0)),
        Some(Entry::Unfinished(location)) => Some(location),
        Some(entry) => entry.location(),
    }
}

#[derive(Clone)]
enum Entry {
    Value(u64),
    Location(Location),
    /// A composite location that further pieces are added to.
    Unfinished(Location),
}

/// A value and an address in the default address space stand for each other.
impl Entry {
    fn value(self) -> Option<u64> {
        match self {
            Self::Value(value) => Some(value),
            Self::Location(location) => location.address().filter(|it| it.0 == space::GLOBAL).map(|it| it.1),
            Self::Unfinished(_) => None,
        }
    }

    fn location(self) -> Option<Location> {
        match self {
            Self::Value(address) => Some(Location::at(Storage::Memory(space::GLOBAL), address)),
            Self::Location(location) => Some(location),
            Self::Unfinished(_) => None,
        }
    }
}

struct Machine<'a> {
    context: &'a mut dyn Context,
    stack: Vec<Entry>,
    steps_left: usize,
}

impl Machine<'_> {
    fn value(&mut self) -> Option<u64> {
        self.stack.pop()?.value()
    }

    fn location(&mut self) -> Option<Location> {
        self.stack.pop()?.location()
    }

    fn run(&mut self, ops: &[Op]) -> Option<()> {
        let mut next = 0;
        while let Some(op) = ops.get(next) {
            self.steps_left = self.steps_left.checked_sub(1)?;
            next += 1;
            match *op {
                Op::Nop => {}
                Op::Drop => _ = self.stack.pop()?,
                Op::Swap => self.stack.last_chunk_mut::<2>()?.reverse(),
                Op::Rotate => self.stack.last_chunk_mut::<3>()?.rotate_right(1),
                Op::Skip(target) => next = target,
                Op::Branch(target) => next = if self.value()? == 0 { next } else { target },
                Op::Call(ref claims) => {
                    let pc = self.context.pc();
                    match claims.iter().find(|(range, _)| range.as_ref().is_none_or(|it| it.contains(&pc))) {
                        Some((_, ops)) => self.run(ops)?,
                        None => self.stack.push(Entry::Location(Location::at(Storage::Undefined, 0))),
                    }
                }
                _ => {
                    let result = self.result(op)?;
                    self.stack.push(result);
                }
            }
        }
        Some(())
    }

    /// Takes the operands of an operation that pushes one entry.
    fn result(&mut self, op: &Op) -> Option<Entry> {
        Some(Entry::Value(match *op {
            Op::Constant(value) => value,
            Op::Address(address) => address.wrapping_add(self.context.load_bias()),
            Op::Lane => self.context.lane().into(),
            Op::Negate => self.value()?.wrapping_neg(),
            Op::Not => !self.value()?,
            Op::Absolute => (self.value()? as i64).unsigned_abs(),
            Op::Binary(operator) => {
                let right = self.value()?;
                operator.apply(self.value()?, right)?
            }
            Op::PlusConstant(addend) => self.value()?.wrapping_add(addend),
            Op::Convert { bytes, signed } => extend(self.value()?, bytes.into(), signed),
            Op::Based(register, offset) => self.based(register, offset)?,
            Op::Deref(bytes) => {
                let location = self.location()?;
                self.context.number(&location, bytes)?
            }
            Op::DerefInSpace(bytes) => {
                let (address, space) = (self.value()?, self.value()?);
                self.context.number(&Location::at(Storage::Memory(space), address), bytes)?
            }
            Op::Pick(depth) => return self.stack.iter().nth_back(depth.into()).cloned(),
            Op::Piece { bytes, offset } => return self.add_piece(bytes, offset).map(Entry::Unfinished),
            _ => return self.locate(op).filter(|it| it.0.len() <= MAX_PIECES).map(Entry::Location),
        }))
    }

    fn locate(&mut self, op: &Op) -> Option<Location> {
        Some(match *op {
            Op::Undefined => Location::at(Storage::Undefined, 0),
            Op::Register(number) => Location::at(Storage::Register(number), 0),
            Op::EntryRegister(number) => Location::at(Storage::EntryRegister(number), 0),
            Op::Implicit(ref bytes) => Location::at(Storage::Implicit(bytes.clone()), 0),
            Op::StackValue => Location::at(Storage::Implicit(self.value()?.to_le_bytes().into()), 0),
            Op::Cfa => self.context.cfa()?,
            Op::FrameOffset(offset) => {
                let address = self.context.frame_base()?.wrapping_add_signed(offset);
                Location::at(Storage::Memory(space::PRIVATE_LANE), address)
            }
            Op::InSpace => Location::at(Storage::Memory(self.value()?), self.value()?),
            Op::BasedInSpace(register, offset) => {
                Location::at(Storage::Memory(self.value()?), self.based(register, offset)?)
            }
            Op::OffsetConstant(distance) => self.location()?.offset(distance)?,
            Op::Offset => {
                let distance = self.value()?;
                self.location()?.offset(distance)?
            }
            Op::BitOffset => {
                let bits = self.value().filter(|bits| bits.is_multiple_of(8))?;
                self.location()?.offset((bits as i64 / 8) as u64)?
            }
            Op::PieceEnd => match self.stack.pop()? {
                Entry::Unfinished(location) => location,
                _ => return None,
            },
            Op::Extend { bytes, count } => {
                let element = self.location()?.slice(0, bytes)?;
                Location((0..count.min(MAX_PIECES as u64 + 1)).flat_map(|_| element.0.clone()).collect())
            }
            Op::Select { bytes, count } => {
                let (mask, ones, zeros) = (self.value()?, self.location()?, self.location()?);
                let mut selected = Location::default();
                for index in 0..Some(count).filter(|count| *count <= 64)? {
                    let source = if mask >> index & 1 == 1 { &ones } else { &zeros };
                    selected.0.extend(source.slice(index.checked_mul(bytes)?, bytes)?.0);
                }
                selected
            }
            _ => return None,
        })
    }

    /// Of a vector register, the lane's own dword counts.
    fn based(&mut self, register: u16, offset: i64) -> Option<u64> {
        let start = if is_vector_register(register) { 4 * u64::from(self.context.lane()) } else { 0 };
        // The 64-bit PC and EXEC are the only wider ones.
        let bytes = if matches!(register, 16 | 17) { 8 } else { 4 };
        let value = self.context.number(&Location::at(Storage::Register(register), start), bytes)?;
        Some(value.wrapping_add_signed(offset))
    }

    fn add_piece(&mut self, bytes: u64, offset: u64) -> Option<Location> {
        let piece = match self.stack.last() {
            None | Some(Entry::Unfinished(_)) => Location::at(Storage::Undefined, 0),
            Some(_) => self.location()?,
        };
        let mut whole = match self.stack.pop_if(|entry| matches!(entry, Entry::Unfinished(_))) {
            Some(Entry::Unfinished(whole)) => whole,
            _ => Location::default(),
        };
        whole.0.extend(piece.slice(offset, bytes)?.0);
        (whole.0.len() <= MAX_PIECES).then_some(whole)
    }
}
