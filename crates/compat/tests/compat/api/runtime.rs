//! `taskplane`: submitting, working, following and operating.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::{Stream, TryStreamExt};
use serde::{Deserialize, Serialize};
use taskplane::memory::{InMemoryTaskStore, MemBroker};
use taskplane::{
    CancellationToken, Client, Clock, Context, Error, EventItem, Events, Json, ListTasks,
    MissedTicks, Next, Page, Priority, QueueStatus, RetryPolicy, Runtime, RuntimeBuilder, Schedule,
    Scheduler, Submit, Task, TaskError, TaskFilter, TaskHandle, TaskRecord, TaskState, Worker,
    WorkerBuilder,
};

use super::{Double, SECOND, cloneable, double, error, send, shareable};

const _: () = {
    cloneable::<(Runtime, Client, TaskHandle<u32>, Submit<u32>, Context, Next)>();
    shareable::<(RuntimeBuilder, WorkerBuilder, Worker, Schedule, Scheduler, TaskError)>();
    error::<Error>();
    const fn stream<T: Stream<Item = Result<EventItem, Error>> + Send + Unpin + 'static>() {}
    stream::<Events>();
};

#[derive(Serialize, Deserialize)]
struct Stubborn;

impl Task for Stubborn {
    const NAME: &'static str = "stubborn";
    const RETRY: RetryPolicy = RetryPolicy::attempts(9);
    const TIMEOUT: Option<Duration> = Some(SECOND);
    type Output = ();
}

async fn stubborn(_: Stubborn, cx: Context) -> Result<(), TaskError> {
    let (task, token): (&TaskRecord, &CancellationToken) = (cx.task(), cx.cancellation());
    assert_eq!((cx.id(), Some(cx.principal())), (task.id(), cx.client().principal()));
    assert!(!token.is_cancelled());
    Err(match cx.attempt() {
        1 => anyhow::anyhow!("any error").into(),
        2 => TaskError::retry_after(SECOND, "busy"),
        3 => TaskError::snooze(SECOND),
        _ => TaskError::permanent(cx.submit(Double(4)).await?.result().await?.to_string()),
    })
}

async fn pass_on(cx: Context, next: Next) -> Result<Json, TaskError> {
    let result = send(next.run(cx)).await;
    result.inspect_err(|error| assert_eq!(error.is_permanent(), error.cause().to_string() == "8"))
}

