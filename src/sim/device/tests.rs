//! The device as a driver uses it.
