//! Follows the hazards that a wave's latest instructions have opened.
//!
//! Those depend only on the path that the wave took. So each set of them gets a number, and each instruction
//! remembers which set it made of which: the rules are read once for each path, and not for each wave.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashMap;

use super::super::kind::Kind;
use super::super::registers::{self, Registers, Use};
use super::super::report::{ReportContext, Wording};
use super::pattern::{BOTH_HALVES, Pattern, Subject};
use super::rules::{RULES, Rule, Scope};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::{Field, Inst};
use crate::amdgpu::object::Toolchain;
use crate::amdgpu::trap::BREAKPOINT;

/// When the known sets hold more hazards than this, or an instruction has seen more sets, they are forgotten. A wave
/// that is in a forgotten set goes on with no open hazard.
const MAX_KNOWN: usize = 1 << 19;
const MAX_TRANSITIONS: usize = 64;
const ENDLESS: u8 = u8::MAX;

/// The number of a set of open hazards. The default is the empty set.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct State(u32);

/// A rule that has been matched up to `step`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Open {
    rule: u8,
    step: u8,
    /// How much of the wait is left, and how long it was.
    left: u8,
    wait: u8,
    /// Those that are still at risk, all that the earlier instruction had, and those that a step has added.
    registers: Registers,
    whole: Registers,
    added: Registers,
    /// Of `whole`.
    halves: u8,
    /// The earlier instruction.
    pc: u64,
    operation: &'static str,
}

/// The hazard that an instruction runs into, with the registers that they have in common.
pub struct Violation(Open);

#[derive(Clone, Copy)]
struct Transition {
    from: State,
    to: State,
    is_sound: bool,
}

pub struct Traits {
    latest: Cell<Transition>,
    known: RefCell<FxHashMap<State, (State, Option<Open>)>>,
    subject: Box<Subject>,
}

impl Traits {
    pub fn new(inst: &Inst, uses: &[Use], chip: &'static Chip, lanes: u8) -> Self {
        let latest = Cell::new(Transition { from: State::default(), to: State::default(), is_sound: false });
        let subject = Box::new(Subject { inst: inst.clone(), uses: uses.into(), chip, lanes });
        Self { latest, known: RefCell::default(), subject }
    }

    /// What the instruction makes of the state that `Automaton::examine` was last given.
    #[inline]
    pub fn outcome(&self) -> State {
        self.latest.get().to
    }
}

/// Its clones, one for each thread, give a set the same number.
#[derive(Clone, Default)]
pub struct Automaton(Arc<Mutex<Sets>>);

#[derive(Default)]
struct Sets {
    /// By their numbers, which start after `forgotten`.
    sets: Vec<Arc<[Open]>>,
    numbers: FxHashMap<Arc<[Open]>, State>,
    forgotten: u32,
    known: usize,
    /// By the first address of a stretch of code: its end, and what built it.
    toolchains: BTreeMap<u64, (u64, Toolchain)>,
}

impl Automaton {
    fn sets(&self) -> MutexGuard<'_, Sets> {
        self.0.lock().expect("a panic ends us")
    }

    pub fn load(&mut self, code: Range<u64>, toolchain: Toolchain) {
        let toolchains = &mut self.sets().toolchains;
        toolchains.retain(|&start, (end, _)| *end <= code.start || code.end <= start);
        toolchains.insert(code.start, (code.end, toolchain));
    }

    #[inline]
    pub fn examine(&mut self, traits: &Traits, from: State, pc: u64) -> Option<Violation> {
        let latest = traits.latest.get();
        if latest.from == from && latest.is_sound { None } else { self.look_up(traits, from, pc) }
    }

    #[inline(never)]
    fn look_up(&mut self, traits: &Traits, from: State, pc: u64) -> Option<Violation> {
        let mut known = traits.known.borrow_mut();
        if known.len() > MAX_TRANSITIONS {
            known.clear();
        }
        let (to, violated) =
            *known.entry(from).or_insert_with(|| self.sets().follow(&traits.subject, from, pc));
        traits.latest.set(Transition { from, to, is_sound: violated.is_none() });
        violated.map(Violation)
    }
}

