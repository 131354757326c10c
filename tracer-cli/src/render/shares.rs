//! The share of failures for each client, and for each backend.

use tracer_model::shares::{BackendShare, ClientShare};

use super::style::widest;
use crate::prelude::*;

fn name(share: &BackendShare) -> &str {
    share.backend.as_deref().unwrap_or("no backend")
}

pub(super) fn of_clients(report: &Report) -> Vec<String> {
    if report.clients.is_empty() {
        return Vec::new();
    }
    let width = widest(report.clients.iter().map(|share| &share.src));
    let lines =
        report.clients.iter().map(|ClientShare { src, attempts, failures, failure_share, .. }| {
            format!("    {src:width$}  {:3.0}% ({failures} of {attempts})", failure_share * 100.0)
        });
    ["  Failures for each client:".to_owned()].into_iter().chain(lines).collect()
}

pub(super) fn of_backends(report: &Report) -> Vec<String> {
    if report.backends.is_empty() {
        return Vec::new();
    }
    let width = widest(report.backends.iter().map(name));
    let lines = report.backends.iter().map(|share| {
        let BackendShare { attempts, failures, failure_share, ready_since, .. } = share;
        let age = ready_since.map(|since| format!(", ready for {}", words::span(since, report.time)));
        let (name, percent) = (name(share), failure_share * 100.0);
        format!("    {name:width$}  {percent:3.0}% ({failures} of {attempts}){}", age.unwrap_or_default())
    });
    ["  Failures for each backend:".to_owned()].into_iter().chain(lines).collect()
}
