//! The fast path of loads, stores and atomics. It sorts lanes by page, and looks each page up once. It declines
//! whatever faults, lies across pages or reaches beyond LDS.

use super::address::Addressing;
use super::atomic::Update;
use super::offsets::{Offsets, PAGE};
use super::regular_lds;
use super::transfer::{Transfer, Work};
use super::transpose::Transposition;
use super::window::{Narrow, Registers, Window};
use crate::model::lanes_in;
use crate::sim::exec::access::{Memory, Segment};
use crate::sim::exec::action::{Needs, Shortcut};
use crate::sim::exec::host::{Compiled, Step, Vectors};
use crate::sim::exec::operand::{Register, Source};
use crate::sim::wave::{Row, Wave};

/// With more runs than this, each lane's address is looked up by itself.
const MOST_RUNS: usize = 8;

/// What each lane moves at one address. `ds_*_2addr` has two, and scratch one for each dword.
#[derive(Clone, Copy)]
struct Part {
    displacement: u32,
    register: Register,
}

struct Plan {
    addressing: Addressing,
    /// At each of an instruction's addresses.
    bytes: u32,
    parts: Vec<Part>,
    dwords_in_scratch: Vec<Part>,
    narrow: Narrow,
    vectors: Vectors,
}

/// The lanes of one part that reach one page, and the bytes there from their first to their last.
#[derive(Clone, Copy, Default)]
struct Run {
    part: u32,
    lanes: u64,
    start: u32,
    length: u32,
}

pub fn shortcut(transfer: &Transfer, lanes: u8) -> Option<Shortcut> {
    let (bytes, dwords) = (transfer.width.bytes, transfer.width.bytes.div_ceil(4) as usize);
    let (registers, shift, d16) = match transfer.work {
        Work::Load { result, shift, d16 } => ([result, result.plus(dwords)], shift, d16),
        Work::Store { data, shift } => (data, shift, false),
        Work::Atomic { operands, .. } if transfer.dwords == dwords => (operands, 0, false),
        Work::Transpose { result, ref transposition }
            if transposition.loading_lanes.count_ones() == u32::from(lanes) =>
        {
            ([result; 2], 0, false)
        }
        _ => return None,
    };
    let displacements = match transfer.addressing {
        Addressing::Lds { offset, second, .. } => [Some(offset), second],
        _ => [Some(0), None],
    };
    let parts = displacements.into_iter().flatten().zip(registers);
    let in_scratch = |dword| Part {
        displacement: 4 * u32::from(lanes) * dword as u32,
        register: registers[0].plus(dword),
    };
    let plan = Plan {
        vectors: Vectors::detect()?,
        addressing: transfer.addressing,
        bytes,
        parts: parts.map(|(displacement, register)| Part { displacement, register }).collect(),
        dwords_in_scratch: (0..dwords).map(in_scratch).collect(),
        narrow: Narrow {
            signed: transfer.width.signed,
            shift,
            changed: if d16 { 0xffff << shift } else { u32::MAX },
        },
    };
    let step = match &transfer.work {
        Work::Store { .. } => Compiled::with_avx2(Store(plan)),
        Work::Atomic { update, operands, result } => {
            Compiled::with_avx2(Atomic { plan, update: update.clone(), operands: *operands, result: *result })
        }
        Work::Transpose { transposition, .. } => Compiled::with_avx2(Load(plan, Some(transposition.clone()))),
        _ => {
            let parts: Vec<_> = plan.parts.iter().map(|part| (part.displacement, part.register)).collect();
            let any = Compiled::with_avx2(Load(plan, None));
            any.map(|any| regular_lds::before(any, &transfer.addressing, &parts, bytes))
        }
    };
    Some(Shortcut { steps: vec![step?], needs: Needs::rows(0) })
}

