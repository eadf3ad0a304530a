//! The ways in which files arrive, and those that are refused.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::process::Command;

use flate2::write::GzEncoder;
use serde_json::Value;

use super::{fixture, refusal, text_of};
use crate::common::{Stub, WAVESTUB, assert_in_order, run, wavestub};

fn triage(args: &[&str]) -> Value {
    serde_json::from_str(&wavestub([&["triage", "--json"], args].concat()).success()).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_file_gzip_and_standard_input_agree() {
    let (folder, path) = (tempfile::tempdir().unwrap(), fixture("umr_block_gfx12.txt"));
    let expected = triage(&[&path]);
    assert_eq!((&expected["generation"], &expected["wave_count"]), (&"gfx12".into(), &2.into()));
    let packed = folder.path().join("no extension");
    fs::write(&packed, gzip(&fs::read(&path).unwrap())).unwrap();
    assert_eq!(triage(&[&text_of(&packed)]), expected);
    for input in [path.as_ref(), packed.as_path()] {
        let piped =
            run(Command::new(WAVESTUB).args(["triage", "--json", "-"]).stdin(File::open(input).unwrap()));
        assert_eq!(serde_json::from_str::<Value>(&piped.success()).unwrap(), expected);
    }
}

#[test]
fn a_folder_is_its_files_however_deep_or_linked() {
    let folder = tempfile::tempdir().unwrap();
    let inner = folder.path().join("home/user/reports/radv_dumps_900");
    fs::create_dir_all(&inner).unwrap();
    for entry in fs::read_dir(fixture("radv_hang")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), inner.join(entry.file_name())).unwrap();
    }
    fs::write(inner.join("5eed.spv"), b"\x03\x02\x23\x07\0\0\x01\0").unwrap();
    fs::write(inner.join("trace.log"), "").unwrap();
    fs::remove_file(inner.join("umr_waves.log")).unwrap();
    symlink(fixture("radv_hang/umr_waves.log"), inner.join("umr_waves.log")).unwrap();
    symlink("pipeline.log", inner.join("twice.log")).unwrap();
    symlink("..", inner.join("circle")).unwrap();
    let report = triage(&[&text_of(folder.path())]);
    assert_eq!(report, triage(&[&fixture("radv_hang")]));
    assert_eq!((&report["wave_count"], &report["fault_address"]), (&3.into(), &"0x800100201000".into()));

    symlink("gone", inner.join("broken.log")).unwrap();
    symlink(fixture("radv_trap"), inner.join("elsewhere")).unwrap();
    let warnings = triage(&[&text_of(folder.path())])["warnings"].to_string();
    assert!(
        warnings.contains("broken.log is not read") && warnings.contains("elsewhere is not read"),
        "{warnings}"
    );
}

#[test]
fn an_archive_is_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report");
    fs::create_dir(&report).unwrap();
    for name in ["version1.snapshot", "dmesg.txt"] {
        fs::copy(fixture(name), report.join(name)).unwrap();
    }
    let expected = triage(&[&text_of(&report)]);
    assert_eq!(expected["wave_count"], 2);
    for (name, command) in [
        ("a.tar", "tar cf a.tar report"),
        ("a.tgz", "tar czf a.tgz report"),
        ("a.txz", "tar cJf a.txz report"),
        ("a.tzst", "tar --zstd -cf a.tzst report"),
        ("a.zip", "python3 -m zipfile -c a.zip report"),
        ("nested.zip", "python3 -m zipfile -c nested.zip a.tgz"),
    ] {
        run(Command::new("sh").args(["-c", command]).current_dir(&folder)).success();
        assert_eq!(triage(&[&text_of(&folder.path().join(name))]), expected, "{name}");
    }

    let whole = fs::read(folder.path().join("a.tar")).unwrap();
    let cut = folder.path().join("cut.tar");
    let log = whole.windows(12).position(|bytes| bytes == b"[  110.00000").unwrap();
    fs::write(&cut, &whole[..log]).unwrap();
    assert!(triage(&[&text_of(&cut)])["warnings"].to_string().contains("cut short"));
}

