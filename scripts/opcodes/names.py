"""What a mnemonic says that LLVM's text does not: the operation, and the types of its operands."""

import re
from collections.abc import Callable

SMALL = {"ubyte": "u8", "sbyte": "i8", "byte": "b8", "ushort": "u16", "sshort": "i16", "short": "b16"}

# To gfx11's names, in order. They apply to the mnemonics that gfx11 lacks.
RENAMES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"^v_dual_", "v_"),
    # gfx1250
    (r"^s_(get|set|swap)_pc_i64", r"s_\1pc_b64"),
    (r"^s_(call|rfe)_i64", r"s_\1_b64"),
    # gfx12
    (r"^s_(add|sub)_co_ci_u32", lambda m: {"add": "s_addc_u32", "sub": "s_subb_u32"}[m[1]]),
    (r"^(s_addk?|s_sub|v_mad)_co_", r"\1_"),
    (r"^([sv]_|ds_|.*_atomic_)(.*)_num_", r"\1\2_"),
    (r"^ds_(param|direct)_load", r"lds_\1_load"),
    (r"_atomic_sub_clamp_u32", "_atomic_csub_u32"),
    (r"^s_wait_alu", "s_waitcnt_depctr"),
    (r"^export", "exp"),
    # Scalar and vector ALU
    (r"^s_(and|or)n2_", r"s_\1_not1_"),
    (r"^s_(and|or)n1_", r"s_\1_not0_"),
    (r"^s_ff1_", "s_ctz_"),
    (r"^s_flbit_i32_b", "s_clz_i32_u"),
    (r"^s_flbit_i32", "s_cls_i32"),
    (r"^s_inst_prefetch", "s_set_inst_prefetch_distance"),
    (r"^v_ffbh_u32", "v_clz_i32_u32"),
    (r"^v_ffbl_b32", "v_ctz_i32_b32"),
    (r"^v_ffbh_i32", "v_cls_i32"),
    (r"^v_addc(_co)?_u32", "v_add_co_ci_u32"),
    (r"^v_subb(rev)?(_co)?_u32", r"v_sub\1_co_ci_u32"),
    (r"^v_(add|sub|subrev)_([iu]32)$", r"v_\1_nc_\2"),
    (r"^v_(add|sub)_([iu]16)$", r"v_\1_nc_\2"),
    (r"^v_(mul|fma|fmac)_legacy_f32", r"v_\1_dx9_zero_f32"),
    (r"^v_cvt_rpi_", "v_cvt_nearest_"),
    (r"^v_cvt_flr_", "v_cvt_floor_"),
    (r"^v_cvt_pk(rtz|norm)_", r"v_cvt_pk_\1_"),
    (r"^v_dot2c_f32_f16", "v_dot2acc_f32_f16"),
    (r"^(v_cmpx?)_tru_", r"\1_t_"),
    # LDS
    (r"^ds_read", "ds_load"),
    (r"^ds_write", "ds_store"),
    (r"^ds_wrxchg", "ds_storexchg"),
    (r"^(ds_load|ds_store|ds_storexchg)2st64", r"\1_2addr_stride64"),
    (r"^(ds_load|ds_store|ds_storexchg)2", r"\1_2addr"),
    # Memory
    (r"_dword(x(\d+))?(_addtid)?$", lambda m: f"{m[3] or ''}_b{32 * int(m[2] or 1)}"),
    (r"_(ubyte|sbyte|byte|ushort|sshort|short)(_d16(_hi)?)?$", lambda m: f"{m[2] or ''}_{SMALL[m[1]]}"),
    (r"_format_d16(_hi)?_", r"_d16\1_format_"),
    (r"^(?!image)(.*_atomic)_f(min|max|cmpswap)(_x2)?$", lambda m: f"{m[1]}_{m[2]}_f{64 if m[3] else 32}"),
    (r"^(?!image)(.*_atomic)_([su])(min|max)(_x2)?$",
     lambda m: atomic(m[1], m[3], m[2].replace("s", "i"), m[4])),
    (r"^(?!image)(.*_atomic)_(swap|cmpswap|and|or|xor)(_x2)?$", lambda m: atomic(m[1], m[2], "b", m[3])),
    (r"^(?!image)(.*_atomic)_(add|sub|csub|inc|dec)(_x2)?$", lambda m: atomic(m[1], m[2], "u", m[3])),
]  # fmt: skip


