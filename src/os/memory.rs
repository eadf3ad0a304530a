//! Another process's memory. A ROCm process's GPU addresses are valid there too.

use std::ops::Range;

use super::{Call, Errno, File, ProcessCall, Sys, SysResult, failed};
use crate::amdgpu::process::ProcessMemory;
use crate::model::{Error, Result};

/// The most ranges that one `process_vm_readv` takes.
const IOV_MAX: usize = 1024;
/// More than one wave and its LDS take in a save area.
const WAVE_BYTES: u64 = 1 << 19;
/// One dword of scratch for each of 64 lanes.
const ROW: u64 = 256;

pub struct Memory {
    sys: Sys,
    pid: i32,
    /// `/proc/PID/mem` reaches all that is mapped. `process_vm_readv` takes many ranges at once, but not VRAM.
    file: File,
    /// Makes `gather` one system call at any size, for the price of reading through the smaller gaps.
    pub in_one_call: bool,
    /// The last rows of scratch that were read, and their address.
    rows: (u64, Vec<u8>),
}

impl Memory {
    pub fn open(sys: &Sys, pid: i32) -> Result<Self> {
        let file =
            sys.open(&format!("/proc/{pid}/mem"), true).map_err(failed("open the process's memory"))?;
        Ok(Self { sys: sys.clone(), pid, file, in_one_call: false, rows: Default::default() })
    }

    /// Whether the process has ended or become another program.
    pub fn is_gone(&mut self) -> bool {
        matches!(self.read(0..1), Err(Error::Gone(_)))
    }

    /// `read_pieces` for one lane's scratch. That is strewn among the other lanes', which are often read next.
    pub fn read_scratch(&mut self, pieces: &[Range<u64>], buffer: &mut [u8]) -> Result<usize> {
        let (Some(first), Some(last)) = (pieces.first(), pieces.last()) else { return Ok(0) };
        let (start, end) = (first.start / ROW * ROW, last.end.next_multiple_of(ROW));
        if start < self.rows.0 || end > self.rows.0 + self.rows.1.len() as u64 {
            self.rows = (start, self.read(start..end)?);
        }
        let (base, rows) = &self.rows;
        let pieces: Vec<_> = pieces.iter().map(|piece| piece.start - base..piece.end - base).collect();
        rows.as_slice().read_pieces(&pieces, buffer)
    }

    /// To be called before anything changes scratch.
    pub fn forget_scratch(&mut self) {
        self.rows.1.clear();
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        match self.file.write_at(address, bytes) {
            Ok(length) if length == bytes.len() => Ok(()),
            Ok(0) => Err(failed("write memory")(Errno::ESRCH)),
            Ok(_) | Err(Errno::EIO | Errno::EINVAL) => {
                Err(Error::Refused(format!("the memory at {address:#x} cannot be written")))
            }
            Err(errno) => Err(failed("write memory")(errno)),
        }
    }

    pub fn scatter(&self, pieces: &[(u64, &[u8])]) -> Result<()> {
        for batch in pieces.chunks(IOV_MAX) {
            let ranges =
                batch.iter().map(|&(address, bytes)| address..address + bytes.len() as u64).collect();
            let bytes: Vec<u8> = batch.iter().flat_map(|piece| piece.1).copied().collect();
            let length = bytes.len() as i64;
            if unless_unreachable(self.sys.process(ProcessCall::WriteMemory {
                pid: self.pid,
                ranges,
                bytes,
            }))? < length
            {
                batch.iter().try_for_each(|&(address, bytes)| self.write(address, bytes))?;
            }
        }
        Ok(())
    }

    /// Each span's bytes, or `None` if any is out of reach.
    fn read_spans(&self, spans: &[Range<u64>]) -> Result<Option<Vec<Vec<u8>>>> {
        let mut found = Vec::new();
        for batch in spans.chunks(IOV_MAX) {
            let call = Call::Process(ProcessCall::ReadMemory { pid: self.pid, ranges: batch.into() });
            let reply = unless_unreachable(self.sys.call(&call))?;
            let mut rest = reply.bytes.as_slice();
            for span in batch {
                let Some(bytes) = rest.split_off(..(span.end - span.start) as usize) else { return Ok(None) };
                found.push(bytes.to_vec());
            }
        }
        Ok(Some(found))
    }
}

/// Nothing, if a range is a device's mapping or a container forbids the call.
fn unless_unreachable<T: Default>(result: SysResult<T>) -> Result<T> {
    match result {
        Err(Errno::EFAULT | Errno::EPERM | Errno::ENOSYS) => Ok(T::default()),
        result => result.map_err(failed("reach the process's memory")),
    }
}

impl ProcessMemory for Memory {
    fn read(&mut self, range: Range<u64>) -> Result<Vec<u8>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        match self.file.read_at(range.start, (range.end - range.start) as usize) {
            Ok(bytes) if bytes.is_empty() => Err(failed("read memory")(Errno::ESRCH)),
            Err(Errno::EIO | Errno::EINVAL | Errno::EOVERFLOW) => Ok(Vec::new()),
            result => result.map_err(failed("read memory")),
        }
    }

    fn gather(&mut self, ranges: &[Range<u64>]) -> Result<Vec<Vec<u8>>> {
        let mut spans = join(ranges, if self.in_one_call { IOV_MAX } else { usize::MAX }, 0);
        let found = match self.read_spans(&spans)? {
            Some(found) => found,
            None => {
                spans = join(ranges, usize::MAX, WAVE_BYTES);
                spans.iter().map(|span| self.read(span.clone())).collect::<Result<_>>()?
            }
        };
        let cut = |range: &Range<u64>| {
            let index = spans.partition_point(|span| span.start <= range.start) - 1;
            let start = spans[index].start;
            match found[index].get((range.start - start) as usize..(range.end - start) as usize) {
                Some(bytes) => Ok(bytes.to_vec()),
                // The span has a hole.
                None => self.read(range.clone()),
            }
        };
        ranges.iter().map(cut).collect()
    }
}

/// At most `limit` rising spans that cover `ranges`. They end at the widest gaps, and never at one up to `bridge`.
fn join(ranges: &[Range<u64>], limit: usize, bridge: u64) -> Vec<Range<u64>> {
    let mut sorted = ranges.to_vec();
    sorted.sort_by_key(|range| range.start);
    let gap = |index: usize| sorted[index].start.saturating_sub(sorted[index - 1].end);
    let mut starts: Vec<usize> = (1..sorted.len()).filter(|&index| gap(index) > bridge).collect();
    starts.sort_by_key(|&index| std::cmp::Reverse(gap(index)));
    starts.truncate(limit - 1);
    starts.extend([0, sorted.len()]);
    starts.sort_unstable();
    let span = |run: &[Range<u64>]| Some(run.first()?.start..run.iter().map(|range| range.end).max()?);
    starts.windows(2).filter_map(|ends| span(&sorted[ends[0]..ends[1]])).collect()
}
