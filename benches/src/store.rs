//! Single store calls, one after another.
//!
//! Where a call takes its argument by value, the copy is timed, as if the caller kept its own.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use taskplane::Task;
use taskplane_core::store::{Append, KeyClaim};
use taskplane_core::{
    EventBody, Holder, IdempotencyClaim, Input, Json, NewTask, Principal, TaskId, TaskRecord,
    TaskStore, Timestamp, advance,
};

use crate::load::{Job, TEXT};

/// How many tasks fill an in-memory store with the default settings.
pub const CAPACITY: usize = 10_000;
/// How many events each task gets in [`append`].
pub const EVENTS_PER_TASK: usize = 100;

/// Saves `count` new tasks.
pub async fn save(store: &dyn TaskStore, count: usize) -> Result<Duration> {
    save_all(store, &running_tasks(count)?).await
}

/// Saves `count` new tasks into a store that already holds [`CAPACITY`] running ones.
pub async fn save_when_full(store: &dyn TaskStore, count: usize) -> Result<Duration> {
    save(store, CAPACITY).await?;
    save(store, count).await
}

/// Reads each of `count` tasks.
pub async fn get(store: &dyn TaskStore, count: usize) -> Result<Duration> {
    let ids = fill(store, count).await?;
    let started = Instant::now();
    for &id in &ids {
        black_box(store.get(id).await?.context("a task is missing")?);
    }
    Ok(started.elapsed())
}

/// Claims `count` free keys.
pub async fn claim(store: &dyn TaskStore, count: usize) -> Result<Duration> {
    let claim = |n| {
        let (key, message) = (format!("key-{n}").parse()?, format!("message-{n}").parse()?);
        Ok(KeyClaim::new(Principal::default(), key, message, TaskId::new()))
    };
    let claims = (0..count).map(claim).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    for claim in &claims {
        let answer = store.claim_idempotency_key(claim).await?;
        ensure!(answer == IdempotencyClaim::Claimed, "a free key was refused");
    }
    Ok(started.elapsed())
}

/// Appends `count` events, going round the tasks.
pub async fn append(store: &dyn TaskStore, count: usize) -> Result<Duration> {
    let ids = fill(store, count.div_ceil(EVENTS_PER_TASK)).await?;
    let event = EventBody::emitted(1, Json::encode(TEXT)?, Timestamp::now());
    let started = Instant::now();
    for &id in ids.iter().cycle().take(count) {
        let commit = store.append_event(Append::new(id, event.clone())).await?;
        commit.applied().context("an event was refused")?;
    }
    Ok(started.elapsed())
}

async fn fill(store: &dyn TaskStore, count: usize) -> Result<Vec<TaskId>> {
    let tasks = running_tasks(count)?;
    save_all(store, &tasks).await?;
    Ok(tasks.iter().map(TaskRecord::id).collect())
}

async fn save_all(store: &dyn TaskStore, tasks: &[TaskRecord]) -> Result<Duration> {
    let started = Instant::now();
    for task in tasks {
        store.save(task.clone()).await?.applied().context("a task was refused")?;
    }
    Ok(started.elapsed())
}

fn running_tasks(count: usize) -> Result<Vec<TaskRecord>> {
    let start = Input::Start { dispatch: 0, holder: Holder::new(1, 1, 1) };
    let running = |_| {
        let (task, now) = (NewTask::new(Job::NAME.parse()?, Json::encode(TEXT)?), Timestamp::now());
        Ok(advance(&task.submitted(now), &start, now)?)
    };
    (0..count).map(running).collect()
}
