//! Builds the Vulkan layer in `layer/`, a shared library that the binary carries and `exec` gives to its program.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=layer");
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let library = Path::new(&variable("OUT_DIR")).join("layer.so");
    // `exec` runs only on x86-64, and a static C library cannot be linked into a shared one.
    if variable("TARGET") != "x86_64-unknown-linux-gnu" {
        return std::fs::write(library, []).expect("OUT_DIR is writable");
    }
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["layer/lib.rs", "--crate-name=wavestub_layer", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["-Copt-level=1", "-Cpanic=abort", "-Cstrip=symbols", "--target", &variable("TARGET")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.arg("-o").arg(library).status().expect("rustc runs").success(), "the layer does not build");
}
