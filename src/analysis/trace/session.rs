//! One trace from start to stop, and which of its waves are which of the debugger's.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::path::{Step, rebuild};
use super::unit::{Engine, Setup, Unit};
use super::{Recording, TracedWave};
use crate::amdgpu::sqtt::{PAGE, same_simd};
use crate::model::{Address, Error, Result, Scalar, Slot, WaveId};
use crate::target::Inspect;

/// The largest buffer of one shader engine, in bytes.
pub const MAX_BUFFER: u64 = 256 << 20;
/// GPUVM addresses have 48 bits; pointers repeat the highest in the rest.
const ADDRESS_MASK: u64 = (1 << 48) - 1;

pub struct Session {
    /// The wave that the trace was started for, and its SIMD.
    pub focus: Option<WaveId>,
    pub detailed: Slot,
    /// The waves of the detailed SIMDs that were resident at the start or at the stop.
    waves: BTreeMap<WaveId, Resident>,
    spi_config: u32,
    /// One for each engine; empty until the trace is stopped.
    pub buffers: Vec<Buffer>,
    /// False if the unit did not say that it had written everything.
    pub confirmed: bool,
}

#[derive(Clone, Copy)]
struct Resident {
    slot: Slot,
    lanes: u8,
    /// Its PC at the start and at the stop, if it was resident then.
    first: Option<u64>,
    last: Option<u64>,
}

/// An engine's registers and the tokens that it has written.
pub struct Buffer {
    pub engine: Engine,
    pub bytes: Vec<u8>,
}

impl Buffer {
    /// Of every engine, whoever started the trace.
    pub fn read_all(gpu: &mut dyn Inspect) -> Result<Vec<Self>> {
        let engines = unit(gpu)?.engines()?;
        let read = |engine: Engine| {
            let length = engine.written.min(MAX_BUFFER) as usize;
            Ok(Self { bytes: gpu.read_up_to(Address::global(engine.address), length)?, engine })
        };
        engines.into_iter().map(read).collect()
    }

    pub fn decode(&self) -> Result<Recording> {
        let se = self.engine.detailed.se;
        Recording::decode(&self.bytes, se)
            .map_err(|error| Error::Refused(format!("se{se}'s buffer: {error}")))
    }

    /// Why the tokens are not all there.
    pub fn warnings(&self) -> Vec<String> {
        let Engine { written, dropped, detailed: Slot { se, .. }, .. } = self.engine;
        let warnings = [
            (
                self.engine.is_full(),
                "the buffer is full, so the trace ends early: start with a larger --size".into(),
            ),
            (dropped > 0, format!("{dropped} bytes of tokens were dropped")),
            (self.engine.failed, "the unit could not write to its buffer".into()),
            (
                (self.bytes.len() as u64) < written,
                format!("only {} of {written} bytes can be read", self.bytes.len()),
            ),
        ];
        warnings
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, text)| format!("se{se}: {text}"))
            .collect()
    }
}

fn unit(gpu: &mut dyn Inspect) -> Result<Unit<'_>> {
    let chip = gpu.chip();
    let device = gpu.device().ok_or_else(|| {
        Error::Refused(
            "thread trace needs the GPU's registers, which only the simulator and `attach --gpu` have".into(),
        )
    })?;
    Unit::new(device, chip)
}

impl Session {
    /// Traces the instructions of `focus`'s SIMD, and of the SIMD in the same place in every other engine.
    pub fn start(
        gpu: &mut dyn Inspect,
        focus: Option<WaveId>,
        address: Option<u64>,
        bytes: u64,
    ) -> Result<Self> {
        if !(PAGE..=MAX_BUFFER).contains(&bytes) || !bytes.is_multiple_of(PAGE) {
            let most = MAX_BUFFER >> 20;
            return Err(Error::Input(format!(
                "the size must be a multiple of {PAGE} bytes, up to {most} MiB"
            )));
        }
        if address.is_some_and(|address| !address.is_multiple_of(PAGE)) {
            return Err(Error::Input(format!("the buffer's address must be a multiple of {PAGE}")));
        }
        let engines = unit(gpu)?.engines()?;
        if engines.iter().any(|engine| engine.on) {
            return Err(Error::Refused("a trace is running already: see `monitor trace status`".into()));
        }
        let address = match address {
            Some(address) => mapped(gpu, address & ADDRESS_MASK, bytes * engines.len() as u64)?,
            None => unit(gpu)?.allocate(bytes)?,
        };

        let detailed = focus.and_then(|wave| gpu.wave(wave)?.slot).unwrap_or_default();
        let mut session = Self {
            focus,
            detailed,
            waves: BTreeMap::new(),
            spi_config: 0,
            buffers: Vec::new(),
            confirmed: false,
        };
        session.note_waves(gpu, |wave| &mut wave.first)?;
        session.spi_config = unit(gpu)?.start(Setup { address, bytes, detailed })?;
        Ok(session)
    }

