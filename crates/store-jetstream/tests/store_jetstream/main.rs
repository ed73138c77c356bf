//! The JetStream store against real servers.

mod cluster;
mod conformance;
mod costs;
mod deposed;
mod expiry;
mod faults;
mod format;
mod opening;
mod support;
mod turns;
