//! Finds a frame's registers, wherever its callees have kept them, and evaluates expressions in a frame.

use super::frame::Frame;
use super::state::{Base, FRAME_POINTER, Holder, RETURN_ADDRESS, Register, STACK_POINTER};
use crate::model::{Address, PRIVATE_APERTURE, SHARED_APERTURE, Scalar, Space, WaveId};
use crate::source::expression::{self, Context, Location, Storage, space};
use crate::target::Inspect;

/// How many places one question may look in.
const FUEL: usize = 4096;
/// How deep unwind rules may refer to each other.
const MAX_RULE_DEPTH: usize = 64;
/// "DWARF Register Mapping" in LLVM's AMDGPU guide.
const DWARF_PC: u16 = 16;
const DWARF_EXEC: [u16; 2] = [1, 17];

/// Looks for a value through the frames. Its answers list every value that the wave's state allows, the
/// likeliest first: a callee saves only the lanes that enter it, and which those were is not on record.
pub struct Search<'a> {
    pub gpu: &'a mut dyn Inspect,
    pub wave: WaveId,
    /// Innermost first.
    pub frames: &'a [Frame],
    active: u64,
    fuel: usize,
    rule_depth: usize,
}

/// The value, if all the candidates agree.
pub fn only(values: &[u32]) -> Option<u32> {
    values.first().copied().filter(|first| values.iter().all(|value| value == first))
}

impl<'a> Search<'a> {
    pub fn new(gpu: &'a mut dyn Inspect, wave: WaveId, frames: &'a [Frame], active: u64) -> Self {
        Self { gpu, wave, frames, active, fuel: FUEL, rule_depth: 0 }
    }

    /// A register as frame `level` sees it, if its callees have kept it anywhere.
    pub fn register(&mut self, level: usize, register: Register, lane: u8) -> Option<u32> {
        self.fuel = FUEL;
        only(&self.now(level, register, lane))
    }

    /// The addresses that frame `level` may return to, the likeliest first.
    pub fn return_addresses(&mut self, level: usize) -> Vec<u64> {
        let ruled = self.by_rule(level, DWARF_PC, 0, 8);
        let [lows, highs] = RETURN_ADDRESS.map(|n| self.on_entry(level, Register::Sgpr(n), 0));
        let found = lows
            .iter()
            .flat_map(|&low| highs.iter().map(move |&high| u64::from(high) << 32 | u64::from(low)));
        found.chain(ruled).collect()
    }

    /// The stack pointer that the function of frame `level` was entered with.
    pub fn entry_stack_pointer(&mut self, level: usize) -> Option<u32> {
        only(&self.on_entry(level, Register::Sgpr(STACK_POINTER), 0)).or_else(|| {
            let site = &self.frames[level].site;
            let (_, cfa) = self.ruled_cfa(level, 0)?.address().filter(|it| it.0 == space::PRIVATE_WAVE)?;
            u32::try_from(cfa / u64::from(site.lanes)).ok()?.checked_mul(site.stack_scale)
        })
    }

    fn live(&mut self, register: Register, lane: u8) -> Option<u32> {
        match register {
            Register::Sgpr(n) => self.gpu.scalar(self.wave, Scalar::Sgpr(n)).ok()?.map(|value| value as u32),
            Register::Vector(vector) => self.gpu.vector(self.wave, vector).ok()?.get(lane),
        }
    }

    /// A register's value in frame `level`, at its current instruction.
    fn now(&mut self, level: usize, register: Register, lane: u8) -> Vec<u32> {
        self.fuel = self.fuel.saturating_sub(1);
        match (level, register) {
            _ if self.fuel == 0 => Vec::new(),
            (0, _) => Vec::from_iter(self.live(register, lane)),
            // The call itself overwrote these.
            (_, Register::Sgpr(n)) if RETURN_ADDRESS.contains(&n) => Vec::new(),
            (_, Register::Sgpr(STACK_POINTER)) => Vec::from_iter(self.frames[level - 1].entry_sp),
            _ => self.on_entry(level - 1, register, lane),
        }
    }

