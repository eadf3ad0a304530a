//! Pseudo-terminals.

use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use nix::libc;

/// The end to read, and the end for a program to write to. Bytes pass unchanged. Unlike with a pipe, the program's C
/// library does not hold its output back.
#[allow(unsafe_code, reason = "system calls")]
pub fn open() -> io::Result<(File, OwnedFd)> {
    let (mut master, mut slave) = (0, 0);
    // SAFETY: `termios` is plain numbers. The calls write only to these three variables, and the descriptors are new.
    let (master, slave) = unsafe {
        let mut settings = std::mem::zeroed();
        libc::cfmakeraw(&mut settings);
        if libc::openpty(&mut master, &mut slave, null_mut(), &settings, null()) != 0 {
            return Err(io::Error::last_os_error());
        }
        (File::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
    };
    // The copies are closed at `exec`.
    Ok((master.try_clone()?, slave.try_clone()?))
}
