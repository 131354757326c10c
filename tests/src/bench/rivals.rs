//! The tools that people use today to see drops. What they print is thrown away, which is its cheapest fate.

use anyhow::{Context, Result};

use super::rig::{CLIENT, Rig};
use crate::process::Process;

/// Prints each drop in the node's namespace, whose inode is its argument.
const PRINT_DROPS: &str = r#"tracepoint:skb:kfree_skb {
    $skb = (struct sk_buff *)args->skbaddr;
    if ($skb->dev->nd_net.net->ns.inum == $1) {
        $ip = (struct iphdr *)($skb->head + $skb->network_header);
        printf("%s %s %d %s\n", ntop($ip->saddr), ntop($ip->daddr), args->reason, ksym(args->location));
    }
}"#;
const TRACE_ALL: &str =
    "table ip tracing { chain every { type filter hook prerouting priority raw - 1; meta nftrace set 1; }; }";

#[derive(Clone, Copy, PartialEq)]
pub enum Rival {
    Bpftrace,
    Tcpdump,
    NftTrace,
}

impl Rival {
    pub const ALL: [Self; 3] = [Self::Bpftrace, Self::Tcpdump, Self::NftTrace];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bpftrace => "bpftrace",
            Self::Tcpdump => "tcpdump",
            Self::NftTrace => "nft monitor trace",
        }
    }

    /// Runs `work` while the tool watches. If it cannot, standard error says why and there is no result.
    pub fn beside<T>(self, rig: &Rig, work: impl FnOnce(&Process) -> Result<T>) -> Result<Option<T>> {
        let host = rig.host();
        let (command, undo) = match self {
            Self::Bpftrace => {
                host.write("/run/lab/drops.bt", PRINT_DROPS)?;
                let start = "mount -t tracefs none /sys/kernel/tracing; \
                             exec bpftrace /run/lab/drops.bt $(stat -Lc %i /proc/self/ns/net)";
                (format!("unshare --mount sh -ec '{start}'"), "")
            }
            Self::Tcpdump => (format!("tcpdump -Z root -ni to-{CLIENT}"), ""),
            Self::NftTrace => {
                host.run(&format!("nft '{TRACE_ALL}'"))?;
                ("nft monitor trace".to_owned(), "nft delete table ip tracing")
            }
        };
        let daemon = host.spawn("rival", &format!("{command} >/dev/null"))?;
        let result =
            match Process::of(host, &daemon).and_then(|process| process.await_rest().map(|()| process)) {
                Ok(process) => work(&process).with_context(|| format!("beside {}", self.name())).map(Some),
                Err(error) => {
                    eprintln!("{} cannot run here: {error:#}\n{}", self.name(), daemon.last_lines(5));
                    Ok(None)
                }
            };
        host.stop(&daemon)?;
        host.run(undo)?;
        result
    }
}

/// What the table says of a tool that gave no result.
pub const CANNOT_RUN: &str = "cannot run here";
