//! Where clients connect, and who they are.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};
use nix::unistd::Uid;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

use crate::file::termination::Temporary;
use crate::file::{give_to_sudo_user, sudo_user};
use crate::model::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
    Stdio,
}

impl Endpoint {
    /// `HOST:PORT`, `:PORT` or `PORT` on loopback, or else a path.
    pub fn parse(text: &str) -> Result<Self> {
        let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let address = match text.strip_prefix(':') {
            _ if text.contains('/') || !(is_number || text.contains(':')) => {
                return Ok(Self::Unix(text.into()));
            }
            Some(port) => format!("127.0.0.1:{port}"),
            None if is_number => format!("127.0.0.1:{text}"),
            None => text.into(),
        };
        let bad = |why| {
            Error::Input(format!("cannot listen on `{text}` ({why}): give HOST:PORT, or a socket's path"))
        };
        let found = address
            .to_socket_addrs()
            .map_err(|error| bad(error.to_string()))?
            .min_by_key(SocketAddr::is_ipv6);
        found.map(Self::Tcp).ok_or_else(|| bad("no such host".into()))
    }

    pub fn is_reachable_from_other_hosts(&self) -> bool {
        matches!(self, Self::Tcp(address) if !address.ip().to_canonical().is_loopback())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
            Self::Stdio => f.write_str("standard input"),
        }
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub struct Peer {
    pub stream: Box<dyn Stream>,
    /// `None` for another host.
    uid: Option<u32>,
}

impl Peer {
    /// Whether it is the user who started us, directly or through sudo.
    pub fn is_owner(&self) -> bool {
        self.uid.is_some_and(|uid| uid == Uid::current().as_raw() || Some(uid) == sudo_user())
    }
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, Temporary),
    Stdio { taken: std::cell::Cell<bool> },
}

impl Listener {
    pub async fn bind(endpoint: &Endpoint) -> Result<Self> {
        let bound = match endpoint {
            Endpoint::Tcp(address) => TcpListener::bind(address).await.map(Self::Tcp),
            Endpoint::Unix(path) => bind_private(path),
            Endpoint::Stdio => Ok(Self::Stdio { taken: false.into() }),
        };
        bound.map_err(|error| {
            let remedy = match (error.kind(), endpoint) {
                (ErrorKind::AddrInUse, Endpoint::Unix(_)) => {
                    "remove that file, or give --listen another path"
                }
                (ErrorKind::AddrInUse, _) => {
                    "stop what uses the port, or pick a free one with --listen 127.0.0.1:0"
                }
                _ => "give --listen another address",
            };
            Error::System(format!("cannot listen on {endpoint}: {error}; {remedy}"))
        })
    }

    /// With the port that the system picked.
    pub fn endpoint(&self) -> io::Result<Endpoint> {
        Ok(match self {
            Self::Tcp(listener) => Endpoint::Tcp(listener.local_addr()?),
            Self::Unix(_, file) => Endpoint::Unix(file.path().into()),
            Self::Stdio { .. } => Endpoint::Stdio,
        })
    }

    pub async fn accept(&self) -> io::Result<Peer> {
        match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Peer { uid: socket_owner(peer, stream.local_addr()?), stream: Box::new(stream) })
            }
            Self::Unix(listener, _) => {
                let (stream, _) = listener.accept().await?;
                Ok(Peer { uid: Some(stream.peer_cred()?.uid()), stream: Box::new(stream) })
            }
            Self::Stdio { taken } if taken.replace(true) => std::future::pending().await,
            Self::Stdio { .. } => {
                let stream = tokio::io::join(tokio::io::stdin(), tokio::io::stdout());
                Ok(Peer { uid: Some(Uid::current().as_raw()), stream: Box::new(stream) })
            }
        }
    }
}

/// The socket has mode 0600 from the moment that it exists.
fn bind_private(path: &Path) -> io::Result<Listener> {
    let mask = umask(Mode::from_bits_truncate(0o177));
    let bound = Temporary::create(|| Ok((UnixListener::bind(path)?, path.into())));
    umask(mask);
    let (listener, file) = bound?;
    give_to_sudo_user(path)?;
    Ok(Listener::Unix(listener, file))
}

/// The user whose socket on this host connects `from` to `to`, by the kernel's tables (proc_net_tcp(5)).
fn socket_owner(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    /// A table that changes while it is read can skip a row.
    const ATTEMPTS: usize = 3;
    let spell = |address: SocketAddr, six: bool| {
        let octets = match address.ip().to_canonical() {
            IpAddr::V4(ip) if six => ip.to_ipv6_mapped().octets().to_vec(),
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        let words = octets.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
        format!("{}:{:04X}", String::from_iter(words), address.port())
    };
    let tables = [("/proc/net/tcp", false), ("/proc/net/tcp6", true)];
    tables.repeat(ATTEMPTS).into_iter().find_map(|(table, six)| {
        let wanted = [spell(from, six), spell(to, six)];
        let table = std::fs::read_to_string(table).ok()?;
        table.lines().find_map(|row| match Vec::from_iter(row.split_whitespace())[..] {
            // A socket that its process has closed has no inode, and is listed under user 0.
            [_, local, remote, _, _, _, _, uid, _, inode, ..]
                if [local, remote] == wanted && inode != "0" =>
            {
                uid.parse().ok()
            }
            _ => None,
        })
    })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_loopback_peer_is_known_only_while_its_socket_is_open() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let to = listener.local_addr().unwrap();
        let client = TcpStream::connect(to).unwrap();
        let from = client.local_addr().unwrap();
        assert_eq!(socket_owner(from, to), Some(Uid::effective().as_raw()));
        drop(client);
        assert_eq!(socket_owner(from, to), None);
    }

    #[test]
    fn only_our_own_user_is_the_owner() {
        let is_owner = |uid| Peer { stream: Box::new(tokio::io::empty()), uid }.is_owner();
        assert!(is_owner(Some(Uid::current().as_raw())));
        assert!(!is_owner(Some(u32::MAX - 1)) && !is_owner(None));
    }

    #[test]
    fn addresses_are_loopback_unless_they_say_otherwise() {
        for text in ["2345", ":2345", "127.0.0.1:2345"] {
            assert_eq!(Endpoint::parse(text), Ok(Endpoint::Tcp(([127, 0, 0, 1], 2345).into())));
        }
        assert_eq!(Endpoint::parse("stub.sock"), Ok(Endpoint::Unix("stub.sock".into())));
        assert!(Endpoint::parse(":99999").is_err());
    }
}
