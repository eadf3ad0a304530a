//! What lies behind a mapping's pages.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::page::{PAGE, Page};
use super::shared::SharedPages;

/// So much at each end of an allocation is marked at once. The host seldom stores straight to device memory.
const DEVICE_EDGE: u64 = 64 << 10;
const HOST_EDGE: u64 = 32 << 20;

/// First contents, such as a file's. Offsets count from the start of the mapping.
pub trait Source: Send + Sync {
    /// Fills all of `buffer`. A page for which this fails is absent: touching it is a fault.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
}

/// Pages of another process, which we cannot map.
pub trait Userptr: Send + Sync {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
}

#[derive(Clone)]
pub enum Backing {
    Zeros,
    /// Read when first touched. Stores never reach it.
    Source(Arc<dyn Source>),
    /// Part of a file that the host has mapped too. If `coherent`, each side sees the other's stores and atomics
    /// while a kernel runs. If not, that is promised only between dispatches.
    Shared {
        map: Arc<SharedPages>,
        offset: u64,
        coherent: bool,
    },
    /// Coherent, except that an atomic is not atomic against the host.
    Userptr(Arc<dyn Userptr>),
}

impl Backing {
    /// Whether stores reach the host.
    #[inline]
    pub(super) fn is_hosts(&self) -> bool {
        matches!(self, Self::Shared { .. } | Self::Userptr(_))
    }

    #[inline]
    pub(super) fn is_coherent(&self) -> bool {
        matches!(self, Self::Shared { coherent: true, .. } | Self::Userptr(_))
    }

    /// Marks bytes that nothing has filled yet. Only shared pages can be marked, and the rest count as filled.
    pub fn mark_unfilled(&self, bytes: Range<u64>) {
        if let Self::Shared { map, offset, coherent } = self {
            let edge = if *coherent { HOST_EDGE } else { DEVICE_EDGE };
            let _ = map.mark(offset + bytes.start..offset + bytes.end, edge);
        }
    }

    /// Whether it has `bytes` bytes, in whole pages.
    pub(super) fn covers(&self, bytes: u64) -> bool {
        let Self::Shared { map, offset, .. } = self else { return true };
        offset.is_multiple_of(PAGE as u64) && offset.saturating_add(bytes) <= map.map.len() as u64
    }

    /// Where `bytes` bytes of shared memory are in this process.
    #[inline]
    fn pointer(&self, at: u64, bytes: usize) -> Option<*mut u8> {
        let Self::Shared { map, offset, .. } = self else { return None };
        let start = (offset + at) as usize;
        (start + bytes <= map.map.len()).then(|| map.map.as_mut_ptr().wrapping_add(start))
    }

    /// The shared page that starts at `offset`, with no copy.
    #[inline]
    #[allow(unsafe_code)]
    pub(super) fn in_place(&self, offset: u64) -> Option<&Page> {
        // SAFETY: the page lies in a mapping that `self` keeps alive, it is aligned, and any bytes are a `Page`.
        // The host may store to it meanwhile, as it may while a GPU reads. Waves then see some mix of old and
        // new bytes. They copy each value out once, before they use it.
        self.pointer(offset, PAGE).map(|page| unsafe { &*page.cast() })
    }

    #[inline]
    #[allow(unsafe_code)]
    pub(super) fn in_place_mut(&mut self, offset: u64) -> Option<&mut Page> {
        // SAFETY: as for `in_place`. The caller holds its whole `Memory` exclusively, so no other reference to the
        // page is alive in it.
        self.pointer(offset, PAGE).map(|page| unsafe { &mut *page.cast() })
    }

    /// Within one page.
    pub(super) fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        match self {
            Self::Zeros => buffer.fill(0),
            Self::Source(source) => source.read_at(offset, buffer)?,
            Self::Userptr(pages) => pages.read_at(offset, buffer)?,
            Self::Shared { .. } => {
                let start = offset as usize % PAGE;
                let page = self.in_place(offset - start as u64).ok_or(io::ErrorKind::UnexpectedEof)?;
                buffer.copy_from_slice(&page.0[start..][..buffer.len()]);
            }
        }
        Ok(())
    }

    /// Within one page of the host's.
    pub(super) fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if let Self::Userptr(pages) = self {
            return pages.write_at(offset, bytes);
        }
        let start = offset as usize % PAGE;
        let page = self.in_place_mut(offset - start as u64).ok_or(io::ErrorKind::Unsupported)?;
        page.0[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    /// Gives the host those bytes of a page in which `new` differs from `old`. The host may have changed others.
    pub(super) fn write_changes(&mut self, offset: u64, old: &Page, new: &Page) -> io::Result<()> {
        let merge = |host: &mut [u8], start: usize| {
            for ((host, old), new) in host.iter_mut().zip(&old.0[start..]).zip(&new.0[start..]) {
                *host = if old == new { *host } else { *new };
            }
        };
        let dwords = old.0.as_chunks::<4>().0.iter().zip(new.0.as_chunks::<4>().0).enumerate();
        let mut changed = dwords.filter(|(_, (old, new))| old != new).map(|(dword, _)| 4 * dword);
        if let Self::Shared { coherent: true, .. } = self {
            return changed.try_for_each(|start| {
                let merged = |host: u64| {
                    let mut bytes = host.to_le_bytes();
                    merge(&mut bytes[..4], start);
                    u64::from_le_bytes(bytes)
                };
                self.update(offset + start as u64, 4, merged).map(drop)
            });
        }
        // The host may be storing between the changes in its own pages, so there each run goes by itself.
        let (is_userptr, starts) = (matches!(self, Self::Userptr(_)), Vec::from_iter(changed));
        starts.chunk_by(|before, after| !is_userptr || before + 4 == *after).try_for_each(|run| {
            let (first, mut host) = (run[0], vec![0; run[run.len() - 1] + 4 - run[0]]);
            self.read(offset + first as u64, &mut host)?;
            merge(&mut host, first);
            self.write(offset + first as u64, &host)
        })
    }

    /// Updates 4 or 8 aligned bytes of the host's, and returns their old value.
    #[allow(unsafe_code)]
    pub(super) fn update(
        &self,
        offset: u64,
        bytes: usize,
        mut new: impl FnMut(u64) -> u64,
    ) -> io::Result<u64> {
        if let Self::Userptr(pages) = self {
            let mut old = [0; 8];
            pages.read_at(offset, &mut old[..bytes])?;
            pages.write_at(offset, &new(u64::from_le_bytes(old)).to_le_bytes()[..bytes])?;
            return Ok(u64::from_le_bytes(old));
        }
        let is_aligned = matches!(bytes, 4 | 8) && offset.is_multiple_of(bytes as u64);
        let place = self.pointer(offset, bytes).filter(|_| is_aligned).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(if bytes == 4 {
            // SAFETY: the place is aligned, and lies in a mapping that `self` keeps alive.
            let atomic = unsafe { AtomicU32::from_ptr(place.cast()) };
            atomic.update(SeqCst, SeqCst, |old| new(old.into()) as u32).into()
        } else {
            // SAFETY: as above.
            unsafe { AtomicU64::from_ptr(place.cast()) }.update(SeqCst, SeqCst, new)
        })
    }
}
