//! Keeps the cluster's objects at hand.
