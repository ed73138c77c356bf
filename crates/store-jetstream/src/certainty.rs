//! Reads whose bad news a deposed leader cannot have made up.
//!
//! A leader that is cut off goes on answering reads after the others have replaced it. While the
//! partition heals it does so even to a client whose writes already reach its successor, so no write
//! vouches for the read that follows it. A conditional write does vouch for the read *before* it: it
//! is stored only if that read is still true for a leader with a majority.
//!
//! That costs a write, so only an answer that would end something is checked: a missing task, a
//! superseded attempt, a gap. An earlier state of a task is harmless, as no write can build on it.

use taskplane_core::{BackendError, ErrorKind};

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

    /// False also while another write with this filter is in flight. A full stream cannot tell, and
    /// is believed.
    async fn is_latest(&self, filter: &str, sequence: u64) -> Result<bool, BackendError> {
        let body = format::encode(&serde_json::json!({}), []);
        let write = Write::new(self.subjects.barrier(), body).replacing();
        match self.stream.in_turn(self.stream.write_if(write, filter, sequence)).await {
            Ok(stored) => Ok(stored.is_some()),
            Err(error) if error.kind() == ErrorKind::Full => Ok(true),
            Err(error) => Err(of_read(error)),
        }
    }
}

/// To the server, 0 means "no message".
fn sequence_of(found: Option<&Message>) -> u64 {
    found.map_or(0, |message| message.sequence)
}