#[tokio::test(start_paused = true)]
async fn a_task_runs_with_every_option() -> Result<()> {
    let clock = Clock::starting_at("2030-01-01T00:00Z".parse()?);
    let builder = Runtime::builder()
        .store(Arc::new(InMemoryTaskStore::new()))
        .broker(Arc::new(MemBroker::new().with_clock(clock)))
        .max_payload_bytes(8)
        .max_result_bytes(64)
        .max_event_bytes(64)
        .patience(SECOND)
        .maintenance_interval(10 * SECOND)
        .clock(clock);
    let runtime: Runtime = send(builder.build()).await?;
    send(runtime.ping()).await?;
    let worker: Worker = send(runtime.worker().register(double).start()).await?;

    let submit: Submit<u32> = runtime
        .submit(Double(21))
        .idempotency_key("key")
        .message_id("first")
        .principal("acme")
        .delay(SECOND)
        .run_at(clock.after(2 * SECOND))
        .priority(Priority::High)
        .retry_policy(RetryPolicy::attempts(2))
        .timeout(SECOND)
        .traceparent("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    submit.validate()?;
    let handle: TaskHandle<u32> = send(submit.clone().into_future()).await?;
    assert_eq!(send(handle.result()).await?, 42);
    let task: Arc<TaskRecord> = send(handle.finished()).await?;
    assert_eq!((task.priority(), task.timeout()), (Priority::High, Some(SECOND)));
    assert!(task.created_at() < task.due_at() && task.due_at() <= task.updated_at());
    assert_eq!([send(handle.status()).await?, send(handle.cancel()).await?], [task.clone(), task]);
    assert_eq!(handle.events().try_collect::<Vec<_>>().await?.len(), 4);
    let last: u64 = send(handle.last_event_position()).await?;
    assert_eq!(send(handle.events_after(last - 1).next()).await.unwrap()?.position(), last);

    assert!(submit.clone().await?.is_replay());
    let conflict = submit.message_id("second").await.unwrap_err();
    assert!(matches!(&conflict, Error::Conflict { key, .. } if key.as_str() == "key"));
    assert!(!conflict.is_retryable());
    let large = runtime.submit(Double(u32::MAX)).await;
    assert!(matches!(large, Err(Error::TooLarge { what: "payload", size: 10, limit: 8, .. })));
    Ok(send(worker.shutdown(SECOND)).await?)
}

#[tokio::test(start_paused = true)]
async fn a_worker_takes_every_setting_and_every_kind_of_error() -> Result<()> {
    let runtime = Runtime::in_memory();
    let worker = runtime
        .worker()
        .register(double)
        .register(stubborn)
        .register_json("echo", |payload: Json, _: Context| async { Ok(payload) })
        .middleware(pass_on)
        .concurrency(4)
        .concurrency_for("echo", 1)
        .lease(SECOND)
        .cancel_grace(SECOND)
        .drain(SECOND)
        .start()
        .await?;
    let id = runtime.submit(Stubborn).await?.id();
    let echo: TaskHandle<Json> = runtime.submit_json("echo", "7".parse()?).await?;
    send(worker.run_until_idle()).await?;
    assert_eq!(runtime.handle_json(echo.id()).result().await?.as_str(), "7");
    let failed = runtime.handle::<Stubborn>(id).result().await;
    assert!(matches!(failed, Err(Error::Failed { reason, .. }) if reason == "8"));
    assert_eq!(send(runtime.get(id)).await?.attempts(), 4);
    send(worker.run_until(async {})).await?;

    let again: TaskHandle<Json> = send(runtime.retry(id)).await?;
    assert_eq!(send(runtime.cancel(again.id())).await?.retry_of(), Some(id));
    assert!(matches!(again.result().await, Err(Error::Canceled { reason: None, .. })));
    Ok(send(runtime.worker().register(double).run_until(async {})).await?)
}

#[tokio::test]
async fn a_client_sees_its_own_tasks() -> Result<()> {
    let runtime = Runtime::in_memory();
    let acme: Client = runtime.for_principal("acme".parse()?);
    let mut batch: Vec<Result<TaskHandle<u32>, Error>> = send(acme.submit_many([Double(1)])).await;
    let own = batch.remove(0)?.id();
    let other = send(runtime.submit_many([runtime.client().submit(Double(2))])).await.remove(0)?;
    acme.submit_json("echo", "1".parse()?).await?;

    let request = ListTasks::new(TaskFilter::default().with_name(Double::NAME.parse()?));
    let Page { tasks, next_page_token, .. } = send(acme.list(request.clone())).await?;
    assert_eq!((tasks, next_page_token), (vec![send(acme.get(own)).await?], None));
    assert_eq!(send(runtime.list(request)).await?.tasks.len(), 2);
    assert!(matches!(acme.handle::<Double>(other.id()).status().await, Err(Error::NotFound(_))));
    runtime.for_operator("ops".parse()?).handle_json(other.id()).status().await?;
    assert_eq!(send(acme.cancel(own)).await?.state(), TaskState::Canceled);
    let refused = send(acme.retry(own)).await;
    assert!(matches!(refused, Err(Error::NotFailed { state: TaskState::Canceled, .. })));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_schedule_fills_a_paused_queue() -> Result<()> {
    let clock = Clock::starting_at("2030-01-01T00:00:30Z".parse()?);
    let runtime = Runtime::builder().clock(clock).build().await?;
    send(runtime.pause(Double::NAME)).await?;
    let schedule: Schedule = runtime.schedule("minutely", "* * * * *", Double(1));
    let schedule = schedule.time_zone("Europe/Oslo").missed_ticks(MissedTicks::Skip);
    let _scheduler: Scheduler = send(schedule.start()).await?;
    send(clock.sleep_until("2030-01-01T00:02:30Z".parse()?)).await;

    let QueueStatus { name, ready, running, delayed, paused, .. } =
        send(runtime.queues()).await?.remove(0);
    assert_eq!(
        (name.as_str(), [ready, running, delayed], paused),
        (Double::NAME, [2_u64, 0, 0], true)
    );
    assert_eq!(send(runtime.purge(Double::NAME)).await?, 2_u64);
    Ok(send(runtime.resume(Double::NAME)).await?)
}
