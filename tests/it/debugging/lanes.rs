//! Lane focus, conditions in the stub, and our client scripts.

use std::process::Command;

use super::launch::{Launch, Route};
use crate::common::{assert_in_order, lldb_program, poll, scripted_gdb, scripted_lldb, transcript, wavestub};

fn scale() -> Launch {
    Launch::new(Route::SIMULATOR, "scale", "-O0")
}

#[test]
fn a_condition_is_tried_on_every_lane() {
    let launch = scale();
    let stub = launch.serve();
    let text = stub.gdb(&["break 8 if i == 69", "continue", "p $lane", "p product", "continue"]);
    assert_in_order(&text, &["(0,0,0)/2\" hit Breakpoint 1", "$1 = 5", "$2 = -207", "exited normally"]);
    launch.assert_right_output(stub);
}

#[test]
fn lldb_gets_conditions_from_a_monitor_command() {
    let launch = scale();
    let stub = launch.serve();
    let condition = "process plugin packet monitor condition i == 69";
    let text = stub.lldb(&["b 8", condition, "continue", "v i product", "continue"]);
    assert_in_order(&text, &["(0,0,0)/2", "i = 69", "product = -207", "exited with status = 0"]);
    launch.assert_right_output(stub);
}

#[test]
fn a_plain_watch_stops_in_the_wave_that_writes() {
    let commands = ["tbreak 5", "continue", "watch out[69]", "continue", "p i", "continue"];
    let text = scale().serve().gdb(&commands);
    let hit = [
        "lane 5 writes",
        "_store_dword",
        "at kernels.cl:8",
        "(0,0,0)/2\" stopped",
        "$1 = 69",
        "exited normally",
    ];
    assert_in_order(&text, &hit);

    let text = scale().serve().gdb(&["tbreak 5", "continue", "watch -l out[69] if i == 0", "continue"]);
    assert!(text.contains("exited normally"), "{text}");
}

#[test]
fn a_step_follows_the_focused_lane() {
    let stub = scale().serve();
    let walk = |lane| ["tbreak 6", "continue", lane, "next", "p $lane"];
    let text = stub.gdb(&[walk("set $lane = 2"), walk("set $lane = 3")].concat());
    assert_in_order(&text, &["\n8\t", "$1 = 2", "\n7\t", "$2 = 3"]);
    assert_eq!(text.matches("\n7\t").count(), 1, "{text}");

    let text = scale().serve().lldb(&[
        "b 6",
        "continue",
        "breakpoint delete 1",
        "register write lane 2",
        "next",
        "v i",
    ]);
    assert_in_order(&text, &["kernels.cl:8", "i = 2"]);
    assert!(!text.contains("kernels.cl:7"), "{text}");
}

#[test]
fn a_reverse_step_follows_the_focused_lane() {
    let back = |lane| {
        let text =
            scripted_gdb(&scale().args(), &["tbreak 8", "continue", lane, "reverse-next", "reverse-next"]);
        text.split_once("[Switching to lane").expect(&text).1.to_owned()
    };
    assert_in_order(&back("lane 3"), &["\n7\t", "\n6\t"]);
    let even = back("lane 2");
    assert!(even.contains("\n6\t") && !even.contains("\n7\t"), "{even}");
}

#[test]
fn focus_moves_to_an_active_lane() {
    let text = scale().serve().gdb(&["break 7", "continue", "p $lane", "p i", "set $lane = 32", "p $_lane"]);
    assert_in_order(&text, &["$1 = 1", "$2 = 1", "lanes 0 to 31", "$3 = 1"]);
}

#[test]
fn breakpoints_do_not_change_the_order_of_atomics() {
    let launch = Launch::new(Route::SIMULATOR, "queue", "-O0");
    wavestub([&launch.args()[..], &["--batch"]].concat()).success();
    let undisturbed = launch.output();
    let debugged = Launch::new(Route::SIMULATOR, "queue", "-O0");
    let stub = debugged.serve();
    let text = stub.gdb(&["break 36", "break 37 if i == 200", "ignore 1 99", "continue", "continue"]);
    assert_eq!(stub.finish().0, 0, "{text}");
    assert_eq!(debugged.output(), undisturbed);
}

#[test]
fn compiled_traps_have_their_signals() {
    let text = Launch::new(Route::SIMULATOR, "give_up", "-O2").serve().gdb(&[
        "set scheduler-locking on",
        "continue",
        "continue",
    ]);
    assert_in_order(&text, &["debug trap", "SIGTRAP", "assert trap", "SIGABRT"]);
}

