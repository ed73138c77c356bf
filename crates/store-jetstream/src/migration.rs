//! Giving a stream its retention record, and converting what format 1 stored.
//!
//! Format 1 had the server expire records and keys, and wrote a task before its key. Every step here
//! is a conditional write on a message of format 1. So it can be cut short and run again, also by
//! several processes at once, and beside a process that has finished it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use taskplane_core::store::{KeyClaim, Lifetimes};
use taskplane_core::{BackendError, TaskId, TaskState, Timestamp};

use crate::JetStreamTaskStore;
use crate::expiry::retention::Retention;
use crate::expiry::sweep::{BATCH_SIZE, CONCURRENT_REQUESTS, Sweep};
use crate::format::{self, HeldKey, Origin};
use crate::stream::cas_retry::CasRetry;
use crate::stream::range::EVERYTHING;
use crate::stream::{Message, State, Write};
use crate::subjects::Holds;
use crate::tasks::head::{Head, Record};

/// The fields of format 1's headers that say how long a message was to be kept.
#[derive(Deserialize)]
struct OldHeader {
    v: u64,
    state: Option<TaskState>,
    /// A finished record's, in seconds.
    ttl: Option<u64>,
    /// A key's.
    ttl_ms: Option<u64>,
}

impl OldHeader {
    fn of(message: &Message) -> Option<Self> {
        let (header, _) = format::decode::<Self>("message", &message.body).ok()?;
        (header.v == 1).then_some(header)
    }
}

/// A task that names a key.
struct Keyed {
    claim: KeyClaim,
    origin: Origin,
    revision: u64,
    created: Timestamp,
    /// Whether it has never been touched since its first write, and so may never have got its key.
    is_untouched: bool,
}

impl JetStreamTaskStore {
    /// Makes sure that the stream has a retention record, and nothing left to convert.
    pub(crate) async fn migrate(&self, state: &State) -> Result<(), BackendError> {
        let snapshot = match self.retention.try_read().await? {
            Some(snapshot) => snapshot,
            None => self.retention.create(self.first_retention(state).await?).await?,
        };
        if !snapshot.record.migrating {
            return Ok(());
        }
        tracing::info!(stream = &*self.stream.name, "converting the task store to format 2");
        let removed = AtomicU64::new(0);
        let mut sweep = Sweep::begin(self, &removed).await?;
        sweep.raise_floor().await?;
        let keyed = self.convert_records(&sweep.state).await?;
        self.convert_keys(&sweep.state, keyed).await?;
        self.stream.purge(&self.subjects.sweep_entries(), sweep.state.last).await?;
        sweep.update(|record| std::mem::take(&mut record.migrating)).await
    }

    /// Each lifetime starts as the default, or as the longest that format 1 promised to what is stored.
    async fn first_retention(&self, state: &State) -> Result<Retention, BackendError> {
        let mut lifetimes = Lifetimes::default();
        let longer = |one: Option<Duration>, other: Option<Duration>| Some(one?.max(other?));
        for holds in [Holds::Record, Holds::Key] {
            let mut position = 0;
            while let Some(messages) = self.next_batch(state, holds, &mut position).await? {
                for message in &messages {
                    let Some(old) = OldHeader::of(message) else { continue };
                    let ttl = old.ttl.map(Duration::from_secs);
                    match old.state {
                        Some(TaskState::Failed) => lifetimes.failed = longer(lifetimes.failed, ttl),
                        Some(state) if state.is_terminal() => {
                            lifetimes.finished = longer(lifetimes.finished, ttl);
                        }
                        None if self.subjects.is_plain_key(&message.subject) => {
                            let ttl = old.ttl_ms.map(Duration::from_millis);
                            lifetimes.keys = longer(lifetimes.keys, ttl);
                        }
                        _ => {}
                    }
                }
            }
        }
        let mut first = Retention::default();
        first.set_lifetimes(self.config.apply_lifetimes(lifetimes));
        (first.searched_at, first.migrating) = (state.now, state.last > 0);
        Ok(first)
    }

