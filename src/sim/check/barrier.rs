//! `barrier-divergence`: the waves of a workgroup must all come to the same barriers, by the same calls.

use super::kind::Kind;
use super::report::{ReportContext, Wording};
use super::site::Site;
use crate::model::WaveId;
use crate::sim::bus::who;

/// A wave at a barrier, or at its end.
#[derive(Clone)]
pub struct Arrival {
    wave: WaveId,
    /// How many barriers it had signalled before.
    signals: u64,
    /// The calls that led there, then the instruction. Unoptimised code has one barrier, in a function.
    path: Vec<u64>,
}

impl Arrival {
    fn new(site: &Site, path: impl Iterator<Item = u64>) -> Self {
        Self { wave: site.point.0, signals: site.signals, path: path.collect() }
    }

    fn pc(&self) -> u64 {
        self.path.last().copied().unwrap_or_default()
    }
}

#[derive(Clone, Default)]
pub struct Arrivals {
    /// The first wave to signal the latest barrier.
    latest: Option<Arrival>,
    first_ended: Option<Arrival>,
    /// A wave that has ended misses every later barrier too, which is no news.
    was_skipped: bool,
}

pub enum Divergence {
    Apart {
        own: Vec<u64>,
        first: Arrival,
    },
    /// This wave comes to a barrier that another has ended without.
    After(Arrival),
    /// This wave ends without a barrier that another has come to.
    Leaving(Arrival),
}

impl Arrivals {
    /// A wave signals a barrier, inside these calls.
    pub fn arrive(&mut self, site: &Site, calls: &[(u64, u64)]) -> Option<Divergence> {
        let path = || calls.iter().map(|&(call, _)| call).chain([site.pc]);
        match &self.latest {
            // Paths are compared from the barrier outwards, since a wave from a snapshot has none of its earlier calls.
            Some(first) if first.signals == site.signals => {
                (path().rev().zip(first.path.iter().rev()).any(|(own, other)| own != *other))
                    .then(|| Divergence::Apart { own: path().collect(), first: first.clone() })
            }
            _ => {
                self.latest = Some(Arrival::new(site, path()));
                let ended = self.first_ended.as_ref().filter(|ended| ended.signals <= site.signals)?;
                (!std::mem::replace(&mut self.was_skipped, true)).then(|| Divergence::After(ended.clone()))
            }
        }
    }

    pub fn end(&mut self, site: &Site) -> Option<Divergence> {
        self.first_ended.get_or_insert_with(|| Arrival::new(site, [site.pc].into_iter()));
        let waiting = self.latest.as_ref().filter(|latest| latest.signals >= site.signals)?;
        (!std::mem::replace(&mut self.was_skipped, true)).then(|| Divergence::Leaving(waiting.clone()))
    }
}

impl Divergence {
    pub fn word(&self, context: &ReportContext) -> Wording {
        const STAY: &str = "let every wave come to the barrier: guard the work instead of returning early";
        let (place, name) = (context.place, |other: &Arrival| context.dispatch.wave_info(other.wave));
        let enter = |pc| format!("{} the barrier at {}", who(context.exec, "enter"), place(pc));
        let (text, fix, part, other) = match self {
            Self::Apart { own, first } => {
                let forks = own.iter().zip(&first.path).find(|(own, other)| own != other);
                let (own, other) = forks.map_or((context.pc, first.pc()), |(own, other)| (*own, *other));
                let text = format!("{}, but {} is in the one at {}", enter(own), name(first), place(other));
                let fix = "move the barrier out of the branch, so that every wave comes to the same one";
                (text, fix, "the other barrier", other)
            }
            Self::After(ended) => {
                let text = format!(
                    "{}, but {} has ended without it at {}",
                    enter(context.pc),
                    name(ended),
                    place(ended.pc())
                );
                (text, STAY, "the other wave's end", ended.pc())
            }
            Self::Leaving(waiting) => {
                let (other, barrier) = (name(waiting), (context.quote)(waiting.pc()));
                (
                    format!("the wave ends without the barrier that {other} is in: {barrier}"),
                    STAY,
                    "the barrier",
                    waiting.pc(),
                )
            }
        };
        Wording::new(Kind::BarrierDivergence, text, fix).lanes(context.exec).other(part, other)
    }
}
