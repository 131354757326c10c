//! Cluster DNS, and the resolver outside that it forwards to.

use anyhow::Result;
use serde_json::json;

use super::pod::Pod;
use super::{Cluster, api};
use crate::addresses::{CLUSTER_DNS, FABRIC, NODE1, NODE2, OUTSIDE};
use crate::host::KUBECONFIG;
use crate::wait;

/// More addresses than fit in a datagram without EDNS.
const CROWD: u8 = 60;

impl Cluster {
    pub(super) fn start_dns(&self) -> Result<()> {
        self.start_upstream()?;
        let corefile = format!(
            ".:53 {{
                kubernetes cluster.local in-addr.arpa ip6.arpa {{
                    kubeconfig {KUBECONFIG} lab
                }}
                forward . /etc/resolv.conf
            }}"
        );
        self.host(NODE2).write("/run/lab/Corefile", &corefile)?;
        let pod = Pod::new("coredns-0", NODE2, "coredns -conf /run/lab/Corefile");
        self.create_pod("kube-system", pod.label("k8s-app", "kube-dns").dns_policy("Default"))?;
        let ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53}]);
        let spec = json!({"clusterIP": CLUSTER_DNS, "selector": {"k8s-app": "kube-dns"}, "ports": ports});
        let service =
            json!({"metadata": {"name": "kube-dns", "labels": {"k8s-app": "kube-dns"}}, "spec": spec});
        self.api.create(&api::path("kube-system", "services"), &service)?;
        self.settle("kube-system")?;

        let client = self.create_pod("kube-system", Pod::client("dns-check", NODE1))?;
        let lookup = format!(
            "{} sh -ec 'getent ahostsv4 kube-dns; getent ahostsv4 api.partner.test.'",
            client.enter()
        );
        wait::until("cluster DNS", 60, || self.host(NODE1).run(&lookup))?;
        self.delete_pod(&client)
    }

    /// It knows a few names under `.test`, and asks nobody.
    fn start_upstream(&self) -> Result<()> {
        let (host, own, wrong) = (self.host(OUTSIDE), OUTSIDE.address().v4, FABRIC.address().v4);
        let crowd: String =
            (1..=CROWD).map(|index| format!("198.51.100.{index} crowd.partner.test\n")).collect();
        host.write("/run/lab/partner.hosts", &format!("{own} api.partner.test\n{crowd}"))?;
        let by_template = |zone: &str, class: &str, action: &str| {
            format!("{zone} {{\n template {class} {{\n {action}\n }}\n template ANY ANY\n}}\n")
        };
        let alias = |letter: &str| format!("{0}.{0}.{0}.test.", letter.repeat(60));
        let (names, mut aliases) =
            (["{{ .Name }}".to_owned(), alias("a"), alias("b"), alias("c")], String::new());
        for pair in names.windows(2) {
            aliases += &format!("answer \"{} 5 IN CNAME {}\"\n", pair[0], pair[1]);
        }
        let blocks = [
            by_template(
                "aliased.partner.test",
                "IN A",
                &format!("{aliases}answer \"{} 5 IN A {own}\"", names[3]),
            ),
            "api.partner.test crowd.partner.test {\n hosts /run/lab/partner.hosts\n}\n".to_owned(),
            by_template("wild.test", "IN A", &format!("answer \"{{{{ .Name }}}} 5 IN A {wrong}\"")),
            by_template("empty.test", "ANY ANY", "rcode NOERROR"),
            by_template("broken.test", "ANY ANY", "rcode SERVFAIL"),
            by_template(".", "ANY ANY", "rcode NXDOMAIN"),
        ];
        host.write("/run/lab/Corefile", &blocks.concat())?;
        host.spawn("upstream", "coredns -conf /run/lab/Corefile").map(drop)
    }
}
