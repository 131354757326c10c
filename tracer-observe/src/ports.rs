//! A set of ports against which whole tables are held, so it is no hash table.

const BUCKETS: usize = 16384;

pub struct PortSet(Box<[bool; BUCKETS]>);

impl FromIterator<u16> for PortSet {
    fn from_iter<I: IntoIterator<Item = u16>>(ports: I) -> Self {
        let mut buckets = Box::new([false; BUCKETS]);
        ports.into_iter().for_each(|port| buckets[usize::from(port) % BUCKETS] = true);
        Self(buckets)
    }
}

impl PortSet {
    /// Four ports share each answer.
    #[inline(always)]
    pub fn may_hold(&self, port: u16) -> bool {
        self.0[usize::from(port) % BUCKETS]
    }
}
