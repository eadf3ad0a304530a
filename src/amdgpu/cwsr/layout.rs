//! The control stack, which tells the size of each wave and so where it was saved.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::amdgpu::chip::Chip;
use crate::model::{Error, HwReg, Result};

/// The kinds of control-stack word. One with neither bit is a wave.
const IS_EVENT: u32 = 1 << 30;
const IS_STATE: u32 = 1 << 31;
/// The stack starts with two words of a PM4 packet.
const PREAMBLE: usize = 2;
const VGPR_BLOCKS: [u8; 2] = [0, 5];
const TMPRING_WAVES: [u8; 2] = [0, 11];
const WGP_LDS_BYTES: u32 = 128 << 10;
/// The dwords of HWREG, and of TTMP.
pub(super) const BLOCK: usize = 16;

/// A row of `regdb/cwsr.json`, which lists only what differs from the row above.
/// A pair is a field's lowest and highest bit, and a single number is a bit unless it is said otherwise.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Row {
    families: Vec<String>,
    /// How many words make a state entry. The fields are all in the first.
    state_words: usize,
    /// The bytes left free above each wave.
    gap: u64,
    /// How many SGPRs a program can name.
    pub sgprs: usize,

    // The fields of a state word, which holds for the waves that follow it.
    /// `None` if every wave has a block of 128.
    sgpr_blocks: Option<[u8; 2]>,
    lds_blocks: [u8; 2],
    lds_granule: u32,
    /// The workgroup has all of its WGP's LDS, whatever `lds_blocks` says.
    wgp_takeover: Option<u8>,
    /// Where VGPRs and AGPRs share one allocation: the AGPRs' start.
    accum_offset: Option<[u8; 2]>,
    wave32: Option<u8>,
    shared_vgpr_blocks: Option<[u8; 2]>,

    // The fields of a wave's word.
    first: u8,
    scratch_en: u8,
    scratch_slot: [u8; 2],
    se: [u8; 2],

    /// Indexes into the HWREG block.
    pub hwregs: BTreeMap<HwReg, usize>,
    /// `None` if FLAT_SCRATCH and XNACK_MASK alias the SGPRs below VCC.
    pub flat_scratch: Option<usize>,

    // COMPUTE_TMPRING_SIZE, which divides a queue's scratch among its waves.
    tmpring_wavesize: [u8; 2],
    tmpring_granule: u32,
    tmpring_counts_per_se: bool,
    /// The launch puts the address of the wave's scratch in FLAT_SCRATCH.
    pub architected_scratch: bool,
}

/// How one chip saves its waves.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub chip: &'static Chip,
    pub(super) row: &'static Row,
}

/// Where one wave was saved. Upwards: VGPRs, AGPRs or shared VGPRs, SGPRs, HWREG, TTMP, and perhaps LDS.
#[derive(Clone, Debug)]
pub(super) struct Record {
    pub lanes: u8,
    pub vgprs: u16,
    pub agprs: u16,
    pub start: u64,
    /// SGPRs, HWREG and TTMP.
    pub scalars: Range<u64>,
    /// It lies above the workgroup's first wave.
    pub lds: Range<u64>,
    /// Its SE, and its place among that SE's waves.
    pub scratch_slot: Option<(u32, u32)>,
}

