//! The GPU and the registers in a devcoredump (`amdgpu_dev_coredump.c`). Its fault and its ring are phrases.

use super::cursor::{Cursor, tidy};
use super::reader::Reader;
use crate::backend::dump::builder::Builder;
use crate::model::DumpedRegister;

/// A GPU has some thousand in all its queues.
const MAX_REGISTERS: usize = 1 << 16;

#[derive(Default)]
pub struct Devcoredump {
    /// The queue that the next registers belong to.
    queue: Option<String>,
    /// Of several devcoredumps, the registers of the last are kept.
    has_registers: bool,
}

impl Reader for Devcoredump {
    fn record(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        match first {
            b"AMDGPU" => rest.expect("Device Coredump").map(|()| *self = Self::default()),
            // `HWIP: GC[1][0]: v10.3.0.0.0`
            b"HWIP" => {
                rest.expect(": GC[").and_then(|()| rest.until(&["v"], 16)).and(rest.expect("v"))?;
                name_gpu(rest, builder)
            }
            // `IP: gfx_v10_0` stands for all of gfx10.
            b"IP" => {
                rest.expect(": gfx_v")?;
                builder.hints.name_by_text(&format!("gfx{}", rest.decimal::<u8>()?))
            }
            // `mec 0, pipe 1, queue 2`, which on MI300 has `xcc:0 mec:0, pipe:1, queue:2`.
            b"mec" | b"me" => {
                let mut number = |name| {
                    rest.expect(name)?;
                    rest.accept(":");
                    rest.decimal::<u8>()
                };
                let (engine, pipe, queue) = (number("")?, number(", pipe")?, number(", queue")?);
                self.queue = Some(format!("{} {engine}, pipe {pipe}, queue {queue}", tidy(first)));
                Some(())
            }
            [b'm', b'm', name @ ..] | [b'r', b'e', b'g', name @ ..] => self.register(name, rest, builder),
            _ => None,
        }
    }
}

impl Devcoredump {
    /// `mmGRBM_STATUS    0xa0403028`
    fn register(&mut self, name: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        (name.starts_with(b"GRBM_") || name.starts_with(b"CP_")).then_some(())?;
        rest.clone().expect("0x")?;
        let value = rest.dword()?;
        let registers = &mut builder.evidence.registers;
        if !std::mem::replace(&mut self.has_registers, true) {
            registers.clear();
        }
        if registers.len() < MAX_REGISTERS {
            registers.push(DumpedRegister { queue: self.queue.clone(), name: tidy(name), value });
        }
        Some(())
    }
}

/// Reads a version of the graphics core. Its last number tells the chips of gfx9 apart, which differ the most.
fn name_gpu(rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
    let major: u8 = rest.decimal()?;
    let mut next = || rest.expect(".").and_then(|()| rest.decimal::<u8>());
    let (minor, revision) = (next()?, next()?);
    let names =
        [format!("GC{major}.{minor}.{revision}"), format!("gfx{major}.{minor}"), format!("gfx{major}")];
    names.iter().find_map(|name| builder.hints.name_by_text(name))
}
