//! Finds where each inactive lane waits.
//!
//! A lane that is masked off has its bit in some saved mask, which a later instruction puts back into EXEC. So we
//! run the mask arithmetic ahead of the wave, on the wave's own values, until that happens. Control flow is
//! structured, so that any path will do. A lane that is still off when a function returns never entered it.

use std::collections::BTreeMap;

use super::search::Search;
use super::state::Register;
use crate::amdgpu::flow::{Graph, Transfer};
use crate::amdgpu::isa::{Field, Inst, Operand, Place, Role, Special};
use crate::model::{Address, Scalar, Space, Vector};
use crate::source::work_item::Launch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    /// The frame that the lane is in. 0 is the wave's innermost.
    pub level: usize,
    /// The ELF address of the first instruction that it will run.
    pub address: u64,
}

#[derive(Default)]
pub struct Waits {
    places: Vec<(u64, Wait)>,
    /// By level, the lanes that are known to have entered that frame, and whether no other has.
    entered: Vec<(u64, bool)>,
}

impl Waits {
    pub fn of(&self, lane: u8) -> Option<Wait> {
        self.places.iter().find(|(lanes, _)| lanes >> lane & 1 == 1).map(|(_, wait)| *wait)
    }

    pub fn entered(&self, level: usize) -> u64 {
        self.entered.get(level).map_or(0, |(lanes, _)| *lanes)
    }

    pub fn exactly_entered(&self, level: usize) -> Option<u64> {
        self.entered.get(level).and_then(|&(lanes, is_exact)| is_exact.then_some(lanes))
    }
}

pub fn find_waits(search: Search, active: u64) -> Waits {
    let (frames, wave) = (search.frames, search.wave);
    let all = search.gpu.wave(wave).map_or(0, |info| info.lane_mask());
    let launched = Launch::of(search.gpu, wave).and_then(|launch| launch.lanes());
    let Some(exec) = search.gpu.scalar(wave, Scalar::Exec).ok().flatten() else { return Waits::default() };
    let mut walk = Walk { search, level: 0, waiting: launched.unwrap_or(all) & !active, places: Vec::new() };
    let (mut entered, mut exec) = (Vec::new(), Bits::known(exec));
    for (level, frame) in frames.iter().enumerate() {
        walk.level = level;
        let graph = &frame.site.graph;
        let start = graph.index_of(frame.address).map(|index| index + usize::from(level > 0));
        let exit = start.and_then(|start| walk.run_to_exit(graph, start, exec, frame.is_kernel()));
        let inside = launched.unwrap_or(all) & !walk.waiting;
        let still_off = exit.map_or(0, |(_, exec)| exec.zeros & walk.waiting);
        exec = Bits { ones: inside, zeros: still_off | !launched.unwrap_or(all) };
        if frame.is_kernel() {
            // The compiler does not restore EXEC just to end the wave.
            let last = exit.filter(|_| launched.is_some()).map(|(address, _)| Wait { level, address });
            walk.places.extend(last.map(|wait| (still_off, wait)));
        }
        entered.push(if frame.is_kernel() {
            (launched.unwrap_or(all), true)
        } else {
            (inside, still_off == walk.waiting)
        });
    }
    Waits { places: walk.places, entered }
}

/// What is known of a value's bits.
#[derive(Clone, Copy, Default)]
struct Bits {
    ones: u64,
    zeros: u64,
}

impl Bits {
    fn known(value: u64) -> Self {
        Self { ones: value, zeros: !value }
    }

    fn of(dword: Option<u32>) -> Self {
        dword.map_or(Self::default(), |dword| Self::known(dword.into()))
    }

    fn dword(self) -> Option<u32> {
        ((self.ones | self.zeros) as u32 == u32::MAX).then_some(self.ones as u32)
    }

    fn half(self, index: u8) -> Self {
        Self { ones: self.ones >> (32 * index), zeros: self.zeros >> (32 * index) }
    }

    fn with_half(self, index: u8, half: Self) -> Self {
        let replace =
            |old: u64, new: u64| old & !(0xffff_ffff << (32 * index)) | (new & 0xffff_ffff) << (32 * index);
        Self { ones: replace(self.ones, half.ones), zeros: replace(self.zeros, half.zeros) }
    }

    fn not(self) -> Self {
        Self { ones: self.zeros, zeros: self.ones }
    }

    fn and(self, other: Self) -> Self {
        Self { ones: self.ones & other.ones, zeros: self.zeros | other.zeros }
    }

    fn or(self, other: Self) -> Self {
        self.not().and(other.not()).not()
    }

