//! The few requests that the store makes of its stream's leader.

pub(crate) mod cas_retry;
pub(crate) mod identity;
pub(crate) mod range;
pub(crate) mod setup;
pub(crate) mod verified;
pub(crate) mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_TTL, NATS_ROLLUP};
use async_nats::{HeaderMap, HeaderName};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use taskplane_core::{BackendError, ErrorKind, Timestamp};
use taskplane_nats_support::{ApiError, Connection, Published};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::stream::identity::{Identity, LOOKS_FOR_MISSING_STREAM, PAUSE_BETWEEN_LOOKS};
use crate::stream::setup::ID_KEY;

/// A server drops its whole queue of API requests when that grows too long, as it would if 100,000
/// watchers all woke and read at once.
const MAX_CONCURRENT_READS: usize = 256;

const EXPECTED_OF: HeaderName =
    HeaderName::from_static("Nats-Expected-Last-Subject-Sequence-Subject");

#[derive(Clone)]
pub(crate) struct Stream {
    pub(crate) connection: Connection,
    pub(crate) name: Arc<str>,
    pub(crate) identity: Arc<Identity>,
    reads: Arc<Semaphore>,
}

/// A stored message.
pub(crate) struct Message {
    pub(crate) subject: String,
    pub(crate) sequence: u64,
    /// When it was stored, by the server's clock.
    pub(crate) time: Timestamp,
    pub(crate) body: Bytes,
}

/// Zero if `now` is the earlier.
pub(crate) fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(since)).unwrap_or_default()
}

/// A message to store.
pub(crate) struct Write {
    subject: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Write {
    pub(crate) fn new(subject: String, body: Bytes) -> Self {
        Self { subject, headers: HeaderMap::new(), body }
    }

    /// Has the message replace any other on its subject.
    pub(crate) fn replacing(mut self) -> Self {
        self.headers.insert(NATS_ROLLUP, "sub");
        self
    }

    /// Has the server remove the message after `ttl`, in whole seconds.
    pub(crate) fn with_ttl(mut self, ttl: Duration) -> Self {
        self.headers.insert(NATS_MESSAGE_TTL, format!("{}s", ttl.as_secs()));
        self
    }
}

/// The stream as its leader has it.
#[derive(Clone, Debug)]
pub(crate) struct State {
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) messages: u64,
    pub(crate) subjects: u64,
    pub(crate) bytes: u64,
    pub(crate) max_bytes: Option<u64>,
    /// The server's clock.
    pub(crate) now: Timestamp,
    /// Whether anyone but the leader may answer a direct get.
    pub(crate) replicated: bool,
    /// Differs after every election.
    pub(crate) leadership: Leadership,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) struct Leadership {
    leader: Option<String>,
    leader_since: Option<String>,
}

impl Stream {
    pub(crate) fn new(connection: Connection, name: String, identity: Identity) -> Self {
        Self {
            connection,
            name: name.into(),
            identity: identity.into(),
            reads: Arc::new(Semaphore::new(MAX_CONCURRENT_READS)),
        }
    }

    /// Lets only this many calls have [their turn](Self::in_turn) at once.
    pub(crate) fn with_turns(self, turns: usize) -> Self {
        Self { reads: Arc::new(Semaphore::new(turns)), ..self }
    }

    /// Stores a message, and answers its sequence.
    pub(crate) async fn write(&self, write: Write) -> Result<u64, BackendError> {
        match self.for_write()?.publish(write.subject, write.headers, write.body).await? {
            Published::Stored { sequence } => Ok(sequence),
            Published::WrongLastSequence => {
                let message = "NATS checked the last sequence for a write that expects none";
                Err(BackendError::new(ErrorKind::Unavailable, message))
            }
        }
    }

