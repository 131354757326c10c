//! Generates input for `nft -f`.

use std::net::SocketAddr;

use super::dice::Dice;

const IP_HOOKS: [&str; 5] = ["prerouting", "input", "forward", "output", "postrouting"];

struct Generator<'a> {
    dice: &'a mut Dice,
    family: &'a str,
    /// `ip` or `ip6`.
    ip: &'a str,
    hook: &'a str,
    kind: &'a str,
    base: String,
}

pub fn generate(dice: &mut Dice) -> String {
    let ip = if dice.ipv6 { "ip6" } else { "ip" };
    let mut script = String::new();
    for family in ["ip", "ip6", "inet", "bridge", "netdev"] {
        script += &format!("table {family} t\ndelete table {family} t\n");
    }
    for family in [ip, "inet", "bridge", "netdev"] {
        script += &format!("table {family} t {{\n{}", sets(dice));
        let hooks = if family == "netdev" { &["ingress"][..] } else { &IP_HOOKS };
        for (hook, kind) in hooks.iter().flat_map(|&hook| [(hook, "filter"), (hook, "nat"), (hook, "route")])
        {
            let is_ip = family == ip || family == "inet";
            let exists = kind == "filter"
                || is_ip && (kind == "nat" && hook != "forward" || kind == "route" && hook == "output");
            if exists && !dice.one_in(if is_ip { 4 } else { 2 }) {
                script +=
                    &Generator { dice, family, ip, hook, kind, base: format!("{kind}-{hook}") }.chains();
            }
        }
        script += "}\n";
    }
    script
}

fn sets(dice: &mut Dice) -> String {
    let address = if dice.ipv6 { "ipv6_addr" } else { "ipv4_addr" };
    let hosts = dice.several(|dice| dice.address().to_string()).join(", ");
    let networks = dice.several(|dice| dice.network().to_string()).join(", ");
    let service =
        |dice: &mut Dice| format!("{} . {} . {}", dice.address(), dice.pick(&["tcp", "udp"]), dice.port());
    let services = [dice.several(service), dice.several(service)].concat().join(", ");
    let ranges = format!("{} . {}", dice.network(), dice.port_range('-'));
    let verdicts = dice.several(|dice| dice.port().to_string()).into_iter().map(|port| {
        format!(
            "tcp . {port} comment \"port {port}\" : {}",
            dice.pick(&["drop", "accept", "return", "continue"])
        )
    });
    format!(
        "set hosts {{ type {address}; elements = {{ {hosts} }}; }}
        set networks {{ type {address}; flags interval; auto-merge; elements = {{ {networks} }}; }}
        set services {{ type {address} . inet_proto . inet_service; elements = {{ {services} }}; }}
        set ranges {{ type {address} . inet_service; flags interval; elements = {{ {ranges} }}; }}
        map verdicts {{ type inet_proto . inet_service : verdict; elements = {{ {} }}; }}\n",
        verdicts.collect::<Vec<_>>().join(", ")
    )
}

