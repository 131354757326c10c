use tracer_evidence::Timestamp;
use tracer_evidence::cluster::Name;
use tracer_evidence::ingress::PathMatch::{self, Exact, Prefix, Regex, Specific};
use tracer_evidence::ingress::RouteKind::{self, HttpRoute, Ingress};
use tracer_evidence::ingress::{Gateway, GatewayListener, Parent, Rule, WebRoute};

use super::matching;
use crate::parse;

fn route(kind: RouteKind, name: &str, host: &str, path: PathMatch) -> WebRoute {
    let rule =
        Rule { hosts: host.split_terminator(',').map(str::to_owned).collect(), path, ..Rule::default() };
    WebRoute { kind, name: Name::new("shop", name), rules: vec![rule], ..WebRoute::default() }
}

/// The winner's name, with a `?` if it is in doubt.
fn winner(routes: &[WebRoute], url: &str) -> String {
    let host = url.split('/').next().unwrap();
    let url = parse::url(&format!("http://{url}"), false).unwrap().unwrap();
    let found = matching::best(&Vec::from_iter(routes), host, &url);
    found.map(|it| it.route.name.name.clone() + if it.doubt.is_some() { "?" } else { "" }).unwrap_or_default()
}

#[test]
fn each_type_of_path_matches_by_its_own_rule() {
    for (wanted, path, expected) in [
        (Exact("/a".into()), "/a", "r"),
        (Exact("/a".into()), "/a/", ""),
        (Exact("/a".into()), "/A", ""),
        (Prefix("/".into()), "/any", "r"),
        (Prefix("/a/b/".into()), "/a/b", "r"),
        (Prefix("/a/b".into()), "/a/b/c?d", "r"),
        (Prefix("/a/b".into()), "/a/bc", ""),
        (Specific("/a/*".into()), "/a/b", "r"),
        (Specific("/a".into()), "/ab", "r?"),
        (Specific("/a(/|$)(.*)".into()), "/a/b", "r?"),
        (Specific("/a(/|$)(.*)".into()), "/ab", ""),
        (Regex("/v[0-9]+".into()), "/v12", "r?"),
        (Regex("/v[0-9]+".into()), "/v12/x", ""),
    ] {
        let routes = [route(Ingress, "r", "", wanted)];
        assert_eq!(winner(&routes, &format!("h{path}")), expected, "{path} by {}", routes[0].rules[0]);
    }
}

#[test]
fn only_an_ingress_wildcard_stops_at_one_label() {
    for (kind, host, expected) in [
        (Ingress, "a.x.test", "r"),
        (Ingress, "b.a.x.test", ""),
        (HttpRoute, "b.a.x.test", "r"),
        (HttpRoute, "x.test", ""),
    ] {
        assert_eq!(
            winner(&[route(kind, "r", "*.x.test", Prefix("/".into()))], &format!("{host}/")),
            expected
        );
    }
}

#[test]
fn host_comes_before_path_and_the_default_backend_last() {
    let routes = [
        route(Ingress, "wild", "*.x.test", Prefix("/a/b/c".into())),
        route(Ingress, "default", "a.x.test", PathMatch::Default),
        route(Ingress, "short", "a.x.test", Prefix("/a".into())),
        route(Ingress, "long", "a.x.test", Prefix("/a/b".into())),
        route(Ingress, "precise", "a.x.test", Exact("/a/b".into())),
        route(Ingress, "any", "", Prefix("/".into())),
    ];
    for (url, expected) in [
        ("a.x.test/a/b/c", "long"),
        ("a.x.test/a/b", "precise"),
        ("a.x.test/a/c", "short"),
        ("a.x.test/z", "default"),
        ("b.x.test/a/b/c", "wild"),
        ("b.x.test/z", "any?"),
        ("y.test/a", "any"),
    ] {
        assert_eq!(winner(&routes, url), expected, "{url}");
    }
}

#[test]
fn conditions_and_age_decide_between_equal_paths() {
    let equal = |name, second| WebRoute {
        created: Timestamp::from_second(second).ok(),
        ..route(HttpRoute, name, "", Prefix("/".into()))
    };
    let mut routes =
        [equal("a-new", 9), equal("old", 5), equal("post", 1), equal("canary", 1), equal("query", 1)];
    routes[2].rules[0].method = Some("POST".into());
    routes[3].rules[0].headers = 1;
    routes[4].rules[0].parameters = 1;
    assert_eq!((winner(&routes, "h/"), winner(&routes, "h/?v=2")), ("old".into(), "old?".into()));
    routes[0].rules[0].method = Some("GET".into());
    assert_eq!(winner(&routes, "h/"), "a-new");
}

#[test]
fn a_route_attaches_only_where_it_asks_and_may() {
    let listener = |name: &str, hostname: Option<&str>, same_namespace| GatewayListener {
        name: name.into(),
        port: 80,
        hostname: hostname.map(str::to_owned),
        same_namespace,
    };
    let listeners = vec![listener("any", None, false), listener("own", Some("*.x.test"), true)];
    let gateway = Gateway { name: Name::new("infra", "edge"), listeners, ..Gateway::default() };
    let taker = |host, port| matching::listener_for(&gateway, host, port).map(|it| it.name.as_str());
    assert_eq!(
        [taker("a.x.test", 80), taker("y.test", 80), taker("y.test", 81)],
        [Some("own"), Some("any"), None]
    );
    let route = route(HttpRoute, "r", "", Prefix("/".into()));
    for (section, count) in [(None, 1), (Some("any"), 1), (Some("own"), 0)] {
        let parent = Parent { section: section.map(str::to_owned), ..Parent::default() };
        assert_eq!(matching::listeners(&route, &parent, &gateway).count(), count, "{section:?}");
    }
}
