//! `wavestub disasm` against llvm-objdump.

use std::process::Command;

use crate::common::{run, wavestub};
use crate::report::{Report, seconds};

/// As many instructions as a library such as rocRAND has for all its targets.
const REPEATS: usize = 40_000;
const BODY: &str = "s_load_dwordx4 s[0:3], s[4:5], 0x10
    global_load_dword v1, v[2:3], off offset:16
    s_waitcnt vmcnt(0) lgkmcnt(0)
    v_fma_f32 v0, -v1, s2, |v0|
    v_add_u32 v2, 0x100, v2
    v_cmp_lt_u32 vcc, s0, v2
    ds_write_b32 v4, v0 offset:4
    s_and_b64 exec, exec, vcc";

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let (source, object) = (folder.path().join("k.s"), folder.path().join("k.hsaco"));
    std::fs::write(&source, format!(".text\n.type k,@function\nk:\n.rept {REPEATS}\n{BODY}\n.endr\n"))
        .unwrap();
    crate::common::compile_with("clang-19", &source, "gfx900", &[], &object);
    let ours = seconds(|| _ = wavestub(["disasm".as_ref(), object.as_os_str()]).success());
    let theirs = seconds(|| _ = run(Command::new("llvm-objdump-19").arg("-d").arg(&object)).success());
    report.ratio("`disasm` of 320,000 instructions, against llvm-objdump-19", "s", ours, theirs, 1.0);
}
