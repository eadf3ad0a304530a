//! `out-of-bounds` from one array in LDS or scratch into its neighbour.
//!
//! Machine code does not say which array an address is meant for: `b[i - 64]` and `a[i]` may be the same
//! instructions. What shows an overrun is a walk by even steps, over lanes, waves or rounds of a loop, that crosses
//! an array's edge.

use std::ops::Range;

use super::layout::Array;
use super::runs::Runs;
use super::site::Site;
use crate::model::lanes_in;
use crate::sim::bus::AccessSummary;

const WALKS: usize = 32;

pub struct Overrun {
    pub access: AccessSummary,
    /// Whether that is the next wave's, which ran the instruction before it was known to go on from this one.
    pub is_next_waves: bool,
    /// The name and the bytes of the array that the walk leaves, and of one that it enters.
    pub left: (String, Range<u32>),
    pub entered: Option<(String, Range<u32>)>,
}

/// An instruction's latest access, and the walk that it was part of.
#[derive(Clone, Copy, Default)]
struct Walk {
    /// Of the instruction and the calls that led to it.
    key: u64,
    index: u8,
    lanes: u8,
    signals: u32,
    retired: u32,
    /// The first bytes of the lowest and the highest lane.
    lowest: u32,
    highest: u32,
    /// From the wave's access before: in bytes, and in instructions.
    step: u32,
    pace: u32,
    /// Where the walk began.
    origin: u32,
    /// Whether the access was a step of that walk.
    goes_on: bool,
    /// The index, the lanes and the lowest address of the first wave to come here since the barrier.
    head: (u8, u64, u32),
}

impl Walk {
    /// The lanes and the lowest address of the next wave, if it has been here first and goes on from this one.
    #[inline]
    fn sequel(&self) -> Option<(u64, u32)> {
        let (index, lanes, lowest) = self.head;
        (index == self.index + 1 && self.next_lane() == Some(lowest)).then_some((lanes, lowest))
    }

    /// Where the next lane would be.
    fn next_lane(&self) -> Option<u32> {
        let stride = (self.highest - self.lowest).checked_div(u32::from(self.lanes) - 1)?;
        (stride != 0).then_some(self.highest + stride)
    }
}

/// The arrays of one segment, as one instruction sees them.
#[derive(Clone, Copy)]
pub struct Arrays<'a> {
    pub all: &'a [Array],
    /// Where the wave is in the kernel's own code, as an ELF address.
    pub pc: u64,
    /// Stands for the calls that led to the instruction.
    pub path: u64,
}

impl<'a> Arrays<'a> {
    #[inline]
    fn live(self) -> impl Iterator<Item = &'a Array> {
        self.all.iter().filter(move |array| array.scope.contains(&self.pc))
    }

    #[inline]
    fn at(self, address: u32) -> Option<&'a Array> {
        self.live().find(|array| array.bytes.contains(&address))
    }
}

/// A workgroup's walks, by a hash of their keys.
#[derive(Clone, Default)]
pub struct Walks(Vec<Walk>);

impl Walks {
    /// Puts an access on record if it is plainly no overrun: its lanes are in one array or in none, as the last were.
    /// `reach` is from the lowest lane's first byte to the highest lane's first.
    #[inline]
    pub fn pass(&mut self, site: &Site, arrays: Arrays, part: usize, lanes: u64, reach: Range<u32>) -> bool {
        let (last, new) = self.next(site, arrays, part, lanes, &reach);
        let all =
            if !new.goes_on { reach } else { reach.start.min(last.lowest)..reach.end.max(last.highest) };
        let end = new.sequel().map_or(all.end, |(_, lowest)| lowest.max(all.end));
        let crosses = |edge: u32| all.start < edge && edge <= end;
        let is_plain = !arrays.live().any(|array| crosses(array.bytes.start) || crosses(array.bytes.end));
        if is_plain {
            *last = new;
        }
        is_plain
    }

    /// The instruction's last access, and this one.
    #[inline(always)]
    fn next(
        &mut self,
        site: &Site,
        arrays: Arrays,
        part: usize,
        lanes: u64,
        reach: &Range<u32>,
    ) -> (&mut Walk, Walk) {
        if self.0.is_empty() {
            self.0 = vec![Walk::default(); WALKS];
        }
        let key = (site.pc + part as u64).wrapping_add(arrays.path << 16);
        let last = &mut self.0[(site.pc as usize / 4 + part) % WALKS];
        let (index, signals, retired) = (site.index, site.signals as u32, site.point.1 as u32);
        let head = (index, lanes, reach.start);
        let (lowest, highest, lanes) = (reach.start, reach.end, lanes.count_ones() as u8);
        let mut new = Walk {
            key,
            index,
            lanes,
            signals,
            retired,
            lowest,
            highest,
            step: 0,
            pace: 0,
            origin: lowest,
            goes_on: false,
            head,
        };
        if (last.key, last.signals) != (key, signals) {
            return (last, new);
        }
        new.head = last.head;
        if last.index == index {
            (new.step, new.pace) = (lowest.wrapping_sub(last.lowest), retired.wrapping_sub(last.retired));
        }
        // A loop that ends and starts again on the next array takes longer for that round.
        let goes_on = match last.pace {
            _ if last.index != index => last.index + 1 == index && last.next_lane() == Some(lowest),
            0 => last.next_lane() == Some(lowest),
            _ => (new.step, new.pace) == (last.step, last.pace),
        };
        // Two accesses are no walk yet, but a third will want to know where they began.
        if goes_on || last.index == index && last.pace == 0 {
            (new.origin, new.goes_on) = (last.origin, goes_on);
        }
        (last, new)
    }

