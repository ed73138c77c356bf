//! The JetStream broker against real servers.

mod conformance;
