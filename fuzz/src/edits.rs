//! Puts odd values into sound data. Changes to a file's bytes seldom get past its syntax; these always do.

use serde_json::{Value, json};

pub const MAX_EDITS: usize = 12;
/// The one choice that gives a very long text, since such a text is slow.
const LONG: usize = 255;
const NUMBERS: [u64; 8] = [0, 1, 19, 255, 65_535, i32::MAX as u64, u32::MAX as u64, u64::MAX];
const TIMES: [&str; 3] = ["-009999-01-02T01:59:59Z", "1970-01-01T00:00:00Z", "9999-12-30T22:00:00Z"];
const TEXTS: [&str; 10] =
    ["", "é", "/", "::", "0.0.0.0", "[::]:0", "0.0.0.0:65535", "::/0", "255.255.255.255/32", "node1"];

fn children(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(values) => values.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    }
}

fn count(value: &mut Value) -> usize {
    1 + children(value).into_iter().map(count).sum::<usize>()
}

fn nth<'a>(value: &'a mut Value, position: &mut usize) -> Option<&'a mut Value> {
    let Some(further) = position.checked_sub(1) else { return Some(value) };
    *position = further;
    children(value).into_iter().find_map(|child| nth(child, position))
}

fn spoil(value: &mut Value, choice: usize) {
    match value {
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(_) => *value = json!(NUMBERS[choice % NUMBERS.len()]),
        Value::String(text) if text.ends_with('Z') => *text = TIMES[choice % TIMES.len()].to_owned(),
        Value::String(text) if choice == LONG => *text = "a".repeat(1 << 16),
        Value::String(text) => *text = TEXTS[choice % TEXTS.len()].to_owned(),
        Value::Array(values) => match choice % 3 {
            0 => values.clear(),
            1 => values.reverse(),
            _ => values.extend_from_within(..),
        },
        _ => *value = Value::Null,
    }
}

/// An edit that its type does not allow is left out.
pub fn edit<T: serde::Serialize + serde::de::DeserializeOwned>(part: &mut T, position: usize, choice: usize) {
    let mut value = serde_json::to_value(&*part).unwrap();
    let position = &mut (position % count(&mut value));
    spoil(nth(&mut value, position).unwrap(), choice);
    if let Ok(edited) = serde_json::from_value(value) {
        *part = edited;
    }
}
