//! Connections that are not a well-behaved debugger's.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::launch::pc_tables;
use crate::common::remote::{Remote, frame};
use crate::common::{Stub, WAVESTUB, assert_in_order, gdb_flags, transcript, wavestub};

fn is_closed(stream: &mut TcpStream) -> bool {
    matches!(stream.read(&mut [0]), Ok(0) | Err(_))
}

#[track_caller]
fn assert_intact(stub: &Stub) {
    assert_in_order(&stub.gdb(&["continue"]), &["memory violation", "SIGSEGV"]);
}

#[test]
fn a_browser_s_request_is_not_obeyed() {
    let stub = Stub::start(["demo"]);
    let mut browser = TcpStream::connect(&stub.address).unwrap();
    write!(browser, "POST / HTTP/1.1\r\nHost: localhost\r\n\r\n{}", frame("vKill;1")).unwrap();
    assert!(is_closed(&mut browser));
    assert_intact(&stub);
}

#[test]
fn a_second_client_is_turned_away_and_a_silent_one_gives_way() {
    let stub = Stub::start(["demo"]);
    let mut silent = TcpStream::connect(&stub.address).unwrap();
    let mut first = Remote::connect(&stub.address);
    assert!(is_closed(&mut silent));
    let mut second = TcpStream::connect(&stub.address).unwrap();
    let _ = second.write_all(frame("vKill;1").as_bytes());
    assert!(is_closed(&mut second));
    assert!(first.ask("?").starts_with("T05"));
}

#[test]
fn a_client_that_reconnects_at_once_is_served() {
    let stub = Stub::start(["demo"]);
    for _ in 0..500 {
        assert!(Remote::connect(&stub.address).ask("?").starts_with("T05"));
    }
}

#[test]
fn a_client_that_vanishes_leaves_no_breakpoint() {
    let stub = Stub::start(["demo"]);
    let mut remote = Remote::connect(&stub.address);
    let pc = remote.pc();
    let word = remote.ask(&format!("m{pc:x},4"));
    assert_eq!(remote.ask(&format!("Z0,{pc:x},1")), "OK");
    assert!(remote.ask(&format!("Z0,{:x},1", pc + 2)).contains("inside an instruction"));
    assert!(remote.ask("c").contains("swbreak"));
    assert_eq!(remote.ask(&format!("m{pc:x},4")), word);
    drop(remote);
    assert_intact(&stub);
}

#[test]
fn files_are_only_ours() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("taken"), "mine").unwrap();
    let stub = Stub::start(["demo", "--save-dir", folder.path().to_str().unwrap()]);
    let get = format!("remote get {0}/taken {0}/copy", folder.path().display());
    let text = stub.gdb(&[&get, "monitor save ../escape", "monitor save taken", "monitor save new"]);
    assert_in_order(&text, &["No such file", "not a plain file name", "exists"]);
    assert_eq!(std::fs::read_to_string(folder.path().join("taken")).unwrap(), "mine");
    assert!(folder.path().join("new").exists() && !folder.path().join("copy").exists(), "{text}");
}

#[test]
fn a_unix_socket_is_private_and_goes_with_the_stub() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let stub = Stub::start(["demo", "--listen", path.to_str().unwrap()]);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_intact(&stub);
    drop(stub);
    assert!(!path.exists());
}

#[test]
fn gdb_connects_through_a_pipe() {
    let connect = format!("target remote | {WAVESTUB} demo --stdio");
    let commands = [&connect, "kill", &connect, "continue"].map(|command| ["-ex", command]);
    let text = transcript(Command::new("gdb").args(["-nx", "-batch"]).args(commands.concat()));
    assert_in_order(&text, &["memory violation", "SIGSEGV", "detached"]);
}

#[test]
fn a_busy_or_public_address_is_refused_in_one_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = wavestub(["demo", "--listen", &taken.local_addr().unwrap().to_string()]);
    assert_eq!((busy.status, busy.stderr.lines().count()), (3, 1), "{}", busy.stderr);
    assert!(busy.stderr.contains("--listen 127.0.0.1:0"));
    let public = wavestub(["demo", "--listen", "0.0.0.0:0"]);
    assert_eq!((public.status, public.stderr.lines().count()), (2, 1), "{}", public.stderr);
    assert!(public.stderr.contains("--allow-remote"));
}

#[test]
fn a_gdb_without_xml_is_told() {
    let stub = Stub::start(["demo"]);
    let mut remote = Remote::connect_offering(&stub.address, "multiprocess+;swbreak+;qRelocInsn+");
    assert!(remote.ask("qAttached:1").contains("built without XML"));
}

