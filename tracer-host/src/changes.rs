//! Tells the agent when to scan the topology again.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::netlink::{Message, Socket};
use crate::prelude::*;
use crate::{Context, Host, Result, sys};

/// A new pod is a burst of changes. This much of it is gathered into one scan.
const GATHER: Duration = Duration::from_millis(20);
/// However fast things change, scans are this far apart.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// While a veth is unresolved, the wait for the next scan doubles up to this.
const MAX_RETRY: Duration = Duration::from_secs(5);

const LISTEN: &str = "listen for changes of interfaces";
const GROUPS: i32 = libc::RTMGRP_LINK
    | libc::RTMGRP_TC
    | libc::RTMGRP_IPV4_IFADDR
    | libc::RTMGRP_IPV6_IFADDR
    | libc::RTMGRP_IPV4_ROUTE
    | libc::RTMGRP_IPV6_ROUTE;

/// Make this first, then call [`Host::topology`] and [`Changes::next`] in turn, and no pod is missed.
pub struct Changes {
    socket: AsyncFd<Socket>,
    unresolved: Arc<AtomicBool>,
    listens_to_pods: bool,
    changed: bool,
    last: Instant,
    retry: Duration,
}

impl Host {
    /// Needs a tokio runtime.
    pub fn changes(&self) -> Result<Changes> {
        let (socket, listens_to_pods) = self.subscribe_to_changes()?;
        // SAFETY: a `Socket` owns one descriptor all its life, and this one is never replaced.
        let socket = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) };
        Ok(Changes {
            socket: socket.context(LISTEN)?,
            listens_to_pods,
            unresolved: Arc::clone(&self.unresolved),
            changed: false,
            last: Instant::now(),
            retry: MIN_INTERVAL,
        })
    }

    /// Also says whether it hears of the pods' changes.
    pub(crate) fn subscribe_to_changes(&self) -> Result<(Socket, bool)> {
        let subscribe = || Socket::subscribe(libc::NETLINK_ROUTE, GROUPS.cast_unsigned());
        let socket = self.enter(self.node(), subscribe)?.context(LISTEN)?;
        // This takes CAP_NET_BROADCAST. Without it, polling finds what happens inside pods.
        let listens_to_pods = sys::enable(&socket, libc::SOL_NETLINK, libc::NETLINK_LISTEN_ALL_NSID).is_ok();
        Ok((socket, listens_to_pods))
    }
}

impl Changes {
    /// Resolves when a link, an address, a tc filter or a default route has changed. Cancelling it loses nothing.
    ///
    /// Nothing announces a namespace's first process, so it also resolves from time to time while the last
    /// scan left a veth unresolved.
    pub async fn next(&mut self) {
        if self.listens_to_pods && !self.unresolved.load(Ordering::Relaxed) {
            self.wait().await;
        } else if timeout_at(self.last + self.retry, self.wait()).await.is_err() {
            self.retry = MAX_RETRY.min(self.retry * 2);
        }
        if self.changed {
            sleep_until((Instant::now() + GATHER).max(self.last + MIN_INTERVAL)).await;
            drain(self.socket.get_mut());
            self.changed = false;
            self.retry = MIN_INTERVAL;
        }
        self.last = Instant::now();
    }

    async fn wait(&mut self) {
        while !self.changed {
            // This fails only while the runtime shuts down.
            let Ok(mut ready) = self.socket.readable_mut().await else { return sleep(MAX_RETRY).await };
            self.changed = drain(ready.get_inner_mut());
            if !self.changed {
                ready.clear_ready();
            }
        }
    }
}

/// Whether any waiting notification matters. Those that were lost may have.
pub(crate) fn drain(socket: &mut Socket) -> bool {
    let mut changed = false;
    socket.drain(|message| changed |= matters(message)).is_err() || changed
}

fn matters(message: Message<'_>) -> bool {
    match message.kind {
        // Its second byte is the prefix length.
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE => message.payload.get(1) == Some(&0),
        libc::RTM_NEWQDISC | libc::RTM_NEWTCLASS | libc::RTM_DELTCLASS => false,
        _ => true,
    }
}
