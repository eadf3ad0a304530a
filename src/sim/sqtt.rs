//! The thread trace unit: its registers, and the tokens that it writes. One instruction takes one cycle.
//!
//! The unit is no part of the run's history. When time goes back, it takes back the tokens of what was undone.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::memory::Memory;
use super::wave::Wave;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa;
use crate::amdgpu::regdb::Register;
use crate::amdgpu::sqtt::{Class, Format, Kind, LINE, PAGE, Part, Writer, same_simd};
use crate::model::{Error, Result, Slot};
use crate::target::{Bank, Tick};

/// Stands in on the chips whose own unit is not modelled.
const STAND_IN: &str = "gfx1030";
/// Where `allocate` puts the buffers: beyond every mapping of `Memory`, so that no wave and no checkpoint sees them.
pub const OWN_BUFFERS: Range<u64> = 0x7000_0000_0000..0x7100_0000_0000;

pub struct Unit {
    /// The chip whose registers and tokens it has.
    pub chip: &'static Chip,
    format: &'static Format,
    pub engines: Vec<Engine>,
    /// COMPUTE_THREAD_TRACE_ENABLE.
    enabled: bool,
    /// The moments that the tokens cover.
    traced: Range<Tick>,
}

pub struct Engine {
    /// The last value written to each register.
    registers: FxHashMap<String, u32>,
    on: bool,
    finished: bool,
    address: u64,
    detailed: Slot,
    tokens: Writer,
    /// Where a reader of the tokens believes each wave of the detailed SIMD to be.
    pcs: FxHashMap<u8, u64>,
}

impl Unit {
    pub fn new(gpu: &'static Chip, shader_engines: u8) -> Self {
        let with_format = |chip| Ok::<_, Error>((chip, Format::of(chip)?));
        let (chip, format) = with_format(gpu)
            .or_else(|_| with_format(Chip::named(STAND_IN)?))
            .expect("the stand-in has a format");
        let engine = |_| Engine {
            registers: FxHashMap::default(),
            on: false,
            finished: false,
            address: 0,
            detailed: Slot::default(),
            tokens: Writer::new(format, 0),
            pcs: FxHashMap::default(),
        };
        Self {
            chip,
            format,
            engines: (0..shader_engines).map(engine).collect(),
            enabled: false,
            traced: 0..0,
        }
    }

    /// While this is true, the machine reports every launch and every instruction.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.enabled
    }

    /// Reads the unit's own buffers. `None` for other addresses.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Option<usize> {
        let mut own = self.engines.iter().filter(|engine| OWN_BUFFERS.contains(&engine.address));
        let tokens = own.find_map(|engine| {
            let offset = address.checked_sub(engine.address)?;
            engine.tokens.lines().get(offset as usize..).filter(|rest| !rest.is_empty())
        })?;
        let length = tokens.len().min(buffer.len());
        buffer[..length].copy_from_slice(&tokens[..length]);
        Some(length)
    }

    pub fn read_register(&mut self, now: Tick, bank: Bank, register: &Register) -> Result<u32> {
        self.check(register)?;
        self.catch_up(now);
        let engine = self.engines.get(usize::from(bank.se.unwrap_or(0)));
        let engine = engine.ok_or_else(|| Error::Input("there is no such shader engine".into()))?;
        let dropped = engine.tokens.dropped_bytes();
        Ok(match register.name.as_str() {
            "SQ_THREAD_TRACE_STATUS" => {
                register.compose(&[("BUSY", engine.on.into()), ("FINISH_DONE", engine.finished.into())])
            }
            "SQ_THREAD_TRACE_WPTR" => {
                let origin = if self.format.wptr_counts_from_address { engine.address } else { 0 };
                register.compose(&[(
                    "OFFSET",
                    (origin + engine.tokens.lines().len() as u64).div_ceil(LINE) as u32,
                )])
            }
            "SQ_THREAD_TRACE_DROPPED_CNTR" => dropped.try_into().unwrap_or(u32::MAX),
            name => engine.registers.get(name).copied().unwrap_or(0),
        })
    }

    /// Returns what the unit flushes to buffers that are not its own, by address.
    pub fn write_register(
        &mut self,
        now: Tick,
        bank: Bank,
        register: &Register,
        value: u32,
    ) -> Result<Vec<(u64, Vec<u8>)>> {
        self.check(register)?;
        self.catch_up(now);
        let event = register.field("EVENT_TYPE").and_then(|field| field.name_of(field.get(value)));
        let finish = event == Some("THREAD_TRACE_FINISH");
        if register.name == "COMPUTE_THREAD_TRACE_ENABLE" {
            self.enabled = value != 0;
            self.traced = now..now;
        }
        let mut flushed = Vec::new();
        for (se, engine) in
            (0..).zip(&mut self.engines).filter(|(se, _)| bank.se.is_none_or(|bank| bank == *se))
        {
            engine.registers.insert(register.name.clone(), value);
            if register.name == "SQ_THREAD_TRACE_CTRL" {
                let on = register.get(value, "MODE") != Some(0);
                if on && !engine.on {
                    engine.begin(self.chip, self.format, se);
                }
                engine.on = on;
            } else if finish && engine.on {
                engine.finished = true;
                if !OWN_BUFFERS.contains(&engine.address) {
                    flushed.push((engine.address, engine.tokens.lines().to_vec()));
                }
            }
        }
        Ok(flushed)
    }

    fn check(&self, register: &Register) -> Result<()> {
        let name = &register.name;
        let ours =
            name.contains("THREAD_TRACE") || ["SPI_CONFIG_CNTL", "VGT_EVENT_INITIATOR"].contains(&&**name);
        if ours && self.chip.registers().register(name).is_some_and(|own| own.fields == register.fields) {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "the simulator has no {name}: it has a wave's registers and the thread trace unit of {}",
            self.chip.name
        )))
    }

    pub fn launched(&mut self, now: Tick, slot: Slot) {
        if let Some((engine, time)) = self.at(now, slot) {
            engine.tokens.push(time, Kind::WaveStart, &place(slot));
            if same_simd(slot, engine.detailed) {
                engine.pcs.remove(&slot.wave);
            }
        }
    }

    /// The wave in `slot` has run the instruction at `pc`, which was the one of moment `tick`.
    pub fn retired(&mut self, tick: Tick, slot: Option<Slot>, pc: u64, wave: &Wave, memory: &Memory) {
        let format = self.format;
        self.catch_up(tick);
        if let Some(slot) = slot
            && let Some((engine, time)) = self.at(tick, slot)
            && same_simd(slot, engine.detailed)
        {
            let mut bytes = [0; isa::MAX_BYTES];
            let length = memory.read(pc, &mut bytes);
            if let Some(inst) = isa::decode(wave.chip(), wave.lanes(), &bytes[..length]) {
                engine.instruction(format, time + 1, slot.wave, pc, wave.pc, &inst);
            }
        }
        self.traced.end = self.traced.end.max(tick + 1);
    }

    pub fn ended(&mut self, now: Tick, slot: Slot) {
        if let Some((engine, time)) = self.at(now, slot) {
            engine.tokens.push(time, Kind::WaveEnd, &place(slot));
        }
    }

    /// The engine that traces `slot` at the moment `now`, and that moment in the trace's own time.
    fn at(&mut self, now: Tick, slot: Slot) -> Option<(&mut Engine, u64)> {
        self.catch_up(now);
        let engine = self.engines.get_mut(usize::from(slot.se)).filter(|engine| self.enabled && engine.on)?;
        Some((engine, now.checked_sub(self.traced.start)?))
    }

    /// Follows a move through the run's history. A leap forward is a gap in the trace.
    fn catch_up(&mut self, now: Tick) {
        let now = now.max(self.traced.start);
        if !self.enabled || now == self.traced.end {
            return;
        }
        for engine in self.engines.iter_mut().filter(|engine| engine.on) {
            if now < self.traced.end {
                engine.tokens.take_back(now - self.traced.start);
            } else {
                engine.tokens.push(now - self.traced.start, self.format.loss(), &[(Part::Lost, 1)]);
            }
            engine.pcs.clear();
        }
        self.traced.end = now;
    }
}

