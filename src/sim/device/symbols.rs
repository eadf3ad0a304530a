//! The code objects whose segments a loader has put into GPUVM. They only serve to name addresses.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::amdgpu::object::{CodeObject, Kernel};
use crate::model::LoadedCode;
use crate::sim::check::{Author, DispatchRecord, LayoutReader, Layouts, Side};
use crate::sim::dispatch::Dispatch;

#[derive(Default)]
pub struct Symbols {
    /// By rising load bias.
    loaded: Vec<(LoadedCode, Arc<CodeObject>)>,
    /// By load bias, for those from which a checked kernel has run.
    layouts: FxHashMap<u64, Layouts>,
    /// Whether any has come or gone since this was last cleared.
    pub changed: bool,
}

impl Symbols {
    pub fn insert(&mut self, name: String, load_bias: u64, object: Arc<CodeObject>) {
        self.remove(load_bias);
        let at = self.loaded.partition_point(|(code, _)| code.load_bias < load_bias);
        self.loaded.insert(at, (LoadedCode { name, load_bias, elf: object.elf.clone() }, object));
    }

    pub fn remove(&mut self, load_bias: u64) {
        self.loaded.retain(|(code, _)| code.load_bias != load_bias);
        self.layouts.remove(&load_bias);
        self.changed = true;
    }

    pub fn code_objects(&self) -> impl Iterator<Item = &LoadedCode> {
        self.loaded.iter().map(|(code, _)| code)
    }

    /// The code object that may hold an address, and the address within it.
    fn find(&self, address: u64) -> Option<(&CodeObject, u64)> {
        let (code, object) = self.loaded.iter().rfind(|(code, _)| code.load_bias <= address)?;
        Some((object, address - code.load_bias))
    }

    pub fn kernel(&self, entry: u64) -> Option<&Kernel> {
        let (object, address) = self.find(entry)?;
        object.kernel_at(address)
    }

    pub fn kernel_name(&self, entry: u64) -> Option<&str> {
        Some(&self.kernel(entry)?.name)
    }

    /// What the checks start a dispatch with.
    pub fn record_for(&mut self, dispatch: &Dispatch, read_layouts: LayoutReader) -> DispatchRecord {
        let entry =
            dispatch.registers.packet.as_ref().map_or(dispatch.registers.program, |packet| packet.entry);
        let author = match self.kernel_name(entry) {
            Some(name) if name.starts_with("__amd_rocclr_") => Author::Runtime,
            Some(_) => Author::User,
            None => Author::Unknown,
        };
        let found = self.loaded.iter().rfind(|(code, _)| code.load_bias <= entry);
        let Some((code, object)) = found.filter(|_| author == Author::User) else {
            return DispatchRecord::new(Arc::default(), 0, author);
        };
        let layouts = self.layouts.entry(code.load_bias).or_insert_with(|| read_layouts(object));
        DispatchRecord::new(
            layouts.get(&(entry - code.load_bias)).cloned().unwrap_or_default(),
            code.load_bias,
            author,
        )
    }

    /// What is known of an instruction with this text.
    pub fn side(&self, part: &'static str, pc: u64, instruction: String) -> Side {
        let found = self.find(pc).map(|(object, address)| object.symbolize(address));
        let object =
            self.code_objects().filter(|code| code.load_bias <= pc).last().map(|code| code.name.clone());
        let symbol = found.as_ref().and_then(|found| found.symbol());
        Side {
            part,
            pc,
            instruction,
            object,
            symbol,
            lines: found.map(|found| found.lines).unwrap_or_default(),
        }
    }

    /// The source line and the function of an instruction, as far as they are known, and its address.
    pub fn describe(&self, pc: u64) -> String {
        let place = self.find(pc).map(|(object, address)| object.symbolize(address).to_string());
        match place.filter(|place| !place.is_empty()) {
            Some(place) => format!("{place}, pc {pc:#x}"),
            None => format!("pc {pc:#x}"),
        }
    }
}
