//! A file's objects as JSON, with the lines of their fields.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_path_to_error::Segment;
use serde_saphyr::budget::EnforcingPolicy;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};
use tracer_predict::manifest::{Location, Source};

use crate::error::Error;

/// Each of these holds for one document.
const MAX_YAML_DEPTH: usize = 64;
const MAX_YAML_NODES: usize = 500_000;
const MAX_ALIASES: usize = 10_000;
/// What aliases may add, in the parser's events: about one for each value.
const MAX_ALIASED_VALUES: usize = 100_000;
/// Deeper fields go by the line of the one above them.
const MAX_LOCATED_DEPTH: usize = 8;
/// So do those with a longer pointer, which every field below would repeat.
const MAX_POINTER_BYTES: usize = 128;

pub struct Document {
    pub value: Value,
    pub source: Source,
}

impl Document {
    /// A part that is left out counts as empty.
    pub fn parse<T: DeserializeOwned + Default>(&self, pointer: &str) -> Result<T, Error> {
        let Some(part) = self.value.pointer(pointer).filter(|it| !it.is_null()) else {
            return Ok(T::default());
        };
        serde_path_to_error::deserialize(part).map_err(|error| {
            let steps = error.path().iter().map(|step| match step {
                Segment::Seq { index } => format!("/{index}"),
                Segment::Map { key } => format!("/{key}"),
                _ => String::new(),
            });
            let field = pointer.to_owned() + &String::from_iter(steps);
            self.error(&field, format!("{}: {}", field[1..].replace('/', "."), error.inner()))
        })
    }

    pub fn error(&self, field: &str, why: impl ToString) -> Error {
        Error::At(self.source.of(field), why.to_string())
    }
}

/// About the fewest bytes in which it can be written without aliases.
pub fn size(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.iter().map(|(key, it)| key.len() + size(it)).sum(),
        _ => 0,
    }
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Self>>),
    /// Each value with the line of its key.
    Map(Vec<(Spanned<String>, Self)>),
}

/// A list gives its items, and an empty document nothing.
pub fn documents(file: &str, text: &str) -> impl Iterator<Item = Result<Vec<Document>, Error>> {
    // As kubectl reads YAML 1.1.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_YAML_DEPTH,
            max_documents: usize::MAX,
            max_nodes: MAX_YAML_NODES,
            max_events: 2 * MAX_YAML_NODES,
            max_aliases: MAX_ALIASES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_VALUES },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        legacy_octal_numbers: true,
        with_snippet: false,
        budget_scope: EnforcingPolicy::PerDocument,
    };
    let located = move |error: serde_saphyr::Error| {
        let location = Location { file: file.to_owned(), line: error.location().map_or(1, |it| it.line()) };
        let is_template =
            text.lines().nth((location.line as usize).saturating_sub(1)).is_some_and(|it| it.contains("{{"));
        let hint = if is_template { "; render a chart first, with `helm template`" } else { "" };
        Error::At(
            location,
            format!("{}{hint}", error.render_with_formatter(&serde_saphyr::UserMessageFormatter)),
        )
    };
    serde_saphyr::iter_from_str_with_options(text, options).map(move |node| {
        let mut documents = Vec::new();
        add(file, node.map_err(located)?, &mut documents);
        Ok(documents)
    })
}

fn add(file: &str, node: Spanned<Node>, documents: &mut Vec<Document>) {
    let mut lines = BTreeMap::from([(String::new(), node.referenced.line())]);
    match node.value {
        Node::Scalar(Value::Null) => {}
        Node::Map(fields) if is_list(&fields) => {
            for (_, items) in fields.into_iter().filter(|(key, _)| key.value == "items") {
                let Node::List(items) = items else { continue };
                items.into_iter().for_each(|item| add(file, item, documents));
            }
        }
        node => {
            let value = node.into_json(Some(("", 0)), &mut lines);
            documents.push(Document { value, source: Source { file: file.to_owned(), lines } });
        }
    }
}

fn is_list(fields: &[(Spanned<String>, Node)]) -> bool {
    let has = |name: &str| fields.iter().find(|(key, _)| key.value == name).map(|(_, value)| value);
    has("items").is_some()
        && matches!(has("kind"), Some(Node::Scalar(Value::String(kind))) if kind.ends_with("List"))
}

impl Node {
    /// `place` is its pointer and depth, unless it lies too deep for its fields' lines to be kept.
    fn into_json(self, place: Option<(&str, usize)>, lines: &mut BTreeMap<String, u64>) -> Value {
        let mut child = |key: &dyn fmt::Display, line: u64, node: Self| {
            let own = place
                .filter(|(_, depth)| *depth < MAX_LOCATED_DEPTH)
                .map(|(it, depth)| (format!("{it}/{key}"), depth + 1))
                .filter(|(pointer, _)| pointer.len() <= MAX_POINTER_BYTES);
            lines.extend(own.iter().map(|(pointer, _)| (pointer.clone(), line)));
            node.into_json(own.as_ref().map(|(pointer, depth)| (pointer.as_str(), *depth)), lines)
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => items
                .into_iter()
                .enumerate()
                .map(|(at, it)| child(&at, it.referenced.line(), it.value))
                .collect(),
            Self::Map(fields) => {
                let field = |(key, node): (Spanned<String>, Self)| {
                    (child(&key.value, key.referenced.line(), node), key.value)
                };
                // A chart renders an annotation so when its value is not set.
                let is_annotations = place.is_some_and(|(pointer, _)| pointer.ends_with("/annotations"));
                let kept =
                    fields.into_iter().map(field).filter(|(value, _)| !(is_annotations && value.is_null()));
                Value::Object(kept.map(|(value, key)| (key, value)).collect())
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
