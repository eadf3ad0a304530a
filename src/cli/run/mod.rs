//! `wavestub run`.

mod argument;
mod batch;
pub mod npy;
mod save;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::serve::{self, Source};
use crate::amdgpu::object::{self, Kernel};
use crate::backend::sim::Simulator;
use crate::model::parse_number;
use crate::sim::{CheckKind, DEFAULT_WAVE_SLOTS, Launch, Machine};
use argument::Given;
use save::Save;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    launch: LaunchArgs,
    /// Run to the end with no debugger
    #[arg(long, conflicts_with_all = ["listen", "stdio", "gdb", "lldb", "client_arg"])]
    batch: bool,
    /// The most memory that reverse execution may keep; 0 turns it off
    #[arg(long, value_name = "BYTES", default_value = "1G", value_parser = parse_bytes)]
    history: u64,
    #[command(flatten)]
    serve: serve::Args,
    #[cfg(feature = "fake-driver")]
    #[command(flatten)]
    fake: super::via::Args,
}

#[derive(clap::Args)]
pub struct LaunchArgs {
    /// A code object, an offload bundle, or a program or library that holds them
    code_object: PathBuf,
    /// The kernel to launch, if there are several
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// The GPU, such as gfx1030, if the file has code for several
    #[arg(long, value_name = "G")]
    gfx: Option<String>,
    /// Workgroups
    #[arg(long, value_name = "X[,Y[,Z]]", default_value = "1", value_parser = parse_shape)]
    grid: [u32; 3],
    /// Work-items in each workgroup [default: the size that the kernel requires, or one wave]
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = parse_shape)]
    block: Option<[u32; 3]>,
    /// One for each argument of the kernel, in order: i8 to i64 or u8 to u64 as in i32:-5; f16, f32 or f64 as in
    /// f32:0.5; hex:BYTES for a struct; file:PATH (raw or .npy) or zeros:BYTES for a buffer; local:BYTES for LDS
    #[arg(long = "arg", value_name = "SPEC")]
    arguments: Vec<String>,
    /// Dynamic shared memory for each workgroup
    #[arg(long, value_name = "BYTES", default_value = "0", value_parser = parse_bytes)]
    lds: u64,
    /// Write the buffer of argument N, counted from 0, when the kernel ends
    #[arg(long, value_name = "N=PATH")]
    save: Vec<String>,
    /// Stop at bugs that hardware lets pass. Alone, it turns on every kind but nan
    #[arg(long, value_name = "KINDS", num_args = 0..=1, require_equals = true, value_delimiter = ',',
          default_missing_value = "default", value_parser = check_kinds())]
    check: Vec<Vec<CheckKind>>,
    /// Waves resident at once
    #[arg(long, value_name = "N", default_value_t = DEFAULT_WAVE_SLOTS)]
    wave_slots: u32,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.batch {
        return batch::run(args.launch.machine(|_| {})?);
    }
    #[cfg(feature = "fake-driver")]
    if let Some(route) = args.fake.via {
        return serve::serve(args.serve, Source::Live, || {
            args.fake.open(route, args.launch.machine(|_| {})?)
        });
    }
    serve::serve(args.serve, Source::Simulator, || {
        // Standard output may be the debugger's connection.
        let machine =
            args.launch.machine(|machine| _ = std::io::stderr().write_all(machine.printed().as_bytes()))?;
        let waves = machine.dispatcher.groups * machine.dispatcher.group_waves;
        ensure!(waves < 1 << 24, "a debugger can follow fewer than 2^24 waves: lower --grid, or use --batch");
        Ok(Box::new(Simulator::new(machine, args.history)))
    })
}

impl LaunchArgs {
    /// The kernel, launched. When it ends, `on_end` is called and the buffers are saved.
    pub fn machine(&self, on_end: fn(&Machine)) -> anyhow::Result<Machine> {
        let path = &self.code_object;
        let (object, kernel) = object::open_kernel(path, self.gfx.as_deref(), self.kernel.as_deref())?;
        let given =
            self.arguments.iter().map(|spec| Given::parse(spec).with_context(|| format!("--arg {spec}")));
        let given = given.collect::<anyhow::Result<Vec<_>>>()?;
        let saves = Save::plan(&self.save, &given, path)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let block = self.block.unwrap_or_else(|| default_block(&kernel));
        let mut machine = Machine::new(Launch {
            arguments: given.into_iter().map(|given| given.argument).collect(),
            dynamic_lds: self.lds.try_into().unwrap_or(u32::MAX),
            wave_slots: self.wave_slots,
            checks: self.check.iter().flatten().copied().collect(),
            ..Launch::new(name, object, kernel, self.grid, block)
        })?;
        machine.on_end = Some(Box::new(move |machine| {
            on_end(machine);
            // One that fails must not cost the others.
            saves.iter().map(|save| save.write(machine.memory())).fold(Ok(()), Result::and)
        }));
        Ok(machine)
    }
}

fn default_block(kernel: &Kernel) -> [u32; 3] {
    let metadata = kernel.metadata.as_ref();
    let most = metadata.and_then(|metadata| metadata.max_flat_workgroup_size).unwrap_or(u32::MAX);
    let one_wave = [most.min(kernel.descriptor.lanes().into()), 1, 1];
    metadata.and_then(|metadata| metadata.reqd_workgroup_size).unwrap_or(one_wave)
}

fn check_kinds() -> impl TypedValueParser<Value = Vec<CheckKind>> {
    let names = ["default", "all"].into_iter().chain(CheckKind::ALL.map(CheckKind::name));
    PossibleValuesParser::new(names).map(|name| {
        let is_meant = |kind: &CheckKind| {
            name == "all" || name == kind.name() || name == "default" && *kind != CheckKind::Nan
        };
        CheckKind::ALL.into_iter().filter(is_meant).collect()
    })
}

fn parse_shape(text: &str) -> anyhow::Result<[u32; 3]> {
    let sizes = text.split(',').map(|size| size.trim().parse().ok().filter(|&size| size > 0));
    match sizes.collect::<Option<Vec<u32>>>().as_deref() {
        Some(&[x]) => Ok([x, 1, 1]),
        Some(&[x, y]) => Ok([x, y, 1]),
        Some(&[x, y, z]) => Ok([x, y, z]),
        _ => anyhow::bail!("write one to three sizes of at least 1, as in 256 or 16,16"),
    }
}

/// A number, perhaps followed by K, M or G for powers of 1,024.
fn parse_bytes(text: &str) -> anyhow::Result<u64> {
    let suffixed =
        [('K', 10), ('M', 20), ('G', 30)].map(|(suffix, shift)| Some((text.strip_suffix(suffix)?, shift)));
    let (digits, shift) = suffixed.into_iter().flatten().next().unwrap_or((text, 0));
    let bytes = parse_number(digits).ok().and_then(|number| number.checked_mul(1 << shift));
    bytes.context("write a number of bytes, as in 4096, 0x1000 or 4K")
}
