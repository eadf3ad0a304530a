//! The seccomp filter: which system calls of the program come to us.

use std::os::fd::{FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc::{self, sock_filter, sock_fprog};

use crate::model::{Error, Result};

/// What a system call does with its path.
#[derive(Clone, Copy)]
pub enum PathCall {
    Open,
    /// `openat2`, whose flags are in a struct.
    OpenHow,
    /// With the buffer in the argument after the path.
    Stat,
    /// With a descriptor in the path's place.
    Fstat,
    Statx,
    Access,
    Readlink,
}

/// The x86-64 number of each call that names a file, and which argument is the path. Where that is the second,
/// the first is a folder's descriptor.
pub const PATH_CALLS: [(u32, PathCall, usize); 13] = [
    (2, PathCall::Open, 0),
    (257, PathCall::Open, 1),
    (437, PathCall::OpenHow, 1),
    (4, PathCall::Stat, 0),
    (5, PathCall::Fstat, 0),
    (6, PathCall::Stat, 0),
    (262, PathCall::Stat, 1),
    (332, PathCall::Statx, 1),
    (21, PathCall::Access, 0),
    (269, PathCall::Access, 1),
    (439, PathCall::Access, 1),
    (89, PathCall::Readlink, 0),
    (267, PathCall::Readlink, 1),
];

/// The one ioctl of a sync file that Mesa makes.
pub const SYNC_IOC_MERGE: u32 = 0xc030_3e03;
/// The descriptors whose `pread`, `pwrite` and `ioctl` all come to us. Few programs open so many files, and all may.
pub const SERVED: std::ops::Range<i32> = 960..1024;
pub const PREAD: u32 = 17;
pub const PWRITE: u32 = 18;
const IOCTL: u32 = 16;
const X32_IOCTL: u32 = 0x4000_0000 | 514;
const I386_IOCTL: u32 = 54;
const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;
const HIGH_HALF_OF_FOURTH_ARGUMENT: u32 = 44;

/// Without `WAIT_KILLABLE_RECV` a signal makes the program repeat an ioctl that we have carried out.
const FLAGS: libc::c_ulong =
    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> Vec<sock_filter> {
    vec![statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)]
}

fn verdict(action: u32) -> Vec<sock_filter> {
    vec![statement(libc::BPF_RET, action)]
}

/// Runs `body` if the loaded word is `value`.
fn when(value: u32, body: Vec<sock_filter>) -> Vec<sock_filter> {
    let jump = sock_filter { jf: body.len() as u8, ..statement(libc::BPF_JMP | libc::BPF_JEQ, value) };
    [vec![jump], body].concat()
}

/// Whether `gpu_ioctl` acts on a request.
pub fn is_gpu_ioctl(request: u32) -> bool {
    matches!(request.to_le_bytes(), [_, b'd', ..] | [_, b'K', ..]) && request >> 8 != u32::from(b'K')
}

/// Takes `action` on every ioctl of DRM ('d') or KFD ('K'). The console shares 'K', in requests with no size.
fn gpu_ioctl(action: u32) -> Vec<sock_filter> {
    let kind = |mask| [load(SECOND_ARGUMENT), vec![statement(libc::BPF_ALU | libc::BPF_AND, mask)]].concat();
    let [drm, kfd] = [b'd', b'K'].map(|letter| u32::from(letter) << 8);
    let allow = verdict(libc::SECCOMP_RET_ALLOW);
    let console = when(kfd, allow.clone());
    [kind(0xffff_ff00), console, kind(0xff00), when(drm, verdict(action)), when(kfd, verdict(action)), allow]
        .concat()
}

/// Takes `action` on a `pwrite` past 1 TiB, which is likely to be a debugger's to `/proc/PID/mem`.
fn far_write(action: u32) -> Vec<sock_filter> {
    let high_bits = vec![statement(libc::BPF_ALU | libc::BPF_RSH, 8)];
    [
        load(HIGH_HALF_OF_FOURTH_ARGUMENT),
        high_bits,
        when(0, verdict(libc::SECCOMP_RET_ALLOW)),
        verdict(action),
    ]
    .concat()
}

/// No GPU ioctl is ever let through to Linux, so a real GPU is out of reach however it was opened.
fn program() -> Vec<sock_filter> {
    let (notify, refuse) = (libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_RET_ERRNO | libc::ENOTTY as u32);
    let allow = verdict(libc::SECCOMP_RET_ALLOW);
    let paths = PATH_CALLS.iter().flat_map(|&(number, ..)| when(number, verdict(notify))).collect();
    let merge = [load(SECOND_ARGUMENT), when(SYNC_IOC_MERGE, verdict(notify))].concat();
    let block = vec![statement(libc::BPF_ALU | libc::BPF_AND, (SERVED.len() as u32).wrapping_neg())];
    let served = [load(FIRST_ARGUMENT), block, when(SERVED.start as u32, verdict(notify))].concat();
    let reads = when(PREAD, [served.clone(), allow.clone()].concat());
    let writes = when(PWRITE, [served.clone(), far_write(notify)].concat());
    let ioctls =
        [when(IOCTL, [served, merge, gpu_ioctl(notify)].concat()), when(X32_IOCTL, gpu_ioctl(refuse))]
            .concat();
    let native = [load(NUMBER), paths, ioctls, reads, writes, allow.clone()].concat();
    [load(ARCH), when(AUDIT_ARCH_X86_64, native), load(NUMBER), when(I386_IOCTL, gpu_ioctl(refuse)), allow]
        .concat()
}

/// Puts the calling thread and all that it starts under the filter, for good. Returns the listener.
#[allow(unsafe_code)]
pub fn install() -> Result<OwnedFd, Errno> {
    let mut filter = program();
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: `program` and the instructions that it points to outlive the call.
    let listener =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, FLAGS, &program) };
    // SAFETY: the call has just made this descriptor.
    Errno::result(listener).map(|listener| unsafe { OwnedFd::from_raw_fd(listener as i32) })
}

/// Whether a program can be put under the filter here. It tries, on a thread that then ends.
pub fn check_support() -> Result<()> {
    let refuse = |cause: &str| Err(Error::System(cause.into()));
    if !cfg!(target_arch = "x86_64") {
        return refuse("exec works only on x86-64, as AMD's runtime does");
    }
    match std::thread::spawn(|| install().map(drop)).join().expect("installing a filter does not panic") {
        Ok(()) => Ok(()),
        Err(Errno::EBUSY) => refuse(
            "another program already intercepts these system calls: exec cannot nest, nor run in a sandbox \
             that has a seccomp listener",
        ),
        Err(error) => refuse(&format!(
            "Linux refuses seccomp user notification with WAIT_KILLABLE_RECV ({}): exec needs Linux 5.19 or \
             later, and a sandbox that allows seccomp",
            error.desc()
        )),
    }
}
