#![doc = include_str!("../README.md")]

mod api;
mod connection;
mod driver;
mod names;
mod options;
mod publish;
mod read;
mod settings;
mod stream;

pub use async_nats;

pub use api::ApiError;
pub use connection::Connection;
pub use names::{Namespace, escape, unescape};
pub use options::ConnectOptions;
pub use publish::Published;
pub use read::Message;
pub use settings::{Difference, Storage, differences};
