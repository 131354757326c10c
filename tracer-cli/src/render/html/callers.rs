//! Edges, drawn from their clients on the left to their servers on the right.

use maud::{Markup, html};
use tracer_predict::callers::Callers;
use tracer_predict::record::Row;

use super::page::{caveats, page};
use crate::prelude::*;
use crate::render::callers::usage;
use crate::render::style::widest;

/// More would be a tangle. The table has them all.
const MAX_DRAWN: usize = 60;
/// In pixels.
const LETTER: usize = 8;
const PITCH: usize = 34;
const BOX_HEIGHT: usize = 26;
const GAP: usize = 220;

pub fn callers(callers: &Callers) -> String {
    let sections = match &callers.target {
        Some(_) => vec![("Calls to it", &callers.callers), ("Calls from it", &callers.calls)],
        None => vec![("Calls", &callers.calls)],
    };
    let until = callers.coverage.until;
    let body = html! {
        p.faint { (callers.coverage.sentence()) }
        @for (heading, rows) in sections {
            h2 { (heading) }
            @if rows.is_empty() { p.faint { "None on record." } } @else { .scroll { (graph(rows)) } }
            table {
                @for row in rows {
                    tr {
                        td { (row.client()) }
                        td { "→ " (row.server()) }
                        td.faint { @if let Some(seen) = row.seen { (usage(seen, until)) } }
                    }
                }
            }
        }
        (caveats(&callers.blind_spots, &callers.not_tested))
    };
    let edges = callers.callers.iter().chain(&callers.calls).map(Row::to_string).unique().count();
    let outcome = format!("has {} on record", count(edges, "call"));
    let status = if callers.blind_spots.is_empty() { 0 } else { Verdict::Unknown.exit_status() };
    page(callers.target.as_deref().unwrap_or("The cluster"), &outcome, status, until, body)
}

/// A call that has never worked is dashed.
fn graph(all: &[Row]) -> Markup {
    let calls = |row: &Row| row.seen.map(|it| it.count.saturating_add(it.failed));
    let busiest = all.iter().sorted_by_key(|row| Reverse(calls(row)));
    let rows = busiest.take(MAX_DRAWN).sorted_by_key(|row| row.client()).collect_vec();
    let sides = [Row::client, Row::server].map(|end| rows.iter().map(|row| end(row)).unique().collect_vec());
    let widths = sides.each_ref().map(|names| (widest(names.iter()) + 2) * LETTER);
    let (lefts, height) = ([1, widths[0] + GAP], sides[0].len().max(sides[1].len()) * PITCH);
    let middle = |side: usize, name: &String| {
        let at = sides[side].iter().position(|own| own == name).unwrap_or_default();
        (height - sides[side].len() * PITCH + PITCH) / 2 + at * PITCH
    };
    html! {
        svg width=(lefts[1] + widths[1] + 1) height=(height) role="img" aria-label="Who calls whom" {
            @for row in &rows {
                @let (from, to, bend) = (middle(0, &row.client()), middle(1, &row.server()), widths[0] + GAP / 2);
                path.failed[row.seen.is_some_and(|it| it.count == 0)]
                    d=(format!("M{} {from}C{bend} {from} {bend} {to} {} {to}m-7 -4l7 4l-7 4", widths[0], lefts[1])) {}
            }
            @for (side, names) in sides.iter().enumerate() {
                @for name in names {
                    rect x=(lefts[side]) y=(middle(side, name) - BOX_HEIGHT / 2) width=(widths[side]) height=(BOX_HEIGHT) rx="4" {}
                    text x=(lefts[side] + LETTER) y=(middle(side, name)) dominant-baseline="central" { (name) }
                }
            }
        }
        @if all.len() > MAX_DRAWN { p.faint { "The picture has the " (MAX_DRAWN) " most frequent." } }
    }
}
