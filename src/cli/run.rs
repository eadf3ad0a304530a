//! `wavestub run`.

use std::process::ExitCode;

use anyhow::ensure;

use super::batch;
use super::findings::Stream;
use super::launch::LaunchArgs;
use super::serve;
use crate::backend::sim::Simulator;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    launch: LaunchArgs,
    /// Run to the end with no debugger
    #[arg(long, conflicts_with_all = ["listen", "stdio", "gdb", "lldb", "client_arg"])]
    batch: bool,
    #[command(flatten)]
    serve: serve::Args,
    #[cfg(feature = "fake-driver")]
    #[command(flatten)]
    fake: super::via::Args,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (findings, input) = (args.launch.simulator.findings.clone(), args.launch.code_object.clone());
    findings.collect(&input, args.batch.then_some(Stream::Output), || launch(args))
}

fn launch(args: Args) -> anyhow::Result<ExitCode> {
    if args.batch {
        // Only the search for the store behind a wrong element needs history.
        let history = if args.launch.expect.is_empty() { 0 } else { args.launch.simulator.history };
        return batch::run(args.launch.start(|_, _| Ok(()))?, history);
    }
    ensure!(
        !(args.serve.uses_stdout() && args.launch.saves_to_stdout()),
        "--stdio needs standard output for the debugger: give --save a file"
    );
    #[cfg(feature = "fake-driver")]
    if let Some(route) = args.fake.via {
        crate::os::worker::fork()?;
        return serve::serve(args.serve, serve::Source::Live, || args.fake.open(route, args.launch));
    }
    serve::serve_launch(args.serve, move || {
        // Standard output may be the debugger's connection.
        let (device, runtime) = args.launch.start(|runtime, device| {
            let _ = runtime.print(device, &mut std::io::stderr());
            runtime.check_printf_room(device)
        })?;
        let waves = device.last_submitted().map_or(0, |last| last.end_wave().0 - 1);
        ensure!(waves < 1 << 24, "a debugger can follow fewer than 2^24 waves: lower --grid, or use --batch");
        Ok(Box::new(Simulator::new(device, runtime, args.launch.simulator.history)?))
    })
}
