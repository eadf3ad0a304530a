//! For tests: Linux's own sources, as an oracle.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// A path in the tree that `scripts/kernel-source` unpacks.
pub fn kernel_source(path: &str) -> PathBuf {
    let output =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kernel-source")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    PathBuf::from(String::from_utf8(output.stdout).unwrap().trim()).join(path)
}

/// Has gcc check that each C expression has its value, after including these files of the tree.
pub fn assert_claims(headers: &[&str], claims: &[(String, u64)]) {
    let mut source =
        String::from("#include <stddef.h>\n#include <linux/types.h>\n#include <linux/ioctl.h>\n");
    for header in headers {
        source += &format!("#include {:?}\n", kernel_source(header));
    }
    for (expression, value) in claims {
        source +=
            &format!("_Static_assert(({expression}) == {value:#x}, \"{expression} is not {value:#x}\");\n");
    }
    let mut gcc = Command::new("gcc");
    gcc.args(["-fsyntax-only", "-D__user=", "-xc", "-", "-I"]).arg(kernel_source("include/uapi"));
    let mut gcc = gcc.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    gcc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = gcc.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
