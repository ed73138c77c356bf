//! The second step of a submit: hand admitted tasks to the back end, and make sense of its answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use taskplane_core::backoff::Backoff;
use taskplane_core::store::Created;
use taskplane_core::{BackendError, ErrorKind, Input, TaskId, TaskRecord};
use tokio::time::Instant;

use super::prepare::Prepared;
use crate::caller::Origin;
use crate::error::Error;
use crate::flow::{debounce, lines};
use crate::handle::TaskHandle;
use crate::records::no_answer;
use crate::shared::Shared;
use crate::telemetry::metrics;

/// The task that a submit made or found.
type Answer = Result<(TaskId, Origin), Error>;

/// Stores tasks of one runtime as one batch, and reports on each.
pub(super) async fn store<O>(batch: Vec<Prepared>) -> Vec<Result<TaskHandle<O>, Error>> {
    let Some(shared) = batch.first().map(|it| it.caller.shared.clone()) else { return Vec::new() };
    let mut records: Vec<_> = batch.iter().map(|it| it.record.clone()).collect();
    // The names stay reserved until the back end knows of them.
    let reservations = shared.name_limit.reserve_all(&*shared.backend, &records).await;
    let mut reserved = reservations.iter().map(Result::is_ok);
    records.retain(|_| reserved.next().unwrap_or_default());
    let answers = match records.iter().any(|record| record.is_in_line()) {
        true => Box::pin(create_with_lines(&shared, &records)).await,
        false => create(&shared, &records).await,
    };
    let made = answers.iter().filter(|answer| matches!(answer, Ok((_, Origin::New))));
    shared.tally.submitted(shared.clock().now(), made.count());
    let mut answers = answers.into_iter();

    let mut counter = metrics::SubmitCounter::default();
    let report = |(Prepared { caller, record, span }, reservation): (_, &Result<_, Error>)| {
        let answer = match reservation {
            Ok(_) => answers.next().unwrap_or_else(|| Err(no_answer().into())),
            Err(refusal) => Err(refusal.clone()),
        };
        let (id, origin) = answer.inspect_err(metrics::submit_failed)?;
        span.record("task.id", tracing::field::display(id));
        counter.count(record.name(), origin == Origin::Replay);
        Ok(TaskHandle::new(caller, id, origin))
    };
    batch.into_iter().zip(&reservations).map(report).collect()
}

async fn create_with_lines(shared: &Shared, records: &[Arc<TaskRecord>]) -> Vec<Answer> {
    let is_debounced = |record: &Arc<TaskRecord>| record.debounce_key().is_some();
    let mut answers = Vec::with_capacity(records.len());
    for part in Vec::from_iter(records.chunk_by(|a, b| is_debounced(a) == is_debounced(b))) {
        answers.extend(match is_debounced(&part[0]) {
            true => debounce_all(shared, part).await,
            false => join_and_create(shared, part).await,
        });
    }
    answers
}

/// Submits that could meet go one after the other, and the others side by side.
async fn debounce_all(shared: &Shared, records: &[Arc<TaskRecord>]) -> Vec<Answer> {
    let mut by_line = BTreeMap::<_, Vec<_>>::new();
    for (index, record) in records.iter().enumerate() {
        by_line.entry(lines::Line::of(record)).or_default().push(index);
    }
    let one_line = |indexes: Vec<usize>| async move {
        let mut answers = Vec::new();
        for index in indexes {
            answers.push((index, debounce_one(shared, &records[index]).await));
        }
        answers
    };
    let answers = join_all(Vec::from_iter(by_line.into_values().map(one_line))).await;
    BTreeMap::from_iter(answers.into_iter().flatten()).into_values().collect()
}

async fn debounce_one(shared: &Shared, record: &Arc<TaskRecord>) -> Answer {
    let mut in_doubt = None;
    let line = lines::Line::of(record).filter(|_| record.ordering_key().is_none());
    let line = line.map(lines::Line::group);
    let answer =
        match debounce::replace_payload(shared, record, line.as_deref(), &mut in_doubt).await {
            Ok(Some(id)) if record.ordering_key().is_some() => replay(shared, id).await,
            Ok(Some(id)) => Ok((id, Origin::Replay)),
            Ok(None) => {
                let made = join_and_create(shared, std::slice::from_ref(record)).await.pop();
                made.unwrap_or_else(|| Err(no_answer().into()))
            }
            Err(error) => Err(error.into()),
        };
    match (answer, in_doubt) {
        (Err(Error::Backend(source)), Some(id)) => Err(Error::OutcomeUnknown { id, source }),
        (answer, _) => answer,
    }
}

