//! The output of the ROCm Debug Agent: `debug_agent.cpp` of version 2, and `AgentUtils.cpp` of version 1.
//!
//! The agents of several processes may write to one stream at once, a few bytes at a time. What they write
//! still looks like registers. It shows in registers that repeat or come out of order, and in broken titles.

use std::collections::{BTreeMap, BTreeSet};

use super::cursor::{self, Cursor, numbered, tidy};
use super::{Reader, damaged};
use crate::backend::dump::incident::Incident;
use crate::backend::dump::infer::Clue;
use crate::backend::dump::place::Load;
use crate::backend::dump::wave::{Source, Wave};
use crate::model::{Dispatch, HwReg, Reason, Scalar, Stop, Vector, canonical};

/// The longest name of a kernel.
const NAME_BYTES: usize = 32 << 10;
/// More than any GPU has.
const MAX_LDS_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Agent {
    open: Option<Open>,
    /// The waves of this file that only interleaving would put in doubt, by index, each with its title's worth.
    doubtful: Vec<(usize, Trust)>,
    /// What the disassembly of those waves says.
    doubtful_code: Code,
    interleaved: bool,
    /// A title had no registers after it. If another has, they may be those of either.
    saw_bare_title: bool,
    dispatches: BTreeMap<(u64, Option<u64>), u64>,
    /// The size in the last `code object:` line.
    file_bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    WholeTitle,
    BrokenTitle,
}

#[derive(Default)]
struct Code {
    listing: BTreeMap<u64, String>,
    loads: BTreeSet<Load>,
}

