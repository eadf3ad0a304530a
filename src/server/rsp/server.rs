//! The event loop: one client at a time, the waves' events, and the signals that end it all.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::acceptor::{Acceptor, Connection};
use super::framing::Input;
use super::listener::{Endpoint, Listener};
use super::session::{Ending, Session};
use super::stub::Origin;
use crate::control::Debugger;
use crate::model::{Error, Result};
use crate::server::monitor::Monitor;
use crate::target::Wake;

pub struct Server {
    /// `None` only while dropping.
    runtime: Option<Runtime>,
    listener: Listener,
    /// SIGINT, SIGTERM and SIGHUP.
    signals: [Signal; 3],
    /// Only the user who started us may connect.
    pub owner_only: bool,
    /// The waves run on while there is no client.
    pub live: bool,
}

fn system(error: io::Error) -> Error {
    Error::System(format!("cannot serve: {error}"))
}

impl Server {
    /// From here on, a signal waits for `serve` to clean up.
    pub fn bind(endpoint: &Endpoint) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(system)?;
        let (listener, signals) = runtime.block_on(async {
            let catch = |kind| signal(kind).map_err(system);
            let signals = [
                catch(SignalKind::interrupt())?,
                catch(SignalKind::terminate())?,
                catch(SignalKind::hangup())?,
            ];
            Ok((Listener::bind(endpoint).await?, signals))
        })?;
        Ok(Self { runtime: Some(runtime), listener, signals, owner_only: false, live: false })
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        self.listener.endpoint().map_err(system)
    }

    /// Serves until the program ends, a signal comes or `client` exits, and releases the GPU. Returns our exit
    /// status.
    pub fn serve(
        &mut self,
        mut debugger: Debugger,
        mut monitor: Monitor,
        symbol_files: &Path,
        client: Option<std::process::Command>,
    ) -> Result<u8> {
        let Self { runtime: Some(runtime), listener, signals, owner_only, live } = self else {
            return Ok(0);
        };
        runtime.block_on(async {
            let mut client = client.map(start).transpose()?;
            let origin = match listener {
                _ if client.is_some() => Origin::Child,
                Listener::Stdio { .. } => Origin::Parent,
                _ => Origin::Stranger,
            };
            let acceptor = Acceptor::new(listener, *owner_only);
            let clients = async {
                let mut released = false;
                loop {
                    let Some(connection) = acceptor.admit().await else { return Ok(Ending::Left) };
                    if released {
                        debugger.reattach()?;
                    }
                    let session = Session::new(&mut debugger, &mut monitor, symbol_files, origin)?;
                    let ending = tokio::select! {
                        biased;
                        ending = converse(session, connection) => ending,
                        never = acceptor.turn_away() => never,
                    };
                    if ending != Ending::Left || origin == Origin::Parent {
                        return Ok(ending);
                    }
                    if *live {
                        monitor.release(&mut debugger);
                        debugger.release(false)?;
                        released = true;
                    } else {
                        debugger.disconnect()?;
                    }
                    if origin == Origin::Stranger {
                        let waves =
                            if *live { "run until the next one comes" } else { "wait for the next one" };
                        eprintln!("the client has left, and the waves {waves}; Ctrl-C ends wavestub");
                    }
                }
            };
            let ending: Result<Ending> = tokio::select! {
                biased;
                ending = clients => ending,
                () = wait_for_shutdown(signals, &mut client) => Ok(Ending::Left),
            };
            monitor.release(&mut debugger);
            let kill = match ending {
                Ok(Ending::Killed | Ending::Faulted) => true,
                Ok(Ending::Detached) => false,
                _ => debugger.sustains_program(),
            };
            let released = debugger.release(kill);
            if client.is_some() {
                tokio::select! {
                    () = wait_for_shutdown(signals, &mut client) => {}
                    never = acceptor.turn_away() => never,
                }
            }
            let failed = match ending? {
                Ending::Lost(error) => return Err(error),
                Ending::Left | Ending::Detached | Ending::Killed | Ending::Exited(0) => debugger.failed_check,
                Ending::Faulted | Ending::Exited(_) => true,
            };
            released.map(|()| failed.into())
        })
    }
}

impl Drop for Server {
    /// A thread that waits on standard input would keep the runtime from ending.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn start(command: std::process::Command) -> Result<Child> {
    let name = command.get_program().display().to_string();
    let started = Command::from(command).kill_on_drop(true).spawn();
    started.map_err(|error| {
        Error::System(format!("cannot start {name}: {error}; install it, or connect by hand"))
    })
}

/// Waits for a signal, or for the client that we started to exit. Either way, that client is gone afterwards.
async fn wait_for_shutdown([interrupt, terminate, hangup]: &mut [Signal; 3], client: &mut Option<Child>) {
    // On a shared terminal, Ctrl-C is meant for the client.
    let alone = client.is_none();
    let exit = async {
        match client {
            Some(client) => {
                let crash = client.wait().await.ok().filter(|status| status.code().is_none());
                crash.inspect(|status| log::warn!("the debugger has died ({status})"));
            }
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        _ = interrupt.recv(), if alone => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
        () = exit => {}
    }
    *client = None;
}

async fn converse(mut session: Session<'_>, Connection { peer, mut framer, first }: Connection) -> Ending {
    let mut stream = peer.stream;
    let mut buffer = vec![0; 4096];
    // A host thread's stop raises SIGCHLD.
    let mut children = signal(SignalKind::child()).ok();
    let mut interrupts = signal(SignalKind::interrupt()).ok();
    let mut inputs = std::collections::VecDeque::from([Input::Packet(first)]);
    loop {
        // One reply is sent before the next packet is read, so a client that never reads cannot fill our memory.
        if let Some(input) = inputs.pop_front() {
            session.receive(input);
        } else {
            tokio::select! {
                biased;
                read = stream.read(&mut buffer) => match read {
                    Ok(length @ 1..) => inputs.extend(buffer[..length].iter().filter_map(|byte| framer.push(*byte))),
                    _ => return session.hung_up(),
                },
                Some(()) = async { interrupts.as_mut()?.recv().await } => session.hear_ctrl_c(),
                () = until(session.wake()) => session.poll(),
                Some(()) = async { children.as_mut()?.recv().await } => session.poll(),
            }
        }
        let output = std::mem::take(&mut session.output);
        let sent =
            output.is_empty() || (stream.write_all(&output).await.is_ok() && stream.flush().await.is_ok());
        if let Some(ending) = session.ending.take().or((!sent).then_some(Ending::Left)) {
            return ending;
        }
    }
}

async fn until(wake: Option<Wake<'_>>) {
    let Some(wake) = wake else { return std::future::pending().await };
    match wake {
        Wake::Now => tokio::task::yield_now().await,
        Wake::Soon => sleep(Duration::from_millis(1)).await,
        Wake::Readable(events) => match events.try_clone_to_owned().and_then(pipe::Receiver::from_owned_fd) {
            Ok(events) => drop(timeout(Duration::from_millis(20), events.readable()).await),
            Err(_) => sleep(Duration::from_millis(1)).await,
        },
    }
}
