//! What one instruction does to a `State`.
//!
//! Only the instructions that compilers save and restore registers with are followed. Any other just makes
//! what it writes unknown. A store to an unknown address is taken to leave the spill slots alone.

use super::state::{Base, Content, Holder, Register, STACK_POINTER, Spilling, State, Value};
use crate::amdgpu::isa::{Field, Inst, Operand, Place, Role, Special};

impl State {
    /// `stack_scale` is `Program::stack_scale`.
    pub fn apply(&mut self, inst: &Inst, pc: u64, stack_scale: u32) {
        let scalars = self.scalar_results(inst, pc);
        let vectors = self.vector_results(inst, stack_scale);
        self.follow_exec(inst);
        inst.written().for_each(|operand| self.forget(operand));
        if let Some(Place::Sgpr(first)) = inst.operand(Role::Dst).map(|dst| dst.place) {
            for (n, value) in (first..).zip(scalars).filter(|(_, value)| value.is_some()) {
                self.set_sgpr(n, value);
            }
        }
        for (holder, content) in vectors {
            self.set_content(holder, content);
        }
    }

    fn forget(&mut self, operand: &Operand) {
        for register in Register::of(operand) {
            match register {
                Register::Sgpr(n) => self.set_sgpr(n, None),
                Register::Vector(vector) => self.set_content(Holder::Register(vector), Content::default()),
            }
        }
    }

    /// One dword of a scalar operand.
    pub fn scalar(&self, operand: &Operand, dword: u8) -> Option<Value> {
        let constant = match operand.place {
            Place::Sgpr(first) => return self.sgpr(first + dword),
            Place::Special(Special::Null) => 0,
            _ => operand.constant()? >> (32 * dword),
        };
        Some(Value::of(Base::Zero).plus(constant as u32))
    }

    /// The first two dwords of `Role::Dst`, if that is scalar.
    fn scalar_results(&self, inst: &Inst, pc: u64) -> [Option<Value>; 2] {
        let source = |role, dword| self.scalar(inst.operand(role)?, dword);
        let (a, b) = (source(Role::Src0, 0), source(Role::Src1, 0));
        let low = || match inst.opcode.operation {
            "s_mov_b32" | "s_mov_b64" => a,
            "s_movk_i32" => Some(Value::of(Base::Zero).plus(simm16(inst))),
            "s_add_u32" | "s_add_i32" => sum(a?, b?),
            "s_sub_u32" | "s_sub_i32" => Some(a?.plus(b?.constant()?.wrapping_neg())),
            "s_addk_i32" => Some(source(Role::Dst, 0)?.plus(simm16(inst))),
            "s_and_b32" => aligned(a?, b?.constant()?),
            "s_getpc_b64" => Some(Value::of(Base::Code).plus((pc + inst.size as u64) as u32)),
            "v_readlane_b32" => {
                let content = self.content(holder(inst.operand(Role::Src0)?, 0)?);
                *content.lanes.get(&(b?.constant()? as u8))?
            }
            _ => None,
        };
        [low(), if inst.opcode.operation == "s_mov_b64" { source(Role::Src0, 1) } else { None }]
    }

    fn vector_results(&self, inst: &Inst, stack_scale: u32) -> Vec<(Holder, Content)> {
        let register = |role, dword| holder(inst.operand(role)?, dword);
        let slot = |dword: u8| Some(Holder::Slot(self.slot(inst, stack_scale)?.plus(4 * u32::from(dword))));
        let copy = |from: Option<Holder>, to: Option<Holder>| Some((to?, self.copied(from?, to?)));
        let dwords = |role| 0..inst.operand(role).map_or(0, |operand| operand.dwords);
        let operation = inst.opcode.operation;
        match operation.strip_prefix("scratch_").or(operation.strip_prefix("buffer_")).unwrap_or(operation) {
            "store_b32" | "store_b64" | "store_b96" | "store_b128" => {
                dwords(Role::Data).filter_map(|n| copy(register(Role::Data, n), slot(n))).collect()
            }
            "load_b32" | "load_b64" | "load_b96" | "load_b128" => {
                dwords(Role::Dst).filter_map(|n| copy(slot(n), register(Role::Dst, n))).collect()
            }
            "v_mov_b32" | "v_accvgpr_read_b32" | "v_accvgpr_write_b32" | "v_accvgpr_mov_b32"
                if inst.dpp().is_none() && inst.sdwa().is_none() =>
            {
                copy(register(Role::Src0, 0), register(Role::Dst, 0)).into_iter().collect()
            }
            "v_writelane_b32" => self.with_lane_written(inst).into_iter().collect(),
            _ => Vec::new(),
        }
    }

