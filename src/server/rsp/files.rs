//! The symbol files: their lists, and vFile, which serves them and nothing else.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use gdbstub::common::Pid;
use gdbstub::target::TargetResult;
use gdbstub::target::ext::exec_file::ExecFile;
use gdbstub::target::ext::host_io::{
    FsKind, HostIo, HostIoClose, HostIoCloseOps, HostIoErrno, HostIoError, HostIoFstat, HostIoFstatOps,
    HostIoOpen, HostIoOpenFlags, HostIoOpenMode, HostIoOpenOps, HostIoPread, HostIoPreadOps, HostIoResult,
    HostIoSetfs, HostIoSetfsOps, HostIoStat,
};
use gdbstub::target::ext::libraries::{Libraries, LibrariesSvr4};

use super::framing::{MAX_PACKET, copy_window};
use super::stub::Stub;
use crate::source::view::Library;

const MOST_OPEN: u32 = 512;

#[derive(Default)]
pub struct Files {
    open: BTreeMap<u32, File>,
    pub any_fetched: bool,
}

pub fn xml_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn name(library: &Library) -> String {
    xml_text(&library.path.to_string_lossy())
}

impl ExecFile for Stub<'_> {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(copy_window(self.debugger.view.main().path.as_os_str().as_bytes(), offset, length, buffer))
    }
}

impl Libraries for Stub<'_> {
    fn get_libraries(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        let mut xml = String::from("<library-list>");
        for library in self.debugger.view.libraries() {
            let (name, address) = (name(library), library.address);
            let _ = write!(xml, r#"<library name="{name}"><segment address="{address:#x}"/></library>"#);
        }
        Ok(copy_window((xml + "</library-list>").as_bytes(), offset, length, buffer))
    }
}

impl LibrariesSvr4 for Stub<'_> {
    fn get_libraries_svr4(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        let view = &self.debugger.view;
        let mut xml = String::from(r#"<library-list-svr4 version="1.0">"#);
        // lldb never asks for the executable, so it is listed here.
        for library in [view.main()].into_iter().chain(view.libraries()) {
            let (name, bias) = (name(library), library.load_bias);
            let _ = write!(xml, r#"<library name="{name}" lm="0x0" l_addr="{bias:#x}" l_ld="0x0"/>"#);
        }
        Ok(copy_window((xml + "</library-list-svr4>").as_bytes(), offset, length, buffer))
    }
}

impl HostIo for Stub<'_> {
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

impl HostIoOpen for Stub<'_> {
    fn open(&mut self, name: &[u8], flags: HostIoOpenFlags, _: HostIoOpenMode) -> HostIoResult<u32, Self> {
        let view = &self.debugger.view;
        let mut ours = [view.main()].into_iter().chain(view.libraries()).map(|library| &library.path);
        let path = ours
            .find(|path| path.as_os_str().as_bytes() == name)
            .ok_or(HostIoError::Errno(HostIoErrno::ENOENT))?;
        if flags.intersects(HostIoOpenFlags::O_WRONLY | HostIoOpenFlags::O_RDWR) {
            return Err(HostIoError::Errno(HostIoErrno::EROFS));
        }
        let free = (1..=MOST_OPEN).find(|fd| !self.files.open.contains_key(fd));
        let fd = free.ok_or(HostIoError::Errno(HostIoErrno::EMFILE))?;
        self.files.open.insert(fd, File::open(path)?);
        self.files.any_fetched = true;
        Ok(fd)
    }
}

impl HostIoClose for Stub<'_> {
    fn close(&mut self, fd: u32) -> HostIoResult<(), Self> {
        self.files.open.remove(&fd).map(drop).ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl HostIoPread for Stub<'_> {
    fn pread(&mut self, fd: u32, count: usize, offset: u64, buffer: &mut [u8]) -> HostIoResult<usize, Self> {
        let file = self.files.open.get(&fd).ok_or(HostIoError::Errno(HostIoErrno::EBADF))?;
        // Escapes can double the reply.
        let count = count.min(buffer.len()).min(MAX_PACKET / 2 - 16);
        Ok(file.read_at(&mut buffer[..count], offset)?)
    }
}

impl HostIoFstat for Stub<'_> {
    fn fstat(&mut self, fd: u32) -> HostIoResult<HostIoStat, Self> {
        let file = self.files.open.get(&fd).ok_or(HostIoError::Errno(HostIoErrno::EBADF))?;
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

impl HostIoSetfs for Stub<'_> {
    fn setfs(&mut self, _: FsKind) -> HostIoResult<(), Self> {
        Ok(())
    }
}
