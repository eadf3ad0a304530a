//! `KERNEL[:N]`: the launch that `exec --capture` and `capture --kernel` wait for.

use std::fmt;
use std::num::NonZero;
use std::path::Path;
use std::process::ExitCode;

use crate::amdgpu::object::is_named;
use crate::model::{Error, printable};
use crate::target::snapshot::Saved;

#[derive(Clone)]
pub struct Wanted {
    /// As for `run --kernel`, or `*` for any of the program's own.
    kernel: String,
    number: NonZero<u64>,
    /// How many launches of it there have been.
    seen: u64,
}

impl Wanted {
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_number = |tail: &str| tail.bytes().all(|byte| byte.is_ascii_digit());
        let (kernel, number) =
            text.rsplit_once(':').filter(|(_, tail)| is_number(tail)).unwrap_or((text, "1"));
        let number = number.parse().ok().filter(|_| !kernel.is_empty());
        Ok(Self {
            kernel: kernel.into(),
            number: number.ok_or("write KERNEL or KERNEL:N, with N from 1")?,
            seen: 0,
        })
    }

    /// `None` is a kernel with no symbol.
    pub fn is_of(&self, symbol: Option<&str>) -> bool {
        match &*self.kernel {
            "*" => !symbol.is_some_and(is_runtimes),
            name => symbol.is_some_and(|symbol| is_named(symbol, name)),
        }
    }

    /// Counts a launch of the kernel, and returns whether it is the one.
    pub fn count(&mut self) -> bool {
        self.seen += 1;
        self.seen == self.number.get()
    }

    pub fn report(&self, path: &Path, saved: &Saved) {
        eprintln!("{}: {self}, {} KiB", path.display(), saved.bytes.div_ceil(1024));
    }

    /// Fails if the program has ended too soon. `others` are kernels that it launched.
    pub fn outcome(&self, others: &[String]) -> Result<(), Error> {
        let why = match (self.seen, others) {
            (seen, _) if seen >= self.number.get() => return Ok(()),
            (0, []) => "the program launched no kernel with that name; `*` stands for any".into(),
            (0, _) => format!("the program launched no such kernel: name one of {}", others.join(", ")),
            (1, _) => "the program launched it only once".into(),
            (seen, _) => format!("the program launched it only {seen} times"),
        };
        Err(Error::Input(format!("{self} was not captured, because {why}")))
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "launch {} of `{}`", self.number, printable(&self.kernel))
    }
}

/// Whether it is one of the kernels with which HIP copies and fills.
pub fn is_runtimes(symbol: &str) -> bool {
    symbol.starts_with("__amd_rocclr_")
}

/// A program that has failed keeps its status, which says more than the capture's lack does.
pub fn conclude(captured: Result<(), Error>, status: ExitCode) -> anyhow::Result<ExitCode> {
    match captured {
        Err(error) if status == ExitCode::SUCCESS => return Err(error.into()),
        Err(error) => log::error!("{error}"),
        Ok(()) => {}
    }
    Ok(status)
}