    pub fn is_running(&self) -> bool {
        self.buffers.is_empty()
    }

    pub fn stop(&mut self, gpu: &mut dyn Inspect) -> Result<()> {
        self.confirmed = unit(gpu)?.stop(self.spi_config)?;
        self.note_waves(gpu, |wave| &mut wave.last)?;
        self.buffers = Buffer::read_all(gpu)?;
        Ok(())
    }

    /// Turns the unit off if it is still on, and reads nothing.
    pub fn abandon(self, gpu: &mut dyn Inspect) -> Result<()> {
        if self.is_running() {
            unit(gpu)?.stop(self.spi_config)?;
        }
        Ok(())
    }

    fn note_waves(&mut self, gpu: &mut dyn Inspect, pc: fn(&mut Resident) -> &mut Option<u64>) -> Result<()> {
        for wave in gpu.all_waves()? {
            if let Some(slot) = wave.slot.filter(|&slot| same_simd(slot, self.detailed)) {
                let new = Resident { slot, lanes: wave.lanes, first: None, last: None };
                *pc(self.waves.entry(wave.id).or_insert(new)) = gpu.scalar(wave.id, Scalar::Pc)?;
            }
        }
        Ok(())
    }

    /// The waves that `path` knows.
    pub fn waves(&self) -> impl Iterator<Item = WaveId> {
        self.waves.keys().copied()
    }

    /// What a wave ran between start and stop, and why that may not be all. `None` if the trace cannot tell.
    pub fn path(&self, gpu: &mut dyn Inspect, id: WaveId) -> Result<Option<(Vec<Step>, Vec<String>)>> {
        let Some(wave) = self.waves.get(&id) else { return Ok(None) };
        let Some(buffer) = self.buffers.get(usize::from(wave.slot.se)) else { return Ok(None) };
        let recording = buffer.decode()?;
        let warnings = [buffer.warnings(), recording.warnings].concat();

        // A slot has one wave after another. Ours is its first if it was there at the start, and else its last.
        let mut occupants =
            recording.waves.iter().filter(|traced| traced.slot == Slot { has_wgps: true, ..wave.slot });
        let idle = TracedWave::default();
        let traced = match wave.first {
            Some(_) => occupants.next().filter(|traced| traced.start.is_none()).or(Some(&idle)),
            None if buffer.engine.is_full() => None,
            None => occupants.next_back().filter(|traced| traced.start.is_some() && traced.end.is_none()),
        };
        let Some(traced) = traced else {
            return Err(Error::Refused(format!(
                "the trace lacks the launch of wave {}: {}",
                id.0,
                warnings.join("; ")
            )));
        };

        let mut code = FxHashMap::default();
        let mut decode = |pc| gpu.instruction_at(wave.lanes, pc).ok()?.map(Rc::new);
        let fetch = |pc| code.entry(pc).or_insert_with(|| decode(pc)).clone();
        Ok(Some((rebuild(traced, wave.first, wave.last, fetch), warnings)))
    }
}

/// `address`, if every page of these bytes can be read. The unit would fault on one that is not mapped.
fn mapped(gpu: &mut dyn Inspect, address: u64, bytes: u64) -> Result<u64> {
    for page in (address..address + bytes).step_by(PAGE as usize) {
        gpu.read_array::<4>(Address::global(page)).map_err(|error| {
            Error::Input(format!("{error}: the buffer needs {bytes} bytes, --size for each shader engine"))
        })?;
    }
    Ok(address)
}