/// Calls `$self.$method::<BYTES>`, with a size that is known only at run time.
macro_rules! sized {
    ($bytes:expr, [$($size:literal),*], $self:ident.$method:ident $arguments:tt) => {
        match $bytes {
            $($size => $self.$method::<$size> $arguments,)*
            _ => None,
        }
    };
}

impl Plan {
    /// The parts, and the size of each. `None` if the wave lacks one of their registers.
    #[inline(always)]
    fn resolve(&self, wave: &Wave, offsets: &mut Offsets) -> Option<(&[Part], u32)> {
        offsets.resolve(wave, &self.addressing, self.bytes)?;
        let is_scratch = matches!(offsets.segment, Segment::Private { .. });
        let (parts, bytes) =
            if is_scratch { (&self.dwords_in_scratch, self.bytes.min(4)) } else { (&self.parts, self.bytes) };
        for Part { register, .. } in parts {
            let file = if register.accumulator { &wave.agprs } else { &wave.vgprs };
            ((register.number + bytes.div_ceil(4) as usize) * wave.halves() <= file.len()).then_some(())?;
        }
        Some((parts, bytes))
    }
}

#[inline(always)]
fn registers(wave: &mut Wave, first: Register) -> Registers<'_> {
    let (lanes, file) =
        (usize::from(wave.lanes()), if first.accumulator { &mut wave.agprs } else { &mut wave.vgprs });
    Registers { values: &mut bytemuck::cast_slice_mut(file)[first.number * lanes..], lanes }
}

/// Whether every access ends within LDS.
#[inline(always)]
fn fits(offsets: &Offsets, parts: &[Part], bytes: usize, lds: &[u8]) -> bool {
    let greatest = offsets.greatest(|offset| offset) as usize;
    parts.iter().all(|part| greatest + part.displacement as usize + bytes <= lds.len())
}

#[inline(always)]
fn in_lds<'a>(offsets: &'a Offsets, part: &Part) -> Window<'a> {
    Window { offsets: offsets.column(), lanes: offsets.lanes, start: part.displacement.wrapping_neg() }
}

/// `None` if there are too many.
#[inline(always)]
fn runs<'a>(
    offsets: &Offsets,
    parts: &[Part],
    bytes: usize,
    runs: &'a mut [Run; MOST_RUNS],
) -> Option<&'a [Run]> {
    let mut count = 0;
    for (part, &Part { displacement, .. }) in (0..).zip(parts) {
        let mut left = offsets.lanes;
        while left != 0 {
            let page = (offsets.column()[left.trailing_zeros() as usize % 64] + displacement) & !(PAGE - 1);
            let within = |offset: u32| offset.wrapping_add(displacement.wrapping_sub(page));
            let lanes = left & offsets.lanes_where(|offset| within(offset) < PAGE);
            // Lanes that are each alone in a page are the mark of a gather.
            if count == 2
                && runs[0].length.max(runs[1].length) as usize == bytes
                && left.count_ones() as usize > MOST_RUNS
            {
                return None;
            }
            // Lanes in other pages are further from both ends of this one, or wrap round.
            let first = offsets.least(within);
            let last = PAGE - 1 - offsets.least(|offset| (PAGE - 1).wrapping_sub(within(offset)));
            *runs.get_mut(count)? =
                Run { part, lanes, start: page + first, length: last - first + bytes as u32 };
            (count, left) = (count + 1, left & !lanes);
        }
    }
    Some(&runs[..count])
}

impl Run {
    #[inline(always)]
    fn window<'a>(&self, offsets: &'a Offsets, parts: &[Part]) -> (Window<'a>, Register) {
        let Part { displacement, register } = parts[self.part as usize];
        (
            Window {
                offsets: offsets.column(),
                lanes: self.lanes,
                start: self.start.wrapping_sub(displacement),
            },
            register,
        )
    }

    #[inline(always)]
    fn writable<'a>(&self, offsets: &Offsets, memory: &'a mut dyn Memory) -> Option<&'a mut [u8]> {
        memory
            .writable(offsets.base + u64::from(self.start), self.length as usize)?
            .get_mut(..self.length as usize)
    }
}

