//! The simulated machine as the driver describes it: one CPU, and some small GPUs of one kind.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::debugfs::{self, NODES};
use crate::amdgpu::chip::Chip;
use crate::model::Result;
use crate::os::intercept::{DeviceNumber, Entry};
use crate::sim::asic::{Asic, COMPUTE_UNITS, ENGINES};
use crate::sim::spec::Spec;

/// Holds what wavestub gives to the program. It exists only under `exec`.
pub const OWN_FOLDER: &str = "/dev/wavestub";

/// The paths through which programs find GPUs, including those of drivers in user space. They show only ours.
const REPLACED_PATHS: &[&str] = &[
    "/dev/accel",
    "/dev/dri",
    "/dev/dxg",
    "/dev/kfd",
    "/dev/vfio",
    OWN_FOLDER,
    "/proc/modules",
    "/sys/bus/pci/devices",
    "/sys/class/drm",
    "/sys/class/kfd",
    "/sys/devices/virtual/kfd",
    "/sys/kernel/debug/dri",
    "/sys/module/amdgpu",
];

const DRM_MAJOR: u64 = 226;
/// No real device has it. The minor number is an index into `NODES`.
pub const DEBUGFS_MAJOR: u64 = 0;
pub const MAX_GPUS: u32 = 8;
pub const VENDOR_ID: u32 = 0x1002;
/// No card has this id. libhsakmt would trust a known one over `gfx_target_version`.
pub const DEVICE_ID: u32 = 0x7fff;
pub const VRAM_BYTES: u64 = 16 << 30;
pub const ENGINE_CLOCK_MHZ: u32 = 1000;
/// From 1000 on, ROCr manages gfx942's scratch by another protocol.
pub const FIRMWARE_VERSION: u32 = 100;

#[derive(Clone, Copy)]
pub struct Topology {
    pub chip: &'static Chip,
    pub asic: &'static Asic,
    pub xccs: u32,
    /// Whether a debugger can ask for the address of a page fault. In Linux 6.12 it cannot.
    pub gives_fault_address: bool,
    lds_bytes: u32,
    gpus: u32,
}

impl Topology {
    pub fn new(chip: &'static Chip, gpus: u32) -> Result<Self> {
        Ok(Self {
            chip,
            lds_bytes: Spec::of(chip)?.lds_bytes,
            asic: Asic::of(chip)?,
            xccs: 1,
            gives_fault_address: false,
            gpus,
        })
    }

    /// KFD's ids are hashes. Only 0, which is the CPU, has a meaning.
    pub fn gpu_ids(&self) -> impl Iterator<Item = u32> + use<> {
        (0x1d0c..).take(self.gpus as usize)
    }

    pub fn has_gpu(&self, gpu_id: u32) -> bool {
        self.gpu_ids().any(|id| id == gpu_id)
    }

    /// gfx90a is 90010.
    pub fn target_version(&self) -> u32 {
        let digits = self.chip.name["gfx".len()..].chars().filter_map(|digit| digit.to_digit(16));
        let digits: Vec<_> = digits.collect();
        let (major, rest) = digits.split_at(digits.len() - 2);
        major.iter().fold(0, |number, digit| number * 10 + digit) * 10000 + rest[0] * 100 + rest[1]
    }

    /// The target ID of a simulated chip. Those for data centres have ECC, as their cards do.
    pub fn target_id(chip: &Chip) -> String {
        format!("{}{}:xnack-", chip.name, if chip.agprs { ":sramecc+" } else { ":sramecc-" })
    }

    /// 64-bit doorbells, debugging and four watchpoints. There is no SVM, which needs the host's page tables.
    pub fn capability(&self) -> u32 {
        let (precise_memory, sram_ecc) = (self.asic.precise_memory, self.chip.agprs);
        0x2000_a280 | u32::from(precise_memory) << 18 | u32::from(sram_ecc) << 26
    }

    pub fn simds_per_unit(&self) -> u32 {
        if self.chip.wave32 { 2 } else { 4 }
    }

    pub fn waves_per_simd(&self) -> u32 {
        32 / self.simds_per_unit()
    }

    /// The index of the GPU whose render node this is.
    pub fn gpu_of_node(&self, (major, minor): DeviceNumber) -> Option<u32> {
        (0..self.gpus).find(|&index| (major, minor) == (DRM_MAJOR, render_minor(index).into()))
    }

