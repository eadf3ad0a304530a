//! The operands of memory instructions, whose presence and width depend on other fields.

use super::{Encoding, Field, Inst, Operand, Place, Role, Special, Type};

/// The value of SADDR that turns it off, beside `null`.
const NO_SADDR: u32 = 0x7f;

/// Coordinates and gradients for each value of DIM.
const DIMENSIONS: [(u8, u8); 8] = [(1, 2), (2, 4), (3, 6), (3, 4), (2, 2), (3, 4), (3, 4), (4, 4)];

pub(super) fn shape(inst: &mut Inst, bytes: &[u8]) -> Option<()> {
    match inst.opcode.encoding {
        Encoding::Smem => scalar(inst)?,
        Encoding::Mubuf | Encoding::Mtbuf => buffer(inst),
        Encoding::Flat | Encoding::Global | Encoding::Scratch => flat(inst),
        Encoding::Mimg => image(inst, bytes)?,
        Encoding::Exp => export(inst),
        // A tensor of two dimensions has only two groups of SGPRs.
        Encoding::Tensor if is_null(inst, Role::Src2) && is_null(inst, Role::Src3) => {
            inst.operands.truncate(2)
        }
        _ => return Some(()),
    }
    let returns = !inst.is_atomic() || inst.is_set(Field::Returns);
    if !returns || inst.is_set(Field::Lds) {
        resize(inst, Role::Dst, 0);
    }
    Some(())
}

/// No dwords removes the operand.
fn resize(inst: &mut Inst, role: Role, dwords: u8) {
    inst.operands.retain_mut(|operand| {
        if operand.role == role {
            operand.dwords = dwords;
        }
        operand.dwords > 0
    });
}

fn dwords(inst: &Inst, role: Role) -> u8 {
    inst.operand(role).map_or(0, |operand| operand.dwords)
}

fn is_null(inst: &Inst, role: Role) -> bool {
    inst.operand(role).is_some_and(|operand| operand.place == Place::Special(Special::Null))
}

/// Where IMM is clear and so is SOE, the offset field holds a register's number.
fn scalar(inst: &mut Inst) -> Option<()> {
    if !inst.has(Field::Imm) || inst.is_set(Field::Soe) {
        return Some(());
    }
    if inst.is_set(Field::Imm) {
        resize(inst, Role::Offset, 0);
    } else if let Some(index) = inst.operands.iter().position(|operand| operand.role == Role::Offset) {
        inst.operands[index].place = inst.table.register(inst.field(Field::Offset) & 0x7f)?;
    }
    Some(())
}

fn buffer(inst: &mut Inst) {
    resize(inst, Role::Address, (inst.field(Field::Idxen) + inst.field(Field::Offen)) as u8);
    if inst.is_set(Field::Tfe) {
        for role in [Role::Dst, Role::Data] {
            resize(inst, role, dwords(inst, role) + 1);
        }
    }
}

fn flat(inst: &mut Inst) {
    let no_saddr = inst.field(Field::Saddr) == NO_SADDR;
    let has_base = !no_saddr && !is_null(inst, Role::Base);
    let address = match inst.opcode.encoding {
        Encoding::Global | Encoding::Flat if has_base && inst.operand(Role::Base).is_some() => 1,
        Encoding::Scratch if inst.has(Field::Sve) => inst.field(Field::Sve) as u8,
        // Before SVE, one of the two is on; but gfx10.3 turns the VGPR on with `null`, and both off with
        // 0x7f.
        Encoding::Scratch if inst.has(Field::Dlc) => u8::from(is_null(inst, Role::Base)),
        Encoding::Scratch => u8::from(no_saddr),
        _ => 2,
    };
    resize(inst, Role::Address, address);
    if !has_base {
        resize(inst, Role::Base, 0);
    }
}

fn export(inst: &mut Inst) {
    let all = std::mem::take(&mut inst.operands);
    // Compressed, each of the first two registers holds two channels.
    let shift = inst.field(Field::Compr);
    inst.operands = (0..all.len())
        .filter(|channel| inst.field(Field::En) >> channel & 1 == 1)
        .map(|channel| Operand { place: all[channel >> shift].place, ..all[channel] })
        .collect();
}