    fn held(&mut self, level: usize, holder: Holder, lane: u8) -> Vec<u32> {
        match holder {
            Holder::Register(vector) => self.now(level, Register::Vector(vector), lane),
            Holder::Slot(slot) => {
                let space = Space::Private(self.wave, lane);
                let bytes = self.frames[level].private_address(slot.base).and_then(|base| {
                    self.gpu.read_array(Address { space, offset: base.wrapping_add(slot.offset).into() }).ok()
                });
                Vec::from_iter(bytes.map(u32::from_le_bytes))
            }
        }
    }

    /// What a register held when the function of frame `level` was entered.
    fn on_entry(&mut self, level: usize, register: Register, lane: u8) -> Vec<u32> {
        let site = &self.frames[level].site;
        let state = &site.state;
        let less = |values: Vec<u32>, offset| values.iter().map(|value| value.wrapping_sub(offset)).collect();
        let mut values =
            if state.untouched().contains(register) { self.now(level, register, lane) } else { Vec::new() };
        let wanted = match register {
            Register::Sgpr(n) => Some(Base::Entry(n)),
            Register::Vector(_) => None,
        };
        for (n, value) in state.sgprs().filter(|(_, value)| Some(value.base) == wanted) {
            if values.is_empty() {
                values = less(self.now(level, Register::Sgpr(n), 0), value.offset);
            }
        }
        for (holder, content) in state.holders() {
            if !values.is_empty() {
                break;
            }
            let mut spills = content.lanes.iter().filter_map(|(&lane, value)| Some((lane, (*value)?)));
            if let Some((lane, value)) = spills.find(|(_, value)| Some(value.base) == wanted) {
                values = less(self.held(level, holder, lane), value.offset);
            } else if content.entry.map(Register::Vector) == Some(register)
                && !content.lanes.contains_key(&lane)
            {
                if content.active_only && self.active >> lane & 1 == 0 {
                    values = self.now(level, register, lane);
                }
                values.extend(self.held(level, holder, lane));
            }
        }
        if values.is_empty() {
            let lane = if wanted.is_some() { 0 } else { lane };
            values
                .extend(self.by_rule(level, register.dwarf_number(site.lanes), lane, 4).map(|it| it as u32));
        }
        values
    }

    /// What the compiler's unwind rules say that a lane of a register held on entry.
    fn by_rule(&mut self, level: usize, number: u16, lane: u8, bytes: u8) -> Option<u64> {
        let rule = self.frames[level].site.rules.as_ref()?.registers.get(&number)?;
        let cfa = self.ruled_cfa(level, lane);
        self.in_frame(level, lane, |context| {
            let location = expression::evaluate(rule, context, cfa)?.offset(4 * u64::from(lane))?;
            context.number(&location, bytes)
        })
    }

    fn ruled_cfa(&mut self, level: usize, lane: u8) -> Option<Location> {
        let rule = self.frames[level].site.rules.as_ref()?.cfa.as_ref()?;
        self.in_frame(level, lane, |context| expression::evaluate(rule, context, None))
    }

    fn in_frame<T>(
        &mut self,
        level: usize,
        lane: u8,
        ask: impl FnOnce(&mut LaneContext) -> Option<T>,
    ) -> Option<T> {
        let rule_depth = Some(self.rule_depth + 1).filter(|depth| *depth <= MAX_RULE_DEPTH)?;
        let mut context = LaneContext { search: Search { gpu: self.gpu, rule_depth, ..*self }, level, lane };
        let answer = ask(&mut context);
        self.fuel = context.search.fuel;
        answer
    }
}

/// What expressions see of one lane in one frame.
pub struct LaneContext<'a> {
    pub(super) search: Search<'a>,
    pub(super) level: usize,
    pub(super) lane: u8,
}

