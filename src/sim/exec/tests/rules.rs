//! Rules of the ISA guides that compiled kernels do not show, each on a few lines of assembly.

use std::process::Command;

use super::state::Striped;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::decode;
use crate::model::{HwReg, Scalar, Vector};
use crate::sim::exec::{Direction, Fault, Op, Outcome, Segment};
use crate::sim::wave::Wave;

/// A full wave whose v0 holds the lane's number, after it has run `source` as far as it can.
fn run(gpu: &str, source: &str) -> (Wave, Outcome) {
    let (gpu, lanes) = gpu.split_once(":w").unwrap_or((gpu, ""));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, source.replace(';', "\n")).unwrap();
    let flags = ["-triple=amdgcn-amd-amdhsa", "-show-encoding", &format!("-mcpu={gpu}")];
    let output = Command::new("llvm-mc-22")
        .args(flags)
        .args((lanes == "64").then_some("-mattr=+wavefrontsize64"))
        .arg(file.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let chip = Chip::named(gpu).unwrap();
    let mut wave = Wave::new(chip, if chip.wave32 && lanes.is_empty() { 32 } else { 64 }, 40, 0);
    wave.share_vgprs(if lanes == "64" { 8 } else { 0 });
    wave.set_field(HwReg::Mode, "FP_DENORM", 15);
    wave.set_scalar(Scalar::Exec, u64::MAX);
    (0..).zip(wave.vector_mut(Vector::Vgpr(0)).unwrap()).for_each(|(lane, value)| *value = lane);
    let mut memory = Striped { page: (0..=255).cycle().take(0x1000).collect(), lds: vec![0x81; 256] };
    if source.contains("_tr_") {
        memory.lds = memory.page.clone();
    }
    let text = String::from_utf8(output.stdout).unwrap();
    let encodings = text.lines().filter_map(|line| line.split_once("encoding: [")?.1.strip_suffix(']'));
    let code = hex::decode(encodings.collect::<String>().replace("0x", "").replace(',', "")).unwrap();
    while wave.pc < code.len() as u64 {
        let inst =
            decode(chip, wave.lanes(), &code[wave.pc as usize..]).unwrap().in_banks(wave.mode.vgpr_banks);
        match Op::new(&inst, chip, wave.lanes()).execute(&mut wave, &mut memory) {
            Outcome::Next | Outcome::StateChanged => {}
            outcome => return (wave, outcome),
        }
    }
    (wave, Outcome::Next)
}

