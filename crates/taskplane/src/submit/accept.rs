//! The steps of a submit: check, admit, create, route.
//!
//! Store and broker share no transaction. A submitter that dies between the two leaves a stored
//! task with no invocation, which a replay or the repair pass routes.

use std::sync::Arc;

use taskplane_core::store::{Create, Created, StoredTask};
use taskplane_core::{
    BackendError, ErrorKind, FailureKind, Input, InvalidValue, MessageId, TaskId, TaskRecord,
    TaskState,
};
use taskplane_snapshot_plane::Denial;
use tracing::Instrument;

use super::Draft;
use crate::access::Standing;
use crate::backoff::Backoff;
use crate::handle::Origin;
use crate::shared::Shared;
use crate::task::check_timeout;
use crate::telemetry::{metrics, trace};
use crate::{Client, Error};

pub(super) async fn submit(
    client: &Client,
    draft: Result<Draft, InvalidValue>,
) -> Result<(TaskId, Origin), Error> {
    client.shared.start_upkeep();
    // In memory no step waits, so a loop of submits would otherwise never let others run.
    tokio::task::coop::consume_budget().await;
    let accepted = async {
        let (record, span) = prepare(client, draft?)?;
        let (id, origin) = accept(&client.shared, &record).instrument(span.clone()).await?;
        span.record("task.id", tracing::field::display(id));
        metrics::submitted(record.name(), origin);
        Ok((id, origin))
    };
    accepted.await.inspect_err(metrics::submit_failed)
}

pub(super) fn check(client: &Client, draft: &Draft) -> Result<(), Error> {
    let task = &draft.task;
    task.retry.map_or(Ok(()), |policy| policy.validate())?;
    check_timeout(task.timeout)?;
    if draft.message.is_some() && draft.key.is_none() {
        return Err(Error::invalid("message id", "it has no effect without an idempotency key"));
    }
    if client.access.confined_to().is_some_and(|own| *own != task.principal) {
        return Err(Denial::NotPermitted.into());
    }
    client.shared.check_payload(&task.payload)
}

/// Checks and admits the draft, and makes its first record.
fn prepare(client: &Client, draft: Draft) -> Result<(Arc<TaskRecord>, tracing::Span), Error> {
    let shared = &*client.shared;
    client.access.admit(shared)?;
    check(client, &draft)?;
    let Draft { mut task, key, message, delay } = draft;
    if let Some(admission) = &shared.settings.admission {
        let admitted = admission.admit_submit(&task.principal, &task.name, task.payload.size())?;
        task.generation = Some(admitted.generation());
    }
    task.not_before = delay.map(|delay| shared.clock().after(delay)).or(task.not_before);
    if let (Some(_), Some(due), Some(key_ttl)) = (&key, task.not_before, shared.store_info.key_ttl)
        && shared.clock().until(due) > key_ttl
    {
        tracing::warn!(
            task.name = %task.name, ?key_ttl,
            "the task is due after its idempotency key expires, so a late repeat would duplicate it"
        );
    }
    task.key = key
        .map(|key| (key, message.unwrap_or_else(|| MessageId::digest(&task.name, &task.payload))));
    let span = trace::submit_span(&mut task);
    Ok((Arc::new(task.submitted(shared.clock().now())), span))
}

async fn accept(shared: &Shared, record: &Arc<TaskRecord>) -> Result<(TaskId, Origin), Error> {
    let id = record.id();
    let backoff = &mut shared.backoff();
    loop {
        let created = backoff.retry(|| shared.store.create(Create::new(record.clone()))).await;
        match created.map_err(|error| failure(id, error, backoff))? {
            Created::New(task) => return route_new(shared, task).await.map(|()| (id, Origin::New)),
            Created::Replay(holder) => match Box::pin(replay(shared, holder)).await {
                Ok(Holder::Stands) => return Ok((holder, Origin::Replay)),
                Ok(Holder::Withdrawn) => {}
                Err(Error::Backend(error)) => return Err(failure(id, error, backoff)),
                Err(error) => return Err(error),
            },
            // The holder's submit may fail and free the key, just in time for a try that is under way.
            Created::Conflict { .. } if backoff.in_doubt() => {
                let message = "another request holds the key, but an earlier try may yet get it";
                let source = BackendError::new(ErrorKind::OutcomeUnknown, message);
                return Err(Error::OutcomeUnknown { id, source });
            }
            Created::Conflict { held_by } => {
                let key = record.idempotency_key().cloned().ok_or_else(unexpected_answer)?;
                return Err(Error::Conflict { key, held_by });
            }
            _ => return Err(unexpected_answer().into()),
        }
    }
}

