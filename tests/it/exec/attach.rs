//! The KFD route as a program on the simulated driver, against ROCr's own trap handler, loader and queues.

use std::path::Path;

use super::programs::{GPUS, SCENES, UNOPTIMIZED_SCENES, exec, line};
use crate::common::{WAVESTUB, assert_in_order, gdb_flags, run, scripted_gdb, transcript};

/// Until the kernels are loaded, gdb moves a breakpoint on one of their lines to the host's next line.
fn in_a_wave(mark: &str) -> String {
    format!("{} if $_thread > 1", line(mark))
}

/// Launches a scene under `attach`, on a machine with two GPUs.
fn debug(gfx: &str, program: &Path, scene: &str, commands: &[&str]) -> String {
    let commands = [&["set breakpoint pending on"], commands].concat();
    let mut command = exec(&["--gfx", gfx, "--gpus", "2"]);
    transcript(
        command.args([WAVESTUB, "attach"]).args(gdb_flags(&commands)).arg("--").arg(program).arg(scene),
    )
}

#[test]
fn a_breakpoint_is_hit_in_each_launch() {
    for gfx in GPUS {
        let stop = format!("break {}", in_a_wave("STORE"));
        let second = format!("break {} if amount != 10", line("STORE"));
        let commands = [
            &stop, "continue", "p amount", "stepi", "delete", &second, "continue", "p amount", "delete",
            "continue",
        ];
        let text = debug(gfx, &SCENES, "launches", &commands);
        assert_in_order(&text, &["/0\" hit Breakpoint 1", "$1 = 10", "$2 = 200", "exited normally"]);
    }
}

#[test]
fn host_threads_stop_beside_the_waves() {
    let [launch, store] = ["LAUNCH", "STORE"].map(|mark| format!("tbreak {}", line(mark)));
    let commands = [&launch, "continue", &store, "continue", "thread 1", "backtrace", "continue"];
    let text = debug("gfx90a", &UNOPTIMIZED_SCENES, "launches", &commands);
    assert_in_order(&text, &["launches ()", "hit Temporary breakpoint 2", " in main (", "exited normally"]);
}

#[test]
fn a_variable_in_scratch_can_be_changed() {
    let stop = format!("tbreak {}", in_a_wave("STORE"));
    let commands =
        [&stop, "continue", "set var amount = 11", "p amount", "watch -l values[0]", "continue", "kill"];
    let text = debug("gfx90a", &UNOPTIMIZED_SCENES, "launches", &commands);
    assert_in_order(&text, &["$1 = 11", "New value = 11"]);
}

#[test]
fn waves_stop_on_every_queue_and_every_gpu() {
    let stop = format!("break {}", in_a_wave("STORE"));
    let commands = [&stop, "continue", "p amount", "continue", "p amount", "continue"];
    let text = debug("gfx90a", &SCENES, "two-gpus", &commands);
    assert_in_order(&text, &["$1 = 1", "$2 = 2", "exited normally"]);

    let spin = format!("tbreak {}", in_a_wave("SPIN"));
    let text =
        debug("gfx1030", &SCENES, "streams", &[&spin, &stop, "continue", "continue", "p amount", "continue"]);
    assert_in_order(&text, &["await", "hit Breakpoint 2", "$1 = 1", "exited normally"]);
}

#[test]
fn the_runtime_hears_of_a_fault_after_the_debugger() {
    for gfx in GPUS {
        let text = debug(gfx, &SCENES, "null", &["continue", "signal 0", "continue"]);
        assert_in_order(&text, &["SIGSEGV", &line("LOAD")]);
        assert!(text.contains("Memory access fault by GPU"), "{text}");

        let text = debug(gfx, &SCENES, "assert", &["continue", "backtrace", "signal 0", "continue"]);
        assert_in_order(&text, &["SIGABRT", &line("ASSERT")]);
        assert!(text.contains("HSA_STATUS_ERROR_EXCEPTION"), "{text}");
    }
}

#[test]
fn a_program_that_is_left_goes_on() {
    let stop = format!("break {}", in_a_wave("STORE"));
    let mut command = exec(&["--gfx", "gfx1030"]);
    command.args(["sh", "-c", r#""$@" | cat"#, "sh", WAVESTUB, "attach"]);
    command.args(gdb_flags(&["set breakpoint pending on", &stop, "continue", "detach"]));
    assert_in_order(
        &transcript(command.arg("--").arg(&*SCENES).arg("launches")),
        &["hit Breakpoint 1", "ok\n"],
    );
}

#[test]
fn a_running_program_is_captured() {
    let folder = tempfile::tempdir().unwrap();
    let snapshot = folder.path().join("snapshot");
    // Only the program's parent may trace it everywhere, so the shell becomes `capture`.
    let script = r#""$1" stuck > "$2.up" & until [ -s "$2.up" ]; do sleep 0.1; done; exec "$0" capture --pid $! -o "$2""#;
    run(exec(&["--gfx", "gfx90a"]).args(["sh", "-c", script, WAVESTUB]).arg(&*SCENES).arg(&snapshot))
        .success();
    let text = scripted_gdb(&["dump", snapshot.to_str().unwrap()], &["backtrace"]);
    assert_in_order(&text, &["await_for_ever", &line("STUCK")]);
}

#[test]
fn doctor_finds_the_gpus() {
    let outcome = run(exec(&["--gfx", "gfx1030"]).args([WAVESTUB, "doctor"]));
    assert_in_order(&outcome.stdout, &["/dev/kfd", "gfx1030"]);
}
