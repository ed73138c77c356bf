//! The vocabulary of taskplane, its task state machine, and the two traits that a back end
//! implements. This crate does no I/O.
//!
//! - [`TaskRecord`] is the truth about one task, and [`advance`] is the only way to change it.
//! - A [`TaskStore`] keeps records, idempotency keys and event logs.
//! - A [`Broker`] queues invocations, each of which only says "look at this task now".
//!
//! ```
//! use taskplane_core::{Clock, Input, Json, NewTask, TaskState, advance};
//!
//! let now = Clock::system().now();
//! let task = NewTask::new("mail.send".parse()?, Json::parse(r#"{"to":"ada"}"#)?).submitted(now);
//! let canceled = advance(&task, &Input::Cancel, now)?;
//! assert_eq!(canceled.state(), TaskState::Canceled);
//! assert!(advance(&canceled, &Input::Cancel, now).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod broker;
mod clock;
mod error;
mod event;
mod ids;
mod json;
mod names;
mod priority;
mod retry;
pub mod store;
mod task;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use jiff::Timestamp;
pub use tokio_util::sync::CancellationToken;

pub use broker::Broker;
pub use clock::Clock;
pub use error::{BackendError, ErrorKind, InvalidValue};
pub use event::{Event, EventBody, EventItem, EventKind, Gap};
pub use ids::{InvocationId, TaskId};
pub use json::Json;
pub use names::{IdempotencyKey, MessageId, Principal, TaskName};
pub use priority::Priority;
pub use retry::RetryPolicy;
pub use store::{IdempotencyClaim, TaskStore};
pub use task::{
    FORMAT_VERSION, Failure, FailureKind, Holder, Input, MAX_DEATHS, NewTask, Refused, TaskRecord,
    TaskState, advance,
};
