//! The ELF files that a process has loaded, from `/proc`.

use nix::libc::AT_PHDR;
use object::elf::{ELFMAG, EM_X86_64, ET_EXEC};
use object::{Object, ObjectSymbol};

use crate::amdgpu::process::ProcessMemory;
use crate::os::host::{HostMapping, HostModule};
use crate::os::memory::Memory;
use crate::os::{Sys, SysResult};

pub fn mappings(sys: &Sys, pid: i32) -> SysResult<Vec<HostMapping>> {
    let parse = |line: &str| {
        let [range, permissions, _, _, _, name] = Vec::from_iter(line.splitn(6, ' '))[..] else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        Some(HostMapping {
            range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
            permissions: permissions.replace(['-', 'p', 's'], ""),
            name: name.trim_start().into(),
        })
    };
    let text = sys.read_file(&format!("/proc/{pid}/maps"))?;
    Ok(String::from_utf8_lossy(&text).lines().filter_map(parse).collect())
}

/// The files that are mapped with code in them, the executable first.
pub fn list(sys: &Sys, pid: i32, memory: &mut Memory) -> Vec<HostModule> {
    let mut files = mappings(sys, pid).unwrap_or_default();
    files.retain(|mapping| mapping.name.starts_with('/') && !mapping.name.ends_with(" (deleted)"));
    let runs = files.chunk_by(|a, b| a.name == b.name);
    let runs = runs.filter(|run| run.iter().any(|mapping| mapping.permissions.contains('x')));
    let module = |run: &[HostMapping]| {
        let range = run[0].range.start..run[run.len() - 1].range.end;
        let header = memory.read(range.start..range.start + 20).ok()?;
        let half = |at: usize| Some(u16::from_le_bytes(*header.get(at..)?.first_chunk()?));
        let load_bias = if half(16)? == ET_EXEC.0 { 0 } else { range.start };
        let is_ours = header.starts_with(&ELFMAG) && half(18)? == EM_X86_64.0;
        is_ours.then(|| HostModule { path: run[0].name.clone().into(), range, load_bias })
    };
    let mut modules = Vec::from_iter(runs.filter_map(module));
    let auxv = sys.read_file(&format!("/proc/{pid}/auxv")).unwrap_or_default();
    let words = Vec::from_iter(auxv.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    let headers = words.as_chunks().0.iter().find(|[key, _]| *key == AT_PHDR).map_or(0, |[_, value]| *value);
    modules.sort_by_key(|module| !module.range.contains(&headers));
    modules
}

/// The empty function that the dynamic linker calls before and after it loads or unloads a library.
pub fn linker_hook(sys: &Sys, modules: &[HostModule]) -> Option<u64> {
    let is_linker = |module: &&HostModule| {
        module.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"))
    };
    let linker = modules.iter().find(is_linker)?;
    let bytes = sys.read_file(linker.path.to_str()?).ok()?;
    let elf = object::File::parse(&*bytes).ok()?;
    let symbol = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok("_dl_debug_state"))?;
    Some(linker.load_bias + symbol.address())
}
