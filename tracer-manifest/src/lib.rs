//! Reads manifests as `kubectl apply -f` does, and remembers the line of each part.

mod error;
mod files;
mod objects;
mod policy;
mod workloads;
mod yaml;

use std::collections::BTreeSet;
use std::path::PathBuf;

use itertools::Itertools;
use tracer_predict::manifest::Manifest;

pub use self::error::Error;
pub use self::objects::id_of;

/// What aliases may add to all the files together. The parser's own limits start again with each document.
const MAX_ALIASED_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Manifests {
    pub objects: Vec<Manifest>,
    /// The kinds that are not read.
    pub others: BTreeSet<String>,
    /// Whether an object of such a kind has a pod template.
    pub has_unread_pods: bool,
    written_bytes: usize,
    expanded_bytes: usize,
}

impl Manifests {
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.others.is_empty()
    }
}

/// Each path is a file, a folder, or `-` for standard input. `namespace` is for objects that name none.
pub fn read(paths: &[PathBuf], is_recursive: bool, namespace: &str) -> Result<Manifests, Error> {
    let mut all = Manifests::default();
    for (file, text) in files::read(paths, is_recursive)? {
        add(&mut all, &file, &text, namespace)?;
    }
    Ok(all)
}

pub fn add(all: &mut Manifests, file: &str, text: &str, namespace: &str) -> Result<(), Error> {
    all.written_bytes += text.len();
    for document in yaml::documents(file, text).flatten_ok() {
        let document = document?;
        all.expanded_bytes += yaml::size(&document.value);
        if all.expanded_bytes > all.written_bytes + MAX_ALIASED_BYTES {
            let limit = MAX_ALIASED_BYTES >> 20;
            return Err(document.error("", format!("aliases add more than the limit of {limit} MiB")));
        }
        match objects::convert(&document, namespace)? {
            Ok((id, body)) => all.objects.push(Manifest { id, body, source: document.source }),
            Err(kind) => {
                all.others.insert(kind);
                all.has_unread_pods |= document.value["spec"]["template"]["spec"]["containers"].is_array();
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMESPACE: &str = "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}\n";

    #[test]
    fn fields_under_a_long_key_go_by_the_line_above() {
        let (mut all, key) = (Manifests::default(), "k".repeat(1000));
        add(&mut all, "a.yaml", &format!("{NAMESPACE}spec:\n  {key}: [1, 2]\n"), "default").unwrap();
        let source = &all.objects[0].source;
        assert_eq!(source.lines.keys().map(String::len).max(), Some("/metadata/name".len()));
        assert_eq!(source.of(&format!("/spec/{key}/1")).line, 4);
    }

    #[test]
    fn aliases_have_one_limit_in_all_files() {
        let text = format!("{NAMESPACE}a: &a {}\nb: [{}]\n", "a".repeat(3 << 10), "*a,".repeat(1 << 10));
        let mut all = Manifests::default();
        add(&mut all, "a.yaml", &text, "default").unwrap();
        let error = add(&mut all, "b.yaml", &text, "default").unwrap_err();
        assert_eq!(error.to_string(), "b.yaml:1: aliases add more than the limit of 4 MiB");
    }
}
