//! Debug information that we did not compile, and code that has none.

use std::process::Command;

use crate::common::{Stub, assert_in_order, lldb_program, repository, transcript};

#[test]
fn triton_kernels_have_lines_and_one_frame() {
    for (target, block) in [("gfx942", "256"), ("gfx1100", "128")] {
        let code = repository(&format!("tests/fixtures/triton/add-{target}.hsaco")).display().to_string();
        let arguments = ["zeros:4096", "zeros:4096", "zeros:4096", "i32:1024", "zeros:8", "zeros:8"];
        let launch = ["run", &code, "--grid", "1", "--block", block];
        let serve =
            || Stub::start(launch.into_iter().chain(arguments.iter().flat_map(|spec| ["--arg", spec])));
        let text = serve().gdb(&["tbreak add", "continue", "next", "bt", "info locals", "continue"]);
        assert_in_order(
            &text,
            &["breakpoint 1, add () at", "#0  add () at", "kernels.py:", "exited normally"],
        );
        assert!(!text.contains("#1"), "{text}");
        let text = serve().lldb(&["b add", "continue", "breakpoint delete 1", "next", "bt", "continue"]);
        assert_in_order(
            &text,
            &["breakpoint 1.1", "step over", "`add at kernels.py:", "exited with status = 0"],
        );
    }
}

#[test]
fn a_breakpoint_on_tritons_store_stops_after_the_loop() {
    let source = std::fs::read_to_string(repository("tests/fixtures/triton/kernels.py")).unwrap();
    let store =
        format!("b kernels.py:{}", 1 + source.lines().position(|line| line.contains("tl.store(c")).unwrap());
    for (target, block, product) in
        [("gfx942", "256", "v_mfma"), ("gfx1100", "128", "v_wmma"), ("gfx1201", "128", "v_wmma")]
    {
        let code = repository(&format!("tests/fixtures/triton/matmul-{target}.hsaco")).display().to_string();
        let arguments = ["zeros:16K", "zeros:16K", "zeros:16K", "i32:64", "i32:64", "zeros:8", "zeros:8"];
        let launch = ["run", &code, "--grid=1", "--lds=16384", "--block", block];
        let serve =
            || Stub::start(launch.into_iter().chain(arguments.iter().flat_map(|spec| ["--arg", spec])));
        let gdb = serve().gdb(&[&store, "continue", "monitor disasm pc 400"]);
        let lldb = serve().lldb(&[&store, "continue", "process plugin packet monitor disasm pc 400"]);
        for text in [gdb, lldb] {
            let ahead = text.split_once("=> 0x").and_then(|(_, rest)| rest.split_once("s_endpgm"));
            assert!(
                ahead.is_some_and(|(code, _)| code.contains("_store_") && !code.contains(product)),
                "{text}"
            );
        }
    }
}

#[test]
fn rocrand_loads() {
    let kernel = "_ZN12rocrand_host6detailL15generate_kernelIj20uniform_distributionIjEEEvNS0_27philox4x32_10_device_engineEPT_mT0_";
    let launch = ["run", "/usr/lib/x86_64-linux-gnu/librocrand.so.1", "--gfx=gfx1030", "--kernel", kernel];
    let engine = format!("--arg=hex:{}", "00".repeat(48));
    let arguments = ["--grid=1", "--block=32", &engine, "--arg=zeros:512", "--arg=u64:128", "--arg=hex:00"];
    let serve = || Stub::start([&launch[..], &arguments].concat());
    // An unoptimized stub on a busy machine can take longer than the clients wait to write the symbol file.
    let stub = serve();
    let commands = [
        &format!("target remote {}", stub.address),
        "next",
        "step",
        "step",
        "bt full",
        "maint expand-symtabs",
        "p 1",
    ];
    let flags = ["-nx", "-batch", "-l", "120"];
    let text = transcript(
        Command::new("gdb").args(flags).args(commands.iter().flat_map(|command| ["-ex", command])),
    );
    assert_in_order(&text, &["#0 ", "rocrand", "$1 = 1"]);
    let (stub, patience) = (serve(), "settings set plugin.process.gdb-remote.packet-timeout 120");
    let commands =
        [patience, &format!("gdb-remote {}", stub.address), "next", "step", "step", "bt", "v", "p 1"];
    let flags = ["--no-lldbinit", "--no-use-colors", "-b"];
    let text = transcript(
        Command::new(lldb_program()).args(flags).args(commands.iter().flat_map(|command| ["-o", command])),
    );
    assert_in_order(&text, &["frame #0", "rocrand", "(int) 1"]);
}

#[test]
fn a_dump_shows_its_shader_as_source() {
    for dump in ["umr_block_gfx11.txt", "agent_v2_gfx90a.txt"] {
        let serve = || Stub::start(["dump".into(), repository("tests/fixtures/dumps").join(dump)]);
        assert_in_order(&serve().gdb(&["bt", "list"]), &["#0  shader_", "shaders.isa:", "\t  s_"]);
        assert_in_order(&serve().lldb(&["bt"]), &["`shader_", "shaders.isa:", "\t  s_"]);
    }
}