fn image(inst: &mut Inst, bytes: &[u8]) -> Option<()> {
    let is_ray = inst.opcode.mnemonic.contains("intersect_ray");
    if !is_ray {
        image_data(inst);
    }
    if !inst.has(Field::Dim) {
        // Only the descriptor says how many coordinates there are.
        return Some(());
    }
    let index = inst.operands.iter().position(|operand| operand.role == Role::Address)?;
    let registers = address_registers(inst, bytes)?;
    let mut widths = if is_ray { ray_operands(inst) } else { vec![1; address_dwords(inst).into()] };
    // gfx10 has room to name every dword. In later chips the last register named starts all that are left.
    if is_ray && registers.len() > 5 {
        widths = vec![1; widths.iter().sum::<u8>().into()];
    }
    if widths.len() > registers.len() {
        let rest = widths.drain(registers.len() - 1..).sum();
        widths.push(if rest > 12 { 16 } else { rest });
    }
    let operands = (registers.into_iter().zip(widths))
        .map(|(number, dwords)| Operand::new(Role::Address, Place::Vgpr(number), dwords, Type::B32));
    inst.operands.splice(index..=index, operands);
    Some(())
}

fn image_data(inst: &mut Inst) {
    let gathers = dwords(inst, Role::Dst) == 4;
    let mut count = if gathers { 4 } else { inst.field(Field::Dmask).count_ones().max(1) as u8 };
    // gfx8, the one family without A16, gives each 16-bit value a dword.
    if inst.is_set(Field::D16) && inst.has(Field::A16) {
        count = count.div_ceil(2);
    }
    count += u8::from(inst.is_set(Field::Tfe));
    resize(inst, Role::Data, count);
    resize(inst, Role::Dst, if inst.opcode.mnemonic.contains("cmpswap") { count.div_ceil(2) } else { count });
}

/// The VGPR numbers that an image instruction names, with those in the dwords that NSA appends.
fn address_registers(inst: &mut Inst, bytes: &[u8]) -> Option<Vec<u8>> {
    let mut registers = vec![inst.field(Field::Vaddr) as u8];
    if inst.has(Field::Vaddr1_3) {
        registers.extend(&inst.field(Field::Vaddr1_3).to_le_bytes()[..3]);
        registers.extend(inst.has(Field::Vaddr4).then(|| inst.field(Field::Vaddr4) as u8));
    }
    let start = inst.size;
    inst.size += 4 * inst.field(Field::Nsa) as usize;
    registers.extend(bytes.get(start..inst.size)?);
    Some(registers)
}

/// The mnemonic's parts list what goes with the coordinates.
fn address_dwords(inst: &Inst) -> u8 {
    let count =
        |names: &[&str]| inst.opcode.mnemonic.split('_').filter(|part| names.contains(part)).count() as u8;
    let (coordinates, gradients) = DIMENSIONS[inst.field(Field::Dim) as usize];
    let coordinates = if count(&["resinfo"]) > 0 { 1 } else { coordinates + count(&["l", "cl", "mip"]) };
    // 16-bit gradients are packed by direction.
    let gradients = if count(&["g16"]) > 0 { (gradients / 2).next_multiple_of(2) } else { gradients };
    let coordinates = if inst.is_set(Field::A16) { coordinates.div_ceil(2) } else { coordinates };
    count(&["o", "b", "c"]) + count(&["d", "cd"]) * gradients + coordinates
}

/// The node, the ray's extent, its origin, its direction, and the direction's inverse or else the child
/// nodes.
fn ray_operands(inst: &Inst) -> Vec<u8> {
    let node = if inst.opcode.mnemonic.contains("bvh64") { 2 } else { 1 };
    match inst.opcode.mnemonic {
        "image_bvh_dual_intersect_ray" => vec![2, 2, 3, 3, 2],
        "image_bvh8_intersect_ray" => vec![2, 2, 3, 3, 1],
        _ if inst.is_set(Field::A16) => vec![node, 1, 3, 3],
        _ => vec![node, 1, 3, 3, 3],
    }
}
