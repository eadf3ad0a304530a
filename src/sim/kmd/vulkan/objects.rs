//! The shaders and buffers that the layer has told of.

use std::collections::BTreeMap;
use std::path::Path;

use super::buffers::Buffers;
use super::{notice, radv};
use crate::amdgpu::object::{BareShader, SHADER_ADDRESS};
use crate::amdgpu::spirv::{Line, Module};
use crate::model::canonical;
use crate::os::{Errno, SysResult};
use crate::sim::device::Device;
use crate::sim::dispatch::ComputeRegisters;
use crate::sim::kmd::client::Client;
use crate::sim::kmd::drm::Gem;

const MAX_SPIRV_BYTES: u64 = 64 << 20;
const MAX_BUFFER_BYTES: u64 = 1 << 47;
const MAX_NAME_BYTES: u64 = 256;
const MAX_CODE_BYTES: usize = 64 << 20;
/// `s_code_end`, with which ACO pads each shader on every chip.
const PADDING: u32 = 0xbf9f_0000;

/// By their handles.
#[derive(Default)]
pub struct Objects {
    shaders: BTreeMap<u64, Shader>,
    buffers: Buffers,
    /// `None` until the layer is heard from.
    knows_every_shader: Option<bool>,
    /// Whether the user has heard why a shader has no lines.
    has_warned: bool,
}

struct Shader {
    /// Of its code, and of its `radv_shader` in the process.
    address: u64,
    in_driver: u64,
    spirv: Vec<u8>,
    /// Empty unless the program has named it.
    name: String,
    flags: u64,
    /// Whether the device has its symbols, which it gets at the first launch.
    is_loaded: bool,
    why_no_lines: Option<&'static str>,
}

