//! Idempotency keys, and the creation of a task together with its key.

use std::sync::Arc;
use std::time::Duration;

use taskplane_core::store::{Created, KeyClaim, StoredTask};
use taskplane_core::{BackendError, Clock, ErrorKind, IdempotencyClaim, TaskRecord, TaskState};

use crate::JetStreamTaskStore;
use crate::format::{self, HeldKey};
use crate::head::Record;
use crate::patience::Patience;
use crate::records::{Inserted, in_doubt};
use crate::stream::{Message, Write, elapsed};

impl JetStreamTaskStore {
    /// Writes the task, claims its key, and removes the task again if the claim is lost.
    pub(crate) async fn create_task(
        &self,
        task: &Arc<TaskRecord>,
    ) -> Result<Created, BackendError> {
        let (record, resent) = match self.insert(task).await? {
            Inserted::New(record) => (record, false),
            Inserted::Existing(record) => (record, true),
        };
        // A task that has moved on had its key settled, and may have released it since.
        let moved_on = resent && (record.task.attempts() > 0 || record.task.state().is_terminal());
        let Some(claim) = record.task.key_claim().filter(|_| !moved_on) else {
            return Ok(Created::New(record.into()));
        };
        Box::pin(self.claim_for(record, claim, resent)).await
    }

    async fn claim_for(
        &self,
        record: Record,
        claim: KeyClaim,
        resent: bool,
    ) -> Result<Created, BackendError> {
        let lost = match self.claim_key(&claim, self.config.key_ttl_of(&record.task)).await {
            Ok(IdempotencyClaim::Conflict { held_by }) => Created::Conflict { held_by },
            Ok(IdempotencyClaim::Replay(holder)) if holder != claim.task => Created::Replay(holder),
            Ok(_) => return Ok(Created::New(record.into())),
            // An earlier send may have claimed the key, and a held key must name a task.
            Err(error) if resent || error.kind() == ErrorKind::OutcomeUnknown => {
                return Err(in_doubt(error));
            }
            Err(error) => return Err(self.undo_create(&record, &claim, error).await),
        };
        self.remove_loser(&record).await.map_err(in_doubt)?;
        Ok(lost)
    }

    /// `error` says that nothing was created, which is true only once the task is gone and its key
    /// does not name it.
    ///
    /// [`settle`](Self::settle) may be claiming the key for it. That claims and then looks for the
    /// task, and this removes the task and then looks at the key, so one of them sees the other.
    async fn undo_create(
        &self,
        record: &Record,
        claim: &KeyClaim,
        error: BackendError,
    ) -> BackendError {
        if let Ok(Some(_)) = self.remove_at(record, record.tip()).await
            && !self.release_key(claim).await.is_err_and(|error| error.is_retryable())
        {
            return error;
        }
        let message = format!("the task was written, and its key is in doubt: {error}");
        BackendError::new(ErrorKind::OutcomeUnknown, message).with_source(error)
    }

    async fn remove_loser(&self, record: &Record) -> Result<(), BackendError> {
        if self.remove_at(record, record.tip()).await?.is_none() {
            self.remove(record.task.id()).await?;
        }
        Ok(())
    }

    pub(crate) async fn settle(&self, stored: &StoredTask) -> Result<bool, BackendError> {
        let task = stored.record();
        let Some(claim) = task.key_claim() else { return Ok(true) };
        let ttl = self.config.key_ttl_of(task);
        if ttl.is_some_and(|ttl| elapsed(task.created_at(), Clock::system().now()) >= ttl) {
            return Ok(true);
        }
        match self.claim_key(&claim, ttl).await? {
            IdempotencyClaim::Replay(holder) if holder == claim.task => Ok(true),
            IdempotencyClaim::Claimed => {
                // `stored` may be old: the key could be free because the submit has failed since.
                let now =
                    self.read_record(claim.task, stored.revision()).await.map_err(in_doubt)?;
                if now.as_ref().is_none_or(|now| now.task.state() == TaskState::Rejected) {
                    self.release_key(&claim).await.map_err(in_doubt)?;
                }
                Ok(now.is_some())
            }
            _ => self.remove(claim.task).await.map(|_| false),
        }
    }

    pub(crate) async fn claim_key(
        &self,
        claim: &KeyClaim,
        ttl: Option<Duration>,
    ) -> Result<IdempotencyClaim, BackendError> {
        let subject = self.subjects.key(claim);
        let ttl_ms = ttl.map(|ttl| u64::try_from(ttl.as_millis()).unwrap_or(u64::MAX));
        let body = format::encode(
            &HeldKey { task: claim.task, message: claim.message.clone(), ttl_ms },
            [],
        );
        let (mut expected, mut patience) = (0, Patience::new());
        loop {
            let write = Write::new(subject.clone(), body.clone()).with_ttl(ttl);
            if self.stream.write_if(write, &subject, expected).await?.is_some() {
                return Ok(IdempotencyClaim::Claimed);
            }
            patience.lose().await?;
            // Another holder costs the claim's task its place. A free key is put to the test above.
            let is_free_or_ours =
                |found: &Option<_>| found.as_ref().is_none_or(|it| names(it, claim));
            let found = self.read_for_certain(&subject, Ok, is_free_or_ours).await?;
            expected = found.as_ref().map_or(0, |message| message.sequence);
            match self.holder(found.as_ref()).await? {
                Some(held) if held.message == claim.message => {
                    return Ok(IdempotencyClaim::Replay(held.task));
                }
                Some(held) => return Ok(IdempotencyClaim::Conflict { held_by: held.message }),
                None => {}
            }
        }
    }

    pub(crate) async fn release_key(&self, claim: &KeyClaim) -> Result<bool, BackendError> {
        let subject = self.subjects.key(claim);
        let is_ours = |found: &Option<_>| found.as_ref().is_some_and(|it| names(it, claim));
        let Some(found) = self.read_for_certain(&subject, Ok, is_ours).await? else {
            return Ok(false);
        };
        if self.holder(Some(&found)).await?.is_none_or(|held| held.task != claim.task) {
            return Ok(false);
        }
        // The bound spares a later claim.
        Ok(self.stream.purge(&subject, found.sequence).await? > 0)
    }

    /// Who holds a key. The server expires by whole seconds and a little late, so this is exact.
    async fn holder(&self, found: Option<&Message>) -> Result<Option<HeldKey>, BackendError> {
        let Some(message) = found else { return Ok(None) };
        let held = decode_key(message)?;
        let Some(ttl) = held.ttl_ms.map(Duration::from_millis) else { return Ok(Some(held)) };
        // This machine's clock may run ahead, so the server's has the last word.
        let expired = message.age_at(Clock::system().now()) >= ttl
            && message.age_at(self.stream.state().await?.now) >= ttl;
        Ok((!expired).then_some(held))
    }
}

fn decode_key(message: &Message) -> Result<HeldKey, BackendError> {
    Ok(format::decode("idempotency key", &message.body)?.0)
}

fn names(key: &Message, claim: &KeyClaim) -> bool {
    decode_key(key).is_ok_and(|held| held.task == claim.task)
}
