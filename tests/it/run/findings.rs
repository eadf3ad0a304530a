//! What a finding says, `--keep-going` and `--sarif`.

use std::path::Path;

use serde_json::Value;

use super::Program;
use crate::common::{self, Outcome, assert_in_order, wavestub};

/// Runs a case of seeded.txt, without the lines that start with `left_out`.
fn run_case(body: &str, target: &str, left_out: char, folder: &Path) -> Outcome {
    let lines = body.lines().filter(|line| !line.starts_with([left_out, '#']));
    let (mut settings, code): (Vec<_>, Vec<_>) =
        lines.map(|line| line.trim_start_matches(['+', '-', ' '])).partition(|line| line.starts_with('.'));
    let offset = ["gfx90a", "gfx942"].contains(&target).then_some(".amdhsa_accum_offset 16");
    let usual =
        [".amdhsa_next_free_vgpr 16", ".amdhsa_next_free_sgpr 16", ".amdhsa_group_segment_fixed_size 1024"];
    for setting in usual.into_iter().chain(offset) {
        if !settings.iter().any(|given| given.split(' ').next() == setting.split(' ').next()) {
            settings.push(setting);
        }
    }
    let wait = if target.starts_with("gfx12") { "s_wait_kmcnt 0" } else { "s_waitcnt lgkmcnt(0)" };
    let load = if target == "gfx1250" { "s_load_b64" } else { "s_load_dwordx2" };
    let text = format!(
        ".text\n.globl k\n.p2align 8\n.type k,@function\nk:\n{load} s[4:5], s[0:1], 0\nv_lshlrev_b32 v1, 2, v0\n{wait}\n{}\n\
         s_endpgm\n.rodata\n.p2align 6\n.amdhsa_kernel k\n.amdhsa_user_sgpr_kernarg_segment_ptr 1\n.amdhsa_kernarg_size 8\n{}\n\
         .end_amdhsa_kernel\n",
        code.join("\n"),
        settings.join("\n")
    );
    let (source, object) = (folder.join("k.s"), folder.join("k.hsaco"));
    std::fs::write(&source, text).unwrap();
    let clang = if body.contains(".l,") { "clang-22" } else { "clang-19" };
    common::compile_with(clang, &source, target, &["-w"], &object);
    let flags =
        "--batch --block 128 --arg zeros:1024 --check=missing-wait,hazard,barrier-divergence,out-of-bounds";
    wavestub(["run", object.to_str().unwrap()].into_iter().chain(flags.split(' ')))
}

#[test]
fn each_seeded_bug_is_reported_and_its_fix_is_clean() {
    let (folder, path) = (tempfile::tempdir().unwrap(), common::repository("tests/it/run/seeded.txt"));
    for case in std::fs::read_to_string(path).unwrap().split("\n[").skip(1) {
        let (head, body) = case.split_once('\n').unwrap();
        let (targets, parts) = head.split_once("] = ").unwrap();
        for target in targets.split(' ') {
            let [bug, right] = ['+', '-'].map(|left_out| run_case(body, target, left_out, folder.path()));
            assert_eq!((bug.status, right.status), (1, 0), "{target} {head}: {bug:?} {right:?}");
            assert_in_order(&bug.stdout, &Vec::from_iter(parts.split(" | ")));
        }
    }
}

const FLAGS: &str = "--check=out-of-bounds,lds-race,barrier-divergence --block 128 --arg zeros:2052";

fn results(path: &str) -> Vec<Value> {
    let log: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(
        (&log["version"], &log["runs"][0]["tool"]["driver"]["name"]),
        (&"2.1.0".into(), &"wavestub".into())
    );
    log["runs"][0]["results"].as_array().unwrap().clone()
}

/// `file:line` of a SARIF location.
fn line(location: &Value) -> String {
    let physical = &location["physicalLocation"];
    let file = physical["artifactLocation"]["uri"].as_str().unwrap().strip_prefix("tests/it/run/").unwrap();
    format!("{file}:{}", physical["region"]["startLine"])
}

#[test]
fn keep_going_reports_each_bug_once_and_sarif_has_both_sides() {
    let program = Program::new("several.cl", "gfx942", &["-O2"]);
    let (sarif, saved) = (program.file("findings.sarif"), program.file("saved"));
    let outcome =
        program.batch("several", &format!("{FLAGS} --grid 3 --keep-going --sarif {sarif} --save 0={saved}"));
    assert_eq!((outcome.status, outcome.stdout.matches("\n  fix: ").count()), (1, 3), "{outcome:?}");
    assert_eq!(super::read::<i32>(saved)[..64], [1; 64]);
    let frames =
        |name: &str| [program.line(&format!("// {name}")), program.line(&format!("// call of {name}"))];
    for name in ["get", "put"] {
        assert_in_order(&outcome.stdout, &["lds-race", &frames(name).join(" inlined at ")]);
    }

    let found = results(&sarif);
    let of = |kind: &str| found.iter().find(|result| result["ruleId"] == kind).unwrap();
    assert_eq!(found.len(), 3);
    assert_eq!(line(&of("out-of-bounds")["locations"][0]), program.line("// overrun"));
    assert_eq!(line(&of("barrier-divergence")["relatedLocations"][0]), program.line("// skipped"));
    let stack = |stack: &Value| [0, 1].map(|frame| line(&stack["frames"][frame]["location"]));
    let stacks = Vec::from_iter(of("lds-race")["stacks"].as_array().unwrap().iter().map(stack));
    assert!(
        stacks.len() == 2 && stacks.contains(&frames("get")) && stacks.contains(&frames("put")),
        "{stacks:?}"
    );

    let outcome = program.batch("several", &format!("{FLAGS} --sarif {sarif}"));
    assert_eq!(
        (outcome.status, outcome.stdout.matches("check failed").count(), results(&sarif).len()),
        (1, 1, 1)
    );
    program.batch("sound", &format!("{FLAGS} --keep-going --sarif {sarif}")).success();
    assert!(results(&sarif).is_empty());
}

#[test]
fn a_debugger_hears_the_fix_and_its_findings_are_saved() {
    let program = Program::new("several.cl", "gfx942", &["-O2"]);
    let sarif = program.file("findings.sarif");
    let flags = format!("{FLAGS} --keep-going --sarif {sarif}");
    let stub = common::Stub::start(program.command("several", &flags));
    assert_in_order(&stub.gdb(&["continue", "kill"]), &["check failed", ". Fix: "]);
    assert_eq!((stub.finish().0, results(&sarif).len()), (1, 1));
}

#[test]
fn flags_that_could_not_work_are_refused_at_once() {
    let program = Program::new("several.cl", "gfx942", &["-O2"]);
    let sarif = program.file("findings.sarif");
    for (flags, why) in [
        ("--keep-going".into(), "--check"),
        (format!("--sarif {sarif}"), "--check"),
        (format!("{FLAGS} --sarif {}", program.path), "would replace"),
        (format!("{FLAGS} --sarif {sarif}/inside"), "--sarif"),
        (format!("--check --sarif {sarif}"), "argument"),
    ] {
        let outcome = program.batch("several", &flags);
        assert!(outcome.status == 2 && outcome.stderr.contains(why), "{flags}: {outcome:?}");
    }
    assert!(!Path::new(&sarif).exists());
}
