//! Host threads under `exec`. `exec/debugging.rs` has them together with waves.

use std::process::Command;

use super::session::{Client, Session};
use crate::common::{Stub, repository, run};

/// Debugs `host.c` up to `main`, linked with `flag` and started through `wrapper`, and hands over to `scenario`.
fn from_main(flag: &str, wrapper: &[&str], scenario: impl Fn(&mut Session)) {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("host").display().to_string();
    let source = repository("tests/it/debugging/host.c");
    run(Command::new("gcc").args(["-g", "-pthread", flag, "-o", &program]).arg(source)).success();
    for client in [Client::Gdb, Client::Lldb] {
        let stub = Stub::start([&["exec", "--"], wrapper, &[&program]].concat());
        let mut session = Session::connect(client, &stub);
        // Reading the C library's debug information is slow.
        session.run(
            "set debug-file-directory\nset breakpoint pending on",
            "settings set symbols.enable-external-lookup false",
        );
        session.both("b main");
        session.continue_to(1).has(&["main", "host.c:24"]);
        scenario(&mut session);
        session.continue_to_signal("SIGUSR1");
        session.continue_to_exit();
        assert_eq!(stub.finish().0, 0);
    }
}

#[test]
fn no_hit_of_racing_threads_is_lost_and_a_forked_child_has_no_breakpoint() {
    from_main("-no-pie", &[], |session| {
        session.threads().has(&[session.pick("* 1    Thread", "* thread #1"), "host"]);
        session.both("b add");
        session.run("ignore 2 99", "breakpoint modify -i 99 2");
        session.both("b host.c:31");
        session.continue_to(3);
        session
            .run("info breakpoints 2", "breakpoint list 2")
            .has(&[session.pick("hit 15 times", "hit count = 15")]);
        session.both("p total").has(&[" 15\n"]);
    });
}

#[test]
fn steps_watchpoints_and_late_libraries_work_after_an_exec() {
    from_main("-pie", &["env"], |session| {
        session.both("next").has(&["25"]);
        session.run("watch -l root", "watchpoint set variable root");
        session.both("b cbrt");
        session.both("continue").has(&["cbrt"]);
        session.both("bt").has(&["cbrt", "main", "host.c:32"]);
        session.both("continue").has(&["value", "7", "value", "2"]);
        session.run("delete", "watchpoint delete 1");
    });
}