    /// Stores a message if the last one that `filter` matches is at `expected`; 0 expects none. It
    /// replaces any other on its subject.
    ///
    /// `None` means that nothing was stored: the last message is another, or a write with the same
    /// filter is in flight. Except while a partition heals: both leaders may then get the write, and
    /// the deposed one's refusal comes first. So callers read back.
    pub(crate) async fn write_if(
        &self,
        mut write: Write,
        filter: &str,
        expected: u64,
    ) -> Result<Option<u64>, BackendError> {
        write.headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, expected.to_string());
        if expected != 0 {
            write = write.replacing();
        }
        if filter != write.subject {
            write.headers.insert(EXPECTED_OF, filter);
        }
        Ok(match self.for_write()?.try_publish(write.subject, write.headers, write.body).await? {
            Some(Published::Stored { sequence }) => Some(sequence),
            Some(Published::WrongLastSequence) | None => None,
        })
    }

    /// Makes a round trip to the leader by the route that subscriptions take, which API requests do
    /// not. It is a write to `unused` that is bound to be refused.
    pub(crate) async fn probe(&self, unused: &str) -> Result<(), BackendError> {
        let (write, unused) = (Write::new(unused.to_owned(), Bytes::new()), unused.to_owned());
        match self.in_turn(|it| async move { it.write_if(write, &unused, 1).await }).await {
            Err(error) if error.kind() != ErrorKind::Full => Err(of_read(error)),
            _ => Ok(()),
        }
    }

    /// Removes the messages that `filter` matches up to and including a sequence, and counts them.
    pub(crate) async fn purge(&self, filter: &str, through: u64) -> Result<u64, BackendError> {
        // The server's bound is exclusive, and 0 is none.
        self.request_purge(json!({ "filter": filter, "seq": through.wrapping_add(1) })).await
    }

    /// Removes one message, if it is still there.
    pub(crate) async fn delete(&self, sequence: u64) -> Result<(), BackendError> {
        self.for_write()?.delete_message(&self.name, sequence).await
    }

    /// Removes all but the latest message on `subject`, and counts them.
    pub(crate) async fn keep_latest(&self, subject: &str) -> Result<u64, BackendError> {
        self.request_purge(json!({ "filter": subject, "keep": 1 })).await
    }

    async fn request_purge(&self, request: serde_json::Value) -> Result<u64, BackendError> {
        #[derive(Deserialize)]
        struct Reply {
            purged: u64,
        }
        let subject = format!("STREAM.PURGE.{}", self.name);
        Ok(self.for_write()?.api::<Reply>(&subject, &request).await?.purged)
    }

    /// The latest message that `filter` matches.
    pub(crate) async fn last(&self, filter: &str) -> Result<Option<Message>, BackendError> {
        let filter = filter.to_owned();
        let read = |it: Self| async move { it.connection.last_message(&it.name, &filter).await };
        Ok(self.in_turn(read).await?.map(Into::into))
    }

    /// The first message that `filter` matches, at or after `from`.
    pub(crate) async fn next(
        &self,
        filter: &str,
        from: u64,
    ) -> Result<Option<Message>, BackendError> {
        let filter = filter.to_owned();
        let read =
            |it: Self| async move { it.connection.next_message(&it.name, from, &filter).await };
        Ok(self.in_turn(read).await?.map(Into::into))
    }

    /// Fails with `StorageLost` if the stream is no longer the one that was opened.
    pub(crate) async fn state(&self) -> Result<State, BackendError> {
        #[derive(Deserialize)]
        struct Reply {
            config: Config,
            state: Sequences,
            cluster: Option<Leadership>,
            created: Timestamp,
            ts: Timestamp,
        }
        #[derive(Deserialize)]
        struct Config {
            num_replicas: u32,
            max_bytes: i64,
            #[serde(default)]
            metadata: BTreeMap<String, String>,
        }
        #[derive(Deserialize)]
        struct Sequences {
            first_seq: u64,
            last_seq: u64,
            messages: u64,
            bytes: u64,
            #[serde(default)]
            num_subjects: u64,
        }
        let connects = self.connects();
        let Reply { mut config, state, cluster, created, ts } = self.info(json!(null)).await?;
        let id = config.metadata.remove(ID_KEY);
        if id.unwrap_or_else(|| created.as_nanosecond().to_string()) != self.identity.id {
            return Err(self.lose("has been made anew"));
        }
        let (replicated, leadership) = (config.num_replicas > 1, cluster.unwrap_or_default());
        // While there is no leader, any replica answers, with whatever it has.
        if replicated && leadership.leader.is_none() {
            let message = format!("the stream {} has no leader", self.name);
            return Err(BackendError::new(ErrorKind::Unavailable, message));
        }
        self.identity.confirm(connects);
        let Sequences { first_seq: first, last_seq: last, messages, bytes, num_subjects: subjects } =
            state;
        let max_bytes = u64::try_from(config.max_bytes).ok().filter(|&limit| limit > 0);
        Ok(State {
            first,
            last,
            messages,
            subjects,
            bytes,
            max_bytes,
            now: ts,
            replicated,
            leadership,
        })
    }

    async fn info<T: DeserializeOwned + Send + 'static>(
        &self,
        request: serde_json::Value,
    ) -> Result<T, BackendError> {
        for look in 0..=LOOKS_FOR_MISSING_STREAM {
            if look > 0 {
                tokio::time::sleep(PAUSE_BETWEEN_LOOKS).await;
            }
            let (subject, request) = (format!("STREAM.INFO.{}", self.name), request.clone());
            let read = |it: Self| async move { Ok(it.connection.api(&subject, &request).await) };
            match self.in_turn(read).await? {
                Err(error) if error.is_no_stream() => {}
                answer => return answer.map_err(ApiError::of_read),
            }
        }
        Err(self.lose("has been deleted"))
    }

    /// Makes a read in one of the turns that bound how many are under way.
    pub(crate) async fn in_turn<T, F>(
        &self,
        read: impl FnOnce(Self) -> F,
    ) -> Result<T, BackendError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, BackendError>> + Send + 'static,
    {
        let (reads, read) = (Arc::clone(&self.reads), read(self.clone()));
        self.as_task(async move {
            let _turn = reads.acquire().await;
            read.await
        })
        .await
    }

    /// For a read that holds what other reads wait for. As a task of its own it goes on while its
    /// caller is not polled, and it ends if its caller is dropped.
    pub(crate) async fn as_task<T: Send + 'static>(
        &self,
        read: impl Future<Output = Result<T, BackendError>> + Send + 'static,
    ) -> Result<T, BackendError> {
        AbortOnDropHandle::new(self.connection.spawn(read)).await.map_err(|error| {
            let message = format!("the task that was reading the stream {} has ended", self.name);
            BackendError::new(ErrorKind::Unavailable, message).with_source(error)
        })?
    }
}

impl From<taskplane_nats_support::Message> for Message {
    fn from(message: taskplane_nats_support::Message) -> Self {
        let taskplane_nats_support::Message { subject, sequence, time, payload, .. } = message;
        Self { subject, sequence, time, body: payload }
    }
}

/// A request that changes nothing has no outcome to be in doubt about.
pub(crate) fn of_read(error: BackendError) -> BackendError {
    match error.kind() {
        ErrorKind::OutcomeUnknown => {
            BackendError::new(ErrorKind::Unavailable, error.to_string()).with_source(error)
        }
        _ => error,
    }
}
