//! Attaching and launching.

use serde_json::json;

use super::machine::{Machine, PID, TARGETS};
use crate::common::{assert_in_order, offset_in, run};

const CHURN: &str = "--grid 3 --block 128 --arg i32:2";
const LAST_LINE: &str = "kernels.cl:20";

#[test]
fn a_pending_breakpoint_is_hit_in_a_launched_program() {
    for target in ["gfx900", "gfx1201"] {
        let machine = Machine::new(target, "churn", "--grid 1 --block 32 --arg i32:2");
        let commands =
            ["set breakpoint pending on", "break churn", "continue", "p rounds", "delete", "continue"];
        let text = machine.gdb(&["attach", "--", "/opt/my app"], &commands);
        let hit = [
            "Breakpoint 1 (churn) pending",
            "AMDGPU Wave (0,0,0)/0\" hit Breakpoint 1",
            "$1 = 2",
            "exited normally",
        ];
        assert_in_order(&text, &hit);
    }
}

#[test]
fn a_launched_program_can_be_left_or_killed_at_any_stage() {
    let machine = Machine::new("gfx1030", "churn", CHURN);
    let hit = ["set breakpoint pending on", "break churn", "continue"];
    let loaded = ["set stop-on-solib-events 1", "continue"];
    for (stage, end) in
        [(&[][..], "detach"), (&[], "kill"), (&loaded, "detach"), (&hit, "detach"), (&hit, "kill")]
    {
        let text = machine.gdb(&["attach", "--", "/opt/my app"], &[stage, &[end]].concat());
        assert!(text.contains(if end == "kill" { "killed]" } else { "detached]" }), "{text}");
    }
}

#[test]
fn lds_scratch_and_wave_numbers_follow_each_wave_as_it_moves_in_the_save_area() {
    for target in TARGETS {
        let mut machine = Machine::new(target, "churn", CHURN);
        let output = machine.path("out");
        machine.run.push(format!("--save=0={output}"));
        let text = machine.gdb(
            &["attach", PID],
            &[
                "tbreak kernels.cl:18 if i == 69",
                "continue",
                "p cells[69]",
                "p kept[3] % 12800",
                "set var kept[1] = 0",
                "stepi 5",
                "p kept",
                "set var cells[69] = 1000000",
                "continue",
            ],
        );
        assert_in_order(&text, &["$1 = 484", "$2 = 6903", "00, 0, ", "exited normally"]);
        let out = std::fs::read(output).unwrap();
        let out: Vec<i32> = out.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect();
        assert_eq!(
            [69, 197, 325].iter().filter(|&&item| out[item] == 1_000_491).count(),
            1,
            "{target}: {text}"
        );
    }
}

#[test]
fn no_step_is_lost_and_none_is_made_up() {
    let steps = [
        "python for _ in range(12): gdb.execute('stepi', to_string=True); print('at', int(gdb.parse_and_eval('(long) $pc')))",
    ];
    for target in ["gfx900", "gfx1030"] {
        let machine = Machine::new(target, "churn", CHURN);
        let pcs = |text: String| {
            Vec::from_iter(text.lines().filter(|line| line.starts_with("at ")).map(String::from))
        };
        let direct: Vec<_> = ["run", &machine.code, "--kernel=churn", "--arg=zeros:4096"]
            .into_iter()
            .chain(CHURN.split(' '))
            .collect();
        let expected = pcs(crate::common::scripted_gdb(&direct, &steps));
        assert_eq!(expected.len(), 12);
        assert_eq!(pcs(machine.gdb(&["attach", PID], &steps)), expected);

        let commands = ["tbreak kernels.cl:25", "continue", "set $start = $pc", "stepi 9", "p $pc == $start"];
        assert_in_order(
            &Machine::new(target, "spin", "--grid 1 --block 1").gdb(&["attach", PID], &commands),
            &["$1 = 1"],
        );
    }
}

#[test]
fn a_watchpoint_stops_waves_that_were_resident_and_waves_launched_later() {
    for target in ["gfx900", "gfx942", "gfx1201"] {
        let machine = Machine::new(target, "churn", &format!("{CHURN} --wave-slots 4"));
        let text = machine.gdb(
            &["attach", PID],
            &[
                "tbreak kernels.cl:8",
                "continue",
                "watch -l out[5]",
                "watch -l out[300]",
                "continue",
                "continue",
                "continue",
            ],
        );
        assert_in_order(&text, &["New value = 580", "New value = 30625", "exited normally"]);
    }
}