    pub fn replaced_paths(&self) -> Vec<String> {
        let nodes = (0..self.gpus).map(node_folder);
        REPLACED_PATHS.iter().map(|&path| path.into()).chain(nodes).collect()
    }

    /// Everything below `replaced_paths`.
    pub fn files(&self) -> BTreeMap<PathBuf, Entry> {
        let mut texts = vec![
            ("/proc/modules".to_owned(), "amdgpu 0 0 - Live 0x0000000000000000\n".to_owned()),
            ("/sys/module/amdgpu/initstate".into(), "live\n".into()),
            ("/sys/module/amdgpu/refcnt".into(), "0\n".into()),
            // No job times out while a debugfs node is open.
            ("/sys/module/amdgpu/parameters/lockup_timeout".into(), "-1,-1,-1,-1\n".into()),
        ];
        for folder in ["/sys/devices/virtual/kfd/kfd/topology", "/sys/class/kfd/kfd/topology"] {
            texts.extend(self.kfd_files().into_iter().map(|(path, text)| (format!("{folder}/{path}"), text)));
        }
        let mut entries = vec![
            ("/dev/kfd".to_owned(), Entry::Device(235, 0)),
            ("/sys/bus/pci/devices".into(), Entry::Folder),
            ("/sys/module/amdgpu/holders".into(), Entry::Folder),
        ];
        for index in 0..self.gpus {
            let minor = render_minor(index);
            entries.push((format!("/dev/dri/renderD{minor}"), Entry::Device(DRM_MAJOR, minor.into())));
            let in_debugfs = |name| format!("/sys/kernel/debug/dri/{index}/{name}");
            texts.push((in_debugfs("name"), format!("amdgpu dev={}\n", pci_address(index))));
            entries.extend(
                (0..)
                    .zip(NODES)
                    .map(|(minor, (name, _))| (in_debugfs(name), Entry::Device(DEBUGFS_MAJOR, minor))),
            );
            let nodes = [format!("card{index}"), format!("renderD{minor}")];
            let folders = nodes.each_ref().map(|node| format!("/sys/class/drm/{node}"));
            for folder in folders.into_iter().chain([node_folder(index)]) {
                let place = |(path, text)| (format!("{folder}/device/{path}"), text);
                texts.extend(self.device_files(index).into_iter().map(place));
                entries.extend(
                    nodes.each_ref().map(|node| (format!("{folder}/device/drm/{node}"), Entry::Folder)),
                );
                entries.push((format!("{folder}/device/subsystem"), Entry::Link("../../../../bus/pci")));
            }
        }
        entries.extend(texts.into_iter().map(|(path, text)| (path, Entry::Text(text))));
        entries.into_iter().map(|(path, entry)| (path.into(), entry)).collect()
    }

    fn device_files(&self, index: u32) -> Vec<(String, String)> {
        let ids = [
            ("vendor", VENDOR_ID),
            ("device", DEVICE_ID),
            ("revision", 0),
            ("subsystem_vendor", VENDOR_ID),
            ("subsystem_device", DEVICE_ID),
        ];
        let mut files = Vec::from(ids.map(|(name, id)| (name.into(), format!("{id:#06x}\n"))));
        files.push(("uevent".into(), format!("DRIVER=amdgpu\nPCI_SLOT_NAME={}\n", pci_address(index))));
        if let Some(asic) = debugfs::Asic::of(self.chip) {
            files.extend(asic.discovery_files(false).into_iter().chain(asic.hive_file()));
        }
        for (hardware_id, version) in [(11, self.asic.gc), (42, self.asic.sdma), (108, self.asic.nbio)] {
            for (part, number) in ["major", "minor", "revision"].into_iter().zip(version) {
                files.push((format!("ip_discovery/die/0/{hardware_id}/0/{part}"), format!("{number}\n")));
            }
        }
        files
    }

    /// Node 0 is the CPU, and each GPU has a PCIe link with it.
    fn kfd_files(&self) -> Vec<(String, String)> {
        let system = properties(&[("platform_oem", 0), ("platform_id", 0), ("platform_rev", 0)]);
        let mut files = vec![("generation_id".into(), "1\n".into()), ("system_properties".into(), system)];
        let mut add = |node: u32, path: &str, text| files.push((format!("nodes/{node}/{path}"), text));
        add(0, "gpu_id", "0\n".into());
        add(0, "properties", self.cpu_properties());
        add(0, "mem_banks/0/properties", bank(0, system_memory_bytes()));
        for (index, gpu_id) in (0..).zip(self.gpu_ids()) {
            let node = index + 1;
            add(node, "gpu_id", format!("{gpu_id}\n"));
            add(node, "properties", self.gpu_properties(index));
            // HSA_HEAPTYPE_FRAME_BUFFER_PUBLIC: the host can map all of it.
            add(node, "mem_banks/0/properties", bank(1, VRAM_BYTES));
            add(node, "caches/0/properties", cache(1, 16));
            add(node, "caches/1/properties", cache(2, 4096));
            add(node, "io_links/0/properties", link(node, 0));
            add(0, &format!("io_links/{index}/properties"), link(0, node));
        }
        files
    }

