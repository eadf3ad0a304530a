//! A file is whole or absent, and an exit status does not depend on the output streams.

use std::process::{Command, Stdio};

use super::Shell;
use crate::common::{self, Stub, WAVESTUB, assert_in_order};

#[test]
fn a_replaced_file_keeps_its_mode_and_its_names() {
    let shell = Shell::new();
    let listing = shell.output(
        "echo older > wide; chmod 666 wide; echo older > private; chmod 600 private
         echo older > first; ln first second; echo older > real; ln -s real link; ln -s absent dangling
         for name in wide private first link dangling new; do fill --save 0=$name; done
         stat -c '%n %a %F' *; cat wide private first second real absent new | uniq -c",
    );
    assert_in_order(
        &listing,
        &["dangling 777 symbolic", "link 777 symbolic", "new 644", "private 600", "wide 666", "7 ok!\n"],
    );
    assert_eq!(shell.files(), "absent dangling first link new private real second wide");
}

#[test]
fn a_save_may_do_what_a_redirection_may() {
    let shell = Shell::new();
    shell.output(
        "echo kept > golden; chmod 444 golden; mkdir closed; echo older > closed/open; chmod 555 closed",
    );
    shell.fails("plain bash -c 'fill --save 0=golden'", 2, "Permission denied");
    shell.fails("plain bash -c 'fill --save 0=closed/new'", 2, "Permission denied");
    shell.output("plain bash -c 'fill --save 0=closed/open'; chmod 755 closed");
    assert_eq!(shell.output("cat golden closed/*"), "kept\nok!\n");
    shell.fails("fill --save 0=closed", 2, "is a directory");
    shell.fails("fill --save 0=absent/", 2, "is a directory");
    shell.fails("ln -s loop loop; fill --save 0=loop", 2, "symbolic links");
    shell.fails("ln $K same; fill --save 0=same", 2, "in use for something else");
    shell.fails("fill --save 0=out --save 0=closed/../out", 2, "in use for something else");
}

#[test]
#[ignore = "needs root"]
fn a_file_keeps_its_owner_and_one_made_under_sudo_is_the_users() {
    let owners = Shell::new().output(
        "echo older > theirs; chown 65534:65533 theirs; fill --save 0=theirs
         echo older > shared; chown 65534:65533 shared; chmod 666 shared; plain bash -c 'fill --save 0=shared'
         mkdir home; chown 65534 home; SUDO_UID=65534 SUDO_GID=65533 fill --save 0=home/new --save 0=roots
         stat -c '%u:%g %s' theirs shared home/new roots",
    );
    assert_eq!(owners, "65534:65533 4\n".repeat(3) + "0:0 4\n");
}

#[test]
fn descriptors_devices_and_pipes_are_written_to_and_stay() {
    let shell = Shell::new();
    let text = shell.output(
        "echo before > appended; fill --save 0=/dev/stdout >> appended
         { echo before; fill --save 0=/dev/fd/5 5>&1; echo after; } > shared
         mkfifo pipe; cat pipe > piped & fill --save 0=pipe --save 0=/dev/null; wait $!; test -p pipe
         cat appended shared piped; fill --save 0=/dev/stdout | cat",
    );
    assert_eq!(text, "before\nok!\nbefore\nok!\nafter\nok!\nok!\n");
    shell.fails("fill --save 0=/dev/stdin < appended", 2, "Bad file descriptor");
    shell.fails("fill --save 0=/dev/full", 3, "No space left");
    shell.fails("BUFFER=zeros:4M fill --save 0=/dev/stdout | true", 3, "Broken pipe");
}

/// A limit on the size of files stands in for a full disk.
#[test]
fn a_full_disk_leaves_every_file_as_it_was() {
    let shell = Shell::new();
    shell.output("echo kept > single; echo kept > linked; ln linked other; echo kept > appended");
    for target in ["new", "single", "linked", "/dev/stdout >> appended"] {
        shell.fails(&format!("ulimit -f 8; BUFFER=zeros:1M fill --save 0={target}"), 3, "make room");
    }
    assert_eq!(shell.files(), "appended linked other single");
    assert_eq!(shell.output("cat *"), "kept\n".repeat(4));
}