#[test]
fn the_gdb_script() {
    let text = scripted_gdb(
        &scale().args(),
        &[
            "x/2i $pc",
            "disassemble",
            "break 7",
            "continue",
            "info lanes",
            "lane 5",
            "p $_lane",
            "lane apply all -active p i",
            "lane print i / 8",
            "p i",
            "info dispatches",
            "set $v0.u[0] = 0xc0003c00",
            "values f16 v0",
            "values bf16 v0",
            "p *(int *) $private((long) &i & 0xfffff)",
            "info registers",
        ],
    );
    assert_in_order(
        &text,
        &["=> 0x", "<scale>:\ts_", "Dump of assembler code for function scale", "s_endpgm"],
    );
    assert_in_order(
        &text,
        &["0     inactive  [0,0,0]", "*  1     active", "[Switching to lane 5]", "$1 = 5"],
    );
    assert_in_order(
        &text,
        &["Lane 1:\n$2 = 1\nLane 3:\n$3 = 3\n", "lanes 1,3,5,7: 0\nlanes 9,11,13,15: 1\n", "$18 = 5"],
    );
    assert_in_order(
        &text,
        &["2,1,1  128,1,1  8", "v0[0]: 1 -2\n", "v0[0]: 0.0078125 -2\n", "$19 = 5", "\nexec ", "\ns0 "],
    );
    assert!(!text.contains("rax"), "{text}");
}

#[test]
fn the_lldb_script() {
    let text = scripted_lldb(
        &scale().args(),
        &[
            "di -c 2",
            "b 7",
            "continue",
            "info lanes",
            "lane 5",
            "p (int) $_lane",
            "lane apply all -active v i",
            "lane print i / 8",
            "info dispatches",
            "monitor buffers",
            "values u32 v0",
        ],
    );
    assert_in_order(&text, &["=> 0x", ": s_", "*  1     active", "[Switching to lane 5]", ") 5\n"]);
    assert_in_order(
        &text,
        &[
            "Lane 1:\n(int) i = 1\nLane 3:\n(int) i = 3\n",
            "lanes 1,3,5,7: (int) 0\n",
            "2,1,1  128,1,1  8",
            "arg 0",
            "31]: ",
        ],
    );
}

#[test]
fn the_lldb_script_reads_private_memory_anew_in_each_lane() {
    let private_i = "lane print *(int *) ((2L << 48) + ((long) &i & 0xfffff))";
    let text = scripted_lldb(&scale().args(), &["b 6", "continue", private_i]);
    assert_in_order(&text, &["lane 0: (int) 0\n", "lane 1: (int) 1\n", "lane 31: (int) 31\n"]);
}

#[test]
fn a_code_object_is_not_for_the_debugger() {
    let launch = scale();
    let outcome = wavestub([&launch.args()[..], &["--gdb", "--client-arg", launch.code()]].concat());
    assert_eq!(outcome.status, 2);
    assert!(outcome.stderr.contains("do not pass"), "{}", outcome.stderr);
    assert!(!launch.serve().gdb(&[]).contains("with no file"));
}

#[test]
fn a_bare_gdb_with_the_code_object_is_told_to_leave_it_out() {
    let launch = scale();
    let stub = launch.serve();
    let connect = format!("target remote {}", stub.address);
    let text = transcript(Command::new("gdb").args(["-nx", "-batch", launch.code(), "-ex", &connect]));
    assert!(text.contains("start gdb with no file"), "{text}");
}

#[test]
fn the_lane_commands_take_rocgdbs_forms() {
    let commands = [
        "tbreak 6",
        "continue",
        "info lanes",
        "info lanes -active 2-3 30",
        "lane apply 1-2 -q p i",
        "lane apply 3 -c p nothing",
        "lane apply 4 -s p nothing",
        "lane print/x i / 16 + 10",
        "lane 2.3",
        "p $_thread * 100 + $lane",
        "lane apply 3-4.1 p $_thread_workgroup_pos",
        "p $_thread * 100 + $lane",
        "info agents",
        "info queues",
    ];
    let text = scripted_gdb(&scale().args(), &commands);
    assert_in_order(
        &text,
        &["*  0     active  [0,0,0]\n", "1-31  active  [1,0,0]-[31,0,0]\n", " 2-3 ", " 30 "],
    );
    assert_in_order(&text, &["[30,0,0]\n$1 = 1\n$2 = 2\nLane 3:\nNo symbol", "context.\nlanes 0-15: 0xa\n"]);
    assert_in_order(
        &text,
        &["$3 = 203", "Lane 3.1:\n$4 = 2\nLane 4.1:\n$5 = 3\n$6 = 203", "gfx1030", "8      1\n"],
    );

    let commands = [
        "b 6",
        "continue",
        "info lanes 4-9",
        "lane print/x i / 16",
        "lane 2.3",
        "p $_thread_workgroup_pos + 40",
        "lane apply 1.5 v i",
    ];
    let text = scripted_lldb(&scale().args(), &commands);
    assert_in_order(
        &text,
        &["4-9   active", "lanes 16-31: (int) 0x00000001", ") 41\n", "Lane 1.5:\n(int) i = 5"],
    );
}

