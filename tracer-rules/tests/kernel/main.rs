//! Holds the rule engine against the running kernel and its tools. Each test makes its own namespaces.

mod differential;
mod support;
