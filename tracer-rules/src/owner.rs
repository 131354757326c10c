//! Who wrote a rule, judged by names.

use tracer_evidence::rules::Owner::{self, *};

use crate::model::{BaseChain, Chain, Hook, Rule, Statement, Test, Value, Verdict, meta};

/// In each list the first prefix that fits decides.
const TABLES: &[(&str, Owner)] = &[
    ("kube-proxy", KubeProxy),
    ("kube-network-policies", KubeNetworkPolicies),
    ("kindnet-network-policies", KubeNetworkPolicies),
    ("kindnet", Cni),
    ("kube-router", KubeRouter),
    ("calico", Calico),
    ("flannel", Flannel),
    ("cni_hostport", Portmap),
    ("cni_plugins", Cni),
    ("docker-bridges", Docker),
    ("firewalld", Firewalld),
    ("istio", Istio),
];

const CHAINS: &[(&str, Owner)] = &[
    ("KUBE-ROUTER-", KubeRouter),
    ("KUBE-POD-FW-", KubeRouter),
    ("KUBE-NWPLCY-", KubeRouter),
    ("KUBE-KUBELET-", Kubelet),
    ("KUBE-IPTABLES-HINT", Kubelet),
    ("KUBE-MARK-DROP", Kubelet),
    ("KUBE-", KubeProxy),
    ("cali-", Calico),
    ("CILIUM_", Cilium),
    ("OLD_CILIUM_", Cilium),
    ("FLANNEL-", Flannel),
    ("CNI-HOSTPORT-", Portmap),
    ("CNI-DN-", Portmap),
    ("CNI-", Cni),
    ("IP-MASQ", Cni),
    ("KIND-MASQ-AGENT", Cni),
    ("DOCKER", Docker),
    ("ufw-", Ufw),
    ("ufw6-", Ufw),
    ("ISTIO_", Istio),
    ("PROXY_INIT_", Linkerd),
];

const COMMENTS: &[(&str, Owner)] = &[
    ("cali:", Calico),
    ("cilium", Cilium),
    ("flanneld ", Flannel),
    ("kube-router ", KubeRouter),
    ("rule to explicitly ACCEPT traffic that comply", KubeRouter),
    ("kubernetes ", KubeProxy),
    ("proxy-init/", Linkerd),
];

/// firewalld's chains when it writes iptables rules.
const FIREWALLD_SUFFIXES: &[&str] = &["_ZONES", "_POLICIES", "_direct"];
const FIREWALLD_PREFIXES: &[&str] = &["IN_", "FWD_", "FWDI_", "FWDO_", "PRE_", "POST_"];

/// The chains that a tool makes for the administrator's own rules.
const FOR_USERS: &[&str] = &["DOCKER-USER", "CNI-ADMIN"];

/// The chains of which kube-proxy has one for each Service or endpoint.
const PER_SERVICE: &[&str] = &["KUBE-SVC-", "KUBE-SEP-", "KUBE-SVL-", "KUBE-EXT-", "KUBE-XLB-", "KUBE-FW-"];
const PER_SERVICE_NFT: &[&str] = &["service-", "endpoint-", "external-", "local-", "firewall-"];

fn by_prefix(prefixes: &[(&str, Owner)], name: &str) -> Option<Owner> {
    prefixes.iter().find(|(prefix, _)| name.starts_with(prefix)).map(|&(_, owner)| owner)
}

pub fn of_chain(table: &str, chain: &str) -> Option<Owner> {
    by_prefix(TABLES, table).or_else(|| by_prefix(CHAINS, chain))
}

pub fn is_per_service(table: &str, chain: &str) -> bool {
    let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|prefix| chain.starts_with(prefix));
    has_prefix(PER_SERVICE) || table == "kube-proxy" && chain.contains('/') && has_prefix(PER_SERVICE_NFT)
}

/// The firewall that sets the policies of a table with these chains.
pub fn manager<'a>(chains: impl Iterator<Item = &'a str>) -> Owner {
    let owners: Vec<_> = chains
        .filter_map(
            |chain| if chain.ends_with("_ZONES") { Some(Firewalld) } else { by_prefix(CHAINS, chain) },
        )
        .collect();
    [Firewalld, Ufw, Docker].into_iter().find(|manager| owners.contains(manager)).unwrap_or(Unknown)
}

pub fn of_policy(chain: &BaseChain) -> Owner {
    match by_prefix(TABLES, &chain.table.name).unwrap_or(chain.manager) {
        Docker if chain.hook != Hook::Forward => Unknown,
        owner => owner,
    }
}

/// `manager` is that of the rule's table.
pub fn of_rule(chain: &Chain, index: usize, manager: Owner) -> Owner {
    let rule = &chain.rules[index];
    if FOR_USERS.contains(&chain.name.as_str()) && !ends_with(rule, &Verdict::Return) {
        return Unknown;
    }
    let is_firewalld = |name: &str| {
        FIREWALLD_SUFFIXES.iter().any(|suffix| name.contains(suffix))
            || FIREWALLD_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    let by_name = |name: &str| {
        of_chain(&chain.table.name, name)
            .or((manager == Firewalld && is_firewalld(name)).then_some(Firewalld))
    };
    by_name(&chain.name)
        .or_else(|| rule.comments().find_map(|comment| by_prefix(COMMENTS, comment)))
        .or_else(|| by_name(rule.target()?))
        .or_else(|| serves_docker_bridge(rule).then_some(Docker))
        .or_else(|| (manager == Firewalld && is_final_reject(chain, index)).then_some(Firewalld))
        .unwrap_or(Unknown)
}

fn ends_with(rule: &Rule, verdict: &Verdict) -> bool {
    matches!(rule.statements.last(), Some(Statement::Verdict(last)) if last == verdict)
}

/// Docker accepts and masquerades in the built-in chains, with no comment.
fn serves_docker_bridge(rule: &Rule) -> bool {
    let names_bridge = rule.statements.iter().any(|statement| {
        matches!(statement, Statement::Test(Test::Compare { value: Value::Meta(meta::IIFNAME | meta::OIFNAME), data, .. })
            if data.starts_with(b"docker0\0"))
    });
    names_bridge
        && (ends_with(rule, &Verdict::Accept)
            || rule.flattened().any(|part| matches!(part, Statement::Nat(_))))
}

/// firewalld ends a built-in chain with a rule that rejects everything.
fn is_final_reject(chain: &Chain, index: usize) -> bool {
    let mut parts = chain.rules[index].flattened().filter(|part| **part != Statement::Counter);
    index + 1 == chain.rules.len() && matches!(parts.next(), Some(Statement::Reject(_)))
}
