//! Connections between agents, over mutual TLS.