impl Engine {
    fn begin(&mut self, chip: &Chip, format: &'static Format, se: u8) {
        let field = |register: &str, field| {
            let name = format!("SQ_THREAD_TRACE_{register}");
            let value = || chip.registers().register(&name)?.get(*self.registers.get(&name)?, field);
            u64::from(value().unwrap_or(0))
        };
        let [array, unit, simd] = ["SA_SEL", "WGP_SEL", "SIMD_SEL"].map(|name| field("MASK", name) as u8);
        self.detailed = Slot { se, array, unit, simd, ..Slot::default() };
        self.address = (field("BUF0_SIZE", "BASE_HI") << 32 | field("BUF0_BASE", "BASE_LO")) * PAGE;
        self.tokens = Writer::new(format, (field("BUF0_SIZE", "SIZE") * PAGE).saturating_sub(LINE) as usize);
        self.tokens.push(
            0,
            Kind::Header,
            &[&place(self.detailed)[..], &[(Part::Version, format.versions[1])]].concat(),
        );
        self.finished = false;
        self.pcs.clear();
    }

    fn instruction(&mut self, format: &Format, time: u64, slot: u8, pc: u64, next_pc: u64, inst: &isa::Inst) {
        let wave = (Part::Wave, slot.into());
        // Hardware writes NEW_PC only after a jump. Here it also marks a wave's first instruction, and one to
        // which the debugger has moved the wave.
        if self.pcs.insert(slot, next_pc) != Some(pc) {
            self.tokens.push(time, Kind::NewPc, &[wave, (Part::Data, pc >> 2)]);
        }
        let Some(class) = Class::of(inst, next_pc != pc + inst.size as u64) else { return };
        match format.op(class) {
            _ if class == Class::Valu => self.tokens.push(time, Kind::ValuInst, &[wave]),
            Some(op) => self.tokens.push(time, Kind::Inst, &[wave, (Part::Op, op)]),
            None => self.tokens.push(time, Kind::ImmOne, &[wave]),
        }
        match class {
            Class::Jump => self.tokens.push(time, Kind::NewPc, &[wave, (Part::Data, next_pc >> 2)]),
            // The handler has yet to say where the wave goes on.
            Class::Trap => _ = self.pcs.remove(&slot),
            _ => {}
        }
    }
}

fn place(slot: Slot) -> [(Part, u64); 4] {
    [(Part::Array, slot.array), (Part::Wgp, slot.unit), (Part::Simd, slot.simd), (Part::Wave, slot.wave)]
        .map(|(part, value)| (part, value.into()))
}
