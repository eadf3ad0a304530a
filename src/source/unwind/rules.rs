//! The call-frame information that AMD's clang writes into `.debug_frame`.
//!
//! gimli stops at `DW_CFA_LLVM_def_aspace_cfa`, with which each of its functions begins, so it is read here.
#![allow(non_upper_case_globals, reason = "patterns name DWARF's constants as the standard spells them")]

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::constants::*;
use gimli::{LittleEndian, Reader};

use crate::source::expression::{Bytes, Expression, Op, Parser, space};

const DW_CFA_LLVM_def_aspace_cfa: DwCfa = DwCfa(0x30);
const DW_CFA_LLVM_def_aspace_cfa_sf: DwCfa = DwCfa(0x31);
/// What a common entry has in place of a function entry's pointer to one.
const COMMON_ENTRY: u32 = u32::MAX;
const MAX_REMEMBERED: usize = 16;

/// The rules at one address.
#[derive(Clone, Default)]
pub struct Rules {
    pub cfa: Option<Expression>,
    /// By DWARF number: where the caller's value is. Each expression starts with the CFA on the stack.
    pub registers: BTreeMap<u16, Expression>,
}

#[derive(Default)]
pub struct FrameTable {
    section: Vec<u8>,
    /// Each function's code, and where its instructions and its common entry are in the section. By address.
    functions: Vec<(Range<u64>, Range<usize>, usize)>,
}

impl FrameTable {
    /// Takes the entries up to the first that is damaged.
    pub fn new(section: Vec<u8>) -> Self {
        let (mut functions, mut next) = (Vec::new(), 0);
        while let Some(mut body) = entry(&section, next) {
            next += 4 + body.len();
            let (common, start, bytes) = (body.read_u32(), body.read_u64(), body.read_u64());
            if let (Ok(common), Ok(start), Ok(bytes)) = (common, start, bytes)
                && common != COMMON_ENTRY
            {
                functions.push((
                    start..start.saturating_add(bytes),
                    next - body.len()..next,
                    common as usize,
                ));
            }
        }
        functions.sort_by_key(|(code, ..)| code.start);
        Self { section, functions }
    }

    pub fn rules_at(&self, address: u64) -> Option<Rules> {
        let after = self.functions.partition_point(|(code, ..)| code.start <= address);
        let (code, own, common) = self.functions[..after].last().filter(|it| it.0.contains(&address))?;
        let mut common = entry(&self.section, *common)?;
        let (_id, version) = (common.read_u32().ok()?, common.read_u8().ok()?);
        // LLVM's augmentations for amdgcn, such as `[llvm:v0.0]`, add no fields.
        common.read_null_terminated_slice().ok()?;
        common.skip(if version >= 4 { 2 } else { 0 }).ok()?;
        let mut reader = RuleReader {
            code_factor: common.read_uleb128().ok()?,
            data_factor: common.read_sleb128().ok()?,
            address: code.start,
            ..RuleReader::default()
        };
        let _return_column = common.read_uleb128().ok()?;
        reader.run(common, address)?;
        reader.initial = reader.rules.clone();
        reader.run(Bytes::new(&self.section[own.clone()], LittleEndian), address)?;
        Some(reader.rules)
    }
}

/// What follows the length of the entry at `offset`.
fn entry(section: &[u8], offset: usize) -> Option<Bytes<'_>> {
    let mut rest = Bytes::new(section.get(offset..)?, LittleEndian);
    let length = rest.read_u32().ok()?;
    rest.split(length as usize).ok()
}

#[derive(Default)]
struct RuleReader {
    code_factor: u64,
    data_factor: i64,
    address: u64,
    rules: Rules,
    initial: Rules,
    remembered: Vec<Rules>,
}

impl RuleReader {
    fn run(&mut self, mut code: Bytes, until: u64) -> Option<()> {
        while !code.is_empty() && self.address <= until {
            self.step(&mut code)?;
        }
        Some(())
    }

