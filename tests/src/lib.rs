//! Scenarios that break connections in a real kernel.
