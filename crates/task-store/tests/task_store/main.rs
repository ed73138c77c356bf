//! The in-memory store: the contract of every store, and its own rules.

mod capacity;
mod config;
mod conformance;
mod expiry;
mod model;
mod page_tokens;
mod reading;
mod steps;