    /// The messages of one kind that follow `position`, which it moves past them. `None` at the end.
    async fn next_batch(
        &self,
        state: &State,
        holds: Holds,
        position: &mut u64,
    ) -> Result<Option<Vec<Message>>, BackendError> {
        if *position >= state.last {
            return Ok(None);
        }
        let batch =
            self.stream.range(state, EVERYTHING, *position + 1..=state.last, BATCH_SIZE).await?;
        *position = batch.position;
        let wanted = |message: &Message| self.subjects.classify(&message.subject) == holds;
        Ok(Some(batch.messages.into_iter().filter(wanted).collect()))
    }

    /// Rewrites the finished records without their TTL. Answers the tasks of each key's subject.
    async fn convert_records(
        &self,
        state: &State,
    ) -> Result<BTreeMap<String, Vec<Keyed>>, BackendError> {
        let mut position = 0;
        let mut keyed = BTreeMap::<_, Vec<_>>::new();
        let snapshot = self.retention.read().await?;
        while let Some(messages) = self.next_batch(state, Holds::Record, &mut position).await? {
            let mut conversions = Vec::new();
            for message in &messages {
                let Ok(Some(record)) = Record::of_message(message) else { continue };
                let (task, is_old) = (Arc::clone(&record.task), OldHeader::of(message).is_some());
                if snapshot.rules_out(task.state(), record.revision).await? {
                    continue;
                }
                // A submit that was rejected gave its key back.
                if let Some(claim) =
                    task.key_claim().filter(|_| task.state() != TaskState::Rejected)
                {
                    keyed.entry(self.subjects.key(&claim)).or_default().push(Keyed {
                        claim,
                        origin: Origin::of(&task),
                        revision: record.revision,
                        created: record.envelope.ended.unwrap_or(message.time),
                        is_untouched: is_old
                            && task.state() == TaskState::Submitted
                            && task.attempts() == 0
                            && task.invocation().dispatch() == 0,
                    });
                }
                if is_old && task.state().is_terminal() {
                    conversions.push(self.convert_record(record));
                }
            }
            stream::iter(conversions).buffered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
        }
        Ok(keyed)
    }

    async fn convert_record(&self, record: Record) -> Result<(), BackendError> {
        let (id, mut envelope) = (record.task.id(), format::Envelope::clone(&record.envelope));
        envelope.unknown.retain(|field, _| field != "ttl" && field != "spread");
        let entry = self.write_index_entry(&record.task).await?;
        envelope.index = entry.as_ref().map(|entry| entry.sequence);
        let mut retry = CasRetry::new();
        loop {
            let write =
                Write::new(self.subjects.record(&record.task), envelope.encode(&record.task));
            if self.extend_chain(id, record.revision, write).await?.is_some() {
                break;
            }
            match self.read_record(id, record.revision + 1).await? {
                Some(now) if now.revision == record.revision => retry.after_conflict().await?,
                Some(now) if now.envelope.index == envelope.index => break,
                _ => {
                    self.drop_index_entry(entry).await;
                    return Ok(());
                }
            }
        }
        if entry.is_some() {
            self.drop_index_entries(id, record.revision).await;
        }
        Ok(())
    }

    /// Rewrites the keys without their TTL, gives an expired key back to its task, and removes the
    /// tasks that never got theirs.
    async fn convert_keys(
        &self,
        state: &State,
        mut keyed: BTreeMap<String, Vec<Keyed>>,
    ) -> Result<(), BackendError> {
        let mut position = 0;
        while let Some(messages) = self.next_batch(state, Holds::Key, &mut position).await? {
            for message in messages.into_iter().filter(|it| OldHeader::of(it).is_some()) {
                keyed.entry(message.subject).or_default();
            }
        }
        let queued = tokio::sync::OnceCell::new();
        let conversions =
            keyed.iter().map(|(subject, tasks)| self.convert_key(subject, tasks, &queued));
        let conversions = Vec::from_iter(conversions);
        stream::iter(conversions).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
    }

