//! LLVM's syntax for the immediates that are not plain numbers.

use super::format::Field;
use super::inst::{Inst, hwreg_parts};
use super::table::Style;

pub(super) fn text(inst: &Inst, field: Field, style: Style) -> String {
    let value = inst.field(field);
    match style {
        Style::Optional if value == 0 => String::new(),
        Style::Optional | Style::Branch => value.to_string(),
        Style::Number if value <= 64 => value.to_string(),
        Style::Number | Style::Hex => signed_hex(value as i32),
        Style::Waitcnt => waitcnt(inst),
        Style::Depctr => depctr(inst, value),
        Style::Delay => delay(value),
        Style::Hwreg => hwreg(inst, value),
        Style::Sendmsg => sendmsg(inst, value),
        Style::GprIdx if value > 15 => format!("{value:#x}"),
        Style::GprIdx => format!("gpr_idx({})", set_names(&["SRC0", "SRC1", "SRC2", "DST"], value).join(",")),
        Style::Version => version(inst, value),
        Style::Attr => format!("attr{}.{}", value >> 2, ["x", "y", "z", "w"][value as usize & 3]),
        Style::Param => ["p10", "p20", "p0"]
            .get(value as usize)
            .map_or_else(|| format!("invalid_param_{value}"), ToString::to_string),
        Style::Target => {
            inst.table.symbol("target", value).map_or_else(|| format!("invalid_target_{value}"), Into::into)
        }
    }
}

pub(super) fn signed_hex(value: i32) -> String {
    format!("{}{:#x}", if value < 0 { "-" } else { "" }, value.unsigned_abs())
}

fn set_names<'a>(names: &[&'a str], bits: u32) -> Vec<&'a str> {
    names.iter().zip(0..).filter(|(_, bit)| bits >> bit & 1 == 1).map(|(&name, _)| name).collect()
}

/// Of counters, each with its value and its largest value, those that wait; or all, if none does.
fn counters(all: &[(&str, u32, u32)]) -> String {
    let idle = all.iter().all(|(_, value, max)| value == max);
    let shown = all.iter().filter(|(_, value, max)| idle || value != max);
    shown.map(|(name, value, _)| format!("{name}({value})")).collect::<Vec<_>>().join(" ")
}

fn waitcnt(inst: &Inst) -> String {
    let fields = [("vmcnt", Field::Vmcnt), ("expcnt", Field::Expcnt), ("lgkmcnt", Field::Lgkmcnt)];
    counters(&fields.map(|(name, field)| (name, inst.field(field), inst.field_max(field))))
}

fn depctr(inst: &Inst, value: u32) -> String {
    const FIELDS: [(&str, u32, u32); 7] = [
        ("depctr_hold_cnt", 7, 1),
        ("depctr_sa_sdst", 0, 1),
        ("depctr_va_vdst", 12, 15),
        ("depctr_va_sdst", 9, 7),
        ("depctr_va_ssrc", 8, 1),
        ("depctr_va_vcc", 1, 1),
        ("depctr_vm_vsrc", 2, 7),
    ];
    let fields = &FIELDS[usize::from(!inst.has(Field::HoldCnt))..];
    let known: u32 = fields.iter().map(|(_, shift, max)| max << shift).sum();
    if value & !known != 0 {
        return format!("{value:#x}");
    }
    counters(&fields.iter().map(|&(name, shift, max)| (name, value >> shift & max, max)).collect::<Vec<_>>())
}

fn delay(value: u32) -> String {
    let dependency = |id| match id {
        1..=4 => format!("VALU_DEP_{id}"),
        5..=7 => format!("TRANS32_DEP_{}", id - 4),
        8 => "FMA_ACCUM_CYCLE_1".into(),
        9..=11 => format!("SALU_CYCLE_{}", id - 8),
        _ => id.to_string(),
    };
    let (first, skip, second) = (value & 15, value >> 4 & 7, value >> 7 & 15);
    let parts = [
        (first != 0).then(|| format!("instid0({})", dependency(first))),
        (skip == 1).then(|| "instskip(NEXT)".into()),
        (skip > 1).then(|| format!("instskip(SKIP_{})", skip - 1)),
        (second != 0).then(|| format!("instid1({})", dependency(second))),
    ];
    parts.into_iter().flatten().reduce(|all, part| format!("{all} | {part}")).unwrap_or("0".into())
}

fn hwreg(inst: &Inst, value: u32) -> String {
    let (id, first, count) = hwreg_parts(value);
    let name = inst.table.symbol("hwreg", id).map_or(id.to_string(), |name| format!("HW_REG_{name}"));
    if (first, count) == (0, 32) {
        format!("hwreg({name})")
    } else {
        format!("hwreg({name}, {first}, {count})")
    }
}

