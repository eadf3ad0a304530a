//! A kernel's descriptor and its entry in the metadata note.

use bytemuck::{Pod, Zeroable};
use serde::Deserialize;

#[derive(Clone, Debug)]
pub struct Kernel {
    /// As in the symbol table: mangled, if it is C++.
    pub name: String,
    pub entry: u64,
    pub descriptor_address: u64,
    pub descriptor: Descriptor,
    /// Kernels written in assembly may have none.
    pub metadata: Option<KernelMetadata>,
}

/// A kernel that has arguments preloaded starts with this much code for firmware that cannot preload them.
pub const PRELOAD_HEADER_BYTES: u64 = 256;

impl Kernel {
    /// The arguments that its caller passes.
    pub fn parameters(&self) -> impl Iterator<Item = &Argument> {
        self.metadata.iter().flat_map(|metadata| &metadata.arguments).filter(|argument| !argument.is_hidden())
    }

    /// `init` for constructors, `fini` for destructors, and otherwise `normal`.
    pub fn kind(&self) -> &str {
        self.metadata.as_ref().and_then(|metadata| metadata.kind.as_deref()).unwrap_or("normal")
    }

    /// Where its waves start.
    pub fn start(&self) -> u64 {
        let preloads = !self.descriptor.preloaded_dwords().is_empty();
        self.entry.wrapping_add(if preloads { PRELOAD_HEADER_BYTES } else { 0 })
    }
}

/// The 64 bytes that the command processor launches a kernel from.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Descriptor {
    pub group_segment_fixed_size: u32,
    pub private_segment_fixed_size: u32,
    pub kernarg_size: u32,
    reserved0: u32,
    pub kernel_code_entry_byte_offset: i64,
    reserved1: [u32; 5],
    pub compute_pgm_rsrc3: u32,
    pub compute_pgm_rsrc1: u32,
    pub compute_pgm_rsrc2: u32,
    pub kernel_code_properties: u16,
    kernarg_preload: u16,
    reserved2: u32,
}

/// The bits of `kernel_code_properties`. The first seven ask for user SGPRs, which come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    PrivateSegmentBuffer = 0,
    DispatchPtr = 1,
    QueuePtr = 2,
    KernargSegmentPtr = 3,
    DispatchId = 4,
    FlatScratchInit = 5,
    PrivateSegmentSize = 6,
    WavefrontSize32 = 10,
    UsesDynamicStack = 11,
}

impl Descriptor {
    pub const BYTES: usize = size_of::<Self>();

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        bytemuck::pod_read_unaligned(bytes)
    }

    pub fn has(&self, property: Property) -> bool {
        self.kernel_code_properties >> property as u16 & 1 == 1
    }

    pub fn lanes(&self) -> u8 {
        if self.has(Property::WavefrontSize32) { 32 } else { 64 }
    }

    /// The dwords of the kernel's arguments that are loaded into SGPRs after the other user SGPRs.
    pub fn preloaded_dwords(&self) -> std::ops::Range<u16> {
        let first = self.kernarg_preload >> 7;
        first..first + (self.kernarg_preload & 0x7f)
    }
}

/// The `NT_AMDGPU_METADATA` note, which is MessagePack.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    pub kernels: Vec<KernelMetadata>,
    #[serde(rename = "amdhsa.printf")]
    pub printf: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct KernelMetadata {
    /// The descriptor's symbol.
    #[serde(rename = ".symbol")]
    pub(super) symbol: String,
    #[serde(rename = ".kind")]
    kind: Option<String>,
    /// The explicit arguments, then the hidden ones.
    #[serde(rename = ".args")]
    pub arguments: Vec<Argument>,
    #[serde(rename = ".kernarg_segment_size")]
    pub kernarg_segment_size: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_flat_workgroup_size: Option<u32>,
    #[serde(rename = ".reqd_workgroup_size", deserialize_with = "required_size")]
    pub reqd_workgroup_size: Option<[u32; 3]>,
}

/// Zeros mean that no size is required.
fn required_size<'de, D: serde::Deserializer<'de>>(reader: D) -> Result<Option<[u32; 3]>, D::Error> {
    Ok(Option::deserialize(reader)?.filter(|size| *size != [0; 3]))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Argument {
    #[serde(rename = ".name")]
    pub name: Option<String>,
    #[serde(rename = ".type_name")]
    pub type_name: Option<String>,
    /// In the kernarg segment. Not checked against its size.
    #[serde(rename = ".offset")]
    pub offset: u32,
    #[serde(rename = ".size")]
    pub size: u32,
    /// Such as `by_value`, `global_buffer`, `dynamic_shared_pointer` or `hidden_block_count_x`.
    #[serde(rename = ".value_kind")]
    pub value_kind: String,
    /// For a `dynamic_shared_pointer`.
    #[serde(rename = ".pointee_align")]
    pub pointee_align: Option<u32>,
}

impl Argument {
    /// Whether the runtime fills it in, rather than the caller.
    pub fn is_hidden(&self) -> bool {
        self.value_kind.starts_with("hidden_")
    }
}
