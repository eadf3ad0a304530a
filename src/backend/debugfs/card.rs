//! Finding a GPU in sysfs, and learning which chip it is.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::tables::{self, Layout};
use crate::amdgpu::chip::Chip;
use crate::model::{Error, Result, parse_number};
use crate::os::{Errno, File, Sys, SysResult};

const DRM: &str = "/sys/class/drm";
const DEBUGFS: &str = "/sys/kernel/debug";
const PARAMETERS: &str = "/sys/module/amdgpu/parameters";
const AMD: &str = "0x1002";
/// The driver's default for every ring since Linux 7.0 at the latest. Older ones wait longer, but sysfs does not tell.
const JOB_TIMEOUT: Duration = Duration::from_secs(2);
/// What Linux 6.12 gives compute rings when `lockup_timeout` has one value. Later ones give them that value.
const OLD_COMPUTE_TIMEOUT: Duration = Duration::from_secs(60);

/// `/dev/dri/card<number>`.
#[derive(Clone)]
pub struct Card {
    pub sys: Sys,
    pub number: u32,
    /// The folder in which halts are recorded.
    pub journals: Option<PathBuf>,
}

/// How long the driver lets a job stall before it resets the GPU. `None` if for ever.
#[derive(Clone, Copy)]
pub struct JobTimeouts {
    graphics: Option<Duration>,
    compute: Option<Duration>,
}

impl JobTimeouts {
    pub fn shortest(self) -> Option<Duration> {
        self.graphics.into_iter().chain(self.compute).min()
    }
}

/// Where one XCC's register segments start, in dwords.
type Segments = Vec<u32>;

/// A chip and its shape.
pub struct Identity {
    pub chip: &'static Chip,
    pub layout: &'static Layout,

    /// For each XCC.
    pub segments: Vec<Segments>,
    /// In each XCC, each engine and each array.
    pub engines: u8,
    pub arrays: u8,
    pub compute_units: u8,
}

impl Identity {
    pub fn xccs(&self) -> std::ops::Range<u8> {
        0..self.segments.len() as u8
    }
}

impl Card {
    /// The AMD GPUs of this machine.
    pub fn all(sys: &Sys, journals: Option<&Path>) -> Result<Vec<Self>> {
        let names = optional(sys.read_dir(DRM))?.unwrap_or_default();
        let mut cards = Vec::new();
        for number in names.iter().filter_map(|name| name.strip_prefix("card")?.parse().ok()) {
            let card = Self { sys: sys.clone(), number, journals: journals.map(Into::into) };
            if optional(sys.read_text(&card.device("vendor")))?.is_some_and(|vendor| vendor == AMD) {
                cards.push(card);
            }
        }
        cards.sort_by_key(|card| card.number);
        Ok(cards)
    }

    pub fn now(&self) -> Result<Duration> {
        self.sys.clock().map_err(failed("read the clock"))
    }

    fn device(&self, path: &str) -> String {
        format!("{DRM}/card{}/device/{path}", self.number)
    }

    pub fn open(&self, node: &str, write: bool) -> Result<File> {
        let path = format!("{DEBUGFS}/dri/{}/{node}", self.number);
        let failed = |errno| Error::System(format!("cannot open {path}: {}", self.diagnose(errno)));
        self.sys.open(&path, write).map_err(failed)
    }

    fn diagnose(&self, errno: Errno) -> String {
        match (errno, lockdown(&self.sys)) {
            (Errno::ENOENT | Errno::EPERM, Err(cause)) => cause,
            (Errno::EACCES | Errno::EPERM, _) => "permission denied; run wavestub as root".into(),
            (Errno::ENOENT, _) if self.sys.read_dir(&format!("{DEBUGFS}/dri")).is_err() => {
                format!("debugfs is not mounted; run `mount -t debugfs none {DEBUGFS}`")
            }
            (Errno::ENOENT, _) => {
                "there is no such node; this needs the amdgpu driver of Linux 6.5 or later".into()
            }
            _ => errno.desc().into(),
        }
    }

    pub fn open_render_node(&self) -> Result<File> {
        let failed = |errno: Errno| {
            let (number, cause) = (self.number, errno.desc());
            Error::System(format!(
                "cannot open the render node of GPU {number}: {cause}; make /dev/dri available"
            ))
        };
        let names = self.sys.read_dir(&self.device("drm")).map_err(failed)?;
        let name = names.iter().find(|name| name.starts_with("renderD")).ok_or(failed(Errno::ENOENT))?;
        self.sys.open(&format!("/dev/dri/{name}"), true).map_err(failed)
    }

    pub fn identify(&self) -> Result<Identity> {
        let failed = |cause: &str| Error::System(format!("cannot identify GPU {}: {cause}", self.number));
        // The places are those of `amdgpu_debugfs_gca_config_read`.
        let bytes = self
            .open("amdgpu_gca_config", false)?
            .read_at(0, 29 * 4)
            .map_err(|errno| failed(errno.desc()))?;
        let config: [u32; 29] =
            bytemuck::try_pod_read_unaligned(&bytes).map_err(|_| failed("its configuration is cut short"))?;
        let (engines, compute_units, arrays, family, revision) =
            (config[1], config[3], config[4], config[27], config[28]);
        if !(1..=16).contains(&engines) || !(1..=4).contains(&arrays) || !(1..=32).contains(&compute_units) {
            return Err(failed("its configuration makes no sense"));
        }

        let discovered = self.discover().map_err(|errno| failed(errno.desc()))?;
        let gc = discovered.as_ref().map(|(gc, _)| gc.as_str()).or(tables::gc_of_revision(family, revision));
        let unknown = || {
            let what = gc.map_or(format!("family {family}"), |gc| format!("GC {gc}"));
            Error::System(format!("GPU {} ({what}) is not supported: this needs gfx9 to gfx12", self.number))
        };
        let chip = Chip::named(gc.and_then(tables::chip_of_gc).ok_or_else(unknown)?)?;
        let (layout, registers) = tables::layout(chip).zip(chip.register_set()).ok_or_else(unknown)?;
        Ok(Identity {
            chip,
            layout,

            segments: discovered
                .map_or_else(|| vec![registers.layout.segments.clone()], |(_, segments)| segments),
            engines: engines as u8,
            arrays: arrays as u8,
            compute_units: compute_units as u8,
        })
    }

