//! Wrappers that fail, delay, repeat or hold back the calls to a store or a broker.

mod broker;
mod call;
mod faults;
mod store;
mod subscription;

pub use broker::FaultyBroker;
pub use call::{Call, Fault, Method};
pub use faults::Faults;
pub use store::FaultyStore;
