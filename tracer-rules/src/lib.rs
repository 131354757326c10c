//! Reads netfilter's rules and finds the one that decides a packet's fate.