    fn with_lane_written(&self, inst: &Inst) -> Option<(Holder, Content)> {
        let holder = holder(inst.operand(Role::Dst)?, 0)?;
        let lane = self.scalar(inst.operand(Role::Src1)?, 0)?.constant().filter(|&lane| lane < 64)?;
        let mut content = self.content(holder);
        content.lanes.insert(lane as u8, self.scalar(inst.operand(Role::Src0)?, 0));
        Some((holder, content))
    }

    /// What `to` holds after a copy under the present EXEC.
    fn copied(&self, from: Holder, to: Holder) -> Content {
        let content = self.content(from);
        let entry = content.entry.filter(|_| content.lanes.is_empty());
        match self.spilling {
            Some(Spilling { all_lanes: true, .. }) => content,
            Some(_) => Content::default(),
            // An epilogue's reload. The lanes that did not enter the function were never changed.
            None if entry.map(Holder::Register) == Some(to) && matches!(from, Holder::Slot(_)) => {
                Content { entry, ..Content::default() }
            }
            None if self.diverged => Content::default(),
            None => Content { entry, active_only: true, ..Content::default() },
        }
    }

    /// The private address that a `scratch_` or `buffer_` instruction accesses in every lane alike.
    fn slot(&self, inst: &Inst, stack_scale: u32) -> Option<Value> {
        if inst.operand(Role::Address).is_some() {
            return None;
        }
        let start = match inst.operand(Role::Resource) {
            None => self.scalar(inst.operand(Role::Base)?, 0)?,
            Some(_) if stack_scale == 1 => return None,
            Some(_) => self.scalar(inst.operand(Role::Offset)?, 0)?,
        };
        let offset = (start.offset as i32 / stack_scale as i32).wrapping_add(inst.offset());
        matches!(start.base, Base::Entry(STACK_POINTER) | Base::Aligned(_))
            .then_some(Value { offset: offset as u32, ..start })
    }

    fn follow_exec(&mut self, inst: &Inst) {
        if !inst.writes_exec() {
            return;
        }
        let source = inst.operand(Role::Src0).and_then(|source| self.scalar(source, 0)?.constant());
        let operation = inst.opcode.operation.trim_end_matches("_b32").trim_end_matches("_b64");
        match (operation, inst.operand(Role::Dst).map(|dst| dst.place), source) {
            ("s_or_saveexec" | "s_xor_saveexec", Some(Place::Sgpr(saved_exec)), Some(u32::MAX))
                if inst.operand(Role::Src0).is_some_and(|source| source.constant().is_some()) =>
            {
                self.spilling = Some(Spilling { saved_exec, all_lanes: operation == "s_or_saveexec" });
            }
            // A prologue saves inactive lanes first, and then whole registers.
            ("s_mov", _, Some(u32::MAX)) if self.spilling.is_some() => {
                self.spilling = self.spilling.map(|spilling| Spilling { all_lanes: true, ..spilling });
            }
            _ => self.diverged |= self.spilling.take().is_none(),
        }
    }
}

fn holder(operand: &Operand, dword: u8) -> Option<Holder> {
    match Register::of(operand).nth(dword.into())? {
        Register::Vector(vector) => Some(Holder::Register(vector)),
        Register::Sgpr(_) => None,
    }
}

fn simm16(inst: &Inst) -> u32 {
    inst.field(Field::Simm16) as i16 as u32
}

fn sum(a: Value, b: Value) -> Option<Value> {
    b.constant().map(|b| a.plus(b)).or(a.constant().map(|a| b.plus(a)))
}

/// A prologue's `(sp + alignment - 1) & -alignment`. Where the stack pointer is scaled, so is the 1.
fn aligned(value: Value, mask: u32) -> Option<Value> {
    let alignment = mask.wrapping_neg();
    let rounds_up =
        alignment.is_power_of_two() && [1, 32, 64].contains(&alignment.wrapping_sub(value.offset));
    (rounds_up && value.base == Base::Entry(STACK_POINTER))
        .then(|| Value::of(Base::Aligned(alignment.trailing_zeros() as u8)))
}