#[test]
fn watchpoints_that_the_hardware_lacks_are_refused() {
    let machine = Machine::new("gfx900", "churn", CHURN);
    let watches = (0..5).map(|n| format!("watch -l out[{}]", 64 * n)).collect::<Vec<_>>();
    let commands =
        [&["tbreak kernels.cl:8", "continue"][..], &watches.iter().map(String::as_str).collect::<Vec<_>>()];
    let text = machine
        .gdb(&["attach", PID], &[&commands.concat()[..], &["continue", "delete 6", "continue"]].concat());
    assert_in_order(&text, &["need 5 of the GPU's 4 watch registers", "New value = "]);
}

#[test]
fn scratch_is_each_waves_own_on_every_xcc() {
    let machine = Machine::new("gfx942", "churn", "--grid 8 --block 64 --arg i32:2");
    let commands = ["break kernels.cl:18", "continue", "thread apply all p kept[3]"];
    let text = machine.gdb(&["attach", PID], &[&commands[..2], &["continue"; 7], &commands[2..]].concat());
    assert!(text.contains(&format!("= {}\n", 7 * 6400 + 3)), "{text}");
}

#[test]
fn a_wave_waits_at_a_barrier_under_a_breakpoint_and_hits_it_once() {
    for (target, barrier) in
        [("gfx900", "s_barrier"), ("gfx1100", "s_barrier"), ("gfx1201", "s_barrier_wait")]
    {
        let machine = Machine::new(target, "churn", "--grid 1 --block 128 --arg i32:2");
        let commands = [
            &format!("set $barrier = (long) $pc + {}", offset_in(&machine.code, "churn", barrier)),
            // Wave 1 arrives while the others are still at the entry.
            "set scheduler-locking on",
            "break *$barrier",
            "continue",
            "stepi",
            "p (long) $pc - $barrier",
            "continue",
            "set scheduler-locking off",
            "ignore 1 100",
            "continue",
            "info breakpoints",
        ];
        let hits = format!("already hit {} times", if target == "gfx900" { 2 } else { 4 });
        let expected = ["hit Breakpoint 1", "$1 = 4", "wait for others", "exited normally", &hits];
        assert_in_order(&machine.gdb(&["attach", PID], &commands), &expected);
    }
}

#[test]
fn status_does_not_show_the_marks_of_a_stop() {
    for (target, register) in [("gfx1030", "p $status"), ("gfx1201", "p $state_priv")] {
        let commands = ["break kernels.cl:8", "continue", register, "kill"];
        let text = Machine::new(target, "churn", CHURN).gdb(&["attach", PID], &commands);
        let value = text.lines().find(|line| line.starts_with("$1 = [")).expect(&text);
        assert!(!value.contains(" HALT ") && !value.contains("SKIP_EXPORT"), "{value}");
    }
}

#[test]
fn a_wave_that_an_old_runtimes_handler_stopped_keeps_its_workgroup() {
    let flags = "--grid 2 --block 64 --arg i32:2 --wave-slots 1";
    let machine = Machine::new("gfx942", "churn", flags).with(json!({"r_version": 9}));
    let text = machine.gdb(&["attach", PID], &["break kernels.cl:8", "continue", "continue"]);
    assert_in_order(&text, &["(1,0,0)/0\" hit Breakpoint 1"]);
}

#[test]
fn a_wave_that_halted_itself_stays_halted() {
    let machine = Machine::new("gfx1100", "sleeper", "--grid 2 --block 32");
    let commands = ["break kernels.cl:31", "continue", "delete", "stepi", "thread 1", "p $status", "detach"];
    let text = machine.transcript(&["attach", PID], &commands);
    assert_in_order(&text, &["(1,0,0)/0\" hit Breakpoint 1", " HALT ", "simulated GPU: waves are halted\n"]);
}

