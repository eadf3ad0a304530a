//! Every opcode of every family, with random fields, against llvm-mc.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use super::format::{families, is_only_in_llvm_22};
use super::samples::random_case;
use super::table::Table;
use super::*;
use crate::amdgpu::chip::Chip;

/// An `s_nop` that no case holds.
const SEPARATOR: u32 = 0xbf80_7abc;

/// Two of `s_nop 0`, which show how many bytes LLVM took.
const PADDING: [u8; 8] = [0, 0, 0x80, 0xbf, 0, 0, 0x80, 0xbf];

/// One family's llvm-mc, for one wave size.
#[derive(Clone, Copy)]
struct Llvm {
    version: u8,
    family: &'static str,
    lanes: u8,
    true16: bool,
}

impl Llvm {
    fn run(&self, flag: &str, source: &str) -> String {
        let tool = format!("llvm-mc-{}", self.version);
        let cpu = if self.family == "gfx1010" { "gfx1012" } else { self.family };
        let input = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&input, source).unwrap();
        let output = Command::new(&tool)
            .args(["-triple=amdgcn-amd-amdhsa", flag, &format!("-mcpu={cpu}")])
            .arg(format!("-mattr=+wavefrontsize{}", self.lanes))
            .args((self.version == 22 && self.true16).then_some("-mattr=+real-true16"))
            .arg(input.path())
            .stderr(Stdio::null())
            .output()
            .unwrap_or_else(|error| panic!("{tool}: {error}"));
        assert!(output.status.code().is_some(), "{tool} crashed on {}", self.family);
        String::from_utf8_lossy(&output.stdout).trim_start_matches("\t.text\n").into()
    }

    /// The text of each case, if LLVM takes it without complaint. `lit(…)` is syntax that LLVM 19 lacks.
    fn disassemble(&self, cases: &[Vec<u8>]) -> Vec<Option<String>> {
        let separator = SEPARATOR.to_le_bytes();
        let source: String = cases
            .iter()
            .map(|case| format!("{:?}\n{separator:?}\n", [case, &PADDING[..]].concat()))
            .collect();
        let text = self.run("-disassemble", &source);
        let answer = |lines: &str| {
            let line = lines
                .lines()
                .next()
                .filter(|line| !["/*", ";", "lit("].iter().any(|it| line.contains(it)))?;
            let same_size = lines.lines().count() == 1 + PADDING.len() / 4;
            Some(format!("{}{}", line.trim(), if same_size { "" } else { " ; of another size" }))
        };
        text.split_terminator(&format!("\ts_nop {:#x}\n", SEPARATOR as u16)).map(answer).collect()
    }

    /// The bytes of the lines that LLVM takes.
    fn assemble(&self, lines: &[String]) -> Vec<Vec<u8>> {
        let text = self.run("-show-encoding", &lines.join("\n"));
        let encodings = text.lines().filter_map(|line| line.split_once("encoding: [")?.1.strip_suffix(']'));
        encodings.map(|bytes| hex::decode(bytes.replace("0x", "").replace(',', "")).unwrap()).collect()
    }
}

/// Operands that are illegal, and that LLVM 22 does not survive.
fn crashes_llvm(inst: &Inst) -> bool {
    let (name, place) = (inst.opcode.mnemonic, |role| inst.operand(role).map(|operand| operand.place));
    let in_vgprs = [Role::Src0, Role::Src1].iter().all(|&role| matches!(place(role), Some(Place::Vgpr(_))));
    name == "v_wmma_f32_16x16x128_f8f6f4" && !in_vgprs
        || name.contains("barrier")
            && matches!(place(Role::Src0), Some(Place::Literal(_) | Place::Literal64(_)))
}

/// What LLVM can say and we do not. `regdb/isa/README.md` lists the same.
fn is_known_difference(text: &str) -> bool {
    let pairs = [
        ("_dpp", "sext("),
        ("_class_f16", ", 0x"),
        ("s_cmp_", "_f16 0x"),
        ("v_ldexp_f16", ".0"),
        ("v_ldexp_f16", "0."),
        ("_swap_b32_e64", ":1"),
        ("tensor_stop", " "),
        ("s_cbranch_g_fork", "0.159"),
    ];
    pairs.iter().any(|(instruction, part)| text.contains(instruction) && text.contains(part))
}