#[test]
fn monitor_commands_leave_no_part_of_a_file() {
    let shell = Shell::new();
    let stub = Stub::spawn(&mut shell.command("exec $W demo --listen 127.0.0.1:0 2> >(cat >&2)"));
    let text = stub.gdb(&[
        "monitor trace start",
        "continue",
        "monitor trace stop",
        "monitor trace save trace",
        "monitor save snapshot",
        "monitor save trace",
        &format!("shell prlimit --pid {} --fsize=64", stub.child.id()),
        "monitor trace save half",
        "monitor save half",
    ]);
    assert_in_order(&text, &["Saved", "Saved", "exists already", "make room", "make room"]);
    assert_eq!(
        shell.output("$W trace trace > /dev/null; stat -c '%n %a' $(ls -A)"),
        "snapshot 600\ntrace 600\n"
    );
}

#[test]
fn a_failed_save_gives_its_status_and_does_not_cost_the_others() {
    let shell = Shell::new();
    let launch =
        "$W run $K --kernel two --block 1 --arg zeros:1 --arg zeros:1 --save 0=/dev/full --save 1=second";
    shell.fails(&format!("{launch} --batch"), 3, "/dev/full");
    assert_eq!(shell.output("cat second; rm second"), "2");
    shell.fails(&format!("{launch} --gdb --client-arg={{-nx,-batch,-ex,continue}}"), 3, "/dev/full");
    assert_eq!(shell.output("cat second"), "2");
}

#[cfg(feature = "fake-driver")]
#[test]
fn a_record_that_cannot_be_finished_is_removed() {
    let shell = Shell::new();
    let launch = "$W run $K --kernel fill --arg zeros:4 --via kfd --record log --listen 127.0.0.1:0";
    let stub = Stub::spawn(&mut shell.command(&format!("exec {launch} 2> >(cat >&2)")));
    // The log is written by the worker process.
    shell.output(&format!(
        "test -s log; prlimit --pid $(pgrep -P {} -x wavestub) --fsize=64",
        stub.child.id()
    ));
    stub.gdb(&["continue"]);
    assert_eq!((stub.finish().0, shell.files()), (3, String::new()));
}

#[test]
fn a_status_survives_closed_and_full_streams() {
    let shell = Shell::new();
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let full = || Stdio::from(std::fs::File::create("/dev/full").unwrap());
    let status = |args: &[&str], stream: &dyn Fn() -> Stdio| {
        common::wait(&mut common::spawn(Command::new(WAVESTUB).args(args).stdout(stream()).stderr(stream())))
    };
    let launch = ["run", &shell.object, "--batch", "--arg=zeros:2", "--kernel"];
    let dump = common::repository("tests/fixtures/dumps/agent_v1.txt").display().to_string();
    for (args, when_closed, when_full) in [
        (&[&launch[..], &["stray"]].concat()[..], 1, 1),
        (&[&launch[..], &["fill", "--check"]].concat(), 1, 1),
        (&[&launch[..], &["fill", "--save=0=/dev/full"]].concat(), 3, 3),
        (&[&launch[..], &["unknown"]].concat(), 2, 2),
        (&["triage", &dump], 0, 3),
        (&["disasm", &shell.object], 0, 3),
        (&["regs", "list", "--gfx=gfx9"], 0, 3),
        (&["man"], 0, 3),
        (&["--help"], 0, 3),
    ] {
        assert_eq!((status(args, &closed), status(args, &full)), (when_closed, when_full), "{args:?}");
    }
}

#[test]
fn serving_goes_on_when_standard_error_closes() {
    let shell = Shell::new();
    let stub =
        Stub::spawn(&mut shell.command("exec $W demo --listen 127.0.0.1:0 2> >(grep -m1 listening >&2)"));
    for _ in 0..3 {
        assert_in_order(&stub.gdb(&["monitor waves", "disconnect"]), &["(0,0,0)/0"]);
    }
    assert_eq!(stub.terminate().0, 0);
}
