//! A large cluster's Nodes, which are watched by their rows.

use serde_json::{Value, json};
use tracer_cluster::Cluster;
use tracer_evidence::cluster::Node;

use crate::server::{Reply, Requests, list, start};
use crate::until;

const LISTED: u8 = 120;

fn node(number: u8, host: u8) -> Value {
    json!({
        "metadata": {"name": format!("n{number}"), "resourceVersion": "2"},
        "spec": {"podCIDR": format!("10.244.{number}.0/24")},
        "status": {
            "addresses": [{"type": "InternalIP", "address": format!("192.0.2.{host}")}],
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

fn row(kind: &str, number: u8, status: &str, host: u8) -> Value {
    let cells =
        json!([format!("n{number}"), status, "<none>", "9d", "v1.34.3", format!("192.0.2.{host}"), "<none>"]);
    json!({"type": kind, "object": {"metadata": {"resourceVersion": "2"}, "rows": [{"cells": cells}]}})
}

/// A Node that is read alone has the address 192.0.2.250. A watch of whole Nodes adds `n255`.
async fn serve(rows: Vec<Value>) -> (Cluster, Requests) {
    start(move |request, _| match request.split_once("metadata.name%3Dn") {
        _ if !request.contains("/nodes") => Reply::Quiet,
        _ if request.contains("includeObject=None") => Reply::Events(rows.clone()),
        _ if request.contains("watch=true") => {
            Reply::Events(vec![json!({"type": "ADDED", "object": node(255, 255)})])
        }
        Some((_, rest)) => list([node(rest.split('&').next().unwrap().parse().unwrap(), 250)]),
        None => list(Vec::from_iter((0..LISTED).map(|number| node(number, number)))),
    })
    .await
}

fn known(cluster: &Cluster, name: &str) -> Option<Node> {
    cluster.node(name).ok()?.found().cloned()
}

#[tokio::test]
async fn a_node_is_read_only_when_it_is_new_or_has_moved() {
    let (cluster, requests) = serve(vec![
        row("MODIFIED", 1, "Ready,SchedulingDisabled", 1),
        row("MODIFIED", 2, "NotReady", 2),
        row("DELETED", 3, "Ready", 3),
        row("MODIFIED", 4, "Ready", 250),
        row("ADDED", 200, "Ready", 250),
    ])
    .await;
    until(|| known(&cluster, "n200").is_some()).await;
    assert_eq!(known(&cluster, "n200").unwrap().pod_ranges, ["10.244.200.0/24".parse().unwrap()]);
    assert!(known(&cluster, "n1").unwrap().ready && !known(&cluster, "n2").unwrap().ready);
    assert_eq!(known(&cluster, "n3"), None);
    assert_eq!(known(&cluster, "n4").unwrap().addresses[0].to_string(), "192.0.2.250");
    assert_eq!(requests.count("metadata.name"), 2);
}

#[tokio::test]
async fn many_new_nodes_or_a_server_without_rows_bring_back_the_whole_watch() {
    let crowd = (LISTED..250).map(|number| row("ADDED", number, "Ready", 250)).collect();
    let no_rows = vec![json!({"type": "MODIFIED", "object": node(1, 1)})];
    for (rows, reads) in [(crowd, 20), (no_rows, 0)] {
        let (cluster, requests) = serve(rows).await;
        until(|| known(&cluster, "n255").is_some()).await;
        assert_eq!(requests.count("metadata.name"), reads);
    }
}
