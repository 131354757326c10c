//! The connections of `tracer check`, by the node that tried them.

use std::collections::BTreeSet;

use anstyle::Style;
use tracer_diagnose::check::{Cell, Goal, MAX_PEERS, State, Summary};

use super::style::{BAD, BOLD, DIM, DOUBTFUL, GOOD, paint, widest};
use crate::prelude::*;

/// With more nodes than this, only those in trouble get a row.
const MAX_ROWS: usize = 30;
/// The most causes that one square of the matrix points to.
const MAX_NUMBERS: usize = 4;

pub struct Matrix<'a> {
    pub titles: Vec<String>,
    pub rows: Vec<(&'a str, Vec<Square>)>,
    /// How many nodes have no row.
    pub hidden: usize,
}

/// The worst of some cells, with the numbers of their causes.
pub struct Square {
    pub state: Option<State>,
    pub causes: Vec<usize>,
}

/// While every node tries every other, each has a column. Beyond that they share one.
fn column(goal: &Goal, is_small: bool) -> Goal {
    if !is_small && matches!(goal, Goal::Pod(_)) { Goal::Pod(String::new()) } else { goal.clone() }
}

pub fn title(column: &Goal) -> String {
    match column {
        Goal::Pod(node) if node.is_empty() => "pods on other nodes".to_owned(),
        Goal::Pod(node) => printable(node),
        Goal::Service => "Service".to_owned(),
        Goal::Dns => "DNS".to_owned(),
        Goal::Outside => "outside".to_owned(),
    }
}

impl<'a> Matrix<'a> {
    pub fn of(summary: &'a Summary) -> Self {
        let is_small = summary.nodes.len() <= MAX_PEERS + 1;
        let mut rows: BTreeMap<&str, Vec<&Cell>> =
            summary.nodes.iter().map(|node| (node.as_str(), Vec::new())).collect();
        summary.cells.iter().for_each(|cell| rows.entry(&cell.from).or_default().push(cell));
        let all = rows.len();
        if all > MAX_ROWS {
            rows.retain(|_, cells| cells.iter().any(|cell| cell.state >= State::Unknown));
        }
        let of_nodes = summary.nodes.iter().map(|node| column(&Goal::Pod(node.clone()), is_small));
        let columns: BTreeSet<_> =
            of_nodes.chain(summary.cells.iter().map(|cell| column(&cell.goal, is_small))).collect();
        let square = |cells: &[&Cell], wanted: &Goal| {
            let own = cells.iter().filter(|it| column(&it.goal, is_small) == *wanted);
            let causes = own.clone().filter_map(|cell| Some(cell.finding? + 1)).sorted().dedup();
            Square { state: own.map(|cell| cell.state).max(), causes: causes.take(MAX_NUMBERS).collect() }
        };
        let rows = rows.into_iter().take(MAX_ROWS);
        let rows = rows
            .map(|(node, cells)| (node, columns.iter().map(|it| square(&cells, it)).collect()))
            .collect_vec();
        Self { titles: columns.iter().map(title).collect(), hidden: all - rows.len(), rows }
    }

    pub fn lines(&self) -> Vec<String> {
        let header = ["from \\ to".to_owned()].into_iter().chain(self.titles.clone());
        let mut table: Vec<Vec<_>> = vec![header.map(|text| (DIM, text)).collect()];
        for (node, squares) in &self.rows {
            table.push(
                [(BOLD, (*node).to_owned())].into_iter().chain(squares.iter().map(Square::text)).collect(),
            );
        }
        let width = |index: usize| widest(table.iter().map(|row| &row[index].1));
        let line = |row: &Vec<(Style, String)>| {
            let padded = row.iter().enumerate().map(|(index, (style, text))| {
                let padding = " ".repeat(width(index).saturating_sub(text.chars().count()));
                format!("  {}{padding}", paint(*style, text))
            });
            padded.collect::<String>().trim_end().to_owned()
        };
        let mut lines: Vec<_> = table.iter().filter(|_| !self.rows.is_empty()).map(line).collect();
        let rest =
            || paint(DIM, format!("  `-o json` has the rows of {}.", count(self.hidden, "other node")));
        lines.extend((self.hidden > 0).then(rest));
        lines
    }
}

impl Square {
    pub fn mark(&self) -> (Style, &'static str) {
        match self.state {
            None => (DIM, "-"),
            Some(State::Ok) => (GOOD, "✓"),
            Some(State::Refused) => (DIM, "refused"),
            Some(State::Denied) => (DIM, "policy"),
            Some(State::Unknown) => (DOUBTFUL, "?"),
            Some(State::Failed) => (BAD, "✗"),
        }
    }

    fn text(&self) -> (Style, String) {
        let ((style, mark), numbers) = (self.mark(), self.causes.iter().join(","));
        (style, if numbers.is_empty() { mark.to_owned() } else { format!("{mark} [{numbers}]") })
    }
}