/// Text must give the registers, offset, wait and target that the bytes do.
fn misreading(chip: &Chip, inst: &Inst, text: &str) -> Option<String> {
    let essence = |inst: &Inst| {
        let is_numbered =
            |it: &&Operand| matches!(it.place, Place::Sgpr(_) | Place::Vgpr(_) | Place::Agpr(_));
        let operands = inst.operands.iter().filter(is_numbered);
        // A scalar atomic's result is not aligned as its data is.
        let registers = Vec::from_iter(
            operands.map(|it| (it.role, (!inst.is_atomic() || !it.is_written()).then(|| it.to_string()))),
        );
        let addresses =
            [Role::Base, Role::Resource, Role::Address].iter().any(|&role| inst.operand(role).is_some());
        let offset = (addresses && inst.opcode.encoding != Encoding::Ds && inst.operand(Role::Dst).is_some())
            .then(|| inst.offset());
        (inst.opcode.operation, registers, offset, inst.wait(), inst.branch_target(0))
    };
    let parsed = parse(chip, text).as_ref().map(essence);
    // These hints do not show whether the atomic returns.
    let ambiguous = text.contains("_CASCADE") || text.contains("TH_ATOMIC_0x");
    (!ambiguous && parsed != Some(essence(inst)))
        .then(|| format!("{}: `{text}` is parsed as {parsed:?}", chip.name))
}

/// Tries each opcode until we have printed it as LLVM does. Returns what is wrong.
fn compare(family: &'static str, lanes: u8) -> Vec<String> {
    let llvm =
        Llvm { version: if is_only_in_llvm_22(family) { 22 } else { 19 }, family, lanes, true16: false };
    let chip = Chip::named(if family == "gfx1010" { "gfx1012" } else { family }).unwrap();
    let table = Table::of(chip).unwrap();
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[lanes; 32]);
    let mut unproven: BTreeSet<_> = table.opcodes.keys().copied().collect();
    unproven.retain(|key| lanes == 32 || table.opcodes[key].encoding != Encoding::Vopd);
    let (mut differing, mut problems) = (Vec::new(), Vec::new());
    // LLVM takes only one in some thousands of gfx1250's random WMMAs.
    let most_tries = if llvm.version == 22 { 50_000 } else { 8192 };
    // LLVM 22 is asked only about the opcodes that 19 has not taken.
    for (llvm, tries) in [
        (llvm, 6),
        (llvm, 32),
        (llvm, 512),
        (llvm, most_tries),
        (Llvm { version: 22, true16: family != "gfx950", ..llvm }, 128),
    ] {
        let (mut keys, mut cases) = (Vec::new(), Vec::new());
        for key in unproven.iter().flat_map(|&key| std::iter::repeat_n(key, tries)) {
            let bytes = random_case(&mut random, table, key.1, &table.opcodes[&key]);
            // LLVM crashes on some of the words that we reject.
            if let Some(inst) = decode(chip, lanes, &bytes).filter(|inst| !crashes_llvm(inst)) {
                keys.push(key);
                cases.push(bytes[..inst.size].to_vec());
            }
        }
        for ((key, case), theirs) in keys.iter().zip(&cases).zip(llvm.disassemble(&cases)) {
            match theirs {
                Some(theirs) if theirs == disassemble(chip, lanes, case).1 => {
                    problems.extend(misreading(chip, &decode(chip, lanes, case).unwrap(), &theirs));
                    unproven.remove(key);
                }
                theirs => differing.extend(theirs),
            }
        }
    }
    // Random fields can contradict each other. A difference counts if it survives LLVM's assembler.
    let cases = llvm.assemble(&differing);
    let differences = cases.iter().zip(llvm.disassemble(&cases)).filter_map(|(case, theirs)| {
        let ours = disassemble(chip, lanes, case).1;
        let theirs = theirs.filter(|theirs| *theirs != ours && !is_known_difference(theirs))?;
        Some(format!("{family} {}\n  ours {ours}\n  LLVM {theirs}", hex::encode(case)))
    });
    problems
        .into_iter()
        .chain(differences)
        .chain(
            unproven.iter().map(|key| format!("{family}: LLVM never took {}", table.opcodes[key].mnemonic)),
        )
        .collect()
}

#[test]
fn every_opcode_prints_as_llvm_19_does() {
    compare_all(families().iter().filter(|family| !is_only_in_llvm_22(family)));
}

#[test]
fn every_opcode_of_newer_chips_prints_as_llvm_22_does() {
    compare_all(families().iter().filter(|family| is_only_in_llvm_22(family)));
}

fn compare_all<'a>(families: impl Iterator<Item = &'a &'static str>) {
    let mut problems = Vec::new();
    for &family in families {
        let sizes: &[u8] = match Chip::named(family).unwrap() {
            chip if chip.vgpr_banks => &[32],
            chip if chip.wave32 => &[32, 64],
            _ => &[64],
        };
        problems.extend(sizes.iter().flat_map(|&lanes| compare(family, lanes)));
    }
    assert!(problems.is_empty(), "{} problems:\n{}", problems.len(), problems.join("\n"));
}

