//! Namespaces, commands, and the comparison of printed rules.

mod namespace;
mod printing;

pub use namespace::{Node, in_new_namespace, run, shell};
pub use printing::Tool;
