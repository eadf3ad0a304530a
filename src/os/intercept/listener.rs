//! Receives the program's system calls. Those on plain files are answered here.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{IoSliceMut, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::filter::{PATH_CALLS, PREAD, PWRITE, PathCall, SERVED};
use super::memory::AddressSpace;
use super::tree::{DeviceNumber, Substitute, Tree};

/// Linux's own code for "run this call again after the signal". The program must never see it.
const ERESTARTSYS: i32 = 512;
/// A plain file stands in for an open device. Its position, which a device has no use for, is this and the number.
const DEVICE_TAG: u64 = 0x5753 << 40;

pub struct Listener {
    descriptor: Rc<OwnedFd>,
    tree: Tree,
}

/// A system call that is for a device's driver to answer.
pub enum Request {
    Open(DeviceNumber),
    Ioctl {
        descriptor: i32,
        request: u32,
        argument: u64,
    },
    Transfer(Transfer),
    /// To `/proc/PID/mem`, from the caller's `buffer`.
    WriteMemory {
        pid: i32,
        address: u64,
        buffer: u64,
        length: usize,
    },
}

/// A `pread` or a `pwrite` on a descriptor that may be from `Caller::give_served`.
pub struct Transfer {
    pub descriptor: i32,
    pub writes: bool,
    pub buffer: u64,
    pub length: usize,
    pub offset: u64,
}

/// A thread that waits for our answer. Until it has one, only a fatal signal reaches it.
pub struct Caller {
    listener: Rc<OwnedFd>,
    id: u64,
    pub thread: i32,
    close_on_exec: bool,
}

/// One of the listener's ioctls, each of which takes a pointer to one `T`.
#[allow(unsafe_code)]
fn control<T>(listener: &OwnedFd, request: libc::Ioctl, argument: &mut T) -> Result<i32, Errno> {
    assert_eq!(request as usize >> 16 & 0x3fff, size_of::<T>());
    loop {
        // SAFETY: Linux accesses the size that the request states, and every `T` here is plain integers.
        match Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut *argument) }) {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}

impl AsFd for Listener {
    /// Readable when `receive` will not block.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Listener {
    pub(super) fn new(descriptor: OwnedFd, tree: Tree) -> Self {
        Self { descriptor: Rc::new(descriptor), tree }
    }

    /// Takes the next system call. `None` if it needs nothing more.
    pub fn receive(&self) -> Option<(Caller, Request)> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut notice = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        control(&self.descriptor, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice).ok()?;
        let (listener, arguments) = (self.descriptor.clone(), notice.data.args);
        let caller = Caller { listener, id: notice.id, thread: notice.pid as i32, close_on_exec: false };
        if let number @ (PREAD | PWRITE) = notice.data.nr as u32 {
            let [descriptor, buffer, length, offset, ..] = arguments;
            let (descriptor, length, writes) = (descriptor as i32, length as usize, number == PWRITE);
            let request = match writes.then(|| caller.memory_file(descriptor)).flatten() {
                Some(pid) => Request::WriteMemory { pid, address: offset, buffer, length },
                None => Request::Transfer(Transfer { descriptor, writes, buffer, length, offset }),
            };
            return Some((caller, request));
        }
        let Some(&(_, call, at)) = PATH_CALLS.iter().find(|call| call.0 == notice.data.nr as u32) else {
            let [descriptor, request, argument, ..] = arguments;
            let request = Request::Ioctl { descriptor: descriptor as i32, request: request as u32, argument };
            return Some((caller, request));
        };
        let folder = if at == 0 { libc::AT_FDCWD } else { arguments[0] as i32 };
        let open_device = || self.tree.device(caller.device(arguments[0] as i32)?);
        let file = match call {
            PathCall::Fstat => open_device(),
            _ if let Some(path) = caller.path(folder, arguments[at]) => self.tree.substitute(&path),
            // An empty path means the descriptor itself.
            PathCall::Stat | PathCall::Statx if at > 0 => open_device(),
            _ => None,
        };
        match file {
            Some(file) => caller.use_file(call, &file, &arguments[at + 1..]),
            None => {
                caller.pass();
                None
            }
        }
    }
}

