//! Reading and writing principals.

use std::sync::Arc;
use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::de::IgnoredAny;
use serde_json::json;
use taskplane_core::{BackendError, Clock, ErrorKind, Principal};
use taskplane_nats_support::{Connection, Published};
use taskplane_snapshot_plane::{
    AdminError, Change, PrincipalRecord, Pushes, Resolution, SnapshotAdmin, SnapshotSource,
};

use crate::bucket::Bucket;
use crate::{JetStreamSnapshotConfig, format, pushes};

/// How many times a write may lose to other writers of the same principal.
const MOST_CONFLICTS: u64 = 64;

/// A [`SnapshotSource`] on a JetStream key-value bucket, written through [`SnapshotAdmin`]. Cheap to
/// clone.
///
/// A write that fails as [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) may have taken effect.
/// Repeating it is safe, provided that the edit given to `update` can be applied twice.
#[derive(Clone, Debug)]
pub struct JetStreamSnapshotSource {
    pub(crate) bucket: Arc<Bucket>,
    validity: Duration,
    pushes: bool,
    clock: Clock,
}

impl JetStreamSnapshotSource {
    /// Opens the namespace's bucket, and first creates it if there is none. Cancel-safe.
    ///
    /// # Errors
    ///
    /// - [`Configuration`](ErrorKind::Configuration) if `config` is not valid, or the bucket exists
    ///   with a setting under which records would be lost or changes not pushed.
    /// - [`Unavailable`](ErrorKind::Unavailable) if JetStream does not answer.
    /// - [`NewerFormat`](ErrorKind::NewerFormat) if a later release made the bucket.
    pub async fn open(
        connection: Connection,
        config: JetStreamSnapshotConfig,
    ) -> Result<Self, BackendError> {
        config.validate()?;
        let JetStreamSnapshotConfig { namespace, replicas, validity, pushes, clock } = config;
        let bucket = Arc::new(Bucket::open(connection, &namespace, replicas).await?);
        Ok(Self { bucket, validity, pushes, clock })
    }

    pub(crate) fn resolve(&self, record: Option<PrincipalRecord>) -> Resolution {
        record.map_or(Resolution::Unknown, |record| record.resolve(self.clock.after(self.validity)))
    }

    /// The key's revision and value: 0 and nothing if there is no key.
    async fn read(&self, principal: &Principal) -> Result<(u64, Bytes), BackendError> {
        let bucket = &self.bucket;
        let last = bucket.connection.last_message(&bucket.stream, &bucket.subject(principal)).await;
        Ok(last?.map(|message| (message.sequence, message.payload)).unwrap_or_default())
    }

    /// Replaces the value at `revision`, and returns the new revision; `None` if another writer got
    /// in first. An empty value deletes the key.
    async fn write(
        &self,
        principal: &Principal,
        revision: u64,
        value: Bytes,
    ) -> Result<Option<u64>, BackendError> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, revision.to_string());
        headers.insert("Nats-Rollup", "sub");
        if value.is_empty() {
            headers.insert("KV-Operation", "DEL");
        }
        let subject = self.bucket.subject(principal);
        match self.bucket.connection.publish(subject, headers, value.clone()).await {
            Ok(Published::Stored { sequence }) => Ok(Some(sequence)),
            Ok(Published::WrongLastSequence) => Ok(None),
            // If another value is there, ours may have landed before it. Writing again could then
            // undo a later decision, such as a revocation, so the doubt goes to the caller.
            Err(doubt) if doubt.kind() == ErrorKind::OutcomeUnknown => {
                match self.read(principal).await {
                    Ok((found, stored)) if found > revision && stored == value => Ok(Some(found)),
                    _ => Err(doubt),
                }
            }
            Err(error) => Err(error),
        }
    }

    /// Leaves the mark of a deletion, which is what subscribers hear of, and returns its revision.
    async fn mark_deleted(&self, principal: &Principal) -> Result<u64, BackendError> {
        for conflicts in 0..MOST_CONFLICTS {
            let (revision, value) = self.read(principal).await?;
            match format::decode(principal, revision, &value) {
                Ok(None) => return Ok(revision),
                Err(error) if error.kind() == ErrorKind::NewerFormat => return Err(error),
                // Forgetting is also the way to be rid of a corrupt record.
                Ok(Some(_)) | Err(_) => {}
            }
            match self.write(principal, revision, Bytes::new()).await? {
                Some(revision) => return Ok(revision),
                None => back_off(conflicts).await,
            }
        }
        Err(contended(principal))
    }
}

#[async_trait]
impl SnapshotSource for JetStreamSnapshotSource {
    async fn snapshot(&self, principal: &Principal) -> Result<Resolution, BackendError> {
        Ok(self.resolve(self.record(principal).await?))
    }

    async fn principals(&self) -> Result<Vec<Principal>, BackendError> {
        self.bucket.principals().await
    }

    async fn subscribe(&self) -> Result<Pushes, BackendError> {
        if self.pushes {
            pushes::subscribe(self.clone()).await
        } else {
            Ok(stream::pending().boxed())
        }
    }
}

#[async_trait]
impl SnapshotAdmin for JetStreamSnapshotSource {
    async fn record(&self, principal: &Principal) -> Result<Option<PrincipalRecord>, BackendError> {
        let (revision, value) = self.read(principal).await?;
        Ok(format::decode(principal, revision, &value)?.map(|(record, _)| record))
    }

    async fn change(&self, principal: &Principal, change: Change<'_>) -> Result<u64, AdminError> {
        for conflicts in 0..MOST_CONFLICTS {
            let (revision, value) = self.read(principal).await?;
            let (current, stored) = format::decode(principal, revision, &value)?.unzip();
            let next = change.apply(principal, current.as_ref())?;
            if current.as_ref() == Some(&next) {
                return Ok(revision);
            }
            let value = format::encode(&next, stored.unwrap_or_default());
            match self.write(principal, revision, value).await? {
                Some(generation) => return Ok(generation),
                None => back_off(conflicts).await,
            }
        }
        Err(contended(principal).into())
    }

    async fn forget(&self, principal: &Principal) -> Result<(), BackendError> {
        let mark = self.mark_deleted(principal).await?;
        if mark == 0 {
            return Ok(());
        }
        // The mark would be listed for ever. `seq` spares a grant that was made since.
        let request = json!({ "filter": self.bucket.subject(principal), "seq": mark + 1 });
        let purge = format!("STREAM.PURGE.{}", self.bucket.stream);
        if let Err(error) = self.bucket.connection.api::<IgnoredAny>(&purge, &request).await {
            tracing::warn!(%principal, %error, "a forgotten principal stays listed, as absent");
        }
        Ok(())
    }
}

async fn back_off(conflicts: u64) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..=2 * conflicts))).await;
}

fn contended(principal: &Principal) -> BackendError {
    let message = format!("other writers keep changing principal `{principal}`; try again");
    BackendError::new(ErrorKind::Unavailable, message)
}
