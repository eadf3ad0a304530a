//! Breakpoint and watchpoint packets.

use std::rc::Rc;

use gdbstub::target::TargetResult;
use gdbstub::target::ext::breakpoints::{
    self as ext, Breakpoints, HwBreakpoint, HwBreakpointOps, HwWatchpoint, HwWatchpointOps, SwBreakpoint,
    SwBreakpointOps,
};

use super::agent::Bytecode;
use super::framing::hex_number;
use super::stub::Stub;
use crate::control::{Condition, Debugger};
use crate::model::{Address, Error, Result, Watch, WatchKind};
use crate::source::view::{self, View};

impl Breakpoints for Stub<'_> {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }

    fn support_hw_breakpoint(&mut self) -> Option<HwBreakpointOps<'_, Self>> {
        Some(self)
    }

    fn support_hw_watchpoint(&mut self) -> Option<HwWatchpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Stub<'_> {
    fn add_sw_breakpoint(&mut self, address: u64, _kind: usize) -> TargetResult<bool, Self> {
        let inserted = self.insert_breakpoint(address, Vec::new());
        self.refuse(inserted).map(|()| true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _kind: usize) -> TargetResult<bool, Self> {
        self.debugger.remove_breakpoint(address);
        Ok(true)
    }
}

/// There is only one kind. Clients ask for this one in code that they take to be read-only.
impl HwBreakpoint for Stub<'_> {
    fn add_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.add_sw_breakpoint(address, kind)
    }

    fn remove_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.remove_sw_breakpoint(address, kind)
    }
}

impl HwWatchpoint for Stub<'_> {
    fn add_hw_watchpoint(&mut self, flat: u64, bytes: u64, kind: ext::WatchKind) -> TargetResult<bool, Self> {
        let focus = self.focus(self.selected);
        let Debugger { view, gpu, .. } = &mut *self.debugger;
        let added = match view.resolve(&mut **gpu, focus, flat) {
            Some((address, most)) if address.offset.checked_add(bytes).is_some() => {
                let watch = Watch { address, bytes: bytes.min(most), kind: our_kind(kind) };
                self.set_watches(self.watches.iter().copied().chain([(flat, watch)]).collect())
            }
            // `watch out[5]` also watches `out`. gdb would refuse to resume once that has gone with its wave.
            None if View::variable_owner(flat).is_some_and(|wave| gpu.wave(wave).is_none()) => Ok(()),
            _ => Err(Error::Refused(
                "only memory can be watched, and this expression uses a register: try `watch -l`".into(),
            )),
        };
        // gdb drops the text of this error.
        self.refuse(added.inspect_err(|error| log::warn!("cannot watch {flat:#x}: {error}"))).map(|()| true)
    }

    fn remove_hw_watchpoint(
        &mut self,
        flat: u64,
        bytes: u64,
        kind: ext::WatchKind,
    ) -> TargetResult<bool, Self> {
        let mut watches = self.watches.clone();
        // It may have been cut to the size of its variable.
        let fitting = (watches.iter().enumerate())
            .filter(|(_, (at, watch))| (*at, watch.kind) == (flat, our_kind(kind)) && watch.bytes <= bytes);
        if let Some((place, _)) = fitting.max_by_key(|(_, (_, watch))| watch.bytes) {
            watches.remove(place);
        }
        let removed = self.set_watches(watches);
        self.refuse(removed).map(|()| true)
    }
}

fn our_kind(kind: ext::WatchKind) -> WatchKind {
    match kind {
        ext::WatchKind::Write => WatchKind::Write,
        ext::WatchKind::Read => WatchKind::Read,
        ext::WatchKind::ReadWrite => WatchKind::Access,
    }
}

impl Stub<'_> {
    fn insert_breakpoint(&mut self, address: u64, conditions: Vec<Rc<dyn Condition>>) -> Result<()> {
        self.focus(self.selected);
        self.debugger.insert_breakpoint(address, conditions)
    }

    /// `ADDRESS,KIND;XLENGTH,BYTECODE…`, whose conditions gdbstub would drop.
    pub fn insert_conditional(&mut self, arguments: &str) -> Result<()> {
        let malformed = || Error::Refused("the breakpoint packet is malformed".into());
        let (address, rest) = arguments.split_once(',').ok_or_else(malformed)?;
        let mut conditions: Vec<Rc<dyn Condition>> = Vec::new();
        for expression in rest.split('X').skip(1) {
            let code =
                expression.trim_end_matches(';').split_once(',').and_then(|(_, code)| hex::decode(code).ok());
            conditions.push(Rc::new(Bytecode(code.ok_or_else(malformed)?)));
        }
        self.insert_breakpoint(hex_number(address).ok_or_else(malformed)?, conditions)
    }

    /// `ADDRESS,TEXT;…` in hex: every condition that our gdb script knows of, in place of the last list.
    /// Those that we cannot parse are left to gdb.
    pub fn learn_conditions(&mut self, list: &str) {
        let parse = |entry: &str| {
            let (address, text) = entry.split_once(',')?;
            let (address, text) = (hex_number(address)?, String::from_utf8(hex::decode(text).ok()?).ok()?);
            let condition = view::Condition::parse(&self.debugger.view, address, &text).ok()?;
            Some((address, Rc::new(condition) as Rc<dyn Condition>))
        };
        let conditions = list.split(';').filter_map(parse).collect();
        self.debugger.set_client_conditions(conditions);
    }

    fn set_watches(&mut self, watches: Vec<(u64, Watch)>) -> Result<()> {
        self.debugger.set_watches(watches.iter().map(|(_, watch)| *watch).collect())?;
        self.watches = watches;
        Ok(())
    }

    /// The watchpoint that an access hit, under the client's address for it.
    pub fn watch_hit(&self, access: Option<Address>) -> Option<(u64, Watch)> {
        // Several waves name one LDS, so the spaces need only be of a kind.
        let distance = |watch: &Watch| {
            let access = access?;
            let alike = std::mem::discriminant(&access.space) == std::mem::discriminant(&watch.address.space);
            let inside = access.offset.wrapping_sub(watch.address.offset) < watch.bytes;
            (alike && inside).then_some(access.space != watch.address.space)
        };
        let hit = self
            .watches
            .iter()
            .filter(|(_, watch)| distance(watch).is_some())
            .min_by_key(|(_, watch)| distance(watch));
        hit.or(self.watches.first()).copied()
    }
}
