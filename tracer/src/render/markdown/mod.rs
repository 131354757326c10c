//! A report for a ticket.

mod diagram;
mod escape;

use anstream::adapter::strip_str;
use tracer_diagnose::report::{Attempt, Basis, Finding, Hop, Report, Verdict};
use tracer_diagnose::words;

use self::escape::{code, fenced, prose};

pub fn markdown(report: &Report) -> String {
    let pair = format!("{} → {}", code(&report.src), code(&report.dst));
    let outcome = match report.prediction {
        Some(prediction) => format!("was not seen. By the rules, it {} (predicted)", predicate(prediction)),
        None => predicate(report.verdict),
    };
    let time = report.time.strftime("%Y-%m-%d %H:%M:%S UTC");
    let mut blocks = vec![format!("## {pair} {outcome}"), format!("Explained by tracer at {time}.")];
    blocks.extend(report.findings.iter().flat_map(finding));
    if !report.path.is_empty() {
        blocks.push("### Path".to_owned());
        blocks.push(fenced("mermaid", &diagram::flowchart(&report.path)));
        blocks.push(list(report.path.iter().map(hop)));
    }
    if report.attempts.len() > 1 {
        blocks.extend(["### Attempts".to_owned(), list(report.attempts.iter().map(attempt))]);
    }
    if !report.blind_spots.is_empty() {
        blocks.extend(["### Blind spots".to_owned(), list(report.blind_spots.iter().map(|it| prose(it)))]);
    }
    if !report.not_tested.is_empty() {
        blocks.push(format!("Not tested: {}.", prose(&words::list(&report.not_tested))));
    }
    blocks.join("\n\n") + "\n"
}

fn predicate(verdict: Verdict) -> String {
    strip_str(&super::predicate(verdict)).to_string()
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.map(|item| format!("- {item}")).collect::<Vec<_>>().join("\n")
}

fn hop(hop: &Hop) -> String {
    format!("{} {}, {}: {}", diagram::mark(hop.status), code(&hop.node), hop.stage, prose(&hop.text))
}

fn attempt(attempt: &Attempt) -> String {
    let backend = attempt.backend.as_ref().map(|it| format!(" → {}", code(it))).unwrap_or_default();
    let tally = match attempt.basis {
        Basis::Predicted => "predicted".to_owned(),
        _ => words::count(attempt.count, "attempt"),
    };
    format!("{}{backend} {} ({tally})", code(&attempt.src), predicate(attempt.verdict))
}

fn finding(finding: &Finding) -> Vec<String> {
    let basis = if finding.basis == Basis::Predicted { " (predicted)" } else { "" };
    let title = format!("### {} `{}`: {}{basis}", finding.severity, finding.code, prose(&finding.title));
    let mut fix = paragraphs(&Vec::from_iter(finding.fix.lines()));
    if !fix.is_empty() && !finding.fix.starts_with(' ') {
        fix[0].insert_str(0, "**Fix:** ");
    }
    [vec![title], paragraphs(&Vec::from_iter(finding.evidence.iter().map(String::as_str))), fix].concat()
}

/// Indented lines are quoted material, or something to copy.
fn paragraphs(lines: &[&str]) -> Vec<String> {
    let is_quoted = |line: &str| line.starts_with(' ');
    let block = |lines: &[&str]| {
        if !is_quoted(lines[0]) {
            return prose(lines[0]);
        }
        let outdented = lines.iter().map(|line| line.strip_prefix("  ").unwrap_or(line));
        fenced("text", &Vec::from_iter(outdented).join("\n"))
    };
    lines.chunk_by(|a, b| is_quoted(a) && is_quoted(b)).map(block).collect()
}
