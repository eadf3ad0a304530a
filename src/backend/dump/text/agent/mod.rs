//! The output of the ROCm Debug Agent: `debug_agent.cpp` of version 2, and `AgentUtils.cpp` of version 1.
//!
//! The agents of several processes may write to one stream at once, a few bytes at a time. What they write
//! still looks like registers. It shows in registers that repeat or come out of order, and in broken titles.

mod instruction;
mod registers;
mod title;

use std::collections::{BTreeMap, BTreeSet};

use registers::{Register, settle_lanes};
use title::{Title, stop};

use super::Reader;
use super::cursor::{self, Cursor, numbered, tidy};
use crate::backend::dump::incident::Incident;
use crate::backend::dump::infer::Clue;
use crate::backend::dump::place::Load;
use crate::backend::dump::wave::{Source, Wave};
use crate::model::{Dispatch, Reason, Scalar, canonical};

/// The longest name of a kernel.
const NAME_BYTES: usize = 32 << 10;
/// More than any GPU has.
const MAX_LDS_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Agent {
    open: Option<Open>,
    /// The waves whose registers go if this file turns out to be interleaved, by their index in the incident.
    doubtful: Vec<(usize, Trust)>,
    /// What the disassembly of those waves says.
    doubtful_code: Code,
    interleaved: bool,
    torn_rows: usize,
    /// A title had no registers after it. If another has, they may be those of either.
    saw_bare_title: bool,
    dispatches: BTreeMap<(u64, Option<u64>), u64>,
    /// The size in the last `code object:` line.
    file_bytes: Option<u64>,
}

/// Whether the PC in a title is sure to be that wave's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    WholeTitle,
    BrokenTitle,
}

#[derive(Default)]
struct Code {
    listing: BTreeMap<u64, String>,
    loads: BTreeSet<Load>,
    functions: BTreeSet<String>,
}

struct Open {
    wave: Wave,
    title: Trust,
    /// Version 1 prints one wave for all that share its PC.
    others: u16,
    /// Version 1 prints VGPRs lane by lane.
    lane: Option<u8>,
    in_lds: bool,
    /// Lines of source may come, with any words in them.
    in_disassembly: bool,
    code: Code,
    has_registers: bool,
    /// Its `pc` register agrees with its title.
    confirmed: bool,
    muddled: bool,
    ended: bool,
}

impl Reader for Agent {
    fn record(&mut self, first: &[u8], rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
        match first {
            [b'w', b'a', b'v', b'e', b'_', b'0'..=b'9', ..] => self.title(first, rest, incident),
            [b'0', b'x', digits @ ..] => self.addressed_row(digits, rest, incident),
            [b'0'..=b'9', ..] => self.first_title(first, rest, incident),
            b"Disassembly" if rest.accept("unavailable") => self.open.as_mut().map(|open| open.ended = true),
            b"Disassembly" => self.function(rest),
            b"code" => self.code_object(rest),
            b"loaded" => self.load(rest),
            // The end of a title whose start is elsewhere.
            b"stopped" => {
                rest.expect(", reason:").and_then(|()| rest.until(&[")"], 256)).map(|_| self.muddle())
            }
            b"Lane" => {
                let lane = rest.hex().filter(|&lane| lane < 64)?;
                self.open.as_mut().map(|open| open.lane = Some(lane as u8))
            }
            b"Local" => rest.expect("memory content:").and(self.open.as_mut()).map(|open| open.in_lds = true),
            b"LDS" => rest.expect(":").and(self.open.as_mut()).map(|open| open.in_lds = true),
            [.., b'E', b'n', b'd'] => {
                rest.expect("of disassembly").and(self.open.as_mut()).map(|open| open.ended = true)
            }
            b"Cannot" => rest.expect("match PC").and(self.open.as_mut()).map(|open| open.ended = true),
            b"PC" => self.pc_offset(rest, incident),
            _ if rest.touches(b':') => self.register(first, rest, incident),
            _ => None,
        }
    }

    fn end(mut self: Box<Self>, incident: &mut Incident) {
        let unfinished = self.open.as_ref().is_some_and(|open| !open.ended);
        self.close(incident);
        if !self.interleaved {
            incident.torn_rows += self.torn_rows;
            if unfinished {
                incident.cut_short();
            }
            return self.doubtful_code.add_to(incident);
        }
        incident.warn(
            "the output of several processes is interleaved, so the registers that cannot be tied to one wave are \
             unavailable. Give each process a file of its own with ROCM_DEBUG_AGENT_OPTIONS=--output=FILE",
        );
        for &(index, title) in &self.doubtful {
            let wave = &mut incident.waves[index];
            let pc = wave.scalar(Scalar::Pc).filter(|_| title == Trust::WholeTitle);
            wave.forget_contents();
            pc.inspect(|&pc| wave.set_scalar(Scalar::Pc, pc));
        }
        incident.retain_new_waves(|wave| wave.scalars().len() > 0);
    }
}