    fn step(&mut self, code: &mut Bytes) -> Option<()> {
        let byte = code.read_u8().ok()?;
        // Three instructions have their first operand in the low six bits.
        let (opcode, low) =
            if byte < 0x40 { (DwCfa(byte), None) } else { (DwCfa(byte & 0xc0), Some(byte & 0x3f)) };
        let factor = self.data_factor;
        let register = |code: &mut Bytes| low.map(u16::from).or_else(|| code.read_uleb128_u16().ok());
        let unsigned = |code: &mut Bytes| code.read_uleb128().ok();
        let offset = |code: &mut Bytes| match opcode {
            DW_CFA_def_cfa | DW_CFA_def_cfa_offset | DW_CFA_LLVM_def_aspace_cfa => {
                Some(unsigned(code)? as i64)
            }
            DW_CFA_offset | DW_CFA_offset_extended => Some((unsigned(code)? as i64).wrapping_mul(factor)),
            _ => Some(code.read_sleb128().ok()?.wrapping_mul(factor)),
        };
        let expression = |code: &mut Bytes| {
            let length = unsigned(code)?;
            Parser::new(None).parse(code.split(length as usize).ok()?)
        };
        let based =
            |register, offset, space| Some([Op::Constant(space), Op::BasedInSpace(register, offset)].into());
        let old_cfa = match self.rules.cfa.as_deref() {
            Some(&[Op::Constant(space), Op::BasedInSpace(register, offset)]) => {
                Some((register, offset, space))
            }
            _ => None,
        };
        match opcode {
            DW_CFA_nop => {}
            DW_CFA_advance_loc => self.advance(low?.into()),
            DW_CFA_advance_loc1 => self.advance(code.read_u8().ok()?.into()),
            DW_CFA_advance_loc2 => self.advance(code.read_u16().ok()?.into()),
            DW_CFA_advance_loc4 => self.advance(code.read_u32().ok()?.into()),
            DW_CFA_set_loc => self.address = code.read_u64().ok()?,
            DW_CFA_remember_state if self.remembered.len() < MAX_REMEMBERED => {
                self.remembered.push(self.rules.clone())
            }
            DW_CFA_restore_state => self.rules = self.remembered.pop()?,
            DW_CFA_def_cfa | DW_CFA_def_cfa_sf => {
                self.rules.cfa = based(register(code)?, offset(code)?, space::GLOBAL)
            }
            DW_CFA_LLVM_def_aspace_cfa | DW_CFA_LLVM_def_aspace_cfa_sf => {
                self.rules.cfa = based(register(code)?, offset(code)?, unsigned(code)?)
            }
            DW_CFA_def_cfa_register => self.rules.cfa = based(register(code)?, old_cfa?.1, old_cfa?.2),
            DW_CFA_def_cfa_offset | DW_CFA_def_cfa_offset_sf => {
                self.rules.cfa = based(old_cfa?.0, offset(code)?, old_cfa?.2)
            }
            DW_CFA_def_cfa_expression => self.rules.cfa = Some(expression(code)?),
            _ => {
                let number = register(code)?;
                let rule: Expression = match opcode {
                    DW_CFA_offset | DW_CFA_offset_extended | DW_CFA_offset_extended_sf => {
                        [Op::OffsetConstant(offset(code)? as u64)].into()
                    }
                    DW_CFA_register => [Op::Register(code.read_uleb128_u16().ok()?)].into(),
                    DW_CFA_same_value => [Op::Register(number)].into(),
                    DW_CFA_undefined => [Op::Undefined].into(),
                    DW_CFA_expression => expression(code)?,
                    DW_CFA_val_expression => {
                        expression(code)?.iter().cloned().chain([Op::StackValue]).collect()
                    }
                    DW_CFA_restore | DW_CFA_restore_extended => {
                        self.initial.registers.get(&number).cloned().unwrap_or([Op::Register(number)].into())
                    }
                    _ => return None,
                };
                self.rules.registers.insert(number, rule);
            }
        }
        Some(())
    }

    fn advance(&mut self, steps: u64) {
        self.address = self.address.saturating_add(steps.saturating_mul(self.code_factor));
    }
}
