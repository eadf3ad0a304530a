//! Follows a function's instructions along all its branches, once, and remembers the result.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::state::{Base, FRAME_POINTER, RETURN_ADDRESS, Register, RegisterSet, STACK_POINTER, State, Value};
use crate::amdgpu::isa::{self, Inst, Role};
use crate::amdgpu::object::{CodeObject, Property};

/// How deep the analysis follows calls to learn what they clobber. Deeper ones are taken to keep to the ABI.
const MAX_NESTING: usize = 48;

/// A code object and what has been learnt about its functions. Addresses are the ELF file's.
pub struct Program {
    pub object: CodeObject,
    /// By the function's start. `None` while it is being analysed.
    flows: RefCell<FxHashMap<u64, Option<Rc<Flow>>>>,
    sites: RefCell<FxHashMap<u64, Option<Rc<Site>>>>,
    nesting: Cell<usize>,
}

struct Flow {
    /// The state at the function's start and at each branch target that can be reached.
    blocks: BTreeMap<u64, State>,
    /// Each call's address, and its target if that is known.
    calls: BTreeMap<u64, Option<u64>>,
    /// The registers that it returns unchanged. LLVM lets callers rely on more of those than the ABI lists.
    preserved: RegisterSet,
    frame_base: Base,
    /// Code that runs to a return with no more changes to EXEC, which is therefore as it was on entry.
    reconverged: Vec<RangeInclusive<u64>>,
}

/// What holds for a frame that is at one instruction, or in the call that the instruction makes.
pub(super) struct Site {
    pub function: u64,
    pub is_call: bool,
    pub state: State,
    /// Every lane that entered the function is active.
    pub is_converged: bool,
    /// What the debug information's frame offsets count from: `Base::Zero` in a kernel.
    pub frame_base: Base,
    pub stack_scale: u32,
}

enum Control {
    Next,
    Branch {
        target: u64,
        conditional: bool,
    },
    Call(Option<u64>),
    /// A return, or a tail call.
    Leave(Option<u64>),
    End,
}

impl Program {
    pub fn new(object: CodeObject) -> Self {
        Self { object, flows: RefCell::default(), sites: RefCell::default(), nesting: Cell::new(0) }
    }

    /// The functions that the one at `address` is known to call.
    pub fn callees(&self, address: u64) -> BTreeSet<u64> {
        if self.object.functions.len() == self.object.kernels.len() {
            return BTreeSet::new();
        }
        self.flow(address).iter().flat_map(|flow| flow.calls.values().flatten().copied()).collect()
    }

    /// Whether the call at `address` returns with `register` as it was.
    pub fn survives(&self, address: u64, register: Register) -> bool {
        let callee = self.flow(address).and_then(|flow| *flow.calls.get(&address)?);
        register.is_callee_saved()
            || callee.and_then(|at| self.flow(at)).is_some_and(|flow| flow.preserved.contains(register))
    }

    /// Each address in `range`, from its start, that an instruction begins at. `None` for a word that is none.
    pub fn instructions(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Option<Inst>)> {
        let (lanes, mut pc) = (self.object.lanes_at(range.start), range.start);
        let mut bytes = self.object.code_in(range);
        std::iter::from_fn(move || {
            let inst = isa::decode(self.object.target.chip, lanes, bytes);
            let size = inst.as_ref().map_or(4, |inst| inst.size);
            bytes = bytes.get(size..)?;
            pc += size as u64;
            Some((pc - size as u64, inst))
        })
    }

    /// What the stack pointer grows by for one byte of each lane: the wave size where buffer instructions
    /// reach the stack, and 1 where scratch instructions do.
    fn stack_scale(&self, address: u64) -> u32 {
        let kernel = self.object.kernels.first();
        let buffered = kernel.is_some_and(|kernel| kernel.descriptor.has(Property::PrivateSegmentBuffer));
        if buffered { self.object.lanes_at(address).into() } else { 1 }
    }

    pub(super) fn site(&self, address: u64) -> Option<Rc<Site>> {
        self.sites.borrow_mut().entry(address).or_insert_with(|| self.replay(address).map(Rc::new)).clone()
    }

    fn replay(&self, address: u64) -> Option<Site> {
        let function = &self.object.function_at(address)?.range;
        let flow = self.flow(address)?;
        let (&start, state) = flow.blocks.range(..=address).next_back()?;
        let (mut state, stack_scale) = (state.clone(), self.stack_scale(address));
        for (pc, inst) in self.instructions(start..function.end) {
            if pc == address {
                let is_call = flow.calls.contains_key(&pc);
                let frame_base = flow.frame_base;
                let is_converged = !state.diverged || flow.reconverged.iter().any(|tail| tail.contains(&pc));
                return Some(Site {
                    function: function.start,
                    is_call,
                    state,
                    is_converged,
                    frame_base,
                    stack_scale,
                });
            }
            let control = self.advance(&mut state, pc, inst.as_ref(), function, stack_scale);
            if pc > address || !control.falls_through() {
                break;
            }
        }
        None
    }