async fn join_and_create(shared: &Shared, records: &[Arc<TaskRecord>]) -> Vec<Answer> {
    let mut tries = 0;
    let join = || {
        tries += 1;
        lines::join(shared, records, tries > 1)
    };
    let mut answers = match shared.backoff().retry(join).await {
        Ok(()) => create(shared, records).await,
        Err(error) => vec![Err(error.into()); records.len()],
    };
    let is_new = |task: &TaskRecord, answer: &Answer| {
        task.is_in_line() && matches!(answer, Ok((_, Origin::New)))
    };
    let made = records.iter().zip(&answers).filter(|(task, answer)| is_new(task, answer));
    let made = Vec::from_iter(made.map(|(task, _)| &**task));
    if let Err(source) = shared.backoff().retry(|| lines::confirm(shared, &made)).await {
        // These will run, but perhaps after tasks that are submitted later.
        for (task, answer) in records.iter().zip(&mut answers).filter(|it| is_new(it.0, it.1)) {
            *answer = Err(Error::OutcomeUnknown { id: task.id(), source: source.clone() });
        }
    }
    // If this fails, their lines drop them after a while.
    let was_made = |answer: &Answer| {
        matches!(answer, Ok((_, Origin::New)) | Err(Error::OutcomeUnknown { .. }))
    };
    let unmade =
        records.iter().zip(&answers).filter(|(task, it)| task.is_in_line() && !was_made(it));
    let unmade = Vec::from_iter(unmade.map(|(task, _)| &**task));
    drop(lines::withdraw(shared, unmade).await);
    answers
}

async fn create(shared: &Shared, records: &[Arc<TaskRecord>]) -> Vec<Answer> {
    if records.is_empty() {
        return Vec::new();
    }
    let began = Instant::now();
    let created = shared.backend.submit(records).await;
    let (mut answers, mut unusual) = (Vec::with_capacity(records.len()), Vec::new());
    for (index, (record, created)) in records.iter().zip(created).enumerate() {
        answers.push(Ok((record.id(), Origin::New)));
        if !matches!(created, Ok(Created::New(_))) || shared.gate.is_revoked(record) {
            unusual.push(Box::pin(async move {
                (index, follow_up(shared, record, created, began).await)
            }));
        }
    }
    for (index, answer) in join_all(unusual).await {
        answers[index] = answer;
    }
    answers
}

/// Deals with every answer but that of a new task in good standing.
async fn follow_up(
    shared: &Shared,
    record: &Arc<TaskRecord>,
    mut created: Result<Created, BackendError>,
    began: Instant,
) -> Answer {
    // The back end may have spent some of the caller's patience on tries of its own.
    let mut backoff = Backoff::within(shared.settings.patience.saturating_sub(began.elapsed()));
    let id = record.id();
    loop {
        match created {
            Ok(Created::New(task)) => {
                // The sweep for a revocation may have run before the task existed. If this fails, a
                // worker ends the task.
                if shared.gate.is_revoked(record) {
                    drop(shared.apply(task, &Input::Revoke, &mut shared.backoff()).await);
                }
                return Ok((id, Origin::New));
            }
            Ok(Created::Replay(id)) => return replay(shared, id).await,
            Ok(Created::Conflict { held_by }) if let Some(key) = record.idempotency_key() => {
                return Err(Error::Conflict { key: key.clone(), held_by });
            }
            Ok(_) => {
                let message = "the back end answered a submit in a way that was not asked for";
                return Err(BackendError::new(ErrorKind::Unsupported, message).into());
            }
            Err(error) => match backoff.after(error).await {
                Ok(()) => {}
                Err(source) if backoff.in_doubt() => {
                    return Err(Error::OutcomeUnknown { id, source });
                }
                Err(error) => return Err(error.into()),
            },
        }
        let mut again = shared.backend.submit(std::slice::from_ref(record)).await;
        created = again.pop().unwrap_or_else(|| Err(no_answer()));
    }
}

/// Answers with a task that another submit made. That submit may still be under way, or have died.
async fn replay(shared: &Shared, id: TaskId) -> Answer {
    let unknown = |source| Error::OutcomeUnknown { id, source };
    let task = shared.read(id, &mut shared.backoff()).await.map_err(unknown)?;
    let task = task.ok_or(Error::Gone(id))?;
    let found = [&**task.record()];
    Box::pin(shared.backoff().retry(|| lines::confirm(shared, &found))).await.map_err(unknown)?;
    Ok((id, Origin::Replay))
}
