//! What a user types.

use super::Build;
use crate::common::assert_in_order;

const RECIPES: [&str; 2] = ["22 cl gfx900 -O0 -g", "19 hip gfx1100 -O0 -g"];

#[test]
fn gdb_steps_and_edits_one_lane() {
    for recipe in RECIPES {
        let build = Build::new("tour.cl", recipe);
        let [first, call, odd, even] = ["first", "call", "odd", "even"].map(|tag| build.line(tag));
        let text = build.serve("tour", "128").gdb(&[
            "tbreak tour",
            "continue",
            "list",
            &format!("advance {call}"),
            "set $lane = 5",
            "p tile[127]",
            "p halves[3]",
            "set var shared = &tile[7]",
            "set var own = &item.id",
            "step",
            "next",
            "step",
            "next",
            "step",
            "bt",
            "up",
            "set var mine = 1000",
            "set $lane = 6",
            "p b",
            "set $lane = 5",
            "down",
            "finish",
            &format!("until {odd}"),
            &format!("advance {odd}"),
            "next",
            "p result",
            "next",
        ]);
        // Lane 5 adds 1000 + 212 in `middle`, 213 from `leaf`, and 5 through `own`.
        assert_in_order(
            &text,
            &[
                &format!("\n{first}\t"),
                "Item item",
                "$1 = 381",
                "$2 = 1.5",
                "#0  leaf (a=106",
                "in middle (b=105",
                "inlined (c=5",
                "tour (out=0x",
                "$3 = 106",
                "Value returned is $4 = 213",
                &format!("\n{odd}\t"),
                "$5 = 1430",
            ],
        );
        assert!(!text.contains(&format!("\n{even}\t")) && !text.contains("#4"), "{text}");
    }
}

#[test]
fn lldb_steps_and_edits_one_lane() {
    for recipe in RECIPES {
        let build = Build::new("tour.cl", recipe);
        let text = build.serve("tour", "128").lldb(&[
            "b tour",
            "continue",
            "breakpoint delete 1",
            &format!("thread until -m all-threads {}", build.line("call")),
            "register write lane 5",
            "v item tile[127] *shared *own mine[0]",
            "expr shared = &tile[7]",
            "step",
            "next",
            "step",
            "next",
            "step",
            "bt",
            "up",
            "v *anywhere",
            "expr mine = 1000",
            "register write lane 6",
            "frame select 1",
            "v b",
            "register write lane 5",
            "frame select 0",
            "finish",
            "v mine",
        ]);
        assert_in_order(
            &text,
            &[
                &format!(":{}:", build.line("first")),
                "item = (id = 5, weight = 2.5, big = 42949672960)",
                "tile[127] = 381",
                "*shared = 15",
                "*own = 7",
                "mine[0] = 0",
                "#0: 0x",
                "leaf(a=106",
                "middle(b=105",
                "inlined(c=5",
                "#3: 0x",
                "`kernel_end",
                "*anywhere = 21",
                "b = 106",
                "= 213",
                "mine = 1212",
            ],
        );
        assert!(!text.contains("error:") && !text.contains("frame #5"), "{text}");
    }
}

#[test]
fn optimized_variables_are_never_stale() {
    let build = Build::new("calls.hip", "19 hip gfx900 -O2 -g");
    let stop = format!("b {}", build.line("greedy"));
    let gdb = ["p kept", "p depth", "p depth == 1", "set var kept = 1"];
    let finish = ["set $lane = 2", "frame 0", "finish"];
    let commands = [&[&stop, "continue", "set $lane = 2", "frame 3"], &gdb[..], &finish].concat();
    assert_in_order(
        &build.serve("calls", "32").gdb(&commands),
        &["$1 = 3", "$2 = <optimized out>", "has been optimized out", "Cannot access", "is $3 = 1\n"],
    );
    let lldb = [&stop, "continue", "register write lane 2", "frame select 3", "v kept depth"];
    assert_in_order(
        &build.serve("calls", "32").lldb(&lldb),
        &["kept = 3", "depth = <variable not available>"],
    );
}

#[test]
fn a_lane_that_made_no_call_has_no_frame_for_it() {
    let build = Build::new("calls.hip", "19 hip gfx1030 -O0 -g");
    let text = build.serve("calls", "32").gdb(&["b descend", "continue", "set $lane = 1", "bt", "p triple"]);
    assert_in_order(&text, &["Breakpoint 1, descend", "#0  calls (out=0x", "n=2)", "$1 = 3"]);
    assert!(!text.contains("#1"), "{text}");

    let after_branches = format!("b {}", build.line("rejoined"));
    let lanes =
        [&after_branches, "continue", "set $lane = 1", "p kept", "set $lane = 2", "frame 0", "p kept"];
    assert_in_order(&build.serve("calls", "32").gdb(&lanes), &["No symbol \"kept\"", "$1 = 4"]);
}

#[test]
fn lldb_steps_a_lane_backwards_by_lines_and_calls() {
    let build = Build::new("tour.cl", "19 cl gfx1030 -O0 -g");
    let stop = format!("b {}", build.line("join"));
    let back = ["next", "next", "next", "next", "finish"]
        .map(|stride| format!("process plugin packet monitor reverse {stride}"));
    let mut commands = vec![&stop, "continue", "register write lane 3"];
    commands.extend(back[..4].iter().flat_map(|back| [back, "stepi"]));
    let at = |tag| format!("kernel.cl:{}:", build.line(tag));
    let text = build.serve("tour", "32").lldb(&commands);
    assert_in_order(&text, &[&at("join"), &at("odd"), &at("branch"), &at("call")]);
    assert!(!text.contains(&at("even")) && !text.contains(&at("middle")), "{text}");

    let stop = format!("b {}", build.line("leaf"));
    let into = "process plugin packet monitor reverse step";
    let commands = [&stop, "continue", "br del 1", "finish", into, "stepi", &back[4], "stepi"];
    let text = build.serve("tour", "32").lldb(&commands);
    assert_in_order(&text, &["step out", "stepi", "`leaf(", "stepi", &at("middle")]);
}