impl Caller {
    /// A caller that has been killed meanwhile needs no answer.
    fn send(self, val: i64, error: i32, flags: u32) {
        let mut response = libc::seccomp_notif_resp { id: self.id, val, error: -error, flags };
        let _ = control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    /// Leaves the call to Linux.
    pub fn pass(self) {
        self.send(0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    pub fn answer(self, result: Result<i64, Errno>) {
        self.send(result.unwrap_or(0), result.err().map_or(0, |error| error as i32), 0);
    }

    /// Only for a thread with a ptrace stop pending. It stops, and makes the call again when it is resumed.
    pub fn restart(self) {
        self.send(0, ERESTARTSYS, 0);
    }

    fn add_descriptor(
        &self,
        file: impl AsFd,
        flags: libc::c_ulong,
        number: i32,
        close_on_exec: bool,
    ) -> Result<i32, Errno> {
        let mut addition = libc::seccomp_notif_addfd {
            id: self.id,
            flags: flags as u32,
            srcfd: file.as_fd().as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition)
    }

    /// Ends an `open` with a copy of `file`.
    fn give(self, file: Result<impl AsFd, Errno>) {
        let given = file
            .and_then(|file| self.add_descriptor(file, libc::SECCOMP_ADDFD_FLAG_SEND, 0, self.close_on_exec));
        if let Err(error) = given {
            self.answer(Err(error));
        }
    }

    /// Ends the `open` of a device, for which `file` stands in.
    pub fn give_device(self, (major, minor): DeviceNumber, file: Result<&File, Errno>) {
        self.give(file.and_then(|file| {
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            let mut own = File::options().read(true).write(true).open(path).map_err(|_| Errno::ENFILE)?;
            own.seek(SeekFrom::Start(DEVICE_TAG | major << 20 | minor)).map_err(|_| Errno::EIO)?;
            Ok(own)
        }));
    }

    /// Ends an `open` with a descriptor whose transfers and ioctls will all come to us.
    pub fn give_served(self, file: impl AsFd) {
        let is_free =
            |number: &i32| std::fs::symlink_metadata(format!("/proc/{}/fd/{number}", self.thread)).is_err();
        let flags = libc::SECCOMP_ADDFD_FLAG_SEND | libc::SECCOMP_ADDFD_FLAG_SETFD;
        let number = SERVED.rev().find(is_free);
        if number.is_none_or(|number| self.add_descriptor(file, flags, number, self.close_on_exec).is_err()) {
            self.answer(Err(Errno::EMFILE));
        }
    }

    /// The inode of one of its descriptors.
    pub fn inode(&self, descriptor: i32) -> Option<(u64, u64)> {
        let status = nix::sys::stat::stat(&*format!("/proc/{}/fd/{descriptor}", self.thread)).ok()?;
        Some((status.st_dev, status.st_ino))
    }

    /// Gives it a descriptor, as some ioctls do, and returns the number.
    pub fn install(&self, file: impl AsFd) -> Result<i32, Errno> {
        self.add_descriptor(file, 0, 0, true)
    }

    /// The device that one of its descriptors is of.
    pub fn device(&self, descriptor: i32) -> Option<DeviceNumber> {
        let [position] = self.numbers(&format!("fdinfo/{descriptor}"), [("pos:", 10)])?;
        let number = Some(position ^ DEVICE_TAG).filter(|number| number >> 40 == 0)?;
        Some((number >> 20, number & 0xf_ffff))
    }

    /// While this holds, `thread` cannot have become the id of another.
    pub fn is_waiting(&self) -> bool {
        control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { self.id }).is_ok()
    }

    pub fn address_space(&self) -> Result<AddressSpace, Errno> {
        AddressSpace::open(self.thread)
            .and_then(|space| self.is_waiting().then_some(space).ok_or(Errno::ESRCH))
    }

    /// Some lines of a file in its `/proc/TID`, as numbers in `radix`.
    fn numbers<const N: usize>(&self, file: &str, keys: [(&str, u32); N]) -> Option<[u64; N]> {
        let text = std::fs::read(format!("/proc/{}/{file}", self.thread)).ok()?;
        let text = String::from_utf8_lossy(&text);
        let values = keys.into_iter().map(|(key, radix)| {
            u64::from_str_radix(text.lines().find_map(|line| line.strip_prefix(key))?.trim(), radix).ok()
        });
        values.collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    pub fn process(&self) -> Option<i32> {
        self.numbers("status", [("Tgid:", 10)]).map(|[process]| process as i32)
    }

    /// Whether a real driver's wait might have ended early: a signal is pending, or another process than ours
    /// traces the thread, and may have asked it to stop.
    pub fn may_be_interrupted(&self) -> bool {
        let status =
            self.numbers("status", [("TracerPid:", 10), ("SigPnd:", 16), ("ShdPnd:", 16), ("SigBlk:", 16)]);
        status.is_none_or(|[tracer, own, shared, blocked]| {
            ![0, std::process::id().into()].contains(&tracer) || (own | shared) & !blocked != 0
        })
    }

    /// The process whose memory one of its descriptors can write.
    fn memory_file(&self, descriptor: i32) -> Option<i32> {
        let link = format!("/proc/{}/fd/{descriptor}", self.thread);
        let is_writable = !std::fs::symlink_metadata(&link).ok()?.permissions().readonly();
        let path = std::fs::read_link(link).ok().filter(|_| is_writable)?;
        path.to_str()?.strip_prefix("/proc/")?.strip_suffix("/mem")?.parse().ok()
    }

    /// The absolute path that a string in its memory names. `None` leaves a bad one for Linux to refuse.
    fn path(&self, folder: i32, address: u64) -> Option<PathBuf> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let length =
            process_vm_readv(Pid::from_raw(self.thread), &mut [IoSliceMut::new(&mut bytes)], &remote).ok()?;
        let end = memchr::memchr(0, &bytes[..length]).filter(|&end| end > 0)?;
        let path = Path::new(OsStr::from_bytes(&bytes[..end]));
        if path.is_absolute() {
            return Some(path.into());
        }
        let link = if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") };
        Some(std::fs::read_link(format!("/proc/{}/{link}", self.thread)).ok()?.join(path))
    }

    /// `arguments` are those after the path.
    fn use_file(mut self, call: PathCall, file: &Substitute, arguments: &[u64]) -> Option<(Self, Request)> {
        let exists = || nix::sys::stat::stat(&file.path).map(drop);
        let result = match call {
            PathCall::Open | PathCall::OpenHow => {
                let mut flags = arguments[0].to_le_bytes();
                if let PathCall::OpenHow = call
                    && let Err(error) =
                        self.address_space().and_then(|space| space.read(arguments[0], &mut flags))
                {
                    self.answer(Err(error));
                    return None;
                }
                let flags = OFlag::from_bits_truncate(u64::from_le_bytes(flags) as i32);
                self.close_on_exec = flags.contains(OFlag::O_CLOEXEC);
                if let Some(device) = file.device.filter(|_| !flags.contains(OFlag::O_DIRECTORY)) {
                    return Some((self, Request::Open(device)));
                }
                self.give(exists().and_then(|()| open_to_read(&file.path, flags)));
                return None;
            }
            PathCall::Stat | PathCall::Fstat => {
                stat(file).and_then(|bytes| self.address_space()?.write(arguments[0], &bytes))
            }
            PathCall::Statx => {
                statx(file).and_then(|bytes| self.address_space()?.write(arguments[2], &bytes))
            }
            PathCall::Access => exists(),
            PathCall::Readlink => {
                let length = nix::fcntl::readlink(&file.path).and_then(|target| {
                    let bytes = &target.as_bytes()[..target.len().min(arguments[1] as usize)];
                    self.address_space()?.write(arguments[0], bytes).map(|()| bytes.len() as i64)
                });
                self.answer(length);
                return None;
            }
        };
        self.answer(result.map(|()| 0));
        None
    }
}

fn open_to_read(path: &Path, flags: OFlag) -> Result<File, Errno> {
    if flags & OFlag::O_ACCMODE != OFlag::O_RDONLY {
        return Err(Errno::EACCES);
    }
    nix::fcntl::open(path, OFlag::O_CLOEXEC | flags & OFlag::O_DIRECTORY, Mode::empty()).map(File::from)
}

const DEVICE_MODE: u32 = libc::S_IFCHR | 0o666;

/// x86-64's `struct stat`.
fn stat(file: &Substitute) -> Result<Vec<u8>, Errno> {
    let own = nix::sys::stat::stat(&file.path)?;
    let (mode, device) = file
        .device
        .map_or((own.st_mode, 0), |(major, minor)| (DEVICE_MODE, nix::sys::stat::makedev(major, minor)));
    let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    let identity = [own.st_dev, own.st_ino, 1, pair(mode, own.st_uid), own.st_gid.into(), device];
    let sizes = [own.st_size, 4096, own.st_blocks];
    let times = [own.st_atime, 0, own.st_mtime, 0, own.st_ctime, 0, 0, 0, 0];
    Ok([bytemuck::bytes_of(&identity), bytemuck::bytes_of(&sizes), bytemuck::bytes_of(&times)].concat())
}

/// `struct statx`.
#[allow(unsafe_code)]
fn statx(file: &Substitute) -> Result<[u8; 256], Errno> {
    const MODE: usize = 28;
    const DEVICE: usize = 128;
    let path = CString::new(file.path.as_os_str().as_bytes()).map_err(|_| Errno::EINVAL)?;
    let (mut bytes, mask) = ([0u8; 256], libc::STATX_BASIC_STATS);
    // SAFETY: `bytes` has the size of `struct statx`, and both pointers outlive the call.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_statx, libc::AT_FDCWD, path.as_ptr(), 0, mask, &raw mut bytes)
    })?;
    if let Some((major, minor)) = file.device {
        bytes[MODE..][..2].copy_from_slice(&(DEVICE_MODE as u16).to_le_bytes());
        bytes[DEVICE..][..8].copy_from_slice(&(major | minor << 32).to_le_bytes());
    }
    Ok(bytes)
}
