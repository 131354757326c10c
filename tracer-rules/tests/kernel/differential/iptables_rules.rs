//! Generates input for `iptables-restore` and `ipset restore`.

use std::net::SocketAddr;

use super::dice::Dice;

const TABLES: [(&str, &[&str]); 4] = [
    ("raw", &["PREROUTING", "OUTPUT"]),
    ("mangle", &["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"]),
    ("nat", &["PREROUTING", "INPUT", "OUTPUT", "POSTROUTING"]),
    ("filter", &["INPUT", "FORWARD", "OUTPUT"]),
];

/// Each set's type, and how many dimensions it has.
const IPSETS: [(&str, usize); 8] = [
    ("hash:ip", 1),
    ("hash:net", 1),
    ("bitmap:port", 1),
    ("hash:ip,port", 2),
    ("hash:net,iface", 2),
    ("hash:ip,port,ip", 3),
    ("hash:ip,port,net", 3),
    ("list:set", 1),
];

pub fn ipsets(dice: &mut Dice) -> String {
    let (mut script, suffix) = (String::new(), if dice.ipv6 { 6 } else { 4 });
    for (nth, (kind, _)) in IPSETS.into_iter().enumerate() {
        let options = match kind {
            "bitmap:port" => "range 0-65535",
            "list:set" => "",
            _ if dice.ipv6 => "family inet6",
            _ => "family inet",
        };
        script += &format!("create set{nth}v{suffix} {kind} {options} -exist\nflush set{nth}v{suffix}\n");
        for _ in 0..2 + 6 * kind.matches(',').count() + dice.below(3) {
            let parts = kind.split([':', ',']).skip(1).map(|part| match part {
                "ip" => dice.address().to_string(),
                "net" => dice.network().to_string(),
                "port" if kind == "bitmap:port" => dice.port().to_string(),
                "port" => format!("{}:{}", dice.pick(&["tcp", "udp"]), dice.port()),
                "iface" => dice.pick(&["eth1", "eth2", "br0", "physdev:port2"]).to_owned(),
                _ => format!("set{}v{suffix}", dice.below(2)),
            });
            let member = parts.collect::<Vec<_>>().join(",");
            let exception = if kind == "hash:net" { dice.maybe("nomatch") } else { "" };
            script += &format!("add set{nth}v{suffix} {member} {exception} -exist\n");
        }
    }
    script
}

struct Generator<'a> {
    dice: &'a mut Dice,
    table: &'a str,
    hook: &'a str,
    with_ipsets: bool,
}

pub fn generate(dice: &mut Dice, with_ipsets: bool) -> String {
    let mut script = String::new();
    for (table, hooks) in TABLES {
        let (mut heads, mut rules) = (String::new(), String::new());
        for hook in hooks {
            let drops = table != "nat" && dice.one_in(if table == "filter" { 4 } else { 40 });
            heads += &format!(
                ":{hook} {} [0:0]\n:{hook}-1 - [0:0]\n:{hook}-2 - [0:0]\n",
                if drops { "DROP" } else { "ACCEPT" }
            );
            for (depth, suffix) in ["", "-1", "-2"].into_iter().enumerate() {
                for _ in 0..dice.below(if matches!(table, "filter" | "nat") { 8 } else { 4 }) {
                    rules += &format!(
                        "-A {hook}{suffix} {}\n",
                        Generator { dice, table, hook, with_ipsets }.rule(depth)
                    );
                }
            }
        }
        script += &format!("*{table}\n{heads}{rules}COMMIT\n");
    }
    script
}

