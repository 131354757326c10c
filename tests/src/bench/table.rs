//! The results, as Markdown.

use std::fmt::{self, Display, Formatter};
use std::fs;
use std::thread::available_parallelism;

use anyhow::Result;

use super::rivals::Rival;

#[derive(Default)]
pub struct Line {
    pub what: String,
    /// Its words, and whether it is met.
    pub goal: Option<(String, bool)>,
    pub tracer: String,
    /// In the order of [`Rival::ALL`], or none.
    pub rivals: Vec<String>,
    pub note: String,
}

impl Line {
    pub fn new(what: impl Into<String>, tracer: impl Into<String>) -> Self {
        Self { what: what.into(), tracer: tracer.into(), ..Self::default() }
    }

    pub fn at_most(what: &str, figure: f64, most: f64, unit: &str) -> Self {
        Self::new(what, format!("{figure:.1} {unit}")).goal(format!("{most} {unit}"), figure <= most)
    }

    pub fn goal(self, words: impl Into<String>, is_met: bool) -> Self {
        Self { goal: Some((words.into(), is_met)), ..self }
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }
}

#[derive(Default)]
pub struct Table {
    lines: Vec<Line>,
    errors: Vec<String>,
}

impl Table {
    pub fn add(&mut self, name: &str, lines: Result<Vec<Line>>) {
        match lines {
            Ok(lines) => self.lines.extend(lines),
            Err(error) => self.errors.push(format!("Could not measure {name}: {error:#}")),
        }
    }

    pub fn is_broken(&self) -> bool {
        !self.errors.is_empty()
    }

    pub fn misses_a_goal(&self) -> bool {
        self.lines.iter().any(|line| matches!(line.goal, Some((_, false))))
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}\n", machine())?;
        writeln!(out, "| Load | Goal | tracer | {} | Notes |", Rival::ALL.map(Rival::name).join(" | "))?;
        writeln!(out, "|{}", "---|".repeat(4 + Rival::ALL.len()))?;
        for Line { what, goal, tracer, rivals, note } in &self.lines {
            let (goal, is_met) = goal.as_ref().map_or(("", true), |(words, is_met)| (words, *is_met));
            write!(out, "| {what} | {goal} | {tracer}{} |", if is_met { "" } else { ", **missed**" })?;
            for column in 0..Rival::ALL.len() {
                write!(out, " {} |", rivals.get(column).map_or("", String::as_str))?;
            }
            writeln!(out, " {note} |")?;
        }
        self.errors.iter().try_for_each(|error| writeln!(out, "\n{error}"))
    }
}

fn machine() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (processors, release) = (read("/proc/cpuinfo"), read("/proc/sys/kernel/osrelease"));
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = available_parallelism().map_or(1, usize::from);
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    format!("Measured on {cores} cores of {model}, with Linux {}.", release.trim())
}

/// The median and the quartiles of some measurements.
#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    quartiles: [f64; 2],
}

impl Spread {
    /// Of no values, each is NaN, which meets no goal.
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let at = |part: f64| {
            let position = values.len().saturating_sub(1) as f64 * part;
            let value = |index: f64| values.get(index as usize).copied().unwrap_or(f64::NAN);
            value(position.floor()) * (1.0 - position.fract()) + value(position.ceil()) * position.fract()
        };
        Self { median: at(0.5), quartiles: [at(0.25), at(0.75)] }
    }
}

impl Display for Spread {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (digits, [low, high]) = (out.precision().unwrap_or(3), self.quartiles);
        write!(out, "{:.digits$} ({low:.digits$}–{high:.digits$})", self.median)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_lies_between_the_values() {
        assert_eq!(format!("{:.2}", Spread::of(vec![4.0, 1.0, 2.0, 3.0])), "2.50 (1.75–3.25)");
        assert!(Spread::of(Vec::new()).median.is_nan());
    }

    #[test]
    fn a_missed_goal_is_marked_and_noticed() {
        let mut table = Table::default();
        table.add("first", Ok(vec![Line::new("a", "1").goal("1", true), Line::new("b", "2")]));
        assert!(!table.misses_a_goal());
        table.add("second", Ok(vec![Line::new("c", "0.8").goal("0.9", false)]));
        assert!(table.misses_a_goal() && !table.is_broken());
        assert!(table.to_string().contains("| c | 0.9 | 0.8, **missed** |"));
    }
}