    /// `name` is an instruction's, without `s_`, `_saveexec` and the size.
    fn combine(name: &str, a: Self, b: Self) -> Self {
        let arithmetic =
            |operate: fn(u32, u32) -> u32| Self::of(a.dword().zip(b.dword()).map(|(a, b)| operate(a, b)));
        match name {
            "mov" => a,
            "not" => a.not(),
            "and" => a.and(b),
            "or" => a.or(b),
            "xor" => a.and(b.not()).or(a.not().and(b)),
            "and_not1" => a.and(b.not()),
            "and_not0" => a.not().and(b),
            "or_not1" => a.or(b.not()),
            "add_i32" | "add_u32" => arithmetic(u32::wrapping_add),
            "sub_i32" | "sub_u32" => arithmetic(u32::wrapping_sub),
            _ => Self::default(),
        }
    }
}

/// Something with a dword for each lane, in which masks may be spilled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Register(Vector),
    Private(u32),
}

#[derive(Clone, Default)]
struct Content {
    /// What holds its lanes in the wave as it is now, but for those `written` since.
    origin: Option<Holder>,
    written: BTreeMap<u8, Bits>,
}

/// What has changed along one path.
#[derive(Clone, Default)]
struct Path {
    exec: Bits,
    vcc: Bits,
    sgprs: BTreeMap<u8, Bits>,
    holders: BTreeMap<Holder, Content>,
}

impl Path {
    fn content(&self, holder: Holder) -> Content {
        self.holders.get(&holder).cloned().unwrap_or(Content { origin: Some(holder), ..Content::default() })
    }

    fn write(&mut self, operand: &Operand, value: Bits) {
        for dword in 0..operand.dwords {
            let half = if dword < 2 { value.half(dword) } else { Bits::default() };
            match operand.place {
                Place::Sgpr(first) => _ = self.sgprs.insert(first.saturating_add(dword), half),
                Place::Special(Special::ExecLo) => self.exec = self.exec.with_half(dword & 1, half),
                Place::Special(Special::ExecHi) => self.exec = self.exec.with_half(1, half),
                Place::Special(Special::VccLo) => self.vcc = self.vcc.with_half(dword & 1, half),
                Place::Special(Special::VccHi) => self.vcc = self.vcc.with_half(1, half),
                _ => self.holders.extend(holder(operand, dword).map(|holder| (holder, Content::default()))),
            }
        }
    }
}

fn holder(operand: &Operand, dword: u8) -> Option<Holder> {
    match Register::of(operand).nth(dword.into())? {
        Register::Vector(vector) => Some(Holder::Register(vector)),
        Register::Sgpr(_) => None,
    }
}

struct Walk<'a> {
    search: Search<'a>,
    level: usize,
    /// The inactive lanes that have not been placed yet.
    waiting: u64,
    places: Vec<(u64, Wait)>,
}

