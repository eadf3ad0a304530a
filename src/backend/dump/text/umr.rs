//! The output of `umr --waves`, as `print_waves.c` has printed it since 2017.
//!
//! A wave is a row of a table, or a block under a title such as `se0.sh0.cu2.simd0.wave0`. Its GPRs and the code
//! around its PC follow. In the older blocks more registers follow those, so a wave ends only where the next begins.

use super::cursor::{self, Cursor, numbered};
use super::reader::{Reader, damaged};
use super::sq::{self, ABSENT, Cell, Draft};
use crate::backend::dump::builder::Builder;
use crate::backend::dump::hints::Clue;
use crate::backend::dump::wave::Source;
use crate::model::{HwReg, Scalar, Slot, canonical};

/// The columns after WAVE#, for rows that were pasted without their header. Early versions lack MODE.
const CU_COLUMNS: &str = "STATUS PC_HI PC_LO INST_DW0 INST_DW1 EXEC_HI EXEC_LO HW_ID GPRALLOC LDSALLOC TRAPSTS \
    IBSTS TBA_HI TBA_LO TMA_HI TMA_LO IB_DBG0 M0 MODE";
const WGP_COLUMNS: &str = "STATUS PC_HI PC_LO INST_DW0 EXEC_HI EXEC_LO HW_ID1 HW_ID2 GPRALLOC LDSALLOC TRAPSTS \
    IBSTS1 IBSTS2 IB_DBG1 M0 MODE";
const MAX_COLUMNS: usize = 40;
/// The forms that may end with a wave's SGPRs print a multiple of this many.
const SGPR_GRANULE: u32 = 16;
/// How many words of code are shown by the versions that print no closing line.
const CODE_ROWS: [u32; 2] = [8, 16];

#[derive(Default)]
pub struct Umr {
    table: Option<Table>,
    open: Option<Open>,
    waves: usize,
    /// umr goes through the slots in order, so after a rising run a lower one begins another dump.
    last_slot: Option<Slot>,
    was_rising: bool,
    /// What the waves so far had, and so what the last one should have.
    shows_mode: bool,
    shows_code: bool,
    closes_code: bool,
}

struct Table {
    columns: Vec<Cell>,
    has_wgps: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Row,
    /// Cells such as `pc_hi:` and sections such as `Wave_Status[…]:`.
    OldBlock,
    /// Cells such as `ixSQ_WAVE_PC_HI:`.
    NewBlock,
}

/// The parts of a wave, in the order in which they are printed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Title,
    Registers,
    Sgprs,
    TrapBase,
    Ttmps,
    Vgprs,
    Code,
    End,
}

struct Open {
    draft: Draft,
    form: Form,
    /// The part that was read last, and the lowest number that its next row can have.
    reached: (Part, u32),
    /// The addresses of the rows marked `*`, as far as it takes to tell one from many.
    marked: Vec<u64>,
    has_trap_base: bool,
    has_code_heading: bool,
    lacks_code: bool,
    /// Runs of the words around its PC, each with its VMID and address. They go to the moment that the wave is of.
    code: Vec<(u8, u64, Vec<u8>)>,
}

impl Open {
    fn new(slot: Option<Slot>, form: Form) -> Self {
        let mut draft = Draft::new(Source::Sq);
        draft.wave.info.slot = slot;
        let reached = (Part::Title, 0);
        Self {
            draft,
            form,
            reached,
            marked: Vec::new(),
            has_trap_base: false,
            has_code_heading: false,
            lacks_code: false,
            code: Vec::new(),
        }
    }

    /// Whether the last of the state registers has come.
    fn has_record(&self) -> bool {
        let has = |register| self.draft.has(register);
        match self.form {
            Form::Row => true,
            Form::OldBlock => has(HwReg::Trapsts),
            Form::NewBlock => has(HwReg::Trapsts) && has(HwReg::Mode) || has(HwReg::TrapCtrl),
        }
    }

    fn continues_with(&self, part: Part, number: u32) -> bool {
        // People paste the parts that they think matter, in any order.
        let is_excerpt = self.draft.wave.info.slot.is_none() && part != Part::Registers;
        self.reached <= (part, number) || is_excerpt && ![part, Part::End].contains(&self.reached.0)
    }

