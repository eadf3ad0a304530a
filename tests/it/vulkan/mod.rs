//! Vulkan programs under `exec`, on Debian's RADV. The tests that are ignored use that of `scripts/current-radv`.

mod debugging;
mod hangs;
mod rig;
mod running;