    fn cpu_properties(&self) -> String {
        properties(&[
            ("cpu_cores_count", std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64)),
            ("simd_count", 0),
            ("mem_banks_count", 1),
            ("caches_count", 0),
            ("io_links_count", self.gpus.into()),
            ("cpu_core_id_base", 0),
            ("gfx_target_version", 0),
            ("vendor_id", 0),
            ("device_id", 0),
            ("drm_render_minor", 0),
        ])
    }

    fn gpu_properties(&self, index: u32) -> String {
        let numbers = [
            ("cpu_cores_count", 0),
            ("simd_count", COMPUTE_UNITS * self.simds_per_unit()),
            ("mem_banks_count", 1),
            ("caches_count", 2),
            ("io_links_count", 1),
            ("cpu_core_id_base", 0),
            ("simd_id_base", 0x8000_1000 + index * 0x1000),
            ("max_waves_per_simd", self.waves_per_simd()),
            ("lds_size_in_kb", self.lds_bytes >> 10),
            ("gds_size_in_kb", 0),
            ("num_gws", 0),
            ("wave_front_size", if self.chip.wave32 { 32 } else { 64 }),
            ("array_count", ENGINES),
            ("simd_arrays_per_engine", 1),
            ("cu_per_simd_array", COMPUTE_UNITS / ENGINES),
            ("simd_per_cu", self.simds_per_unit()),
            ("max_slots_scratch_cu", 32),
            ("gfx_target_version", self.target_version()),
            ("vendor_id", VENDOR_ID),
            ("device_id", DEVICE_ID),
            ("location_id", (index + 1) << 8),
            ("domain", 0),
            ("drm_render_minor", render_minor(index)),
            ("hive_id", 0),
            ("num_sdma_engines", 2),
            ("num_sdma_xgmi_engines", 0),
            ("num_sdma_queues_per_engine", 8),
            ("num_cp_queues", 24),
            ("max_engine_clk_fcompute", ENGINE_CLOCK_MHZ),
            ("fw_version", FIRMWARE_VERSION),
            ("capability", self.capability()),
            ("debug_prop", self.asic.debug_prop),
            ("sdma_fw_version", 100),
            ("unique_id", index + 1),
            ("num_xcc", self.xccs),
        ];
        properties(&numbers.map(|(name, value)| (name, value.into())))
    }
}

pub fn system_memory_bytes() -> u64 {
    nix::sys::sysinfo::sysinfo().map_or(0, |system| system.ram_total())
}

fn pci_address(index: u32) -> String {
    format!("0000:{:02x}:00.0", index + 1)
}

/// Where libdrm looks for what is behind a render node.
fn node_folder(index: u32) -> String {
    format!("/sys/dev/char/{DRM_MAJOR}:{}", render_minor(index))
}

fn render_minor(index: u32) -> u32 {
    128 + index
}

fn properties(pairs: &[(&str, u64)]) -> String {
    pairs.iter().map(|(name, value)| format!("{name} {value}\n")).collect()
}

fn bank(heap_type: u64, bytes: u64) -> String {
    properties(&[
        ("heap_type", heap_type),
        ("size_in_bytes", bytes),
        ("flags", 0),
        ("width", 64),
        ("mem_clk_max", 1000),
    ])
}

/// A data cache of the GPU. The simulator has none, but ROCr asserts that it has.
fn cache(level: u64, kilobytes: u64) -> String {
    properties(&[("level", level), ("size", kilobytes), ("cache_line_size", 64), ("type", 9)])
}

/// A PCIe link with atomics. Without them HIP refuses kernels that print.
fn link(from: u32, to: u32) -> String {
    properties(&[
        ("type", 2),
        ("node_from", from.into()),
        ("node_to", to.into()),
        ("weight", 20),
        ("flags", 1),
    ])
}