impl LaneContext<'_> {
    fn frame(&self) -> &Frame {
        &self.search.frames[self.level]
    }

    /// Where the byte at an address in one of DWARF's address spaces is.
    pub fn memory(&self, space: u64, offset: u64) -> Option<Address> {
        let (wave, lanes) = (self.search.wave, u64::from(self.frame().site.lanes));
        let low = u64::from(offset as u32);
        let private = |lane: u64, offset| Address { space: Space::Private(wave, lane as u8), offset };
        Some(match (space, offset - low) {
            (space::LDS, _) | (space::GENERIC, SHARED_APERTURE) => {
                Address { space: Space::Lds(wave), offset: low }
            }
            (space::PRIVATE_LANE, _) | (space::GENERIC, PRIVATE_APERTURE) => private(self.lane.into(), low),
            (space::PRIVATE_WAVE, _) => private(low / 4 % lanes, low / 4 / lanes * 4 + low % 4),
            (space::GLOBAL | space::GENERIC, _) => Address::global(offset),
            _ => return None,
        })
    }

    /// The dword with this index of a DWARF register.
    fn dword(&mut self, number: u16, index: u8, on_entry: bool) -> Option<u32> {
        let (frame, level) = (&self.search.frames[self.level], self.level);
        let half = |value: u64| value.checked_shr(32 * u32::from(index)).map(|half| half as u32);
        match Register::from_dwarf(number) {
            Some(Register::Sgpr(_)) if index > 0 => None,
            Some(register) if on_entry => only(&self.search.on_entry(level, register, index)),
            // Before the prologue and after the epilogue it is the caller's, and variables are not where it points.
            Some(register @ Register::Sgpr(FRAME_POINTER))
                if self.search.rule_depth == 0 && frame.site.state.untouched().contains(register) =>
            {
                None
            }
            Some(register) => only(&self.search.now(level, register, index)),
            None if on_entry => {
                half(self.search.by_rule(level, number, 0, if number == DWARF_EXEC[0] { 4 } else { 8 })?)
            }
            None if number == DWARF_PC => half(frame.pc),
            None if DWARF_EXEC.contains(&number) && level == 0 => half(self.search.active),
            None if DWARF_EXEC.contains(&number) => {
                half(self.search.by_rule(level - 1, number, 0, frame.site.lanes / 8)?)
            }
            None => None,
        }
    }
}

impl Context for LaneContext<'_> {
    fn lane(&self) -> u8 {
        self.lane
    }

    #[expect(clippy::misnamed_getters, reason = "an outer frame's `pc` is past its call")]
    fn pc(&self) -> u64 {
        self.frame().address
    }

    fn load_bias(&self) -> u64 {
        self.frame().load_bias
    }

    fn frame_base(&mut self) -> Option<u64> {
        self.frame().base().map(u64::from)
    }

    /// The stack pointer on entry, as an address in the wave's scratch.
    fn cfa(&mut self) -> Option<Location> {
        self.search.ruled_cfa(self.level, self.lane).or_else(|| {
            let frame = self.frame();
            let start =
                if frame.is_kernel() { 0 } else { frame.private_address(Base::Entry(STACK_POINTER))? };
            Some(Location::at(
                Storage::Memory(space::PRIVATE_WAVE),
                u64::from(start) * u64::from(frame.site.lanes),
            ))
        })
    }

    fn fetch(&mut self, storage: &Storage, mut offset: u64, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            let within = offset as usize % 4;
            // Registers are found a dword at a time, and the wave's scratch changes lane as often.
            let is_flat = matches!(*storage, Storage::Memory(space) if space != space::PRIVATE_WAVE);
            let part =
                buffer.split_off_mut(..if is_flat { buffer.len() } else { buffer.len().min(4 - within) })?;
            match *storage {
                Storage::Memory(space) => {
                    let address = self.memory(space, offset)?;
                    self.search.gpu.read(address, part).ok().filter(|&length| length == part.len())?;
                }
                Storage::Register(number) | Storage::EntryRegister(number) => {
                    let on_entry = matches!(storage, Storage::EntryRegister(_));
                    let dword = self.dword(number, (offset / 4).try_into().ok()?, on_entry)?;
                    part.copy_from_slice(&dword.to_le_bytes()[within..][..part.len()]);
                }
                Storage::Undefined | Storage::Implicit(_) => return None,
            }
            offset = offset.wrapping_add(part.len() as u64);
        }
        Some(())
    }
}
