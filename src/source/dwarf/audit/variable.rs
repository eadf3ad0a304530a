//! Follows one variable through a function: which of its values can be believed, and at which stops.

use std::collections::BTreeMap;
use std::ops::Range;

use super::function::{Audit, Part, Stated};
use super::order::{Order, Time, nodes_in, time_of};
use super::values::Value;
use crate::amdgpu::flow::Transfer;
use crate::source::unwind::Register;

pub struct Declaration {
    pub line: u32,
    pub is_parameter: bool,
    /// A kernel's argument has its first value elsewhere, so that any location may be of a later one.
    pub is_launched: bool,
    /// It is one number, so that all of its dwords change together.
    pub is_scalar: bool,
    /// Where its scope ends.
    pub end: u64,
}

#[derive(Default)]
pub struct Verdict {
    /// Each range of code with the index of the location that is right there.
    pub right: Vec<(Range<u64>, usize)>,
}

/// When a variable got its value.
#[derive(Clone, Copy, PartialEq)]
enum Assigned {
    At(Time),
    /// Somewhere in the block, after this time. A value that is computed earlier, as in `x = y`, does not tell.
    After(Time),
}

impl Assigned {
    fn time(self) -> Time {
        let (Self::At(time) | Self::After(time)) = self;
        time
    }
}

/// Instructions of one block before which the variable has one value.
struct Run {
    nodes: Range<usize>,
    value: Vec<Value>,
    /// Each location in turn, as the node where it takes over and its index.
    locations: Vec<(usize, usize)>,
}

/// The variable at the end of a block.
struct Exit {
    value: Vec<Value>,
    /// `None` if the value is not believed.
    assigned: Option<Time>,
}

/// How a value at the start of a block compares with what the variable holds at the end of each predecessor.
#[derive(Default)]
struct Handover {
    agreeing: usize,
    latest: Time,
    /// Where the variable has no value that is believed.
    silent: usize,
    /// Where it has another value, or the same one and that is not believed.
    opposed: usize,
}

struct Check<'a> {
    audit: &'a Audit,
    order: &'a Order,
    declaration: &'a Declaration,
    locations: &'a [Stated],
    runs: &'a BTreeMap<usize, Vec<Run>>,
    exits: BTreeMap<usize, Exit>,
    /// No run so far has had another value than the first.
    is_first: bool,
    /// A register took the variable over in a loop without proof, so that the compiler has lost track of it.
    is_distrusted: bool,
}

impl Audit {
    /// `locations` are by rising address.
    pub fn check(&self, order: &Order, declaration: &Declaration, locations: &[Stated]) -> Verdict {
        let runs = self.runs(locations);
        let exits = BTreeMap::new();
        let mut check = Check {
            audit: self,
            order,
            declaration,
            locations,
            runs: &runs,
            exits,
            is_first: true,
            is_distrusted: false,
        };
        let mut verdict = Verdict::default();
        for (&block, runs) in &runs {
            check.block(block, runs, &mut verdict);
        }
        verdict.right.sort_by_key(|(code, _)| code.start);
        verdict.right.dedup_by(|(next, index), (kept, kept_index)| {
            let joins = kept.end == next.start && index == kept_index;
            kept.end = if joins { next.end } else { kept.end };
            joins
        });
        verdict
    }

