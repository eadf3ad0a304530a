//! The user behind sudo.

use std::io;
use std::path::Path;

use nix::unistd::Uid;

/// The user who started us through sudo, if one did.
pub fn sudo_user() -> Option<u32> {
    variable("SUDO_UID")
}

/// Makes that user the owner of a private file, since their debugger does not run as root.
pub fn give_to_sudo_user(path: &Path) -> io::Result<()> {
    match sudo_user().filter(|_| Uid::effective().is_root()) {
        Some(user) => std::os::unix::fs::lchown(path, Some(user), variable("SUDO_GID")),
        None => Ok(()),
    }
}

fn variable(name: &str) -> Option<u32> {
    std::env::var(name).ok()?.parse().ok()
}
