//! `wavestub exec`.

mod captures;

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use captures::Captures;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::findings::Stream;
use super::serve::{self, Source};
use super::simulator::SimulatorArgs;
use super::wanted::Wanted;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::object::extract;
use crate::backend::sim::{Program, Simulator, offloaded_code};
use crate::os::Check;
use crate::sim::Config;
use crate::sim::kmd::{Driver, MAX_GPUS, Topology};
use crate::sim::supervisor::Supervisor;

const DEFAULT_GPU: &str = "gfx1100";

#[derive(clap::Args)]
pub struct Args {
    /// The GPU, such as gfx942 [default: the only one that the program has code for, or else gfx1100]
    #[arg(long, value_name = "G")]
    gfx: Option<String>,
    /// How many GPUs the program sees
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MAX_GPUS.into()))]
    gpus: u32,
    #[command(flatten)]
    simulator: SimulatorArgs,
    /// Save the Nth launch of a kernel at its entry, as a new file for `wavestub run`, and go on
    #[arg(long, value_name = "KERNEL[:N]=FILE", value_parser = captures::parse)]
    capture: Vec<(Wanted, PathBuf)>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    serve: Option<serve::Args>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let program = args.command.first().and_then(|program| locate(program)).unwrap_or_default();
    let stream = args.serve.is_none().then_some(Stream::Error);
    args.simulator.findings.clone().collect(&program, stream, || start(args))
}

fn start(mut args: Args) -> anyhow::Result<ExitCode> {
    let chip = choose_chip(&args.command, args.gfx.as_deref())?;
    let mut driver = Driver::new(Topology::new(chip, args.gpus)?, args.simulator.config());
    if args.capture.is_empty() {
        return supervise(args, driver);
    }
    let captures = Arc::new(Mutex::new(Captures::plan(std::mem::take(&mut args.capture))?));
    let shared = captures.clone();
    driver.on_launch = Some(Arc::new(move |device, dispatch| {
        shared.lock().expect("a panic ends us").hear(device, dispatch)
    }));
    let status = supervise(args, driver)?;
    let outcome = captures.lock().expect("a panic ends us").outcome();
    super::wanted::conclude(outcome, status)
}

fn supervise(args: Args, driver: Driver) -> anyhow::Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("name a program")?;
    let mut command = Command::new(program);
    command.args(arguments);
    let Some(mut serving) = args.serve else { return run_alone(Supervisor::new(driver, command)?) };
    // lldb would else give a breakpoint on a kernel's line a second place, at the host's next line.
    serving.tell_lldb("settings set target.move-to-nearest-code false");
    if serving.uses_stdout() {
        command.stdout(std::io::stderr());
    }
    // The terminal's input and its Ctrl-C are the client's.
    if !serving.leaves_stdio_free() {
        command.process_group(0);
        if serving.uses_stdout() || std::io::stdin().is_terminal() {
            command.stdin(File::open("/dev/null")?);
        }
    }
    let supervisor = Rc::new(RefCell::new(Supervisor::new(driver, command)?));
    let served = serve::serve(serving, Source::Simulator, || {
        let (device, program) = Program::start(supervisor.clone())?;
        Ok(Box::new(Simulator::new(device, program, args.simulator.history)?))
    })?;
    Ok(supervisor.borrow().status().filter(|&status| status != 0).map_or(served, ExitCode::from))
}

/// Goes through all of a start but the `execve`.
pub fn doctor() -> Check {
    let driver =
        Chip::named(DEFAULT_GPU).and_then(|chip| Ok(Driver::new(Topology::new(chip, 1)?, Config::default())));
    let outcome = driver.and_then(|driver| Supervisor::new(driver, Command::new("true")));
    let outcome =
        outcome.map(|_| "seccomp user notification works".into()).map_err(|error| error.to_string());
    Check { what: "interception".into(), outcome }
}

/// Signals that would end us are the program's to handle, and it needs the driver while it does.
fn run_alone(mut supervisor: Supervisor) -> anyhow::Result<ExitCode> {
    let forwarded = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM]);
    forwarded.thread_block()?;
    let signals = SignalFd::with_flags(&forwarded, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    supervisor.child.start()?;
    loop {
        supervisor.turn(supervisor.pause(), Some(signals.as_fd()));
        if let Some(status) = supervisor.status() {
            if status > 128 && supervisor.driver.awaits_first_launch {
                let gpu = &supervisor.driver.topology.chip.name;
                log::warn!(
                    "the program died before it launched a kernel; if its code or its runtime is not for {gpu}, give --gfx"
                );
            }
            return Ok(status.into());
        }
        // What the terminal sends reaches the program by itself.
        if let Some(signal) = signals.read_signal()?.filter(|signal| signal.ssi_code != nix::libc::SI_KERNEL)
        {
            let _ = kill(Pid::from_raw(supervisor.child.pid), Signal::try_from(signal.ssi_signo as i32)?);
        }
    }
}

/// A runtime that finds no code for its GPU fails only at the first launch, and few programs check that.
fn choose_chip(command: &[OsString], gfx: Option<&str>) -> anyhow::Result<&'static Chip> {
    let wanted = Chip::named(gfx.unwrap_or(DEFAULT_GPU))?;
    // Behind a wrapper such as `env`, the program is one of the arguments.
    let has_code = |word: &OsString| offloaded_code(&locate(word)?);
    let found = command.iter().enumerate().find_map(|(index, word)| Some((index, word, has_code(word)?)));
    let Some((index, program, code)) = found else { return Ok(wanted) };
    let only = gfx.is_none().then(|| extract(&code, None).ok()?.first().map(|object| object.target.chip));
    let chip = match only.flatten() {
        Some(chip) if chip.name.ends_with("-generic") => {
            chip.family.as_deref().map_or(Ok(chip), Chip::named)?
        }
        only => only.unwrap_or(wanted),
    };
    // The features are named only when they are what differs.
    let objects =
        extract(&code, Some(&chip.name)).and_then(|_| extract(&code, Some(&Topology::target_id(chip))));
    match objects.with_context(|| program.to_string_lossy().into_owned()) {
        // An argument may be a file that the program only reads.
        Err(error) if index > 0 => log::warn!("{error:#}"),
        objects => _ = objects?,
    }
    Ok(chip)
}

/// The file that `execvp` would run.
fn locate(program: &OsStr) -> Option<PathBuf> {
    let is_executable =
        |path: &PathBuf| path.is_file() && nix::unistd::access(path, nix::unistd::AccessFlags::X_OK).is_ok();
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into()).filter(is_executable);
    }
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(is_executable)
}
