//! Threads, variables, registers, memory, disassembly and the console.

use serde_json::{Value, json};

use super::{Project, named, thread_named};

fn rows(variables: &[Value]) -> Vec<String> {
    variables
        .iter()
        .map(|row| format!("{}: {}", row["name"].as_str().unwrap(), row["value"].as_str().unwrap()))
        .collect()
}

#[test]
fn a_lane_is_a_thread_and_keeps_its_variables() {
    let project = Project::new();
    let (mut editor, thread) = project.stopped();
    let names = Vec::from_iter(editor.threads().into_iter().map(|(_, name)| name));
    assert_eq!(names.len(), 32 + 3, "{names:?}");
    assert_eq!(names[23..25], ["AMDGPU Wave (0,0,0)/0 lane 23", "AMDGPU Wave (0,0,0)/0 lane 24 (inactive)"]);
    assert_eq!(thread_named(&mut editor, "/0 lane 0"), thread);
    let frame = editor.frame(&thread);
    assert_eq!((&frame["source"]["path"], &frame["line"]), (&json!(project.source), &json!(20)));

    // Both lanes are opened before either is expanded.
    let pairs = ["lane 5", "lane 9"].map(|lane| {
        let lane = thread_named(&mut editor, lane);
        let scopes = editor.scopes(&lane);
        named(&editor.children(&scopes[0]), "pair")
    });
    assert_eq!(rows(&editor.children(&pairs[0]))[..2], ["low: 5", "high: 10"]);
    assert_eq!(rows(&editor.children(&pairs[1]))[..2], ["low: 9", "high: 18"]);
}

#[test]
fn a_variable_and_a_vector_register_expand_into_folded_lanes() {
    let (mut editor, thread) = Project::new().stopped();
    let scopes = editor.scopes(&thread);
    let eighth = named(&editor.children(&scopes[0]), "eighth");
    let expected = ["lanes 0-7: 0", "lanes 8-15: 1", "lanes 16-23: 2", "lanes 24-31: <inactive>"];
    assert_eq!(rows(&editor.children(&eighth)), expected);
    assert_eq!(editor.evaluate(&thread, "hover", "i")["result"], "0");

    let names =
        Vec::from_iter(editor.children(&scopes[1]).into_iter().map(|register| register["name"].clone()));
    assert!(
        names.contains(&json!("s0"))
            && ["rax", "eax", "r8d", "xmm0", "v0"].iter().all(|name| !names.contains(&json!(name)))
    );
    assert_eq!(named(&editor.children(&scopes[1]), "exec")["value"], "0xffffff");

    editor.evaluate(
        &thread,
        "repl",
        "python for lane in range(32): gdb.execute(f'set $v1.u[{lane}] = {lane // 31}')",
    );
    let v1 = named(&editor.children(&scopes[2]), "v1");
    assert_eq!(
        rows(&editor.children(&v1)),
        ["lanes 0-30: 0x0 (i32 0, f32 0.0)", "lane 31: 0x1 (i32 1, f32 1e-45)"]
    );
    editor.ask(
        "setVariable",
        json!({"variablesReference": v1["variablesReference"], "name": "lane 31", "value": "1.5"}),
    );
    assert_eq!(editor.evaluate(&thread, "watch", "$v1.f[31]")["result"], "1.5");
}

#[test]
fn a_changed_variable_reaches_memory_and_the_memory_view() {
    let (mut editor, _) = Project::new().stopped();
    let lane = thread_named(&mut editor, "lane 1");
    let scopes = editor.scopes(&lane);
    let change = json!({"variablesReference": scopes[0]["variablesReference"], "name": "eighth", "value": "0x41424300"});
    assert_eq!(editor.ask("setVariable", change)["value"], "1094861568");
    let out = named(&editor.children(&scopes[0]), "out")["memoryReference"].clone();
    assert_eq!(editor.go("next", &lane)["threadId"], lane);

    let mut read =
        |offset: i64| editor.ask("readMemory", json!({"memoryReference": out, "offset": offset, "count": 6}));
    assert_eq!((&read(4)["data"], &read(4)["unreadableBytes"]), (&json!("AkNCQQQA"), &json!(0)));
    assert_eq!((&read(-4096)["data"], &read(-4096)["unreadableBytes"]), (&json!(""), &json!(6)));
    editor.ask("writeMemory", json!({"memoryReference": out, "offset": 8, "data": "BwAAAA=="}));
    assert_eq!(editor.evaluate(&lane, "watch", "out[2]")["result"], "7");
}

#[test]
fn an_expression_with_effects_is_evaluated_once() {
    let (mut editor, thread) = Project::new().stopped();
    assert_eq!(editor.evaluate(&thread, "watch", "++eighth")["variablesReference"], 0);
    assert_eq!(editor.evaluate(&thread, "watch", "eighth")["result"], "1");
}

#[test]
fn disassembly_is_amdgcn_around_the_pc() {
    let (mut editor, thread) = Project::new().stopped();
    let pc = editor.frame(&thread)["instructionPointerReference"].clone();
    let request = json!({"memoryReference": pc, "instructionOffset": -400, "instructionCount": 800});
    let listing = editor.ask("disassemble", request)["instructions"].as_array().unwrap().clone();
    assert_eq!((listing.len(), &listing[400]["address"], &listing[400]["line"]), (800, &pc, &json!(20)));
    assert!(listing[400..].iter().any(|row| row["instruction"] == "s_endpgm"));
    assert!(listing.windows(2).all(|pair| pair[0]["address"].as_str() < pair[1]["address"].as_str()));

    editor.ask("stepIn", json!({"threadId": thread, "granularity": "instruction"}));
    editor.event("stopped");
    assert_eq!(editor.frame(&thread)["instructionPointerReference"], listing[401]["address"]);
}

