#![doc = include_str!("../README.md")]

mod certainty;
mod config;
mod controls;
mod events;
mod format;
mod head;
mod index;
mod janitor;
mod keys;
mod listing;
mod patience;
mod range;
mod records;
mod rollups;
mod setup;
mod store;
mod stream;
mod subjects;
mod watch;
mod windows;

pub use taskplane_core;

pub use config::JetStreamStoreConfig;
pub use store::JetStreamTaskStore;
pub use taskplane_nats_support::{ConnectOptions, Connection, Namespace, Storage};
