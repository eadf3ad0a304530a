//! What the readers make of each format, register by register. `tests/it/dumps` drives the command.

mod damage;
mod formats;
mod logs;
mod samples;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Dump;
use crate::model::{Address, LogEvent, Reason, Scalar, Space, Vector, WaveId, WaveInfo, lanes_in};
use crate::target::Inspect;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/dumps").join(name)
}

fn sample(name: &str) -> PathBuf {
    let folder = std::env::var_os("WAVESTUB_SAMPLES").expect("WAVESTUB_SAMPLES names the samples' folder");
    Path::new(&folder).join("dumps").join(name)
}

fn open(paths: impl IntoIterator<Item = PathBuf>) -> Dump {
    Dump::open(&Vec::from_iter(paths), None, None).unwrap()
}

fn text(path: PathBuf) -> String {
    std::fs::read_to_string(path).unwrap()
}

fn parse(text: &str) -> Dump {
    Dump::parse(text.as_bytes()).unwrap()
}

/// One dword, register or lane of a dump.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Scalar(Scalar),
    Lane(Vector, u8),
    Lds(u64),
    Stop,
}

impl Dump {
    fn info(&self, index: usize) -> &WaveInfo {
        &self.waves[index].info
    }

    fn get(&self, index: usize, register: Scalar) -> Option<u64> {
        self.waves[index].scalar(register)
    }

    fn lane(&self, index: usize, register: Vector, lane: u8) -> Option<u32> {
        self.waves[index].vector(register)?.get(lane)
    }

    fn reason(&self, index: usize) -> Option<Reason> {
        Some(self.info(index).stop.as_ref()?.reason)
    }

    fn word(&mut self, space: Space, offset: u64) -> Option<u32> {
        (self as &mut dyn Inspect).read_array(Address { space, offset }).ok().map(u32::from_le_bytes)
    }

    fn warns(&self, phrase: &str) -> bool {
        self.evidence.warnings.iter().any(|warning| warning.contains(phrase))
    }

    fn says(&self, phrase: &str) -> bool {
        let events = self
            .events()
            .map(|event| format!("{} {:?}", event.text, event.process.as_ref().map(ToString::to_string)));
        events.chain(self.evidence.facts.clone()).any(|text| text.contains(phrase))
    }

    fn events(&self) -> impl Iterator<Item = &LogEvent> {
        self.evidence.incidents.iter().flat_map(|incident| &incident.events)
    }

    /// Every value that a wave has.
    fn values(&mut self, id: WaveId) -> BTreeMap<Place, u64> {
        let wave = self.find(id).unwrap().clone();
        let mut values: BTreeMap<_, _> =
            wave.scalars().map(|(register, value)| (Place::Scalar(register), value)).collect();
        let vgprs = (0..wave.info.vgprs).map(|number| Vector::Vgpr(number as u8));
        for register in vgprs.chain((0..wave.info.agprs).map(|number| Vector::Agpr(number as u8))) {
            let lanes = self.vector(id, register).unwrap();
            let value = |lane| (Place::Lane(register, lane), lanes.get(lane).unwrap().into());
            values.extend(lanes_in(lanes.known).map(value));
        }
        for offset in (0..wave.info.lds_bytes.into()).step_by(4) {
            values.extend(self.word(Space::Lds(id), offset).map(|word| (Place::Lds(offset), word.into())));
        }
        values.extend(wave.info.stop.map(|stop| (Place::Stop, stop.reason as u64)));
        values
    }

    fn code(&mut self) -> BTreeMap<u64, Option<u32>> {
        let addresses = self.regions().into_iter().flat_map(|region| region.range.step_by(4));
        addresses.map(|address| (address, self.word(Space::Global, address))).collect()
    }

    /// All that a user could see, but for the times, which pasting may add.
    fn everything(&mut self) -> impl PartialEq + std::fmt::Debug + use<> {
        let waves = (self as &mut dyn Inspect).all_waves().unwrap();
        let values: Vec<_> = waves.iter().map(|wave| self.values(wave.id)).collect();
        let mut evidence = self.evidence.clone();
        evidence.incidents.iter_mut().flat_map(|it| &mut it.events).for_each(|event| event.time = None);
        (&self.chip.name, evidence, self.dispatches(), self.regions(), self.code(), waves, values)
    }
}
