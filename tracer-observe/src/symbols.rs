//! Names the kernel function at an address.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;

/// Drops come from a few dozen places.
const MAX_CACHED: usize = 4096;

#[derive(Default)]
pub struct Symbols {
    /// Each function's address, and where its name starts in `names`. Sorted.
    functions: Vec<(u64, u32)>,
    /// Each name ends with a newline.
    names: String,
    /// The modules that were loaded when the table was read.
    modules: Vec<String>,
    cache: HashMap<u64, Option<String>>,
}

impl Symbols {
    /// Empty if the kernel hides its addresses.
    pub fn read() -> Self {
        let modules = loaded_modules();
        let table = File::open("/proc/kallsyms").map(|file| Self::parse(BufReader::new(file)));
        Self { modules, ..table.unwrap_or_default() }
    }

    pub fn parse(mut kallsyms: impl BufRead) -> Self {
        let (mut table, mut line) = (Self::default(), String::new());
        while kallsyms.read_line(&mut line).is_ok_and(|length| length > 0) {
            if let Some((address, name)) = function(&line) {
                table.functions.push((address, table.names.len() as u32));
                table.names.extend([name, "\n"]);
            }
            line.clear();
        }
        table.functions.sort_unstable();
        table.functions.shrink_to_fit();
        table.names.shrink_to_fit();
        table
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    pub fn name(&mut self, address: u64) -> Option<String> {
        if let Some(known) = self.cache.get(&address) {
            return known.clone();
        }
        // nf_tables and the bridge are often loaded after the agent has started.
        if !self.is_empty() && loaded_modules() != self.modules {
            *self = Self::read();
        }
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        let name = self.look_up(address).map(str::to_owned);
        self.cache.insert(address, name.clone());
        name
    }

    /// Without the compiler's suffixes, such as `.cold`.
    pub fn look_up(&self, address: u64) -> Option<&str> {
        let index = self.functions.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
        self.name_at(self.functions[index].1).split('.').next().filter(|name| !name.is_empty())
    }

    /// The addresses of the function with exactly that name.
    pub fn span(&self, name: &str) -> Option<Range<u64>> {
        let &(start, _) = self.functions.iter().find(|(_, place)| self.name_at(*place) == name)?;
        Some(start..self.functions.get(self.functions.partition_point(|&(other, _)| other <= start))?.0)
    }

    fn name_at(&self, place: u32) -> &str {
        self.names[place as usize..].lines().next().unwrap_or_default()
    }
}

/// A function's address and name.
fn function(line: &str) -> Option<(u64, &str)> {
    let (address, rest) = line.split_once(' ')?;
    let name = rest.strip_prefix("t ").or_else(|| rest.strip_prefix("T "))?;
    // Padding before each function has a symbol of its own.
    if name.starts_with("__pfx_") {
        return None;
    }
    let address = u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?;
    Some((address, name.split(['\t', '\n']).next().filter(|name| !name.is_empty())?))
}

fn loaded_modules() -> Vec<String> {
    let list = fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_function_that_holds_it() {
        let table =
            Symbols::parse(&b"300 t in_module\t[bridge]\n100 T first\n180 d data\n200 t second.cold\n"[..]);
        let names = [0xff, 0x100, 0x1ff, 0x200, 0x340].map(|address| table.look_up(address));
        assert_eq!(names, [None, Some("first"), Some("first"), Some("second"), Some("in_module")]);
    }

    #[test]
    fn a_functions_span_leaves_out_what_was_split_off_it() {
        let table = Symbols::parse(&b"100 t free.part.0\n200 T free\n200 T alias\n280 T next\n"[..]);
        assert_eq!(["free", "fre", "next"].map(|name| table.span(name)), [Some(0x200..0x280), None, None]);
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        assert!(Symbols::parse(&b"0000000000000000 T first\n"[..]).is_empty());
    }
}
