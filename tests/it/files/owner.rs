//! Only the user who started a serving command can connect to it, or read its symbol files.

use std::os::unix::fs::MetadataExt;

use super::Shell;
use crate::common::Stub;

const STRANGER: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

/// Whether a client that is started behind `prefix` gets to see the waves.
fn admits(shell: &Shell, stub: &Stub, prefix: &str) -> bool {
    let address = stub.address.replace("[::ffff:127.0.0.1]", "127.0.0.1");
    let gdb = format!(
        "cd /; {prefix} gdb -nx -batch -ex 'target remote {address}' -ex 'info threads' -ex disconnect"
    );
    shell.run(&gdb).stdout.contains("AMDGPU Wave")
}

#[test]
#[ignore = "needs root"]
fn another_user_is_turned_away_unless_they_ran_sudo_or_a_flag_admits_them() {
    let shell = Shell::new();
    shell.output("chmod 755 .");
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    let addresses = ["127.0.0.1:0", "$PWD/socket", "[::1]:0", "[::ffff:127.0.0.1]:0"];
    let commands = ["demo", "dump $D/agent_v1.txt", "run $K --kernel fill --arg zeros:4"].into_iter().cycle();
    for (address, command) in addresses.into_iter().take(if has_ipv6 { 4 } else { 2 }).zip(commands) {
        for (environment, flag, is_open) in
            [("", "", false), ("SUDO_UID=65534", "", true), ("", "--allow-remote", true)]
        {
            let script = format!("{environment} exec $W {command} --listen \"{address}\" {flag}");
            let stub = Stub::spawn(shell.command(&script).env_remove("SUDO_UID"));
            let is_open = is_open && (flag.is_empty() || !address.ends_with("socket"));
            assert_eq!([STRANGER, ""].map(|user| admits(&shell, &stub, user)), [is_open, true], "{script}");
        }
    }
}

#[test]
fn the_symbol_files_are_in_a_private_folder() {
    let shell = Shell::new();
    let stub = Stub::spawn(shell.command("TMPDIR=$PWD exec $W demo --listen :0").env("SUDO_UID", "65534"));
    let folders =
        Vec::from_iter(shell.path("").read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap()));
    let us = nix::unistd::Uid::effective();
    let owner = if us.is_root() { 65534 } else { us.as_raw() };
    assert_eq!(Vec::from_iter(folders.iter().map(|it| (it.mode() & 0o777, it.uid()))), [(0o700, owner)]);
    assert!(shell.files().contains("smooth.cl"));
    stub.terminate();
    assert_eq!(shell.files(), "");
}