impl Sets {
    #[cold]
    fn follow(&mut self, subject: &Subject, from: State, pc: u64) -> (State, Option<Open>) {
        let name = subject.inst.opcode.operation;
        if name == "s_trap" && subject.inst.field(Field::Simm16) == u32::from(BREAKPOINT) {
            return (from, None);
        }
        // Compilers look no further than a function, and rely on the time that a call takes.
        if ["s_trap", "s_swappc_b64", "s_setpc_b64", "s_call_b64"].contains(&name) {
            return (State::default(), None);
        }
        let before = from.0.checked_sub(self.forgotten + 1).and_then(|index| self.sets.get(index as usize));
        let (mut after, mut violated) = (Vec::new(), Vec::new());
        for open in before.into_iter().flat_map(|set| set.iter()) {
            violated.extend(open.advance(subject, pc, &mut after));
        }
        // The wait that is missing here would have served the later instructions too.
        after.retain(|open| violated.iter().all(|other| other.pc != open.pc));
        let code = self.toolchains.range(..=pc).next_back().filter(|(_, (end, _))| pc < *end);
        let toolchain = code.map(|(_, (_, toolchain))| *toolchain).unwrap_or_default();
        for (number, rule) in
            RULES.iter().enumerate().filter(|(_, rule)| rule.applies(subject.chip, toolchain))
        {
            Open::start(number as u8, rule, subject, pc, &mut after);
        }
        (self.number(after), violated.into_iter().rev().max_by_key(|open| open.left))
    }

    fn number(&mut self, mut set: Vec<Open>) -> State {
        set.sort_unstable();
        set.dedup();
        if set.is_empty() {
            return State::default();
        }
        if let Some(&state) = self.numbers.get(&*set) {
            return state;
        }
        if self.known > MAX_KNOWN {
            (self.forgotten, self.known) = (self.forgotten + self.sets.len() as u32, 0);
            (self.sets, self.numbers) = Default::default();
        }
        self.known += set.len();
        let set: Arc<[Open]> = set.into();
        self.sets.push(set.clone());
        let state = State(self.forgotten + self.sets.len() as u32);
        self.numbers.insert(set, state);
        state
    }
}

impl Open {
    fn start(number: u8, rule: &Rule, subject: &Subject, pc: u64, after: &mut Vec<Self>) {
        if !rule.first.matches(subject) {
            return;
        }
        let next = &rule.steps[0];
        let wait = next.wait_after(subject).unwrap_or(ENDLESS);
        // A later step will name the other instruction, and to remember this one would multiply the sets.
        let is_named = wait != ENDLESS || rule.steps.len() == 1 || !next.is.names_registers();
        let (pc, operation) = if is_named { (pc, subject.inst.opcode.operation) } else { (0, "") };
        let none = Registers::default();
        let open = |registers| Self {
            rule: number,
            step: 0,
            left: wait,
            wait,
            registers,
            whole: registers,
            added: none,
            halves: rule.first.halves(subject, registers),
            pc,
            operation,
        };
        let registers = rule.first.registers(subject).chain((!rule.first.names_registers()).then_some(none));
        after.extend(registers.filter(|_| wait > 0).map(open));
    }