impl Walk<'_> {
    /// Runs from `start` to a return or a kernel's end, whose address it gives with EXEC there.
    fn run_to_exit(
        &mut self,
        graph: &Graph,
        start: usize,
        exec: Bits,
        is_kernel: bool,
    ) -> Option<(u64, Bits)> {
        let mut seen = vec![false; graph.nodes.len()];
        let (mut pending, mut end) = (vec![(start, Path { exec, ..Path::default() })], None);
        while let Some((index, mut path)) = pending.pop().filter(|_| self.waiting != 0) {
            if std::mem::replace(seen.get_mut(index)?, true) {
                continue;
            }
            let node = &graph.nodes[index];
            let inst = node.inst.as_ref()?;
            self.execute(inst, &mut path);
            // Around a spill, EXEC is set from a constant or inverted. That wakes no lane.
            let is_spill = inst.opcode.operation.starts_with("s_not")
                || inst.operand(Role::Src0).is_some_and(|source| source.constant().is_some());
            let woken = path.exec.ones & self.waiting;
            if inst.writes_exec() && !is_spill && woken != 0 {
                self.places
                    .push((woken, Wait { level: self.level, address: node.address + inst.size as u64 }));
                self.waiting &= !woken;
            }
            match node.transfer {
                Transfer::End if is_kernel => end = end.or(Some((node.address, path.exec))),
                Transfer::Leave | Transfer::Jump(_) if graph.target(index).is_none() => {
                    return Some((node.address, path.exec));
                }
                _ => {
                    let mut successors = graph.successors(index);
                    let last = successors.next();
                    // Falling through is tried last: a branch on EXEC skips code that wakes none of these lanes.
                    match (last, successors.next()) {
                        (Some(last), Some(first)) => pending.extend([(last, path.clone()), (first, path)]),
                        _ => pending.extend(last.map(|only| (only, path))),
                    }
                }
            }
        }
        end
    }

    fn read(&mut self, path: &Path, operand: Option<&Operand>) -> Bits {
        let Some(operand) = operand else { return Bits::default() };
        match operand.place {
            Place::Special(Special::ExecLo) => path.exec,
            Place::Special(Special::ExecHi) => path.exec.half(1),
            Place::Special(Special::VccLo) => path.vcc,
            Place::Special(Special::VccHi) => path.vcc.half(1),
            Place::Special(Special::Null) => Bits::known(0),
            Place::Sgpr(first) => (0..operand.dwords.min(2)).fold(Bits::default(), |all, dword| {
                let n = first.saturating_add(dword);
                let present = || Bits::of(self.search.register(self.level, Register::Sgpr(n), 0));
                all.with_half(dword, path.sgprs.get(&n).copied().unwrap_or_else(present))
            }),
            _ => operand.constant().map_or(Bits::default(), Bits::known),
        }
    }

    fn execute(&mut self, inst: &Inst, path: &mut Path) {
        let name = inst.opcode.operation;
        let copy = self.copy(inst, path);
        let mut source = |role| self.read(path, inst.operand(role));
        let result = match name.trim_end_matches("_b32").trim_end_matches("_b64") {
            "s_movk_i32" => Bits::known(inst.field(Field::Simm16) as i16 as u64),
            "s_addk_i32" => Bits::combine(
                "add_i32",
                source(Role::Dst),
                Bits::known(inst.field(Field::Simm16) as i16 as u64),
            ),
            "v_readlane" => self.read_lane(inst, path).unwrap_or_default(),
            // A comparison gives 0 in the lanes that are off.
            _ if name.starts_with("v_cmp") => {
                let result = Bits { ones: 0, zeros: path.exec.zeros };
                path.exec = if inst.writes_exec() { result } else { path.exec };
                result
            }
            short => match short.strip_prefix("s_").map(|short| (short, short.strip_suffix("_saveexec"))) {
                Some((_, Some(logic))) => {
                    let (mask, old) = (source(Role::Src0), path.exec);
                    path.exec = Bits::combine(logic, mask, old);
                    old
                }
                Some((logic, None)) => Bits::combine(logic, source(Role::Src0), source(Role::Src1)),
                None => Bits::default(),
            },
        };
        for operand in inst.written() {
            path.write(operand, if operand.role == Role::Dst { result } else { Bits::default() });
        }
        path.holders.extend(copy);
    }

    fn read_lane(&mut self, inst: &Inst, path: &Path) -> Option<Bits> {
        let lane = self.read(path, inst.operand(Role::Src1)).dword()? as u8;
        let content = path.content(holder(inst.operand(Role::Src0)?, 0)?);
        content.written.get(&lane).copied().or_else(|| {
            Some(Bits::of(match content.origin? {
                Holder::Register(vector) => self.search.register(self.level, Register::Vector(vector), lane),
                Holder::Private(offset) => {
                    let address =
                        Address { space: Space::Private(self.search.wave, lane), offset: offset.into() };
                    self.search.gpu.read_array(address).ok().map(u32::from_le_bytes)
                }
            }))
        })
    }

    /// What an instruction that can spill or reload masks leaves in registers or memory. A register that holds
    /// masks is only ever copied whole.
    fn copy(&mut self, inst: &Inst, path: &Path) -> Option<(Holder, Content)> {
        let register = |role| holder(inst.operand(role)?, 0);
        let name = inst.opcode.operation;
        let (from, to) = match name.strip_prefix("scratch_").or(name.strip_prefix("buffer_")).unwrap_or(name)
        {
            "store_b32" => (register(Role::Data)?, self.slot(inst, path)?),
            "load_b32" => (self.slot(inst, path)?, register(Role::Dst)?),
            "v_mov_b32" | "v_accvgpr_read_b32" | "v_accvgpr_write_b32" | "v_accvgpr_mov_b32" => {
                (register(Role::Src0)?, register(Role::Dst)?)
            }
            "v_writelane_b32" => {
                let (to, lane) = (register(Role::Dst)?, self.read(path, inst.operand(Role::Src1)).dword()?);
                let mut content = path.content(to);
                content.written.insert(lane as u8, self.read(path, inst.operand(Role::Src0)));
                return Some((to, content));
            }
            _ => return None,
        };
        Some((to, path.content(from)))
    }

    /// The private address that a `scratch_` or `buffer_` instruction accesses in every lane alike.
    fn slot(&mut self, inst: &Inst, path: &Path) -> Option<Holder> {
        let scale = self.search.frames[self.level].site.stack_scale;
        let start = match inst.operand(Role::Base).or(inst.operand(Role::Offset)) {
            _ if inst.operand(Role::Address).is_some() => return None,
            None => 0,
            base => self.read(path, base).dword()? / scale,
        };
        Some(Holder::Private(start.wrapping_add_signed(inst.offset())))
    }
}
