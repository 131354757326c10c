use super::{Topic, topic};

pub const TOPIC: Topic = topic! {
    "Over time":
    BackendExitedEarly:
        "The pod, and how long traffic still came."
        "Give the pod a `preStop` sleep that covers the gap, and a longer grace period."
    ConnectionReset:
        "The server."
        "Read the server's log, and keep clients' idle timeout below the server's."
    ConnectionStalled:
        "The two ends of the connection."
        "Ask `tracer explain`, which also tests the path with full-size packets."
    ConntrackEntryLost:
        "The idle time and conntrack's timeout."
        "Have the client send keep-alives, or raise the timeout."
    IdleDroppedOutside:
        "The idle time, and a keep-alive that covers it."
        "Have the client send keep-alives, or raise that device's idle timeout."
};
