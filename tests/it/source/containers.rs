//! The files that a code object can come in.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use super::Build;
use crate::common::{Outcome, assert_in_order, run, wavestub};

const TARGETS: [&str; 3] = ["gfx90a:xnack+", "gfx90a:xnack-", "gfx1030"];

fn bundle(builds: &[Build], flags: &[&str], output: &Path) -> Vec<u8> {
    let targets = TARGETS.map(|target| format!("hipv4-amdgcn-amd-amdhsa--{target}")).join(",");
    let mut command = Command::new("clang-offload-bundler-19");
    command.args(["--type=bc", &format!("--targets={targets}")]).args(flags);
    command.args(builds.iter().map(|build| format!("--input={}", build.code)));
    run(command.arg(format!("--output={}", output.display()))).success();
    std::fs::read(output).unwrap()
}

fn disasm(folder: &Path, bytes: &[u8], flags: &[&str]) -> Outcome {
    let path = folder.join("input");
    std::fs::write(&path, bytes).unwrap();
    wavestub([&["disasm", path.to_str().unwrap()], flags].concat())
}

#[track_caller]
fn assert_refused(outcome: Outcome, parts: &[&str]) {
    assert_eq!((outcome.status, outcome.stderr.lines().count()), (2, 1), "{outcome:?}");
    assert_in_order(&outcome.stderr, parts);
}

#[test]
fn every_container_gives_the_chosen_target() {
    let builds = TARGETS.map(|target| Build::new("calls.hip", &format!("19 hip {target} -O2")));
    let folder = builds[0].folder.path();
    let plain = bundle(&builds, &[], &folder.join("plain"));
    let compressed = bundle(&builds, &["--compress"], &folder.join("compressed"));
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(&plain).unwrap();
    let version_1 =
        [b"CCOB\x01\0\0\0", &(plain.len() as u32).to_le_bytes()[..], &[0; 8], &zlib.finish().unwrap()]
            .concat();
    let program = [&std::fs::read("/bin/true").unwrap()[..], &compressed, b"CCOB and more"].concat();
    for container in [&plain, &compressed, &version_1, &program] {
        for (gfx, build) in [("gfx90a:xnack+", 0), ("gfx90a", 1), ("gfx1030", 2)] {
            let alone = wavestub(["disasm", &builds[build].code]).success();
            assert_eq!(disasm(folder, container, &["--gfx", gfx]).success(), alone);
        }
        assert_refused(disasm(folder, container, &[]), &["gfx1030, gfx90a:xnack+, gfx90a:xnack-", "--gfx"]);
    }
    assert_refused(disasm(folder, &plain, &["--gfx", "gfx900"]), &["no code for gfx900", "gfx1030"]);
    assert_refused(disasm(folder, &version_1[..200], &[]), &["damaged"]);
    assert_refused(disasm(folder, &std::fs::read(&builds[0].code).unwrap()[..900], &[]), &["cut short"]);
    let huge = [b"CCOB\x03\0\x01\0", &[0; 8][..], &u64::MAX.to_le_bytes(), &[0; 16]].concat();
    assert_refused(disasm(folder, &huge, &[]), &["over the limit"]);
    assert_refused(wavestub(["disasm", "/bin/true"]), &["no AMD GPU code"]);
}

#[test]
fn features_are_read_in_every_code_object_version() {
    for version in 4..=6 {
        let recipe = format!("22 hip gfx90a:sramecc-:xnack+ -O2 -mcode-object-version={version}");
        let build = Build::new("calls.hip", &recipe);
        assert_refused(
            wavestub(["disasm", &build.code, "--gfx", "gfx90a:xnack-"]),
            &["only for gfx90a:sramecc-:xnack+"],
        );
        // Version 3 has one bit for each feature.
        let mut old = std::fs::read(&build.code).unwrap();
        (old[8], old[49]) = (1, 0b10);
        assert_refused(
            disasm(build.folder.path(), &old, &["--gfx", "gfx900"]),
            &["only for gfx90a:sramecc+:"],
        );
    }
}
