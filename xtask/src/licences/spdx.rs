//! Licence expressions, as crates write them.

/// Whether the expression can be met with these licences alone. One that cannot be read is not met.
pub fn allows(expression: &str, allowed: &[&str]) -> bool {
    // Old crates write a slash for OR.
    let spaced = expression.replace('/', " OR ").replace('(', " ( ").replace(')', " ) ");
    is_met(&Vec::from_iter(spaced.split_whitespace()), allowed)
}

fn is_met(words: &[&str], allowed: &[&str]) -> bool {
    if let Some((left, right)) = split(words, "OR") {
        return is_met(left, allowed) || is_met(right, allowed);
    }
    if let Some((left, right)) = split(words, "AND") {
        return is_met(left, allowed) && is_met(right, allowed);
    }
    match words {
        ["(", inner @ .., ")"] => is_met(inner, allowed),
        // An exception only grants more.
        [licence] | [licence, "WITH", _] => allowed.contains(licence),
        _ => false,
    }
}

/// At the first such operator outside brackets.
fn split<'a>(words: &'a [&'a str], operator: &str) -> Option<(&'a [&'a str], &'a [&'a str])> {
    let mut depth = 0;
    let place = words.iter().position(|&word| {
        depth += i32::from(word == "(") - i32::from(word == ")");
        depth == 0 && word == operator
    })?;
    Some((&words[..place], &words[place + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn and_binds_tighter_than_or() {
        for met in ["MIT", "GPL-3.0/MIT", "ISC OR MIT AND GPL-3.0", "(GPL-3.0 OR MIT) AND ISC"] {
            assert!(allows(met, &["MIT", "ISC"]), "{met}");
        }
        for unmet in ["", "none stated", "MIT AND GPL-3.0", "(ISC OR MIT) AND GPL-3.0", "(MIT"] {
            assert!(!allows(unmet, &["MIT", "ISC"]), "{unmet}");
        }
    }
}
