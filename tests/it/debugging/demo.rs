//! The demo, and the README's walk through it.

use std::process::Command;

use crate::common::{assert_in_order, repository, run, scripted_lldb};

#[test]
fn the_built_in_kernel_is_what_its_source_compiles_to() {
    let folder = tempfile::tempdir().unwrap();
    let (fresh, built_in) = (folder.path().join("smooth.hsaco"), repository("examples/demo/smooth.hsaco"));
    run(Command::new(repository("scripts/build-demo")).arg(&fresh)).success();
    let code =
        |path: &std::path::Path| crate::common::wavestub([std::path::Path::new("disasm"), path]).success();
    assert_eq!(code(&fresh), code(&built_in));
    let source = std::fs::read_to_string(repository("examples/demo/smooth.cl")).unwrap();
    assert!(String::from_utf8_lossy(&std::fs::read(built_in).unwrap()).contains(&source));
}

#[test]
fn lldb_finds_the_bug_too() {
    let text = scripted_lldb(
        &["demo"],
        &[
            "continue",
            "watchpoint set variable tile.slots[0]",
            "reverse-continue",
            "v i",
            "p (int) $_lane",
            "reverse-stepi",
            "stepi",
            "stepi",
        ],
    );
    assert_in_order(
        &text,
        &["SIGSEGV", "old value: 5000063", "new value: 63", "(0,0,0)/1", "smooth.cl:20", "i = 63", ") 31\n"],
    );
    assert_in_order(
        &text,
        &["reverse-stepi", "instruction step into", "instruction step into", "new value: 5000063"],
    );
}
