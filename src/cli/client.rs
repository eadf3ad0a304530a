//! Starting gdb or lldb with our script.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::bail;

use crate::server::rsp::Endpoint;
use crate::source::view::Client;

/// The script's file name and text.
pub fn script(client: Client) -> (&'static str, &'static str) {
    match client {
        Client::Gdb => ("wavestub_gdb.py", include_str!("../../scripts/clients/wavestub_gdb.py")),
        Client::Lldb => ("wavestub_lldb.py", include_str!("../../scripts/clients/wavestub_lldb.py")),
    }
}

/// The client's command that connects to us.
pub fn connect(client: Client, endpoint: &Endpoint) -> String {
    match (client, endpoint) {
        (Client::Gdb, _) => format!("target remote {endpoint}"),
        (Client::Lldb, Endpoint::Unix(_)) => format!("process connect unix-connect://{endpoint}"),
        (Client::Lldb, _) => format!("gdb-remote {endpoint}"),
    }
}

/// The program on `PATH`. Debian installs lldb under its version alone, so the newest of those counts too.
pub fn installed(client: Client) -> Option<PathBuf> {
    let names = match client {
        Client::Gdb => vec!["gdb".into()],
        Client::Lldb => ["lldb".into()]
            .into_iter()
            .chain((19..40).rev().map(|version| format!("lldb-{version}")))
            .collect(),
    };
    let path = std::env::var_os("PATH")?;
    names
        .iter()
        .flat_map(|name: &String| std::env::split_paths(&path).map(move |folder| folder.join(name)))
        .find(|file| file.is_file())
}

pub fn command(
    client: Client,
    endpoint: &Endpoint,
    folder: &Path,
    extra: &[OsString],
) -> anyhow::Result<Command> {
    let (name, text) = script(client);
    let script = folder.join(name);
    std::fs::write(&script, text)?;
    let (program, flag, load) = match client {
        Client::Gdb => ("gdb", "-ex", format!("source {}", script.display())),
        Client::Lldb => ("lldb", "-o", format!("command script import {script:?}")),
    };
    let mut command = Command::new(installed(client).unwrap_or(program.into()));
    if client == Client::Gdb {
        // It is on this host, so it need not fetch the symbol files.
        command.args(["-q", "-ex", "set sysroot /"]);
    }
    command.args([flag, &load, flag, &connect(client, endpoint)]).args(extra);
    Ok(command)
}

pub fn check_arguments(extra: &[OsString]) -> anyhow::Result<()> {
    for path in extra.iter().map(Path::new).filter(|path| path.is_file()) {
        let mut header = [0; 20];
        let is_read = std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok();
        if is_read && header.starts_with(&object::elf::ELFMAG) && header[18..] == [224, 0] {
            bail!(
                "do not pass {} to the debugger, which cannot read it: it gets the symbols from wavestub",
                path.display()
            );
        }
    }
    Ok(())
}
