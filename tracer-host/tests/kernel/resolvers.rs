//! Holds the agent's queries against those that real glibc, musl and Go programs send.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::resolve::Scene;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/clients");
const NAMES: &str =
    "web WEB web. web.b.test. dual x.y both.y only.y alias empty absent a.b.c. local Local local.";
/// musl waits out its timeout on these, so they are tried under one file only.
const FAILING: (&str, &str) =
    ("nameserver 10.0.1.1\nsearch a.test b.test\noptions timeout:1\n", "broken refused");
const HOSTS: &str = "10.0.8.1 local a.b.c\n";
const CONFS: [&str; 10] = [
    "nameserver 10.0.1.1\nsearch a.test b.test\n",
    "search a.test. b.test\nnameserver fd00:1::1\noptions ndots:5\n",
    "nameserver 10.0.1.1\nsearch a.test b.test\noptions ndots:0\n",
    "nameserver 10.0.1.1\nsearch a.test b.test\noptions ndots:3\noptions edns0 ndots:2\n",
    "nameserver 10.0.1.1\nsearch a.test b.test\noptions ndots:many\n",
    "nameserver\t10.0.1.1 # main\n; search c.test\n#search d.test\nsearch\ta.test \t b.test\n",
    "nameserver 10.0.1.1\nsearch a.test\ndomain b.test a.test\n",
    "nameserver 10.0.1.1\nsearch a.test\n  search b.test\n",
    "nameserver 10.0.1.1\r\nsearch a.test b.test\r\noptions ndots:2\r\n",
    "nameserver 10.0.1.1\n",
];

/// The names in order, each with its record types. Resolvers differ in how often they repeat a query.
fn folded(queries: Vec<(String, String)>) -> Vec<(String, BTreeSet<String>)> {
    let fold =
        |same: &[(String, String)]| (same[0].0.clone(), same.iter().map(|query| query.1.clone()).collect());
    queries.chunk_by(|a, b| a.0 == b.0).map(fold).collect()
}

async fn sends_what_it_sends(compiler: &str, source: &str) {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    let client = folder.path().join("lookup").display().to_string();
    let build = format!("{compiler} -o {client} {CLIENTS}/{source}");
    let built = Command::new("sh").args(["-c", &build]).env("GOCACHE", folder.path().join("cache")).status();
    assert!(built.unwrap().success(), "`{build}` failed; `cargo xtask setup` installs the compiler");
    let scene = Scene::running(&client);
    scene.write("hosts", HOSTS);
    scene.write("nsswitch.conf", "hosts: files dns\n");
    for (conf, names) in CONFS.map(|conf| (conf, NAMES)).into_iter().chain([FAILING]) {
        scene.write("resolv.conf", conf);
        for name in names.split(' ') {
            let is_found = scene.app.run(&format!("{client} {name}")).trim() == "ok";
            let real = (folded(scene.take_queries()), is_found);
            let is_found = !scene.resolve(name).await.addresses.is_empty();
            assert_eq!((folded(scene.take_queries()), is_found), real, "{name} under {conf:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn sends_what_glibc_sends() {
    sends_what_it_sends("gcc", "lookup.c").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn sends_what_musl_sends() {
    sends_what_it_sends("musl-gcc", "lookup.c").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn sends_what_go_sends() {
    sends_what_it_sends("go build", "lookup.go").await;
}