    /// To show an access again changes nothing, if this finds an overrun.
    pub fn examine(&mut self, site: &Site, arrays: Arrays, runs: Runs) -> Option<Overrun> {
        let (Runs { access, lanes, .. }, reach) = (runs, runs.reach());
        let address = |lane: u8| access.addresses[usize::from(lane)] as u32;
        let (lowest, highest) = (reach.start as u32, reach.end as u32 - access.bytes);
        if self.pass(site, arrays, access.first_dword, lanes, lowest..highest) {
            return None;
        }
        let (last, new) = self.next(site, arrays, access.first_dword, lanes, &(lowest..highest));
        // A loop over several arrays may step evenly from one to the next, but takes no such step within one.
        let has_walked = |home: &&Array| {
            new.pace == 0 || last.pace == 0 || home.bytes.contains(&last.lowest.wrapping_sub(last.step))
        };
        let walked =
            arrays.at(last.lowest).or(arrays.at(last.highest)).filter(|home| new.goes_on && has_walked(home));
        let count =
            |array: &&Array| lanes_in(lanes).filter(|&lane| array.bytes.contains(&address(lane))).count();
        let most = || [highest, lowest].into_iter().filter_map(|at| arrays.at(at)).max_by_key(count);
        let across = || most().filter(|_| walks_across(arrays, lanes, address));
        let own = walked.or_else(across).and_then(|home| {
            let strays = access.lanes_where(lanes, |at| !home.bytes.contains(&(at as u32)));
            (strays != 0).then(|| (home, AccessSummary::of(access, strays), false))
        });
        let next_waves = || {
            let ((lanes, offset), home) = new.sequel().zip(arrays.at(highest))?;
            let strays = AccessSummary { lanes, offset: offset.into(), ..AccessSummary::of(access, lanes) };
            (!home.bytes.contains(&offset)).then_some((home, strays, true))
        };
        let overrun = own.or_else(next_waves).and_then(|(home, strays, is_next_waves)| {
            let items = site.dispatch.registers.block.iter().product::<u32>();
            let stride = new.next_lane().map_or(access.bytes, |next| next - highest);
            let item = u32::from(site.index) * u32::from(site.dispatch.lanes()) + lanes.trailing_zeros();
            let origins = [new.origin, lowest.wrapping_sub(item.wrapping_mul(stride))];
            let own_end = highest.wrapping_add(stride);
            let next_end = own_end.wrapping_add(strays.lanes.count_ones().wrapping_mul(stride));
            let ends = [
                if is_next_waves { next_end } else { own_end },
                origins[1].wrapping_add(items.wrapping_mul(stride)),
            ];
            // Code may clear a whole struct by dwords, or deal two whole arrays out to its lanes.
            let [by_loop, by_lanes] = origins.map(|origin| origin.wrapping_sub(home.variable.start));
            let fills_variable = home.variable.contains(&(strays.offset as u32))
                && (by_loop < new.step.max(1)
                    || lowest != highest && by_lanes.is_multiple_of(items.wrapping_mul(stride)));
            let fills_arrays = new.lanes > 1
                && arrays.live().any(|it| origins.contains(&it.bytes.start))
                && arrays.live().any(|it| ends.contains(&it.bytes.end));
            let named = |array: &Array| (array.name.clone(), array.bytes.clone());
            let entered = arrays.at(strays.offset as u32).map(named);
            (!fills_variable && !fills_arrays).then(|| Overrun {
                access: strays,
                is_next_waves,
                left: named(home),
                entered,
            })
        });
        if overrun.is_none() {
            *last = new;
        }
        overrun
    }
}

/// Whether three neighbouring lanes go evenly over an array's edge, two of them within it.
fn walks_across(arrays: Arrays, lanes: u64, address: impl Fn(u8) -> u32) -> bool {
    let home = |lane| arrays.at(address(lane)).map(|array| &array.bytes);
    lanes_in(lanes & lanes >> 1 & lanes >> 2).any(|lane| {
        let [first, second] = [lane, lane + 1].map(|lane| address(lane + 1).wrapping_sub(address(lane)));
        let homes = [lane, lane + 1, lane + 2].map(home);
        first == second
            && homes[0] != homes[2]
            && homes[1].is_some()
            && [homes[0], homes[2]].contains(&homes[1])
    })
}
