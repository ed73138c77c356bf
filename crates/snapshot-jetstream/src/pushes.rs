//! Turning the writes that the server repeats into pushes.

use async_nats::header::NATS_SEQUENCE;
use async_nats::{Message, Subscriber};
use futures_util::{StreamExt, stream};
use taskplane_core::{BackendError, ErrorKind};
use taskplane_snapshot_plane::{Push, Pushes};
use tokio::sync::watch;

use crate::{JetStreamSnapshotSource, format};

pub(crate) async fn subscribe(source: JetStreamSnapshotSource) -> Result<Pushes, BackendError> {
    let bucket = &source.bucket;
    let disruptions = bucket.connection.disruptions();
    let subject = format!("{}>", bucket.push_prefix);
    let messages = bucket.connection.client().subscribe(subject).await.map_err(|error| {
        let message = format!("cannot subscribe to the changes of {}: {error}", bucket.stream);
        BackendError::new(ErrorKind::Unavailable, message).with_source(error)
    })?;
    // The reply also shows that our server has the subscription, which was sent before. If the rest
    // of a cluster learns of it too late for a write, the next one shows the jump.
    let last_sequence = bucket.last_sequence().await?;
    let listener = Listener { source, messages, disruptions, last_sequence };
    let batches = stream::unfold(listener, |mut listener| async move {
        Some((stream::iter(listener.next().await?).filter_map(std::future::ready), listener))
    });
    Ok(batches.flatten().boxed())
}

struct Listener {
    source: JetStreamSnapshotSource,
    messages: Subscriber,
    disruptions: watch::Receiver<u64>,
    last_sequence: u64,
}

impl Listener {
    /// A change, a notice of lag, both or neither. `None` once the connection has closed.
    async fn next(&mut self) -> Option<[Option<Push>; 2]> {
        let message = tokio::select! {
            biased;
            // A backlog that is not drained first overflows again, and causes further notices.
            message = self.messages.next() => message?,
            Ok(()) = self.disruptions.changed() => return Some([None, Some(Push::Lagged)]),
        };
        let header = message.headers.as_ref().and_then(|headers| headers.get_last(NATS_SEQUENCE));
        let Some(sequence) = header.and_then(|value| value.as_str().parse::<u64>().ok()) else {
            return Some([None, None]);
        };
        // Every write is repeated, so a jump shows a loss that this connection could not see, such
        // as one between the servers of a cluster.
        let missed = sequence.saturating_sub(self.last_sequence) > 1;
        self.last_sequence = self.last_sequence.max(sequence);
        Some([self.change(&message, sequence), missed.then_some(Push::Lagged)])
    }

    fn change(&self, message: &Message, sequence: u64) -> Option<Push> {
        let principal = self.source.bucket.principal(&message.subject)?;
        let decoded = format::decode(&principal, sequence, &message.payload)
            .inspect_err(|error| tracing::warn!(%error, "skipped a push"))
            .ok()?;
        Some(Push::Changed(principal, self.source.resolve(decoded.map(|(record, _)| record))))
    }
}
