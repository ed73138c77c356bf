//! Writing and reading a task's event log.

use crate::{Event, EventBody, Gap, TaskId};

/// Asks [`append_event`](super::TaskStore::append_event) to log what a handler emitted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Append {
    /// The task.
    pub task: TaskId,
    /// The event, which carries its attempt.
    pub event: EventBody,
    /// Makes the append safe to send again: the writer's own rising count within the attempt. If
    /// the attempt has already logged this ordinal or a greater one, the store writes nothing and
    /// answers the log's last position.
    pub ordinal: Option<u64>,
}

impl Append {
    /// An append that is written each time it is sent.
    pub fn new(task: TaskId, event: EventBody) -> Self {
        Self { task, event, ordinal: None }
    }

    /// See [`ordinal`](Self::ordinal).
    #[must_use]
    pub fn with_ordinal(mut self, ordinal: u64) -> Self {
        self.ordinal = Some(ordinal);
        self
    }
}

/// Asks [`read_events`](super::TaskStore::read_events) for part of a log.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ReadEvents {
    /// The task.
    pub task: TaskId,
    /// The last position that the reader has seen; 0 for none.
    pub after: u64,
    /// How many events at most; 0 acts as 1. A store may give fewer, but at least one if it has any.
    pub limit: usize,
}

impl ReadEvents {
    /// Up to 64 events.
    pub const fn new(task: TaskId, after: u64) -> Self {
        Self { task, after, limit: 64 }
    }

    /// See [`limit`](Self::limit).
    #[must_use]
    pub const fn with_limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }
}

/// What one read of a log found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventRead {
    /// The next events, if there are any yet.
    Events(EventBatch),
    /// The next events have been dropped.
    Gap(Gap),
    /// The task never was, or is gone.
    NoSuchTask,
}

/// Consecutive events, and where their log stood.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventBatch {
    /// The events that directly follow [`ReadEvents::after`].
    pub events: Vec<Event>,
    /// The position of the log's latest event, which may lie beyond this batch.
    pub last_seq: u64,
    /// Whether the task is terminal, so that `last_seq` is final.
    pub finished: bool,
}

impl EventBatch {
    /// See the fields.
    pub fn new(events: Vec<Event>, last_seq: u64, finished: bool) -> Self {
        Self { events, last_seq, finished }
    }
}