#[test]
fn rocgdbs_positions_serve_in_conditions() {
    let launch = scale();
    let commands = [
        "break 8 if $_lane_workgroup_pos.x == 70 && $_dispatch_pos.x == 1",
        "continue",
        "p i",
        "p $_wave_id",
    ];
    assert_in_order(&launch.serve().gdb(&commands), &["$1 = 198", "$2 = {x = 1, y = 0, z = 0, wave = 2}"]);
    let condition = r#"break 8 if $_streq($_lane_workgroup_pos, "[37,0,0]")"#;
    let text =
        scripted_gdb(&launch.args(), &[condition, "continue", "p i", "p $_dispatch_pos", "p $_lane_count"]);
    assert_in_order(&text, &["$1 = 37", r#"$2 = "(0,0,0)/1""#, "$3 = 32"]);
}

#[test]
fn values_takes_ranges_expressions_and_narrow_types() {
    let commands = [
        "tbreak 6",
        "continue",
        "set $s90 = 0",
        "set $s91 = 0x40040000",
        "values f64 s[90:91]",
        "values f64 s91",
        "set var out[1] = 0x7f40b8ff",
        "values i8 out + 1 4",
        "values fp8 &out[1] 4",
        "values i32 &factor 1",
        "lane apply all -s set $v1.u[$lane] = $lane < 8",
        "lane apply all -s set $v0.u[$lane] = 7",
        "values u32 v[0:1]",
    ];
    let text = scripted_gdb(&scale().args(), &commands);
    assert_in_order(&text, &["s[90:91]: 2.5\n", "pairs", ": -1 -72 64 127\n", ": NaN -1 2 NaN\n", ": 3\n"]);
    assert!(text.contains("v[0:1][0-7]: 7 1\nv[0:1][8-31]: 7 0\n"), "{text}");
}

#[test]
fn a_bare_lldb_is_told_whose_values_it_sees() {
    let text = scale().serve().lldb(&["thread select 2", "process plugin packet monitor values u32 v0"]);
    let first =
        if text.contains("v0[0]: 32\n") { "/1 (--wave 2):\nv0[0]: 32" } else { "/0 (--wave 1):\nv0[0]: 0" };
    assert!(text.contains(first), "{text}");
}

#[test]
fn run_starts_again_with_the_breakpoints_kept() {
    let launch = scale();
    let commands = [
        "break 8 if i == 69",
        "continue",
        "set var product = 1",
        "run",
        "p product",
        "continue",
        "run",
        "p out[69]",
        "continue",
    ];
    let text = scripted_gdb(&launch.args(), &commands);
    assert_in_order(
        &text,
        &["hit Breakpoint 1", "$1 = -207", "exited normally", "$2 = 0", "exited normally"],
    );
}

#[test]
fn the_banners_commands_connect_with_the_script() {
    let launch = scale();
    for (client, flags, prefix) in
        [("gdb", ["-nx", "-batch", "-ex"], "In gdb: "), (&lldb_program(), ["-x", "-b", "-o"], "In lldb: ")]
    {
        let stub = launch.serve();
        let line = poll(|| Some(stub.log().split_once(prefix)?.1.split_once('\n')?.0.to_owned())).unwrap();
        let text = transcript(
            Command::new(client).args(flags).args([&line, flags[2], "lane", flags[2], "continue"]),
        );
        assert_in_order(&text, &["[Current lane is 0]", "exited"]);
        launch.assert_right_output(stub);
    }
}

#[test]
#[cfg(feature = "fake-driver")]
fn a_wave32_wave_has_32_lanes_on_a_live_gpu() {
    let launch = |via| Launch::new(Route { via: Some(via), target: "gfx1100" }, "scale", "-O0");
    assert_in_order(
        &launch("kfd").serve().gdb(&["p $v0.u", "p $v0.u[32]"]),
        &["30, 31}\n", "no such vector element"],
    );
    // Nothing says which kernels will come, so the registers have room for 64.
    assert_in_order(
        &scripted_gdb(&launch("debugfs").args(), &["p $v0.u", "p $v0"]),
        &["30, 31}\n", "30, 31}, i = "],
    );
}