    async fn convert_key(
        &self,
        subject: &str,
        tasks: &[Keyed],
        queued: &tokio::sync::OnceCell<Option<HashSet<TaskId>>>,
    ) -> Result<(), BackendError> {
        // A task was accepted if it has been queued. Without the queues, all are given the benefit.
        let was_accepted = async |task: &Keyed| {
            if !task.is_untouched {
                return Ok::<_, BackendError>(true);
            }
            let queued = queued.get_or_try_init(|| self.read_queued_tasks()).await?;
            Ok(queued.as_ref().is_none_or(|queued| queued.contains(&task.claim.task)))
        };
        let mut retry = CasRetry::new();
        let holder = loop {
            let (key, expected) = match self.stream.last(subject).await? {
                Some(message) => {
                    let Ok(Some(key)) = HeldKey::decode(&message.body) else { return Ok(()) };
                    if OldHeader::of(&message).is_none() {
                        break key.task;
                    }
                    // Read now, since the server may have expired it before it was converted.
                    let record = self.stream.last(&self.subjects.any_record(key.task)).await?;
                    let is_plain = self.subjects.is_plain_key(subject);
                    let origin = if is_plain { Origin::Create } else { Origin::Retry };
                    let origin = tasks.first().map_or(origin, |task| task.origin);
                    let since = Some(message.time);
                    (HeldKey { origin, since, removed: record.is_none(), ..key }, message.sequence)
                }
                None => {
                    let Some(mut holder) = tasks.last() else { return Ok(()) };
                    for task in tasks.iter().filter(|_| tasks.len() > 1) {
                        if was_accepted(task).await? {
                            holder = task;
                        }
                    }
                    let key = HeldKey::new(&holder.claim, holder.origin);
                    (HeldKey { since: Some(holder.created), ..key }, 0)
                }
            };
            if self.write_key(subject, &key, expected).await? {
                break key.task;
            }
            retry.after_conflict().await?;
        };
        for task in tasks.iter().filter(|task| task.claim.task != holder) {
            if !was_accepted(task).await? {
                self.remove_twin(task).await?;
            }
        }
        Ok(())
    }

    async fn remove_twin(&self, twin: &Keyed) -> Result<(), BackendError> {
        let (id, mut retry) = (twin.claim.task, CasRetry::new());
        while let Head::Record(record) = self.read_head(id, |_| true).await?
            && record.revision == twin.revision
            && !self.remove_at(id, Some(&record), record.revision).await?
        {
            retry.after_conflict().await?;
        }
        Ok(())
    }

    /// The tasks that have an invocation in the namespace's queues, or `None` if it has no queues.
    async fn read_queued_tasks(&self) -> Result<Option<HashSet<TaskId>>, BackendError> {
        #[derive(Deserialize)]
        struct Queued {
            invocation: String,
        }
        let (connection, queues) =
            (&self.stream.connection, self.config.namespace.stream("queues"));
        match connection.api::<serde::de::IgnoredAny>(&format!("STREAM.INFO.{queues}"), &()).await {
            Err(error) if error.is_no_stream() => return Ok(None),
            answer => answer.map_err(taskplane_nats_support::ApiError::of_read)?,
        };
        let (mut tasks, mut from) = (HashSet::new(), 1);
        while let Some(message) = connection.next_message(&queues, from, ">").await? {
            if let Ok((Queued { invocation }, _)) = format::decode("invocation", &message.payload) {
                tasks.extend(invocation.split(':').next().and_then(|id| id.parse::<TaskId>().ok()));
            }
            from = message.sequence + 1;
        }
        Ok(Some(tasks))
    }
}
