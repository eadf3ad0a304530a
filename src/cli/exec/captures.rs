//! `exec --capture`.

use std::path::PathBuf;

use crate::amdgpu::object::demangle;
use crate::backend::sim::capture::Launch;
use crate::cli::wanted::{Wanted, is_runtimes};
use crate::file::Output;
use crate::model::{Error, Result};
use crate::sim::Device;
use crate::sim::dispatch::Dispatch;

/// How many other kernels an error names.
const LISTED: usize = 12;

pub fn parse(text: &str) -> Result<(Wanted, PathBuf), String> {
    let (wanted, path) = text.split_once('=').ok_or("write KERNEL=FILE or KERNEL:N=FILE")?;
    Ok((Wanted::parse(wanted)?, path.into()))
}

#[derive(Default)]
pub struct Captures {
    plans: Vec<(Wanted, PathBuf, Output)>,
    launched: Vec<String>,
    failure: Option<Error>,
}

impl Captures {
    /// Refuses now a file that could not be written.
    pub fn plan(requests: Vec<(Wanted, PathBuf)>) -> Result<Self> {
        let mut captures = Self::default();
        for (wanted, path) in requests {
            if captures.plans.iter().any(|(.., output)| output.overwrites(&path)) {
                return Err(Error::Input(format!(
                    "{} is named twice: give each capture a file",
                    path.display()
                )));
            }
            let output = Output::create(&path)?;
            captures.plans.push((wanted, path, output));
        }
        Ok(captures)
    }

    /// No wave of `dispatch` has run. The program goes on even if a file cannot be written.
    pub fn hear(&mut self, device: &Device, dispatch: &Dispatch) {
        if dispatch.registers.is_internal {
            return;
        }
        let symbol = device.dispatch_info(dispatch).kernel;
        // ROCr's own kernels are in no code object. Nor are any of a program that drives the GPU with no runtime.
        if symbol.is_none() && device.memory().allocations().around(0).next().is_some() {
            return;
        }
        let name = symbol
            .as_deref()
            .filter(|_| self.launched.len() < LISTED)
            .map(|symbol| demangle(symbol).into_owned());
        self.launched.extend(name.filter(|name| !self.launched.contains(name) && !is_runtimes(name)));
        for (wanted, path, output) in &mut self.plans {
            if wanted.is_of(symbol.as_deref()) && wanted.count() {
                match Launch::of(device, dispatch).save(&mut device.memory(), output) {
                    Ok(saved) => wanted.report(path, &saved),
                    Err(error) => self.failure = Some(error),
                }
            }
        }
    }

    /// Once the program has ended.
    pub fn outcome(&self) -> Result<()> {
        self.failure.clone().map_or_else(
            || self.plans.iter().try_for_each(|(wanted, ..)| wanted.outcome(&self.launched)),
            Err,
        )
    }
}