/// Calls `write` for each window and its bytes, once all are known to be writable.
#[inline(always)]
fn write_each(
    offsets: &Offsets,
    parts: &[Part],
    bytes: usize,
    memory: &mut dyn Memory,
    mut write: impl FnMut(Window, Register, &mut [u8]),
) -> Option<()> {
    let (mut few, mut many) = ([Run::default(); MOST_RUNS], Vec::new());
    let runs = match offsets.segment {
        Segment::Lds => {
            let lds = memory.lds_mut();
            fits(offsets, parts, bytes, lds).then_some(())?;
            for part in parts {
                write(in_lds(offsets, part), part.register, lds);
            }
            return Some(());
        }
        _ => runs(offsets, parts, bytes, &mut few).unwrap_or_else(|| {
            for (part, Part { displacement, .. }) in (0..).zip(parts) {
                let start = |lane: u8| offsets.column()[usize::from(lane)] + displacement;
                many.extend(lanes_in(offsets.lanes).map(|lane| Run {
                    part,
                    lanes: 1 << lane,
                    start: start(lane),
                    length: bytes as u32,
                }));
            }
            &many
        }),
    };
    for run in runs.iter().skip(1) {
        run.writable(offsets, memory)?;
    }
    for run in runs {
        let (window, register) = run.window(offsets, parts);
        write(window, register, run.writable(offsets, memory)?);
    }
    Some(())
}

struct Load(Plan, Option<Transposition>);

impl Load {
    #[inline(always)]
    fn load<const BYTES: usize>(
        &self,
        wave: &mut Wave,
        memory: &dyn Memory,
        offsets: &Offsets,
        parts: &[Part],
    ) -> Option<()> {
        let (narrow, mut few) = (self.0.narrow, [Run::default(); MOST_RUNS]);
        if offsets.segment == Segment::Lds {
            let lds = memory.lds();
            fits(offsets, parts, BYTES, lds).then_some(())?;
            for part in parts {
                in_lds(offsets, part).load::<BYTES>(
                    offsets.vectors,
                    lds,
                    &mut registers(wave, part.register),
                    narrow,
                );
            }
        } else if let Some(runs) = runs(offsets, parts, BYTES, &mut few) {
            let mut found: [&[u8]; MOST_RUNS] = Default::default();
            for (found, &Run { start, length, .. }) in found.iter_mut().zip(runs) {
                *found = memory
                    .readable(offsets.base + u64::from(start), length as usize)?
                    .get(..length as usize)?;
            }
            for (run, bytes) in runs.iter().zip(found) {
                let (window, register) = run.window(offsets, parts);
                window.load::<BYTES>(offsets.vectors, bytes, &mut registers(wave, register), narrow);
            }
        } else {
            // All pages are found first, so that the host can wait for many cache misses at once.
            let ([part], mut found) = (parts, [&[][..]; 64]) else { return None };
            memory.gather(offsets.base, offsets.column(), offsets.lanes, BYTES, &mut found)?;
            let mut registers = registers(wave, part.register);
            for lane in lanes_in(offsets.lanes).map(usize::from) {
                registers.load_lane::<BYTES>(lane, found[lane % 64], narrow);
            }
        }
        // What is beyond a buffer's range reads as zero.
        for lane in lanes_in(wave.exec() & !offsets.lanes) {
            registers(wave, parts[0].register).load_lane::<BYTES>(lane.into(), &[0; BYTES], narrow);
        }
        Some(())
    }

    #[inline(always)]
    fn run(&self, wave: &mut Wave, memory: &dyn Memory) -> Option<()> {
        (self.1.is_none() || wave.is_full()).then_some(())?;
        let mut offsets = Offsets::new(wave, self.0.vectors);
        let (parts, bytes) = self.0.resolve(wave, &mut offsets)?;
        sized!(bytes, [1, 2, 4, 8, 12, 16], self.load(wave, memory, &offsets, parts))?;
        if let Some(transposition) = &self.1 {
            let loaded = [0, 1, 2, 3].map(|dword| Source::Vector(parts[0].register.plus(dword)).column(wave));
            transposition.write(wave, parts[0].register, &loaded);
        }
        Some(())
    }
}

