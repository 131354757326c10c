//! Remembers the agent's own queries, so that none is taken for an application's.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracer_evidence::net::{Flow, Protocol};

use crate::Result;
use crate::probe::socket::{ClientSocket, Unconnected};

const MAX_FLOWS: usize = 1024;
/// After this long, the port may be an application's.
const MEMORY: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Sent(Mutex<VecDeque<(Flow, Instant)>>);

impl Sent {
    /// The lock is held meanwhile, since a SYN can fail before its port is known here.
    pub(super) fn connect(
        &self,
        protocol: Protocol,
        server: SocketAddr,
    ) -> Result<Result<ClientSocket, Unconnected>> {
        let mut flows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let socket = ClientSocket::connect(protocol, server)?;
        flows.truncate(MAX_FLOWS - 1);
        if let Ok(socket) = &socket {
            flows.push_front((socket.flow, Instant::now()));
        }
        Ok(socket)
    }

    pub(super) fn holds(&self, flow: Flow) -> bool {
        let (flows, now) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        // A network plugin may change the server's address in the socket.
        let is_it = |sent: &Flow| (sent.protocol, sent.client) == (flow.protocol, flow.client);
        flows.iter().take_while(|(_, at)| now - *at < MEMORY).any(|(sent, _)| is_it(sent))
    }
}
