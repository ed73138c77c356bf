//! The JetStream store against real servers.

mod conformance;