#[test]
fn the_gpu_can_be_overridden() {
    assert_eq!(triage(&[&fixture("umr_table_gfx8.txt"), "--gfx", "gfx9"])["generation"], "gfx9");
    assert!(refusal(&["triage", &fixture("umr_table_gfx8.txt"), "--gfx", "gfx99"]).contains("unknown GPU"));
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let mut damaged = gzip(&fs::read(fixture("agent_v1.txt")).unwrap());
    damaged[500] ^= 1;
    for (name, bytes, cause) in [
        ("empty", &b""[..], "no waves, faults or GPU code"),
        ("prose", b"It hangs. Any ideas?\n", "no waves, faults or GPU code"),
        ("archive", b"PK\x03\x04", "cannot unpack it"),
        ("seven", b"7z\xbc\xaf", "7z: unpack it"),
        ("mail", b"wave_1: pc=3D0x7f00=\n00001000 (running)\n", "quoted-printable"),
        ("damaged", &damaged, "get the file again"),
        ("often", &gzip(&gzip(&gzip(&gzip(b"")))), "unpack it first"),
        ("program", &fs::read("/bin/true").unwrap(), "no AMD GPU code"),
    ] {
        let path = text_of(&folder.path().join(name));
        fs::write(&path, bytes).unwrap();
        assert_in_order(&refusal(&["dump", "--listen", "127.0.0.1:0", &path]), &[name, cause]);
    }
    assert_in_order(&refusal(&["triage", "no-such-file"]), &["cannot read no-such-file"]);
}

#[test]
fn more_than_the_limit_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let [sparse, bomb, crowd] = ["sparse", "bomb", "crowd"].map(|name| text_of(&folder.path().join(name)));
    File::create(&sparse).unwrap().set_len((1 << 30) + 1).unwrap();
    fs::write(&bomb, gzip(&[0; 1 << 20]).repeat(1100)).unwrap();
    for path in [sparse, bomb] {
        assert_in_order(&refusal(&["triage", &path]), &[&path, "limit of 1 GiB"]);
    }
    fs::write(&crowd, "65535 wavefront(s) found in @PC: 0x0000001100E01310\n".repeat(1000)).unwrap();
    assert_in_order(&refusal(&["triage", &crowd]), &[&crowd, "more than 1048576 waves"]);
}

#[test]
fn both_clients_read_vgprs_and_lds() {
    let stub = Stub::start(["dump", &fixture("agent_v2_gfx90a.txt")]);
    let gdb = stub.gdb(&[
        "info program",
        "p/x $v3.u[63]",
        "p/x $a0.u[1]",
        "p $s26",
        "monitor values hex local#0x3c 1",
    ]);
    assert_in_order(&gdb, &["SIGSEGV", "0x7001033f", "0x7001a001", "<unavailable>", "1d50000f"]);
    let lldb = stub.lldb(&["thread select 2", "register read s25 v1"]);
    assert_in_order(&lldb, &["s25 = 0x50020019", "0x70020100 0x70020101"]);
}

#[test]
fn a_log_without_waves_is_served_with_advice() {
    let stub = Stub::start(["dump", &fixture("dmesg.txt")]);
    assert_in_order(&stub.gdb(&["monitor triage"]), &["wavestub capture"]);
    assert_eq!(triage(&[&fixture("dmesg.txt")])["wave_count"], 0);
}

#[test]
fn a_runtime_s_fault_is_not_pinned_on_the_log_s_other_trouble() {
    let folder = tempfile::tempdir().unwrap();
    let fault =
        "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x7f0000001000. Reason: Unknown.";
    let (hang, ecc) =
        ("ring vcn_dec timeout, signaled", "uncorrectable hardware errors detected in umc block");
    for (app_time, log_time, trouble, verdict) in [
        ("", "[5.0]", hang, "memory-fault"),
        ("Mar 09 10:00:00", "Mar 01 10:00:00", ecc, "memory-fault"),
        ("Mar 09 10:00:00", "Mar 09 09:00:00", ecc, "hardware-error"),
    ] {
        fs::write(folder.path().join("app"), format!("{app_time} {fault}\n")).unwrap();
        fs::write(folder.path().join("dmesg"), format!("{log_time} amdgpu: {trouble}\n")).unwrap();
        assert_eq!(triage(&[&text_of(folder.path())])["verdict"], verdict, "{log_time} {trouble}");
    }
}

#[test]
fn copies_prove_nothing_and_bad_neighbours_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let (dump, name) = (folder.path().join("waves.txt"), text_of(folder.path()));
    fs::copy(fixture("umr_block_gfx12.txt"), &dump).unwrap();
    let expected = wavestub(["triage", &name]).success();
    assert_eq!(wavestub(["triage", &text_of(&dump), &text_of(&dump)]).success(), expected);
    run(Command::new("tar").args(["cf", "all.tar", "waves.txt"]).current_dir(folder.path())).success();
    assert_eq!(wavestub(["triage", &name]).success(), expected);

    fs::write(folder.path().join("cut.zip"), b"PK\x03\x04\x14\0").unwrap();
    fs::write(folder.path().join("system.journal"), b"LPKSHHRH\0\0\0\0").unwrap();
    let report = triage(&[&name]);
    assert_eq!(report["wave_count"], 2);
    assert_in_order(&report["warnings"].to_string(), &["cut.zip is not read", "system.journal is not read"]);
}