    /// Adds what an instruction makes of it to `after`. Returns it if the instruction is the one that must wait.
    fn advance(self, subject: &Subject, pc: u64, after: &mut Vec<Self>) -> Option<Self> {
        let rule = &RULES[usize::from(self.rule)];
        let step = &rule.steps[usize::from(self.step)];
        let passed = match (&rule.counting, subject.inst.opcode.operation) {
            _ if self.left == ENDLESS => 0,
            (Some(counted), _) => counted.matches(subject).into(),
            (None, "s_nop") => (subject.inst.field(Field::Simm16) & 15) as u8 + 1,
            (None, _) => 1,
        };
        let aged = Self { left: self.left.saturating_sub(passed), ..self };
        if let Some(met) = self.meet(&step.is, step.adds, subject) {
            let Some(next) = rule.steps.get(usize::from(self.step) + 1) else { return Some(met) };
            let (left, wait) = next.wait_after(subject).map_or((aged.left, self.wait), |wait| (wait, wait));
            let pc = if step.is.names_registers() { pc } else { self.pc };
            after.extend((left > 0).then_some(Self { step: self.step + 1, left, wait, pc, ..met }));
        }
        let mut rest = Vec::from_iter((aged.left > 0).then_some(aged));
        for unless in step.unless.iter().filter(|unless| unless.matches(subject)) {
            rest.retain(|_| unless.names_registers());
            for cleared in unless.registers(subject) {
                let parts = |open: &Self| open.registers.without(cleared);
                rest = rest.iter().flat_map(parts).map(|registers| Self { registers, ..aged }).collect();
            }
        }
        after.extend(rest);
        None
    }

    /// The hazard with the registers that are at risk from here, if the instruction is one that `pattern` means.
    fn meet(self, pattern: &Pattern, adds: bool, subject: &Subject) -> Option<Self> {
        let is_same = self.operation == subject.inst.opcode.operation;
        if !pattern.matches(subject) || pattern.same_operation.is_some_and(|wanted| wanted != is_same) {
            return None;
        }
        if !pattern.names_registers() {
            return Some(self);
        }
        let used = || {
            let all = pattern.registers(subject);
            all.filter(|&used| pattern.same_registers.is_none_or(|wanted| wanted == (used == self.whole)))
        };
        if adds {
            return used()
                .find(|&used| {
                    used.common(self.registers).is_none() && pattern.halves(subject, used) == BOTH_HALVES
                })
                .map(|added| Self { added, ..self });
        }
        let uses_added = self.added.is_empty() || used().any(|used| used.common(self.added).is_some());
        let registers = used()
            .filter_map(|used| used.common(self.registers))
            .find(|&common| uses_added && pattern.halves(subject, common) & self.halves != 0)?;
        Some(Self { registers, ..self })
    }
}

impl Violation {
    pub fn word(&self, context: &ReportContext) -> Wording {
        let Open { rule, left, wait, registers, pc, .. } = self.0;
        let Rule { what, counting, fix, only, .. } = &RULES[usize::from(rule)];
        let register = if registers.is_empty() {
            String::new()
        } else {
            format!(" ({})", registers::name(registers.start))
        };
        let (chip, earlier) = (&context.dispatch.chip.name, (context.quote)(pc));
        let unit = if counting.is_some() { "VALU instruction" } else { "wait state" };
        let (length, had) = (format!("{wait} {unit}{}", if wait == 1 { "" } else { "s" }), wait - left);
        let need = match fix {
            Some(_) => format!("is not safe on {chip} so soon"),
            None if only.contains(&Scope::Compiled) => {
                format!("is given {length} by LLVM on {chip} and has {had}")
            }
            None => format!("needs {length} on {chip} and has {had}"),
        };
        let filler = fix.as_ref().map(|fix| format!("`{fix}`")).unwrap_or_else(|| match counting {
            Some(_) => format!("{left} `v_nop`"),
            // Eight wait states are the most that `s_nop` gives on every chip.
            None => Vec::from_iter(
                (0..left).step_by(8).map(|done| format!("`s_nop {}`", (left - done).min(8) - 1)),
            )
            .join(", "),
        });
        let text = format!("{what}{register} {need}, after {earlier}");
        Wording::new(Kind::Hazard, text, format!("put {filler} before this"))
            .lanes(context.exec)
            .other("the earlier instruction", pc)
    }
}
