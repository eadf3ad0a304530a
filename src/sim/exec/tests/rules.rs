//! Rules of the ISA guides that compiled kernels do not show, each on a few lines of assembly.

use std::process::Command;

use super::*;

/// A full wave whose v0 holds the lane's number, after it has run `source` as far as it can.
fn run(gpu: &str, source: &str) -> (Wave, Outcome) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, source.replace(';', "\n")).unwrap();
    let flags = ["-triple=amdgcn-amd-amdhsa", "-show-encoding", &format!("-mcpu={gpu}")];
    let output = Command::new("llvm-mc-19").args(flags).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let chip = Chip::named(gpu).unwrap();
    let mut wave = Wave::new(chip, if chip.wave32 { 32 } else { 64 }, 40, 0);
    wave.set_field(HwReg::Mode, "FP_DENORM", 15);
    wave.set_scalar(Scalar::Exec, u64::MAX);
    (0..).zip(wave.vector_mut(Vector::Vgpr(0)).unwrap()).for_each(|(lane, value)| *value = lane);
    let mut memory = Striped { page: (0..=255).cycle().take(0x1000).collect(), lds: vec![0x81; 256] };
    let text = String::from_utf8(output.stdout).unwrap();
    for bytes in text.lines().filter_map(|line| line.split_once("encoding: [")?.1.strip_suffix(']')) {
        let inst =
            decode(chip, wave.lanes(), &hex::decode(bytes.replace("0x", "").replace(',', "")).unwrap());
        match Op::new(&inst.unwrap(), chip, wave.lanes()).execute(&mut wave, &mut memory) {
            Outcome::Next | Outcome::StateChanged => {}
            outcome => return (wave, outcome),
        }
    }
    (wave, Outcome::Next)
}

/// Each case is a GPU, its source, and what lane 2 of v1 then holds.
#[track_caller]
fn assert_results(cases: &[(&str, &str, u32)]) {
    for &(gpu, source, right) in cases {
        let (wave, outcome) = run(gpu, source);
        let result = wave.vector(Vector::Vgpr(1)).unwrap()[2];
        assert!(
            (result, &outcome) == (right, &Outcome::Next),
            "{gpu}: `{source}` gave {result:#x}, {outcome:?}"
        );
    }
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
    assert_eq!(enabling(0x7b, "v_rcp_f32 v1, 0"), Outcome::Next);
    assert_eq!(enabling(0x1f, "v_mov_b32 v1, 1e30; v_mul_f32 v1, v1, v1"), Outcome::FloatException(8));
}

#[test]
fn an_instruction_that_we_lack_is_not_skipped() {
    let (wave, outcome) = run("gfx900", "s_nop 0; image_load v[0:3], v4, s[8:15] dmask:0xf");
    assert_eq!((wave.pc, outcome), (4, Outcome::Unsupported));
}