/// Each case is a GPU, its source, and what lane 2 of v1 then holds.
#[track_caller]
fn assert_results(cases: &[(&str, &str, u32)]) {
    let wrong = cases.iter().filter_map(|&(gpu, source, right)| {
        let (wave, outcome) = run(gpu, source);
        let result = wave.vector(Vector::Vgpr(1)).unwrap()[2];
        ((result, &outcome) != (right, &Outcome::Next))
            .then(|| format!("{gpu}: `{source}` gave {result:#x}, {outcome:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn modifiers_and_parts_of_registers() {
    assert_results(&[
        ("gfx900", "v_mov_b32 v1, -1; v_add_u16 v1, 3, v0", 5),
        ("gfx900", "v_mov_b32 v1, -1; v_mad_u16 v1, 3, v0, 1", 0xffff_0007),
        ("gfx1030", "v_mov_b32 v1, -1; v_add_nc_u16 v1, 3, v0", 0xffff_0005),
        ("gfx900", "v_sub_u32 v1, v0, 3 clamp", 0),
        ("gfx900", "v_add_f32 v1, 0.5, 4.0 clamp", 1f32.to_bits()),
        ("gfx900", "v_add_f32 v1, 0.5, 4.0 mul:2", 4.5f32.to_bits()),
        ("gfx1030", "s_denorm_mode 0; v_add_f32 v1, 0.5, 4.0 mul:2", 9f32.to_bits()),
        ("gfx900", "v_sub_u32_sdwa v1, 0, v0 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT", 0xffff_fe00),
        ("gfx1100", "v_mov_b32 v2, 7; v_dual_mov_b32 v2, v1 :: v_dual_mov_b32 v1, v2", 7),
        ("gfx90a", "v_mov_b32 v2, 7; v_pk_mov_b32 v[0:1], v[2:3], v[0:1] op_sel:[0,0]", 2),
        ("gfx900", "v_mov_b32 v3, 9; s_set_gpr_idx_on 3, gpr_idx(SRC0); v_mov_b32 v1, v0", 9),
        ("gfx900", "v_swap_b32 v1, v0", 2),
        ("gfx900", "s_mov_b32 ttmp2, 5; v_mov_b32 v1, ttmp2", 0),
        ("gfx900", "v_mov_b32 v1, src_vccz", 1),
    ]);
}

#[test]
fn eight_bit_floats_differ_between_cdna3_and_rdna4() {
    let source = "v_mov_b32 v2, 0x7e00; v_cvt_f32_fp8";
    assert_results(&[
        ("gfx942", &format!("{source}_sdwa v1, v2 src0_sel:BYTE_1"), 224f32.to_bits()),
        ("gfx1201", &format!("{source}_e64 v1, v2 byte_sel:1"), 448f32.to_bits()),
        ("gfx942", "v_cvt_pk_fp8_f32 v1, 1.0, -0.5 op_sel:[0,0,1]", 0xb840_0000),
        ("gfx1201", "v_cvt_pk_bf8_f32 v1, 1.0, 1e9", 0x7c3c),
        ("gfx1201", "v_cvt_sr_fp8_f32 v1, 1.03125, -1 byte_sel:2", 0x39_0000),
        ("gfx1201", "v_mov_b32 v2, 0x38000000; v_cvt_pk_f32_fp8_e64 v[0:1], v2 op_sel:[1,0]", 1f32.to_bits()),
    ]);
}

#[test]
fn what_is_out_of_range_reads_as_zero() {
    let load = |descriptor: &str| {
        format!("{descriptor}; v_lshlrev_b32 v2, 3, v0; buffer_load_dwordx2 v[0:1], v2, s[0:3], 0 offen")
    };
    assert_results(&[
        ("gfx900", &load("s_mov_b32 s2, 24"), 0x1716_1514),
        ("gfx900", &load("s_mov_b32 s2, 20"), 0),
        ("gfx1030", &load("s_mov_b32 s2, 20; s_mov_b32 s3, 0x30000000"), 0),
        ("gfx1030", &load("s_mov_b32 s2, 20; s_mov_b32 s3, 0x20000000"), 0x1716_1514),
        ("gfx900", "v_lshlrev_b32 v2, 6, v0; ds_read_b32 v1, v2", 0x8181_8181),
        ("gfx900", "v_lshlrev_b32 v1, 7, v0; ds_read_b32 v1, v1", 0),
    ]);
}

#[test]
fn a_fault_names_exactly_the_bad_lanes() {
    let (_, outcome) =
        run("gfx1030", "v_lshlrev_b32 v1, 9, v0; global_store_dword v1, v0, s[0:1] offset:510");
    let fault =
        Fault { segment: Segment::Global, direction: Direction::Write, lanes: 0xff80_ff80, address: 4094 };
    assert_eq!(outcome, Outcome::Fault(Box::new(fault)));
}

#[test]
fn only_enabled_float_exceptions_trap() {
    let enabling = |mask: u8, instruction: &str| {
        run("gfx900", &format!("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 12, 7), {mask}; {instruction}")).1
    };
    assert_eq!(enabling(0x7f, "v_add_f32 v1, 1.0, 2.0"), Outcome::Next);
    assert_eq!(enabling(0x7f, "v_sqrt_f32 v1, -1.0"), Outcome::FloatException(1));
    assert_eq!(enabling(0x7f, "v_rcp_f32 v1, 0"), Outcome::FloatException(4));
    assert_eq!(enabling(0x7f, "v_rcp_iflag_f32 v1, 0"), Outcome::FloatException(64));
    assert_eq!(enabling(0x3f, "v_rcp_iflag_f32 v1, 0"), Outcome::Next);
    assert_eq!(enabling(0x7b, "v_rcp_f32 v1, 0"), Outcome::Next);
    assert_eq!(enabling(0x1f, "v_mov_b32 v1, 1e30; v_mul_f32 v1, v1, v1"), Outcome::FloatException(8));
}

#[test]
fn an_instruction_that_we_lack_is_not_skipped() {
    let (wave, outcome) = run("gfx900", "s_nop 0; image_load v[0:3], v4, s[8:15] dmask:0xf");
    assert_eq!((wave.pc, outcome), (4, Outcome::Unsupported));
}

#[test]
fn corners_of_the_alus() {
    let mask = |operands: &str| format!("v_div_scale_f32 v2, s8, {operands}; v_mov_b32 v1, s8");
    assert_results(&[
        ("gfx1100", "s_max_u32 s0, 7, 7; s_cselect_b32 s0, 1, 0; v_mov_b32 v1, s0", 1),
        ("gfx1100", &mask("1.0, 0, 1.0"), u32::MAX),
        ("gfx1100", &mask("0, 1.0, 0"), u32::MAX),
        ("gfx1100", &mask("0x800000, 1.0, 0x800000"), u32::MAX),
        ("gfx1100", &mask("1.0, 4.0, 1.0"), 0),
        ("gfx1100", "v_fma_dx9_zero_f32 v1, 0, 1.0, 0x80000000", 0x8000_0000),
        ("gfx1100", "v_mad_u64_u32 v[0:1], null, v0, 1, -1 clamp", u32::MAX),
        (
            "gfx1100",
            "v_mov_b32 v3, 9; v_mov_b32 v7, 5; v_mqsad_u32_u8 v[8:11], v[2:3], 0x01000000, v[6:9]; v_mov_b32 v1, v9",
            13,
        ),
        ("gfx950", "v_mov_b32 v1, -1; v_ashr_pk_i8_i32 v1, -16, 64, 1", 0xffff_20f8),
        ("gfx950", "v_ashr_pk_u8_i32 v1, -16, 64, 1 op_sel:[0,0,0,1]", 0x2000_0000),
        ("gfx1100", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1; v_cvt_f16_f32 v1, 1e9", 0x7bff),
        (
            "gfx1030:w64",
            "s_mov_b32 exec_lo, 0; v_mov_b32 v41, v0; s_mov_b32 exec_lo, -1; v_mov_b32 v1, v41",
            34,
        ),
    ]);
}

#[test]
fn gfx1250_has_banks_of_vgprs_and_scaled_offsets() {
    assert_results(&[
        // The wave has no v257, so the write is dropped, and a read gives v0.
        ("gfx1250", "s_set_vgpr_msb 0x40; v_mov_b32 v1, 5; s_set_vgpr_msb 0; v_add_nc_u32 v1, 1, v1", 1),
        ("gfx1250", "s_set_vgpr_msb 1; v_mov_b32 v1, v7", 2),
        ("gfx1250", "global_load_b32 v1, v0, s[0:1] scale_offset", 0x0b0a_0908),
        ("gfx1250", "s_mov_b32 s0, 8; v_mov_b32 v2, -4; global_load_b32 v1, v2, s[0:1]", 0x0706_0504),
        ("gfx1250", "v_mov_b64 v[0:1], 0x123456789", 1),
    ]);
}

#[test]
fn rare_control_flow() {
    let count = "v_add_nc_u32 v1, 1, v1; s_add_u32 s1, s1, 1";
    let fork =
        "s_mov_b64 s[8:9], 4; s_cbranch_i_fork s[8:9], 2; v_mov_b32 v1, 1; s_branch 1; v_mov_b32 v1, 2";
    assert_results(&[
        ("gfx900", "s_setvskip 1, 0; v_mov_b32 v1, 5; s_setvskip 0, 0; v_add_u32 v1, 1, v1", 1),
        (
            "gfx900",
            &format!(
                "{fork}; s_cbranch_join s10; s_mov_b64 exec, -1; v_readlane_b32 s0, v1, 0; v_lshl_add_u32 v1, s0, 4, v1"
            ),
            0x12,
        ),
        (
            "gfx1030:w64",
            &format!(
                "s_subvector_loop_begin s0, 3; {count}; s_subvector_loop_end s0, -3; v_lshl_add_u32 v1, s1, 4, v1"
            ),
            0x21,
        ),
    ]);
}

/// In E4M3, 0x3c is 1.5 and 0xda is -20. In E2M1, 3 is 1.5 and 7 is 6. In E2M3, 8 is 1.
#[test]
fn conversions_with_a_scale_or_with_noise() {
    let saturating = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1";
    assert_results(&[
        (
            "gfx950",
            "v_mov_b32 v2, 3.0; v_mov_b32 v3, -40.0; v_cvt_scalef32_pk_fp8_f32 v1, v2, v3, 2.0 op_sel:[0,0,0,1]",
            0xda3c_0000,
        ),
        ("gfx950", "v_mov_b32 v2, 1e9; v_cvt_scalef32_pk_fp8_f32 v1, v2, 0, 1.0", 0x7f),
        (
            "gfx950",
            &format!("{saturating}; v_mov_b32 v2, 1e9; v_cvt_scalef32_pk_fp8_f32 v1, v2, 0, 1.0"),
            0x7e,
        ),
        (
            "gfx950",
            "v_mov_b32 v2, 0x3c0000; v_cvt_scalef32_f32_fp8 v1, v2, 4.0 op_sel:[0,1,0]",
            6f32.to_bits(),
        ),
        ("gfx950", "v_mov_b32 v2, 0x7300; v_cvt_scalef32_pk_f16_fp4 v1, v2, 0.5 op_sel:[1,0,0]", 0x4200_3a00),
        (
            "gfx950",
            "v_mov_b32 v2, 100.0; v_cvt_scalef32_pk_fp4_f32 v1, -1.0, v2, 1.0 op_sel:[0,0,1,0]",
            0x7a00,
        ),
        // Element 5 lies across two dwords.
        (
            "gfx950",
            "v_mov_b32 v3, 2; v_cvt_scalef32_pk32_f32_fp6 v[8:39], v[2:7], 2.0; v_mov_b32 v1, v13",
            2f32.to_bits(),
        ),
        ("gfx950", "v_mov_b32 v26, 1.0; v_cvt_scalef32_2xpk16_fp6_f32 v[0:5], v[8:23], v[24:39], 1.0", 2),
        ("gfx950", "v_mov_b32 v1, -1; v_mov_b32 v2, 0x3f800001; v_cvt_sr_bf16_f32 v1, v2, -1", 0xffff_3f81),
        ("gfx950", "v_mov_b32 v2, 0x3f801fff; v_cvt_sr_f16_f32 v1, v2, 0 op_sel:[0,0,1]", 0x3c00_0000),
    ]);
}

/// Lane 2 of the first result register is row 0, column 2.
#[test]
fn sparse_and_scaled_products() {
    // The lanes of A's row 0 hold 1 and 2 first. B's column holds 1, 2, 4 and 8 first.
    let halves = "v_mov_b32 v4, 0x40003c00; v_mov_b32 v8, 0x40003c00; v_mov_b32 v9, 0x48004400; v_mov_b32 v20, 0x000d000d";
    let fill = |first: u32, count: u32, value: &str| {
        Vec::from_iter((first..first + count).map(|at| format!("v_mov_b32 v{at}, {value}"))).join(";")
    };
    let ones = format!(
        "{}; {}; v_mov_b32 v30, 0x8000; v_mov_b32 v31, 127",
        fill(4, 8, "0x38383838"),
        fill(12, 4, "0x22222222")
    );
    let result = "v_mov_b32 v1, v24";
    assert_results(&[
        // Indices 1 and 3, in each of four groups of lanes, or of two.
        (
            "gfx942",
            &format!("{halves}; v_smfmac_f32_16x16x32_f16 v[24:27], v[4:5], v[8:11], v20; {result}"),
            72f32.to_bits(),
        ),
        (
            "gfx942",
            &format!("{halves}; v_smfmac_f32_16x16x32_f16 v[24:27], v[4:5], v[8:11], v20 abid:1; {result}"),
            12f32.to_bits(),
        ),
        (
            "gfx1201",
            &format!(
                "{halves}; v_swmmac_f32_16x16x32_f16 v[24:31], v[4:7], v[8:15], v20 index_key:1; {result}"
            ),
            36f32.to_bits(),
        ),
        (
            "gfx950",
            &format!("{ones}; v_mfma_f32_16x16x128_f8f6f4 v[24:27], v[4:11], v[12:15], 1.0 blgp:4; {result}"),
            129f32.to_bits(),
        ),
        (
            "gfx950",
            &format!(
                "{ones}; v_mfma_scale_f32_16x16x128_f8f6f4 v[24:27], v[4:11], v[12:15], 0, v30, v31 op_sel:[1,0,0] op_sel_hi:[0,0,0] blgp:4; {result}"
            ),
            256f32.to_bits(),
        ),
    ]);
}

/// Each byte of memory holds the low bits of its address, and lane n points at the nth run of bytes.
#[test]
fn transposing_and_block_accesses() {
    assert_results(&[
        ("gfx950", "v_lshlrev_b32 v2, 3, v0; ds_read_b64_tr_b16 v[0:1], v2", 0x6564_4544),
        ("gfx950", "v_lshlrev_b32 v2, 3, v0; ds_read_b64_tr_b8 v[0:1], v2", 0x7262_5242),
        ("gfx1201", "v_lshlrev_b32 v2, 4, v0; global_load_tr_b128 v[0:3], v2, s[0:1]", 0x3534_2524),
        ("gfx1201", "v_lshlrev_b32 v2, 3, v0; global_load_tr_b64 v[0:1], v2, s[0:1]", 0x5a52_4a42),
        (
            "gfx1201:w64",
            "v_lshlrev_b32 v2, 3, v0; global_load_tr_b64 v1, v2, s[0:1]; v_permlane64_b32 v1, v1",
            0x5a52_4a42,
        ),
        (
            "gfx1201",
            "s_mov_b32 m0, 2; global_load_block v[0:31], v2, s[0:1]; v_add_nc_u32 v1, v0, v1",
            0x0706_0506,
        ),
        (
            "gfx1201",
            "s_mov_b32 m0, 4; v_mov_b32 v6, 9; global_store_block v2, v[4:35], s[0:1]; global_load_b32 v1, v2, s[0:1] offset:8",
            9,
        ),
        ("gfx900", "s_mov_b64 exec, 4; ds_add_src2_u32 v2 offset:1; ds_read_b32 v1, v2", 0x0303_0302),
        (
            "gfx900",
            "v_mov_b32 v3, -2; ds_condxchg32_rtn_b64 v[4:5], v2, v[2:3]; ds_read_b32 v1, v2 offset:4",
            0x7fff_fffe,
        ),
        ("gfx900", "s_mov_b32 s2, 1; s_scratch_load_dword s3, s[0:1], s2; v_mov_b32 v1, s3", 0x4342_4140),
    ]);
}

#[test]
fn formatted_and_raw_buffers() {
    // Records of 4 bytes. DST_SEL is X, Y, zero and one, and FORMAT is gfx11's 8_8_UINT.
    let records = "s_mov_b32 s1, 0x40000; s_mov_b32 s2, 3; s_mov_b32 s3, 0x1222c";
    let typed = |verb: &str, format: &str| format!("tbuffer_{verb}, v0, s[0:3], 0 format:[{format}] idxen");
    let stored = |value: &str, format: &str| {
        format!(
            "{records}; v_mov_b32 v4, {value}; {}; buffer_load_b32 v1, v0, s[0:3], 0 idxen",
            typed("store_format_x v4", format)
        )
    };
    assert_results(&[
        ("gfx1100", &format!("{records}; buffer_load_format_xy v[0:1], v0, s[0:3], 0 idxen"), 9),
        ("gfx1100", &format!("{records}; buffer_load_d16_format_xyzw v[0:1], v0, s[0:3], 0 idxen"), 0x1_0000),
        ("gfx1100", &format!("{records}; s_mov_b32 s2, 2; buffer_load_format_x v1, v0, s[0:3], 0 idxen"), 0),
        (
            "gfx1100",
            &format!("{records}; {}", typed("load_format_x v1", "BUF_FMT_8_UNORM")),
            (8f32 / 255.0).to_bits(),
        ),
        (
            "gfx900",
            &format!(
                "{records}; {}",
                typed("load_format_xy v[0:1]", "BUF_DATA_FORMAT_2_10_10_10,BUF_NUM_FORMAT_SINT")
            ),
            -382i32 as u32,
        ),
        ("gfx1100", &stored("-2.0", "BUF_FMT_8_SNORM"), 0x0b0a_0981),
        ("gfx1100", &stored("1.0", "BUF_FMT_10_11_11_FLOAT"), 0x781e_03c0),
        ("gfx1100", &stored("300", "BUF_FMT_8_UINT"), 0x0b0a_09ff),
        // Mesa's descriptor for constants.
        (
            "gfx1201",
            "s_mov_b32 s1, 0xffff0000; s_mov_b32 s2, 64; s_mov_b32 s3, 0x30016fac; buffer_load_b32 v1, off, s[0:3], null offset:20",
            0x1716_1514,
        ),
        ("gfx1100", "s_mov_b32 s2, 8; s_mov_b32 s3, 0x30016fac; buffer_load_b32 v1, off, s[0:3], 8", 0),
    ]);
}
