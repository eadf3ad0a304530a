//! Programs the trace unit of each shader engine, in the order of Mesa's `ac_sqtt_emit_start` and `_stop`.

use std::time::Duration;

use crate::amdgpu::chip::Chip;
use crate::amdgpu::regdb::Register;
use crate::amdgpu::sqtt::{Format, LINE, PAGE};
use crate::model::{Error, Result, Slot};
use crate::target::{Bank, ChipRegisters};

/// How long the unit gets to flush.
const POLLS: u32 = 200;
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Fields that a generation lacks are left out.
const CONTROL: [(&str, u32); 9] = [
    ("HIWATER", 5),
    ("REG_STALL_EN", 1),
    ("REG_AT_HWM", 2),
    ("SPI_STALL_EN", 1),
    ("SQ_STALL_EN", 1),
    ("UTIL_TIMER", 1),
    ("RT_FREQ", 2),
    ("LOWATER_OFFSET", 4),
    ("DRAW_EVENT_EN", 1),
];
/// Writes to SQ, shader, user-config, compute, context and config registers; no performance counters.
const TOKENS: [(&str, u32); 3] =
    [("REG_INCLUDE", 0x3f), ("TOKEN_EXCLUDE", 1 << 11), ("BOP_EVENTS_TOKEN_INCLUDE", 1)];

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The engines' buffers follow one another from here.
    pub address: u64,
    /// For each engine.
    pub bytes: u64,
    /// Where in each engine the SIMD lies whose instructions are traced.
    pub detailed: Slot,
}

/// What one engine's registers say.
#[derive(Clone, Debug)]
pub struct Engine {
    pub on: bool,
    pub busy: bool,
    /// It could not write its buffer.
    pub failed: bool,
    pub vmid: Option<u32>,
    pub address: u64,
    pub bytes: u64,
    pub written: u64,
    pub dropped: u32,
    /// The SIMD whose instructions it traces.
    pub detailed: Slot,
}

impl Engine {
    pub fn is_full(&self) -> bool {
        self.bytes > 0 && self.written + LINE >= self.bytes
    }
}

pub struct Unit<'a> {
    device: &'a mut dyn ChipRegisters,
    chip: &'static Chip,
    format: &'static Format,
}

impl<'a> Unit<'a> {
    pub fn new(device: &'a mut dyn ChipRegisters, chip: &'static Chip) -> Result<Self> {
        let chip = device.trace_unit().unwrap_or(chip);
        Ok(Self { device, chip, format: Format::of(chip)? })
    }

    pub fn engines(&mut self) -> Result<Vec<Engine>> {
        (0..self.device.shader_engines()).map(|se| self.engine(se)).collect()
    }

    /// A buffer of `bytes` for each engine.
    pub fn allocate(&mut self, bytes: u64) -> Result<u64> {
        self.device.allocate(bytes * u64::from(self.device.shader_engines()))
    }

    /// Returns the SPI_CONFIG_CNTL for `stop` to put back.
    pub fn start(&mut self, setup: Setup) -> Result<u32> {
        let spi = self.register("SPI_CONFIG_CNTL")?;
        let found = self.device.read_register(Bank::default(), spi)?;
        let events = spi.compose(&[("ENABLE_SQG_TOP_EVENTS", 1), ("ENABLE_SQG_BOP_EVENTS", 1)]);
        let started = self.device.write_register(Bank::default(), spi, found | events).and_then(|()| {
            (0..self.device.shader_engines()).try_for_each(|se| self.start_engine(se, setup))?;
            self.enable_compute(true)?;
            self.event("THREAD_TRACE_START")
        });
        if started.is_err() {
            // The first error is the one to report.
            let _ = self.stop(found);
        }
        started.map(|()| found)
    }

    fn start_engine(&mut self, se: u8, Setup { address, bytes, detailed }: Setup) -> Result<()> {
        let bank = bank(se);
        let page = (address + u64::from(se) * bytes) / PAGE;
        let size = [("SIZE", (bytes / PAGE) as u32), ("BASE_HI", (page >> 32) as u32)];
        self.write(bank, "SQ_THREAD_TRACE_BUF0_SIZE", &size)?;
        self.write(bank, "SQ_THREAD_TRACE_BUF0_BASE", &[("BASE_LO", page as u32)])?;
        let mask = [
            ("WTYPE_INCLUDE", self.format.stages),
            ("SA_SEL", detailed.array.into()),
            ("WGP_SEL", detailed.unit.into()),
            ("SIMD_SEL", detailed.simd.into()),
        ];
        self.write(bank, "SQ_THREAD_TRACE_MASK", &mask)?;
        self.write(bank, "SQ_THREAD_TRACE_TOKEN_MASK", &TOKENS)?;
        self.set_mode(se, true)
    }

    /// Turns every engine off. Returns false if one did not confirm that it had written all its tokens.
    pub fn stop(&mut self, spi_config: u32) -> Result<bool> {
        self.enable_compute(false)?;
        self.event("THREAD_TRACE_STOP")?;
        self.event("THREAD_TRACE_FINISH")?;
        let mut confirmed = true;
        for se in 0..self.device.shader_engines() {
            confirmed &= self.wait(se, "FINISH_DONE", true)?;
            self.set_mode(se, false)?;
            confirmed &= self.wait(se, "BUSY", false)?;
        }
        self.device.write_register(Bank::default(), self.register("SPI_CONFIG_CNTL")?, spi_config)?;
        Ok(confirmed)
    }

