//! What is particular to the KFD route, over the simulated driver, and the GPU cores that it leaves.
#![cfg(feature = "fake-driver")]

mod calls;
mod cores;
mod faults;
mod live;
mod machine;