    fn set(&mut self, cell: Cell, value: u32, builder: &mut Builder) {
        // The old forms print TBA and TMA for gfx9 too, as zeros.
        if cell == Cell::TrapBase && (self.form == Form::NewBlock || ![0, ABSENT].contains(&value)) {
            self.has_trap_base = true;
            builder.hints.clue(Clue::TrapBase);
        }
        self.draft.set(cell, value);
    }
}

impl Reader for Umr {
    fn record(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        match first {
            b"pgm" => self.code_row(false, rest, builder),
            b"*" => rest.expect("pgm").and_then(|()| self.code_row(true, rest, builder)),
            b"SGPRS" => self.scalars(Part::Sgprs, rest, builder),
            b"TTMP" => self.scalars(Part::Ttmps, rest, builder),
            b"TBA" if rest.accept("/TMA") => self.scalars(Part::TrapBase, rest, builder),
            b"[" => self.bare_row(rest, builder),
            b"SE" => self.header(rest, builder),
            b"Main" => {
                rest.expect("Registers:").map(|()| self.advance(Part::Registers, 0, builder).reached.1 = 1)
            }
            [.., b'E', b'n', b'd'] if self.open.is_some() => rest.expect("of disassembly").map(|()| {
                self.closes_code = true;
                self.advance(Part::End, 0, builder);
            }),
            b"PGM_MEM" => self.open.as_mut().map(|open| open.has_code_heading = true),
            // umr could not read the code, and has no more to print for this wave.
            b"ERROR" if rest.touches(b']') => {
                let open =
                    self.open.as_mut().filter(|open| open.has_code_heading && open.reached.0 < Part::Code)?;
                open.lacks_code = true;
                None
            }
            b"No" | b"THIS" | b"Wave" => self.message(first, rest, builder),
            [b'0'..=b'9'] | [b'0'..=b'9', b'0'..=b'9'] => self.table_row(first, rest, builder),
            [b's', b'e', b'0'..=b'9', ..] => self.title(first, rest, builder),
            _ if rest.touches(b':') || rest.touches(b'[') => self.cell(first, rest, builder),
            _ => None,
        }
    }

    fn end(mut self: Box<Self>, builder: &mut Builder) {
        if self.open.as_ref().is_some_and(|open| self.is_unfinished(open)) {
            builder.cut_short();
        }
        self.close(true, builder);
    }
}

impl Umr {
    fn begin(&mut self, slot: Option<Slot>, form: Form, builder: &mut Builder) -> &mut Open {
        self.close(false, builder);
        if let Some(slot) = slot {
            builder.hints.clue(if slot.has_wgps { Clue::Wgps } else { Clue::ComputeUnits });
        }
        self.open.insert(Open::new(slot, form))
    }

    /// The wave that row `number` of `part` belongs to. A row out of order is of a wave whose start is lost.
    fn advance(&mut self, part: Part, number: u32, builder: &mut Builder) -> &mut Open {
        let open = self.current(|open| open.continues_with(part, number), builder);
        open.reached = (part, number);
        open
    }

    fn current(&mut self, fits: impl Fn(&Open) -> bool, builder: &mut Builder) -> &mut Open {
        if !self.open.as_ref().is_some_and(fits) {
            self.close(false, builder);
        }
        self.open.get_or_insert_with(|| Open::new(None, Form::OldBlock))
    }