impl Code {
    fn add_to(self, incident: &mut Incident) {
        incident.evidence.listing.extend(self.listing);
        incident.loads.extend(self.loads);
        // The function is mostly the kernel that the title has named already.
        let kernel = incident.dispatches.last().and_then(|dispatch| dispatch.kernel.clone());
        for name in self.functions.iter().filter(|&name| Some(name) != kernel.as_ref()) {
            incident.fact(format!("the agent shows code of {name}"));
        }
    }

    fn absorb(&mut self, other: Self) {
        self.listing.extend(other.listing);
        self.loads.extend(other.loads);
        self.functions.extend(other.functions);
    }
}

impl Agent {
    fn begin(&mut self, source: Source, title: Trust, incident: &mut Incident) -> &mut Open {
        self.close(incident);
        incident.hints.clue(Clue::DebugAgent);
        self.open.insert(Open {
            wave: Wave::new(source),
            title,
            others: 0,
            lane: None,
            in_lds: false,
            in_disassembly: false,
            code: Code::default(),
            has_registers: false,
            confirmed: false,
            muddled: false,
            ended: false,
        })
    }

    /// Where the text ends instead, `end` has something to say.
    fn tear(&mut self, rest: &Cursor) {
        self.torn_rows += usize::from(!rest.is_cut());
    }

    fn muddle(&mut self) {
        self.interleaved = true;
        self.open.iter_mut().for_each(|open| open.muddled = true);
    }

    fn code(&mut self) -> &mut Code {
        self.open.as_mut().map_or(&mut self.doubtful_code, |open| &mut open.code)
    }

    fn close(&mut self, incident: &mut Incident) {
        let Some(open) = self.open.take() else { return };
        self.interleaved |= self.saw_bare_title && open.has_registers;
        self.saw_bare_title |= !open.has_registers;
        // Another process's bytes in a wave that is all there would have made some register repeat.
        let sure = open.confirmed && open.ended && !open.muddled;
        if sure {
            open.code.add_to(incident);
        } else {
            self.doubtful_code.absorb(open.code);
        }
        let mut wave = open.wave;
        let Some(pc) = wave.scalar(Scalar::Pc) else {
            self.torn_rows += usize::from(open.has_registers);
            return;
        };
        settle_lanes(&mut wave);
        // The SGPRs come before the VGPRs.
        let [has_first, has_last] =
            [0, Scalar::SGPRS - 1].map(|number| wave.scalar(Scalar::Sgpr(number)).is_some());
        if has_first && !has_last && wave.info.vgprs > 0 && !open.muddled {
            incident.hints.clue(Clue::FewSgprs);
        }
        let mut other = Wave::new(Source::TrapHandler);
        other.info.stop = wave.info.stop.clone();
        other.set_scalar(Scalar::Pc, pc);
        if !sure {
            self.doubtful.push((incident.waves.len(), open.title));
        }
        incident.add_wave(wave);
        (0..open.others).for_each(|_| incident.add_wave(other.clone()));
    }

    /// `wave_7: pc=0x… (kernel_code_entry=0x… <NAME>, kernargs=0x…) (stopped, reason: ASSERT_TRAP)`
    fn title(&mut self, label: &[u8], rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
        rest.expect(": pc=")?;
        let pc = rest.hex().filter(|_| rest.is_cut() || rest.clone().accept("("));
        let title = pc.and_then(|_| rest.attempt(Title::read));
        let dispatch = title.as_ref().and_then(|title| self.dispatch(title, incident));
        let stop = title.as_ref().and_then(|title| stop(title.reasons, incident));
        let wave = match title {
            Some(_) => &mut self.begin(Source::Debugger, Trust::WholeTitle, incident).wave,
            None => &mut self.begin(Source::TrapHandler, Trust::BrokenTitle, incident).wave,
        };
        pc.inspect(|&pc| wave.set_scalar(Scalar::Pc, canonical(pc)));
        (wave.info.label, wave.info.dispatch, wave.info.stop) = (Some(tidy(label)), dispatch, stop);
        Some(())
    }

    fn dispatch(&mut self, title: &Title, incident: &mut Incident) -> Option<u64> {
        let entry = title.entry?;
        Some(*self.dispatches.entry((entry, title.kernarg)).or_insert_with(|| {
            let id = incident.dispatches.last().map_or(1, |last| last.id.wrapping_add(1));
            let (kernel, kernarg) = (title.kernel.map(tidy), title.kernarg);
            incident.dispatches.push(Dispatch {
                id,
                kernel,
                entry: Some(entry),
                kernarg,
                grid: None,
                block: None,
            });
            id
        }))
    }