impl Generator<'_> {
    fn chains(&mut self) -> String {
        let mut text = String::new();
        for depth in (0..3).rev() {
            text += &format!("chain {}-{depth} {{\n", self.base);
            if depth == 0 {
                let device = if self.hook == "ingress" {
                    self.dice.pick(&["device eth1", "device port2"])
                } else {
                    ""
                };
                // Now and then two chains share a priority.
                let priority = *self.dice.one_of(if self.kind == "nat" {
                    &[-150, -100, 0, 100]
                } else {
                    &[-300, -150, 0, 150]
                }) + if self.dice.one_in(8) { 0 } else { 1 + self.dice.below(20) as i32 };
                let policy = if self.kind != "nat" && self.dice.one_in(14) { "drop" } else { "accept" };
                text += &format!(
                    "type {} hook {} {device} priority {priority}; policy {policy};\n",
                    self.kind, self.hook
                );
            }
            for _ in 0..self.dice.below(if self.kind == "nat" { 8 } else { 5 }) {
                text += &self.rule(depth);
            }
            text += "}\n";
        }
        text
    }

    fn rule(&mut self, depth: usize) -> String {
        let protocol = self.dice.pick(&["tcp", "udp"]);
        let mut kinds: Vec<_> = (0..1 + self.dice.below(2)).map(|_| self.dice.below(20)).collect();
        kinds.dedup();
        let mut words: Vec<_> = kinds.into_iter().map(|kind| self.condition(kind, protocol)).collect();
        words.push(self.dice.maybe("counter").to_owned());
        words.push(self.action(depth, protocol));
        words.push(self.dice.maybe("comment \"a test\"").to_owned());
        words.join(" ") + "\n"
    }

    fn condition(&mut self, kind: usize, protocol: &str) -> String {
        let (dice, ip) = (&mut *self.dice, self.ip);
        let (not, end, port) =
            (dice.maybe("!= "), dice.pick(&["saddr", "daddr"]), dice.pick(&["sport", "dport", "dport"]));
        let is_ip = !matches!(self.family, "bridge" | "netdev");
        match kind {
            0 => format!("{ip} {end} {not}{}", dice.network()),
            1 => format!("{ip} {end} {not}{}", dice.address_range()),
            2 => format!("{ip} {end} {not}@{}", dice.pick(&["hosts", "networks"])),
            3 => format!(
                "{ip} {end} {not}{{ {} }}",
                dice.several(|dice| dice.network().to_string()).join(", ")
            ),
            4 => format!("{ip} daddr . meta l4proto . th dport {not}@services"),
            5 => format!("{ip} {end} . {protocol} {port} {not}@ranges"),
            6 => format!("{protocol} {port} {}{}", dice.pick(&["", "!= ", "< ", "> "]), dice.port()),
            7 => format!("{protocol} {port} {not}{}", dice.port_range('-')),
            8 => format!("{protocol} {port} {not}{{ 22, {}, {} }}", dice.port(), dice.port_range('-')),
            9 if protocol == "tcp" => {
                format!(
                    "tcp flags {}",
                    dice.pick(&["syn", "& (syn | ack) == syn", "& ack == 0", "& (fin | ack) != ack"])
                )
            }
            10 => format!(
                "{} {not}\"{}\"",
                dice.pick(&["iifname", "oifname"]),
                dice.pick(&["eth1", "eth*", "br0", "lo", "port3"])
            ),
            11 => format!(
                "{} {not}{{ \"{}\", \"port2\" }}",
                dice.pick(&["iif", "oif", "iifname"]),
                dice.interface()
            ),
            12 => format!(
                "meta mark {}",
                dice.pick(&["1", "!= 0", "& 0x4000 == 0x4000", "& 3 != 0", "> 2", "1-3", "{ 2, 256 }"])
            ),
            13 if is_ip => format!(
                "ct state {}",
                dice.pick(&["new", "established,related", "!= new", "invalid", "{ new, untracked }"])
            ),
            14 if is_ip => match dice.below(5) {
                0 => format!("ct {} {ip} {end} {not}{}", dice.pick(&["original", "reply"]), dice.network()),
                1 => format!("ct direction {}", dice.pick(&["original", "reply"])),
                2 => format!("ct mark {not}{}", dice.mark()),
                _ => format!("ct status {}", dice.pick(&["dnat", "snat", "& dnat == 0", "confirmed"])),
            },
            15 if is_ip => {
                format!("fib {end} type {not}{}", dice.pick(&["local", "unicast", "{ local, multicast }"]))
            }
            16 if is_ip && self.hook == "prerouting" => {
                format!(
                    "fib {}",
                    dice.pick(&[
                        "saddr . iif oif missing",
                        "saddr . mark . iif oif exists",
                        "daddr . iif type local",
                        "daddr oifname \"eth2\""
                    ])
                )
            }
            17 if is_ip && self.hook != "input" => {
                format!("meta skuid {}", dice.pick(&["1337", "!= 0", "0-999"]))
            }
            18 if dice.one_in(4) => dice
                .pick(&["limit rate 3/minute", "numgen random mod 2 == 0", "meta length > 300"])
                .to_owned(),
            _ => format!("{ip} {end} {}", dice.address()),
        }
    }

    fn action(&mut self, depth: usize, protocol: &str) -> String {
        let dice = &mut *self.dice;
        let is_ip = !matches!(self.family, "bridge" | "netdev");
        let next = format!("{} {}-{}", dice.pick(&["jump", "jump", "goto"]), self.base, depth + 1);
        match dice.below(18) {
            0..=3 if depth < 2 => next,
            4 if depth < 2 => format!("{protocol} dport vmap {{ 53 : accept, 80-443 : {next} }}"),
            5 => dice.pick(&["accept", "return"]).to_owned(),
            6 => format!(
                "meta mark set {}{}",
                dice.pick(&["", "meta mark | ", "meta mark ^ ", "meta mark & "]),
                dice.mark()
            ),
            7 if is_ip => dice
                .pick(&["ct mark set meta mark", "meta mark set ct mark", "ct mark set 2", "notrack"])
                .to_owned(),
            8 => "meta mark set th dport map { 53 : 1, 80 : 256 }".to_owned(),
            9.. if self.kind == "nat" => self.translation(protocol),
            9 => "meta l4proto . th dport vmap @verdicts".to_owned(),
            10 => "drop".to_owned(),
            11 if is_ip && matches!(self.hook, "input" | "forward" | "output") => match dice.below(3) {
                0 if protocol == "tcp" => "reject with tcp reset".to_owned(),
                1 if self.family == "inet" => "reject with icmpx admin-prohibited".to_owned(),
                _ => "reject".to_owned(),
            },
            12 => "limit rate 5/second log prefix \"seen\" group 5".to_owned(),
            _ => "accept".to_owned(),
        }
    }

    fn translation(&mut self, protocol: &str) -> String {
        let (dice, ip) = (&mut *self.dice, self.ip);
        let mut backend = || format!("{} . {}", dice.address(), dice.port());
        let backends = format!("{{ 0 : {}, 1 : {}, 2 : {} }}", backend(), backend(), backend());
        match (self.hook, dice.below(4)) {
            ("postrouting", 0 | 1) => "masquerade".to_owned(),
            ("postrouting" | "input", _) => format!("snat {ip} to {}", dice.host(2, 1)),
            (_, 0) => format!("meta l4proto {protocol} redirect to :{}", dice.port()),
            (_, 1) => format!("dnat {ip} to {}", dice.address()),
            (_, 2) => {
                format!("meta l4proto {protocol} dnat {ip} addr . port to numgen random mod 3 map {backends}")
            }
            _ => format!(
                "meta l4proto {protocol} dnat {ip} to {}",
                SocketAddr::new(dice.address(), dice.port())
            ),
        }
    }
}