fn assembled(family: &'static str, text: &str) -> Inst {
    let chip = Chip::named(family).unwrap();
    let lanes = if chip.wave32 { 32 } else { 64 };
    decode(chip, lanes, &Llvm { version: 19, family, lanes, true16: false }.assemble(&[text.into()])[0])
        .unwrap()
}

#[test]
fn an_operation_has_one_name_in_every_generation() {
    for (family, text, operation) in [
        ("gfx803", "v_add_u32 v0, vcc, v1, v2", "v_add_co_u32"),
        ("gfx900", "v_add_u32 v0, v1, v2", "v_add_nc_u32"),
        ("gfx900", "ds_read2st64_b32 v[0:1], v2", "ds_load_2addr_stride64_b32"),
        ("gfx1030", "global_atomic_smax_x2 v[0:1], v[2:3], off", "global_atomic_max_i64"),
        ("gfx1201", "s_add_co_ci_u32 s0, s1, s2", "s_addc_u32"),
    ] {
        assert_eq!(assembled(family, text).opcode.operation, operation);
    }
}

#[test]
fn a_chip_lacks_what_only_its_siblings_have() {
    let dot4c = 0x1a02_0100u32.to_le_bytes();
    let has = |name| decode(Chip::named(name).unwrap(), 32, &dot4c).is_some();
    assert_eq!(["gfx1010", "gfx1011", "gfx1012", "gfx10-1-generic"].map(has), [false, true, true, false]);
}

#[test]
fn scaled_products_and_wide_literals_print_as_they_assemble() {
    for (family, text) in [
        (
            "gfx950",
            "v_mfma_scale_f32_16x16x128_f8f6f4 a[0:3], v[4:11], v[12:15], 0, v30, v31 op_sel:[1,0,0] op_sel_hi:[0,1,0] blgp:4",
        ),
        (
            "gfx1250",
            "v_wmma_scale16_f32_32x16x128_f4 v[0:15], v[16:31], v[32:39], v[0:15], v[40:41], v[42:43] matrix_b_reuse",
        ),
        (
            "gfx1250",
            "v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[8:15], v[24:39], 0, v40, v41 matrix_a_fmt:MATRIX_FMT_FP4 matrix_b_scale:MATRIX_SCALE_ROW1",
        ),
        ("gfx1250", "s_mov_b64 s[8:9], lit64(0xffffffff)"),
        ("gfx1250", "v_add_f64_e32 v[0:1], 0x123456789, v[4:5]"),
    ] {
        let lanes = if family == "gfx950" { 64 } else { 32 };
        let bytes = &Llvm { version: 22, family, lanes, true16: false }.assemble(&[text.into()])[0];
        assert_eq!(disassemble(Chip::named(family).unwrap(), lanes, bytes), (bytes.len(), text.into()));
    }
}

#[test]
fn constants_have_their_operands_type() {
    for (text, bits) in [
        ("v_mov_b32 v0, -2", 0xffff_fffe),
        ("v_sqrt_f16 v0, 0.15915494", 0x3118),
        ("v_sqrt_f32 v0, 0.15915494", 0x3e22_f983),
        ("v_sqrt_f64 v[0:1], 2.5", 2.5f64.to_bits()),
        ("s_mov_b64 s[0:1], -1", u64::MAX),
        ("s_mov_b64 s[0:1], 0x80000000", 0x8000_0000),
    ] {
        assert_eq!(assembled("gfx900", text).operand(Role::Src0).unwrap().constant(), Some(bits), "{text}");
    }
}

#[test]
fn high_halves_that_llvm_19_cannot_print_are_kept() {
    // v_add_f16 v5.h, v1.h, v2.l
    let inst = decode(Chip::named("gfx1100").unwrap(), 32, &0x650a_0581u32.to_le_bytes()).unwrap();
    assert_eq!(inst.to_string(), "v_add_f16_e32 v5.h, v1.h, v2");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_give_text(bytes in proptest::collection::vec(any::<u8>(), 0..200), wave64: bool) {
        for family in families() {
            for start in 0..bytes.len() {
                let (size, text) = disassemble(Chip::named(family).unwrap(), 32 << u8::from(wave64), &bytes[start..]);
                prop_assert!((1..=MAX_BYTES.min(bytes.len() - start)).contains(&size) && !text.is_empty());
            }
        }
    }

    #[test]
    fn any_text_is_parsed_or_refused(
        name in "global_load_dword|s_load_dword|s_waitcnt|s_branch|v_fmac_f32|image_sample|v_dual_mov_b32",
        rest in r"([ ,]?(v|s|\[|\]|:|::|\(|\)|-|off|offset:|vmcnt|255|0x|é|[0-9])){0,16}",
    ) {
        for family in ["gfx900", "gfx1100"] {
            parse(Chip::named(family).unwrap(), &format!("{name} {rest}"));
        }
    }
}