#[test]
fn the_panes_follow_the_console() {
    let (mut editor, thread) = Project::new().stopped();
    assert!(
        editor.evaluate(&thread, "repl", "monitor waves")["result"]
            .as_str()
            .unwrap()
            .contains("4 of 4 waves")
    );
    assert_eq!(editor.evaluate(&thread, "repl", "pair.high + 1")["result"], "1");
    editor.evaluate(&thread, "repl", "set var eighth = 3");
    editor.event("invalidated");

    editor.evaluate(&thread, "repl", "lane 7");
    editor.event("continued");
    let lane = editor.event("stopped")["threadId"].clone();
    assert_eq!(lane, thread_named(&mut editor, "lane 7"));
    editor.evaluate(&lane, "repl", "reverse-next");
    assert_eq!(editor.event("stopped")["threadId"], lane);
    assert_eq!(editor.frame(&lane)["line"], 19);

    // A command that wants more lines must not swallow the requests after it.
    editor.evaluate(&lane, "repl", "define nothing");
    let targets = editor.ask("completions", json!({"text": "print eig", "column": 10}));
    assert_eq!(targets["targets"], json!([{"label": "eighth"}]));
}

#[test]
fn the_thread_list_stays_short_and_the_console_reaches_any_wave() {
    let project = Project::new();
    let mut editor = project.launch("fill", 1000, json!([{"line": 17}]));
    let thread = editor.event("stopped")["threadId"].clone();
    assert!(editor.threads().len() <= 32 + 64);
    editor.evaluate(&thread, "repl", "monitor waves --group 900 --show");
    let far = thread_named(&mut editor, "(900,0,0)/1");
    project.set(&mut editor, json!([]));
    assert_eq!(editor.go("next", &far)["threadId"], thread_named(&mut editor, "(900,0,0)/1 lane 0"));
}

#[test]
fn a_reference_shows_its_value() {
    let project = Project::new();
    project.build(|text| text.replace("int eighth = i / 8;", "int eighth = i / 8, &same = eighth;"));
    let (mut editor, _) = project.stopped();
    let lane = thread_named(&mut editor, "lane 9");
    let (hover, scopes) = (editor.evaluate(&lane, "hover", "same"), editor.scopes(&lane));
    assert_eq!([&hover["result"], &named(&editor.children(&scopes[0]), "same")["value"]], ["1", "1"]);
    assert_eq!(rows(&editor.children(&hover))[..2], ["lanes 0-7: 0", "lanes 8-15: 1"]);
}

#[test]
fn a_pretty_printer_gives_the_children() {
    let (mut editor, thread) = Project::new().stopped();
    let printer = "type('P', (), {'children': lambda _: iter([('first', v['low']), ('second', 7)])})()";
    let install =
        format!("python gdb.pretty_printers.append(lambda v: {printer} if v.type.name == 'Pair' else None)");
    editor.evaluate(&thread, "repl", &install);
    let pair = editor.evaluate(&thread, "watch", "pair");
    assert_eq!(pair["result"], "{first = 0, second = 7}");
    assert_eq!(rows(&editor.children(&pair))[..2], ["first: 0", "second: 7"]);
    editor.ask(
        "setVariable",
        json!({"variablesReference": pair["variablesReference"], "name": "first", "value": "4"}),
    );
    assert_eq!(editor.evaluate(&thread, "watch", "pair.low")["result"], "4");
}

#[test]
fn the_console_finds_the_bug_of_the_manuals_softmax() {
    let (mut editor, saves) = (crate::common::Editor::start(), tempfile::tempdir().unwrap());
    let launch = "run softmax.hsaco --grid 4 --arg zeros:800 --arg file:x.npy --arg i32:50 --expect 0=expected.npy \
                  --tolerance 1e-5 --save-dir";
    let command = Vec::from_iter(launch.split(' ').chain(saves.path().to_str()));
    editor.ask("launch", json!({"command": command, "cwd": crate::common::repository("examples/softmax")}));
    editor.ask("configurationDone", Value::Null);
    let stop = editor.event("stopped");
    let (thread, why) = (stop["threadId"].clone(), stop["text"].as_str().unwrap().to_owned());
    assert!(why.contains("element [0, 0] is") && editor.frame(&thread)["line"] == 20, "{stop}");
    for (typed, shown) in [
        (why.split('`').find(|part| part.starts_with("monitor origin")).unwrap(), "softmax.py:20"),
        ("origin --input 2", "softmax.py:19"),
        ("monitor line 18", "lanes 50-63: 0.120031655"),
        ("tile f32 0x103000000000 4x50", "4x50 f32"),
        ("monitor tile f32 0x103000000000 4x50 --save x.png", "Saved"),
        ("values f32 0x103000000000 2", "0.35 0.82"),
    ] {
        let result = editor.evaluate(&thread, "repl", typed)["result"].to_string();
        assert!(result.contains(shown), "{typed}: {result}");
    }
}
