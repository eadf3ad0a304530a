//! What has been released stays: each line of the `.txt` files here must still be true.
//!
//! `WAVESTUB_BLESS=1` adds what is new to them. A line is taken out by hand, with an upgrade step in the changelog.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::common::{Stub, compile, repository, wavestub};

#[track_caller]
fn assert_pinned(file: &str, lines: impl IntoIterator<Item = String>) {
    let (path, mut lines) = (repository("tests/it/public").join(file), BTreeSet::from_iter(lines));
    let pinned = std::fs::read_to_string(&path).unwrap();
    let lost = Vec::from_iter(pinned.lines().filter(|&line| !lines.contains(line)));
    assert!(
        lost.is_empty(),
        "{file} has these, which are gone:\n{}\n\nThere is now: {lines:#?}",
        lost.join("\n")
    );
    if std::env::var_os("WAVESTUB_BLESS").is_some() {
        lines.extend(pinned.lines().map(String::from));
        std::fs::write(path, String::from_iter(lines.into_iter().map(|line| line + "\n"))).unwrap();
    } else {
        assert!(!pinned.is_empty());
    }
}

/// The command, its flags and its subcommands with theirs, as `help` lists them.
fn grammar(command: &str, help: &dyn Fn(&str) -> String) -> Vec<String> {
    let text = help(command);
    let mut lines = Vec::from_iter((!command.is_empty()).then(|| command.to_owned()));
    for line in text.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --")) {
        let flags = line.trim().split("  ").next().unwrap().split([' ', ',', '[', '=']);
        lines.extend(
            flags.filter(|word| word.starts_with('-')).map(|flag| format!("{command} {flag}").trim().into()),
        );
    }
    let listed = text.split_once("Commands:\n").map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
    let names = listed
        .lines()
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    lines.extend(
        names
            .filter(|&name| name != "help")
            .flat_map(|name| grammar(format!("{command} {name}").trim(), help)),
    );
    lines
}

#[test]
#[cfg(feature = "fake-driver")]
fn commands_and_flags() {
    let help = |command: &str| wavestub(command.split_whitespace().chain(["--help"])).success();
    assert_pinned("commands.txt", grammar("", &help));
}

#[test]
fn monitor_commands() {
    let stub = Stub::start(["demo"]);
    assert_pinned("monitor.txt", grammar("", &|command| stub.gdb(&[&format!("monitor help {command}")])));
}

#[test]
fn register_names() {
    let names = "python print(*('$' + r.name for r in gdb.selected_frame().architecture().registers()))";
    let of = |target: &str| {
        let folder = tempfile::tempdir().unwrap();
        let code = compile("tests/it/public/tickets.cl", target, &["-O1"], folder.path());
        let text = Stub::start(["run", &code, "--arg=zeros:4", "--arg=u32:0"]).gdb(&[names]);
        // The x86-64 carrier's registers come first, and are not ours.
        let ours = text
            .split_whitespace()
            .filter_map(|word| word.strip_prefix('$'))
            .skip_while(|&name| name != "mxcsr");
        // Numbered registers are pinned by the ends of their ranges.
        let is_inner =
            |name: &str| name[1..].parse().is_ok_and(|number: u32| ![0, 105, 255].contains(&number));
        Vec::from_iter(ours.skip(1).filter(|name| !is_inner(name)).map(|name| format!("{target} {name}")))
    };
    assert_pinned("registers.txt", ["gfx90a", "gfx1030", "gfx1100", "gfx1201"].into_iter().flat_map(of));
}

/// The path and the type of every value but `null`.
fn keys(path: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Object(map) => {
            map.iter().flat_map(|(key, value)| keys(&format!("{path}.{key}"), value)).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| keys(&format!("{path}[]"), item)).collect(),
        Value::Null => Vec::new(),
        Value::Bool(_) => vec![format!("{path}: boolean")],
        Value::Number(_) => vec![format!("{path}: number")],
        Value::String(_) => vec![format!("{path}: string")],
    }
}

#[test]
fn json_keys() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let commands = [
        "monitor trace start",
        "continue",
        "monitor trace stop",
        "monitor trace save trace",
        "monitor save fault",
    ];
    Stub::start(["demo", "--save-dir", &path("")]).gdb(&commands);
    let damaged = path("damaged");
    let dump = std::fs::read(repository("tests/fixtures/dumps/umr_block_gfx11.txt")).unwrap();
    std::fs::write(&damaged, &dump[..dump.len() / 3]).unwrap();
    let runs = [("triage", path("fault")), ("triage", damaged), ("trace", path("trace"))];
    let of = |(command, file): &(&str, String)| {
        keys(command, &serde_json::from_str(&wavestub([command, file.as_str(), "--json"]).success()).unwrap())
    };
    assert_pinned("json.txt", runs.iter().flat_map(of));
}

#[test]
fn the_addresses_and_wave_ids_of_a_run() {
    let text = Stub::start(["demo"]).gdb(&["monitor buffers", "continue", "monitor waves"]);
    let columns =
        |line: &str| Vec::from_iter(line.trim_start_matches('*').split_whitespace().take(5)).join(" ");
    let is_row =
        |line: &&str| line.contains(" argument ") && line.starts_with("0x") || line.contains(" listed");
    assert_pinned("addresses.txt", text.lines().filter(is_row).map(columns));
}

#[test]
fn the_schedule_of_a_run() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("order");
    let of = |(target, slots): (&str, &str)| {
        let code = compile("tests/it/public/tickets.cl", target, &["-O1"], folder.path());
        let save = format!("--save=0={}", output.display());
        let launch = ["--grid=5", "--block=128", "--arg=zeros:164", "--arg=u32:4", "--wave-slots", slots];
        wavestub(["run", &code, "--batch", &save].iter().chain(&launch)).success();
        let order = std::fs::read(&output).unwrap();
        format!(
            "{target}, {slots} slots: {}",
            String::from_iter(order.iter().step_by(4).skip(1).map(u8::to_string))
        )
    };
    assert_pinned(
        "schedule.txt",
        [("gfx90a", "4"), ("gfx90a", "64"), ("gfx1100", "8"), ("gfx1201", "64")].map(of),
    );
}
