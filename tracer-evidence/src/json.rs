//! Sizes JSON up before it is parsed. Its length says little: `{"":0},` takes a hundred times as much in memory.

/// How deep lists and objects may nest, also in fields that the parser skips.
pub const MAX_DEPTH: usize = 128;
/// An object costs most, and in real evidence about one value in four is one.
const VALUES_PER_OBJECT: usize = 4;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Excess {
    #[error("it nests deeper than the limit of {MAX_DEPTH} levels")]
    Depth,
    #[error("it holds more than the limit of {0} values")]
    Values(usize),
    #[error("it holds more than the limit of {0} objects")]
    Objects(usize),
}

/// Takes no memory, and stops at the first excess. Whether the text is JSON at all is left to the parser.
pub fn check(text: &[u8], max_values: usize) -> Result<(), Excess> {
    let max_objects = max_values / VALUES_PER_OBJECT;
    let (mut depth, mut values, mut objects) = (0_usize, 0, 0);
    let (mut in_string, mut escaped) = (false, false);
    for &byte in text {
        if in_string {
            in_string = escaped || byte != b'"';
            escaped = !escaped && byte == b'\\';
            continue;
        }
        match byte {
            b'"' => in_string = true,
            b',' => values += 1,
            b'[' => (depth, values) = (depth + 1, values + 1),
            b'{' => (depth, values, objects) = (depth + 1, values + 1, objects + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => continue,
        }
        if depth > MAX_DEPTH {
            return Err(Excess::Depth);
        } else if values > max_values {
            return Err(Excess::Values(max_values));
        } else if objects > max_objects {
            return Err(Excess::Objects(max_objects));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_is_met_exactly() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(check(nested(MAX_DEPTH).repeat(2).as_bytes(), 1000), Ok(()));
        assert_eq!(check(nested(MAX_DEPTH + 1).as_bytes(), 1000), Err(Excess::Depth));
        assert_eq!(check(b"[1,2,3,4]", 4), Ok(()));
        assert_eq!(check(b"[1,2,3,4,5]", 4), Err(Excess::Values(4)));
        assert_eq!(check(b"[{},{}]", 8), Ok(()));
        assert_eq!(check(b"[{},{},{}]", 8), Err(Excess::Objects(2)));
    }

    #[test]
    fn strings_hide_their_own_signs_and_no_others() {
        assert_eq!(check(br#"["{[,\",,,"]"#, 1), Ok(()));
        assert_eq!(check(br#"["\\",1]"#, 1), Err(Excess::Values(1)));
    }
}
