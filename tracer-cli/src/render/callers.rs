//! Edges, as a table and as a graph.

use tracer_predict::callers::Callers;
use tracer_predict::record::{Row, Seen};

use super::style::{BOLD, DIM, DOUBTFUL, page, paint, widest};
use crate::prelude::*;

pub fn callers(callers: &Callers) -> String {
    let until = Some(callers.coverage.until);
    let section = |heading: String, rows: &[Row]| {
        let none = rows.is_empty().then(|| "  none on record".to_owned());
        Vec::from_iter([paint(BOLD, heading)].into_iter().chain(table(rows, until)).chain(none))
    };
    let mut paragraphs = match &callers.target {
        Some(target) => vec![
            section(format!("Calls to {target}"), &callers.callers),
            section(format!("Calls from {target}"), &callers.calls),
        ],
        None => vec![section("Calls in the cluster".to_owned(), &callers.calls)],
    };
    paragraphs.push(
        [
            vec![callers.coverage.sentence()],
            caveats(&callers.blind_spots, "Not covered", &callers.not_tested),
        ]
        .concat(),
    );
    page(&paragraphs)
}

pub(super) fn caveats(blind_spots: &[String], label: &str, others: &[String]) -> Vec<String> {
    let spots = blind_spots.iter().map(|spot| format!("{} {spot}", paint(DOUBTFUL, "blind spot:")));
    spots.chain(others.iter().map(|it| paint(DIM, format!("{label}: {it}.")))).collect()
}

pub(super) fn table(rows: &[Row], until: Option<Timestamp>) -> Vec<String> {
    let (clients, servers) = (widest(rows.iter().map(Row::client)), widest(rows.iter().map(Row::server)));
    let line = |row: &Row| match row.seen.zip(until) {
        Some((seen, until)) => format!(
            "  {:clients$} → {:servers$}  {}",
            row.client(),
            row.server(),
            paint(DIM, usage(seen, until))
        ),
        None => format!("  {:clients$} → {}", row.client(), row.server()),
    };
    rows.iter().map(line).collect()
}

pub(super) fn usage(Seen { last, count, failed, .. }: Seen, until: Timestamp) -> String {
    let failed = if failed == 0 { String::new() } else { format!(" ({failed} failed)") };
    format!("×{count}{failed}, last {} ago", words::span(last, until))
}

/// A call that has never worked is dashed.
pub fn dot(callers: &Callers) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let edges = callers.callers.iter().chain(&callers.calls).map(|row| {
        let label = format!("{}/{}", row.port.unwrap_or_default(), row.protocol);
        let style = if row.seen.is_some_and(|it| it.count == 0) { ", style=dashed" } else { "" };
        format!("  {} -> {} [label={}{style}];\n", quoted(&row.src), quoted(&row.dst), quoted(&label))
    });
    let caption = [callers.coverage.sentence()]
        .into_iter()
        .chain(callers.blind_spots.iter().map(|it| format!("Blind spot: {it}")))
        .join(" ");
    format!(
        "digraph calls {{\n  rankdir=LR;\n  node [shape=box];\n  label={};\n{}}}\n",
        quoted(&caption),
        edges.unique().join("")
    )
}

#[cfg(test)]
mod tests {
    use tracer_evidence::graph::Graph;
    use tracer_predict::callers::Target;

    use super::*;
    use crate::render::html;

    fn saved_with(from: &str, to: &str) -> Callers {
        let saved = include_str!("../../../tracer/tests/manifests/edges-1.json").replace(from, to);
        tracer_predict::callers::callers(&Graph::read(saved.as_bytes()).unwrap(), &Target::Cluster).unwrap()
    }

    #[test]
    fn a_very_long_name_sticks_out_of_its_column() {
        let name = "a".repeat(1 << 16);
        let text = callers(&saved_with("api.partner.test", &name));
        assert!(text.contains(&format!("→ {name}:7410  ")));
        assert!(text.contains(&format!("→ {:500}  \x1b", "team-1/svc/catalog:7100")));
    }

    #[test]
    fn the_largest_counts_are_drawn() {
        let page = html::callers(&saved_with(r#""failed":0"#, &format!(r#""failed":{}"#, u64::MAX)));
        assert!(page.contains("×14 (18446744073709551615 failed)"), "{page}");
    }
}