struct Store(Plan);

impl Store {
    #[inline(always)]
    fn store<const BYTES: usize>(
        &self,
        wave: &mut Wave,
        memory: &mut dyn Memory,
        offsets: &Offsets,
        parts: &[Part],
    ) -> Option<()> {
        write_each(
            offsets,
            parts,
            BYTES,
            memory,
            #[inline(always)]
            |window, register, bytes| {
                window.store::<BYTES>(bytes, &mut registers(wave, register), self.0.narrow);
            },
        )
    }

    #[inline(always)]
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Option<()> {
        let mut offsets = Offsets::new(wave, self.0.vectors);
        let (parts, bytes) = self.0.resolve(wave, &mut offsets)?;
        sized!(bytes, [1, 2, 4, 8, 12, 16], self.store(wave, memory, &offsets, parts))
    }
}

struct Atomic {
    plan: Plan,
    update: Update,
    operands: [Register; 2],
    result: Option<Register>,
}

impl Atomic {
    #[inline(always)]
    fn update<const BYTES: usize>(
        &self,
        wave: &mut Wave,
        memory: &mut dyn Memory,
        offsets: &Offsets,
        parts: &[Part],
    ) -> Option<()> {
        let mut operands = [[0; 64]; 2];
        for (values, register) in operands.iter_mut().zip(self.operands) {
            for (half, values) in
                values.as_chunks_mut::<{ Row::LANES }>().0.iter_mut().enumerate().take(wave.halves())
            {
                let high = if BYTES == 8 { register.plus(1).row(wave, half) } else { &Row::ZERO };
                for ((value, &low), &high) in values.iter_mut().zip(&register.row(wave, half).0).zip(&high.0)
                {
                    *value = u64::from(high) << 32 | u64::from(low);
                }
            }
        }
        write_each(
            offsets,
            parts,
            BYTES,
            memory,
            #[inline(always)]
            |window, _, bytes| {
                window.update::<BYTES>(bytes, &self.update, &mut operands);
            },
        )?;
        for (result, dword) in
            self.result.iter().flat_map(|result| (0..BYTES / 4).map(move |dword| (result, dword)))
        {
            result.plus(dword).write(
                wave,
                offsets.lanes,
                &operands[0].map(|old| (old >> (32 * dword)) as u32),
            );
        }
        Some(())
    }

    #[inline(always)]
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Option<()> {
        let mut offsets = Offsets::new(wave, self.plan.vectors);
        let (parts, bytes) = self.plan.resolve(wave, &mut offsets)?;
        (parts.len() == 1 && offsets.lanes == wave.exec()).then_some(())?;
        if offsets.segment != Segment::Lds {
            // Lanes that are far apart may reach several mappings, of which any may be coherent.
            let [least, greatest] = [offsets.least(|offset| offset), offsets.greatest(|offset| offset)];
            let is_coherent = |offset: u32| memory.is_coherent(offsets.base + u64::from(offset));
            let has_coherent = match greatest - least {
                ..PAGE => is_coherent(least) || is_coherent(greatest),
                _ => lanes_in(offsets.lanes).any(|lane| is_coherent(offsets.column()[usize::from(lane)])),
            };
            (!has_coherent).then_some(())?;
        }
        sized!(bytes, [4, 8], self.update(wave, memory, &offsets, parts))
    }
}

macro_rules! steps {
    ($($type:ty),*) => {$(
        impl Step for $type {
            #[inline(always)]
            fn take(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool {
                wave.exec() == 0 || self.run(wave, memory).is_some()
            }
        }
    )*};
}

steps!(Load, Store, Atomic);
