//! Tells a slip of the fingers from the name of something else.

use tracer_evidence::names::are_comparable;

/// In shorter words, one letter more or less makes another word: `db` and `dbx`.
const MIN_FOR_OMISSION: usize = 4;
/// In shorter words, another letter makes another word: `api` and `app`, `east` and `west`.
const MIN_FOR_SUBSTITUTION: usize = 6;
const MIN_FOR_TRANSPOSITION: usize = 3;

/// Whether two different names differ only in case and separators, or by one slip in one word.
pub fn is_misspelling(one: &str, other: &str) -> bool {
    let words = |name: &str| Vec::from_iter(name.split(['-', '_', '.', '/']).map(str::to_lowercase));
    let numbers = |name: &'_ str| {
        let runs = name.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty());
        Vec::from_iter(runs.map(str::to_owned))
    };
    // Other numbers mean another version or shard.
    if one == other || !are_comparable(one, other) || numbers(one) != numbers(other) {
        return false;
    }
    let (one, other) = (words(one), words(other));
    let differing: Vec<_> = one.iter().zip(&other).filter(|(a, b)| a != b).collect();
    one.concat() == other.concat()
        || (one.len() == other.len() && matches!(differing[..], [(a, b)] if is_one_slip(a, b)))
}

fn is_one_slip(one: &str, other: &str) -> bool {
    let least = match strsim::levenshtein(one, other) {
        1 if one.len() == other.len() => MIN_FOR_SUBSTITUTION,
        1 => MIN_FOR_OMISSION,
        _ => MIN_FOR_TRANSPOSITION,
    };
    strsim::osa_distance(one, other) == 1 && one.len().max(other.len()) >= least
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_are_misspellings() {
        let pairs = [("wbe", "web"), ("Web", "web"), ("my_app", "my-app"), ("myapp", "my-app")];
        for (one, other) in
            pairs.into_iter().chain([("shop-catlog", "shop-catalog"), ("frontent", "frontend")])
        {
            assert!(is_misspelling(one, other) && is_misspelling(other, one), "{one} {other}");
        }
    }

    #[test]
    fn a_word_longer_than_any_name_has_no_slips() {
        let has_slip = |length| is_misspelling(&"a".repeat(length), &"a".repeat(length - 1));
        assert!(has_slip(253) && !has_slip(254));
    }

    #[test]
    fn siblings_versions_and_roles_are_not() {
        let pairs = [("web", "web"), ("web", "web-worker"), ("postgres-ro", "postgres-rw"), ("api", "app")];
        let numbered =
            [("shard1", "shard2"), ("catalog", "catalog2"), ("1.12", "11.2"), ("zone-a", "zone-b")];
        for (one, other) in pairs.into_iter().chain(numbered) {
            assert!(!is_misspelling(one, other) && !is_misspelling(other, one), "{one} {other}");
        }
    }
}
