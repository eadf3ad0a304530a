//! GPUVM, through its page tables and the driver's `amdgpu_vram` and `amdgpu_iomem`.

use super::card::{Card, failed};
use super::nodes::Nodes;
use crate::amdgpu::gpuvm::{Context, Physical, Translation};
use crate::model::{Error, Result, Vm};
use crate::os::{Errno, File};
use crate::target::{Bank, Mapping};

/// `amdgpu_iomem` fails a whole call for one page that is not the driver's.
const PAGE: u64 = 4096;
/// The unit of MC_VM_FB_OFFSET and MC_VM_XGMI_LFB_SIZE.
const FB_SHIFT: u32 = 24;

impl Nodes {
    /// The driver gives a VMID to another process once its jobs end, so this holds only while its waves do.
    pub fn context(&mut self, vm: Vm) -> Result<Context> {
        let name = |part| format!("VM_CONTEXT{}_{part}", vm.vmid);
        let mut pair = |part| -> Result<u64> {
            let [low, high] = self.read(vm.xcc, Bank::default(), self.register(&name(part))?)?;
            Ok(u64::from(low) | u64::from(high) << 32)
        };
        let root = pair("PAGE_TABLE_BASE_ADDR_LO32")?;
        let (first_page, last_page) =
            (pair("PAGE_TABLE_START_ADDR_LO32")?, pair("PAGE_TABLE_END_ADDR_LO32")?);
        let [depth, block_size] =
            self.fields(vm.xcc, &name("CNTL"), ["PAGE_TABLE_DEPTH", "PAGE_TABLE_BLOCK_SIZE"])?;
        Ok(Context {
            format: self.identity.layout.entries,
            root,
            first_page,
            last_page,
            depth: depth as u8,
            block_size: block_size as u8,
            vram_base: self.vram_base(vm.xcc)?,
        })
    }

    /// As `vram_base_offset` in `gmc_v9_0_vram_gtt_location`: the GPUs of an XGMI hive share one range.
    fn vram_base(&mut self, xcc: u8) -> Result<u64> {
        let [mut base] = self.fields(xcc, "MC_VM_FB_OFFSET", ["FB_OFFSET"])?;
        if self.card.is_in_hive()? {
            let [node] = self.fields(xcc, "MC_VM_XGMI_LFB_CNTL", ["PF_LFB_REGION"])?;
            let [size] = self.fields(xcc, "MC_VM_XGMI_LFB_SIZE", ["PF_LFB_SIZE"])?;
            base += node * size;
        }
        Ok(u64::from(base) << FB_SHIFT)
    }

    fn fields<const N: usize>(&mut self, xcc: u8, name: &str, fields: [&str; N]) -> Result<[u32; N]> {
        let register = self.register(name)?;
        let [value] = self.read(xcc, Bank::default(), register)?;
        Ok(fields.map(|field| register.get(value, field).expect("regdb has the fields of the VM registers")))
    }
}

pub struct Memory {
    vram: File,
    system: File,
}

impl Memory {
    pub fn open(card: &Card) -> Result<Self> {
        Ok(Self { vram: card.open("amdgpu_vram", true)?, system: card.open("amdgpu_iomem", true)? })
    }

    /// Fills the prefix of `buffer` that is within reach, and returns its length.
    pub fn read(&self, context: &Context, address: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        for (physical, length) in self.parts(context, address, buffer.len())? {
            let Some(bytes) = self.read_physical(physical, length)? else { break };
            buffer[done..done + length].copy_from_slice(&bytes);
            done += length;
        }
        Ok(done)
    }

    pub fn mapping(&self, context: &Context, address: u64) -> Result<Mapping> {
        let mut tables_readable = true;
        let page = context.translate(address, |place| {
            self.entry(place).inspect(|entry| tables_readable &= entry.is_some())
        })?;
        Ok(match page {
            Some(_) => Mapping::Mapped,
            None if tables_readable => Mapping::Unmapped,
            None => Mapping::Unknown,
        })
    }

    /// A page-table entry.
    fn entry(&self, place: Physical) -> Result<Option<u64>> {
        Ok(self.read_physical(place, 8)?.map(|bytes| bytemuck::pod_read_unaligned(&bytes)))
    }

    pub fn word(&self, context: &Context, address: u64) -> Result<Option<u32>> {
        let mut word = [0; 4];
        Ok((self.read(context, address, &mut word)? == word.len()).then(|| u32::from_le_bytes(word)))
    }

    /// Writes nothing unless all of it is within reach.
    pub fn write(&self, context: &Context, address: u64, mut bytes: &[u8]) -> Result<()> {
        let reached = self.read(context, address, &mut vec![0; bytes.len()])?;
        if reached < bytes.len() {
            let address = address.wrapping_add(reached as u64);
            return Err(Error::Refused(format!(
                "{address:#x} is unmapped, or in memory that the driver does not own"
            )));
        }
        for (physical, length) in self.parts(context, address, bytes.len())? {
            let (part, rest) = bytes.split_at(length);
            let (file, start, skip, whole) = self.window(physical, length);
            let mut window = if whole == length {
                part.to_vec()
            } else {
                file.read_at(start, whole).map_err(failed("read VRAM"))?
            };
            window.resize(whole, 0);
            window[skip..skip + length].copy_from_slice(part);
            file.write_at(start, &window).map_err(failed("write to the GPU's memory"))?;
            if self.read_physical(physical, length)?.as_deref() != Some(part) {
                return Err(Error::Refused(format!(
                    "the memory at {address:#x} did not keep what was written"
                )));
            }
            bytes = rest;
        }
        Ok(())
    }

    /// The mapped prefix of a range, cut at 4 KiB pages.
    fn parts(&self, context: &Context, address: u64, length: usize) -> Result<Vec<(Physical, usize)>> {
        let (mut parts, mut done) = (Vec::new(), 0);
        while done < length as u64 {
            let Some(Translation { physical, bytes }) =
                context.translate(address.wrapping_add(done), |place| self.entry(place))?
            else {
                break;
            };
            let (start, end) = (done, (done + bytes).min(length as u64));
            while done < end {
                let part = (PAGE - address.wrapping_add(done) % PAGE).min(end - done);
                let place = match physical {
                    Physical::Vram(at) => Physical::Vram(at + done - start),
                    Physical::System(at) => Physical::System(at + done - start),
                };
                parts.push((place, part as usize));
                done += part;
            }
        }
        Ok(parts)
    }

    /// The node, and the offset, leading bytes and length of an access: VRAM takes only whole dwords.
    fn window(&self, physical: Physical, length: usize) -> (&File, u64, usize, usize) {
        match physical {
            Physical::Vram(at) => {
                (&self.vram, at & !3, at as usize % 4, (at as usize % 4 + length).next_multiple_of(4))
            }
            Physical::System(at) => (&self.system, at, 0, length),
        }
    }

    fn read_physical(&self, physical: Physical, length: usize) -> Result<Option<Vec<u8>>> {
        let (file, start, skip, whole) = self.window(physical, length);
        match file.read_at(start, whole) {
            Ok(bytes) => Ok(bytes.get(skip..skip + length).map(<[u8]>::to_vec)),
            // Past the end of VRAM, or a page of the host that the driver did not allocate.
            Err(Errno::ENXIO | Errno::EPERM) => Ok(None),
            Err(errno) => Err(failed("read the GPU's memory")(errno)),
        }
    }
}