struct Open {
    wave: Wave,
    title: Trust,
    /// Version 1 prints one wave for all that share its PC.
    others: u16,
    /// Version 1 prints VGPRs lane by lane.
    lane: Option<u8>,
    in_lds: bool,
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
            b"Disassembly" => function(rest, incident),
            b"code" => self.code_object(rest),
            b"loaded" => self.load(rest),
            b"stopped" => rest.expect(", reason:").map(|()| self.muddle()),
            b"Lane" => {
                let lane = rest.hex().filter(|&lane| lane < 64)?;
                self.open.as_mut().map(|open| open.lane = Some(lane as u8))
            }
            b"Local" => rest.expect("memory content:").and(self.open.as_mut()).map(|open| open.in_lds = true),
            b"LDS" => rest.expect(":").and(self.open.as_mut()).map(|open| open.in_lds = true),
            b"End" => rest.expect("of disassembly").and(self.open.as_mut()).map(|open| open.ended = true),
            b"Cannot" => rest.expect("match PC").and(self.open.as_mut()).map(|open| open.ended = true),
            b"PC" => self.pc_offset(rest, incident),
            _ if rest.touches(b':') => self.register(first, rest, incident),
            _ => None,
        }
    }

    fn end(mut self: Box<Self>, incident: &mut Incident) {
        let unfinished = self.open.as_ref().is_some_and(|open| open.has_registers && !open.ended);
        self.close(incident);
        if !self.interleaved {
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
            code: Code::default(),
            has_registers: false,
            confirmed: false,
            muddled: false,
            ended: false,
        })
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
            self.doubtful_code.listing.extend(open.code.listing);
            self.doubtful_code.loads.extend(open.code.loads);
        }
        let mut wave = open.wave;
        let Some(pc) = wave.scalar(Scalar::Pc) else { return };
        if wave.vectors().any(|lanes| lanes.known >> 32 != 0) && wave.info.lanes == 32 {
            // The masks have lost half of their digits.
            wave.retain_scalars(|register, _| !matches!(register, Scalar::Exec | Scalar::Vcc));
            wave.info.lanes = 64;
        } else if wave.vectors().filter(|lanes| lanes.known == u64::from(u32::MAX)).count() > 1
            && wave.source == Source::Debugger
        {
            wave.info.lanes = 32;
        }
        let last_sgpr = Scalar::Sgpr(Scalar::SGPRS - 1);
        if sure && wave.scalar(last_sgpr).is_none() {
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
        let Some(pc) = rest.hex() else {
            self.close(incident);
            damaged(rest, incident);
            return Some(());
        };
        let title = rest.attempt(Title::read);
        if title.is_none() && rest.clone().until(&["registers:", ": pc="], NAME_BYTES).is_none() {
            incident.cut_short();
        }
        let dispatch = title.as_ref().and_then(|title| self.dispatch(title, incident));
        let stop = title.as_ref().and_then(|title| stop(title.reasons, incident));
        let wave = match title {
            Some(_) => &mut self.begin(Source::Debugger, Trust::WholeTitle, incident).wave,
            None => &mut self.begin(Source::TrapHandler, Trust::BrokenTitle, incident).wave,
        };
        wave.set_scalar(Scalar::Pc, canonical(pc));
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
        let (count, pc) = (cursor::decimal::<u16>(count)?, canonical(rest.hex()?));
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
        let register = Register::named(name)?;
        rest.expect(":")?;
        // Other logs have words such as `status:` too. None has GPRs.
        let is_gpr =
            matches!(register, Register::Vector(_) | Register::Scalar(Scalar::Sgpr(_) | Scalar::Ttmp(_)));
        if is_gpr && self.open.is_none() && rest.clone().accept("[0]") | rest.clone().dword().is_some() {
            self.begin(Source::TrapHandler, Trust::BrokenTitle, incident).wave.info.label =
                Some("fragment".into());
        }
        let open = self.open.as_mut().filter(|open| is_gpr || !open.ended)?;
        let in_order = match register {
            Register::Scalar(scalar) => open.scalar(scalar, rest),
            Register::Vector(vector) => open.vector(vector, rest),
            Register::XnackMask => Some(true).inspect(|_| incident.hints.clue(Clue::XnackMask)),
        };
        match in_order {
            Some(true) if !open.ended => open.has_registers = true,
            Some(_) => self.muddle(),
            None if is_gpr => damaged(rest, incident),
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
            let text = instruction(rest)?;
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
            damaged(rest, incident);
        }
        Some(())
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

impl Open {
    /// This and `vector` return whether the register came in order, or `None` if it has no proper value.
    fn scalar(&mut self, register: Scalar, rest: &mut Cursor) -> Option<bool> {
        let digits = rest.hex_digits();
        let is_half = matches!(register, Scalar::Exec | Scalar::Vcc) && digits.len() == 8 && !rest.is_cut();
        let value = cursor::hex(digits).filter(|_| is_half || digits.len() == 2 * register.bytes())?;
        if is_half {
            self.wave.info.lanes = 32;
        }
        let in_order = match (register, self.wave.scalar(register)) {
            (Scalar::Pc, Some(title)) => {
                let repeated = std::mem::replace(&mut self.confirmed, true);
                return Some(!repeated && title == canonical(value));
            }
            (Scalar::Sgpr(number), None) => {
                let mut sgprs =
                    self.wave.scalars().rev().filter(|(known, _)| matches!(known, Scalar::Sgpr(_)));
                sgprs.next().is_none_or(|(last, _)| last < Scalar::Sgpr(number))
            }
            (_, known) => known.is_none(),
        };
        self.wave.set_scalar(register, value);
        Some(in_order)
    }

    fn vector(&mut self, register: Vector, rest: &mut Cursor) -> Option<bool> {
        let known = self.wave.vector(register).map_or(0, |lanes| lanes.known);
        if let Some(lane) = self.lane {
            let value = rest.dword()?;
            self.wave.vector_mut(register).set(lane, value);
            return Some(known >> lane == 0);
        }
        let mut lanes = 0;
        while lanes < 64
            && let Some(value) = rest.attempt(|rest| {
                (rest.accept("[") && rest.decimal() == Some(lanes) && rest.accept("]"))
                    .then(|| rest.dword())?
            })
        {
            self.wave.vector_mut(register).set(lanes, value);
            lanes += 1;
        }
        (known != 0 || matches!(lanes, 32 | 64)).then_some(known == 0)
    }
}

#[derive(Clone, Copy)]
enum Register {
    Scalar(Scalar),
    Vector(Vector),
    XnackMask,
}

impl Register {
    fn named(name: &[u8]) -> Option<Self> {
        let below = |prefix, count| numbered::<u8>(name, prefix).filter(|&number| number < count);
        Some(match name {
            [b's', b'0'..=b'9', ..] => Self::Scalar(Scalar::Sgpr(below("s", Scalar::SGPRS)?)),
            [b't', b't', ..] => Self::Scalar(Scalar::Ttmp(below("ttmp", Scalar::TTMPS)?)),
            [b'v', b'0'..=b'9', ..] => Self::Vector(Vector::Vgpr(numbered(name, "v")?)),
            [b'a', ..] => Self::Vector(Vector::Agpr(numbered(name, "a").or(numbered(name, "acc"))?)),
            b"pc" => Self::Scalar(Scalar::Pc),
            b"exec" | b"EXEC" => Self::Scalar(Scalar::Exec),
            b"vcc" => Self::Scalar(Scalar::Vcc),
            b"m0" | b"M0" => Self::Scalar(Scalar::M0),
            b"flat_scratch" | b"scratch_base" => Self::Scalar(Scalar::FlatScratch),
            b"xnack_mask" => Self::XnackMask,
            _ => {
                let named = |register: &&HwReg| register.name().as_bytes().eq_ignore_ascii_case(name);
                Self::Scalar(Scalar::Hw(*HwReg::ALL.iter().find(named)?))
            }
        })
    }
}

/// What follows the PC in a title. Only the reasons are in every version.
#[derive(Default)]
struct Title<'a> {
    entry: Option<u64>,
    kernel: Option<&'a [u8]>,
    kernarg: Option<u64>,
    reasons: &'a [u8],
}

