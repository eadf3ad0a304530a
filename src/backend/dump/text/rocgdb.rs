//! A pasted session of ROCgdb: its stops and `info threads`, which give each wave's PC and source line.

use super::cursor::{Cursor, tidy};
use super::reader::Reader;
use crate::backend::dump::builder::Builder;
use crate::backend::dump::wave::{Source, Wave};
use crate::model::{Reason, Scalar, SourcePlace, Stop, canonical};

/// A frame's function and arguments.
const FRAME_BYTES: usize = 8 << 10;

/// A session shows one wave again and again, and its last PC is kept.
#[derive(Default)]
pub struct Rocgdb {
    /// The signal of the last stop, until a wave is named for it.
    signal: Option<Reason>,
    waves: Vec<(Wave, Option<SourcePlace>)>,
    by_label: rustc_hash::FxHashMap<String, usize>,
}

impl Reader for Rocgdb {
    fn record(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        match first {
            b"received" | b"terminated" => {
                rest.accept("with");
                rest.expect("signal SIG")?;
                self.signal = reason(rest.word());
                // A host thread's signal alone is no record of a GPU.
                None
            }
            b"AMDGPU" => self.wave(rest, builder),
            _ => None,
        }
    }

    fn end(self: Box<Self>, builder: &mut Builder) {
        for (mut wave, place) in self.waves {
            let pc = wave.scalar(Scalar::Pc);
            if let (None, Some(stop), Some(place)) = (pc, &mut wave.info.stop, &place) {
                stop.detail = place.to_string();
            }
            builder.moments.add_wave(wave);
            builder.moments.current.sources.extend(pc.zip(place));
        }
    }
}

impl Rocgdb {
    /// `Wave 1:2:1:3 (17,0,0)/2` or `Lane 1:2:1:3/0 (17,0,0)[128,0,0]`, and the frame after it.
    fn wave(&mut self, rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        let line = rest.line_so_far(0);
        let has = |phrase: &[u8]| memchr::memmem::find(line, phrase).is_some();
        let is_current =
            has(b"Switching to") || has(b"Current thread is") || line.trim_ascii_start().starts_with(b"*");
        // ROCm 3 and 4 call a wave a thread.
        (rest.accept("Wave") || rest.accept("Lane") || rest.accept("Thread")).then_some(())?;
        let label = tidy(rest.token().split(|&byte| byte == b'/').next().filter(|id| id.contains(&b':'))?);
        let workgroup = rest.attempt(|rest| {
            let mut number = |before| rest.expect(before).and_then(|()| rest.decimal());
            let position = [number("(")?, number(",")?, number(",")?];
            rest.expect(")").map(|()| position)
        });
        let index = rest.attempt(|rest| rest.expect("/").and_then(|()| rest.decimal()));
        let frame = rest.attempt(frame);

        let position = *self.by_label.entry(label.clone()).or_insert_with(|| {
            builder.count(1, 0);
            let mut wave = Wave::new(Source::Debugger);
            wave.info.label = Some(label);
            self.waves.push((wave, None));
            self.waves.len() - 1
        });
        let (wave, place) = &mut self.waves[position];
        (wave.info.workgroup, wave.info.index) = (workgroup, index.or(wave.info.index));
        if let Some(reason) = self.signal.take_if(|_| is_current) {
            wave.info.stop = Some(Stop::from(reason));
        }
        if let Some((pc, new_place)) = frame {
            // gdb leaves the address out at the start of a line and in an inlined call.
            if pc.is_some() || place.as_ref() != Some(&new_place) {
                wave.retain_scalars(|_, _| false);
                pc.inspect(|&pc| wave.set_scalar(Scalar::Pc, canonical(pc)));
            }
            *place = Some(new_place);
        }
        Some(())
    }
}

/// As ROCgdb's `amd-dbgapi-target.c` maps a wave's stop reasons.
fn reason(signal: &[u8]) -> Option<Reason> {
    match signal {
        b"SEGV" | b"BUS" => Some(Reason::MemoryViolation),
        b"ILL" => Some(Reason::IllegalInstruction),
        b"FPE" => Some(Reason::FloatException),
        b"ABRT" => Some(Reason::Assert),
        b"TRAP" => Some(Reason::DebugTrap),
        _ => None,
    }
}

/// `0x00007fff41c0a6b4 in scatter (out=<optimized out>, n=4096) at demo.hip:31`, after the rest of the thread's name.
fn frame(rest: &mut Cursor) -> Option<(Option<u64>, SourcePlace)> {
    rest.attempt(|rest| rest.expect("[").and_then(|()| rest.until(&["]"], 32)).and(rest.expect("]")));
    rest.accept(")]");
    rest.attempt(|rest| rest.expect("\"").and_then(|()| rest.until(&["\""], 64)).and(rest.expect("\"")));
    rest.accept("#0");
    let pc = rest
        .attempt(|rest| rest.clone().expect("0x").and_then(|()| rest.hex()).filter(|_| rest.accept("in")));
    rest.expect("")?;
    let function = rest.until(&[" (", "\n"], FRAME_BYTES).filter(|_| rest.accept("("))?;
    let line = rest.attempt(|rest| {
        rest.until(&[") at ", ")\n", ")\r", ") from "], FRAME_BYTES).and(rest.expect(") at"))?;
        Some(tidy(rest.token()))
    });
    let function = Some(tidy(function)).filter(|name| name != "??");
    (pc.is_some() || line.is_some()).then_some((pc, SourcePlace { function, line }))
}
