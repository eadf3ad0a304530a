//! One shader engine's tokens, sorted into waves.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::amdgpu::sqtt::{Class, Format, Kind, Part, Reader, Token};
use crate::model::{Result, Slot, lanes_in};

/// What a recording may take in memory. One instruction takes 16 bytes.
const MAX_BYTES: usize = 512 << 20;
/// WAVE_START has a count in this range when a wave is saved or restored, not launched.
const CONTEXT_SWITCHES: Range<u64> = 66..90;
/// The counts among them that restore a wave.
const RESTORES: [u64; 6] = [68, 69, 72, 73, 74, 75];
/// As a REG token numbers them. They hold bits 39:8 and 47:40 of a kernel's entry.
const COMPUTE_PGM_LO: u64 = 0xc;
const COMPUTE_PGM_HI: u64 = 0xd;

pub struct Recording {
    pub format: &'static Format,
    /// The SIMD whose waves have instructions.
    pub detailed: Slot,
    /// In the order of their first tokens.
    pub waves: Vec<TracedWave>,
    pub tokens: BTreeMap<Kind, u64>,
    pub cycles: u64,
    pub warnings: Vec<String>,
}

#[derive(Debug, Default)]
pub struct TracedWave {
    pub slot: Slot,
    /// When it launched or, if `restored`, came into this slot. `None` if that was before the trace.
    pub start: Option<u64>,
    /// It was saved by a context switch that the trace lacks, or in another slot.
    restored: bool,
    /// `None` if that was after the trace.
    pub end: Option<u64>,
    /// Its kernel's entry, if the trace saw the dispatch.
    pub entry: Option<u64>,
    pub instructions: Vec<Issue>,
    pub anchors: Vec<Anchor>,
    /// How many of `anchors` no longer wait for a NEW_PC token, which may come some instructions late.
    settled: usize,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Issue {
    pub time: u64,
    pub class: Class,
}

/// A point at which the PC does not follow from the code.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    /// The index of the wave's next instruction.
    pub before: usize,
    /// `None` if the trace does not say.
    pub pc: Option<u64>,
}

impl TracedWave {
    fn issue(&mut self, time: u64, class: Class) {
        self.instructions.push(Issue { time, class });
        if matches!(class, Class::Jump | Class::Trap) {
            self.anchor(None);
        }
    }

    fn anchor(&mut self, pc: Option<u64>) {
        self.anchors.push(Anchor { before: self.instructions.len(), pc });
    }

    fn new_pc(&mut self, pc: u64) {
        match self.anchors.get_mut(self.settled) {
            Some(waiting) => waiting.pc = Some(pc),
            None => self.anchor(Some(pc)),
        }
        self.settled += 1;
    }

    fn lose_track(&mut self) {
        self.anchor(None);
        self.settled = self.anchors.len();
    }

    pub fn classes(&self) -> BTreeMap<Class, u64> {
        let mut counts = BTreeMap::new();
        for issue in &self.instructions {
            *counts.entry(issue.class).or_default() += 1;
        }
        counts
    }
}

impl Recording {
    /// Decodes the raw buffer of shader engine `se`.
    pub fn decode(bytes: &[u8], se: u8) -> Result<Self> {
        let format = Format::of_buffer(bytes)?;
        let detailed = Slot { se, has_wgps: true, ..Slot::default() };
        let recording = Self {
            format,
            detailed,
            waves: Vec::new(),
            tokens: BTreeMap::new(),
            cycles: 0,
            warnings: Vec::new(),
        };
        let mut sorter =
            Sorter { recording, occupants: FxHashMap::default(), programs: [[0; 2]; 8], losses: 0, bytes: 0 };
        for token in Reader::new(format, bytes) {
            if sorter.bytes > MAX_BYTES {
                let warning = format!("the trace is too long: it is decoded only up to cycle {}", token.time);
                sorter.recording.warnings.push(warning);
                break;
            }
            sorter.take(token);
        }
        if sorter.losses > 0 {
            sorter
                .recording
                .warnings
                .push(format!("the trace marks {} gap(s) of dropped tokens", sorter.losses));
        }
        if let Some(count) = sorter.recording.tokens.get(&Kind::Unknown) {
            let warning =
                format!("{count} token(s) are of no known kind, so what follows the first may be wrong");
            sorter.recording.warnings.push(warning);
        }
        Ok(sorter.recording)
    }

    pub fn waves_started(&self) -> usize {
        self.waves.iter().filter(|wave| wave.start.is_some() && !wave.restored).count()
    }

    pub fn waves_ended(&self) -> usize {
        self.waves.iter().filter(|wave| wave.end.is_some()).count()
    }

    pub fn instructions(&self) -> usize {
        self.waves.iter().map(|wave| wave.instructions.len()).sum()
    }
}

