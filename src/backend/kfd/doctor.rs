//! What the KFD route needs of a machine, and how to get it.

use crate::amdgpu::cwsr::Layout;
use crate::os::kfd::{self, DeviceEntry, Version};
use crate::os::{Check, Errno, File, Sys};

const TOPOLOGY: &str = "/sys/class/kfd/kfd/topology/nodes";
const PARAMETERS: &str = "/sys/module/amdgpu/parameters";
const PTRACE_SCOPE: &str = "/proc/sys/kernel/yama/ptrace_scope";
/// The minor version that brought DBG_TRAP, in Linux 6.5.
const DEBUG_ABI: u32 = 13;

pub fn doctor(sys: &Sys) -> Vec<Check> {
    let check = |what: &str, outcome| Check { what: what.into(), outcome };
    let mut checks =
        vec![check(kfd::PATH, open_kfd(sys).map(|_| "open to us, with the debugger interface".into()))];
    for node in sys.read_dir(TOPOLOGY).unwrap_or_default() {
        let Ok(properties) = sys.read_text(&format!("{TOPOLOGY}/{node}/properties")) else { continue };
        let property = |name: &str| {
            let value = properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            value.and_then(|value| value.parse().ok()).unwrap_or(0)
        };
        let device = DeviceEntry {
            gfx_target_version: property("gfx_target_version"),
            capability: property("capability"),
            fw_version: property("fw_version"),
            ..DeviceEntry::default()
        };
        // The other nodes are CPUs.
        if property("simd_count") != 0 {
            checks.push(check(&format!("firmware of node {node}"), debuggable(&device)));
        }
    }
    checks.push(check("scheduling", scheduling(sys)));
    checks.push(check("ptrace", ptrace_scope(sys)));
    checks
}

pub(super) fn open_kfd(sys: &Sys) -> Result<File, String> {
    let path = kfd::PATH;
    let kfd = sys.open(path, true).map_err(|errno| match errno {
        Errno::ENOENT => format!("there is no {path}: load amdgpu, or give the container `--device={path}`"),
        Errno::EACCES | Errno::EPERM => {
            format!("{path} is closed to you: join the group `render`, and log in again")
        }
        _ => format!("cannot open {path}: {}; see dmesg", errno.desc()),
    })?;
    match Version::of(&kfd).map_err(|errno| format!("cannot ask KFD its version: {}", errno.desc()))? {
        Version { major_version: 1, minor_version: DEBUG_ABI.. } => Ok(kfd),
        Version { major_version: 2.., .. } => {
            Err("this kernel's KFD is of a new major version: update wavestub".into())
        }
        Version { major_version: major, minor_version: minor } => {
            Err(format!("KFD {major}.{minor} has no debugger interface: use Linux 6.5 or later"))
        }
    }
}

pub(super) fn debuggable(device: &DeviceEntry) -> Result<String, String> {
    let known = device.chip().and_then(Layout::of).ok().filter(|_| device.capability & kfd::CAP_DEBUG != 0);
    let Some(Layout { chip, .. }) = known else {
        let name = device.chip().map_or("this GPU", |chip| &chip.name);
        return Err(format!(
            "{name} cannot be debugged through KFD, which takes gfx9 to gfx12: try `attach --gpu`"
        ));
    };
    let firmware = format!("{} with firmware {}", chip.name, device.fw_version);
    if device.capability & kfd::CAP_FIRMWARE == 0 {
        return Err(format!(
            "the kernel will not debug {firmware}: update linux-firmware, or use `attach --gpu`"
        ));
    }
    Ok(firmware)
}

fn scheduling(sys: &Sys) -> Result<String, String> {
    let is = |name: &str, value: &str| {
        sys.read_text(&format!("{PARAMETERS}/{name}")).is_ok_and(|text| text == value)
    };
    if is("sched_policy", "2") {
        Err("hardware scheduling is off: boot without amdgpu.sched_policy=2".into())
    } else if is("cwsr_enable", "0") {
        Err("waves cannot be saved: boot without amdgpu.cwsr_enable=0".into())
    } else {
        Ok("neither hardware scheduling nor context saves are turned off".into())
    }
}

fn ptrace_scope(sys: &Sys) -> Result<String, String> {
    const CAP_SYS_PTRACE: u32 = 19;
    let status = sys.read_text("/proc/self/status").unwrap_or_default();
    let capabilities =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let privileged = capabilities.is_some_and(|capabilities| capabilities >> CAP_SYS_PTRACE & 1 == 1);
    match sys.read_text(PTRACE_SCOPE).as_deref() {
        Ok("3") => {
            Err("Yama forbids it until the next boot: take kernel.yama.ptrace_scope=3 out of sysctl.d".into())
        }
        _ if privileged => Ok("any process may be traced".into()),
        Ok("2") => Err("Yama keeps it for root: use sudo, or `sysctl kernel.yama.ptrace_scope=0`".into()),
        Ok("1") => {
            Ok("`attach -- PROGRAM` works; for `--pid`, use sudo or `sysctl kernel.yama.ptrace_scope=0`"
                .into())
        }
        _ => Ok("your own processes may be traced".into()),
    }
}
