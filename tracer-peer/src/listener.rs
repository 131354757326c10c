//! The peer port. Any pod can reach it, so a connection costs little until it has shown a certificate.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, SystemTime};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use crate::error::{Error, Result};
use crate::{Channel, Identity, socket};

pub const MAX_HANDSHAKES: usize = 256;
pub const MAX_HANDSHAKES_PER_SOURCE: usize = 32;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Peers that have shown their certificate and wait for [`Listener::accept`].
const MAX_WAITING: usize = 64;
/// The pause after `accept` fails, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Dropping it closes the port.
pub struct Listener {
    port: u16,
    peers: mpsc::Receiver<Channel>,
    door: AbortHandle,
}

impl Listener {
    /// Listens on every address of both families, or of IPv4 where there is no IPv6. Needs a tokio runtime.
    pub fn bind(port: u16, identity: Identity) -> Result<Self> {
        Self::bind_to((Ipv6Addr::UNSPECIFIED, port).into(), identity.clone())
            .or_else(|_| Self::bind_to((Ipv4Addr::UNSPECIFIED, port).into(), identity))
    }

    pub fn bind_to(address: SocketAddr, identity: Identity) -> Result<Self> {
        let failed = |cause| Error::Listen { port: address.port(), cause };
        let socket = socket::listen(address).map_err(failed)?;
        let port = socket.local_addr().map_err(failed)?.port();
        let (admitted, peers) = mpsc::channel(MAX_WAITING);
        Ok(Self { port, peers, door: tokio::spawn(admit(socket, identity, admitted)).abort_handle() })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The next peer that completed mutual TLS. Cancelling it loses nothing.
    pub async fn accept(&mut self) -> Channel {
        match self.peers.recv().await {
            Some(channel) => channel,
            // The runtime is shutting down.
            None => std::future::pending().await,
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.door.abort();
    }
}

async fn admit(socket: TcpListener, identity: Identity, admitted: mpsc::Sender<Channel>) {
    let mut tasks = JoinSet::new();
    let mut open: VecDeque<(IpAddr, AbortHandle)> = VecDeque::new();
    loop {
        let (stream, source) = match socket.accept().await {
            Ok((stream, source)) => (stream, source.ip()),
            Err(error) => {
                tracing::debug!(%error, "cannot accept on the peer port");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        while tasks.try_join_next().is_some() {}
        open.retain(|(_, task)| !task.is_finished());
        let sources = open.iter().map(|(source, _)| *source);
        if let Some((_, task)) = to_evict(sources, source).and_then(|position| open.remove(position)) {
            task.abort();
            // Lets the aborted task close its socket before another is accepted.
            tokio::task::yield_now().await;
        }
        let attempt =
            tokio::time::timeout(HANDSHAKE_TIMEOUT, shake(stream, identity.clone(), admitted.clone()));
        let task = tasks.spawn(async move {
            if let Err(error) = attempt.await.unwrap_or_else(|late| Err(io::Error::from(late).into())) {
                tracing::debug!(%source, %error, "turned a caller away from the peer port");
            }
        });
        open.push_back((source, task));
    }
}

async fn shake(stream: TcpStream, identity: Identity, admitted: mpsc::Sender<Channel>) -> Result<()> {
    let stream = TlsAcceptor::from(identity.credentials(SystemTime::now())?.server).accept(stream).await?;
    // It fails only once the listener is gone, and then the peer is rightly dropped.
    let _ = admitted.send(Channel::new(stream)).await;
    Ok(())
}

/// Which of the open handshakes, oldest first, must make room for one from `newcomer`.
///
/// The oldest goes, and never the newcomer: pods are masqueraded to their node's address, so refusing that
/// address would let one idle pod shut its node's agent out.
fn to_evict(mut open: impl ExactSizeIterator<Item = IpAddr> + Clone, newcomer: IpAddr) -> Option<usize> {
    if open.clone().filter(|source| *source == newcomer).count() >= MAX_HANDSHAKES_PER_SOURCE {
        return open.position(|source| source == newcomer);
    }
    if open.len() < MAX_HANDSHAKES {
        return None;
    }
    let mut counts = HashMap::<IpAddr, usize>::new();
    for source in open.clone() {
        *counts.entry(source).or_default() += 1;
    }
    let most = *counts.values().max()?;
    open.position(|source| counts[&source] == most)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(number: usize) -> IpAddr {
        Ipv6Addr::from_bits(number as u128).into()
    }

    #[test]
    fn a_source_at_its_limit_loses_its_own_oldest() {
        let open = [vec![source(1)], vec![source(2); MAX_HANDSHAKES_PER_SOURCE]].concat();
        assert_eq!(to_evict(open.iter().copied(), source(2)), Some(1));
        assert_eq!(to_evict(open.iter().copied(), source(1)), None);
    }

    #[test]
    fn a_full_port_takes_from_the_busiest_source() {
        let mut open: Vec<_> = (0..MAX_HANDSHAKES).map(source).collect();
        assert_eq!(to_evict(open.iter().copied(), source(9999)), Some(0));
        open[20] = source(10);
        assert_eq!(to_evict(open.iter().copied(), source(9999)), Some(10));
    }
}
