//! Turns evidence into a report, with no I/O.
