//! What the kernel, a devcoredump, RADV and the ROCm runtime log about page faults and hangs.

use super::Reader;
use super::cursor::{self, Cursor, tidy};
use crate::backend::dump::incident::Incident;
use crate::backend::dump::infer::Clue;
use crate::model::{PageFault, canonical};

const PAGE_SHIFT: u32 = 12;
/// What a pager puts at the end of a line that is too long.
const CHOPPED: u8 = b'>';
const TORN: &str =
    "a fault's address or status is cut off or wrapped, and is left out: save the log with its lines whole";

#[derive(Default)]
pub struct Faults {
    /// From the line before the address, in the kernel's log.
    vmid: Option<u8>,
    /// The fault is the multimedia hub's, which no shader uses.
    in_mmhub: bool,
    /// The fault that the next lines are about.
    open: Option<(Witness, PageFault)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Witness {
    Process,
    Kernel,
    /// It has the lines of a fault even when there was none.
    Devcoredump,
}

impl Reader for Faults {
    fn record(&mut self, first: &[u8], rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
        if let Some((witness, address)) = rest.attempt(|rest| address(first, rest, incident)) {
            self.close(incident);
            let vmid = self.vmid.take();
            if std::mem::take(&mut self.in_mmhub) && witness != Witness::Process {
                incident.fact("the multimedia hub had a page fault, which no shader causes");
            } else if let Some(address) = address.map(canonical) {
                self.open = Some((witness, PageFault { address, vmid, ..PageFault::default() }));
            } else {
                incident.warn(TORN);
            }
            return Some(());
        }
        rest.attempt(|rest| self.detail(first, rest, incident))
            .or_else(|| circumstance(first, rest, incident))
    }

    fn end(mut self: Box<Self>, incident: &mut Incident) {
        self.close(incident);
    }
}

impl Faults {
    fn close(&mut self, incident: &mut Incident) {
        match self.open.take() {
            Some((Witness::Process, fault)) => incident.evidence.faults.push(fault),
            Some((Witness::Devcoredump, PageFault { address: 0, status: None, .. })) | None => {}
            Some((_, fault)) => incident.kernel_faults.push(fault),
        }
    }

    fn detail(&mut self, first: &[u8], rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
        match first {
            b"gfxhub" | b"gfxhub0" | b"mmhub" | b"mmhub0" | b"mmhub1" => {
                rest.expect("]")?;
                self.in_mmhub = first[0] == b'm';
            }
            // `page fault (src_id:0 ring:24 vmid:4 pasid:32802)`
            b"src_id" => {
                rest.until(&["vmid:", "vm_id:"], 32)
                    .and_then(|_| rest.until(&[":"], 8))
                    .and(rest.expect(":"))?;
                self.vmid = rest.decimal();
            }
            // Before gfx9: `VM fault (0x02, vmid 3, pasid 32769) at page 1048576, read from 'TC4'`
            b"VM" => {
                rest.expect("fault (").and_then(|()| rest.hex()).and(rest.expect(", vmid"))?;
                let vmid = rest.decimal();
                rest.until(&[")"], 32).and(rest.expect(") at page"))?;
                let Some(page) = rest.decimal::<u32>().filter(|_| rest.accept(",")) else {
                    incident.warn(TORN);
                    return Some(());
                };
                let address = u64::from(page) << PAGE_SHIFT;
                let writes = rest.accept("write").then_some(true).or(rest.accept("read").then_some(false));
                let client = rest
                    .attempt(|rest| rest.until(&["'"], 24).and(rest.expect("'")).map(|()| tidy(rest.word())));
                incident.kernel_faults.push(PageFault { address, vmid, status: None, client, writes });
            }
            b"VM_L2_PROTECTION_FAULT_STATUS" => self.register(rest, incident)?,
            b"GCVM_L2_PROTECTION_FAULT_STATUS" => {
                incident.hints.clue(Clue::GcHub);
                self.register(rest, incident)?;
            }
            b"Protection" => {
                rest.expect("fault status register :").and_then(|()| self.status(rest, incident))?
            }
            b"UTCL2" => {
                rest.expect("client ID:")?;
                self.client(rest.until(&["(0x"], 32)?)?;
            }
            b"CLIENT_ID" => {
                rest.expect(": (")?;
                self.client(rest.until(&[") 0x"], 32)?)?;
            }
            _ => return None,
        }
        Some(())
    }