#[test]
fn a_watchpoint_on_a_32_bit_pointer_leaves_out_its_neighbour() {
    let build = Build::new("tour.cl", "19 cl gfx1030 -O0 -g");
    let stop = format!("tbreak {}", build.line("own"));
    let commands = [&stop, "continue", "awatch -l shared", "continue", "delete", "continue"];
    let text = build.serve("tour", "32").gdb(&commands);
    let read = format!("at kernel.cl:{}\n", build.line("call"));
    assert_in_order(&text, &["lane 0 reads private#", &read, "exited normally"]);
    assert_eq!(text.matches(": watchpoint: ").count(), 1, "{text}");
}

#[test]
fn a_wrapped_kernel_stops_once_on_its_first_and_last_lines() {
    let build = Build::new("tour.cl", "22 cl gfx1030 -O0 -g");
    let [head, last] = ["head", "last"].map(|tag| format!("b {}", build.line(tag)));
    let commands = [&head, &last, "continue", "continue", "continue"];
    let text = build.serve("tour", "32").gdb(&commands);
    assert_in_order(&text, &["Breakpoint 1, tour (", "Breakpoint 2, tour (", "exited normally"]);
    let text = build.serve("tour", "32").lldb(&commands[1..4]);
    assert_in_order(&text, &["breakpoint 1.1", "exited with status = 0"]);
}

#[test]
fn cpp_types_and_globals() {
    let build = Build::new("types.hip", "22 hip gfx942 -O0 -g");
    let stop = format!("b {}", build.line("advance"));
    let shown = ["p by", "p *this->at", "p at[steps]", "up", "p color", "p launches", "p grid[1][2]"];
    let text = build.serve("types", "32").gdb(&[&[&stop, "continue", "set $lane = 4"], &shown[..]].concat());
    assert_in_order(&text, &[": 4\n", "$2 = 0", "$3 = 40", "$4 = GREEN", "$5 = 7", "$6 = 100"]);
    let text = build
        .serve("types", "32")
        .lldb(&[&[&stop, "continue", "register write lane 4"], &shown[..]].concat());
    assert_in_order(&text, &["by = 4", "(int) 0", "(int) 40", "(Color) GREEN", "(int) 7", "(int) 100"]);
}

#[test]
fn lds_variables_are_found_in_each_kernel() {
    for recipe in
        ["19 hip gfx900 -O0 -g", "22 hip gfx1030 -O0 -g", "19 hip gfx1100 -O2 -g", "22 hip gfx942 -O2 -g"]
    {
        let build = Build::new("types.hip", recipe);
        let stop = format!("b {}", build.line("helper"));
        let show = |kernel, names: &[&str]| {
            let prints: Vec<_> = names.iter().map(|name| format!("p/d {name}")).collect();
            let commands =
                [&stop, "continue", "p common", "up"].into_iter().chain(prints.iter().map(String::as_str));
            build.serve(kernel, "1").gdb(&commands.collect::<Vec<_>>())
        };
        let common = "= {1, 1, 1, 1, 1, 1}";
        assert_in_order(
            &show("first", &["bytes", "wide", "a", "b", "everywhere"]),
            &[common, "{2 <repeats 19 times>}", "{3, 3}", "{4, 4, 4}", "{5, 5, 5}", "{6, 6, 6, 6, 6}"],
        );
        assert_in_order(
            &show("second", &["large", "everywhere"]),
            &[common, "{7 <repeats 40 times>}", "{8, 8, 8, 8, 8}"],
        );
    }
}

#[test]
fn lds_and_private_memory_have_addresses_to_type() {
    let build = Build::new("tour.cl", "19 cl gfx1030 -O0 -g");
    let text = build.serve("tour", "128").gdb(&[
        &format!("b {} if i == 3", build.line("call")),
        "continue",
        "p *(float *) ((1L << 48) + 12)",
        "p *(int *) ((2L << 48) + ((long) &i & 0xffff))",
        "delete",
        "watch -l result",
        "continue",
    ]);
    assert_in_order(&text, &["$1 = 1.5", "$2 = 3", "New value = 529"]);
}

#[test]
fn code_without_debug_information_gets_a_listing() {
    let build = Build::new("tour.cl", "19 cl gfx1030 -O2");
    let text = build.serve("tour", "128").gdb(&[
        "tbreak tour",
        "continue",
        "next",
        "break leaf",
        "continue",
        "bt",
        "list",
    ]);
    assert_in_order(
        &text,
        &["code.isa:3", "\n4\t  s_", "#0  leaf ()", "in middle ()", "in tour ()", "s_setpc_b64 s[30:31]"],
    );
    let text = build.serve("tour", "128").lldb(&[
        "b tour",
        "continue",
        "breakpoint delete 1",
        "b leaf",
        "continue",
        "bt",
    ]);
    assert_in_order(
        &text,
        &["tour at code.isa:3", "s_setpc_b64 s[30:31]", "`middle at code.isa", "`tour at code.isa"],
    );
}

#[test]
fn embedded_source_needs_no_file() {
    let build = Build::new("tour.cl", "19 cl gfx900 -O0 -g -gembed-source");
    std::fs::remove_file(build.folder.path().join("kernel.cl")).unwrap();
    assert_in_order(
        &build.serve("tour", "128").gdb(&["list leaf"]),
        &[" at kernel.cl:", "int doubled = a * 2;"],
    );
}
