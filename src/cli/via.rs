//! The simulated driver under the live commands. Only builds with the feature `fake-driver` have it.

use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use serde::Deserialize;

use super::host::{self, Host};
use super::launch::LaunchArgs;
use crate::backend::debugfs::{Debugfs, HaltLimit, Launched};
use crate::backend::kfd::{Kfd, Options};
use crate::file::Input;
use crate::os::{Sys, record};
use crate::sim::via::{self, Machine, Route, Scenario};
use crate::target::Inspect;

const VARIABLE: &str = "WAVESTUB_FAKE";

#[derive(clap::Args)]
#[group(id = "fake")]
pub struct Args {
    /// Debug through a live back end, over a simulated driver
    #[arg(long, value_name = "ROUTE", conflicts_with_all = ["batch", "check", "expect"])]
    pub via: Option<Route>,
    /// With --via, log the system calls to this new file
    #[arg(long, value_name = "FILE", requires = "via")]
    record: Option<PathBuf>,
}

/// The JSON in WAVESTUB_FAKE.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Environment {
    /// The arguments of a `run --via`. `attach`, `capture` and `doctor` find that machine in place of this one.
    run: Vec<String>,
    /// They find the machine of this log.
    replay: Option<PathBuf>,
    /// The folder in which halts are recorded, in place of /run/wavestub.
    journals: Option<PathBuf>,
    scenario: Scenario,
}

impl Environment {
    fn read() -> anyhow::Result<Self> {
        std::env::var(VARIABLE)
            .map_or(Ok(Self::default()), |text| serde_json::from_str(&text).context(VARIABLE))
    }
}

impl Args {
    /// The back end of `route`, attached to the launch.
    pub fn open(self, route: Route, launch: LaunchArgs) -> anyhow::Result<Box<dyn Inspect>> {
        let start = move || {
            let (machine, Environment { journals, scenario, .. }) =
                (Machine::new(launch.start(|_, _| Ok(()))?), Environment::read()?);
            let code = vec![machine.code().clone()];
            let host = Host::on(kernel(route, machine, scenario)?, journals)?;
            anyhow::Ok((host.recorded(self.record.as_deref())?, code))
        };
        match route {
            Route::Kfd => Ok(Box::new(Kfd::attach(start()?.0.sys, via::PID, Options::default())?)),
            Route::Debugfs => host::attach_in_time(move || {
                let (host, code) = start()?;
                let mut gpu = Debugfs::attach(host.card(via::CARD)?, None, HaltLimit::Unlimited)?;
                gpu.launched = Some(Launched { pid: via::PID, code });
                Ok(gpu)
            }),
        }
    }
}

fn kernel(route: Route, machine: Machine, scenario: Scenario) -> anyhow::Result<Sys> {
    Ok(via::kernel(route, machine, scenario, |left| {
        eprintln!(
            "left behind on the simulated GPU: {}",
            if left.is_empty() { "nothing".into() } else { left.join("; ") }
        );
    })?)
}

pub fn host_from_environment() -> anyhow::Result<Option<Host>> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Run {
        #[command(flatten)]
        launch: LaunchArgs,
        #[arg(long)]
        via: Route,
    }
    let Environment { run, replay, journals, scenario } = Environment::read()?;
    if let Some(log) = replay {
        return Ok(Some(Host::on(record::replay(&Input::open(&log)?.read_all(u64::MAX)?)?, None)?));
    }
    if run.is_empty() {
        return Ok(None);
    }
    let Run { launch, via } = Run::try_parse_from(run).context(VARIABLE)?;
    Ok(Some(Host::on(kernel(via, Machine::new(launch.start(|_, _| Ok(()))?), scenario)?, journals)?))
}