    /// By block.
    fn runs(&self, locations: &[Stated]) -> BTreeMap<usize, Vec<Run>> {
        let (mut all, mut done) = (BTreeMap::<usize, Vec<Run>>::new(), 0);
        for (index, stated) in locations.iter().enumerate() {
            let nodes = nodes_in(&self.graph, &stated.code);
            done = done.max(nodes.start);
            while done < nodes.end {
                let start = done;
                done += 1;
                let Some(block) = self.blocks.of(start) else { continue };
                let end = nodes.end.min(self.blocks.all[block].nodes.end);
                let writes = stated.registers().filter_map(|it| self.values.writes(it, start..end).first());
                done = writes.map(|(node, _)| node + 1).min().unwrap_or(end);
                let value_of = |part: &Part| match *part {
                    Part::Register(register) => self.values.before(&self.blocks, block, start, register),
                    Part::Fixed(value) => value,
                };
                let (value, runs) =
                    (stated.parts.iter().map(value_of).collect(), all.entry(block).or_default());
                match runs.last_mut().filter(|last| last.nodes.end == start && last.value == value) {
                    Some(last) => {
                        last.nodes.end = done;
                        last.locations.push((start, index));
                    }
                    None => runs.push(Run { nodes: start..done, value, locations: vec![(start, index)] }),
                }
            }
        }
        all
    }

    fn code_of(&self, node: usize) -> Range<u64> {
        let start = self.graph.nodes[node].address;
        start..start + self.inst(node).map_or(4, |inst| inst.size as u64)
    }
}

