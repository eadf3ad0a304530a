//! Builds the shared libraries that the binary carries and `exec` gives to its program: the Vulkan layer in `layer/`,
//! and the hook for ROCr in `hook/`.

use std::env;
use std::path::Path;
use std::process::Command;

// This lets `cargo fmt` find them.
#[cfg(false)]
#[path = "hook/lib.rs"]
mod hook;
#[cfg(false)]
#[path = "layer/lib.rs"]
mod layer;

fn main() {
    build("layer", &["-Copt-level=1", "-Cstrip=symbols"]);
    println!("cargo::rerun-if-changed=src/sim/kmd/hook/log.rs");
    // `backtrace` and debuggers must get through its frames.
    build(
        "hook",
        &["-Copt-level=s", "-Clto", "-Cstrip=debuginfo", "-Cforce-unwind-tables", "-Cforce-frame-pointers"],
    );
}

fn build(folder: &str, flags: &[&str]) {
    println!("cargo::rerun-if-changed={folder}");
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let library = Path::new(&variable("OUT_DIR")).join(format!("{folder}.so"));
    // `exec` runs only on x86-64, and a static C library cannot be linked into a shared one.
    if variable("TARGET") != "x86_64-unknown-linux-gnu" {
        return std::fs::write(library, []).expect("OUT_DIR is writable");
    }
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([format!("{folder}/lib.rs"), format!("--crate-name=wavestub_{folder}")]).args(flags);
    rustc.args(["--crate-type=cdylib", "--edition=2024", "-Cpanic=abort", "--target", &variable("TARGET")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.arg("-o").arg(library).status().expect("rustc runs").success(), "{folder}/ does not build");
}
