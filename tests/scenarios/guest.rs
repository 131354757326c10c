//! Legacy iptables, ipset and IPVS, which run only in a QEMU guest.

use crate::prelude::*;

fn healthy() -> Result<Scenario> {
    require_guest()?;
    Scenario::healthy()
}

fn healthy_with_ipvs() -> Result<Scenario> {
    require_guest()?;
    Scenario::healthy_in(Settings { proxy_mode: ProxyMode::Ipvs, ..Settings::from_env()? })
}

#[test]
#[ignore = "needs root and a guest"]
fn guest_legacy_rule() -> Result<()> {
    let s = healthy()?;
    let rule = "FORWARD -p tcp -m multiport --dports 25,7150:7190 -j DROP";
    s.insert_rule(NODE2, "iptables-legacy", rule)?;
    let call = s.call("shopper", "catalog:7100");
    call.gives(fault("timeout", "firewall-rule").names(&["legacy", rule]).on(NODE2))?;
    s.mend()?;
    call.works()
}

#[test]
#[ignore = "needs root and a guest"]
fn guest_legacy_rule_over_ipv6() -> Result<()> {
    let s = healthy()?;
    let rule = "FORWARD -p tcp -m tcp --dport 7180 -j REJECT --reject-with tcp-reset";
    s.insert_rule(NODE2, "ip6tables-legacy", rule)?;
    let call = s.call("shopper", &format!("[{}]:7180", s.pod("catalog-0")?.address.v6));
    call.gives(fault("refused", "firewall-rule").names(&["legacy", rule]).on(NODE2))?;
    s.mend()?;
    call.works()
}

#[test]
#[ignore = "needs root and a guest"]
fn guest_both_backends_hold_rules() -> Result<()> {
    let s = healthy()?;
    s.insert_rule(NODE1, "iptables-legacy", "FORWARD -p tcp --dport 25 -j DROP")?;
    let call = s.call("shopper", "catalog:7100");
    call.gives(success().also("warning", "iptables-backends-mixed"))?;
    // The legacy table stays behind, empty.
    s.mend()?;
    call.gives(success().without("iptables-backends-mixed")).map(drop)
}

#[test]
#[ignore = "needs root and a guest"]
fn guest_ipset_rule() -> Result<()> {
    let s = healthy()?;
    let range = NODE1.pod_range().v4;
    s.change(
        NODE2,
        &format!("ipset create suspects hash:net; ipset add suspects {range}"),
        "ipset destroy suspects",
    )?;
    let rule = "FORWARD -p tcp -m tcp --dport 7180 -m set --match-set suspects src -j DROP";
    s.insert_rule(NODE2, "iptables", rule)?;
    let call = s.call("shopper", "catalog:7100");
    call.gives(fault("timeout", "firewall-rule").names(&[rule]).on(NODE2))?;
    s.on(NODE2, &format!("ipset add suspects {} nomatch", s.pod("shopper")?.address.v4))?;
    call.works()
}

#[test]
#[ignore = "needs root and a guest"]
fn guest_ipvs_target_port_closed() -> Result<()> {
    let s = healthy_with_ipvs()?;
    let servers = s.on(NODE1, &format!("ipvsadm -Ln -t {}:7100", s.cluster_ip("catalog")?))?;
    ensure!(servers.contains(&format!("{}:7180", s.pod("catalog-0")?.address.v4)), "IPVS holds:\n{servers}");
    s.serve("catalog-0", "--port 7255")?;
    let call = s.call("shopper", "catalog:7100");
    call.gives(fault("refused", "service-target-port-closed").names(&["7180", "7255"]).on(NODE2))?;
    s.serve("catalog-0", "--port 7180")?;
    call.works()
}

#[test]
#[ignore = "needs root and a guest"]
fn guest_ipvs_selector_typo_and_wrong_port() -> Result<()> {
    let s = healthy_with_ipvs()?;
    s.call("shopper", "catalog:7443").gives(fault("refused", "service-port-not-exposed").names(&["7100"]))?;
    s.patch_service("catalog", json!({"selector": {"app": "catalgo"}}))?;
    let call = s.call("shopper", "catalog:7100");
    call.gives(fault("refused", "service-selector-mismatch").names(&["catalgo", "catalog-0"]))?;
    s.patch_service("catalog", json!({"selector": {"app": "catalog"}}))?;
    call.works()
}

#[test]
#[ignore = "needs root and a guest"]
fn guest_ipvs_rules_missing() -> Result<()> {
    let s = healthy_with_ipvs()?;
    s.pause_proxy(NODE1)?;
    s.service("search", json!({"selector": {"app": "catalog"}}))?;
    let call = s.call("shopper", "search:7100");
    call.gives(fault("timeout", "service-rules-missing").names(&["kube-proxy"]).on(NODE1))?;
    s.mend()?;
    call.works()
}
