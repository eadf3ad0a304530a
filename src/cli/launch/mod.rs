//! Turns the flags that describe a launch into one: the kernel, its shape, its arguments and what to save.

mod argument;
mod buffer;
mod expect;
pub mod npy;
mod resume;
mod save;
mod triton;

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::simulator::SimulatorArgs;
use super::size::{parse_bytes, parse_shape};
use crate::amdgpu::object::{self, CodeObject, Kernel};
use crate::sim::{Device, Launch, Runtime};
use argument::Given;
use expect::{ExpectArgs, Expectation};
use save::Save;
use triton::Triton;

#[derive(clap::Args)]
pub struct LaunchArgs {
    /// A code object, an offload bundle, or a program or library that holds them; or a snapshot or GPU core to resume
    pub code_object: PathBuf,
    /// The kernel to launch, if there are several
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// The GPU, such as gfx1030, if the file has code for several
    #[arg(long, value_name = "G")]
    gfx: Option<String>,
    /// Workgroups, not work-items
    #[arg(long, value_name = "X[,Y[,Z]]", default_value = "1", value_parser = parse_shape)]
    grid: [u32; 3],
    /// Work-items in each workgroup [default: the size that the kernel requires, or one wave]
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = parse_shape)]
    block: Option<[u32; 3]>,
    /// One for each argument of the kernel, in order: i8 to i64 or u8 to u64 as in i32:-5; f16, f32 or f64 as in
    /// f32:0.5; hex:BYTES for a struct; file:PATH (bytes, .npy or .npz, perhaps compressed), raw:PATH or zeros:BYTES for a buffer; local:BYTES for LDS
    #[arg(long = "arg", value_name = "SPEC")]
    arguments: Vec<String>,
    /// Dynamic shared memory for each workgroup [default: what a Triton kernel needs, or none]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    lds: Option<u64>,
    /// Write the buffer of argument N, counted from 0, when the kernel ends. A PATH of - is standard output
    #[arg(long, value_name = "N=PATH")]
    save: Vec<String>,
    #[command(flatten)]
    pub expect: ExpectArgs,
    #[command(flatten)]
    pub simulator: SimulatorArgs,
}

/// What becomes of the buffers when the kernel ends.
struct Results {
    saves: Vec<Save>,
    expectations: Vec<Expectation>,
}

impl LaunchArgs {
    /// The kernel, launched. When it ends, `on_end` is called and the buffers are saved and compared.
    pub fn start(
        &self,
        on_end: fn(&Runtime, &Device) -> crate::model::Result<()>,
    ) -> anyhow::Result<(Device, Runtime)> {
        let is_piped = |spec: &&String| matches!(spec.as_str(), "file:-" | "raw:-");
        let readers = self.arguments.iter().filter(is_piped).count() + self.expect.piped();
        anyhow::ensure!(
            readers + usize::from(self.code_object == Path::new("-")) <= 1,
            "standard input can be read only once: put the other inputs into files"
        );
        let ((device, mut runtime), Results { saves, expectations }) =
            if resume::is_saved_gpu(&self.code_object) { self.resume()? } else { self.launch()? };
        runtime.on_end = Some(Box::new(move |runtime, device| {
            // One that fails must not cost the others.
            let saved = saves
                .iter()
                .map(|save| save.write(device.memory()))
                .fold(on_end(runtime, device), Result::and);
            saved.and(expectations.iter().filter_map(|one| one.check(device).transpose()).collect())
        }));
        Ok((device, runtime))
    }

    pub fn saves_to_stdout(&self) -> bool {
        self.save.iter().any(|spec| matches!(spec.split_once('='), Some((_, "-"))))
    }

    fn plan_results(&self, given: &[Given]) -> anyhow::Result<Results> {
        let expectations = self.expect.plan(given, &self.code_object)?;
        let in_use = Vec::from_iter(expectations.iter().map(|one| &*one.path).chain([&*self.code_object]));
        Ok(Results { saves: Save::plan(&self.save, given, &in_use)?, expectations })
    }

    fn launch(&self) -> anyhow::Result<((Device, Runtime), Results)> {
        let path = &self.code_object;
        let (object, kernel) = object::open_kernel(path, self.gfx.as_deref(), self.kernel.as_deref())?;
        let triton = Triton::beside(path, &object, &kernel)?;
        let given = self.given(&object, &kernel, triton.as_ref())?;
        let results = self.plan_results(&given)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (block, lds) = match &triton {
            Some(triton) => (triton.block(&kernel, self.block)?, Some(triton.lds(self.lds)?)),
            None => (self.block.unwrap_or_else(|| default_block(&object, &kernel)), self.lds),
        };
        // OpenCL, whose metadata alone names types, gets all its dynamic LDS through `local:` arguments.
        let guards_lds = lds.is_none() && kernel.parameters().all(|parameter| parameter.type_name.is_none());
        let started = Runtime::start(Launch {
            arguments: given.into_iter().map(|given| given.argument).collect(),
            dynamic_lds: lds.unwrap_or(0).try_into().unwrap_or(u32::MAX),
            guards_lds,
            config: self.simulator.config(),
            ..Launch::new(name, object, kernel, self.grid, block)
        })?;
        Ok((started, results))
    }

    fn resume(&self) -> anyhow::Result<((Device, Runtime), Results)> {
        let shapes = self.grid != [1; 3] || self.block.is_some() || self.lds.is_some();
        anyhow::ensure!(
            !shapes && self.kernel.is_none() && self.arguments.is_empty(),
            "a snapshot holds its own launch: leave out --kernel, --grid, --block, --lds and --arg"
        );
        let (started, given) = resume::open(&self.code_object, self.gfx.as_deref(), self.simulator.config())?;
        Ok((started, self.plan_results(&given)?))
    }

    /// Every `--arg`, checked against the type that the kernel reads, and then those that Triton adds.
    fn given(
        &self,
        object: &CodeObject,
        kernel: &Kernel,
        triton: Option<&Triton>,
    ) -> anyhow::Result<Vec<Given>> {
        let scratch =
            triton.map(|triton| triton.scratch(kernel, self.arguments.len(), self.grid)).transpose()?;
        let types =
            triton.map_or_else(|| object.parameter_types(kernel), |triton| triton.parameter_types(kernel));
        // With an argument missing, the rest would be compared with the wrong types.
        let is_complete = triton.is_some() || self.arguments.len() == types.len();
        let mut parameters = kernel.parameters().zip(types).filter(|_| is_complete);
        let given = self.arguments.iter().map(|spec| {
            let given = Given::parse(spec).and_then(|given| match parameters.next() {
                Some((parameter, Some(wanted))) => {
                    given.check_type(parameter, wanted).map(|()| Given { number: Some(wanted), ..given })
                }
                _ => Ok(given),
            });
            given.with_context(|| format!("--arg {spec}"))
        });
        given.chain(scratch.into_iter().flatten().map(|bytes| Ok(Given::scratch(bytes)))).collect()
    }
}

fn default_block(object: &CodeObject, kernel: &Kernel) -> [u32; 3] {
    let metadata = kernel.metadata.as_ref();
    let most = metadata.and_then(|metadata| metadata.max_flat_workgroup_size).unwrap_or(u32::MAX);
    let one_wave = [most.min(kernel.descriptor.lanes().into()), 1, 1];
    let required = metadata.and_then(|metadata| metadata.reqd_workgroup_size);
    required.or_else(|| triton::block_without_json(object, kernel)).unwrap_or(one_wave)
}
