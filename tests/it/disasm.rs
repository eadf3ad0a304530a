//! `wavestub disasm` against llvm-objdump.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::common::{compile_with, run, wavestub};

const ROCRAND: &str = "/usr/lib/x86_64-linux-gnu/librocrand.so.1";

/// Instructions by address, and the names of the functions.
#[derive(Default)]
struct Listing {
    instructions: BTreeMap<u64, String>,
    functions: Vec<String>,
}

fn objdump(elf: &Path) -> Listing {
    listing_by("llvm-objdump-19", elf)
}

fn listing_by(objdump: &str, elf: &Path) -> Listing {
    let mut listing = Listing::default();
    for line in run(Command::new(objdump).arg("-d").arg(elf)).success().lines() {
        if let Some((text, comment)) = line.split_once("// ") {
            let address = u64::from_str_radix(comment.split(':').next().unwrap(), 16).unwrap();
            listing.instructions.insert(address, text.trim().into());
        } else if let Some((_, name)) = line.strip_suffix(">:").and_then(|line| line.split_once(" <")) {
            listing.functions.extend((name != ".text").then(|| name.into()));
        }
    }
    listing
}

fn disasm(args: &[&str]) -> Listing {
    let mut listing = Listing::default();
    for line in wavestub(["disasm"].iter().chain(args)).success().lines() {
        match line.split_once(": ") {
            Some((address, text)) => {
                listing.instructions.insert(u64::from_str_radix(address, 16).unwrap(), text.into());
            }
            None => listing.functions.push(line.strip_suffix(':').unwrap().into()),
        }
    }
    listing
}

fn assert_same(ours: &Listing, theirs: &Listing, what: &str) {
    assert!(ours.functions == theirs.functions, "{what}: the functions differ");
    for (address, text) in &theirs.instructions {
        assert_eq!(ours.instructions.get(address), Some(text), "{what} at {address:#x}");
    }
}

/// The code objects of a file's first offload bundle, by target ID, read without our own parser.
fn unbundle(file: &[u8]) -> Vec<(String, &[u8])> {
    const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
    let bundle = &file[memchr::memmem::find(file, MAGIC).unwrap()..];
    let number = |at: usize| u64::from_le_bytes(bundle[at..at + 8].try_into().unwrap()) as usize;
    let mut at = MAGIC.len() + 8;
    let entries = (0..number(MAGIC.len())).filter_map(|_| {
        let (offset, size, length) = (number(at), number(at + 8), number(at + 16));
        let name = String::from_utf8_lossy(&bundle[at + 24..][..length]);
        at += 24 + length;
        Some((name.split_once("amdhsa--")?.1.to_string(), &bundle[offset..][..size]))
    });
    entries.collect()
}

#[test]
fn every_instruction_of_rocrand_prints_as_in_llvm() {
    let (folder, library) = (tempfile::tempdir().unwrap(), std::fs::read(ROCRAND).unwrap());
    let objects = unbundle(&library);
    assert!(objects.len() >= 6);
    for (target, elf) in objects {
        let path = folder.path().join(&target);
        std::fs::write(&path, elf).unwrap();
        let theirs = objdump(&path);
        assert!(theirs.instructions.len() > 40_000, "{target}");
        assert_same(&disasm(&[ROCRAND, "--gfx", &target]), &theirs, &target);
    }
}

#[test]
fn newer_targets_print_as_in_llvm_in_both_wave_sizes() {
    const KERNEL: &str = "
        static float __attribute__((noinline)) ratio(float a, float b) { return a / b; }
        kernel void k(global float *x, global double *y, global half *z, volatile global int *n, local int *l) {
            int i = __builtin_amdgcn_workitem_id_x();
            l[i] = __builtin_amdgcn_update_dpp(0, n[i], 0x111, 15, 15, true);
            __builtin_amdgcn_s_barrier();
            for (int j = l[i ^ 1]; j < *n; j++) x[j] = ratio(x[i], y[j] * 2.5) + (float)(z[j] * z[i]);
            __sync_fetch_and_add(n, 1);
        }";
    let folder = tempfile::tempdir().unwrap();
    let (source, object) = (folder.path().join("k.cl"), folder.path().join("k.hsaco"));
    std::fs::write(&source, format!("#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n{KERNEL}")).unwrap();
    for (target, flag) in [("gfx942", "-O2"), ("gfx1010", "-O0"), ("gfx1100", "-O2"), ("gfx1201", "-O2")] {
        compile_with("clang-19", &source, target, &[flag], &object);
        assert_same(&disasm(&[object.to_str().unwrap()]), &objdump(&object), target);
    }
    // llvm-objdump ignores the kernel's descriptor and assumes wave32.
    compile_with("clang-19", &source, "gfx1100", &["-O2", "-mwavefrontsize64"], &object);
    let wave64 = disasm(&[object.to_str().unwrap()]).instructions;
    assert!(wave64.values().any(|text| text.starts_with("v_cmp") && text.contains(" vcc, ")));
}

/// This kernel has so many live values that it needs a second bank of VGPRs.
#[test]
fn gfx1250_code_matches_llvm_objdump_22() {
    let folder = tempfile::tempdir().unwrap();
    let (source, object) =
        (crate::common::repository("tests/it/kernels/corpus/control.cl"), folder.path().join("k.hsaco"));
    compile_with("clang-22", &source, "gfx1250", &["-O2", "-w", "-DLANES=32"], &object);
    let theirs = listing_by("llvm-objdump-22", &object);
    assert!(theirs.instructions.values().any(|text| text.contains("/*v256*/")));
    assert_same(&disasm(&[object.to_str().unwrap()]), &theirs, "gfx1250");
}

#[test]
fn a_file_of_several_targets_needs_a_choice() {
    let outcome = wavestub(["disasm", ROCRAND]);
    assert_eq!(outcome.status, 2);
    assert!(outcome.stderr.contains("gfx1030") && outcome.stderr.contains("--gfx"), "{}", outcome.stderr);
}

#[test]
fn an_empty_text_section_may_have_any_offset() {
    const SHF_EXECINSTR: u8 = 4;
    let folder = tempfile::tempdir().unwrap();
    let path = crate::common::compile("examples/saxpy.cl", "gfx900", &["-O2"], folder.path());
    let mut elf = std::fs::read(&path).unwrap();
    let headers = u64::from_le_bytes(elf[0x28..0x30].try_into().unwrap()) as usize;
    let count = usize::from(elf[0x3c]);
    let text =
        elf[headers..].chunks_mut(64).take(count).find(|header| header[8] & SHF_EXECINSTR != 0).unwrap();
    text[24..40].copy_from_slice(&[(1u64 << 42).to_le_bytes(), [0; 8]].concat());
    std::fs::write(&path, elf).unwrap();
    let outcome = crate::common::wavestub(["disasm", &path]);
    assert!(matches!(outcome.status, 0 | 2) && !outcome.stdout.contains("s_endpgm"), "{outcome:?}");
}
