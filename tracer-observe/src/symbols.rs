//! Names the kernel function at an address.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use flate2::Compression;
use flate2::bufread::{DeflateDecoder, DeflateEncoder};
use itertools::Itertools;

/// Drops come from a few dozen places.
const MAX_CACHED: usize = 4096;
const FUNCTIONS_PER_BLOCK: usize = 1024;

/// Neighbouring functions. A kernel has 100,000, whose plain names would be a tenth of the agent's memory.
struct Block {
    start: u64,
    /// A line for each: how far past the start it lies, and its name.
    deflated: Box<[u8]>,
}

impl Block {
    fn of(functions: &[(u64, Range<usize>)], names: &str) -> io::Result<Self> {
        let start = functions[0].0;
        let lines = functions.iter().format_with("\n", |(address, name), write| {
            write(&format_args!("{:x} {}", address - start, &names[name.clone()]))
        });
        let mut deflated = Vec::new();
        DeflateEncoder::new(lines.to_string().as_bytes(), Compression::fast()).read_to_end(&mut deflated)?;
        Ok(Self { start, deflated: deflated.into() })
    }

    fn functions(&self) -> Vec<(u64, String)> {
        let function = |line: &str| {
            let (offset, name) = line.split_once(' ')?;
            Some((self.start + u64::from_str_radix(offset, 16).ok()?, name.to_owned()))
        };
        let text = io::read_to_string(DeflateDecoder::new(&*self.deflated)).unwrap_or_default();
        text.lines().filter_map(function).collect()
    }
}

#[derive(Default)]
pub struct Symbols {
    /// Sorted.
    blocks: Vec<Block>,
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
        let (mut functions, mut names, mut line) = (Vec::new(), String::new(), String::new());
        while kallsyms.read_line(&mut line).is_ok_and(|length| length > 0) {
            if let Some((address, name)) = function(&line) {
                functions.push((address, names.len()..names.len() + name.len()));
                names.push_str(name);
            }
            line.clear();
        }
        functions.sort_by_key(|(address, _)| *address);
        let blocks = functions.chunks(FUNCTIONS_PER_BLOCK).flat_map(|functions| Block::of(functions, &names));
        Self { blocks: blocks.collect(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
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
        let name = self.look_up(address);
        self.cache.insert(address, name.clone());
        name
    }

    /// Without the compiler's suffixes, such as `.cold`.
    pub fn look_up(&self, address: u64) -> Option<String> {
        let block = self.blocks.iter().rfind(|block| block.start <= address)?;
        let (_, name) = block.functions().into_iter().rfind(|(start, _)| *start <= address)?;
        name.split('.').next().filter(|name| !name.is_empty()).map(str::to_owned)
    }

    /// The addresses of the functions with exactly these names.
    pub fn spans<const N: usize>(&self, names: [&str; N]) -> [Option<Range<u64>>; N] {
        let mut spans = [const { None::<Range<u64>> }; N];
        for (address, name) in self.blocks.iter().flat_map(Block::functions) {
            for (span, wanted) in spans.iter_mut().zip(names) {
                match span {
                    None if name == wanted => *span = Some(address..address),
                    Some(span) if span.start == span.end => span.end = address,
                    _ => {}
                }
            }
        }
        spans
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
        assert_eq!(
            names.each_ref().map(Option::as_deref),
            [None, Some("first"), Some("first"), Some("second"), Some("in_module")]
        );
    }

    #[test]
    fn a_functions_span_leaves_out_what_was_split_off_it() {
        let table = Symbols::parse(&b"100 t free.part.0\n200 T free\n200 T alias\n280 T next\n"[..]);
        assert_eq!(table.spans(["free", "fre"]), [Some(0x200..0x280), None]);
    }

    #[test]
    fn no_function_is_lost_between_blocks() {
        let count = 2 * FUNCTIONS_PER_BLOCK as u64 + 1;
        let text = (1..=count).map(|number| format!("{:x} t f{number}", number * 16)).join("\n");
        let table = Symbols::parse(text.as_bytes());
        for number in [1, count / 2, count / 2 + 1, count] {
            assert_eq!(table.look_up(number * 16 + 15), Some(format!("f{number}")));
        }
        assert_eq!(table.spans([&format!("f{}", count / 2)]), [Some(count / 2 * 16..count / 2 * 16 + 16)]);
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        assert!(Symbols::parse(&b"0000000000000000 T first\n"[..]).is_empty());
    }
}
