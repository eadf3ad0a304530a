//! The output of the ROCm Debug Agent: `debug_agent.cpp` of version 2, and `AgentUtils.cpp` of version 1.
//!
//! The agents of several processes may write to one stream at once, a few bytes at a time. What they write
//! still looks like registers. It shows in registers that repeat or come out of order, and in broken titles.

mod instruction;
mod open;
mod title;

use std::collections::BTreeMap;

use open::{Code, Open, Register, Trust, settle_lanes};
use title::{NAME_BYTES, Title, stop};

use super::cursor::{self, Cursor, numbered, tidy};
use super::reader::Reader;
use crate::backend::dump::builder::Builder;
use crate::backend::dump::hints::{Clue, Hints};
use crate::backend::dump::moment::Load;
use crate::backend::dump::wave::{Source, Wave};
use crate::model::{Dispatch, Reason, Scalar, canonical};

/// More than any GPU has.
const MAX_LDS_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Agent {
    open: Option<Open>,
    /// They are held until the end of the file, which may turn out to be interleaved.
    closed: Vec<Open>,
    /// What a disassembly without a wave says.
    loose_code: Code,
    interleaved: bool,
    torn_rows: usize,
    /// A title had no registers after it. If another has, they may be those of either.
    saw_bare_title: bool,
    /// `Builder::dispatches` by their entries and arguments.
    dispatches: BTreeMap<(Option<u64>, Option<u64>), u64>,
    /// The size in the last `code object:` line.
    file_bytes: Option<u64>,
}

impl Reader for Agent {
    fn record(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        match first {
            [b'w', b'a', b'v', b'e', b'_', b'0'..=b'9', ..] => self.title(first, rest, builder),
            [b'0', b'x', digits @ ..] => self.addressed_row(digits, rest, builder),
            [b'0'..=b'9', ..] => self.first_title(first, rest, builder),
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
            b"PC" => self.pc_offset(rest, builder),
            _ if rest.touches(b':') => self.register(first, rest, builder),
            _ => None,
        }
    }

    fn end(mut self: Box<Self>, builder: &mut Builder) {
        let unfinished = self.open.as_ref().is_some_and(|open| !open.ended);
        self.close(builder);
        if self.interleaved {
            builder.warn(
                "the output of several processes is interleaved, so the registers that cannot be tied to one wave are \
                 unavailable. Give each process a file of its own with ROCM_DEBUG_AGENT_OPTIONS=--output=FILE",
            );
        } else {
            builder.torn_rows += self.torn_rows;
            if unfinished {
                builder.cut_short();
            }
            add_code(self.loose_code, builder);
        }
        for mut open in self.closed {
            if self.interleaved && !open.is_sure() {
                let pc = open.wave.scalar(Scalar::Pc).filter(|_| open.title == Trust::WholeTitle);
                open.wave.forget_contents();
                pc.inspect(|&pc| open.wave.set_scalar(Scalar::Pc, pc));
                open.code = Code::default();
            }
            add(open, builder);
        }
    }
}

fn add(Open { wave, code, others, .. }: Open, builder: &mut Builder) {
    if builder.moments.current.has_other_text(&code.listing) {
        builder.moments.split();
    }
    if let Some(pc) = wave.scalar(Scalar::Pc) {
        let stop = wave.info.stop.clone().filter(|_| others > 0);
        builder.moments.add_wave(wave);
        for _ in 0..others {
            let mut other = Wave::new(Source::TrapHandler);
            other.info.stop.clone_from(&stop);
            other.set_scalar(Scalar::Pc, pc);
            builder.moments.add_wave(other);
        }
    }
    add_code(code, builder);
}

fn add_code(code: Code, builder: &mut Builder) {
    builder.moments.current.listing.extend(code.listing);
    builder.moments.current.loads.extend(code.loads);
    // The function is mostly the kernel that the title has named already.
    let kernel = builder.dispatches.last().and_then(|dispatch| dispatch.kernel.clone());
    for name in code.functions.iter().filter(|&name| Some(name) != kernel.as_ref()) {
        builder.fact(format!("the agent shows code of {name}"));
    }
}

impl Agent {
    fn begin(&mut self, source: Source, title: Trust, builder: &mut Builder) -> &mut Open {
        self.close(builder);
        builder.hints.clue(Clue::DebugAgent);
        self.open.insert(Open::new(source, title))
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
        self.open.as_mut().map_or(&mut self.loose_code, |open| &mut open.code)
    }

    fn close(&mut self, builder: &mut Builder) {
        let Some(mut open) = self.open.take() else { return };
        self.interleaved |= self.saw_bare_title && open.has_registers;
        self.saw_bare_title |= !open.has_registers;
        let wave = &mut open.wave;
        self.torn_rows += usize::from(open.has_registers && wave.scalar(Scalar::Pc).is_none());
        settle_lanes(wave);
        wave.shrink();
        // The SGPRs come before the VGPRs.
        let [has_first, has_last] =
            [0, Scalar::SGPRS - 1].map(|number| wave.scalar(Scalar::Sgpr(number)).is_some());
        if has_first && !has_last && wave.info.vgprs > 0 && !open.muddled && !open.is_abridged {
            builder.hints.clue(Clue::FewSgprs);
        }
        if wave.vectors().any(|lanes| lanes.known != wave.info.lane_mask()) && open.is_abridged {
            builder.warn("a debugger cannot show a register that lacks some lanes: `monitor lanes v0` shows the others");
        }
        builder.count(1 + usize::from(open.others), wave.vectors().len());
        self.closed.push(open);
    }