    fn close(&mut self, last: bool, builder: &mut Builder) {
        let Some(open) = self.open.take() else { return };
        let is_new = open.form == Form::NewBlock && open.has_record();
        self.shows_mode |= open.form == Form::OldBlock && open.draft.has(HwReg::Mode);
        if is_new && !open.has_trap_base {
            builder.hints.clue(Clue::NoTrapBase);
        }
        if is_new && !open.draft.has(HwReg::InstDw0) {
            builder.hints.clue(Clue::NoInstDw0);
        }
        let mut wave = open.draft.finish(builder);
        if let (None, &[pc]) = (wave.scalar(Scalar::Pc), &open.marked[..]) {
            wave.set_scalar(Scalar::Pc, pc);
        }
        // umr prints GPRs only for a halted wave, so they tell where STATUS is lost.
        wave.info.halted = open.reached.0 > Part::Registers;
        // On gfx9 these versions read the TTMPs at an offset that the driver's amdgpu_gprwave file mishandles.
        if is_new && wave.has(HwReg::HwId) && !open.has_trap_base {
            wave.retain_scalars(|register, _| !matches!(register, Scalar::Ttmp(_)));
        }
        // Where waves run while a table is printed, its slots are not in order.
        let slot = wave.info.slot.filter(|_| wave.info.halted || open.form != Form::Row);
        let rises = slot.and_then(|slot| Some(self.last_slot.replace(slot)? < slot));
        let falls = rises.is_some_and(|rises| std::mem::replace(&mut self.was_rising, rises) && !rises);
        let moments = &mut builder.moments;
        let is_other = |(vmid, address, bytes): &(u8, u64, Vec<u8>)| {
            moments.current.memory.has_other_code(Some(*vmid), *address, bytes)
        };
        if falls || slot.is_some() && moments.has(&wave) || open.code.iter().any(is_other) {
            moments.split();
            self.was_rising = false;
        }
        for (vmid, address, bytes) in &open.code {
            moments.current.memory.space(Some(*vmid)).code.write(*address, bytes);
        }
        if wave.info.slot.is_none() {
            let is_alone = last && self.waves == 0 && wave.scalars().len() + wave.vectors().len() > 0;
            if wave.scalar(Scalar::Pc).is_none() && !is_alone {
                return;
            }
            builder.warn("some rows have no wave's title above them: they are shown as a wave of their own");
            wave.info.label = Some("fragment".into());
        }
        self.waves += 1;
        builder.add_wave(wave);
    }

    fn is_unfinished(&self, open: &Open) -> bool {
        let lacks_rows = match open.reached {
            (Part::Sgprs, count) if count % SGPR_GRANULE != 0 => true,
            (Part::Sgprs | Part::TrapBase | Part::Ttmps | Part::Vgprs, _) => {
                !open.lacks_code && (self.shows_code || open.form == Form::NewBlock)
            }
            (Part::Code, rows) => {
                self.closes_code || open.form == Form::NewBlock || !CODE_ROWS.contains(&rows)
            }
            _ => false,
        };
        let lacks_mode = open.form == Form::OldBlock && self.shows_mode && !open.draft.has(HwReg::Mode);
        open.draft.wave.info.slot.is_some() && (lacks_rows || lacks_mode || !open.has_record())
    }

    /// `SE SH CU SIMD WAVE# WAVE_STATUS PC_HI …`
    fn header(&mut self, rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        let has_wgps = !rest.accept("SH CU SIMD WAVE#");
        if has_wgps {
            rest.expect("SA WGP SIMD WAVE#")?;
        }
        let column = |rest: &mut Cursor| {
            // It may be the last, with the first row joined to it.
            if rest.accept("M0") {
                return Some(Cell::Whole(Scalar::M0));
            }
            let (wrapped, name) = (rest.at_line_end(), rest.word());
            let cell = Cell::named(name);
            (cell != Cell::Unknown || !wrapped && name.first()?.is_ascii_uppercase()).then_some(cell)
        };
        let columns = std::iter::from_fn(|| rest.attempt(column)).take(MAX_COLUMNS).collect();
        self.close(false, builder);
        builder.moments.begin_dump(None);
        (self.table, self.last_slot, self.was_rising) = (Some(Table { columns, has_wgps }), None, false);
        if rest.is_cut() {
            builder.cut_short();
        }
        Some(())
    }

    /// `0 0 1 0 0 08412000 00000001 …`
    fn table_row(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        let se = cursor::decimal(first)?;
        let mut number = || cursor::decimal(Some(rest.word()).filter(|word| word.len() <= 2)?);
        let (array, unit, simd, wave) = (number()?, number()?, number()?, number()?);
        let values = rest.dwords(self.table.as_ref().map_or(MAX_COLUMNS, |table| table.columns.len()));
        if values.is_empty() {
            return None;
        }
        let table = match self.table.take() {
            Some(table) => table,
            None => Table::implied_by(&values, wave)?,
        };
        let slot = Slot { se, array, unit, simd, wave, has_wgps: table.has_wgps };
        let open = self.begin(Some(slot), Form::Row, builder);
        open.reached = (Part::Registers, 1);
        // A row that lacks a value somewhere has the others in the wrong columns.
        if values.len() == table.columns.len() || rest.is_cut() {
            for (&cell, &value) in table.columns.iter().zip(values.iter()) {
                open.set(cell, value, builder);
            }
        }
        if values.len() < table.columns.len() {
            damaged(rest, builder);
        }
        self.table = Some(table);
        Some(())
    }

