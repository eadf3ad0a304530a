//! Which connection gets to be the client.

use std::cell::Cell;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use super::framing::{Framer, Input};
use super::listener::{Listener, Peer};

/// How long a second client waits for the first to leave. One that reconnects at once can arrive before we
/// have seen its old connection end.
const GRACE: Duration = Duration::from_millis(100);

pub struct Acceptor<'a> {
    listener: &'a Listener,
    owner_only: bool,
    waiting: Cell<Option<Peer>>,
}

/// A connection that has shown that it speaks the protocol.
pub struct Connection {
    pub peer: Peer,
    pub framer: Framer,
    /// Its first packet, which is yet to be answered.
    pub first: Vec<u8>,
}

impl<'a> Acceptor<'a> {
    pub fn new(listener: &'a Listener, owner_only: bool) -> Self {
        Self { listener, owner_only, waiting: Cell::new(None) }
    }

    async fn next_peer(&self) -> Peer {
        if let Some(peer) = self.waiting.take() {
            return peer;
        }
        loop {
            match self.listener.accept().await {
                Ok(peer) if peer.is_owner() || !self.owner_only => return peer,
                Ok(_) => {
                    log::warn!("turned away a connection from another user: --allow-remote admits everyone")
                }
                Err(error) => {
                    log::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// A connection that stays silent gives way to the next one.
    pub async fn admit(&self) -> Option<Connection> {
        let mut peer = self.next_peer().await;
        loop {
            let greeting = tokio::select! {
                biased;
                greeting = greeting(&mut peer) => greeting,
                next = self.next_peer() => {
                    peer = next;
                    continue;
                }
            };
            match greeting {
                Some((framer, first)) => return Some(Connection { peer, framer, first }),
                None if matches!(self.listener, Listener::Stdio { .. }) => return None,
                None => {
                    drop(peer);
                    peer = self.next_peer().await;
                }
            }
        }
    }

    /// While a client is being served, closes the connections of others.
    pub async fn turn_away<T>(&self) -> T {
        loop {
            self.waiting.set(Some(self.next_peer().await));
            sleep(GRACE).await;
            self.waiting.set(None);
            log::warn!("turned away a second client");
        }
    }
}

/// The first packet. A web page can make a browser send packets here, but only behind an HTTP header.
async fn greeting(peer: &mut Peer) -> Option<(Framer, Vec<u8>)> {
    let mut framer = Framer::default();
    loop {
        match framer.push(peer.stream.read_u8().await.ok()?) {
            None | Some(Input::Interrupt) => {}
            Some(Input::Packet(first)) => return Some((framer, first)),
            Some(_) => {
                log::warn!("closed a connection that does not speak the GDB remote protocol");
                return None;
            }
        }
    }
}
