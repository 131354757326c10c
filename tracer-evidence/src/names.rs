//! Suggestions for a name that does not exist.

/// How many suggestions a user gets.
pub const MAX_SUGGESTIONS: usize = 5;

/// The candidates most like `wanted`, best first. Candidates may be `NAMESPACE/NAME`.
pub fn nearest(wanted: &str, candidates: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut scored: Vec<_> = candidates.into_iter().map(|name| (likeness(wanted, &name), name)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    scored.dedup_by(|a, b| a.1 == b.1);
    scored.into_iter().take(MAX_SUGGESTIONS).map(|(_, name)| name).collect()
}

/// The name weighs more than its namespace, so the right name in another namespace comes first.
fn likeness(a: &str, b: &str) -> f64 {
    let (a_space, a_name) = a.rsplit_once('/').unwrap_or(("", a));
    let (b_space, b_name) = b.rsplit_once('/').unwrap_or(("", b));
    let spelling = strsim::normalized_damerau_levenshtein(a_name, b_name);
    let generated_suffix = if b_name.starts_with(a_name) { 0.8 } else { 0.0 };
    spelling.max(generated_suffix) + 0.15 * strsim::normalized_damerau_levenshtein(a_space, b_space)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_name_elsewhere_beats_a_typo_which_beats_the_rest() {
        let known = ["shop/db", "shop/wbe", "blog/web", "shop/web-5d9c7-x2x7q"].map(String::from);
        assert_eq!(nearest("shop/web", known), ["blog/web", "shop/web-5d9c7-x2x7q", "shop/wbe", "shop/db"]);
    }
}
