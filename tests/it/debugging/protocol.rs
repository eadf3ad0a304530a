//! Connections that are not a well-behaved debugger's.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::common::remote::{Remote, frame};
use crate::common::{Stub, WAVESTUB, assert_in_order, transcript, wavestub};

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
    let text = transcript(Command::new("gdb").args(["-nx", "-batch", "-ex", &connect, "-ex", "continue"]));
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
    let number =
        "(0|1|4|39|ff|1000000|100000002e00|6000001000008000|1000000000000|ffffffffffffffff|[0-9a-f]{1,20})";
    let forms = "m#,#|M#,#:#|X#,#:|p#|P#=#|g|G#|[Zz][0-4],#,#|Z0,#,1;X#,#|H[gc]p1\\.#|T#|vCont;s:#|vCont;r#,#:#|bs|\\?\
        |qXfer:(threads|libraries|features|exec-file):read::#,#|vFile:(open|pread|close|fstat):#,#,#|qRcmd,#\
        |qThreadStopInfo#|qMemoryRegionInfo:#|jThreadsInfo|qwavestub.disassemble:#|[a-jl-zA-CE-Z][ -\"%-~]{0,12}";
    let packets =
        prop::collection::vec(prop::string::string_regex(&forms.replace('#', number)).unwrap(), 1..12);
    let config =
        Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&(any::<bool>(), packets), |(as_lldb, packets)| {
        let mut stream = TcpStream::connect(&stub.address).unwrap();
        let opening = if as_lldb { "QStartNoAckMode" } else { "qSupported" };
        let harmless = packets.iter().filter(|packet| !packet.starts_with(['c', 'C']));
        let _ = stream.write_all(
            (frame(opening) + &String::from_iter(harmless.map(|packet| frame(packet)))).as_bytes(),
        );
        let _ = stream.shutdown(std::net::Shutdown::Write);
        let _ = stream.read_to_end(&mut Vec::new());
        prop_assert!(Remote::connect(&stub.address).ask("?").starts_with('T'));
        Ok(())
    });
    outcome.unwrap();
}