def atomic(head: str, name: str, kind: str, double: str | None) -> str:
    return f"{head}_{name}_{kind}{64 if double else 32}"


def operation(mnemonic: str, has_carry: bool, gfx11: set[str]) -> str:
    """`ds_cmpst` keeps its name: `ds_cmpstore` takes the same operands in the other order."""
    if has_carry:
        mnemonic = re.sub(r"^v_(add|sub|subrev)_u32", r"v_\1_co_u32", mnemonic)
    if mnemonic not in gfx11 or mnemonic.startswith("v_dual_"):
        for pattern, replacement in RENAMES:
            mnemonic = re.sub(pattern, replacement, mnemonic)
    return mnemonic


# The operands whose type is not the one that the mnemonic ends in.
TYPES = [
    (r"v_cmp", "dst", "mask"),
    (r"v_", "carry", "mask"),
    (r"v_(dual_)?cndmask|v_(addc|subb)|v_.*_co_ci_", "src2", "mask"),
    (r"v_mad_[iu]32_[iu]16|v_(dual_)?dot2.*_[fiu]32_", "src2", "b32"),
    (r"v_mad_(co_|nc_)?i64", "src2", "i64"),
    (r"v_dot2_f16", "src2", "f16"),
    (r"v_dot2_bf16", "src2", "bf16"),
    (r"v_ldexp_f16|v_cmpx?_class_f16", "src1", "i16"),
    (r"v_sat_pk_u8_i16", "dst", "i16"),
    (r"s_pack|s_sext|v_sat_pk|s_cvt_hi|v_s?[wm][fm]ma|v_.*_mix", "src.", "b32"),
    (r"v_sad_u16|v_s_|v_interp_p1", "dst", "b32"),
    (r"v_sad_u16", "src.", "b32"),
    (r"v_cvt_sr_[fb][pf]8_f16", "src1", "b32"),
    (r"v_cvt_scale_|v_cvt_f16_[fb][pf]8", "src0", "b32"),
    (r"v_cvt_sr_pk|v_cvt_scalef32_(sr_)?pk8", "dst", "b32"),
    (r"v_cvt_pk_[fb][pf]8_f16|v_sat_pk4", "dst", "i16"),
    (r"v_cvt_pk_[fb][pf]8_f16", "src0", "pk_f16"),
    (r"v_cvt_pk_f16_[fb][pf]8", "src0", "i16"),
    (r"v_cvt_scale", "src[12]", "b32"),
    (r"v_interp_p(1ll|1lv|2|2_legacy)_f16", "src0", "b32"),
]


def operand_type(mnemonic: str, role: str, dwords: int) -> str:
    """As the table spells it: `f16`, `b64`, `b32x4`."""
    for pattern, roles, known in TYPES:
        if re.match(pattern, mnemonic) and re.match(roles, role) and (dwords == 1 or known != "b32"):
            return known
    suffixes: list[tuple[str, str]] = re.findall(r"_(bf|[biuf])(\d+)", mnemonic)
    if not suffixes or not re.match(r"[sv]_", mnemonic) or not re.match(r"dst|src", role):
        return f"b32x{dwords}".removesuffix("x1")
    kind, bits = suffixes[0 if role == "dst" else -1]
    packed = re.match(
        r"v_(cvt_pk|cvt_scalef32_pk|pack|pk_)" if role == "dst" else r"v_(pk_|(dual_)?dot2)", mnemonic
    )
    if dwords == 1 and bits == "16" and not (role == "dst" and mnemonic.startswith("s_")):
        return ("pk_" if packed else "") + (kind if "f" in kind else "i") + bits
    if dwords == 2 and not re.match(
        r"v_pk_|v_s?[wm][fm]ma|s_.*load|v_cvt_(pk|scale)", mnemonic.replace("mfma_f64", "")
    ):
        return kind + bits if bits == "64" and kind in "if" else "b64"
    return f"b32x{dwords}".removesuffix("x1")