struct Sorter {
    recording: Recording,
    /// The latest wave of each slot.
    occupants: FxHashMap<Slot, usize>,
    /// COMPUTE_PGM_LO and COMPUTE_PGM_HI of each pipe.
    programs: [[u64; 2]; 8],
    losses: u64,
    bytes: usize,
}

impl Sorter {
    fn take(&mut self, token: Token) {
        *self.recording.tokens.entry(token.kind()).or_default() += 1;
        self.recording.cycles = token.time;
        let wave = token.get(Part::Wave) as u8;
        match token.kind() {
            Kind::Header => self.recording.detailed = self.slot_in(token),
            Kind::WaveStart | Kind::WaveStartExt if !CONTEXT_SWITCHES.contains(&token.get(Part::Count)) => {
                let [low, high] = self.programs[token.get(Part::Pipe) as usize];
                let wave = self.open(self.slot_in(token));
                wave.start = Some(token.time);
                wave.entry = Some((high & 0xff) << 40 | low << 8).filter(|&entry| entry != 0);
            }
            Kind::WaveStart | Kind::WaveStartExt if RESTORES.contains(&token.get(Part::Count)) => {
                let slot = self.slot_in(token);
                if self.occupants.get(&slot).is_none_or(|&index| self.recording.waves[index].end.is_some()) {
                    let wave = self.open(slot);
                    (wave.start, wave.restored) = (Some(token.time), true);
                }
            }
            Kind::WaveEnd => self.running(self.slot_in(token)).end = Some(token.time),
            Kind::Inst => {
                if let Some(class) = self.recording.format.class(token.get(Part::Op)) {
                    self.issue(wave, token.time, class);
                }
            }
            Kind::ValuInst => self.issue(wave, token.time, Class::Valu),
            Kind::ImmOne => self.issue(wave, token.time, Class::Immediate),
            Kind::Immediate => lanes_in(token.get(Part::Waves))
                .for_each(|wave| self.issue(wave, token.time, Class::Immediate)),
            Kind::NewPc => {
                // It may come even after WAVE_END.
                self.bytes += size_of::<Anchor>();
                self.latest(Slot { wave, ..self.recording.detailed }).new_pc(token.get(Part::Data) << 2);
            }
            Kind::Reg if token.get(Part::Compute) != 0 => {
                if let register @ (COMPUTE_PGM_LO | COMPUTE_PGM_HI) = token.get(Part::Register) {
                    let program = &mut self.programs[token.get(Part::Pipe) as usize];
                    program[(register - COMPUTE_PGM_LO) as usize] = token.get(Part::Data);
                }
            }
            Kind::Unknown => self.lose_track(),
            _ if token.reports_loss() => {
                self.losses += 1;
                self.lose_track();
            }
            _ => {}
        }
    }

    fn slot_in(&self, token: Token) -> Slot {
        let [array, unit, simd, wave] =
            [Part::Array, Part::Wgp, Part::Simd, Part::Wave].map(|p| token.get(p) as u8);
        Slot { array, unit, simd, wave, ..self.recording.detailed }
    }

    fn issue(&mut self, wave: u8, time: u64, class: Class) {
        self.bytes += size_of::<Issue>();
        self.running(Slot { wave, ..self.recording.detailed }).issue(time, class);
    }

    fn lose_track(&mut self) {
        for wave in 0..32 {
            if let Some(&index) = self.occupants.get(&Slot { wave, ..self.recording.detailed })
                && self.recording.waves[index].end.is_none()
            {
                self.bytes += size_of::<Anchor>();
                self.recording.waves[index].lose_track();
            }
        }
    }

    fn open(&mut self, slot: Slot) -> &mut TracedWave {
        self.bytes += size_of::<TracedWave>();
        self.occupants.insert(slot, self.recording.waves.len());
        self.recording.waves.push_mut(TracedWave { slot, ..TracedWave::default() })
    }

    fn latest(&mut self, slot: Slot) -> &mut TracedWave {
        match self.occupants.get(&slot) {
            Some(&index) => &mut self.recording.waves[index],
            None => self.open(slot),
        }
    }

    fn running(&mut self, slot: Slot) -> &mut TracedWave {
        if self.latest(slot).end.is_some() { self.open(slot) } else { self.latest(slot) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::analysis::trace::report;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_tokens_decode_and_print(version in 2u64..4, body in prop::collection::vec(any::<u8>(), 0..512)) {
            let bytes = [&(0x11 | version << 7).to_le_bytes()[..], &body].concat();
            let recording = Recording::decode(&bytes, 0).unwrap();
            prop_assert_eq!(recording.waves_ended() as u64, recording.tokens.get(&Kind::WaveEnd).map_or(0, |n| *n));
            for print in [report::text, report::json, report::chrome] {
                print(&recording, &mut std::io::sink()).unwrap();
            }
        }
    }
}
