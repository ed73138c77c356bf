//! a2a-protocol-server's in-memory task store, with its default limits, which are also ours.

use std::hint::black_box;
use std::time::{Duration, Instant};

use a2a_protocol_server::store::{IdempotencyClaim, InMemoryTaskStore, TaskStore};
use a2a_protocol_types::{
    Message, MessageId, StreamResponse, Task, TaskId, TaskState, TaskStatus, TaskStatusUpdateEvent,
};
use anyhow::{Context, Result, ensure};
use taskplane_benches::load::TEXT;
use taskplane_benches::store::{CAPACITY, EVENTS_PER_TASK};

pub(crate) async fn save(count: usize) -> Result<Duration> {
    save_all(&InMemoryTaskStore::new(), &running_tasks(count)).await
}

pub(crate) async fn save_when_full(count: usize) -> Result<Duration> {
    let (store, _) = filled(CAPACITY).await?;
    save_all(&store, &running_tasks(count)).await
}

pub(crate) async fn get(count: usize) -> Result<Duration> {
    let (store, ids) = filled(count).await?;
    let started = Instant::now();
    for id in &ids {
        black_box(store.get(id).await?.context("a task is missing")?);
    }
    Ok(started.elapsed())
}

pub(crate) async fn claim(count: usize) -> Result<Duration> {
    let store = InMemoryTaskStore::new();
    let claim = |n| (format!("key-{n}"), MessageId::new(format!("message-{n}")), new_id());
    let claims: Vec<_> = (0..count).map(claim).collect();
    let started = Instant::now();
    for (key, message, task) in &claims {
        let answer = store.claim_idempotency_key(key, message, task).await?;
        ensure!(matches!(answer, IdempotencyClaim::Claimed), "a free key was refused");
    }
    Ok(started.elapsed())
}

pub(crate) async fn append(count: usize) -> Result<Duration> {
    let (store, ids) = filled(count.div_ceil(EVENTS_PER_TASK)).await?;
    let events: Vec<_> = ids.iter().map(|id| (id, event(id))).collect();
    let started = Instant::now();
    for (n, (id, event)) in events.iter().cycle().take(count).enumerate() {
        store.append_event(id, (n / ids.len() + 1) as u64, event).await?;
    }
    let elapsed = started.elapsed();
    // An append that it drops is not an error.
    let mut logged = 0;
    for id in &ids {
        logged += store.last_event_seq(id).await?;
    }
    ensure!(logged == count as u64, "only {logged} events of {count} were logged");
    Ok(elapsed)
}

async fn filled(count: usize) -> Result<(InMemoryTaskStore, Vec<TaskId>)> {
    let (store, tasks) = (InMemoryTaskStore::new(), running_tasks(count));
    save_all(&store, &tasks).await?;
    Ok((store, tasks.into_iter().map(|task| task.id).collect()))
}

async fn save_all(store: &InMemoryTaskStore, tasks: &[Task]) -> Result<Duration> {
    let started = Instant::now();
    for task in tasks {
        store.save(task).await?;
    }
    Ok(started.elapsed())
}

/// They share one context, which keeps its index of contexts smallest.
fn running_tasks(count: usize) -> Vec<Task> {
    let running = |_| {
        let mut task = Task::new(new_id(), "bench", TaskStatus::new(TaskState::Working));
        task.history = Some(vec![Message::user_text("message", TEXT)]);
        task
    };
    (0..count).map(running).collect()
}

fn event(id: &TaskId) -> StreamResponse {
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id: id.clone(),
        context_id: "bench".into(),
        status: TaskStatus::new(TaskState::Working),
        metadata: Some(serde_json::Value::from(TEXT)),
    })
}

/// A UUID, as its server makes them.
fn new_id() -> TaskId {
    TaskId::new(taskplane::TaskId::new().to_string())
}
