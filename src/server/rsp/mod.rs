//! The GDB remote protocol. It only translates: every rule is in `control`.
//!
//! `server` moves bytes, `session` frames them and hands packets to gdbstub, whose `Target` is `stub::Stub`.
//! What gdbstub cannot say, and all that differs between gdb and lldb, is in `dialect`.

mod agent;
mod breakpoints;
mod description;
mod dialect;
mod files;
mod framing;
mod listener;
mod notices;
mod oversight;
mod registers;
mod resume;
mod server;
mod session;
mod stub;

pub use listener::Endpoint;
pub use notices::relay_to_client;
pub use server::Server;
#[cfg(fuzzing)]
pub use {
    agent::Bytecode, framing::Framer, framing::frame, session::PacketBuffer, session::Session, stub::Origin,
};
