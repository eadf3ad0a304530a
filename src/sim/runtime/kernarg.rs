//! The kernel's arguments: their buffers, and the kernarg segment with the hidden ones that a runtime adds.

use super::launch::{Argument, Launch};
use super::loader::Loader;
use super::printf;
use crate::amdgpu::object::{self, Kernel, demangle};
use crate::model::{Error, PRIVATE_APERTURE, RegionKind, Result, SHARED_APERTURE, printable};

const MAX_BYTES: u64 = 1 << 20;
/// Compilers widen loads of the last arguments, as far as this alignment.
const ALIGNMENT: u64 = 64;
const LOCAL: &str = "dynamic_shared_pointer";

pub struct Kernarg {
    pub bytes: Vec<u8>,
    /// The kernel's own LDS, `Launch::dynamic_lds` and every `Argument::Local`.
    pub lds_bytes: u64,
    pub printf_buffer: Option<u64>,
}

impl Kernarg {
    /// Takes the launch's arguments and maps their buffers.
    pub fn new(launch: &mut Launch, queue: u64, memory: &mut Loader) -> Result<Self> {
        let (hidden, parameters) = parameters(&launch.kernel, &launch.arguments)?;
        let descriptor = launch.kernel.descriptor;
        let declared = launch.kernel.metadata.as_ref().map_or(0, |metadata| metadata.kernarg_segment_size);
        let ends = hidden.iter().chain(&parameters).map(|one| u64::from(one.offset) + u64::from(one.size));
        let size = ends.fold(declared.max(descriptor.kernarg_size).into(), u64::max);
        if size > MAX_BYTES {
            return Err(Error::Input(format!(
                "the kernel's arguments take {size} bytes, over the limit of 1 MiB: pass them in a buffer"
            )));
        }
        let fixed_lds = u64::from(descriptor.group_segment_fixed_size);
        let mut kernarg = Self {
            bytes: vec![0; size.next_multiple_of(ALIGNMENT) as usize],
            lds_bytes: fixed_lds + u64::from(launch.dynamic_lds),
            printf_buffer: None,
        };
        for ((index, parameter), argument) in (0..).zip(&parameters).zip(launch.arguments.drain(..)) {
            let value = kernarg.pass(index, parameter, argument, memory)?;
            kernarg.put(parameter, &value);
        }
        for parameter in &hidden {
            let kind = parameter.value_kind.trim_start_matches("hidden_");
            let axis = ["_x", "_y", "_z"].iter().position(|axis| kind.ends_with(axis)).unwrap_or(0);
            let value = match kind {
                "block_count_x" | "block_count_y" | "block_count_z" => launch.grid[axis].into(),
                "group_size_x" | "group_size_y" | "group_size_z" => launch.block[axis].into(),
                "grid_dims" => dimensions(launch).into(),
                "dynamic_lds_size" => kernarg.lds_bytes - fixed_lds,
                "private_base" => PRIVATE_APERTURE >> 32,
                "shared_base" => SHARED_APERTURE >> 32,
                "queue_ptr" => queue,
                "printf_buffer" => *kernarg.printf_buffer.insert(printf::map_buffer(memory)?),
                // These need a host runtime. An empty buffer makes their first use a fault that names them.
                "hostcall_buffer" | "heap_v1" | "multigrid_sync_arg" | "default_queue" => {
                    memory.map(format!("the runtime's {kind} (not simulated)"), RegionKind::Data, 0)?
                }
                _ => 0,
            };
            kernarg.put(parameter, &value.to_le_bytes());
        }
        Ok(kernarg)
    }

