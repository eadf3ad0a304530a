//! Starting gdb or lldb with our script.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::bail;

use crate::os::Check;
use crate::server::rsp::Endpoint;
use crate::source::view::Client;

/// The script's file name and text.
pub fn script(client: Client) -> (&'static str, &'static str) {
    match client {
        Client::Gdb => ("wavestub_gdb.py", include_str!("../../scripts/clients/wavestub_gdb.py")),
        Client::Lldb => ("wavestub_lldb.py", include_str!("../../scripts/clients/wavestub_lldb.py")),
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

/// Whether the gdb on `PATH` can take a wave's registers and run our script.
pub fn check_gdb() -> Check {
    let found = || {
        let gdb = installed(Client::Gdb).ok_or("there is none on PATH")?;
        let questions = ["-nx", "-batch", "-ex", "show version", "-ex", "show configuration"];
        let answers = Command::new(&gdb).args(questions).output().map_err(|_| "it does not start")?.stdout;
        let answers = String::from_utf8_lossy(&answers);
        let version = answers.lines().next().and_then(|line| line.rsplit(' ').next()).unwrap_or_default();
        match version.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
            None => Err("it gives no version"),
            Some(..13) => Err("it is too old"),
            _ if !answers.contains("--with-expat") => Err("it was built without XML support"),
            _ if !answers.contains("--with-python") => Err("it was built without Python"),
            _ => Ok(format!("{}, version {version}", gdb.display())),
        }
    };
    let remedy =
        |cause| format!("{cause}: install gdb 13 or later with XML and Python support, as Debian's is");
    Check { what: "gdb".into(), outcome: found().map_err(remedy) }
}

/// How a client on this host loads the script and connects.
pub struct StartUp<'a> {
    pub endpoint: &'a Endpoint,
    /// Where the scripts are written.
    pub folder: &'a Path,
    /// Whether gdb's `run` can start the program again.
    pub restarts: bool,
}

impl StartUp<'_> {
    fn lines(&self, client: Client) -> anyhow::Result<Vec<String>> {
        let (endpoint, (name, text)) = (self.endpoint, script(client));
        let script = self.folder.join(name);
        std::fs::write(&script, text)?;
        let import = format!("command script import {script:?}");
        Ok(match (client, endpoint) {
            (Client::Gdb, _) => vec![
                // It is on this host, so it need not fetch the symbol files.
                "set sysroot /".into(),
                // After the connection has ended, `run` would execute a symbol file.
                "set auto-connect-native-target off".into(),
                format!("source {}", script.display()),
                format!("target {}remote {endpoint}", if self.restarts { "extended-" } else { "" }),
            ],
            (Client::Lldb, Endpoint::Unix(_)) => {
                vec![import, format!("process connect unix-connect://{endpoint}")]
            }
            (Client::Lldb, _) => vec![import, format!("gdb-remote {endpoint}")],
        })
    }

    /// One command of the client's that does it all.
    pub fn one_line(&self, client: Client) -> anyhow::Result<String> {
        let file = self.folder.join(if client == Client::Gdb { "connect.gdb" } else { "connect.lldb" });
        std::fs::write(&file, self.lines(client)?.join("\n") + "\n")?;
        Ok(match client {
            Client::Gdb => format!("source {}", file.display()),
            Client::Lldb => format!("command source {file:?}"),
        })
    }

    pub fn command(&self, client: Client, extra: &[OsString]) -> anyhow::Result<Command> {
        let (program, flag) = if client == Client::Gdb { ("gdb", "-ex") } else { ("lldb", "-o") };
        let mut command = Command::new(installed(client).unwrap_or(program.into()));
        command.args((client == Client::Gdb).then_some("-q"));
        command.args(self.lines(client)?.iter().flat_map(|line| [flag, line])).args(extra);
        Ok(command)
    }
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