    /// `64 wavefront(s) found in XNACK error state @PC: 0x…`, the title of version 1.
    fn first_title(&mut self, count: &[u8], rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
        rest.expect("wavefront(s) found in")?;
        let faulted = rest.accept("XNACK error state");
        rest.expect("@PC:")?;
        let pc = cursor::hex(Some(rest.hex_digits()).filter(|digits| digits.len() == 16)?)?;
        let (count, pc) = (cursor::decimal::<u16>(count)?, canonical(pc));
        if count > 1 {
            incident.fact(format!(
                "of the {count} waves at {pc:#x}, the agent printed the registers of the first"
            ));
        }
        let open = self.begin(Source::TrapHandler, Trust::WholeTitle, incident);
        open.others = count.saturating_sub(1);
        open.wave.set_scalar(Scalar::Pc, pc);
        open.wave.info.stop = faulted.then(|| Reason::MemoryViolation.into());
        Some(())
    }

    /// `s0: f520c000`, `v0: [0] 00000000 [1] …`, or in version 1 `s0: 0x00C00000`.
    fn register(&mut self, name: &[u8], rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
        rest.expect(":")?;
        if name == b"xnack_mask" {
            incident.hints.clue(Clue::XnackMask);
            return Some(());
        }
        let register = Register::named(name)?;
        // Other logs have words such as `status:` too. None has GPRs.
        let is_gpr =
            matches!(register, Register::Vector(_) | Register::Scalar(Scalar::Sgpr(_) | Scalar::Ttmp(_)));
        if is_gpr && self.open.is_none() && (rest.clone().accept("[0]") || rest.clone().dword().is_some()) {
            // The start of the log is cut off. The `pc` register may still come.
            self.begin(Source::TrapHandler, Trust::BrokenTitle, incident).wave.info.label =
                Some("fragment".into());
        }
        let open = self.open.as_mut().filter(|open| is_gpr || !open.ended && !open.in_disassembly)?;
        let in_order = match register {
            Register::Scalar(scalar) => open.scalar(scalar, rest),
            Register::Vector(vector) => open.vector(vector, rest),
        };
        match in_order {
            Some(true) if !open.ended && !open.in_disassembly => open.has_registers = true,
            Some(_) => self.muddle(),
            None if is_gpr && !open.in_disassembly => self.tear(rest),
            None => return None,
        }
        Some(())
    }

    /// A row of LDS, `0x0020: 22222222 …`, or of disassembly, `0x7fd4f100d0e8 <+232>: s_trap 2`.
    fn addressed_row(&mut self, digits: &[u8], rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
        let address = cursor::hex(digits)?;
        if rest.accept("<+") || rest.accept("<-") {
            rest.decimal::<u64>()?;
        }
        rest.expect(":")?;
        if let Some(mnemonic) = cursor::mnemonic(rest.clone().word()) {
            incident.hints.sample(|| Some(mnemonic), None);
            let text = instruction::read(rest)?;
            self.code().listing.insert(canonical(address), text);
            return Some(());
        }
        let open = self.open.as_mut().filter(|open| open.in_lds && !open.ended && address < MAX_LDS_BYTES)?;
        let width = if rest.clone().accept("0x") { 4 } else { 8 };
        let row = rest.dwords(width);
        if address < open.wave.lds_mut().end() {
            self.muddle();
        } else if row.len() == width {
            open.wave.lds_mut().write(address, &row.bytes());
        } else {
            self.tear(rest);
        }
        Some(())
    }

    /// `Disassembly for function NAME:`
    fn function(&mut self, rest: &mut Cursor) -> Option<()> {
        self.open.iter_mut().for_each(|open| open.in_disassembly = true);
        rest.expect("for function")?;
        let name = rest.until(&["Disassembly for", ":\n", ":\r", ": "], NAME_BYTES)?;
        rest.touches(b':').then(|| self.code().functions.insert(tidy(name))).map(drop)
    }

    /// `code object: file:///…#offset=14309&size=31336`. The path is of another machine, and is never opened.
    fn code_object(&mut self, rest: &mut Cursor) -> Option<()> {
        rest.expect("object:")?;
        let uri = rest.token();
        self.file_bytes = uri.rsplit(|&byte| byte == b'&').next().and_then(|last| numbered(last, "size="));
        Some(())
    }

    /// `loaded at: [0x7fd4f100c000-0x7fd4f100e070]`
    fn load(&mut self, rest: &mut Cursor) -> Option<()> {
        rest.expect("at: [")?;
        let bias = rest.hex().filter(|_| rest.accept("-"))?;
        let image_bytes = rest.hex().filter(|_| rest.accept("]"))?.checked_sub(bias);
        let load = Load { bias: canonical(bias), image_bytes, file_bytes: self.file_bytes.take() };
        self.code().loads.insert(load);
        Some(())
    }

    /// `PC offset: 1310`, with which version 1 ends llvm-objdump's listing of the code around the PC.
    fn pc_offset(&mut self, rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
        rest.expect("offset:")?;
        let (open, offset) = (self.open.as_mut()?, rest.hex()?);
        open.ended = true;
        let listing = incident.listings.last_mut().filter(|listing| listing.code.word(offset).is_some());
        listing?.bias.get_or_insert(open.wave.scalar(Scalar::Pc)?.checked_sub(offset)?);
        Some(())
    }
}
