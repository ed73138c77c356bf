//! Putting an invocation into a queue.

use crate::{Bytes, InvocationId, Principal, Priority, TaskName, TaskRecord, Timestamp};

/// Asks [`route`](super::Broker::route) to queue an invocation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Route {
    /// What to queue.
    pub invocation: InvocationId,
    /// Where; `None` is the global queue.
    pub queue: Option<TaskName>,
    /// Its share of that queue's turns.
    pub priority: Priority,
    /// Whose it is, for fairness.
    pub principal: Principal,
    /// The earliest delivery. A time that has passed means now.
    pub not_before: Option<Timestamp>,
    /// A few opaque kilobytes at most, for the delivery to carry. A broker may drop them.
    pub hint: Option<Bytes>,
}

impl Route {
    /// To the global queue, ready at once.
    pub fn global(invocation: InvocationId) -> Self {
        Self {
            invocation,
            queue: None,
            priority: Priority::default(),
            principal: Principal::default(),
            not_before: None,
            hint: None,
        }
    }

    /// To the queue of `name`, ready at once.
    pub fn named(invocation: InvocationId, name: TaskName) -> Self {
        Self { queue: Some(name), ..Self::global(invocation) }
    }

    /// The current dispatch of `task`, as of `now`.
    pub fn for_task(task: &TaskRecord, now: Timestamp) -> Self {
        Self {
            invocation: task.invocation(),
            queue: Some(task.name().clone()),
            priority: task.priority(),
            principal: task.principal().clone(),
            not_before: Some(task.due_at()).filter(|&due| due > now),
            hint: None,
        }
    }
}