    /// The GC version, and the segments of each instance that is in use. `None` without IP discovery.
    fn discover(&self) -> Result<Option<(String, Vec<Segments>)>, Errno> {
        let folder = self.device("ip_discovery/die/0/GC");
        let instances = match self.sys.read_dir(&folder) {
            Err(Errno::ENOENT) => return Ok(None),
            instances => instances?,
        };
        let numbers = |instance: &str, name: &str| -> Result<Vec<u32>, Errno> {
            let text = self.sys.read_text(&format!("{folder}/{instance}/{name}"))?;
            text.lines()
                .map(|line| parse_number(line).map(|n| n as u32).map_err(|_| Errno::EBADMSG))
                .collect()
        };
        let mut segments = Vec::new();
        for instance in &instances {
            // Some kernels of 2025 call the only graphics core harvested.
            if numbers(instance, "harvest")? == [0] || instances.len() == 1 {
                segments.push(numbers(instance, "base_addr")?);
            }
        }
        let first = instances.first().filter(|_| !segments.is_empty()).ok_or(Errno::ENODEV)?;
        let part = |name| self.sys.read_text(&format!("{folder}/{first}/{name}"));
        Ok(Some((format!("{}.{}.{}", part("major")?, part("minor")?, part("revision")?), segments)))
    }

    /// Whether XGMI joins it to other GPUs.
    pub fn is_in_hive(&self) -> Result<bool> {
        Ok(optional(self.sys.read_file(&self.device("xgmi_device_id")))?.is_some())
    }

    /// As `amdgpu_device_get_job_timeout_settings` reads them. Where kernels differ, the shorter counts.
    pub fn job_timeouts(&self) -> JobTimeouts {
        let parameter = |name| self.sys.read_text(&format!("{PARAMETERS}/{name}")).unwrap_or_default();
        let (recovery, timeouts) = (parameter("gpu_recovery"), parameter("lockup_timeout"));
        let timeout = |text: &str| match parse_number(text) {
            _ if text.starts_with('-') => None,
            Ok(milliseconds @ 1..) => Some(Duration::from_millis(milliseconds.min(u32::MAX.into()))),
            _ => Some(JOB_TIMEOUT),
        };
        let (graphics, compute) = match timeouts.split(',').map(timeout).collect::<Vec<_>>()[..] {
            _ if recovery == "0" => (None, None),
            [graphics, compute, ..] => (graphics, compute),
            [Some(all)] => (Some(all), Some(all.min(OLD_COMPUTE_TIMEOUT))),
            _ => (None, Some(OLD_COMPUTE_TIMEOUT)),
        };
        JobTimeouts { graphics, compute }
    }

    /// The connectors that show a picture.
    pub fn displays(&self) -> Vec<String> {
        let prefix = format!("card{}-", self.number);
        let enabled = |name: &str| {
            self.sys.read_text(&format!("{DRM}/{name}/enabled")).is_ok_and(|text| text == "enabled")
        };
        let names = self.sys.read_dir(DRM).unwrap_or_default();
        names
            .iter()
            .filter_map(|name| Some(name.strip_prefix(&prefix).filter(|_| enabled(name))?.to_owned()))
            .collect()
    }

    /// What halting these waves may do to the machine, with the way out.
    pub fn hazards(&self, timeouts: JobTimeouts, vmid: Option<u8>) -> Vec<String> {
        let stalls = [("graphics", timeouts.graphics), ("compute", timeouts.compute)];
        let stalls =
            stalls.map(|(kind, timeout)| Some(format!("a {kind} job has stalled for {:?}", timeout?)));
        let timeout = timeouts.shortest().map(|_| {
            format!(
                "the driver may reset GPU {} once {}, so `attach` soon turns to a snapshot; to stay live, boot with \
                 amdgpu.lockup_timeout=-1,-1,-1,-1",
                self.number,
                Vec::from_iter(stalls.into_iter().flatten()).join(" or ")
            )
        });
        let displays = self.displays().join(", ");
        let desktop = (!displays.is_empty()).then(|| {
            let freezes = if vmid.is_some() { "may freeze" } else { "freezes" };
            format!(
                "GPU {} drives {displays}, and that desktop {freezes} while waves are halted; work over ssh",
                self.number
            )
        });
        timeout.into_iter().chain(desktop).collect()
    }
}

/// Under lockdown the driver does not make its register nodes, or the kernel refuses to open them.
pub fn lockdown(sys: &Sys) -> Result<String, String> {
    let modes = sys.read_text("/sys/kernel/security/lockdown").unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        None | Some("none") => Ok("off".into()),
        Some(mode) => Err(format!(
            "the kernel is locked down ({mode}); turn Secure Boot off, or boot without lockdown="
        )),
    }
}

/// For what sysfs has only on some machines.
fn optional<T>(read: SysResult<T>) -> Result<Option<T>> {
    match read {
        Err(Errno::ENOENT) => Ok(None),
        read => read.map(Some).map_err(failed("read sysfs")),
    }
}

pub fn failed(action: &str) -> impl Fn(Errno) -> Error {
    move |errno| Error::System(format!("cannot {action}: {}; dmesg may say why", errno.desc()))
}
