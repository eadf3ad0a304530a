//! Next steps: commands that fit one incident, with its own GPU, ring, pid and paths.

use crate::model::{EventKind, Incident, Witness};

const DEBUG_AGENT: &str = "HSA_TOOLS_LIB=librocm-debug-agent.so.2 HSA_ENABLE_DEBUG=1";

fn has_witness(incident: &Incident, witness: Witness) -> bool {
    incident.events.iter().any(|event| event.witness == witness)
}

/// Whether its work went through KFD's queues, and not through a ring of the kernel.
fn is_rocm(incident: &Incident) -> bool {
    // ROCm gives buffers the addresses that they have on the host, and Mesa takes the upper half of GPUVM.
    let mut faults = incident.events.iter().filter_map(|event| event.fault.as_ref());
    has_witness(incident, Witness::Rocm)
        || incident.find(EventKind::QueueHang).is_some()
        || incident.ring().is_none() && faults.any(|fault| (1 << 46..1 << 47).contains(&fault.address))
}

/// Files that the logs point to and that are not among the input, and the kernel's log if that is missing.
pub fn missing_files(incident: &Incident, has_waves: bool) -> Vec<String> {
    let saved = incident.events.iter().filter(|event| event.kind == EventKind::Saved);
    let mut steps = Vec::from_iter(saved.filter_map(|event| match (event.witness, event.path.as_deref()?) {
        (Witness::Kernel, _) if has_witness(incident, Witness::Devcoredump) => None,
        (Witness::Kernel, path) => {
            Some(format!("Save the devcoredump before the kernel drops it, and add it: `sudo cat {path} > devcoredump.txt`."))
        }
        (_, path) => (!has_waves).then(|| format!("Read what was saved: `wavestub triage {path}`.")),
    }));
    let has_own_driver = has_witness(incident, Witness::Tinygrad) && incident.pci_address().is_some();
    if !has_witness(incident, Witness::Kernel) && !has_waves && !has_own_driver {
        steps.push(
            "Add the kernel's log: `sudo dmesg > dmesg.txt`, or after a reboot `journalctl -k -b -1`.".into(),
        );
    }
    steps
}

/// The `N` of `/dev/dri/cardN`, or a command that finds it.
fn card(incident: &Incident) -> String {
    let paths = incident.events.iter().filter_map(|event| event.path.as_deref());
    let logged = paths.filter_map(|path| path.strip_prefix("/sys/class/drm/card")?.split('/').next()).next();
    let found =
        incident.pci_address().map(|pci| format!("$(ls /sys/bus/pci/devices/{pci}/drm | sed -n s/^card//p)"));
    logged.map(String::from).or(found).unwrap_or("0".into())
}

fn umr(incident: &Incident) -> String {
    incident.pci_address().map_or("sudo umr".into(), |pci| format!("sudo umr --by-pci {pci}"))
}

/// Only the graphics and compute rings run shaders.
pub fn runs_shaders(ring: &str) -> bool {
    ring.starts_with("gfx") || ring.starts_with("comp")
}

/// How to get waves the next time.
pub fn capture(incident: &Incident) -> Vec<String> {
    let by_card = format!("`sudo wavestub capture --gpu {} -o hang.snapshot`", card(incident));
    if has_witness(incident, Witness::Tinygrad) {
        return vec![format!(
            "Run it again with `DEBUG=2`, which names each kernel. During a hang under amdgpu, run {by_card}."
        )];
    }
    if is_rocm(incident) {
        let by_pid = incident
            .process()
            .map(|it| format!("While {it} lives, run `wavestub capture --pid {} -o hang.snapshot`.", it.pid));
        let rerun =
            format!("Run it again with `{DEBUG_AGENT}`, which prints the waves at a fault, or on Ctrl+\\.");
        return vec![rerun, by_pid.unwrap_or(format!("During a hang, run {by_card}."))];
    }
    let ring = incident.ring().filter(|ring| runs_shaders(ring));
    let by_umr =
        ring.map(|ring| format!(" or `{} -O bits,halt_waves -go 0 -wa {ring} -go 1`", umr(incident)));
    vec![
        format!("During the next hang, run {by_card}{}.", by_umr.unwrap_or_default()),
        "For a Vulkan program, run it again with `RADV_DEBUG=hang`, and triage the folder that RADV writes."
            .into(),
    ]
}

/// How to see the packets.
pub fn commands(incident: &Incident) -> Vec<String> {
    if is_rocm(incident) {
        return vec!["Run it again with `AMD_LOG_LEVEL=4`, which prints each packet.".into()];
    }
    let by_umr = incident
        .ring()
        .map(|ring| format!("During the next hang, decode the ring: `{} -RS {ring}`.", umr(incident)));
    let by_radv = "For a Vulkan program, run it again with `RADV_DEBUG=hang`: its trace.log marks the last packet that ran.";
    let is_mmhub = incident.cause().and_then(|cause| cause.fault.as_ref()).is_some_and(|fault| fault.mmhub);
    if is_mmhub && incident.ring().is_some_and(runs_shaders) {
        return capture(incident);
    }
    let has_no_shader = is_mmhub || incident.ring().is_some_and(|ring| !runs_shaders(ring));
    let other = "No shader is involved. Report it to Mesa with this log.";
    by_umr.into_iter().chain([if has_no_shader { other } else { by_radv }.into()]).collect()
}

pub fn driver(incident: &Incident) -> Vec<String> {
    let firmware =
        format!("/sys/kernel/debug/dri/{}/amdgpu_firmware_info", incident.pci_address().unwrap_or("*"));
    vec![format!(
        "Try a newer kernel and firmware. Report it to amdgpu with `uname -r` and `sudo sh -c 'cat {firmware}'`."
    )]
}

pub fn hardware(device: Option<&str>) -> Vec<String> {
    let counts = format!("/sys/bus/pci/devices/{}/ras/*_err_count", device.unwrap_or("*"));
    vec![format!(
        "Check the GPU's power, cooling and seating. Where it has ECC, `grep . {counts}` shows its errors."
    )]
}
