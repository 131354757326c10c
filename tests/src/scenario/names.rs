//! What scenarios about names need: a pod's resolver files, and a client with another C library.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Scenario;
use crate::addresses::{CLUSTER_DNS, Machine, OUTSIDE};
use crate::cluster::pod::Pod;

const LOOKUP_SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients/lookup.c");

impl Scenario {
    /// Covers one of a pod's files under /etc with this text, in that pod alone.
    pub fn write_etc(&self, pod: &str, file: &str, text: &str) -> Result<()> {
        let source = format!("/run/lab/{}-{pod}-{file}", self.namespace);
        self.cluster().host(self.pod(pod)?.spec.node).write(&source, text)?;
        self.inside(pod, &format!("mount --bind {source} /etc/{file}")).map(drop)
    }

    /// What the kubelet writes for a `dnsConfig` with these further suffixes and these options.
    pub fn configure_dns(&self, pod: &str, suffixes: &str, options: &str) -> Result<()> {
        let search =
            format!("{}.svc.cluster.local svc.cluster.local cluster.local {suffixes}", self.namespace);
        let text = format!("search {search}\nnameserver {CLUSTER_DNS}\noptions ndots:5 {options}\n");
        self.write_etc(pod, "resolv.conf", &text)
    }

    /// Serves a port at `api.partner.test` until the mend.
    pub fn serve_partner(&self, port: u16) -> Result<()> {
        let server =
            self.cluster().host(OUTSIDE).spawn_app("partner", &format!("lab-app serve --port {port}"))?;
        self.defer(move |cluster| cluster.host(OUTSIDE).stop(&server));
        Ok(())
    }

    /// Starts a pod whose main process is linked with musl. In it, `musl-lookup NAME` says what that finds.
    pub fn start_musl_client(&self, name: &str, node: Machine) -> Result<()> {
        let program = self.cluster().host(node).path("/run/lab/bin/musl-lookup");
        if !program.exists() {
            let built = Command::new("musl-gcc").arg("-o").arg(program).arg(LOOKUP_SOURCE).status();
            ensure!(built.context("cannot run musl-gcc; install musl-tools")?.success(), "musl-gcc failed");
        }
        let pod = self.start(Pod::new(name, node, "musl-lookup --idle"))?;
        pod.await_ready()
    }
}