impl Check<'_> {
    /// Before this, a variable holds nothing.
    fn declared(&self) -> Time {
        if self.declaration.is_parameter { 0 } else { time_of(self.declaration.line) }
    }

    fn late(&self, node: usize) -> Option<Time> {
        self.order.compiled(node).map(|span| span.late)
    }

    fn block(&mut self, block: usize, runs: &[Run], verdict: &mut Verdict) {
        let nodes = self.audit.blocks.all[block].nodes.clone();
        let mut previous: Option<(&Run, Option<Assigned>)> = None;
        for run in runs {
            self.is_first &=
                self.runs.values().flatten().next().is_some_and(|first| first.value == run.value);
            let carried = match previous {
                Some((last, assigned)) if last.value == run.value => {
                    Some(assigned.filter(|_| !run.value.iter().any(|it| matches!(it, Value::Merged(..)))))
                }
                _ => self.carried_over(block, run, previous.map(|(last, _)| last)),
            };
            let assigned = carried.unwrap_or_else(|| {
                let assigned = self.date(block, run);
                Some(assigned).filter(|&assigned| self.is_plausible(block, run, assigned, previous))
            });
            let is_constant = run.value.iter().all(|value| matches!(value, Value::Constant(_)));
            let assigned =
                assigned.filter(|_| (is_constant || !self.is_distrusted) && self.is_per_lane(block, run));
            if let Some(Assigned::At(time)) = assigned {
                self.show(block, run, time, verdict);
            }
            previous = Some((run, assigned));
        }
        if let Some((last, assigned)) = previous.filter(|(last, _)| last.nodes.end == nodes.end) {
            self.exits
                .insert(block, Exit { value: last.value.clone(), assigned: assigned.map(Assigned::time) });
        }
    }

    /// For a value that comes from earlier blocks: when it was assigned, if it is believed. `None` for a new one.
    fn carried_over(&mut self, block: usize, run: &Run, previous: Option<&Run>) -> Option<Option<Assigned>> {
        let blocks = &self.audit.blocks;
        let is_at_start = run.nodes.start == blocks.all[block].nodes.start;
        let is_new = |value: &&Value| previous.is_none_or(|previous| !previous.value.contains(value));
        let merges = run.value.iter().filter(is_new).filter_map(|value| match *value {
            Value::Merged(join, _) => Some(join),
            _ => None,
        });
        let join = merges.max();
        if is_at_start && join != Some(block) {
            let Handover { agreeing, latest, silent, opposed } = self.handover(block, &run.value);
            let sources = &blocks.all[block].predecessors;
            if agreeing > 0
                || sources.iter().any(|it| self.exits.get(it).is_some_and(|exit| exit.value == run.value))
            {
                let holds = silent + opposed == 0 && !self.goes_stale(block, run);
                return Some(holds.then_some(Assigned::At(latest)));
            }
        }
        let join = join?;
        let Handover { agreeing, latest, silent, opposed } = self.handover(join, &run.value);
        let Some(index) = blocks.loop_at(join) else {
            // The wave carries a location out of a divergent branch, and lanes that skipped it have no part in it.
            let is_carried_out = is_at_start && join == block && blocks.all[join].reconverges && agreeing > 0;
            let holds = opposed == 0 && !(is_carried_out && silent > 0);
            let assigned = Assigned::At(latest.max(self.declared()));
            return (agreeing + opposed > 0).then(|| holds.then_some(assigned));
        };
        let span = self.order.of_loop(index);
        let is_in_body = span.is_none_or(|span| self.declared() > span.early);
        if is_in_body || !blocks.loops[index].blocks.contains(&block) {
            return None;
        }
        // After a gap, the location is that of a new value whose instruction has been moved further down.
        if join != block {
            return Some(None);
        }
        self.is_distrusted |= silent + opposed > 0;
        Some(Some(Assigned::At(latest.min(span?.early - 1))))
    }

    fn handover(&self, block: usize, value: &[Value]) -> Handover {
        let Audit { blocks, values, .. } = self.audit;
        let mut handover = Handover::default();
        for &source in &blocks.all[block].predecessors {
            let nodes = blocks.all[source].nodes.clone();
            let incoming = |value: &Value| match *value {
                Value::Merged(join, register) if join == block => {
                    values.before(blocks, source, nodes.end, register)
                }
                other => other,
            };
            let incoming: Vec<_> = value.iter().map(incoming).collect();
            // The location of what a block's last instruction computes starts only in the next block.
            let last = self.audit.last_working(nodes.clone());
            let is_last_result =
                incoming.iter().any(|it| matches!(*it, Value::Result(node, _) if Some(node) == last));
            let exit = self.exits.get(&source);
            let agreed = match exit {
                Some(exit) if exit.value == incoming => exit.assigned,
                _ => last.filter(|_| is_last_result && incoming != value).and_then(|last| self.late(last)),
            };
            match (agreed, exit) {
                (Some(time), _) => {
                    (handover.agreeing, handover.latest) = (handover.agreeing + 1, handover.latest.max(time))
                }
                (None, Some(exit)) if exit.assigned.is_some() || exit.value == incoming => {
                    handover.opposed += 1
                }
                (None, _) => handover.silent += 1,
            }
        }
        handover
    }

    /// Whether an unchanging location enters a loop that may assign to the variable. Vectorizers leave such ones.
    fn goes_stale(&self, block: usize, run: &Run) -> bool {
        let Some(span) = self.audit.blocks.loop_at(block).and_then(|index| self.order.of_loop(index)) else {
            return false;
        };
        let mut others = self.runs.values().flatten().filter(|other| other.value != run.value);
        if run.value.iter().all(|value| matches!(value, Value::Constant(_))) {
            let lasts = self.locations.last().is_some_and(|last| last.code.end >= self.declaration.end);
            return others.next().is_some() || !lasts || self.declared() == span.early;
        }
        let is_in_loop = |value: &Value| matches!(*value, Value::Result(node, _) if self.late(node).is_some_and(|it| (span.early..=span.late).contains(&it)));
        let is_in_memory = !self.locations[run.locations[0].1].frame.is_empty();
        !is_in_memory
            && (self.declared() == span.early || others.any(|other| other.value.iter().any(is_in_loop)))
    }

    /// When a new value is assigned.
    fn date(&self, block: usize, run: &Run) -> Assigned {
        let (stated, declared) = (&self.locations[run.locations[0].1], self.declared());
        let before = self.audit.blocks.all[block].nodes.start..run.nodes.start;
        let is_initial = self.is_first && !self.declaration.is_launched;
        // A location stays behind the instruction that came before it in the source.
        let anchor = self.audit.last_working(before.clone()).or(run.nodes.start.checked_sub(1));
        let results = run
            .value
            .iter()
            .filter_map(|it| if let Value::Result(node, _) = *it { Some(node) } else { None });
        let computed = results.clone().filter_map(|node| self.late(node)).max().unwrap_or(0);
        if run.value.iter().all(|value| matches!(value, Value::Constant(_)))
            && stated.registers().next().is_none()
        {
            let anchored = anchor.filter(|_| !before.is_empty()).map_or(Some(0), |anchor| self.late(anchor));
            return match anchored {
                _ if is_initial && self.declaration.is_parameter => Assigned::At(0),
                Some(time) => Assigned::At(time.max(declared)),
                None if is_initial => Assigned::At(declared),
                None => Assigned::After(declared),
            };
        }
        let is_derived = run.value.iter().any(|value| matches!(value, Value::Formula(_)));
        let is_shared =
            stated.registers().any(|it| self.audit.takers.get(&(stated.code.start, it)) > Some(&1));
        let is_fresh = results.clone().any(|node| Some(node) == anchor && self.late(node).is_some());
        if is_initial && computed <= declared {
            Assigned::At(declared)
        } else if is_fresh && !is_derived && !is_shared && computed >= declared {
            Assigned::At(computed)
        } else {
            Assigned::After(computed.max(declared))
        }
    }

    /// Whether a new value is the variable's, and is not older in the source than the one that it replaces.
    fn is_plausible(
        &self,
        block: usize,
        run: &Run,
        assigned: Assigned,
        previous: Option<(&Run, Option<Assigned>)>,
    ) -> bool {
        let stated = &self.locations[run.locations[0].1];
        let is_kept = |(part, value): (&Part, &Value)| match *part {
            Part::Register(register) => {
                previous.is_some_and(|(last, assigned)| assigned.is_some() && last.value.contains(value))
                    || self.is_settled(block, register, *value, run.nodes.start)
            }
            Part::Fixed(_) => true,
        };
        let is_in_order = match previous.and_then(|(_, assigned)| assigned) {
            // Nothing keeps the constants of an unrolled loop in order.
            Some(Assigned::At(last)) if stated.registers().next().is_none() => last < assigned.time(),
            Some(Assigned::At(last)) => last <= assigned.time() || matches!(assigned, Assigned::After(_)),
            Some(Assigned::After(_)) => false,
            // A step at a loop's head may be that of an index which has replaced the counter.
            None => assigned.time().is_multiple_of(2),
        };
        // LLVM keeps the location of a wide number when one of its registers is overwritten.
        let is_held = |value: &&Value| !matches!(value, Value::Constant(_) | Value::Formula(_));
        let is_partial = previous
            .is_some_and(|(last, _)| run.value.iter().filter(is_held).any(|it| last.value.contains(it)));
        let is_now = |value: &Value| matches!(*value, Value::Result(node, _) if self.late(node) == Some(assigned.time()));
        let is_whole =
            !(self.declaration.is_scalar && is_partial) || run.value.iter().filter(is_held).all(is_now);
        is_in_order && is_whole && stated.parts.iter().zip(&run.value).all(is_kept)
    }

    /// Whether a location that starts at `node` is about the value that `register` holds there: it has just been
    /// written, it is an argument, or the register holds no other value anywhere in the block. Otherwise scheduling
    /// may have moved the location to before the register is set, or to after it is reused.
    fn is_settled(&self, block: usize, register: Register, value: Value, node: usize) -> bool {
        let Audit { blocks, values, .. } = self.audit;
        let nodes = &blocks.all[block].nodes;
        let earlier = values.writes(register, nodes.start..node);
        let is_fresh = earlier.last().map(|(node, _)| *node) == self.audit.last_working(nodes.start..node);
        let is_argument = self.declaration.is_parameter && self.is_first && matches!(value, Value::Entry(_));
        let reads = |node: usize| {
            let operands = self.audit.inst(node).into_iter().flat_map(|inst| &inst.operands);
            operands.filter(|operand| !operand.is_written()).flat_map(Register::of).any(|it| it == register)
        };
        let is_only = values.writes(register, node..nodes.end).is_empty()
            && match earlier {
                [] => true,
                [(write, _)] => !(nodes.start..=*write).any(reads),
                _ => false,
            };
        is_fresh || is_argument || is_only
    }

    /// An SGPR has one value for the wave. After lanes that took different paths have met, that is no lane's own.
    fn is_per_lane(&self, block: usize, run: &Run) -> bool {
        let blocks = &self.audit.blocks;
        let parts = self.locations[run.locations[0].1].parts.iter().zip(&run.value);
        parts.filter(|(part, _)| matches!(part, Part::Register(Register::Sgpr(_)))).all(|(_, value)| {
            let home = match *value {
                Value::Merged(join, _) if blocks.all[join].reconverges => return false,
                Value::Merged(join, _) => Some(join),
                Value::Result(node, _) => blocks.of(node),
                _ => None,
            };
            let mut loops =
                home.iter().flat_map(|&home| &blocks.all[home].loops).map(|&it| &blocks.loops[it]);
            loops.all(|found| !found.is_divergent || found.blocks.contains(&block))
        })
    }

    /// Adds the stops of a run whose line comes after the assignment, and no later than the next may.
    fn show(&self, block: usize, run: &Run, assigned: Time, verdict: &mut Verdict) {
        let (audit, end) = (self.audit, self.audit.blocks.all[block].nodes.end);
        let last_code = audit.code_of(run.nodes.end - 1);
        let last_stated = &self.locations[run.locations[run.locations.len() - 1].1];
        let is_replaced = run.nodes.end < end
            || audit.graph.nodes[end - 1].transfer == Transfer::Next
                && (last_stated.code.end == last_code.end
                    || last_stated.registers().any(|it| !audit.values.writes(it, end - 1..end).is_empty()));
        // The next assignment follows one of the instructions that are left, and may have left no trace of its own.
        let anchor = audit.last_working(run.nodes.clone()).unwrap_or(run.nodes.start);
        let next = (anchor..end)
            .filter_map(|node| self.late(node).filter(|&time| time > assigned || node == anchor));
        let is_in_scope = last_code.end < self.declaration.end;
        let limit = next.min().filter(|_| is_replaced && is_in_scope).unwrap_or(Time::MAX);
        for (position, &(start, index)) in run.locations.iter().enumerate() {
            let stop = run.locations.get(position + 1).map_or(run.nodes.end, |next| next.0);
            let stores = self.stores(block, &self.locations[index].frame);
            for node in start..stop {
                let Some(line) = self.order.shown(node) else { continue };
                let is_stored = |&(store, time): &(usize, Option<Time>)| match time {
                    Some(time) if store < node => time < line.early,
                    Some(time) => time >= line.late,
                    None => store < node,
                };
                if assigned < line.early && line.late <= limit && stores.iter().all(is_stored) {
                    verdict.right.push((audit.code_of(node), index));
                }
            }
        }
    }

    /// The block's stores that may be to `bytes`, and those of the declaration that were moved to later blocks.
    fn stores(&self, block: usize, bytes: &[Range<i64>]) -> Vec<(usize, Option<Time>)> {
        let nodes = &self.audit.blocks.all[block].nodes;
        let candidates =
            if bytes.is_empty() { 0..0 } else { nodes.start..self.order.nodes.end.max(nodes.end) };
        let overlaps =
            |stored: Range<i64>| bytes.iter().any(|it| stored.start < it.end && it.start < stored.end);
        let relevant =
            candidates.filter(|&node| node < nodes.end || self.late(node) == Some(self.declared()));
        let stores = relevant.filter(|&node| self.audit.frame_store(node).is_some_and(overlaps));
        stores.map(|node| (node, self.late(node))).collect()
    }
}
