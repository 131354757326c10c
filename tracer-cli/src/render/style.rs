//! Colours, and the pieces of text that several pages share.

use anstyle::{AnsiColor, Style};

use crate::prelude::*;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const HELPFUL: Style = AnsiColor::Cyan.on_default().bold();

/// Wider than any real name. Every row is padded to it, and `format!` panics at a width over 65,535.
const MAX_COLUMN_WIDTH: usize = 500;

pub fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Puts a blank line between the paragraphs, and leaves out the empty ones.
pub fn page(paragraphs: &[Vec<String>]) -> String {
    paragraphs.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n") + "\n").join("\n")
}

pub fn severity_style(severity: Severity) -> Style {
    match severity {
        Severity::Error => BAD,
        Severity::Warning => DOUBTFUL,
        Severity::Note => HELPFUL,
    }
}

pub fn mark(status: Status) -> (Style, char) {
    match status {
        Status::Ok => (GOOD, '✓'),
        Status::Miss => (DIM, '·'),
        Status::Failed => (BAD, '✗'),
        Status::Unknown => (DOUBTFUL, '?'),
    }
}

/// What follows "SRC → DST".
pub fn predicate(verdict: Verdict) -> String {
    match verdict {
        Verdict::Ok => paint(GOOD, "works"),
        Verdict::Refused => paint(BAD, "is refused"),
        Verdict::Timeout => paint(BAD, "times out"),
        Verdict::Reset => paint(BAD, "is reset"),
        Verdict::Unreachable => paint(BAD, "is unreachable"),
        Verdict::DnsFailure => paint(BAD, "fails to resolve"),
        Verdict::TlsFailure => paint(BAD, "connects, and TLS fails"),
        Verdict::HttpError => paint(BAD, "connects, and the request fails"),
        Verdict::Degraded => paint(BAD, "is slow"),
        Verdict::Intermittent => paint(BAD, "fails some of the time"),
        Verdict::Unknown => paint(DOUBTFUL, "may or may not work"),
    }
}

/// The width of a column that holds these texts. A very long one sticks out of it.
pub fn widest(texts: impl Iterator<Item: AsRef<str>>) -> usize {
    texts.map(|text| text.as_ref().chars().count()).max().unwrap_or(0).min(MAX_COLUMN_WIDTH)
}
