//! The logs of a RADV hang report, as Mesa's `radv_debug.c` writes them. `umr` and `phrases` read the others.

use super::cursor::{self, Cursor, numbered, tidy};
use super::reader::Reader;
use super::sq::{self, Cell, Draft};
use crate::amdgpu::isa;
use crate::amdgpu::trap;
use crate::backend::dump::builder::Builder;
use crate::backend::dump::wave::{Source, Wave};
use crate::model::{HwReg, Reason, Scalar, Slot, SourcePlace, Stop, canonical};

#[derive(Default)]
pub struct Radv {
    /// The wave of `trap_handler.log`, which ends with its PC.
    trapped: Option<Draft>,
    /// The last annotated instruction.
    last: Option<Annotation>,
    /// The source line of the next instruction.
    line: Option<String>,
    saw_device_info: bool,
    /// Instructions of a `DISASM:` section, which has no addresses.
    unplaced: usize,
}

struct Annotation {
    pc: u64,
    size: u64,
    shader: u64,
    /// How many waves are noted below it.
    waves: usize,
    /// How far the true address of the next instruction is past the printed one. Older versions count
    /// every instruction as 4 or 8 bytes.
    drift: u64,
}

impl Reader for Radv {
    fn record(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        match first {
            b";" => self.instruction(rest, builder),
            [b'S', b'E', b'0'..=b'9', ..] => self.sighting(first, rest, builder),
            b"/" => self.source_line(rest),
            b"timestamp" => buffer_event(rest, builder),
            b"Device" => self.device(rest, builder),
            b"name" if self.saw_device_info => {
                rest.expect("=")?;
                builder.hints.name_by_text(&tidy(rest.word()))
            }
            b"UMR" => rest.expect("GFX waves:"),
            b"Hardware" => rest.expect("registers:").map(|()| {
                self.close(builder);
                self.trapped = Some(Draft::new(Source::TrapHandler));
            }),
            _ if self.trapped.is_some() => self.trap_record(first, rest, builder),
            _ => None,
        }
    }

    fn end(mut self: Box<Self>, builder: &mut Builder) {
        if self.trapped.is_some() {
            builder.cut_short();
        }
        self.close(builder);
        if self.unplaced > 0 && self.last.is_none() {
            builder.fact(format!("RADV lists {} instructions, without their addresses", self.unplaced));
        }
    }
}

impl Radv {
    fn close(&mut self, builder: &mut Builder) {
        let wave = self.trapped.take().map(|draft| draft.finish(builder));
        wave.into_iter().filter(|wave| wave.scalars().len() > 0).for_each(|wave| builder.add_wave(wave));
    }

    /// `// 0x104 probe.comp:22:0`, which Mesa 26 prints above each instruction that has a line.
    fn source_line(&mut self, rest: &mut Cursor) -> Option<()> {
        rest.touches(b'/').then_some(())?;
        rest.expect("/ 0x").and_then(|()| rest.hex()).filter(|_| rest.touches(b' '))?;
        let place = tidy(rest.token());
        let (line, column) = place.rsplit_once(':')?;
        let (file, number) = line.rsplit_once(':')?;
        let number = column.parse::<u32>().and(number.parse::<u32>()).ok()?;
        self.line = (number > 0).then(|| format!("{}:{number}", file.rsplit('/').next().unwrap_or(file)));
        Some(())
    }

    /// `s_load_dwordx8 s[48:55], s[18:19], s1 ; f40c0c09 02000000 [PC=0x…, off=4, size=8]`
    fn instruction(&mut self, rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        let comment = rest.clone();
        let words = rest.dwords(isa::MAX_BYTES / 4);
        builder.hints.sample(|| comment.mnemonic_before(), Some(*words.first()?));
        let line = self.line.take();
        if !rest.accept("[PC=") {
            return comment.mnemonic_before().map(|_| self.unplaced += 1);
        }
        let pc = canonical(rest.hex()?);
        let offset: u64 = rest.expect(", off=").and_then(|()| rest.decimal())?;
        let size: u64 = rest.expect(", size=").and_then(|()| rest.decimal())?;
        let shader = pc.wrapping_sub(offset);
        let before = self.last.as_ref().filter(|last| last.shader == shader && last.pc < pc);
        if let Some(last) = before.filter(|last| pc - last.pc != last.size) {
            // A line is lost, and the waves may have been below that one.
            let sightings = &mut builder.moments.current.sightings;
            sightings.truncate(sightings.len().saturating_sub(last.waves));
            builder.torn_rows += 1;
        }
        let (drift, bytes) = (before.map_or(0, |last| last.drift), words.bytes());
        builder.moments.current.memory.space(None).code.write(pc.wrapping_add(drift), &bytes);
        let place =
            line.map(|line| (pc.wrapping_add(drift), SourcePlace { function: None, line: Some(line) }));
        builder.moments.current.sources.extend(place);
        let drift = drift.wrapping_add((bytes.len() as u64).saturating_sub(size));
        self.last = Some(Annotation { pc, size, shader, waves: 0, drift });
        Some(())
    }