async fn route_new(shared: &Shared, task: StoredTask) -> Result<(), Error> {
    // A tombstone that arrived after admission may have been swept for before this task existed.
    if shared.standing(task.record()) == Standing::Revoked {
        return Box::pin(revoke(shared, task)).await;
    }
    let backoff = &mut shared.backoff();
    match shared.dispatch(&task, backoff).await {
        Ok(()) => Ok(()),
        Err(error) if backoff.in_doubt() => Err(failure(task.record().id(), error, backoff)),
        Err(error) => Box::pin(withdraw(shared, task, error)).await,
    }
}

/// Ends a task that was revoked before it was routed, and frees its key for after a reinstatement.
async fn revoke(shared: &Shared, task: StoredTask) -> Result<(), Error> {
    let record = task.record().clone();
    let unknown = |source| Error::OutcomeUnknown { id: record.id(), source };
    let applied = shared.apply(task, &Input::Revoke, &mut shared.backoff()).await;
    let end = applied.map_err(unknown)?.into_task().map(StoredTask::into_record);
    // A replay or repair may have queued it meanwhile. What has run was accepted, and keeps its key.
    if end.is_some_and(|end| end.attempts() > 0 || end.state() != TaskState::Rejected) {
        return Ok(());
    }
    release_key(shared, &record).await.map_err(unknown)?;
    Err(Denial::Revoked.into())
}

/// The broker has definitely refused the task: rejects it, and only then frees its key.
async fn withdraw(shared: &Shared, task: StoredTask, refusal: BackendError) -> Result<(), Error> {
    let id = task.record().id();
    let input = Input::Unroutable { message: format!("the broker refused it: {refusal}") };
    let applied = shared.apply(task, &input, &mut shared.backoff()).await;
    match applied.map_err(|source| Error::OutcomeUnknown { id, source })?.into_task() {
        // Repair has taken it over, and the broker may have refused repair too.
        Some(task) if awaits_a_later_dispatch(task.record()) => {
            return Err(Error::OutcomeUnknown { id, source: refusal });
        }
        // Somebody else has queued or ended it meanwhile, so it is accepted after all.
        Some(task) if !is_withdrawn(task.record()) => return Ok(()),
        // If the key stays held, the next submit under it frees it.
        Some(task) => drop(release_key(shared, task.record()).await),
        None => {}
    }
    Err(refusal.into())
}

enum Holder {
    Stands,
    /// Its submit had failed, and its key is now free.
    Withdrawn,
}

/// Finishes whatever the key's first submitter may have left undone.
async fn replay(shared: &Shared, id: TaskId) -> Result<Holder, Error> {
    let unknown = |source| Error::OutcomeUnknown { id, source };
    let task = shared.read(id, &mut shared.backoff()).await.map_err(unknown)?;
    let mut task = task.ok_or(Error::Gone(id))?;
    if task.record().state() == TaskState::Submitted {
        shared.dispatch(&task, &mut shared.backoff()).await.map_err(unknown)?;
        // The broker may be refusing the first submitter, who must not withdraw what is accepted here.
        let vouched = shared.apply(task, &Input::Vouch, &mut shared.backoff()).await;
        task = vouched.map_err(unknown)?.into_task().ok_or(Error::Gone(id))?;
    }
    if is_withdrawn(task.record()) {
        release_key(shared, task.record()).await?;
        return Ok(Holder::Withdrawn);
    }
    Ok(Holder::Stands)
}

fn awaits_a_later_dispatch(task: &TaskRecord) -> bool {
    task.state() == TaskState::Submitted && task.attempts() == 0 && task.invocation().dispatch() > 0
}

fn is_withdrawn(task: &TaskRecord) -> bool {
    task.errors().last().is_some_and(|failure| failure.kind == FailureKind::Unroutable)
}

async fn release_key(shared: &Shared, task: &TaskRecord) -> Result<(), BackendError> {
    if let Some(claim) = task.key_claim() {
        shared.backoff().retry(|| shared.store.release_idempotency_key(&claim)).await?;
    }
    Ok(())
}

fn failure(id: TaskId, source: BackendError, tries: &Backoff) -> Error {
    if tries.in_doubt() { Error::OutcomeUnknown { id, source } } else { source.into() }
}

fn unexpected_answer() -> BackendError {
    let message = "the store answered a create in a way that this runtime did not ask for";
    BackendError::new(ErrorKind::Unsupported, message)
}
