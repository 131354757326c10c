//! One cause, with its evidence and its fix. Logic reads its key and its typed fields, and never its sentences.

use std::fmt;

use serde::{Deserialize, Serialize};
use tracer_evidence::cluster::Name;

use crate::fact::{Fact, Form, Scope};
use crate::key::{CauseKey, Code};
use crate::words::printable;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub key: CauseKey,
    pub severity: Severity,
    pub basis: Basis,
    pub node: Option<String>,
    pub title: String,
    pub evidence: Vec<Fact>,
    pub fix: Fix,
    #[serde(skip)]
    pub may_be_meant: Option<Intent>,
}

/// Why a drop may be no fault of the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// A policy could have asked for it, by what tracer does not read.
    Policy,
    /// The rule is a pod's own.
    PodFirewall,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(into = "String")]
pub struct Fix {
    pub lines: Vec<Line>,
    /// The one port that it opens.
    pub port: Option<u16>,
    pub sleep: Option<Sleep>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Line {
    Advice(String),
    /// To be copied: a command, or YAML.
    Command(String),
}

impl Fix {
    pub fn commands(&self) -> Vec<&str> {
        self.lines
            .iter()
            .filter_map(|it| if let Line::Command(it) = it { Some(&**it) } else { None })
            .collect()
    }
}

/// Commands are indented.
impl From<Fix> for String {
    fn from(fix: Fix) -> Self {
        let lines = fix.lines.into_iter().map(|line| match line {
            Line::Advice(text) => text,
            Line::Command(text) => format!("  {text}"),
        });
        Vec::from_iter(lines).join("\n")
    }
}

/// The preStop sleep that a finding's fix asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Sleep {
    /// The workload, or a pod that has none.
    pub owner: Name,
    pub container: String,
    pub seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// From a kernel event.
    Observed,
    /// From configuration or state.
    Read,
    /// From rules that were evaluated with no packet seen.
    Predicted,
}

impl Finding {
    pub fn error(key: CauseKey, basis: Basis, title: impl AsRef<str>) -> Self {
        let (title, (node, evidence, fix, may_be_meant)) = (printable(title.as_ref()), Default::default());
        Self { key, severity: Severity::Error, basis, node, title, evidence, fix, may_be_meant }
    }

    pub fn is(&self, code: Code) -> bool {
        self.key.code == code
    }

    pub fn quotes(&self) -> impl Iterator<Item = &str> {
        self.evidence.iter().filter(|fact| fact.form == Form::Quote).map(|fact| fact.text.as_str())
    }

    /// The first quote tells apart two rules that stop the same call in the same place.
    pub fn repeats(&self, other: &Self) -> bool {
        self.key == other.key && self.quotes().next() == other.quotes().next()
    }

    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn at_most_a_warning(self) -> Self {
        Self { severity: self.severity.max(Severity::Warning), ..self }
    }

    pub fn on(self, node: &str) -> Self {
        Self { node: Some(printable(node)), ..self }
    }

    pub fn because(self, whose: impl Into<Scope>, sentence: impl AsRef<str>) -> Self {
        self.because_all(whose, [sentence])
    }

    pub fn because_all(
        self,
        whose: impl Into<Scope>,
        all: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let scope = whose.into();
        self.citing(all.into_iter().map(|sentence| Fact::new(scope.clone(), Form::Sentence, sentence)))
    }

    /// General knowledge, which is nobody's.
    pub fn note(self, sentence: &'static str) -> Self {
        self.because(Scope::Nobody, sentence)
    }

    pub fn note_if(self, applies: bool, sentence: &'static str) -> Self {
        if applies { self.note(sentence) } else { self }
    }

    pub fn citing(mut self, facts: impl IntoIterator<Item = Fact>) -> Self {
        self.evidence.extend(facts);
        self
    }

    /// Adds a line to the fix.
    pub fn fix(mut self, advice: impl AsRef<str>) -> Self {
        self.fix.lines.push(Line::Advice(printable(advice.as_ref())));
        self
    }

    pub fn fix_instead(self, advice: impl AsRef<str>) -> Self {
        Self { fix: Fix::default(), ..self }.fix(advice)
    }

    pub fn run(mut self, command: impl AsRef<str>) -> Self {
        self.fix.lines.push(Line::Command(printable(command.as_ref())));
        self
    }

    pub fn fix_by(self, lines: impl IntoIterator<Item = Line>) -> Self {
        lines.into_iter().fold(self, |finding, line| match line {
            Line::Advice(advice) => finding.fix(advice),
            Line::Command(command) => finding.run(command),
        })
    }

    /// As a check gives it.
    pub fn found<E>(self) -> Result<Option<Self>, E> {
        Ok(Some(self))
    }

    pub fn opening(self, port: Option<u16>) -> Self {
        Self { fix: Fix { port, ..self.fix }, ..self }
    }
}
