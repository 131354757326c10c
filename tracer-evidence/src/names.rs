//! What a name may look like, and suggestions for one that does not exist.

use itertools::Itertools;

/// How many suggestions a user gets.
pub const MAX_SUGGESTIONS: usize = 5;
const MAX_NAME_BYTES: usize = 253;

/// Whether Kubernetes would take it as an object's name (RFC 1123). Such a name is one plain word in a command.
///
/// The API server does not check the names by which one object refers to another.
pub fn is_dns_subdomain(name: &str) -> bool {
    let is_label = |label: &str| {
        label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && !(label.is_empty() || label.starts_with('-') || label.ends_with('-'))
    };
    name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label)
}

/// The candidates most like `wanted`, best first. Candidates may be `NAMESPACE/NAME`.
pub fn nearest(wanted: &str, candidates: impl IntoIterator<Item = String>) -> Vec<String> {
    let scored = candidates.into_iter().map(|name| (likeness(wanted, &name), name));
    let best_first = scored.sorted_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    best_first.map(|(_, name)| name).dedup().take(MAX_SUGGESTIONS).collect()
}

/// Whether one may be a slip for the other.
pub fn is_near(wanted: &str, other: &str) -> bool {
    likeness(wanted, other) >= 0.75
}

/// Comparing spellings takes the product of their lengths, so a text longer than any name is left out.
pub fn are_comparable(a: &str, b: &str) -> bool {
    a.len().max(b.len()) <= MAX_NAME_BYTES
}

/// How alike two spellings are, from 0 to 1.
pub fn similarity(a: &str, b: &str) -> f64 {
    if are_comparable(a, b) { strsim::normalized_damerau_levenshtein(a, b) } else { f64::from(a == b) }
}

/// The name weighs more than its namespace, so the right name in another namespace comes first.
fn likeness(a: &str, b: &str) -> f64 {
    let (a_space, a_name) = a.rsplit_once('/').unwrap_or(("", a));
    let (b_space, b_name) = b.rsplit_once('/').unwrap_or(("", b));
    let spelling = similarity(a_name, b_name);
    let generated_suffix = if b_name.starts_with(a_name) { 0.8 } else { 0.0 };
    spelling.max(generated_suffix) + 0.15 * similarity(a_space, b_space)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_text_is_no_name() {
        assert!(["web", "0", "db-0.a--b"].into_iter().all(is_dns_subdomain));
        for text in ["", "-n", "a-", "a..b", "x; id", "$(id)", "a/b", "a\n", "Web", &"a".repeat(254)] {
            assert!(!is_dns_subdomain(text), "{text}");
        }
    }

    #[test]
    fn a_text_longer_than_any_name_is_like_only_itself() {
        let slip = |length: usize| ("a".repeat(length), "a".repeat(length - 1) + "b");
        let ((longest, of_longest), (beyond, of_beyond)) = (slip(MAX_NAME_BYTES), slip(MAX_NAME_BYTES + 1));
        assert!(is_near(&longest, &of_longest) && !is_near(&beyond, &of_beyond));
        assert_eq!([similarity(&beyond, &beyond), similarity(&beyond, &longest)], [1.0, 0.0]);
    }

    #[test]
    fn the_same_name_elsewhere_beats_a_typo_which_beats_the_rest() {
        let known = ["shop/db", "shop/wbe", "blog/web", "shop/web-5d9c7-x2x7q"].map(String::from);
        assert_eq!(nearest("shop/web", known), ["blog/web", "shop/web-5d9c7-x2x7q", "shop/wbe", "shop/db"]);
    }
}
