//! Idempotency keys.

use crate::{IdempotencyKey, MessageId, Principal, TaskId};

/// A message's bid for a key, on behalf of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyClaim {
    /// Whose key it is.
    pub principal: Principal,
    /// The key.
    pub key: IdempotencyKey,
    /// The request that wants it.
    pub message: MessageId,
    /// The task that it will name.
    pub task: TaskId,
}

impl KeyClaim {
    /// See the fields.
    pub fn new(
        principal: Principal,
        key: IdempotencyKey,
        message: MessageId,
        task: TaskId,
    ) -> Self {
        Self { principal, key, message, task }
    }
}

/// What [`claim_idempotency_key`](super::TaskStore::claim_idempotency_key) found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IdempotencyClaim {
    /// The key was free. The caller owns it, and creates the task.
    Claimed,
    /// The same message holds it. The caller returns this task as it stands and runs nothing, or
    /// says that it is gone if it has been evicted.
    Replay(TaskId),
    /// Another message holds it. The caller reports an error that names the holder.
    Conflict {
        /// That message.
        held_by: MessageId,
    },
}
