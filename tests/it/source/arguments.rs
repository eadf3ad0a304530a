//! An optimized kernel's arguments: each has the value that a `-O0` build shows at the same line, or none.

use std::collections::BTreeMap;

use super::Build;
use crate::common::{Stub, scripted_gdb, scripted_lldb};

const UNCHANGED: [&str; 4] = ["fixed", "kept", "out", "params"];

fn launch(build: &Build) -> Vec<String> {
    let params = "hex:01000000090000000000000000000000";
    let values = [&["zeros:256", "i32:2", params, "i32:3"][..], &["zeros:256"; 5], &["i32:5"; 5], &[params]];
    let flags = values.concat().into_iter().map(|value| format!("--arg={value}"));
    ["run", &build.code, "--block=8"].map(String::from).into_iter().chain(flags).collect()
}

type Values = BTreeMap<String, String>;

/// What `info args` has a value for: at the first statement, in the loop's second turn, and at the last.
fn sights(build: &Build, has_script: bool) -> Vec<Values> {
    let [first, turn, last] = ["first", "loop", "last"].map(|tag| format!("tbreak {}", build.line(tag)));
    let show = ["continue", r"echo sight\n", "info args"];
    let commands = [&[&*first], &show[..], &[&turn, "ignore $bpnum 1"], &show, &[&last], &show].concat();
    let launch = launch(build);
    let text = match has_script {
        true => scripted_gdb(&Vec::from_iter(launch.iter().map(String::as_str)), &commands),
        false => Stub::start(launch).gdb(&commands),
    };
    let values = |sight: &str| {
        let lines =
            sight.lines().map_while(|line| line.split_once(" = ")).filter(|(_, value)| !value.contains('<'));
        lines.map(|(name, value)| (name.into(), value.into())).collect()
    };
    let all = Vec::from_iter(text.split("sight\n").skip(1).map(values));
    assert!(all.len() == 3 && all.iter().all(|values: &Values| values.contains_key("fixed")), "{text}");
    all
}

#[test]
fn an_argument_is_shown_until_the_source_may_change_it() {
    let truth = sights(&Build::new("arguments.hip", "19 hip gfx1100 -O0 -g"), false);
    for (recipe, has_script, knows_source) in [
        ("19 hip gfx1100 -O2 -g -fno-unroll-loops", true, true),
        ("22 hip gfx942 -O1 -g -gembed-source", false, true),
        ("19 hip gfx942 -O1 -g", false, false),
    ] {
        let shown = sights(&Build::new("arguments.hip", recipe), has_script);
        for (shown, truth) in shown.iter().zip(&truth) {
            assert!(
                shown.iter().all(|(name, value)| truth[name] == *value),
                "{recipe}: {shown:#?} {truth:#?}"
            );
            assert!(
                !knows_source || UNCHANGED.iter().all(|&name| shown.contains_key(name)),
                "{recipe}: {shown:#?}"
            );
        }
        assert!(!knows_source || shown[0] == truth[0], "{recipe}: {shown:#?}");
    }
}

#[test]
fn lldb_sends_the_source_unless_it_has_changed() {
    let build = Build::new("arguments.hip", "19 hip gfx1100 -O2 -g");
    let (launch, stop) = (launch(&build), format!("b {}", build.line("last")));
    let debug =
        || scripted_lldb(&Vec::from_iter(launch.iter().map(String::as_str)), &[&stop, "c", "v kept grown"]);
    let text = debug();
    assert!(text.contains("(int) kept = 2") && !text.contains("grown = 5"), "{text}");
    let edited = Build::text(build.source).replace("grow(grown);", "");
    std::fs::write(build.folder.path().join("kernel.hip"), edited).unwrap();
    let text = debug();
    assert!(text.contains("(int) grown = ") && !text.contains("grown = 5"), "{text}");
}
