//! Follows a function's instructions along all its branches, once, and remembers the result.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::rules::{FrameTable, Rules};
use super::state::{Base, FRAME_POINTER, RETURN_ADDRESS, Register, RegisterSet, STACK_POINTER, State, Value};
use crate::amdgpu::flow::{Graph, Node, Transfer};
use crate::amdgpu::isa::Role;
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
    frame_table: OnceCell<FrameTable>,
}

struct Flow {
    graph: Rc<Graph>,
    /// The state at the start of each basic block that can be reached, by its index in the graph.
    blocks: BTreeMap<usize, State>,
    /// Each call's address, and its target if that is known.
    calls: BTreeMap<u64, Option<u64>>,
    /// The registers that it returns unchanged. LLVM lets callers rely on more of those than the ABI lists.
    preserved: RegisterSet,
    frame_base: Base,
}

/// What holds for a frame that is at one instruction, or in the call that the instruction makes.
pub(super) struct Site {
    pub function: u64,
    pub is_call: bool,
    pub state: State,
    pub graph: Rc<Graph>,
    /// The compiler's own account, if it gives one.
    pub rules: Option<Rules>,
    /// The wave size.
    pub lanes: u8,
    /// What the debug information's frame offsets count from: `Base::Zero` in a kernel.
    pub frame_base: Base,
    pub stack_scale: u32,
}

impl Program {
    pub fn new(object: CodeObject) -> Self {
        Self {
            object,
            flows: RefCell::default(),
            sites: RefCell::default(),
            nesting: Cell::new(0),
            frame_table: OnceCell::new(),
        }
    }

    /// The functions that the one at `address` is known to call.
    pub fn callees(&self, address: u64) -> BTreeSet<u64> {
        if self.object.functions.len() == self.object.kernels.len() {
            return BTreeSet::new();
        }
        self.flow(address).iter().flat_map(|flow| flow.calls.values().flatten().copied()).collect()
    }

    pub fn makes_calls(&self, address: u64) -> bool {
        self.flow(address).is_some_and(|flow| !flow.calls.is_empty())
    }

    /// Of the function at `address`.
    pub fn graph(&self, address: u64) -> Option<Rc<Graph>> {
        let function = &self.object.function_at(address)?.range;
        let known = self.flows.borrow().get(&function.start).cloned().flatten();
        Some(
            known.map_or_else(|| Graph::of(&self.object, function.clone()).into(), |flow| flow.graph.clone()),
        )
    }

    /// Whether the call at `address` returns with `register` as it was.
    pub fn survives(&self, address: u64, register: Register) -> bool {
        let callee = self.flow(address).and_then(|flow| *flow.calls.get(&address)?);
        register.is_callee_saved()
            || callee.and_then(|at| self.flow(at)).is_some_and(|flow| flow.preserved.contains(register))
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
        let index = flow.graph.index_of(address)?;
        let (&start, state) = flow.blocks.range(..=index).next_back()?;
        if (start + 1..=index).any(|index| flow.graph.starts_block(index)) {
            return None;
        }
        let (mut state, stack_scale) = (state.clone(), self.stack_scale(address));
        for node in &flow.graph.nodes[start..index] {
            self.advance(&mut state, node, function, stack_scale);
        }
        let section = || self.object.debug_section(".debug_frame").unwrap_or_default().into_owned();
        let frame_table = self.frame_table.get_or_init(|| FrameTable::new(section()));
        Some(Site {
            function: function.start,
            is_call: flow.calls.contains_key(&address),
            graph: flow.graph.clone(),
            rules: frame_table.rules_at(address),
            lanes: self.object.lanes_at(address),
            state,
            frame_base: flow.frame_base,
            stack_scale,
        })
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
        let graph = Rc::new(Graph::of(&self.object, function.clone()));
        let stack_scale = self.stack_scale(function.start);
        let is_kernel = self.object.kernel_at(function.start).is_some();
        let mut flow = Flow {
            graph: graph.clone(),
            blocks: [(0, if is_kernel { State::default() } else { State::function_entry() })].into(),
            calls: BTreeMap::new(),
            preserved: Register::all().collect(),
            frame_base: if is_kernel { Base::Zero } else { Base::Entry(STACK_POINTER) },
        };
        let mut pending = BTreeSet::from([0]);
        while let Some(start) = pending.pop_first() {
            let mut state = flow.blocks[&start].clone();
            for (index, node) in graph.nodes.iter().enumerate().skip(start) {
                let callee = self.advance(&mut state, node, function, stack_scale);
                if leaves(node, function) {
                    flow.preserved.intersect(state.untouched());
                }
                if callee.is_some() || matches!(node.transfer, Transfer::Call(_)) {
                    flow.calls.insert(node.address, callee);
                }
                if let Some(Value { base: base @ Base::Aligned(_), .. }) = state.sgpr(FRAME_POINTER) {
                    flow.frame_base = base;
                }
                if graph.starts_block(index + 1) {
                    graph.successors(index).for_each(|next| flow.merge(next, &state, &mut pending));
                    break;
                }
            }
        }
        flow
    }

    /// Carries `state` past one instruction, and past the whole of any call or tail call that it makes. Returns
    /// the callee, if there is one and it is known.
    fn advance(&self, state: &mut State, node: &Node, function: &Range<u64>, scale: u32) -> Option<u64> {
        let Some(inst) = &node.inst else {
            *state = State::default();
            state.diverged = true;
            return None;
        };
        let is_call = matches!(node.transfer, Transfer::Call(_)) || leaves(node, function);
        let source = inst.operand(Role::Src0).filter(|_| is_call).and_then(|source| state.scalar(source, 0));
        state.apply(inst, node.address, scale);
        if !is_call || source == Some(Value::of(Base::Entry(RETURN_ADDRESS[0]))) {
            return None;
        }
        let callee = match node.transfer {
            Transfer::Call(Some(target)) | Transfer::Jump(target) => Some(target),
            _ => source.filter(|value| value.base == Base::Code).map(|value| value.offset.into()),
        };
        state.keep(&self.preserved_by(callee));
        callee
    }

    fn preserved_by(&self, callee: Option<u64>) -> RegisterSet {
        let proven =
            callee.and_then(|callee| self.flow(callee)).map(|flow| flow.preserved).unwrap_or_default();
        Register::all().filter(|&register| register.is_callee_saved() || proven.contains(register)).collect()
    }
}

/// Whether it is a return or a tail call.
fn leaves(node: &Node, function: &Range<u64>) -> bool {
    match node.transfer {
        Transfer::Jump(target) => !function.contains(&target),
        transfer => transfer == Transfer::Leave,
    }
}

impl Flow {
    /// Control reaches the block at `index` in `state`. The block becomes `pending` if that tells it anything new.
    fn merge(&mut self, index: usize, state: &State, pending: &mut BTreeSet<usize>) {
        let joined = self.blocks.get(&index).map_or_else(|| state.clone(), |old| old.join(state));
        if self.blocks.get(&index) != Some(&joined) {
            self.blocks.insert(index, joined);
            pending.insert(index);
        }
    }
}
