//! The command line: argument parsing and wiring, one file for each command.

#[cfg(not(fuzzing))]
mod allocator;
mod attach;
mod batch;
mod capture;
mod client;
mod demo;
mod disasm;
mod doctor;
mod dump;
mod exec;
mod findings;
mod host;
mod launch;
mod live;
mod man;
mod regs;
mod run;
mod sarif;
mod serve;
mod simulator;
mod size;
mod stdout;
mod trace;
mod triage;
#[cfg(feature = "fake-driver")]
mod via;
mod wanted;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::{CommandFactory, Parser, Subcommand};

#[cfg(fuzzing)]
pub use self::{demo::CODE_OBJECT as DEMO_CODE, launch::npy::Array};
use crate::model::{Error, printable};
use crate::source::view::Client;

const EXAMPLES: &str = "\
Examples:
  wavestub demo
  wavestub run saxpy.hsaco --grid 8 --block 128 --arg file:y.bin --arg file:x.bin --arg f32:2 --arg u32:1000 --gdb
  wavestub triage umr_waves.log dmesg.txt
  wavestub attach --lldb -- ./my_hip_program

Exit status: 0 done; 1 the kernel faulted, deadlocked or failed a check; 2 bad usage or input;
3 the device or system refused.";

/// Debug AMD GPU waves with stock gdb and lldb: on a simulator, in a dump, or on a live GPU.
#[derive(Parser)]
#[command(name = "wavestub", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Debug a built-in kernel that has a bug, on the simulator
    Demo(demo::Args),
    /// Launch a kernel on the simulator, stopped at its entry, and serve it
    Run(run::Args),
    /// Run an unmodified HIP or Vulkan compute program on a simulated GPU
    Exec(exec::Args),
    /// Serve the waves of dumps, snapshots or cores
    Dump(dump::Args),
    /// Serve the waves of a live GPU
    Attach(attach::Args),
    /// Halt a live GPU, save a snapshot and resume
    Capture(capture::Args),
    /// Say on one screen what went wrong
    Triage(triage::Args),
    /// Say which live routes this machine allows, and how to enable the others
    Doctor(doctor::Args),
    /// Disassemble a code object
    Disasm(disasm::Args),
    /// Decode, encode and list hardware registers
    Regs(regs::Args),
    /// Decode an SQ thread trace
    Trace(trace::Args),
    /// Serve an editor over the Debug Adapter Protocol, on standard input and output
    Dap,
    /// Print our script for gdb or lldb, to load it by hand or from an editor
    Script {
        #[arg(value_parser = ["gdb", "lldb"])]
        client: String,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

/// Runs the `wavestub` command. The first argument is the program's name.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    run_command(args.into_iter().map(Into::into).collect())
}

fn run_command(args: Vec<OsString>) -> ExitCode {
    // With a handler, a limit on the size of files fails the write instead of killing us.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::new(AtomicBool::new(false)));
    let cli = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            let _ = error.print();
            return ExitCode::from(2);
        }
        Err(help) => {
            let printed = stdout::print_with(|_| help.print());
            return printed.map_or_else(|error| report(&error.into()), |()| ExitCode::SUCCESS);
        }
    };
    let _ = env_logger::Builder::from_env(env_logger::Env::new().filter_or("WAVESTUB_LOG", "wavestub=warn"))
        .format(|out, record| {
            let level = if record.level() == log::Level::Warn { "warning" } else { record.level().as_str() };
            let line = format!("{}: {}", level.to_lowercase(), printable(&record.args().to_string()));
            if record.level() <= log::Level::Warn {
                crate::server::rsp::relay_to_client(line.clone());
            }
            writeln!(out, "wavestub: {line}")
        })
        .try_init();
    match (dispatch(cli.command), crate::file::unsaved()) {
        (Err(error), _) => report(&error),
        (Ok(_), Some(error)) => report(&error.into()),
        (Ok(status), None) => status,
    }
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    let mut page = Vec::new();
    match command {
        Command::Demo(args) => return demo::run(args),
        Command::Run(args) => return run::run(args),
        Command::Exec(args) => return exec::run(args),
        Command::Dump(args) => return dump::run(args),
        Command::Attach(args) => return attach::run(args),
        Command::Capture(args) => return capture::run(args),
        Command::Triage(args) => return triage::run(args),
        Command::Doctor(args) => return doctor::run(args),
        Command::Disasm(args) => return disasm::run(args),
        Command::Regs(args) => return regs::run(args),
        Command::Trace(args) => return trace::run(args),
        Command::Dap => crate::server::dap::serve(client::script(Client::Gdb).1)?,
        Command::Script { client } => {
            page.extend(client::script(if client == "gdb" { Client::Gdb } else { Client::Lldb }).1.bytes());
        }
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "wavestub", &mut page)
        }
        Command::Man => man::render(Cli::command(), &mut page)?,
    }
    stdout::print(page)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints an error as one line and picks its exit status.
fn report(error: &anyhow::Error) -> ExitCode {
    eprintln!("wavestub: {}", printable(&format!("{error:#}")));
    ExitCode::from(match error.downcast_ref() {
        Some(Error::System(_) | Error::Refused(_) | Error::Gone(_)) => 3,
        Some(Error::Input(_)) | None => 2,
    })
}