    /// `se0.sh0.cu2.simd0.wave0`
    fn title(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        let se = numbered(first, "se")?;
        let has_wgps = rest.clone().accept(".sa");
        let [array, unit] = if has_wgps { [".sa", ".wgp"] } else { [".sh", ".cu"] };
        let mut number = |name| rest.expect(name).and_then(|()| rest.decimal());
        let slot = (|| {
            let (array, unit) = (number(array)?, number(unit)?);
            Some(Slot { se, array, unit, simd: number(".simd")?, wave: number(".wave")?, has_wgps })
        })();
        if slot.is_none() && self.open.is_some() && rest.is_cut() {
            builder.cut_short();
        }
        self.begin(Some(slot?), Form::OldBlock, builder);
        Some(())
    }

    /// `ixSQ_WAVE_M0: 80000000 |`, `m0: 80000000 |` or `GPR_ALLOC[02090615]:`. The fields that umr decodes are
    /// passed over: their names vary, and they are decimal in some versions.
    fn cell(&mut self, name: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        let is_section = rest.accept("[");
        let value = if is_section { rest.dword() } else { rest.expect(":").and_then(|()| rest.dword()) }?;
        rest.expect(if is_section { "]" } else { "|" })?;
        let is_new = name.starts_with(b"ixSQ_WAVE_");
        if !(is_new || is_section || name[0].is_ascii_lowercase()) {
            return self.open.as_ref().map(drop);
        }
        let cell = Some(Cell::named(name)).filter(|&cell| cell != Cell::Unknown)?;
        let open = self.current(|open| open.form != Form::Row && open.draft.admits(cell, value), builder);
        if is_new {
            open.form = Form::NewBlock;
        }
        open.set(cell, value, builder);
        Some(())
    }

    /// `SGPRS[0..3] = { … }`, or the heading `SGPRS:` over rows without a name. Likewise `TTMP` and `TBA/TMA`.
    fn scalars(&mut self, part: Part, rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        if rest.accept("[") {
            // `SGPRS[6:9] == 0x1` is a field of COMPUTE_PGM_RSRC1.
            let mut field = rest.clone();
            field.decimal::<u8>().filter(|_| field.touches(b':')).is_none().then_some(())?;
            return self.scalar_row(part, rest, builder);
        }
        // RADV's trap handler has the same heading.
        self.open.as_ref().and(rest.expect(":"))?;
        self.advance(part, 0, builder);
        Some(())
    }

    /// `[   0..   3] = { … }` under a heading, or `[  0] = { … }`.
    fn bare_row(&mut self, rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        if let Some(number) = rest.attempt(sq::vgpr_number) {
            let open = self.advance(Part::Vgprs, number.into(), builder);
            open.reached.1 += 1;
            if let Some((values, lanes)) = sq::vgpr_row(rest, builder) {
                open.draft.wave.info.lanes = lanes.unwrap_or(open.draft.wave.info.lanes);
                open.draft.set_vgpr(number, &values);
            }
            return Some(());
        }
        let mut ahead = rest.clone();
        let number: u32 = ahead.decimal().filter(|_| ahead.accept(".."))?;
        match self.open.as_ref().map(|open| open.reached) {
            Some((part @ (Part::Sgprs | Part::TrapBase | Part::Ttmps), next)) if number >= next => {
                self.scalar_row(part, rest, builder)
            }
            // Without its heading, a row with a low number could be of SGPRs or of TTMPs.
            _ if number >= Scalar::TTMPS.into() => self.scalar_row(Part::Sgprs, rest, builder),
            _ => ahead.decimal::<u32>().and(ahead.expect("] = {")).map(|()| builder.torn_rows += 1),
        }
    }

