//! Keeps how each failed test's message begins, to repeat it at the end of a long run.

use std::io::{BufRead, BufReader};

use crate::prelude::*;

/// The agents' logs follow the message, and are left to the full output.
const MAX_LINES: usize = 30;
const MAX_COLUMNS: usize = 400;

#[derive(Default)]
pub struct Recap {
    text: String,
    lines_left: usize,
}

impl Recap {
    /// Runs tests to their end, and passes their output on.
    pub fn watch(&mut self, tests: &mut Command) -> Result<()> {
        let name = tests.get_program().display().to_string();
        let mut child =
            tests.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot start {name}"))?;
        for line in BufReader::new(child.stdout.take().context("it has no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            println!("{line}");
            self.read(line.trim_end());
        }
        let status = child.wait()?;
        ensure!(status.success(), "{name} failed ({status})");
        Ok(())
    }

    fn read(&mut self, line: &str) {
        if line.starts_with("---- ") && line.ends_with(" stdout ----") {
            self.lines_left = MAX_LINES;
        } else if line == "failures:" {
            self.lines_left = 0;
        }
        if self.lines_left > 0 && !line.is_empty() {
            self.lines_left -= 1;
            self.text.extend(line.chars().take(MAX_COLUMNS).chain(['\n']));
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell;

    #[test]
    fn only_the_beginning_of_each_failure_is_kept() {
        let script = r"printf 'test a ... ok\nfailures:\n\n---- b stdout ----\r\nError: no line\n'; seq 99
            printf -- '---- c stdout ----\nError: late\n\nfailures:\n    b\n    c\n'; exit 101";
        let mut recap = Recap::default();
        assert!(recap.watch(shell::command("sh").args(["-c", script])).is_err());
        let log: String = (1..MAX_LINES - 1).map(|line| format!("{line}\n")).collect();
        assert_eq!(
            recap.text(),
            format!("---- b stdout ----\nError: no line\n{log}---- c stdout ----\nError: late\n")
        );
    }
}
