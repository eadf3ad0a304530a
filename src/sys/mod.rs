//! The one seam at the system calls.
