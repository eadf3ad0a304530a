//! Launches a Triton kernel as Triton's own launcher does (`triton/backends/amd/driver.py`).
//!
//! The code object says little. Triton writes the rest beside it, to `NAME.json` and `NAME.ttir`.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Deserialize;

use crate::amdgpu::object::{CodeObject, Kernel, NumberType};
use crate::file::Input;

const MAX_JSON_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
pub struct Triton {
    #[serde(skip)]
    path: PathBuf,
    name: Option<String>,
    arch: Option<String>,
    triton_version: Option<String>,
    num_warps: u32,
    /// Bytes of dynamic LDS.
    shared: u64,
    /// These two are for each workgroup.
    global_scratch_size: Option<u64>,
    profile_scratch_size: Option<u64>,
}

impl Triton {
    /// The JSON file that has the code object's name or the kernel's, if it is Triton's.
    pub fn beside(path: &Path, object: &CodeObject, kernel: &Kernel) -> anyhow::Result<Option<Self>> {
        let places = [path.into(), path.canonicalize().unwrap_or(path.into())];
        // A name from inside the file must not lead to another folder.
        let by_kernel = Some(format!("{}.json", kernel.name)).filter(|name| !name.contains('/'));
        let paths = places.iter().flat_map(|place: &PathBuf| {
            [Some(place.with_extension("json")), by_kernel.as_ref().map(|name| place.with_file_name(name))]
        });
        for path in paths.flatten().filter(|path| path.is_file()) {
            let text = Input::open(&path)?.read_all(MAX_JSON_BYTES).ok();
            // Other tools, such as clang's -ftime-trace, also write JSON under this name.
            let Some(text) = text.filter(|text| memchr::memmem::find(text, b"\"num_warps\"").is_some())
            else {
                continue;
            };
            let remedy = || {
                format!("{} is not this kernel's: copy both files from Triton's cache again", path.display())
            };
            let triton: Self = serde_json::from_slice(&text).with_context(remedy)?;
            let is_own = |theirs: &Option<String>, ours| {
                theirs.as_ref().is_none_or(|it| it.split(':').next() == Some(ours))
            };
            ensure!(
                is_own(&triton.name, &kernel.name) && is_own(&triton.arch, &object.target.chip.name),
                remedy()
            );
            return Ok(Some(Self { path, ..triton }));
        }
        Ok(None)
    }

    /// The kernel is compiled for exactly this many work-items.
    pub fn block(&self, kernel: &Kernel, given: Option<[u32; 3]>) -> anyhow::Result<[u32; 3]> {
        let items = self.num_warps.saturating_mul(kernel.descriptor.lanes().into());
        ensure!(
            given.is_none_or(|given| given == [items, 1, 1]),
            "{} says that a workgroup has {items} work-items: leave out --block",
            self.path.display()
        );
        Ok([items, 1, 1])
    }

    pub fn lds(&self, given: Option<u64>) -> anyhow::Result<u64> {
        let (path, shared) = (self.path.display(), self.shared);
        let bytes = given.unwrap_or(shared);
        ensure!(bytes >= shared, "{path} says that the kernel needs {shared} bytes of LDS: leave out --lds");
        Ok(bytes)
    }

    /// The sizes of the scratch buffers that follow the `given` arguments, unless those are among them.
    pub fn scratch(&self, kernel: &Kernel, given: usize, grid: [u32; 3]) -> anyhow::Result<Vec<u64>> {
        let (all, sizes) = (kernel.parameters().count(), self.scratch_sizes());
        let own = all.saturating_sub(sizes.len());
        ensure!(
            (own..=all).contains(&given),
            "{} takes {own} argument{}, not {given}: pass one --arg for each that is no tl.constexpr, and that Triton \
             has not specialised away for being 1 or None",
            kernel.name,
            if own == 1 { "" } else { "s" }
        );
        let for_grid =
            |bytes: &u64| grid.iter().fold(*bytes, |bytes, &size| bytes.saturating_mul(size.into()));
        Ok(sizes[sizes.len() - (all - given)..].iter().map(for_grid).collect())
    }

    /// Triton 3.3 added the pointer to global scratch before its size, and 3.5 the one to profile scratch.
    fn scratch_sizes(&self) -> Vec<u64> {
        let version = self
            .triton_version
            .iter()
            .flat_map(|text| text.split('.').map_while(|part| part.parse::<u32>().ok()));
        let has_global = self.profile_scratch_size.is_some() || version.ge([3u32, 3]);
        self.global_scratch_size
            .or(has_global.then_some(0))
            .into_iter()
            .chain(self.profile_scratch_size)
            .collect()
    }

    /// From the line `tt.func public @NAME(%x: !tt.ptr<f32> …, %n: i32 …)`. Empty without the `.ttir` file.
    pub fn parameter_types(&self, kernel: &Kernel) -> Vec<Option<NumberType>> {
        let path = self.path.with_extension("ttir");
        let Some(input) = path.is_file().then(|| Input::open(&path).ok()).flatten() else {
            return Vec::new();
        };
        let start = format!("tt.func public @{}(", kernel.name);
        let mut lines = BufReader::new(input).lines().map_while(Result::ok);
        let list = lines.find_map(|line| Some(line.split_once(&start)?.1.to_owned())).unwrap_or_default();
        let types = Vec::from_iter(list.split('%').skip(1).map(number_type));
        // A tensor descriptor stands for several of the kernel's parameters.
        let is_complete = types.len() + self.scratch_sizes().len() == kernel.parameters().count();
        if is_complete { types } else { Vec::new() }
    }
}

/// For `x: !tt.ptr<f32> …` or `n: i32 …`.
fn number_type(parameter: &str) -> Option<NumberType> {
    let spelling = parameter.split_once(": ")?.1;
    match spelling
        .strip_prefix("!tt.ptr<")
        .unwrap_or(spelling)
        .split(|c: char| !c.is_alphanumeric())
        .next()?
    {
        "i1" | "i8" => Some(NumberType::Signed(1)),
        "i16" => Some(NumberType::Signed(2)),
        "i32" => Some(NumberType::Signed(4)),
        "i64" => Some(NumberType::Signed(8)),
        "f16" => Some(NumberType::Float(2)),
        "f32" => Some(NumberType::Float(4)),
        "f64" => Some(NumberType::Float(8)),
        "bf16" => Some(NumberType::Bfloat16),
        _ => None,
    }
}

/// The block size of a Triton kernel that has lost its JSON file. Triton makes it the kernel's maximum.
pub fn block_without_json(object: &CodeObject, kernel: &Kernel) -> Option<[u32; 3]> {
    let items = kernel.metadata.as_ref()?.max_flat_workgroup_size?;
    (object.producer()? == "triton").then_some([items, 1, 1])
}
