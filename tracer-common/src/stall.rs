//! What a TCP socket tells when its open connection fails.

/// Offsets within a TCP socket, but for the first two.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct StallLayout {
    /// 0 if this kernel lacks one of the fields.
    pub known: u32,
    /// A shorter pause before a reset is of no interest.
    pub min_idle_jiffies: u32,
    pub skb_len: u32,
    pub timeouts: u32,
    pub rto: u32,
    pub last_data_at: u32,
    pub last_ack_at: u32,
    pub snd_nxt: u32,
    pub mss: u32,
    pub header_length: u32,
    pub bytes_acked: u32,
    pub delivered: u32,
    pub sacked: u32,
    /// Keeps the size a multiple of 8.
    pub unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Stall {
    pub acked_bytes: u64,
    pub acked_segments: u32,
    /// In jiffies: how long the peer had been silent when the data was first sent.
    pub idle: u32,
    /// With its TCP header.
    pub segment_length: u32,
    pub by_server: u8,
    pub sender_closed: u8,
    pub peer_closed: u8,
    pub later_arrived: u8,
}
