//! Removing expired tasks that have more than one message. The server expires all others by itself.
//!
//! Such a task is queued before the write that ends it. An entry only says "look at this task once
//! its TTL has passed", and the record decides, so an entry too many does no harm and any number of
//! processes may sweep at once.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use taskplane_core::{BackendError, ErrorKind, TaskId, TaskState, Timestamp};

use crate::JetStreamTaskStore;
use crate::format::{self, Entry, Envelope};
use crate::stream::{Message, State, Write, elapsed};

/// One pass looks at up to `BATCHES * BATCH_SIZE` tasks of each queue.
const BATCHES: usize = 128;
const BATCH_SIZE: usize = 256;
const CONCURRENT_REMOVALS: usize = 16;

/// A task that expires this soon is waited for, rather than sent to the back of its queue.
const SOON: Duration = Duration::from_secs(60);
/// When the entries of a queue without a TTL are looked at. They come from deletes.
const FALLBACK_TTL: Duration = Duration::from_secs(3600);

/// Each TTL has a queue of its own, so that entries come due in the order of the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    Ended,
    Failed,
}

impl Queue {
    pub(crate) fn of(state: TaskState) -> Self {
        if state == TaskState::Failed { Self::Failed } else { Self::Ended }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ended => "ended",
            Self::Failed => "failed",
        }
    }
}

/// What the last pass learned of each queue.
#[derive(Default)]
pub(crate) struct Fronts(Mutex<[Front; 2]>);

#[derive(Clone, Copy, Default)]
struct Front {
    /// No entry has a lower sequence. A search from here spares the server a visit to each subject.
    sequence: u64,
    /// No entry is older, by the server's clock. Until this is a TTL ago, nothing is due.
    time: Timestamp,
}

/// What became of an entry.
enum Visit {
    Evicted,
    /// It is of no more use.
    Done,
    /// It stays at the front.
    Wait,
}

impl JetStreamTaskStore {
    pub(crate) async fn enqueue(&self, queue: Queue, task: TaskId) -> Result<(), BackendError> {
        let write =
            Write::new(self.subjects.queued(queue, task), format::encode(&Entry { task }, []));
        self.stream.write(write.replacing()).await.map(drop)
    }

    pub(crate) async fn sweep(&self) -> Result<usize, BackendError> {
        let state = self.stream.state().await?;
        self.finish_rollups(&state).await?;
        let mut evicted = 0;
        for (queue, ttl) in
            [(Queue::Ended, self.config.task_ttl), (Queue::Failed, self.config.failed_task_ttl)]
        {
            let ttl = ttl.unwrap_or(FALLBACK_TTL);
            if let Some(first) = self.first_due(&state, queue, ttl).await? {
                evicted += self.sweep_queue(&state, queue, ttl, first).await?;
            }
        }
        Ok(evicted)
    }

    /// The sequence of a queue's first entry, if that is due.
    async fn first_due(
        &self,
        state: &State,
        queue: Queue,
        ttl: Duration,
    ) -> Result<Option<u64>, BackendError> {
        let is_due = |front: Front| elapsed(front.time, state.now) >= ttl;
        let known = self.fronts.0.lock()[queue as usize];
        if known.sequence > 0 && !is_due(known) {
            return Ok(None);
        }
        // A stream that has been restored or made anew may be shorter than the one that was known.
        let from = if known.sequence > state.last { 0 } else { known.sequence };
        let front = match self.stream.next(&self.subjects.queue(queue), from).await? {
            Some(Message { sequence, time, .. }) => Front { sequence, time },
            None => Front { sequence: 1, time: state.now },
        };
        self.fronts.0.lock()[queue as usize] = front;
        Ok(is_due(front).then_some(front.sequence))
    }

    async fn sweep_queue(
        &self,
        state: &State,
        queue: Queue,
        ttl: Duration,
        first: u64,
    ) -> Result<usize, BackendError> {
        let filter = self.subjects.queue(queue);
        let (mut done, mut evicted) = (first - 1, 0);
        for _ in 0..BATCHES {
            let batch =
                self.stream.range(state, &filter, done + 1..=state.last, BATCH_SIZE).await?;
            let due = batch.messages.iter().take_while(|entry| entry.age_at(state.now) >= ttl);
            let visits: Vec<_> = due.map(|entry| self.visit(queue, entry, state.now)).collect();
            let visits: Vec<_> = stream::iter(visits).buffered(CONCURRENT_REMOVALS).collect().await;
            evicted += visits.iter().filter(|visit| matches!(visit, Ok(Visit::Evicted))).count();

            let is_over = |visit: &&_| matches!(visit, Ok(Visit::Evicted | Visit::Done));
            let over = visits.iter().take_while(is_over).count();
            if let Some(entry) = batch.messages[..over].last() {
                done = entry.sequence;
                self.stream.purge(&filter, done).await?;
            }
            visits.into_iter().try_for_each(|visit| visit.map(drop))?;
            if batch.complete || over < batch.messages.len() {
                break;
            }
        }
        Ok(evicted)
    }

    async fn visit(
        &self,
        queue: Queue,
        entry: &Message,
        now: Timestamp,
    ) -> Result<Visit, BackendError> {
        let Some(id) = entry.subject.rsplit('.').next().and_then(|id| id.parse().ok()) else {
            return Ok(Visit::Done);
        };
        let record = self.subjects.any_record(id);
        let Some(message) = self.read_for_certain(&record, Ok, Option::is_some).await? else {
            return Ok(Visit::Done);
        };
        let envelope = match Envelope::decode(&message.body) {
            Ok(Some((envelope, _))) => envelope,
            Ok(None) => {
                self.stream.purge(&self.subjects.task(id), message.sequence).await?;
                return Ok(Visit::Done);
            }
            Err(error) => {
                tracing::warn!(task = %id, %error, "not evicting a task that cannot be read");
                return self.requeue(queue, id).await;
            }
        };
        let left =
            envelope.ttl.map(|ttl| Duration::from_secs(ttl).saturating_sub(message.age_at(now)));
        match left {
            Some(Duration::ZERO) => {
                let purged = self.stream.purge(&self.subjects.task(id), message.sequence).await?;
                self.announce_removal(id).await;
                Ok(if purged > 0 { Visit::Evicted } else { Visit::Done })
            }
            Some(left) if left <= SOON => Ok(Visit::Wait),
            None if envelope.state.is_terminal() => Ok(Visit::Done),
            // Its TTL is longer than this process's, or the write that ends it may be on its way.
            _ => self.requeue(queue, id).await,
        }
    }

    async fn requeue(&self, queue: Queue, id: TaskId) -> Result<Visit, BackendError> {
        match self.enqueue(queue, id).await {
            Ok(()) => Ok(Visit::Done),
            // The rest of the batch makes room.
            Err(error) if error.kind() == ErrorKind::Full => Ok(Visit::Wait),
            Err(error) => Err(error),
        }
    }
}