#[test]
fn junk_in_the_ttmps_of_earlier_waves_is_not_believed() {
    let machine =
        Machine::new("gfx90a", "churn", &format!("{CHURN} --wave-slots 4")).with(json!({"junk_ttmps": true}));
    let hits =
        [&["info threads", &format!("break {LAST_LINE}")].map(String::from)[..], &vec!["continue".into(); 7]]
            .concat();
    let text = machine.gdb(&["attach", PID], &hits.iter().map(String::as_str).collect::<Vec<_>>());
    assert_in_order(&text, &["\"AMDGPU Wave 4\"", "(2,0,0)/1\" hit Breakpoint 1", "exited normally"]);
    assert_eq!(text.matches("hit Breakpoint 1").count(), 6, "{text}");
}

#[test]
fn a_hung_gpu_ends_debugging_with_the_reason() {
    let machine = Machine::new("gfx1030", "churn", CHURN).with(json!({"hang_at_resume": 2}));
    let text = machine.gdb(&["attach", PID], &["stepi", "stepi"]);
    assert!(text.contains("the GPU has hung or was reset"), "{text}");
}

#[test]
fn an_unknown_runtime_or_process_is_refused_in_one_line() {
    let machine = Machine::new("gfx1030", "churn", CHURN).with(json!({"r_version": 12}));
    for (pid, status, cause) in [(PID, 3, "debug version 12"), ("--pid=77", 2, "there is no process 77")] {
        let outcome = run(machine.wavestub().args(["capture", pid, "-o", &machine.path("snapshot")]));
        assert_eq!(outcome.status, status, "{outcome:?}");
        assert_in_order(&outcome.stderr, &["simulated GPU: nothing", cause]);
    }
}

#[test]
fn a_busy_runtime_is_refused_with_both_causes() {
    let machine = Machine::new("gfx1100", "churn", CHURN).with(json!({"cu_mask": true}));
    let outcome = run(machine.wavestub().args(["capture", PID, "-o", &machine.path("snapshot")]));
    assert_in_order(&outcome.stderr, &["simulated GPU: nothing", "other debugger", "CU mask"]);
}

#[test]
fn capturing_writes_nothing_to_the_waves() {
    let machine = Machine::new("gfx900", "churn", CHURN);
    let log = machine.path("log");
    run(machine.wavestub().args(["capture", PID, "-o", &machine.path("snapshot"), "--record", &log]))
        .success();
    let log = std::fs::read_to_string(log).unwrap();
    let is_write = |line: &&str| line.contains("\"write\":{") || line.contains("write_memory");
    // The loader's hook is two bytes.
    let writes: Vec<_> = log.lines().filter(is_write).collect();
    assert!(!writes.is_empty() && writes.iter().all(|line| line.ends_with("{\"value\":2}}")), "{writes:?}");
}

#[test]
fn system_calls_do_not_grow_with_the_number_of_waves() {
    let [few, many] = [4, 1100].map(|waves| super::calls::count(waves, 4));
    assert_eq!(few.step, many.step);
    assert_eq!(few.attach + 1, many.attach, "one more `process_vm_readv`");
}

#[test]
fn a_second_gpu_of_another_kind_is_left_to_run() {
    let machine = Machine::new("gfx1030", "churn", "--grid 1 --block 32 --arg i32:2");
    let commands = ["tbreak churn", "continue", "continue"];
    let text = machine.with(json!({"second_gpu": "idle"})).gdb(&["attach", "--", "/opt/my app"], &commands);
    assert_in_order(&text, &["Temporary breakpoint 1, churn", "exited normally"]);

    let machine = Machine::new("gfx1030", "release", "--block 32").with(json!({"second_gpu": "busy"}));
    assert_in_order(&machine.gdb(&["attach", PID], &["stepi", "continue"]), &["exited normally"]);
}

#[test]
fn a_wave_can_stop_after_it_would_have_released_its_vgprs() {
    for target in ["gfx1100", "gfx1201"] {
        let machine = Machine::new(target, "release", "--block 32");
        let release = offset_in(&machine.code, "release", "s_sendmsg");
        let start = format!("set $release = (long) $pc + {release}");
        let stepped = [&start, "tbreak *$release", "continue", "stepi", "p $v0", "continue"];
        let hit = [&start, "tbreak *($release + 4)", "continue", "p $v0", "continue"];
        for commands in [&stepped[..], &hit] {
            assert_in_order(&machine.gdb(&["attach", PID], commands), &["$1 = ", "77", "exited normally"]);
        }
    }
}
