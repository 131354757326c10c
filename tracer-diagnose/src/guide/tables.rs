use super::{Topic, topic};

pub const TOPIC: Topic = topic! {
    "Conntrack and full tables":
    NeighbourTableFull:
        "The count and the limit."
        "Raise the `gc_thresh` sysctls on that node."
    ConntrackTableFull:
        "The count, the limit, and the pods that fill the table."
        "Have those pods reuse connections, or raise kube-proxy's `conntrack.maxPerCore`."
    ConntrackStaleUdp:
        "The entry, and the command that deletes it."
        "Delete the entry, or have the client open a new socket."
    ConntrackInsertFailed:
        "The counter that rose."
        "Have NAT pick ports at random. For lookups, run NodeLocal DNSCache."
    ConntrackInvalid:
        "Which of the two it is, and the rule or reset that follows."
        "Route both directions through the node, or set kube-proxy's `conntrack.tcpBeLiberal`."
    SnatPortsExhausted:
        "The range, and who uses it."
        "Have those clients reuse connections, or give NAT more source addresses."
    EphemeralPortsExhausted:
        "The range, and what holds its ports."
        "Have the client reuse or close its connections, or widen `net.ipv4.ip_local_port_range`."
};
