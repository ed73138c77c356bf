//! Removing the messages that no task needs.
//!
//! After a crash, NATS can bring back a message that was acknowledged, deleted or purged, and a
//! delayed one that has fired. A process can also fail to remove one. A worker would drop such a
//! message, but it may not be delivered for a long time, or ever.
//! So the stream is checked against the task records in rounds, one step for each call.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::stream::RetentionPolicy;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use taskplane_core::BackendError;
use taskplane_core::broker::InvocationCheck;
use tokio::time::Instant;

use crate::backend::Backend;
use crate::consumers::survey::{AT_ONCE, StreamState};
use crate::queues::browse::Stored;

/// How many messages one step checks.
const STEP: usize = 512;
/// Rounds begin a second apart for each message that the stream now holds, but within these bounds.
/// So a long queue is cheap to sweep, and one that has drained is soon counted right.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(60);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3_600);

#[derive(Debug, Default)]
pub(crate) struct Sweeper {
    round: Mutex<Option<Round>>,
    /// Without one, the next round is due at once.
    rest: Mutex<Option<Rest>>,
}

#[derive(Clone, Copy, Debug)]
struct Rest {
    /// When the last round began.
    since: Instant,
    /// When the stream's messages were last counted.
    counted_at: Instant,
}

/// The sequences that a round has yet to check.
#[derive(Clone, Copy, Debug)]
struct Round {
    next: u64,
    last: u64,
}

impl Sweeper {
    /// Has a new round follow the current one, because the server may have restarted.
    pub(crate) fn hasten(&self) {
        *self.rest.lock() = None;
    }
}

impl Backend {
    pub(crate) async fn sweep(
        self: &Arc<Self>,
        check: &dyn InvocationCheck,
    ) -> Result<(), BackendError> {
        // Such a stream is meant to keep what has been worked.
        if self.policy() == RetentionPolicy::Limits {
            return Ok(());
        }
        let Some(Round { next, last }) = self.current_round().await? else { return Ok(()) };
        let mut batch = self.browse(&self.layout.namespace.subject(">"), next, STEP).await?;
        batch.retain(|stored| stored.sequence <= last);
        let next = batch.last().map_or(u64::MAX, |stored| stored.sequence + 1);
        let checks = stream::iter(batch).map(|stored| self.sweep_one(stored, check));
        // Each message gets its check, and one whose record cannot be read holds up no other.
        let outcomes: Vec<_> = checks.buffer_unordered(AT_ONCE).collect().await;
        let outage = outcomes.iter().any(|it| it.as_ref().is_err_and(BackendError::is_retryable));
        if !outage {
            *self.sweeper.round.lock() = (next <= last).then_some(Round { next, last });
        }
        outcomes.into_iter().collect()
    }

    async fn current_round(&self) -> Result<Option<Round>, BackendError> {
        let Sweeper { round, rest } = &self.sweeper;
        let (under_way, now) = (*round.lock(), Instant::now());
        let is_too_soon = |rest: Rest| now < rest.counted_at + SHORTEST_INTERVAL;
        if under_way.is_some() || rest.lock().is_some_and(is_too_soon) {
            return Ok(under_way);
        }
        let StreamState { last_seq: last, messages, .. } = self.stream_state("").await?;
        let (mut rest, interval) =
            (rest.lock(), Duration::from_secs(messages).min(LONGEST_INTERVAL));
        if let Some(rest) = rest.as_mut().filter(|rest| now < rest.since + interval) {
            rest.counted_at = now;
            return Ok(None);
        }
        *rest = Some(Rest { since: now, counted_at: now });
        Ok(Some(*round.lock().insert(Round { next: 1, last })))
    }

    async fn sweep_one(
        self: &Arc<Self>,
        stored: Stored,
        check: &dyn InvocationCheck,
    ) -> Result<(), BackendError> {
        // One that does not decode is set aside when it is delivered.
        let Some(invocation) = stored.invocation else { return Ok(()) };
        if !check.is_needed(invocation).await? {
            return self.delete_message(stored.sequence).await;
        }
        match self.layout.parse_parked(&stored.subject) {
            // The consumer that counts it may have been deleted.
            Some((kind, queue)) => self.keep_parked(kind, &queue).await,
            None => Ok(()),
        }
    }
}