impl<'a> Title<'a> {
    fn read(rest: &mut Cursor<'a>) -> Option<Self> {
        let mut title = Self::default();
        if rest.accept("(kernel_code_entry=") {
            if !rest.accept("not available") {
                title.entry = Some(canonical(rest.hex()?));
            }
            if rest.accept("<") {
                // A name holds any brackets, so it ends only where the next part starts.
                let name = rest.until(&[": pc=", "(stopped,", "(running)", ", kernargs="], NAME_BYTES)?;
                title.kernel = Some(&name[..name.iter().rposition(|&byte| byte == b'>')?]);
            }
            if rest.accept(", kernargs=") {
                title.kernarg = rest.attempt(Cursor::hex);
            }
            rest.until(&["(stopped,", "(running)", ": pc="], 256)?;
        }
        if !rest.accept("(running)") {
            rest.expect("(stopped, reason:")?;
            title.reasons = rest.until(&[")"], 256)?;
        }
        Some(title)
    }
}

/// The gravest of ROCdbgapi's stop reasons, which have `|` between them.
fn stop(reasons: &[u8], incident: &mut Incident) -> Option<Stop> {
    let reasons = tidy(reasons);
    let stops = reasons.split('|').filter_map(|name| {
        let detailed =
            |reason: Reason| Stop { detail: name.to_lowercase().replace('_', " "), ..reason.into() };
        Some(match name {
            "MEMORY_VIOLATION" => Reason::MemoryViolation.into(),
            "ADDRESS_ERROR" | "APERTURE_VIOLATION" => detailed(Reason::MemoryViolation),
            "ILLEGAL_INSTRUCTION" => Reason::IllegalInstruction.into(),
            "ASSERT_TRAP" => Reason::Assert.into(),
            "DEBUG_TRAP" | "TRAP" => Reason::DebugTrap.into(),
            "BREAKPOINT" => Reason::Breakpoint.into(),
            "WATCHPOINT" => Reason::Watch.into(),
            "SINGLE_STEP" => Reason::Step.into(),
            _ if name.starts_with("FP_") || name == "INT_DIVIDE_BY_0" => detailed(Reason::FloatException),
            "" => {
                incident
                    .fact("waves marked `running` had raised nothing: the agent stopped them to print them");
                return None;
            }
            _ => {
                incident.fact(format!("a wave stopped for {name}"));
                return None;
            }
        })
    });
    stops.max_by_key(|stop| stop.reason)
}

/// `Disassembly for function NAME:`
fn function(rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
    rest.expect("for function")?;
    let name = rest.until(&["Disassembly for", ":\n", ":\r", ": "], NAME_BYTES)?;
    if rest.touches(b':') {
        incident.fact(format!("waves are in {}", tidy(name)));
    }
    Some(())
}

/// An instruction's text. Its line break may be lost, so it ends where its operands and modifiers do.
fn instruction(rest: &mut Cursor) -> Option<String> {
    const WITHOUT_OPERANDS: [&str; 7] =
        ["s_endpgm", "s_barrier", "s_code_end", "s_dcache_", "s_icache_", "s_wakeup", "s_ttracedata"];
    const FLAGS: [&str; 22] = [
        "glc",
        "slc",
        "dlc",
        "scc",
        "nt",
        "sc0",
        "sc1",
        "offen",
        "idxen",
        "lds",
        "gds",
        "tfe",
        "lwe",
        "unorm",
        "da",
        "a16",
        "d16",
        "clamp",
        "row_mirror",
        "row_half_mirror",
        "|",
        "::",
    ];
    const MAX_TOKENS: usize = 32;
    let is_modifier = |token: &str| {
        let name = token.split_once([':', '(']).filter(|(_, value)| !value.is_empty());
        FLAGS.contains(&token)
            || name.is_some_and(|(name, _)| name.starts_with(|c: char| c.is_ascii_lowercase()))
    };
    let mut text = String::from(str::from_utf8(rest.token()).ok()?);
    let takes_operand = |mnemonic: &str| {
        let bare = WITHOUT_OPERANDS.iter().any(|bare| mnemonic.starts_with(bare));
        mnemonic.starts_with("s_") && (!bare || mnemonic.starts_with("s_barrier_"))
    };
    let mut wanted = takes_operand(&text);
    for _ in 0..MAX_TOKENS {
        let next = rest.attempt(|rest| {
            let (ended, token) = (rest.at_line_end(), str::from_utf8(rest.token()).ok()?);
            let continues = !ended && (wanted || token.ends_with(',') || is_modifier(token));
            (continues || text.ends_with(',') && !token.is_empty()).then_some(token)
        });
        let Some(token) = next else { break };
        wanted = token == "::";
        text.extend([" ", token]);
    }
    // Only a whole instruction has anything after it.
    (rest.at_line_end() || !rest.is_cut()).then_some(text)
}
