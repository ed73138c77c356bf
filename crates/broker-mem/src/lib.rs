#![doc = include_str!("../README.md")]

mod broker;
mod lanes;
mod leases;
mod queues;
mod rings;
mod shared;
mod state;
mod subscription;

pub use taskplane_core;

pub use broker::MemBroker;

/// A map for keys that the program chooses. Principals come from outside, and get std's hasher.
type FastMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