impl Objects {
    pub fn hear(
        &mut self,
        notice: [u64; 8],
        client: &dyn Client,
        gem: &Gem,
        device: &mut Device,
    ) -> SysResult<()> {
        let read = |address, length: u64| {
            let mut bytes = vec![0; length as usize];
            client.read(address, &mut bytes).map(|()| bytes)
        };
        let name = |address, length: u64| {
            read(address, length.min(MAX_NAME_BYTES))
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        self.knows_every_shader.get_or_insert(true);
        match notice {
            [notice::SHADER, handle, spirv, spirv_bytes @ ..=MAX_SPIRV_BYTES, text, length, flags, _] => {
                let is_pipeline = flags & notice::SHADER_OBJECT == 0;
                let found =
                    radv::find_shader(client, handle, is_pipeline, |address| gem.is_read_only(address));
                let Some((in_driver, address)) = found else {
                    self.knows_every_shader = Some(false);
                    if device.is_served() && !std::mem::replace(&mut self.has_warned, true) {
                        log::warn!(
                            "shaders have no names, since this driver's pipelines are not laid out as in Mesa 22.3 to 26.1"
                        );
                    }
                    return Ok(());
                };
                let (spirv, name) = (read(spirv, spirv_bytes)?, name(text, length)?);
                let shader =
                    Shader { address, in_driver, spirv, name, flags, is_loaded: false, why_no_lines: None };
                // A device may have been destroyed with its pipelines.
                self.shaders.retain(|_, other| other.address != address || other.in_driver == in_driver);
                self.shaders.insert(handle, shader);
            }
            [notice::BUFFER, handle, address, bytes @ 1..=MAX_BUFFER_BYTES, ..] => {
                self.buffers.bind(handle, canonical(address)..canonical(address) + bytes, device);
            }
            [notice::NAME, handle, text, length, ..] => match self.shaders.get_mut(&handle) {
                Some(shader) => (shader.name, shader.is_loaded) = (name(text, length)?, false),
                None => self.buffers.name(handle, name(text, length)?, device),
            },
            [notice::DESTROYED, handle, ..] => {
                self.forget(handle, device);
                self.buffers.destroy(handle, device);
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }

    fn forget(&mut self, handle: u64, device: &mut Device) {
        let Some(gone) = self.shaders.remove(&handle) else { return };
        // RADV's cache gives the same code to equal pipelines.
        if !self.shaders.values().any(|other| other.address == gone.address && other.is_loaded) {
            device.unload_code(gone.address - SHADER_ADDRESS);
        }
    }

    /// Takes all that they have put into the device out of it.
    pub fn clear(&mut self, device: &mut Device) {
        Vec::from_iter(self.shaders.keys().copied())
            .into_iter()
            .for_each(|handle| self.forget(handle, device));
    }

    /// RADV's own shaders, which copy and fill, never reach the layer. So they get no symbols.
    pub fn before_launch(
        &mut self,
        registers: &mut ComputeRegisters,
        client: &dyn Client,
        device: &mut Device,
    ) {
        let Some(shader) = self.shaders.values_mut().find(|shader| shader.address == registers.program)
        else {
            registers.is_internal = self.knows_every_shader == Some(true);
            return;
        };
        registers.guards_buffers = shader.flags & notice::ROBUST == 0;
        if !std::mem::replace(&mut shader.is_loaded, true) {
            let name = shader.load(registers, client, device);
            if let Some(why) = shader.why_no_lines.filter(|_| device.is_served())
                && !std::mem::replace(&mut self.has_warned, true)
            {
                log::warn!("{name} is shown as instructions: {why}");
            }
        }
    }

    /// For the shader at this address.
    pub fn why_no_lines(&self, address: u64) -> Option<&'static str> {
        self.shaders.values().find(|shader| shader.address == address)?.why_no_lines
    }
}

impl Shader {
    /// Returns its name.
    fn load(&mut self, registers: &ComputeRegisters, client: &dyn Client, device: &mut Device) -> String {
        let mut module = Module::parse(&self.spirv);
        let name = self.identifier(&module);
        let Some(code) = code_at(device, self.address) else { return name };
        let lines = self.lines(&module, code.len() - 4, client);
        self.why_no_lines = lines.as_ref().err().copied();
        // An editor sets breakpoints in the file itself, so the module's copy is only for one that is not there.
        let directory = client.directory();
        module
            .files
            .iter_mut()
            .filter(|file| directory.join(&file.name).is_file())
            .for_each(|file| file.text.clear());
        let shader = BareShader {
            chip: device.chip(),
            name: &name,
            code: &code,
            wave32: registers.wave32,
            resources: registers.resources,
            directory: &directory.to_string_lossy(),
            files: &module.files,
            lines: &lines.unwrap_or_default(),
        };
        match shader.code_object() {
            Ok(object) => device.load_code(name.clone(), self.address - SHADER_ADDRESS, object),
            Err(error) => log::info!("no symbols for {name}: {error}"),
        }
        name
    }

    fn lines(
        &self,
        module: &Module,
        code_bytes: usize,
        client: &dyn Client,
    ) -> Result<Vec<(u32, Option<Line>)>, &'static str> {
        if self.flags & notice::TOO_OLD_FOR_LINES != 0 {
            return Err("this RADV keeps no source lines; that of Mesa 26.1 does");
        } else if self.flags & notice::HAS_LINES == 0 {
            return Err("WAVESTUB_NO_LINES is set");
        } else if !module.has_lines() {
            return Err("its SPIR-V has no source lines; compile it with -g");
        }
        let rows = radv::find_table(client, self.in_driver, code_bytes);
        rows.and_then(|rows| radv::lines(&rows, module, code_bytes)).ok_or(
            "this RADV's table of lines does not fit the SPIR-V; wavestub reads it as Mesa 26.1 lays it out",
        )
    }

    /// The program's name for it, or else that of its entry point, or of its file. The last resort is a checksum,
    /// which unlike a count is the same in every run.
    fn identifier(&self, module: &Module) -> String {
        let file = module.files.first().and_then(|file| Path::new(&file.name).file_prefix()?.to_str());
        let names = [Some(&*self.name), module.entry_name.as_deref().filter(|&name| name != "main"), file];
        let name = names.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or_default();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        match name.chars().next() {
            None => format!("shader_{:08x}", crc32fast::hash(&self.spirv)),
            Some('0'..='9') => format!("shader_{name}"),
            Some(_) => name,
        }
    }
}

/// A shader's instructions, and one dword of its padding. One such dword alone could be a literal.
fn code_at(device: &Device, address: u64) -> Option<Vec<u8>> {
    (12..=MAX_CODE_BYTES.ilog2()).find_map(|bits| {
        let mut words = vec![0u32; 1 << bits >> 2];
        device.memory().read(address, bytemuck::cast_slice_mut(&mut words));
        let end = words.windows(2).position(|pair| pair == [PADDING; 2]).filter(|&end| end > 0)?;
        Some(bytemuck::cast_slice(&words[..=end]).into())
    })
}
