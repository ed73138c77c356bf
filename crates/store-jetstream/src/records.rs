//! Writing and removing a task's record.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use taskplane_core::store::{Commit, StoredTask};
use taskplane_core::{BackendError, ErrorKind, Json, TaskId, TaskRecord};

use crate::JetStreamTaskStore;
use crate::format::{self, Envelope, Log, Slot};
use crate::head::{Head, Record, Tip};
use crate::janitor::Queue;
use crate::patience::Patience;
use crate::stream::{Write, whole_seconds};

/// Beyond either limit, a record's lifecycle events move to slots of their own.
const MAX_INLINE_EVENTS: usize = 16;
const MAX_INLINE_BYTES: usize = 8 * 1024;

/// What a message needs beside payload and result. The largest history of errors takes 18 KiB, the
/// inline events 13 KiB, and names, key, envelope and headers under 8 KiB.
pub(crate) const RESERVED_BYTES: usize = 64 * 1024;

/// What an insert found.
pub(crate) enum Inserted {
    New(Record),
    Existing(Record),
}

impl JetStreamTaskStore {
    /// Writes a task's first record, unless it has one.
    pub(crate) async fn insert(&self, task: &Arc<TaskRecord>) -> Result<Inserted, BackendError> {
        self.check_size(task)?;
        let entry = self.write_index_entry(task).await?;
        let index = entry.as_ref().map(|entry| entry.sequence);
        let mut patience = Patience::new();
        loop {
            if let Some(record) = self.write_record(None, task, index).await? {
                return Ok(Inserted::New(record));
            }
            // What is in the way may be this very insert, sent earlier.
            let found = Box::pin(self.find_or_clear(task.id())).await.map_err(in_doubt)?;
            if let Some(record) = found {
                self.drop_index_entry(entry.filter(|_| record.envelope.index != index)).await;
                return Ok(Inserted::Existing(record));
            }
            patience.lose().await.map_err(in_doubt)?;
        }
    }

    /// The task's record. If it has none, removes what an unfinished delete has left.
    async fn find_or_clear(&self, id: TaskId) -> Result<Option<Record>, BackendError> {
        let through = match self.read_head(id, |_| true).await? {
            Head::Absent => return Ok(None),
            Head::Record(record) => return Ok(Some(record)),
            Head::Tombstone { sequence } => sequence,
            Head::Event { sequence, slot } => {
                match self.read_record(id, slot.log.revision).await? {
                    Some(record) => return Ok(Some(record)),
                    None => sequence,
                }
            }
        };
        self.stream.purge(&self.subjects.task(id), through).await?;
        Ok(None)
    }

    /// Replaces `previous` if it is still the task's record, whatever has been appended since.
    pub(crate) async fn replace(
        &self,
        previous: &Record,
        next: &Arc<TaskRecord>,
    ) -> Result<Commit<StoredTask>, BackendError> {
        if previous.task.state().is_terminal() {
            let there = Box::pin(self.read_record(next.id(), 0)).await?.is_some();
            return Ok(if there { Commit::Superseded } else { Commit::Gone });
        }
        if next.result().is_some() || next.payload().size() > previous.task.payload().size() {
            self.check_size(next)?;
        }
        let entry = self.write_index_entry(next).await?;
        let index = entry.as_ref().map(|entry| entry.sequence);
        let commit = self.outrun_appends(previous, next, index).await?;
        match &commit {
            Commit::Applied(_) => self.tips.forget(next.id()),
            Commit::Superseded | Commit::Gone => self.drop_index_entry(entry).await,
        }
        Ok(commit)
    }

    async fn outrun_appends(
        &self,
        previous: &Record,
        next: &Arc<TaskRecord>,
        index: Option<u64>,
    ) -> Result<Commit<StoredTask>, BackendError> {
        let (id, revision) = (next.id(), previous.revision);
        let remembered = self.tips.get(id).filter(|tip| tip.log.revision == revision);
        let mut tip = remembered.unwrap_or_else(|| previous.tip());
        let mut patience = Patience::new();
        loop {
            if let Some(record) = self.write_record(Some((previous, tip)), next, index).await? {
                return Ok(Commit::Applied(record.into()));
            }
            patience.lose().await?;
            Box::pin(self.hold_off_appends(id, revision, &patience)).await?;
            let head = Box::pin(self.read_head(id, |log| log.revision >= revision)).await?;
            // A deposed leader can refuse a write that its successor stores. Its entry must stay.
            if let Head::Record(record) = &head
                && index.is_some()
                && record.envelope.index == index
            {
                return Ok(Commit::Applied(record.clone().into()));
            }
            tip = match head.tip() {
                None => return Ok(Commit::Gone),
                Some(tip) if tip.log.revision != revision => return Ok(Commit::Superseded),
                Some(tip) => tip,
            };
        }
    }

