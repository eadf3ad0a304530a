//! The client's watchpoints, which it knows by their flat addresses.

use crate::control::Debugger;
use crate::model::{Address, Error, Focus, Result, Watch, WatchKind};
use crate::source::view::View;

/// Each watchpoint under the address that the client gave.
#[derive(Default)]
pub struct Watches(Vec<(u64, Watch)>);

impl Watches {
    pub fn insert(
        &mut self,
        debugger: &mut Debugger,
        focus: Option<Focus>,
        flat: u64,
        bytes: u64,
        kind: WatchKind,
    ) -> Result<()> {
        match debugger.resolve(focus, flat) {
            Some((address, most)) if address.offset.checked_add(bytes).is_some() => {
                let watch = Watch { address, bytes: bytes.min(most), kind };
                self.replace(debugger, self.0.iter().copied().chain([(flat, watch)]).collect())
            }
            // `watch out[5]` also watches `out`. gdb would refuse to resume once that has gone with its wave.
            None if View::variable_owner(flat).is_some_and(|wave| debugger.gpu().wave(wave).is_none()) => {
                Ok(())
            }
            _ => Err(Error::Refused(
                "only memory can be watched, and this expression uses a register: try `watch -l`".into(),
            )),
        }
    }

    pub fn remove(&mut self, debugger: &mut Debugger, flat: u64, bytes: u64, kind: WatchKind) -> Result<()> {
        let mut watches = self.0.clone();
        // It may have been cut to the size of its variable.
        let fitting = (watches.iter().enumerate())
            .filter(|(_, (at, watch))| (*at, watch.kind) == (flat, kind) && watch.bytes <= bytes);
        if let Some((place, _)) = fitting.max_by_key(|(_, (_, watch))| watch.bytes) {
            watches.remove(place);
        }
        self.replace(debugger, watches)
    }

    fn replace(&mut self, debugger: &mut Debugger, watches: Vec<(u64, Watch)>) -> Result<()> {
        debugger.set_watches(watches.iter().map(|(_, watch)| *watch).collect())?;
        self.0 = watches;
        Ok(())
    }

    /// The watchpoint that an access hit, under the client's address for it.
    pub fn hit_by(&self, access: Option<Address>) -> Option<(u64, Watch)> {
        // Several waves name one LDS, so the spaces need only be of a kind.
        let distance = |watch: &Watch| {
            let access = access?;
            let alike = std::mem::discriminant(&access.space) == std::mem::discriminant(&watch.address.space);
            let inside = access.offset.wrapping_sub(watch.address.offset) < watch.bytes;
            (alike && inside).then_some(access.space != watch.address.space)
        };
        let hits = self.0.iter().filter(|(_, watch)| distance(watch).is_some());
        hits.min_by_key(|(_, watch)| distance(watch)).or(self.0.first()).copied()
    }
}
