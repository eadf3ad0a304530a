//! vFile, which serves the files that the client is told to load, and nothing else.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use gdbstub::target::ext::host_io::{
    FsKind, HostIo, HostIoClose, HostIoCloseOps, HostIoErrno, HostIoError, HostIoFstat, HostIoFstatOps,
    HostIoOpen, HostIoOpenFlags, HostIoOpenMode, HostIoOpenOps, HostIoPread, HostIoPreadOps, HostIoResult,
    HostIoSetfs, HostIoSetfsOps, HostIoStat,
};

use super::target::Adapted;
use crate::server::rsp::framing::MAX_PACKET;

const MOST_OPEN: u32 = 512;

impl HostIo for Adapted<'_, '_> {
    fn support_open(&mut self) -> Option<HostIoOpenOps<'_, Self>> {
        Some(self)
    }

    fn support_close(&mut self) -> Option<HostIoCloseOps<'_, Self>> {
        Some(self)
    }

    fn support_pread(&mut self) -> Option<HostIoPreadOps<'_, Self>> {
        Some(self)
    }

    fn support_fstat(&mut self) -> Option<HostIoFstatOps<'_, Self>> {
        Some(self)
    }

    fn support_setfs(&mut self) -> Option<HostIoSetfsOps<'_, Self>> {
        Some(self)
    }
}

impl HostIoOpen for Adapted<'_, '_> {
    fn open(&mut self, name: &[u8], flags: HostIoOpenFlags, _: HostIoOpenMode) -> HostIoResult<u32, Self> {
        let file = self.stub.files().into_iter().find(|file| file.path.as_os_str().as_bytes() == name);
        let path = file.ok_or(HostIoError::Errno(HostIoErrno::ENOENT))?.path;
        if flags.intersects(HostIoOpenFlags::O_WRONLY | HostIoOpenFlags::O_RDWR) {
            return Err(HostIoError::Errno(HostIoErrno::EROFS));
        }
        let free = (1..=MOST_OPEN).find(|fd| !self.files.contains_key(fd));
        let fd = free.ok_or(HostIoError::Errno(HostIoErrno::EMFILE))?;
        self.files.insert(fd, File::open(path)?);
        self.stub.client.has_fetched_files = true;
        Ok(fd)
    }
}

impl HostIoClose for Adapted<'_, '_> {
    fn close(&mut self, fd: u32) -> HostIoResult<(), Self> {
        self.files.remove(&fd).map(drop).ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl HostIoPread for Adapted<'_, '_> {
    fn pread(&mut self, fd: u32, count: usize, offset: u64, buffer: &mut [u8]) -> HostIoResult<usize, Self> {
        let file = self.files.get(&fd).ok_or(HostIoError::Errno(HostIoErrno::EBADF))?;
        // Escapes can double the reply.
        let count = count.min(buffer.len()).min(MAX_PACKET / 2 - 16);
        Ok(file.read_at(&mut buffer[..count], offset)?)
    }
}

impl HostIoFstat for Adapted<'_, '_> {
    fn fstat(&mut self, fd: u32) -> HostIoResult<HostIoStat, Self> {
        let file = self.files.get(&fd).ok_or(HostIoError::Errno(HostIoErrno::EBADF))?;
        let st_size = file.metadata()?.len();
        Ok(HostIoStat {
            st_mode: HostIoOpenMode::S_IFREG | HostIoOpenMode::S_IRUSR,
            st_size,
            st_blksize: 512,
            st_blocks: st_size.div_ceil(512),
            st_nlink: 1,
            st_dev: 0,
            st_ino: 0,
            st_uid: 0,
            st_gid: 0,
            st_rdev: 0,
            st_atime: 0,
            st_mtime: 0,
            st_ctime: 0,
        })
    }
}

impl HostIoSetfs for Adapted<'_, '_> {
    fn setfs(&mut self, _: FsKind) -> HostIoResult<(), Self> {
        Ok(())
    }
}
