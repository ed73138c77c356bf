//! How long the stream keeps a message.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy};
use taskplane_core::BackendError;

use crate::config::misconfigured;

/// The server refuses a shorter `max_age`.
const SHORTEST_AGE: Duration = Duration::from_millis(100);
/// The server counts nanoseconds in 64 bits.
const LONGEST_AGE: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// When the stream lets go of a message.
///
/// A limit of `None` is unlimited. At a limit the oldest messages are dropped, worked or not, and
/// delayed ones too. The default is a work queue with no limits, which drops nothing.
///
/// The policy of an existing stream is never changed: that takes deleting and recreating it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StreamRetentionConfig {
    /// A message stays until every subscribed group has acknowledged it. A group that joins late
    /// sees only what comes after.
    Interest,
    /// A message stays until a limit is reached. A group that joins late replays what is held.
    Limits {
        /// How long a message is kept: 100 ms or more.
        max_age: Option<Duration>,
        /// How many messages are kept, in all queues together.
        max_messages: Option<i64>,
        /// How many bytes are kept, in all queues together.
        max_bytes: Option<i64>,
    },
    /// A message stays until one worker acknowledges it, or a limit is reached. There is one group
    /// only.
    WorkQueue {
        /// How long a message is kept: 100 ms or more.
        max_age: Option<Duration>,
        /// How many messages are kept, in all queues together.
        max_messages: Option<i64>,
        /// How many bytes are kept, in all queues together.
        max_bytes: Option<i64>,
    },
}

impl Default for StreamRetentionConfig {
    fn default() -> Self {
        Self::WorkQueue { max_age: None, max_messages: None, max_bytes: None }
    }
}

impl StreamRetentionConfig {
    /// The configuration of a stream with this policy and these limits, for get-or-create.
    ///
    /// ```
    /// use taskplane_broker_jetstream::StreamRetentionConfig;
    /// use taskplane_broker_jetstream::async_nats::jetstream::stream::RetentionPolicy;
    ///
    /// let retention = StreamRetentionConfig::default();
    /// let config = retention.build_stream_config("jobs".into(), vec!["jobs.>".into()]);
    /// assert_eq!(config.retention, RetentionPolicy::WorkQueue);
    /// ```
    pub fn build_stream_config(&self, name: String, subjects: Vec<String>) -> Config {
        let (max_age, max_messages, max_bytes) = self.limits();
        Config {
            name,
            subjects,
            retention: self.policy(),
            discard: DiscardPolicy::Old,
            max_age: max_age.unwrap_or_default(),
            max_messages: max_messages.unwrap_or(-1),
            max_bytes: max_bytes.unwrap_or(-1),
            ..Config::default()
        }
    }

    pub(crate) fn policy(&self) -> RetentionPolicy {
        match self {
            Self::Interest => RetentionPolicy::Interest,
            Self::Limits { .. } => RetentionPolicy::Limits,
            Self::WorkQueue { .. } => RetentionPolicy::WorkQueue,
        }
    }

    pub(crate) fn has_limits(&self) -> bool {
        self.limits() != (None, None, None)
    }

    /// Refuses limits that the server would refuse, or silently turn into "unlimited".
    pub(crate) fn validate(&self) -> Result<(), BackendError> {
        let refuse = |problem| Err(misconfigured(format!("{problem}; use None for no limit")));
        let (max_age, max_messages, max_bytes) = self.limits();
        if let Some(age) = max_age.filter(|age| !(SHORTEST_AGE..=LONGEST_AGE).contains(age)) {
            return refuse(format!("max_age ({age:?}) must be between 100 ms and 100 years"));
        }
        for (name, limit) in [("max_messages", max_messages), ("max_bytes", max_bytes)] {
            if let Some(limit @ ..=0) = limit {
                return refuse(format!("{name} ({limit}) must be at least 1"));
            }
        }
        Ok(())
    }

    fn limits(&self) -> (Option<Duration>, Option<i64>, Option<i64>) {
        match *self {
            Self::Interest => (None, None, None),
            Self::Limits { max_age, max_messages, max_bytes }
            | Self::WorkQueue { max_age, max_messages, max_bytes } => {
                (max_age, max_messages, max_bytes)
            }
        }
    }
}
