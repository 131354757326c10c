//! The share of failures for each backend.

use tracer_diagnose::report::Report;
use tracer_diagnose::shares::BackendShare;
use tracer_diagnose::words;

fn name(share: &BackendShare) -> &str {
    share.backend.as_deref().unwrap_or("no backend")
}

pub(super) fn shares(report: &Report) -> Vec<String> {
    let Some(width) = report.backends.iter().map(|share| name(share).chars().count()).max() else {
        return Vec::new();
    };
    let lines = report.backends.iter().map(|share| {
        let BackendShare { attempts, failures, failure_share, ready_since, .. } = share;
        let age = ready_since.map(|since| format!(", ready for {}", words::span(since, report.time)));
        let (name, percent) = (name(share), failure_share * 100.0);
        format!("    {name:width$}  {percent:3.0}% ({failures} of {attempts}){}", age.unwrap_or_default())
    });
    ["  Failures for each backend:".to_owned()].into_iter().chain(lines).collect()
}
