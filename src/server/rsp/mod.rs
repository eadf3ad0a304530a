//! The GDB remote protocol. It only translates: every rule is in `control`.
//!
//! `server` moves bytes, `framing` cuts them into packets, and `packet` parses those. `session` answers the
//! ones about threads, resuming and stops, and hands the rest to gdbstub through `adapter`. What a particular
//! debugger needs beyond the protocol is in `dialect`.

mod acceptor;
mod adapter;
mod agent;
mod description;
mod dialect;
mod documents;
mod framing;
mod listener;
mod notices;
mod packet;
mod position;
mod query;
mod registers;
mod resume;
mod server;
mod session;
mod signal;
mod stub;
mod thread;
mod watches;

pub use listener::Endpoint;
pub use notices::relay_to_client;
pub use server::Server;
#[cfg(fuzzing)]
pub use {agent::Bytecode, framing::Framer, framing::frame, session::Session, stub::Origin};
