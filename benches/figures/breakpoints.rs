//! What a breakpoint costs in a large library.

use std::process::Command;
use std::time::Instant;

use crate::common::remote::Remote;
use crate::common::{Stub, run};
use crate::report::{Report, least_of_each};

/// Kernels are aligned to this many bytes.
const SPACING: u64 = 256;
const INSTRUCTIONS: u64 = 20;

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let libraries = [100, 10_000].map(|kernels| {
        let kernel = |k| {
            format!(
                ".text\n.globl k{k}\n.p2align 8\n.type k{k},@function\nk{k}:\n.rept {INSTRUCTIONS}\ns_nop 0\n.endr\ns_endpgm\n\
                 .rodata\n.p2align 6\n.amdhsa_kernel k{k}\n.amdhsa_next_free_vgpr 4\n.amdhsa_next_free_sgpr 4\n\
                 .end_amdhsa_kernel\n"
            )
        };
        let [source, code] = ["s", "hsaco"].map(|end| format!("{}/{kernels}.{end}", folder.path().display()));
        std::fs::write(&source, (0..kernels).map(kernel).collect::<String>()).unwrap();
        run(Command::new("clang-19").args(["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1030", &source, "-o", &code])).success();
        code
    });
    let [few, many] = least_of_each(|| {
        libraries.each_ref().map(|code| {
            let stub = Stub::start(["run", code, "--kernel=k0"]);
            let mut remote = Remote::connect(&stub.address);
            let (entry, start) = (remote.pc(), Instant::now());
            for number in 0..100 * INSTRUCTIONS {
                let address = entry + number / INSTRUCTIONS * SPACING + number % INSTRUCTIONS * 4;
                assert_eq!(remote.ask(&format!("Z0,{address:x},1")), "OK");
            }
            start.elapsed().as_secs_f64()
        })
    });
    report.ratio("2,000 breakpoints among 10,000 kernels, against among 100", "s", many, few, 1.2);
}