    fn scalar_row(&mut self, part: Part, rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        let numbers = (|| {
            let first = u32::from(rest.decimal::<u8>()?);
            rest.expect("..")?;
            (rest.decimal() == Some(first + 3)).then_some(first).filter(|_| rest.accept("]"))
        })();
        let Some(first) = numbers else {
            damaged(rest, builder);
            return None;
        };
        let open = self.advance(part, first, builder);
        open.reached.1 += 4;
        let Some(values) = sq::braced(4, rest, builder) else { return Some(()) };
        // Before gfx10, what lies past VCC is not sure to be the TTMPs.
        let has_wgps = open.draft.wave.info.slot.is_some_and(|slot| slot.has_wgps);
        for (number, &value) in (first..).zip(values.iter()) {
            let cell = match part {
                Part::TrapBase => Cell::TrapBase,
                Part::Ttmps => Cell::operand(sq::TTMP0 + number),
                _ if number < sq::TTMP0 || has_wgps => Cell::operand(number),
                _ => Cell::Unknown,
            };
            open.set(cell, value, builder);
        }
        Some(())
    }

    /// `pgm[5@0x1000e10ac + 0x20 ] = 0xc40008cf`, or at first `pgm[4@100040a20] = 7e021101`.
    fn code_row(&mut self, marked: bool, rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        rest.expect("[")?;
        let row = (|| {
            let vmid = rest.decimal::<u8>().filter(|_| rest.accept("@"))?;
            let base = rest.hex()?;
            let offset = if rest.accept("+") { rest.hex()? } else { 0 };
            rest.expect("] =")?;
            Some((vmid, canonical(base.wrapping_add(offset)), rest.dword()?))
        })();
        let Some((vmid, address, word)) = row else {
            damaged(rest, builder);
            return Some(());
        };
        let rows =
            self.open.as_ref().filter(|open| open.reached.0 == Part::Code).map_or(0, |open| open.reached.1);
        self.shows_code = true;
        let open = self.advance(Part::Code, rows.saturating_add(1), builder);
        if open.draft.wave.info.slot.is_none() {
            open.draft.wave.info.vmid = Some(vmid);
        }
        if marked && open.marked.len() < 2 {
            open.marked.push(address);
        }
        if word != ABSENT {
            match open.code.last_mut() {
                Some((own, start, bytes)) if (*own, *start + bytes.len() as u64) == (vmid, address) => {
                    bytes.extend(word.to_le_bytes())
                }
                _ => open.code.push((vmid, address, word.to_le_bytes().into())),
            }
            builder.hints.sample(|| cursor::mnemonic(rest.clone().word()), Some(word));
        }
        Some(())
    }

    fn message(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        match first {
            b"No" if rest.accept("active waves") => {
                builder.fact("umr found no active waves. On a GPU with GFXOFF it needs `-go 0`");
            }
            b"No" if rest.accept("valid mapping for") => {
                builder.fact("umr found no mapping for some addresses, which its scan of the ring can cause");
            }
            b"Wave" if rest.accept("listing is unreliable") => {
                builder.warn("umr ran without `-O halt_waves`, which it needs to read GPRs and code");
            }
            b"THIS" if rest.accept("WAVE DATA IS POSSIBLY TAINTED") => {
                builder.warn("umr says that a wave may have changed while it was read");
            }
            _ => return None,
        }
        Some(())
    }
}

impl Table {
    /// The table that a row is from, by its length. The row must repeat the number of its `wave` in HW_ID.
    fn implied_by(values: &[u32], wave: u8) -> Option<Self> {
        [(CU_COLUMNS, false), (WGP_COLUMNS, true)].into_iter().find_map(|(names, has_wgps)| {
            let mut columns: Vec<_> = names.split(' ').map(|name| Cell::named(name.as_bytes())).collect();
            let id = Cell::Whole(Scalar::Hw(if has_wgps { HwReg::HwId1 } else { HwReg::HwId }));
            let id = values.get(columns.iter().position(|&cell| cell == id)?)?;
            let fits = columns.len().checked_sub(values.len())? <= 1 && id % 16 == u32::from(wave % 16);
            columns.truncate(values.len());
            fits.then_some(Self { columns, has_wgps })
        })
    }
}
