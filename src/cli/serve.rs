//! What every serving command shares.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::ensure;

use super::client;
use crate::control::{Debugger, Relaunch};
use crate::file::Input;
use crate::file::give_to_sudo_user;
use crate::file::termination::{self, Policy, Temporary};
use crate::model::{Error, Reason};
use crate::server::monitor::Monitor;
use crate::server::rsp::{Endpoint, Server};
use crate::source::view::Client;
use crate::target::Inspect;

#[derive(clap::Args)]
#[group(id = "serving")]
#[command(next_help_heading = "Serving")]
pub struct Args {
    /// HOST:PORT, where port 0 picks one, or the path of a Unix socket [default: 127.0.0.1:2345]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Admit other users, and let --listen name an address that other hosts reach. Whoever connects then controls the GPU
    #[arg(long, requires = "listen")]
    allow_remote: bool,
    /// Speak on standard input and output, for `target remote | wavestub …`
    #[arg(long, conflicts_with_all = ["listen", "gdb", "lldb"])]
    stdio: bool,
    /// Start gdb, connected and with our script loaded, and end with it
    #[arg(long, conflicts_with = "lldb")]
    gdb: bool,
    /// Start lldb, connected and with our script loaded, and end with it
    #[arg(long)]
    lldb: bool,
    /// One more argument for that client, after ours
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    client_arg: Vec<OsString>,
    /// Waves listed to the client, beside those that stopped [default: all up to 256, else the first 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    thread_limit: Option<u32>,
    /// The one directory in which monitor commands create files
    #[arg(long, value_name = "DIR", default_value = ".")]
    save_dir: PathBuf,
    /// Add the registers of a JSON file from Mesa's src/amd/registers to `monitor reg`; may be repeated
    #[arg(long, value_name = "FILE")]
    regdb: Vec<PathBuf>,
}

/// What the back end is, as far as serving it cares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Dump,
    Simulator,
    /// The GPU is released between clients, and before a signal ends us.
    Live,
}

impl Args {
    fn client(&self) -> Option<Client> {
        self.gdb.then_some(Client::Gdb).or(self.lldb.then_some(Client::Lldb))
    }

    /// Whether neither the protocol nor a client that we start uses our standard input and output.
    pub fn leaves_stdio_free(&self) -> bool {
        !self.stdio && self.client().is_none()
    }

    /// Has the lldb that we start, if any, run a command before the user's.
    pub fn tell_lldb(&mut self, command: &str) {
        if self.lldb {
            self.client_arg.splice(..0, ["-o", command].map(OsString::from));
        }
    }

    pub fn uses_stdout(&self) -> bool {
        self.stdio
    }

    /// Starts gdb unless the user has asked for another way to connect.
    pub fn prefer_gdb(&mut self) {
        self.gdb |= self.listen.is_none() && !self.stdio && !self.lldb;
    }

    fn endpoint(&self) -> anyhow::Result<Endpoint> {
        // A client that we start is told the port, so any will do.
        let default = if self.client().is_some() { "127.0.0.1:0" } else { "127.0.0.1:2345" };
        let endpoint = if self.stdio {
            Endpoint::Stdio
        } else {
            Endpoint::parse(self.listen.as_deref().unwrap_or(default))?
        };
        ensure!(
            self.allow_remote || !endpoint.is_reachable_from_other_hosts(),
            "other hosts can reach {endpoint}, and the protocol has no authentication: use ssh with --stdio, or add \
             --allow-remote"
        );
        Ok(endpoint)
    }
}

/// Serves a launch on the simulator, which gdb's `run` makes anew from its files.
pub fn serve_launch(
    args: Args,
    launch: impl Fn() -> anyhow::Result<Box<dyn Inspect>> + 'static,
) -> anyhow::Result<ExitCode> {
    let launch = Rc::new(launch);
    let again = launch.clone();
    let relaunch = move || {
        if Input::has_read_stream() {
            return Err(Error::Refused("an input came from a pipe, which cannot be read again".into()));
        }
        again().map_err(|error| Error::Refused(format!("{error:#}")))
    };
    serve_with(args, Source::Simulator, || launch(), Some(Box::new(relaunch)))
}

/// Checks the flags and takes the port before `open` halts or reads anything.
pub fn serve(
    args: Args,
    source: Source,
    open: impl FnOnce() -> anyhow::Result<Box<dyn Inspect>>,
) -> anyhow::Result<ExitCode> {
    serve_with(args, source, open, None)
}

fn serve_with(
    args: Args,
    source: Source,
    open: impl FnOnce() -> anyhow::Result<Box<dyn Inspect>>,
    relaunch: Option<Relaunch>,
) -> anyhow::Result<ExitCode> {
    ensure!(args.client_arg.is_empty() || args.client().is_some(), "--client-arg needs --gdb or --lldb");
    ensure!(
        args.save_dir.is_dir(),
        "{} is not a directory: give --save-dir one that exists",
        args.save_dir.display()
    );
    client::check_arguments(&args.client_arg)?;
    let live = source == Source::Live;
    termination::set_policy(if live { Policy::Deferred } else { Policy::Immediate });
    let mut server = Server::bind(&args.endpoint()?)?;
    server.owner_only = !args.allow_remote;
    server.live = live;

    let folder = symbol_folder(args.allow_remote).map_err(|error| {
        Error::System(format!("cannot create a temporary directory: {error}; set TMPDIR to a writable one"))
    })?;
    let files = folder.path().to_owned();
    let mut debugger = Debugger::new(open()?, args.thread_limit.map(|limit| limit as usize), &files)?;
    let mut monitor = Monitor::new(std::path::absolute(&args.save_dir)?);
    if !args.regdb.is_empty() {
        monitor.registers = Some(debugger.gpu().chip().registers_with(&args.regdb)?);
    }
    debugger.prepare(args.client().unwrap_or(Client::Gdb), &files)?;
    let endpoint = server.endpoint()?;
    let start_up = client::StartUp { endpoint: &endpoint, folder: &files, restarts: relaunch.is_some() };
    debugger.relaunch = relaunch;
    let client = args.client().map(|client| start_up.command(client, &args.client_arg)).transpose()?;

    if let Some(wave) = debugger.most_suspicious()?.and_then(|wave| debugger.gpu().wave(wave))
        && let Some(stop) = wave.stop.as_ref().filter(|stop| stop.reason >= Reason::DebugTrap)
    {
        eprintln!("{wave}: {stop}");
    }
    if !live {
        termination::set_policy(Policy::Graceful { has_client: client.is_some() });
    }
    if endpoint != Endpoint::Stdio {
        eprintln!("listening on {endpoint}");
        if client.is_none() {
            let (gdb, lldb) = (start_up.one_line(Client::Gdb)?, start_up.one_line(Client::Lldb)?);
            eprintln!("In gdb: {gdb}\nIn lldb: {lldb}");
        }
    }
    Ok(server.serve(debugger, monitor, &files, client)?.into())
}

/// A folder for the symbol files and embedded source. Clients read them by path, so it is open to just those users
/// who may connect.
fn symbol_folder(admits_anyone: bool) -> std::io::Result<Temporary> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("wavestub-").rand_bytes(12).permissions(Permissions::from_mode(0o700));
    let ((), folder) = Temporary::create(|| Ok(((), builder.tempdir()?.keep())))?;
    if admits_anyone {
        std::fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
    }
    give_to_sudo_user(folder.path())?;
    Ok(folder)
}