    fn flow(&self, address: u64) -> Option<Rc<Flow>> {
        let function = &self.object.function_at(address)?.range;
        if let Some(known) = self.flows.borrow().get(&function.start) {
            return known.clone();
        }
        if self.nesting.get() == MAX_NESTING {
            return None;
        }
        self.flows.borrow_mut().insert(function.start, None);
        self.nesting.update(|depth| depth + 1);
        let flow = Rc::new(self.analyse(function));
        self.nesting.update(|depth| depth - 1);
        self.flows.borrow_mut().insert(function.start, Some(flow.clone()));
        Some(flow)
    }

    fn analyse(&self, function: &Range<u64>) -> Flow {
        let code: Vec<_> = self.instructions(function.clone()).collect();
        let stack_scale = self.stack_scale(function.start);
        let is_kernel = self.object.kernel_at(function.start).is_some();
        let mut flow = Flow {
            blocks: [(function.start, if is_kernel { State::default() } else { State::function_entry() })]
                .into(),
            calls: BTreeMap::new(),
            preserved: Register::all().collect(),
            frame_base: if is_kernel { Base::Zero } else { Base::Entry(STACK_POINTER) },
            reconverged: Vec::new(),
        };
        let mut pending = BTreeSet::from([function.start]);
        while let Some(start) = pending.pop_first() {
            let mut state = flow.blocks[&start].clone();
            let Ok(first) = code.binary_search_by_key(&start, |(pc, _)| *pc) else { continue };
            let mut same_exec_from = start;
            for (pc, inst) in &code[first..] {
                if *pc != start && flow.blocks.contains_key(pc) {
                    flow.merge(*pc, &state, &mut pending);
                    break;
                }
                let was_spilling = state.spilling.is_some();
                let control = self.advance(&mut state, *pc, inst.as_ref(), function, stack_scale);
                if inst.as_ref().is_none_or(Inst::writes_exec) && !was_spilling && state.spilling.is_none() {
                    same_exec_from = pc + 1;
                }
                match control {
                    Control::Branch { target, .. } => flow.merge(target, &state, &mut pending),
                    Control::Call(target) => _ = flow.calls.insert(*pc, target),
                    Control::Leave(target) => {
                        flow.calls.extend(target.map(|target| (*pc, Some(target))));
                        flow.preserved.intersect(state.untouched());
                        flow.reconverged.extend((!is_kernel).then_some(same_exec_from..=*pc));
                    }
                    Control::Next | Control::End => {}
                }
                if let Some(Value { base: base @ Base::Aligned(_), .. }) = state.sgpr(FRAME_POINTER) {
                    flow.frame_base = base;
                }
                if !control.falls_through() {
                    break;
                }
            }
        }
        flow
    }

    /// Carries `state` past one instruction, and past the whole of any call that it makes.
    fn advance(
        &self,
        state: &mut State,
        pc: u64,
        inst: Option<&Inst>,
        function: &Range<u64>,
        scale: u32,
    ) -> Control {
        let Some(inst) = inst else {
            *state = State::default();
            state.diverged = true;
            return Control::Next;
        };
        let operation = inst.opcode.operation;
        let source = || state.scalar(inst.operand(Role::Src0)?, 0);
        let computed =
            || source().filter(|value| value.base == Base::Code).map(|value| u64::from(value.offset));
        let control = match (operation, inst.branch_target(pc)) {
            ("s_call_b64", target) => Control::Call(target),
            ("s_swappc_b64", _) => Control::Call(computed()),
            ("s_setpc_b64", _) => match computed() {
                Some(target) if function.contains(&target) => Control::Branch { target, conditional: false },
                target => Control::Leave(target),
            },
            (_, Some(target)) if function.contains(&target) => {
                Control::Branch { target, conditional: operation != "s_branch" }
            }
            ("s_endpgm" | "s_branch", _) => Control::End,
            _ => Control::Next,
        };
        let returns = matches!(control, Control::Leave(_))
            && source() == Some(Value::of(Base::Entry(RETURN_ADDRESS[0])));
        state.apply(inst, pc, scale);
        if let (Control::Call(target) | Control::Leave(target), false) = (&control, returns) {
            state.keep(&self.preserved_by(*target));
        }
        control
    }

    fn preserved_by(&self, callee: Option<u64>) -> RegisterSet {
        let proven =
            callee.and_then(|callee| self.flow(callee)).map(|flow| flow.preserved).unwrap_or_default();
        Register::all().filter(|&register| register.is_callee_saved() || proven.contains(register)).collect()
    }
}

impl Control {
    fn falls_through(&self) -> bool {
        matches!(self, Self::Next | Self::Call(_) | Self::Branch { conditional: true, .. })
    }
}

impl Flow {
    /// Control reaches `address` in `state`. Blocks whose state may have changed become `pending`.
    fn merge(&mut self, address: u64, state: &State, pending: &mut BTreeSet<u64>) {
        let joined = match self.blocks.get(&address) {
            Some(old) => old.join(state),
            None => {
                // A loop's head splits a block that has been walked already, and that block leads here too.
                pending.extend(self.blocks.range(..address).next_back().map(|(start, _)| start));
                state.clone()
            }
        };
        if self.blocks.get(&address) != Some(&joined) {
            self.blocks.insert(address, joined);
            pending.insert(address);
        }
    }
}
