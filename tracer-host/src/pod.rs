//! Tells which pod a process belongs to, with no runtime socket.

/// A UUID, or the 32 digits of the hash that a static pod has in its place.
fn is_uid(text: &str) -> bool {
    matches!(text.len(), 32 | 36) && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// The pod's UID in `/proc/PID/cgroup`: `podUID` under cgroupfs, `…-podUID.slice` under systemd.
pub fn uid_in_cgroup(cgroup: &str) -> Option<String> {
    // CRI-O's monitor is a node process that is charged to the pod.
    let paths = cgroup.lines().filter(|path| !path.contains("conmon"));
    // Read from the end, since a cluster may run inside another's pod.
    paths.flat_map(|path| path.rsplit('/')).find_map(|part| {
        let uid = match part.strip_suffix(".slice") {
            Some(slice) => slice.rsplit_once("-pod")?.1.replace('_', "-"),
            None => part.strip_prefix("pod")?.to_owned(),
        };
        is_uid(&uid).then_some(uid)
    })
}

/// The files that the kubelet made for one container and mounted into it.
///
/// Only the source of a mount counts. The node, and a pod that mounts the kubelet's folder, have mount
/// points under every pod's folder, but none of these files as a source.
#[derive(Debug, Default)]
pub struct Mounts {
    /// The pod whose `etc-hosts` is mounted on `/etc/hosts`.
    hosts_of: Option<String>,
    /// The pod and the container of the termination log, which a pod may mount anywhere.
    log_of: Option<(String, String)>,
}

impl Mounts {
    pub fn parse(mountinfo: impl Iterator<Item = String>) -> Self {
        let mut mounts = Self::default();
        for line in mountinfo {
            let mut fields = line.split(' ').skip(3);
            let (Some(source), Some(target)) = (fields.next(), fields.next()) else { continue };
            let parts: Vec<&str> = source.trim_end_matches("//deleted").split('/').collect();
            // The source is relative to its file system, which may begin at `pods` itself.
            match parts[..] {
                [.., "pods" | "", uid, "etc-hosts"] if is_uid(uid) && target == "/etc/hosts" => {
                    mounts.hosts_of = Some(uid.to_owned());
                }
                [.., "pods" | "", uid, "containers", container, _]
                    if is_uid(uid) && (mounts.log_of.is_none() || target == "/dev/termination-log") =>
                {
                    mounts.log_of = Some((uid.to_owned(), container.to_owned()));
                }
                _ => {}
            }
        }
        mounts
    }

    pub fn pod_uid(&self) -> Option<&str> {
        self.hosts_of.as_deref().or(self.log_of.as_ref().map(|(uid, _)| uid.as_str()))
    }

    pub fn container_in(&self, pod_uid: &str) -> Option<&str> {
        self.log_of.as_ref().filter(|(uid, _)| uid == pod_uid).map(|(_, container)| container.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "3f1c9a52-7d0e-4b6a-9c11-0a5e2d7b8f43";
    const OTHER: &str = "b0d4e6f8a1c3579bdf02468ace13579b";

    fn mounts(pairs: &[(&str, &str)]) -> Mounts {
        let line =
            |(source, target): &(&str, &str)| format!("41 30 8:1 {source} {target} rw - ext4 /dev/sda1 rw");
        Mounts::parse(pairs.iter().map(line).map(|line| line.replace("UID", UID).replace("OTHER", OTHER)))
    }

    #[test]
    fn reads_both_cgroup_drivers() {
        let escaped = UID.replace('-', "_");
        for path in [
            format!("0::/kubepods/burstable/pod{UID}/9e1f"),
            format!("12:pids:/\n11:cpu,cpuacct:/kubepods/pod{UID}/9e1f\n0::/"),
            format!("0::/kubepods.slice/kubepods-pod{escaped}.slice/cri-containerd-9e1f.scope"),
            format!("0::/../../kubelet-kubepods-besteffort-pod{escaped}.slice/crio-9e1f.scope"),
            format!("0::/kubepods/pod{OTHER}/77aa/kubelet/kubepods/pod{UID}/9e1f"),
        ] {
            assert_eq!(uid_in_cgroup(&path).as_deref(), Some(UID), "{path}");
        }
        assert_eq!(uid_in_cgroup(&format!("0::/kubepods/pod{OTHER}/9e1f")).as_deref(), Some(OTHER));
    }

    #[test]
    fn a_node_process_has_no_pod_in_its_cgroup() {
        let conmon = format!("0::/kubepods/pod{UID}/crio-conmon-9e1f.scope");
        for path in ["", "0::/", "0::/system.slice/podman.service", "0::/machine-pod.slice", &conmon] {
            assert_eq!(uid_in_cgroup(path), None, "{path}");
        }
    }

    #[test]
    fn reads_the_pod_and_the_container_from_mounts() {
        for folder in ["/var/lib/kubelet/pods", "/pods", ""] {
            let hosts = format!("{folder}/UID/etc-hosts//deleted");
            let log = format!("{folder}/UID/containers/web/5c1d22aa");
            let found = mounts(&[("/", "/"), (&hosts, "/etc/hosts"), (&log, "/tmp/last-words")]);
            assert_eq!((found.pod_uid(), found.container_in(UID)), (Some(UID), Some("web")));
            assert_eq!(found.container_in(OTHER), None);
        }
    }

    #[test]
    fn seeing_the_kubelets_folder_does_not_make_a_pod() {
        let mut seen = vec![
            ("/var/lib/kubelet", "/var/lib/kubelet"),
            ("/", "/var/lib/kubelet/pods/OTHER/volumes/kubernetes.io~projected/token"),
            (
                "/var/lib/kubelet/pods/OTHER/volumes/x/y",
                "/var/lib/kubelet/pods/OTHER/volume-subpaths/x/web/0",
            ),
            ("/var/lib/kubelet/pods/OTHER/etc-hosts", "/mnt/hosts"),
        ];
        assert_eq!(mounts(&seen).pod_uid(), None);
        seen.push(("/var/lib/kubelet/pods/UID/etc-hosts", "/etc/hosts"));
        assert_eq!(mounts(&seen).pod_uid(), Some(UID));
    }
}
