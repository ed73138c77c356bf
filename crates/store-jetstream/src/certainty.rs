//! Reads whose bad news a deposed leader cannot have made up.
//!
//! A leader that is cut off goes on answering reads after the others have replaced it. While the
//! partition heals it does so even to a client whose writes already reach its successor, so no write
//! vouches for the read that follows it. A conditional write does vouch for the read *before* it: it
//! is stored only if that read is still true for a leader with a majority.
//!
//! That costs a write, so only an answer that would end something is checked: a missing task, a
//! superseded attempt, a gap, a lost key. An earlier state of a task is passed on unchecked: no write
//! can build on it, and a worker knows it for what it is.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Instant;

use taskplane_core::{BackendError, ErrorKind};
use tokio::sync::Mutex;

use crate::JetStreamTaskStore;
use crate::format;
use crate::patience::Patience;
use crate::stream::{Message, Write, of_read};

impl JetStreamTaskStore {
    /// Decodes the latest message that `filter` matches. Unless the result `is_expected`, makes sure
    /// that the message really is the latest.
    pub(crate) async fn read_for_certain<T>(
        &self,
        filter: &str,
        decode: impl Fn(Option<Message>) -> Result<T, BackendError>,
        is_expected: impl FnOnce(&T) -> bool,
    ) -> Result<T, BackendError> {
        let found = self.stream.last(filter).await?;
        let seen = sequence_of(found.as_ref());
        let value = decode(found)?;
        if !self.replicated || is_expected(&value) {
            return Ok(value);
        }
        let mut checked = (seen, value);
        let mut patience = Patience::new();
        while !Box::pin(self.is_latest(filter, checked.0)).await? {
            patience.lose().await?;
            let found = Box::pin(self.stream.last(filter)).await?;
            checked = (sequence_of(found.as_ref()), decode(found)?);
            // A deposed leader stores nothing new. And a busy task might never hold still.
            if checked.0 > seen {
                break;
            }
        }
        Ok(checked.1)
    }

    /// The server takes one write per filter at a time, so a crowd that asks the same shares one.
    async fn is_latest(&self, filter: &str, sequence: u64) -> Result<bool, BackendError> {
        let asked = Instant::now();
        let mut last = self.checks.turn_of(filter).lock().await;
        if let Some(check) = &*last
            && check.began > asked
            && (&*check.filter, check.sequence) == (filter, sequence)
        {
            return check.answer.clone();
        }
        let (began, answer) = (Instant::now(), self.write_barrier(filter, sequence).await);
        *last = Some(Check { filter: filter.into(), sequence, began, answer: answer.clone() });
        answer
    }

    /// False also while another write with this filter is in flight. A full stream cannot tell, and
    /// is believed.
    async fn write_barrier(&self, filter: &str, sequence: u64) -> Result<bool, BackendError> {
        let body = format::encode(&serde_json::json!({}), []);
        let write = Write::new(self.subjects.barrier(), body).replacing();
        match self.stream.write_if(write, filter, sequence).await {
            Ok(stored) => Ok(stored.is_some()),
            Err(error) if error.kind() == ErrorKind::Full => Ok(true),
            Err(error) => Err(of_read(error)),
        }
    }
}

/// Filters take turns by their hash, which bounds the checks under way. A turn keeps its last one.
pub(crate) struct Checks(Vec<Mutex<Option<Check>>>);

struct Check {
    filter: Box<str>,
    sequence: u64,
    began: Instant,
    answer: Result<bool, BackendError>,
}

impl Default for Checks {
    fn default() -> Self {
        Self((0..=u8::MAX).map(|_| Mutex::default()).collect())
    }
}

impl Checks {
    fn turn_of(&self, filter: &str) -> &Mutex<Option<Check>> {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(filter);
        &self.0[usize::from(hash as u8)]
    }
}

/// To the server, 0 means "no message".
fn sequence_of(found: Option<&Message>) -> u64 {
    found.map_or(0, |message| message.sequence)
}