    fn engine(&mut self, se: u8) -> Result<Engine> {
        let [control, status, size, base, mask, wptr, dropped] =
            ["CTRL", "STATUS", "BUF0_SIZE", "BUF0_BASE", "MASK", "WPTR", "DROPPED_CNTR"]
                .map(|name| self.read(se, name));
        let (status, size, mask, wptr) = (status?, size?, mask?, wptr?);
        let address = (u64::from(size.get("BASE_HI")) << 32 | u64::from(base?.value)) * PAGE;
        let bytes = u64::from(size.get("SIZE")) * PAGE;
        let origin = if self.format.wptr_counts_from_address { (address / LINE) as u32 } else { 0 };
        let lines = Reading { value: wptr.value.wrapping_sub(origin), ..wptr }.get("OFFSET");
        let [array, unit, simd] = ["SA_SEL", "WGP_SEL", "SIMD_SEL"].map(|name| mask.get(name) as u8);
        Ok(Engine {
            on: control?.get("MODE") != 0,
            busy: status.get("BUSY") != 0,
            failed: status.get("UTC_ERR") | status.get("WRITE_ERROR") != 0,
            vmid: status.register.get(status.value, "OWNER_VMID"),
            address,
            bytes,
            written: bytes.min(u64::from(lines) * LINE),
            dropped: dropped?.value,
            detailed: Slot { se, array, unit, simd, wave: 0, has_wgps: true },
        })
    }

    fn set_mode(&mut self, se: u8, on: bool) -> Result<()> {
        self.write(bank(se), "SQ_THREAD_TRACE_CTRL", &[&CONTROL[..], &[("MODE", on.into())]].concat())
    }

    fn enable_compute(&mut self, on: bool) -> Result<()> {
        self.write(Bank::default(), "COMPUTE_THREAD_TRACE_ENABLE", &[("THREAD_TRACE_ENABLE", on.into())])
    }

    /// Drivers send these events in a command stream; we have only the register behind that packet.
    fn event(&mut self, name: &str) -> Result<()> {
        let event =
            self.register("VGT_EVENT_INITIATOR")?.field("EVENT_TYPE").and_then(|kind| kind.value_of(name));
        let event = event.ok_or_else(|| Error::Refused(format!("{} has no event {name}", self.chip.name)))?;
        self.write(Bank::default(), "VGT_EVENT_INITIATOR", &[("EVENT_TYPE", event)])
    }

    fn wait(&mut self, se: u8, field: &str, set: bool) -> Result<bool> {
        for _ in 0..POLLS {
            if (self.read(se, "STATUS")?.get(field) != 0) == set {
                return Ok(true);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(false)
    }

    fn register(&self, name: &str) -> Result<&'static Register> {
        self.chip.registers().find(name)
    }

    /// `name` follows `SQ_THREAD_TRACE_`.
    fn read(&mut self, se: u8, name: &str) -> Result<Reading> {
        let register = self.register(&format!("SQ_THREAD_TRACE_{name}"))?;
        Ok(Reading { register, value: self.device.read_register(bank(se), register)? })
    }

    fn write(&mut self, bank: Bank, name: &str, fields: &[(&str, u32)]) -> Result<()> {
        let register = self.register(name)?;
        self.device.write_register(bank, register, register.compose(fields))
    }
}

fn bank(se: u8) -> Bank {
    Bank { se: Some(se), array: Some(0), instance: None }
}

#[derive(Clone, Copy)]
struct Reading {
    register: &'static Register,
    value: u32,
}

impl Reading {
    /// 0 if this generation lacks the field.
    fn get(self, field: &str) -> u32 {
        self.register.get(self.value, field).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two engines that log writes and never finish.
    #[derive(Default)]
    struct Log(Vec<(Option<u8>, String, u32)>);

    impl ChipRegisters for Log {
        fn shader_engines(&self) -> u8 {
            2
        }

        fn read_register(&mut self, _: Bank, _: &Register) -> Result<u32> {
            Ok(0)
        }

        fn write_register(&mut self, bank: Bank, register: &Register, value: u32) -> Result<()> {
            self.0.push((bank.se, register.name.replace("SQ_THREAD_TRACE_", ""), value));
            Ok(())
        }

        fn allocate(&mut self, _: u64) -> Result<u64> {
            unreachable!("the address is given")
        }
    }

    impl Log {
        fn of_engine(&self, se: u8) -> Vec<(&str, u32)> {
            self.0
                .iter()
                .filter(|write| write.0 == Some(se))
                .map(|write| (write.1.as_str(), write.2))
                .collect()
        }
    }

    #[test]
    fn an_engine_gets_the_values_of_mesa_in_its_order() {
        let mut log = Log::default();
        let detailed = Slot { array: 1, unit: 2, simd: 3, ..Slot::default() };
        let setup = Setup { address: 0x8001_2340_0000, bytes: 1 << 20, detailed };
        Unit::new(&mut log, Chip::named("gfx1010").unwrap()).unwrap().start(setup).unwrap();
        let expected = [
            ("BUF0_SIZE", 0x1_0008),
            ("BUF0_BASE", 0x12_3500),
            ("MASK", 0x1_fe23),
            ("TOKEN_MASK", 0x3f_0800),
            ("CTRL", 0x8002_2f41),
        ];
        assert_eq!(log.of_engine(1), expected);
    }

    #[test]
    fn an_engine_that_never_finishes_is_still_turned_off() {
        let mut log = Log::default();
        assert_eq!(Unit::new(&mut log, Chip::named("gfx1010").unwrap()).unwrap().stop(7), Ok(false));
        assert_eq!(log.of_engine(1), [("CTRL", 0x8002_2f40)]);
        assert_eq!(log.0.last(), Some(&(None, "SPI_CONFIG_CNTL".into(), 7)));
    }
}