    /// One try at writing `task` on the given tip, or as a first record. `None` if it lost.
    async fn write_record(
        &self,
        on: Option<(&Record, Tip)>,
        task: &Arc<TaskRecord>,
        index: Option<u64>,
    ) -> Result<Option<Record>, BackendError> {
        let (id, state) = (task.id(), task.state());
        let subject = self.subjects.record(task);
        let (mut envelope, mut expected) = (self.first_envelope(task), 0);
        let mut left_behind = None;
        if let Some((previous, tip)) = on {
            (envelope, expected) = (carry_over(previous, tip, task), tip.sequence);
            if is_crowded(&envelope) {
                let Some(sequence) = Box::pin(self.spill(id, &mut envelope, tip)).await? else {
                    return Ok(None);
                };
                expected = sequence;
            }
            // Only `save` can give a task another name or principal, and so another subject.
            let (old, new) = (&previous.task, task);
            if (old.name(), old.principal()) != (new.name(), new.principal()) {
                left_behind = Some((self.subjects.record(old), previous.revision));
                envelope.spread = true;
            }
        }
        if let Some(event) = task.event_since(on.map(|(previous, _)| &*previous.task)) {
            envelope.last = envelope.last.saturating_add(1);
            envelope.inline.push(envelope.last);
            envelope.events.push(event.encode().into());
        }
        envelope.index = index;
        envelope.ttl = self.config.ttl_of(state).map(whole_seconds);

        // Were the server to expire a record before its events, the last of those would be the head
        // again, and a superseded worker could build on it. So the janitor removes them together.
        let mut ttl = envelope.ttl.map(Duration::from_secs);
        if envelope.spread && ttl.take().is_some() {
            Box::pin(self.enqueue(Queue::of(state), id)).await?;
        }
        let write = Write::new(subject, envelope.encode(task)).with_ttl(ttl);
        let Some(revision) = self.extend_chain(id, expected, write).await? else { return Ok(None) };
        if let Some((subject, through)) = left_behind {
            Box::pin(self.stream.purge(&subject, through)).await.map_err(in_doubt)?;
        }
        Ok(Some(Record { revision, envelope: envelope.into(), task: Arc::clone(task) }))
    }

    fn first_envelope(&self, task: &TaskRecord) -> Envelope {
        let cap = self.config.max_events_per_task;
        Envelope {
            state: task.state(),
            cap: cap.map(|cap| NonZeroU64::new(cap as u64).unwrap_or(NonZeroU64::MIN)),
            last: 0,
            inline: Vec::new(),
            events: Vec::new(),
            ordinal: None,
            spread: false,
            ttl: None,
            index: None,
            unknown: Default::default(),
        }
    }

    /// Moves the inline events to their slots, and answers the new end of the chain.
    async fn spill(
        &self,
        id: TaskId,
        envelope: &mut Envelope,
        mut tip: Tip,
    ) -> Result<Option<u64>, BackendError> {
        envelope.spread = true;
        for (position, event) in envelope.inline.drain(..).zip(envelope.events.drain(..)) {
            match self.write_slot(id, tip.sequence, &Slot { position, log: tip.log, event }).await?
            {
                Some(written) => tip = written,
                None => return Ok(None),
            }
        }
        Ok(Some(tip.sequence))
    }

    /// Writes if the task's latest message is still the one at `expected`; 0 expects none.
    pub(crate) async fn extend_chain(
        &self,
        id: TaskId,
        expected: u64,
        write: Write,
    ) -> Result<Option<u64>, BackendError> {
        self.stream.write_if(write, &self.subjects.task(id), expected).await
    }

    /// Inserts or replaces a record whatever its revision.
    pub(crate) async fn upsert(
        &self,
        task: &Arc<TaskRecord>,
    ) -> Result<Commit<StoredTask>, BackendError> {
        let mut patience = Patience::new();
        loop {
            let current = match self.insert(task).await? {
                Inserted::New(record) => return Ok(Commit::Applied(record.into())),
                Inserted::Existing(record) => record,
            };
            if current.task.state().is_terminal() {
                let same = current.task == *task;
                return Ok(if same { Commit::Applied(current.into()) } else { Commit::Superseded });
            }
            if let Commit::Applied(record) = self.replace(&current, task).await? {
                return Ok(Commit::Applied(record));
            }
            patience.lose().await?;
        }
    }

    /// Removes a task with its events and index entries, and says whether it was there.
    pub(crate) async fn remove(&self, id: TaskId) -> Result<bool, BackendError> {
        let mut patience = Patience::new();
        loop {
            let (record, tip) = match self.read_record_and_tip(id).await {
                Ok(Some(found)) => found,
                Ok(None) => return Ok(false),
                Err(error) if error.kind() == ErrorKind::Corrupt => {
                    return self.erase(id, u64::MAX, true).await;
                }
                Err(error) => return Err(error),
            };
            if let Some(removed) = self.remove_at(&record, tip).await? {
                return Ok(removed);
            }
            patience.lose().await?;
            self.hold_off_appends(id, record.revision, &patience).await?;
        }
    }