impl Layout {
    pub fn of(chip: &'static Chip) -> Result<Self> {
        static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
            let changes: Vec<Map<String, Value>> =
                serde_json::from_str(include_str!("../../../regdb/cwsr.json")).expect("cwsr.json is JSON");
            let rows = changes.into_iter().scan(Map::new(), |row, change| {
                row.extend(change);
                Some(serde_json::from_value(row.clone().into()).expect("cwsr.json is valid"))
            });
            rows.collect()
        });
        let row = chip.family.as_ref().and_then(|name| ROWS.iter().find(|row| row.families.contains(name)));
        row.map(|row| Self { chip, row }).ok_or_else(|| {
            Error::Input(format!("the save area of {} is unknown: this needs gfx9 to gfx12", chip.name))
        })
    }

    /// The waves lie downwards from the end of `data`, and must fill it exactly.
    pub(super) fn records(self, stack: &[u8], data: Range<u64>) -> Option<Vec<Record>> {
        let mut words = stack.as_chunks().0.iter().skip(PREAMBLE).map(|&word| u32::from_le_bytes(word));
        let (mut records, mut state) = (Vec::<Record>::new(), None);
        let bottom = |records: &[Record]| records.last().map_or(data.end, |record| record.start);
        while let Some(word) = words.next() {
            if word & IS_EVENT != 0 {
                continue;
            }
            if word & IS_STATE != 0 {
                state = Some(word);
                words.by_ref().take(self.row.state_words - 1).for_each(drop);
                continue;
            }
            let record = self.record(state?, word, bottom(&records), records.last())?;
            if record.start < data.start {
                return None;
            }
            records.push(record);
        }
        (bottom(&records) == data.start).then_some(records)
    }

    fn record(self, state: u32, wave: u32, top: u64, previous: Option<&Record>) -> Option<Record> {
        let row = self.row;
        let is_set = |word, bit| bits(word, [bit, bit]) == 1;
        let lanes = if row.wave32.is_some_and(|bit| is_set(state, bit)) { 32 } else { 64 };
        let blocks = bits(state, VGPR_BLOCKS) + 1;
        let (vgprs, agprs) = match row.accum_offset {
            Some(field) => {
                let vgprs = (bits(state, field) + 1) * 4;
                (vgprs, (blocks * 8).checked_sub(vgprs)?)
            }
            None if self.chip.agprs => (blocks * 4, blocks * 4),
            None => (blocks * if lanes == 32 { 8 } else { 4 }, 0),
        };
        let shared_vgprs = row.shared_vgpr_blocks.map_or(0, |field| bits(state, field) * 8);
        let sgprs = row.sgpr_blocks.map_or(128, |field| bits(state, field) * 16);
        if sgprs == 0 {
            return None;
        }

        let mut top = top.checked_sub(row.gap)?;
        let mut take = |bytes: u32| {
            let end = top;
            top = top.checked_sub(bytes.into())?;
            Some(top..end)
        };
        let lds = if is_set(wave, row.first) {
            let whole = row.wgp_takeover.is_some_and(|bit| is_set(state, bit));
            take(if whole { WGP_LDS_BYTES } else { bits(state, row.lds_blocks) * row.lds_granule })?
        } else {
            previous?.lds.clone()
        };
        let scalars = take(4 * (sgprs + 2 * BLOCK as u32))?;
        let start = take(4 * ((vgprs + agprs) * u32::from(lanes) + shared_vgprs * 32))?.start;
        let scratch_slot =
            is_set(wave, row.scratch_en).then(|| (bits(wave, row.se), bits(wave, row.scratch_slot)));
        Some(Record { lanes, vgprs: vgprs as u16, agprs: agprs as u16, start, scalars, lds, scratch_slot })
    }

    /// The offset and the size of a wave's share of its queue's scratch. COMPUTE_TMPRING_SIZE is one XCC's.
    pub(super) fn scratch(
        self,
        tmpring: u32,
        engines: u32,
        xcc: u32,
        (se, slot): (u32, u32),
    ) -> Option<(u64, u32)> {
        let bytes = bits(tmpring, self.row.tmpring_wavesize) * self.row.tmpring_granule;
        let waves = bits(tmpring, TMPRING_WAVES);
        let per_se = if self.row.tmpring_counts_per_se { waves } else { waves.checked_div(engines)? };
        let index =
            u64::from(per_se) * (u64::from(xcc) * u64::from(engines) + u64::from(se)) + u64::from(slot);
        (slot < per_se).then_some((index.checked_mul(bytes.into())?, bytes))
    }
}

fn bits(word: u32, [low, high]: [u8; 2]) -> u32 {
    word << (31 - high) >> (31 - high + low)
}
