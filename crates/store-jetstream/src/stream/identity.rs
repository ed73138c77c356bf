//! Noticing that the stream which was opened has been deleted or made anew.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use taskplane_core::{BackendError, ErrorKind};
use taskplane_nats_support::Connection;

use crate::stream::Stream;

/// A server that is starting or stopping can deny a stream that it has. So a stream counts as
/// deleted only when it is still missing after this many more looks, with this pause before each.
pub(crate) const LOOKS_FOR_MISSING_STREAM: usize = 4;
pub(crate) const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(500);

pub(crate) struct Identity {
    /// Tells the stream from any other of its name, on any server.
    pub(crate) id: String,
    /// The client's count of connects when the id was last found to be the same.
    checked_at: AtomicU64,
    /// Why every call fails from now on.
    lost: OnceLock<BackendError>,
}

impl Identity {
    pub(crate) fn new(id: String, connects: u64) -> Self {
        Self { id, checked_at: AtomicU64::new(connects), lost: OnceLock::new() }
    }

    /// Notes that a request found the same id. `connects` is from before that request.
    pub(crate) fn confirm(&self, connects: u64) {
        self.checked_at.fetch_max(connects, Ordering::Relaxed);
    }
}

pub(crate) fn connects_of(connection: &Connection) -> u64 {
    connection.client().statistics().connects.load(Ordering::Relaxed)
}

impl Stream {
    /// How many times the client has connected. The server may have restarted whenever it changes.
    pub(crate) fn connects(&self) -> u64 {
        connects_of(&self.connection)
    }

    /// Fails if the stream is lost. It asks the server only after a reconnect.
    pub(crate) async fn check_identity(&self) -> Result<(), BackendError> {
        if !self.is_identified()? {
            Box::pin(self.state()).await?;
        }
        Ok(())
    }

    /// The connection, for a write that is sent at once. A call that has outlasted a reconnect could
    /// be writing to another stream, so it fails as it would have while the connection was down.
    pub(crate) fn for_write(&self) -> Result<&Connection, BackendError> {
        // In this order, because the client counts a connect before it says that it is connected.
        self.connection.check_connected()?;
        if !self.is_identified()? {
            let message = "the connection to NATS was lost during the call";
            return Err(BackendError::new(ErrorKind::Unavailable, message));
        }
        Ok(&self.connection)
    }

    /// False if nobody has looked at the stream since the last reconnect.
    fn is_identified(&self) -> Result<bool, BackendError> {
        match self.identity.lost.get() {
            Some(lost) => Err(lost.clone()),
            None => Ok(self.identity.checked_at.load(Ordering::Relaxed) == self.connects()),
        }
    }

    /// Makes every later call fail, and answers the error that they fail with.
    pub(crate) fn lose(&self, how: &str) -> BackendError {
        let lost = || {
            let message = format!(
                "the stream {} {how} since this process opened it, so the tasks that it knew are \
                 gone; restart the process, and check that NATS keeps its storage",
                self.name
            );
            BackendError::new(ErrorKind::StorageLost, message)
        };
        self.identity.lost.get_or_init(lost).clone()
    }
}