    /// The bytes that the kernel gets for an argument.
    fn pass(
        &mut self,
        index: u32,
        parameter: &object::Argument,
        argument: Argument,
        memory: &mut Loader,
    ) -> Result<Vec<u8>> {
        let name = match &parameter.name {
            Some(name) => format!("argument {index} ({})", printable(name)),
            None => format!("argument {index}"),
        };
        let is_local = matches!(argument, Argument::Local(_));
        if size_of_argument(&argument) != parameter.size || is_local != (parameter.value_kind == LOCAL) {
            return Err(Error::Input(format!("{name} does not fit: pass --arg {}", spelling(parameter))));
        }
        Ok(match argument {
            Argument::Integer(bytes) | Argument::Float(bytes) | Argument::Bytes(bytes) => bytes,
            Argument::Buffer(size, contents) => {
                memory.map_contents(&name, RegionKind::Argument(index), size, contents)?.to_le_bytes().into()
            }
            Argument::Local(size) => {
                let start =
                    self.lds_bytes.next_multiple_of(parameter.pointee_align.unwrap_or(16).max(1).into());
                self.lds_bytes = start + u64::from(size);
                start.to_le_bytes().into()
            }
        })
    }

    fn put(&mut self, parameter: &object::Argument, value: &[u8]) {
        let size = value.len().min(parameter.size as usize);
        self.bytes[parameter.offset as usize..][..size].copy_from_slice(&value[..size]);
    }
}

/// How many axes the launch uses.
pub fn dimensions(launch: &Launch) -> u16 {
    (1..3).rfind(|&axis| launch.grid[axis] > 1 || launch.block[axis] > 1).map_or(1, |axis| axis as u16 + 1)
}

/// The hidden parameters and the explicit ones. Where the metadata lists none, the arguments set the layout.
fn parameters(kernel: &Kernel, given: &[Argument]) -> Result<(Vec<object::Argument>, Vec<object::Argument>)> {
    let Some(metadata) = (kernel.metadata.as_ref())
        .filter(|metadata| !metadata.arguments.is_empty() || metadata.kernarg_segment_size == 0)
    else {
        let mut end = 0u32;
        let natural = given.iter().map(|argument| {
            let size = size_of_argument(argument);
            let offset = end.next_multiple_of(1 << size.trailing_zeros().min(3));
            let value_kind = if matches!(argument, Argument::Local(_)) { LOCAL } else { "by_value" }.into();
            end = offset + size;
            object::Argument { offset, size, value_kind, ..Default::default() }
        });
        return Ok((Vec::new(), natural.collect()));
    };
    let (hidden, explicit): (Vec<_>, Vec<_>) =
        metadata.arguments.iter().cloned().partition(object::Argument::is_hidden);
    if explicit.len() != given.len() {
        let flags: Vec<_> =
            explicit.iter().map(|parameter| format!("--arg {}", spelling(parameter))).collect();
        return Err(Error::Input(format!(
            "{} takes {} argument{}, not {}: pass {}",
            printable(&demangle(&kernel.name)),
            explicit.len(),
            if explicit.len() == 1 { "" } else { "s" },
            given.len(),
            if flags.is_empty() { "no --arg".into() } else { flags.join(" ") }
        )));
    }
    Ok((hidden, explicit))
}

fn size_of_argument(argument: &Argument) -> u32 {
    match argument {
        Argument::Integer(bytes) | Argument::Float(bytes) | Argument::Bytes(bytes) => bytes.len() as u32,
        Argument::Buffer(..) => 8,
        Argument::Local(_) => 4,
    }
}

/// The first letter of the `--arg` for a number. Only OpenCL's metadata names types.
fn number_class(parameter: &object::Argument) -> Option<char> {
    match parameter.type_name.as_deref()? {
        "half" | "float" | "double" => Some('f'),
        "char" | "short" | "int" | "long" => Some('i'),
        "uchar" | "ushort" | "uint" | "ulong" => Some('u'),
        _ => None,
    }
}

/// An `--arg` that suits a parameter.
fn spelling(parameter: &object::Argument) -> String {
    let bits = u64::from(parameter.size) * 8;
    match (parameter.value_kind.as_str(), number_class(parameter)) {
        (LOCAL, _) => "local:BYTES".into(),
        ("global_buffer", _) => "file:PATH|zeros:BYTES".into(),
        (_, Some(class)) => format!("{class}{bits}:VALUE"),
        _ if matches!(bits, 16 | 32 | 64) => format!("i{bits}|u{bits}|f{bits}:VALUE"),
        _ => format!("hex:<{} bytes>", parameter.size),
    }
}