    async fn read_record_and_tip(&self, id: TaskId) -> Result<Option<(Record, Tip)>, BackendError> {
        let head = self.read_head(id, |_| true).await?;
        let Some(tip) = head.tip() else { return Ok(None) };
        let record = match head {
            Head::Record(record) => Some(record),
            _ => self.read_record(id, tip.log.revision).await?,
        };
        Ok(record.map(|record| (record, tip)))
    }

    /// One try at removing a task whose chain ends at `tip`. `None` if it lost.
    pub(crate) async fn remove_at(
        &self,
        record: &Record,
        tip: Tip,
    ) -> Result<Option<bool>, BackendError> {
        let id = record.task.id();
        if record.task.state().is_terminal() {
            return self
                .erase(id, record.revision, record.envelope.index.is_some())
                .await
                .map(Some);
        }
        // A purge has no condition, so a write in flight could land behind it and bring the task
        // back. A tombstone ends the chain first.
        match self.write_tombstone(record, tip).await {
            Ok(None) => Ok(None),
            Ok(Some(sequence)) => {
                if let Err(error) = self.erase(id, sequence, false).await {
                    tracing::debug!(task = %id, %error, "a deleted task's remains are left to expire");
                }
                Ok(Some(true))
            }
            // A full stream takes no other write either, and deleting is how to make room.
            Err(error) if error.kind() == ErrorKind::Full => {
                self.erase(id, u64::MAX, false).await.map(Some)
            }
            Err(error) => Err(error),
        }
    }

    async fn write_tombstone(
        &self,
        record: &Record,
        tip: Tip,
    ) -> Result<Option<u64>, BackendError> {
        let id = record.task.id();
        let mut write = Write::new(self.subjects.record(&record.task), format::tombstone());
        if record.envelope.spread || tip.sequence != record.revision {
            self.enqueue(Queue::Ended, id).await?;
        } else {
            write = write.with_ttl(Some(Duration::from_secs(1)));
        }
        self.extend_chain(id, tip.sequence, write).await
    }

    /// Purges a task's messages up to a sequence, and says whether there were any.
    async fn erase(&self, id: TaskId, through: u64, indexed: bool) -> Result<bool, BackendError> {
        let purged = self.stream.purge(&self.subjects.task(id), through).await?;
        self.tips.forget(id);
        self.announce_removal(id).await;
        if indexed {
            self.drop_index_entries(id, through).await;
        }
        Ok(purged > 0)
    }

    fn check_size(&self, task: &TaskRecord) -> Result<(), BackendError> {
        let size = task.payload().size() + task.result().map_or(0, Json::size);
        self.check_data_size("a task's payload and result", size)
    }

    pub(crate) fn check_data_size(&self, what: &str, size: usize) -> Result<(), BackendError> {
        let limit = self.max_data_bytes();
        if size <= limit {
            return Ok(());
        }
        let message = format!(
            "{what} may measure {limit} bytes, not {size}; send less, or raise the server's \
             max_payload"
        );
        Err(BackendError::new(ErrorKind::TooLarge, message))
    }
}

/// The envelope of `next`, before its own event is added.
fn carry_over(previous: &Record, tip: Tip, next: &TaskRecord) -> Envelope {
    let Log { last, running, ordinal, .. } = tip.log;
    let mut envelope = Envelope::clone(&previous.envelope);
    envelope.state = next.state();
    envelope.last = last;
    envelope.ordinal = ordinal.filter(|_| running.is_some_and(|attempt| next.is_running(attempt)));
    envelope.spread |= tip.sequence != previous.revision;
    // A dropped event must not be spilled: its slot may hold a later one.
    let dropped = envelope.inline.partition_point(|&position| position <= tip.log.dropped_at(last));
    envelope.inline.drain(..dropped);
    envelope.events.drain(..dropped);
    envelope
}

/// A last write takes its events along however many they are, since they will grow no more.
fn is_crowded(envelope: &Envelope) -> bool {
    let bytes: usize = envelope.events.iter().map(Bytes::len).sum();
    !envelope.state.is_terminal()
        && (envelope.events.len() >= MAX_INLINE_EVENTS || bytes > MAX_INLINE_BYTES)
}

/// For a failure that follows a write which did, or may have, taken effect.
pub(crate) fn in_doubt(error: BackendError) -> BackendError {
    match error.kind() {
        ErrorKind::OutcomeUnknown | ErrorKind::Corrupt | ErrorKind::NewerFormat => error,
        _ => {
            BackendError::new(ErrorKind::OutcomeUnknown, format!("the write is in doubt: {error}"))
                .with_source(error)
        }
    }
}