#[test]
fn no_packet_ends_the_stub() {
    let stub = Stub::start(["demo"]);
    let number = "(0|1|4|39|ff|-1|1000000|100000002e00|6000001000008000|1000000000000|ffffffffffffffff|[0-9a-f]{1,20})";
    let forms = "m#,#|M#,#:#|X#,#:|p#|P#=#|g|G#|[Zz][0-4],#,#|Z0,#,1;X#,#|H[gc](p#\\.)?#|T#|[sS]#?|bs|\\?\
        |vCont(;(s|S05|t|r#,#):#){0,3}|qXfer:(threads|libraries|features|exec-file):read:#?:#,#\
        |vFile:(open|pread|close|fstat):#,#,#|qRcmd,#|qThreadStopInfo#|qMemoryRegionInfo:#|jThreadsInfo\
        |qwavestub.json:#|[abd-jl-zABE-Z][ -\"%-~]{0,12}";
    let packets =
        prop::collection::vec(prop::string::string_regex(&forms.replace('#', number)).unwrap(), 1..12);
    let config =
        Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let openings = prop::sample::select(&["qSupported", "qSupported:qRelocInsn+", "qHostInfo"][..]);
    let outcome = TestRunner::new(config).run(&(openings, packets), |(opening, packets)| {
        let mut remote = Remote::connect(&stub.address);
        remote.ask(opening);
        // `ask` fails unless there is a reply.
        packets.iter().for_each(|packet| _ = remote.ask(packet));
        prop_assert!(remote.ask("?").starts_with('T'));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn every_legal_form_gets_its_reply() {
    let stub = Stub::start(["demo"]);
    let mut remote = Remote::connect(&stub.address);
    for (packets, start) in [
        ("qSupported qSupported:", "PacketSize="),
        ("Hg-1 Hgp1 Hgp1.-1 Hgp-1.-1 Hg0 T0 T-1 Tp1.2 Hg2 Hc-1", "OK"),
        ("vCont;s vCont;S05 vCont;r0,10 vCont;s:-1 vCont;s:0 vCont;s:p1.-1 s bs", "T05thread:2;"),
        ("vCont;t:1 vCont s1000 c1000 Tffff m0 Hq1", "E01"),
        ("qXfer:exec-file:read:0:0,1000", "l/"),
        ("qMemoryRegionInfo:10", "start:10;size:ff0;"),
    ] {
        for packet in packets.split(' ') {
            let reply = remote.ask(packet);
            assert!(reply.starts_with(start), "{packet}: {reply}");
        }
    }
}

#[test]
fn a_script_gets_the_plain_protocol() {
    let stub = Stub::start(["demo"]);
    let mut remote = Remote::connect(&stub.address);
    assert_eq!(remote.ask("g").len(), 17 * 16);
    let buffers = remote.query(json!({"query": "monitor", "line": "buffers"}));
    let first = buffers["result"].as_str().unwrap().lines().find(|row| row.contains("arg 1")).unwrap();
    let watch = format!("3,{},400", &first.split(' ').next().unwrap()[2..]);
    assert_eq!(remote.ask(&format!("Z{watch}")), "OK");
    // Unlike gdb, a script need not read the watched value for the next stop to be a real one.
    assert!(remote.ask("vCont;c").contains("rwatch") && remote.ask("vCont;c").contains("rwatch"));
    assert_eq!(remote.ask(&format!("z{watch}")), "OK");
    assert!(remote.ask("c").starts_with("T0b"));
}

#[test]
fn one_packet_steps_several_waves() {
    let stub = Stub::start(["demo"]);
    let mut remote = Remote::connect(&stub.address);
    remote.ask("qHostInfo");
    let entry = remote.pc();
    assert!(remote.ask("vCont;s:1;s:2;s:3").contains("reason:trace"));
    for wave in 1..=4 {
        assert_eq!(remote.ask(&format!("qThreadStopInfo{wave}")).contains("reason:trace"), wave < 4);
        remote.ask(&format!("Hg{wave}"));
        assert_eq!(remote.pc() > entry, wave < 4);
    }
}

#[test]
fn gdb_moves_the_selected_wave_without_vcont() {
    let commands = ["set remote verbose-resume-packet off", "thread 3", "stepi", "monitor waves", "continue"];
    let text = Stub::start(["demo"]).gdb(&commands);
    let pcs = &pc_tables(&text)[0];
    assert_eq!(Vec::from_iter((0..pcs.len()).filter(|wave| pcs[*wave] != pcs[0])), [2], "{text}");
    assert_in_order(&text, &["memory violation", "SIGSEGV"]);
}

#[test]
fn lldb_lists_memory_regions() {
    let text = Stub::start(["demo"]).lldb(&["p *(int *) 0", "memory region $pc", "memory region 0x2000"]);
    assert_in_order(&text, &["error", ") r-x", "[0x0000000000002000-0x0000100000000000) ---"]);
}

#[test]
fn a_query_selects_lanes_and_names_its_mistake() {
    let stub = Stub::start(["demo"]);
    let mut remote = Remote::connect(&stub.address);
    let answer = remote.query(json!({"query": "lanes", "thread": 2, "select": "3 5-6 -active"}));
    let lane = |lane: u32| json!({"lane": lane, "state": "active", "work_item": [32 + lane, 0, 0]});
    assert_eq!(answer["result"], json!({"focus": 0, "lanes": [lane(3), lane(5), lane(6)]}));
    assert_eq!(
        remote.query(json!({"query": "lanes", "select": "30-32"}))["error"],
        "this wave has lanes 0 to 31"
    );
    assert!(
        remote.query(json!({"query": "novel"}))["error"].as_str().unwrap().contains("`wavestub script gdb`")
    );
}

#[test]
fn a_script_of_the_first_release_is_told_to_renew_itself() {
    let text = Stub::start(["demo"]).gdb(&["maint packet qwavestub.disassemble:1000", "stepi"]);
    assert_in_order(&text, &["another version", "`wavestub script gdb`"]);
}

#[test]
fn the_packet_log_has_its_own_target() {
    let mut command = Command::new(WAVESTUB);
    command.arg("demo").args(gdb_flags(&[])).env("WAVESTUB_LOG", "wavestub::rsp=trace");
    assert_in_order(&transcript(&mut command), &["<- qSupported", "-> PacketSize"]);
}
