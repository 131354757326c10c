//! The oldest process of each container that has been looked for. Finding one takes a walk through /proc.

use tracer_host::Host;

use crate::prelude::*;

/// By the pod's UID and the container's name. While a process lives, none can become older than it.
#[derive(Default)]
pub struct Containers(Mutex<HashMap<(String, String), Process>>);

impl Containers {
    /// As it is now, if it still runs.
    pub fn oldest(&self, host: &Host, pod: &Pod, container: &str) -> Option<Process> {
        let known = self.0.lock().get(&(pod.uid.clone(), container.to_owned()))?.clone();
        host.process_again(&known)
    }

    /// The UID of a pod that had a process in that namespace.
    pub fn pod_in(&self, netns: NetnsId) -> Option<String> {
        self.0.lock().iter().find(|(_, process)| process.netns == netns).map(|((uid, _), _)| uid.clone())
    }

    pub fn add(&self, pod: &Pod, container: &str, oldest: Process) {
        self.0.lock().insert((pod.uid.clone(), container.to_owned()), oldest);
    }

    /// Forgets those that have ended. It blocks.
    pub fn sweep(&self, host: &Host) {
        self.0.lock().retain(|_, process| host.is_running(process));
    }
}