impl Generator<'_> {
    fn rule(&mut self, depth: usize) -> String {
        let protocol = self.dice.pick(&["", "tcp", "udp"]);
        let mut words = vec![if protocol.is_empty() { String::new() } else { format!("-p {protocol}") }];
        let mut kinds: Vec<_> = (0..1 + self.dice.below(2)).map(|_| self.dice.below(22)).collect();
        kinds.dedup();
        words.extend(kinds.into_iter().map(|kind| self.condition(kind, protocol)));
        words.push(self.dice.maybe("-m comment --comment \"it's a \\\"test\\\"\"").to_owned());
        words.push(self.target(depth, protocol));
        words.join(" ")
    }

    fn condition(&mut self, kind: usize, protocol: &str) -> String {
        let (dice, hook) = (&mut *self.dice, self.hook);
        let not = dice.maybe("! ");
        let (has_input, has_output) =
            (!matches!(hook, "OUTPUT" | "POSTROUTING"), !matches!(hook, "PREROUTING" | "INPUT"));
        let side = dice.pick(&["src", "dst"]);
        match kind {
            0 => format!("{not}-s {}", dice.network()),
            1 => format!("{not}-d {}", dice.network()),
            2 if has_input => format!("{not}-i {}", dice.pick(&["eth1", "eth+", "br0", "lo"])),
            3 if has_output => format!("{not}-o {}", dice.pick(&["eth2", "eth+", "br0", "lo"])),
            4 if !protocol.is_empty() => match dice.below(4) {
                0 => format!("-m {protocol} {not}--dport {}", dice.port()),
                1 => format!(
                    "-m {protocol} --sport {} {not}--dport {}",
                    dice.port_range(':'),
                    dice.port_range(':')
                ),
                2 if protocol == "tcp" => {
                    format!("-m tcp {not}{}", dice.pick(&["--syn", "--tcp-flags SYN,ACK ACK"]))
                }
                _ => format!("-m {protocol} {not}--sport {}", dice.port_range(':')),
            },
            5 if !protocol.is_empty() => {
                let option = dice.pick(&["sports", "dports", "ports"]);
                format!("-m multiport {not}--{option} {},{}", dice.port(), dice.port_range(':'))
            }
            6 => format!(
                "-m {} {not}--mark {:#x}{}",
                dice.pick(&["mark", "connmark"]),
                dice.mark(),
                dice.pick(&["", "/0x4103"])
            ),
            7 => format!("-m mark {not}--mark {0:#x}/{0:#x}", dice.mark()),
            8 => {
                let states = dice.pick(&[
                    "NEW",
                    "RELATED,ESTABLISHED",
                    "INVALID",
                    "UNTRACKED,NEW",
                    "DNAT",
                    "SNAT,DNAT",
                ]);
                format!("-m conntrack {not}--ctstate {states}")
            }
            9 => format!("-m state {not}--state {}", dice.pick(&["NEW", "ESTABLISHED", "UNTRACKED"])),
            10 => {
                let (state, end) = (dice.maybe("--ctstate NEW,INVALID"), dice.pick(&["orig", "repl"]));
                let option = match dice.below(5) {
                    0 => format!("{not}--ct{end}{side} {}", dice.network()),
                    1 => format!("{not}--ct{end}{side}port {}", dice.port_range(':')),
                    2 => format!("--ctdir {}", dice.pick(&["ORIGINAL", "REPLY"])),
                    3 => format!("{not}--ctstatus {}", dice.pick(&["CONFIRMED", "SEEN_REPLY"])),
                    _ => format!("{not}--ctproto 6"),
                };
                format!("-m conntrack {state} {option}")
            }
            11 => {
                let limit = if has_input { dice.maybe("--limit-iface-in") } else { "" };
                format!(
                    "-m addrtype {not}--{side}-type {} {limit}",
                    dice.pick(&["LOCAL", "LOCAL", "UNICAST", "MULTICAST"])
                )
            }
            12 => format!("-m iprange {not}--{side}-range {}", dice.address_range()),
            13 if !has_input => format!(
                "-m owner {not}--{}",
                dice.pick(&["uid-owner 1337", "uid-owner 0-999", "gid-owner 0", "socket-exists"])
            ),
            14 if hook == "PREROUTING" && self.table != "nat" => {
                format!(
                    "-m rpfilter {} {} {}",
                    dice.maybe("--loose"),
                    dice.maybe("--validmark"),
                    dice.pick(&["", "--invert"])
                )
            }
            15 if hook != "OUTPUT" => {
                format!("-m physdev {not}--physdev-{}", dice.pick(&["is-in", "in port2", "in port+"]))
            }
            16 if has_output && hook != "OUTPUT" => {
                format!(
                    "-m physdev {}",
                    dice.pick(&[
                        "! --physdev-is-bridged",
                        "--physdev-is-bridged",
                        "--physdev-is-bridged --physdev-out port3"
                    ])
                )
            }
            17 if self.table == "nat" => "-m statistic --mode random --probability 0.33333".to_owned(),
            17 if dice.one_in(4) => dice
                .pick(&[
                    "-m limit --limit 3/min --limit-burst 10",
                    "-m recent --rcheck --seconds 9 --reap --name seen",
                    "-m length --length 300:400",
                ])
                .to_owned(),
            18.. if self.with_ipsets => {
                let nth = dice.below(IPSETS.len());
                let sides: Vec<_> = (0..IPSETS[nth].1).map(|_| dice.pick(&["src", "dst", "dst"])).collect();
                format!(
                    "-m set {not}--match-set set{nth}v{} {}",
                    if dice.ipv6 { 6 } else { 4 },
                    sides.join(",")
                )
            }
            _ => format!("-m iprange --dst-range {0}-{0}", dice.address()),
        }
    }

    fn target(&mut self, depth: usize, protocol: &str) -> String {
        let dice = &mut *self.dice;
        match (dice.below(16), self.table) {
            (0..=3, _) if depth < 2 => {
                format!("{} {}-{}", dice.pick(&["-j", "-j", "-g"]), self.hook, depth + 1)
            }
            (4, _) => dice.pick(&["-j ACCEPT", "-j RETURN"]).to_owned(),
            (5 | 6, _) => format!(
                "-j MARK --{} {:#x}",
                dice.pick(&["set-mark", "or-mark", "xor-mark", "and-mark"]),
                dice.mark()
            ),
            (7, "mangle" | "nat" | "filter") => {
                format!(
                    "-j CONNMARK --{}",
                    dice.pick(&["save-mark", "restore-mark --nfmask 0x103", "set-mark 0x2/0x3"])
                )
            }
            (8, _) => dice
                .pick(&["", "-j NFLOG --nflog-prefix seen --nflog-group 5", "-m recent --set --name seen"])
                .to_owned(),
            (9, "raw") => dice.pick(&["-j NOTRACK", "-j CT --notrack"]).to_owned(),
            (9.., "nat") => self.translation(protocol),
            (10, _) | (11 | 12, "filter") => "-j DROP".to_owned(),
            (13, "filter") if protocol == "tcp" => "-j REJECT --reject-with tcp-reset".to_owned(),
            (14, "filter") if dice.ipv6 => {
                format!("-j REJECT {}", dice.maybe("--reject-with icmp6-adm-prohibited"))
            }
            (14, "filter") => format!("-j REJECT {}", dice.maybe("--reject-with icmp-host-prohibited")),
            (15, "filter") if !self.with_ipsets => {
                format!("-j NFQUEUE --queue-num 7 {}", dice.pick(&["", "--queue-bypass"]))
            }
            _ => "-j ACCEPT".to_owned(),
        }
    }

    fn translation(&mut self, protocol: &str) -> String {
        let dice = &mut *self.dice;
        match (self.hook, dice.below(4)) {
            ("POSTROUTING", 0 | 1) => "-j MASQUERADE".to_owned(),
            ("POSTROUTING" | "INPUT", _) => format!("-j SNAT --to-source {}", dice.host(2, 1)),
            (_, 0) if protocol.is_empty() => "-j REDIRECT".to_owned(),
            (_, 0) => format!("-j REDIRECT --to-ports {}", dice.port()),
            _ if protocol.is_empty() => format!("-j DNAT --to-destination {}", dice.address()),
            _ => format!("-j DNAT --to-destination {}", SocketAddr::new(dice.address(), dice.port())),
        }
    }
}