    /// The kernel prints eight digits right after the colon. RADV prints a space, and as few as it needs.
    fn register(&mut self, rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
        rest.expect(":")?;
        if rest.touches(b'0') && rest.clone().hex_digits().len() < 8 {
            incident.warn(TORN);
            return Some(());
        }
        self.status(rest, incident)
    }

    /// The register is zero for each fault after the first of a burst, and the client is then wrong too.
    fn status(&mut self, rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
        // Where line breaks are lost, the next line's letters follow. Only a padded number is sure to end before.
        let digits = rest.clone().word().strip_prefix(b"0x")?;
        let padded = digits.get(..8).filter(|padded| padded[0] == b'0' || digits.len() == 8);
        let status = padded.map_or_else(|| cursor::hex(digits).and(rest.hex()), cursor::hex)?;
        let status = u32::try_from(status).ok()?;
        if padded.is_none() && rest.touches(CHOPPED) {
            incident.warn(TORN);
            return Some(());
        }
        let (_, fault) = self.open.as_mut()?;
        fault.status = fault.status.or(Some(status).filter(|&status| status != 0));
        Some(())
    }

    fn client(&mut self, name: &[u8]) -> Option<()> {
        let (_, fault) = self.open.as_mut().filter(|(_, fault)| fault.status.is_some())?;
        fault.client.get_or_insert_with(|| tidy(name));
        Some(())
    }
}

/// The start of a fault. Its address is `None` if it may have lost digits.
fn address(first: &[u8], rest: &mut Cursor, incident: &mut Incident) -> Option<(Witness, Option<u64>)> {
    let (witness, phrase, sequels): (_, _, &[_]) = match first {
        b"in" => (Witness::Kernel, "page starting at address", &["from"]),
        b"at" => (Witness::Kernel, "page", &["from"]),
        b"Faulty" => (Witness::Devcoredump, "page starting at address", &["Protection"]),
        b"GPUVM" => (Witness::Process, "fault detected at address", &["."]),
        b"Failing" => (Witness::Process, "VM page", &[""]),
        b"Faulting" => (Witness::Process, "page", &[""]),
        b"faulting" => return Some((Witness::Process, hip_fault(rest, incident)?)),
        b"Memory" => return Some((Witness::Process, runtime_fault(rest, incident)?)),
        b"Address" => return Some((Witness::Process, Some(agent_fault(rest, incident)?))),
        _ => return None,
    };
    rest.expect(phrase)?;
    rest.accept(":");
    rest.clone().expect("0x")?;
    Some((witness, whole_address(rest, sequels)))
}

/// Pagers chop lines and terminals wrap them, so a short address counts only before one of the `sequels` that its
/// printer writes. An empty one stands for anything.
fn whole_address(rest: &mut Cursor, sequels: &[&str]) -> Option<u64> {
    let is_full = cursor::is_full_address(rest.clone().hex_digits());
    let address = rest.hex()?;
    let goes_on = !rest.touches(CHOPPED) && sequels.iter().any(|sequel| rest.clone().accept(sequel));
    (is_full || goes_on).then_some(address)
}

/// `Memory access fault by GPU node-1 (Agent handle: 0x…) on address 0x…. Reason: Page not present.`
fn runtime_fault(rest: &mut Cursor, incident: &mut Incident) -> Option<Option<u64>> {
    rest.expect("access fault by GPU")?;
    if rest.accept("agent: AMD") {
        incident.hints.name_by_text(&tidy(rest.word()));
        return None;
    }
    rest.until(&[")"], 64).and(rest.expect(") on address"))?;
    let address = if rest.accept("(nil)") { Some(0) } else { whole_address(rest, &[".", "("]) };
    if rest.accept("(may not be exact address)") {
        incident.warn("the runtime says that the fault address may not be exact");
    }
    if let Some(reason) = rest.attempt(|rest| rest.expect(". Reason:").and_then(|()| rest.until(&["."], 160)))
    {
        incident.fact(format!("the runtime's reason for the fault: {}", tidy(reason)));
    }
    Some(address)
}

/// `Memory Fault Error [host: …, GPU index: 0, faulting addr: 0x…, kernel: NAME]`
fn hip_fault(rest: &mut Cursor, incident: &mut Incident) -> Option<Option<u64>> {
    rest.expect("addr: 0x")?;
    let address = whole_address(rest, &[",", "]"]);
    let kernel = rest.attempt(|rest| rest.expect(", kernel:").and_then(|()| rest.until(&["]"], 4096)));
    kernel.inspect(|kernel| incident.fact(format!("the runtime blames the kernel {}", tidy(kernel))));
    Some(address)
}

/// `Address: 0x18DB4xxx (page not present;)`, from version 1 of the Debug Agent.
fn agent_fault(rest: &mut Cursor, incident: &mut Incident) -> Option<u64> {
    rest.expect(":")?;
    let page = cursor::hex(rest.hex_digits())?;
    rest.expect("xxx")?;
    if let Some(reason) = rest.attempt(|rest| rest.expect("(").and_then(|()| rest.until(&[";)"], 240))) {
        incident.fact(format!("the runtime's reason for the fault: {}", tidy(reason).replace(';', ", ")));
    }
    Some(page << PAGE_SHIFT)
}

/// `sq_intr: error, detail 0x…, type 2, sh 1, …`, from KFD's `kfd_int_process_v*.c`. Older ones say `err_type`.
fn sq_error(rest: &mut Cursor) -> Option<String> {
    rest.expect(": error").and_then(|()| rest.until(&["type"], 160)).and(rest.expect("type"))?;
    let error = match rest.decimal::<u8>()? {
        0 | 3 => "an ECC error",
        1 => "an illegal instruction",
        2 => "a memory violation",
        _ => return None,
    };
    Some(format!("the kernel's log says that a wave met {error}"))
}

/// The process, the ring that hung, the runtime's error, and the GPU.
fn circumstance(first: &[u8], rest: &mut Cursor, incident: &mut Incident) -> Option<()> {
    let fact = match first {
        b"Process" | b"process" | b"process_name" => {
            rest.accept("information: process");
            rest.accept(":");
            let name = tidy(rest.until(&[" pid ", " PID: ", "\n"], 40)?);
            let pid: u32 = (rest.accept("pid") || rest.accept("PID:")).then(|| rest.decimal())??;
            // Such words are in any log. Only amdgpu goes on with the thread.
            (pid != 0 && (first == b"process_name" || rest.accept("thread"))).then_some(())?;
            format!("process {name} (pid {pid})")
        }
        b"ring" if rest.touches(b' ') => {
            let name = rest.token();
            rest.expect("timeout")?;
            format!("ring {} timed out", tidy(name))
        }
        b"Ring" => rest.expect("Name:").map(|()| format!("ring {} timed out", tidy(rest.token())))?,
        b"VRAM" => rest.expect("is lost").map(|()| "the GPU was reset, and lost its VRAM".into())?,
        b"GPU" => rest.expect("reset begin").map(|()| "the driver began to reset the GPU".into())?,
        b"MES" => {
            rest.until(&["failed to respond"], 24)?;
            "the GPU's scheduler, MES, stopped responding".into()
        }
        b"sq_intr" => sq_error(rest)?,
        // `HW Exception by GPU node-1 (Agent handle: 0x…) reason :GPU Hang`
        b"HW" => {
            rest.expect("Exception by GPU")
                .and_then(|()| rest.until(&[")"], 64))
                .and(rest.expect(") reason :"))?;
            let reason = ["GPU Hang", "ECC"].into_iter().find(|reason| rest.accept(reason))?;
            format!("the runtime reports a hardware exception: {reason}")
        }
        b"AMDGPU" => return rest.expect("Device Coredump"),
        // `HWIP: GC[1][0]: v10.3.0.0.0`
        b"HWIP" => {
            rest.expect(": GC[").and_then(|()| rest.until(&["v"], 16)).and(rest.expect("v"))?;
            let major: u8 = rest.decimal()?;
            let minor: u8 = rest.expect(".").and_then(|()| rest.decimal())?;
            let names = [format!("gfx{major}.{minor}"), format!("gfx{major}")];
            return names.iter().find_map(|name| incident.hints.name_by_text(name));
        }
        _ if first.starts_with(b"HSA_STATUS_ERROR") => format!("the runtime reports {}", tidy(first)),
        _ => return None,
    };
    incident.fact(fact);
    Some(())
}
