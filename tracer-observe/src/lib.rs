//! Loads the kernel programs and reads what they saw.
