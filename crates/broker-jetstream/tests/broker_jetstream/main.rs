//! The JetStream broker against real servers.

mod cluster;
mod conformance;
mod consumers;
mod costs;
mod counts;
mod fairness;
mod faults;
mod format;
mod held;
mod leases;
mod opening;
mod retention;
mod support;
mod sweeping;
mod waiting;
