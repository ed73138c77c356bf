//! The in-memory store: the contract of every store, and its own rules.

mod conformance;