fn sendmsg(inst: &Inst, value: u32) -> String {
    // Messages that return took the bits of the operation and the stream for a longer id.
    let long_ids = inst.table.symbol("sendmsg", 0x80).is_some();
    let (id, operation, stream) =
        if long_ids { (value & 0xff, 0, 0) } else { (value & 15, value >> 4 & 7, value >> 8 & 3) };
    let known = id | operation << 4 | stream << 8;
    match inst.table.symbol("sendmsg", known) {
        Some(name) => format!("sendmsg({name})"),
        None if known == value => format!("sendmsg({id}, {operation}, {stream})"),
        None => value.to_string(),
    }
}

fn version(inst: &Inst, value: u32) -> String {
    if value & 0x1f00 != 0 {
        return format!("{value:#x}");
    }
    let number = inst.table.symbol("version", value & 0xff).map_or((value & 0xff).to_string(), Into::into);
    let flags = set_names(&["UC_VERSION_W64_BIT", "UC_VERSION_W32_BIT", "UC_VERSION_MDP_BIT"], value >> 13);
    flags.iter().enumerate().fold(number, |all, (count, flag)| match count {
        0 => format!("{all}|{flag}"),
        _ => format!("({all})|{flag}"),
    })
}

/// The offset of `ds_swizzle_b32`.
pub(super) fn swizzle(inst: &Inst, value: u32) -> String {
    match value {
        0xe000.. if inst.table.prints_as_llvm_22 => return format!("swizzle(FFT,{})", value & 31),
        0xc000.. if inst.table.prints_as_llvm_22 => {
            return format!("swizzle(ROTATE,{},{})", value >> 10 & 1, value >> 5 & 31);
        }
        _ => {}
    }
    if value >> 8 == 0x80 {
        let [a, b, c, d] = [0, 2, 4, 6].map(|shift| value >> shift & 3);
        return format!("swizzle(QUAD_PERM,{a},{b},{c},{d})");
    }
    if value >= 0x8000 {
        return value.to_string();
    }
    let (and, or, xor) = (value & 31, value >> 5 & 31, value >> 10 & 31);
    let group = 32 - and;
    if (and, or) == (31, 0) && xor.is_power_of_two() {
        format!("swizzle(SWAP,{xor})")
    } else if (and, or) == (31, 0) && xor > 0 && (xor + 1).is_power_of_two() {
        format!("swizzle(REVERSE,{})", xor + 1)
    } else if group > 1 && group.is_power_of_two() && or < group && xor == 0 {
        format!("swizzle(BROADCAST,{group},{or})")
    } else {
        // What becomes of each bit of the lane's number when it is 0 and when it is 1.
        let (from_0, from_1) = (or ^ xor, (and | or) ^ xor);
        let effect =
            |bit: u32| ['0', 'p', 'i', '1'][((from_0 >> bit & 1) * 2 + (from_1 >> bit & 1)) as usize];
        format!("swizzle(BITMASK_PERM,\"{}\")", (0..5).rev().map(effect).collect::<String>())
    }
}

/// gfx12's TH, whose meaning depends on the kind of access and on its scope.
pub(super) fn temporal_hint(inst: &Inst) -> String {
    let (hint, scope) = (inst.field(Field::Th), inst.field(Field::Scope));
    let stores = inst.opcode.mnemonic.contains("store");
    let (kind, names) = match (inst.is_atomic(), stores) {
        (true, _) if hint >= 4 && scope < 2 => return format!("TH_ATOMIC_{hint:#x}"),
        (true, _) => {
            ("ATOMIC", ["RETURN", "NT", "NT_RETURN", "CASCADE_RT", "CASCADE_RT", "CASCADE_NT", "CASCADE_NT"])
        }
        (_, true) => (
            "STORE",
            [
                "NT",
                "HT",
                if inst.table.prints_as_llvm_22 { "WB" } else { "RT_WB" },
                "NT_RT",
                "RT_NT",
                "NT_HT",
                "NT_WB",
            ],
        ),
        _ if hint == 7 => return format!("{hint:#x}"),
        _ => ("LOAD", ["NT", "HT", "LU", "NT_RT", "RT_NT", "NT_HT", ""]),
    };
    let bypasses = !inst.is_atomic() && (hint, scope) == (3, 3);
    format!("TH_{kind}_{}", if bypasses { "BYPASS" } else { names[hint as usize - 1] })
}