    /// `^ SE0 SH0 CU1 SIMD0 WAVE2  EXEC=…  INST32=…` below an instruction, or elsewhere with `INST=… …  PC=…`.
    fn sighting(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        let se = numbered(first, "SE")?;
        let mut number = |name| numbered(rest.word(), name);
        let (array, unit, simd, wave) = (number("SH")?, number("CU")?, number("SIMD")?, number("WAVE")?);
        let slot = Slot { se, array, unit, simd, wave, has_wgps: false };
        let exec = rest.expect("EXEC=").and_then(|()| rest.hex())?;
        let is_apart = rest.accept("INST=");
        if !is_apart && !rest.accept("INST32=") {
            rest.expect("INST64=")?;
        }
        let word = *rest.dwords(2).first()?;
        let pc =
            if is_apart { rest.expect("PC=").and_then(|()| rest.hex())? } else { self.last.as_ref()?.pc };
        let mut wave = Wave::new(Source::Sq);
        wave.info.slot = Some(slot);
        wave.set_scalar(Scalar::Pc, canonical(pc));
        wave.set_scalar(Scalar::Exec, exec);
        // Mesa prints zeros on the chips that lack the register.
        if word != 0 {
            wave.set_scalar(Scalar::Hw(HwReg::InstDw0), word.into());
        }
        self.last.iter_mut().for_each(|last| last.waves += 1);
        builder.count(1, 0);
        builder.moments.current.sightings.push(wave);
        Some(())
    }

    /// `Device name: AMD Radeon RX 6800 (RADV NAVI21) (DRM …)`, and `Device info:` over `name = NAVI21`.
    fn device(&mut self, rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        if rest.accept("info:") {
            self.saw_device_info = true;
            return Some(());
        }
        rest.expect("name:")?;
        let name = tidy(rest.until(&["DRM"], 160)?);
        let mut words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.find_map(|word| builder.hints.name_by_text(word));
        builder.fact(format!("device: {}", name.trim_end_matches([' ', '(', ',', '/'])));
        Some(())
    }

    fn trap_record(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        let draft = self.trapped.as_mut()?;
        match first {
            b"m0" | b"exec_lo" | b"exec_hi" => {
                draft.set(Cell::named(first), rest.expect(":").and_then(|()| rest.dword())?)
            }
            b"s" => {
                let first = row_start(rest)?;
                for (number, &value) in (first..).zip(sq::braced(4, rest, builder)?.iter()) {
                    draft.set(Cell::operand(number), value);
                }
            }
            b"lds" => {
                let address = u64::from(row_start(rest)?) * 4;
                draft.wave.lds_mut().write(address, &sq::braced(8, rest, builder)?.bytes());
            }
            b"[" => {
                let number = sq::vgpr_number(rest)?;
                sq::vgpr_row(rest, builder).inspect(|(values, _)| draft.set_vgpr(number, values));
            }
            b"PC" => {
                let pc = rest.expect("=").and_then(|()| rest.hex())?;
                draft.wave.info.stop = match rest.expect(", trapID=").and_then(|()| rest.decimal())? {
                    0 => None,
                    trap::ASSERT => Some(Reason::Assert.into()),
                    id => Some(Stop { detail: format!("trap id {id}"), ..Reason::DebugTrap.into() }),
                };
                draft.wave.set_scalar(Scalar::Pc, canonical(pc));
                self.close(builder);
            }
            _ if first.starts_with(b"SQ_") => draft.set(Cell::named(first), register_value(rest)?),
            _ => return None,
        }
        Some(())
    }
}

/// The 8 of `[8-11]`.
fn row_start(rest: &mut Cursor) -> Option<u32> {
    rest.expect("[")?;
    let first: u16 = rest.decimal().filter(|_| rest.accept("-"))?;
    rest.decimal::<u16>().and(rest.expect("]")).map(|()| first.into())
}

/// `<- 5`, `<- 960 (0x000003c0)`, `<- 2.0f (0x40000000)` or `<- 0x08012100`, as `ac_dump_reg` chooses.
fn register_value(rest: &mut Cursor) -> Option<u32> {
    rest.expect("<-")?;
    if rest.clone().accept("0x") {
        return rest.dword();
    }
    let token = rest.token();
    if rest.accept("(") {
        return rest.dword();
    }
    cursor::decimal(token).filter(|_| token.len() == 1 && !rest.is_cut())
}

/// `timestamp=…, VA=0000800100000000-0000800100200000, destroyed=1`, from `bo_history.log`.
fn buffer_event(rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
    rest.expect("=").and_then(|()| rest.decimal::<u64>())?;
    let start = rest.expect(", VA=").and_then(|()| rest.hex())?;
    let end = rest.expect("-").and_then(|()| rest.hex())?;
    let destroyed: u8 = rest.expect(", destroyed=").and_then(|()| rest.decimal())?;
    builder.buffer_history.push((canonical(start)..canonical(end), destroyed != 0));
    Some(())
}