    /// `wave_7: pc=0x… (kernel_code_entry=0x… <NAME>, kernargs=0x…) (stopped, reason: ASSERT_TRAP)`
    fn title(&mut self, label: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        rest.expect(": pc=")?;
        let pc = rest.hex().filter(|_| rest.is_cut() || rest.clone().accept("("));
        let title = pc.and_then(|_| rest.attempt(Title::read));
        let dispatch = title.as_ref().and_then(|title| self.dispatch(title, builder));
        let stop = title.as_ref().and_then(|title| stop(title.reasons, builder));
        let wave = match title {
            Some(_) => &mut self.begin(Source::Debugger, Trust::WholeTitle, builder).wave,
            None => &mut self.begin(Source::TrapHandler, Trust::BrokenTitle, builder).wave,
        };
        pc.inspect(|&pc| wave.set_scalar(Scalar::Pc, canonical(pc)));
        (wave.info.label, wave.info.dispatch, wave.info.stop) = (Some(tidy(label)), dispatch, stop);
        Some(())
    }

    fn dispatch(&mut self, title: &Title, builder: &mut Builder) -> Option<u64> {
        let (entry, kernarg) = (Some(title.entry?), title.kernarg);
        let of_earlier_files = builder.dispatches.iter().skip(self.dispatches.len());
        self.dispatches.extend(of_earlier_files.map(|it| ((it.entry, it.kernarg), it.id)));
        Some(*self.dispatches.entry((entry, kernarg)).or_insert_with(|| {
            let (id, kernel) = (builder.dispatches.len() as u64 + 1, title.kernel.map(tidy));
            builder.dispatches.push(Dispatch { id, kernel, entry, kernarg, grid: None, block: None });
            id
        }))
    }

    /// `64 wavefront(s) found in XNACK error state @PC: 0x…`, the title of version 1.
    fn first_title(&mut self, count: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        rest.expect("wavefront(s) found in")?;
        let faulted = rest.accept("XNACK error state");
        rest.expect("@PC:")?;
        let pc = cursor::hex(Some(rest.hex_digits()).filter(|digits| digits.len() == 16)?)?;
        let (count, pc) = (cursor::decimal::<u16>(count)?, canonical(pc));
        if count > 1 {
            builder.fact(format!(
                "of the {count} waves at {pc:#x}, the agent printed the registers of the first"
            ));
        }
        let open = self.begin(Source::TrapHandler, Trust::WholeTitle, builder);
        open.others = count.saturating_sub(1);
        open.wave.set_scalar(Scalar::Pc, pc);
        open.wave.info.stop = faulted.then(|| Reason::MemoryViolation.into());
        Some(())
    }

    /// `s0: f520c000`, `v0: [0] 00000000 [1] …`, or in version 1 `s0: 0x00C00000`.
    fn register(&mut self, name: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        rest.expect(":")?;
        if name == b"xnack_mask" {
            builder.hints.clue(Clue::XnackMask);
            return Some(());
        }
        let register = Register::named(name)?;
        // Other logs have words such as `status:` too. None has GPRs.
        let is_gpr =
            matches!(register, Register::Vector(_) | Register::Scalar(Scalar::Sgpr(_) | Scalar::Ttmp(_)));
        if is_gpr && self.open.is_none() && (rest.clone().accept("[0]") || rest.clone().dword().is_some()) {
            // The start of the log is cut off. The `pc` register may still come.
            self.begin(Source::TrapHandler, Trust::BrokenTitle, builder).wave.info.label =
                Some("fragment".into());
        }
        let open = self.open.as_mut().filter(|open| is_gpr || !open.ended && !open.in_disassembly)?;
        let in_order = match register {
            Register::Scalar(scalar) => open.scalar(scalar, rest),
            Register::Vector(vector) => open.vector(vector, rest),
        };
        match in_order {
            Some(true) if !open.ended && !open.in_disassembly => {
                open.has_registers = true;
                open.is_abridged |= rest.accept_ellipsis();
            }
            Some(_) => self.muddle(),
            None if is_gpr && !open.in_disassembly => self.tear(rest),
            None => return None,
        }
        Some(())
    }

    /// A row of LDS, `0x0020: 22222222 …`, or of disassembly, `0x7fd4f100d0e8 <+232>: s_trap 2`.
    fn addressed_row(&mut self, digits: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        let address = cursor::hex(digits)?;
        if rest.accept("<+") || rest.accept("<-") {
            rest.decimal::<u64>()?;
        }
        rest.expect(":")?;
        if let Some(mnemonic) = cursor::mnemonic(rest.clone().word()) {
            builder.hints.sample(|| Some(mnemonic), None);
            let text = instruction::read(rest)?;
            let modifiers = text.rsplit([' ', ':']).take_while(|word| !word.ends_with(','));
            modifiers
                .filter_map(|word| Hints::modifier(word.as_bytes()))
                .for_each(|clue| builder.hints.clue(clue));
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
    fn pc_offset(&mut self, rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        rest.expect("offset:")?;
        let (open, offset) = (self.open.as_mut()?, rest.hex()?);
        open.ended = true;
        let listing = builder.listings.last_mut().filter(|listing| listing.code.word(offset).is_some());
        listing?.bias.get_or_insert(open.wave.scalar(Scalar::Pc)?.checked_sub(offset)?);
        Some(())
    }
}
