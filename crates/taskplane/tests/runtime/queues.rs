//! Looking at, pausing and purging queues.

use std::time::Duration;

use taskplane::{Error, ErrorKind, FailureKind, Runtime, Task, TaskState};
use taskplane_testkit::{Fault, Method, eventually};

use crate::rig::{
    Fixture, HOUR, INTERVAL, Job, LEASE, LONG_LEASE, accepted, by_hand, double, drained, inject,
    inject_once, json, serve, soon,
};

/// Waits for each queue's name, its ready, running and delayed counts, and whether it is paused.
async fn queues_become(runtime: &Runtime, expected: &[(&str, [u64; 3], bool)]) {
    eventually(&format!("{expected:?}"), async || {
        let queues = runtime.queues().await.unwrap();
        let seen =
            queues.iter().map(|q| (q.name.as_str(), [q.ready, q.running, q.delayed], q.paused));
        seen.eq(expected.iter().copied())
    })
    .await;
}

async fn queues_count_what_is_ready_running_and_delayed(fx: Fixture) {
    let runtime = fx.without_repair().await;
    assert_eq!(runtime.queues().await.unwrap(), []);
    let (handler, mut attempts) = by_hand();
    let _worker = serve(&runtime, handler).await;
    runtime.submit(Job(1)).await.unwrap();
    accepted(runtime.submit_many((0..2).map(|n| runtime.submit(Job(n)).delay(HOUR))).await);
    accepted(runtime.submit_many((0..3).map(|n| runtime.submit_json("a", json(n)))).await);
    runtime.pause("z").await.unwrap();
    attempts.next().await;

    let expected = [("a", [3, 0, 0], false), (Job::NAME, [0, 1, 2], false), ("z", [0; 3], true)];
    queues_become(&runtime, &expected).await;
}

async fn a_pause_holds_for_present_and_future_workers_until_it_is_undone(fx: Fixture) {
    let (process, runtime) = (fx.faulty().await, fx.runtime().await);
    let (handler, mut attempts) = by_hand();
    let present = process.worker().register(handler.clone());
    let present = present.register_json("other", |payload, _| async { Ok(payload) });
    let _present = present.start().await.unwrap();
    let running = runtime.submit(Job(1)).await.unwrap();
    let attempt = attempts.next().await;

    fx.runtime().await.pause(Job::NAME).await.unwrap();
    attempts.none_within(fx.scale(Duration::ZERO, LEASE)).await;
    let held = accepted(runtime.submit_many((2..6).map(Job)).await);
    let _future = serve(&fx.runtime().await, handler).await;
    attempt.finish(Ok(7));
    assert_eq!(soon(running.result()).await.unwrap(), 7);
    soon(runtime.submit_json("other", json(1)).await.unwrap().result()).await.unwrap();
    attempts.none_within(2 * LEASE).await;

    runtime.resume(Job::NAME).await.unwrap();
    for attempt in attempts.take(held.len()).await {
        assert_eq!(attempt.cx.attempt(), 1);
    }
}

async fn pauses_of_different_queues_at_once_all_hold(fx: Fixture) {
    let (runtime, other) = (fx.faulty().await, fx.runtime().await);
    inject(&runtime.faults, Method::GetControl, Fault::DelayReply(Duration::from_millis(20)));
    let pauses = tokio::try_join!(runtime.pause("a"), runtime.pause("b"), other.pause("c"));
    pauses.unwrap();
    other.pause("a").await.unwrap();
    other.resume("b").await.unwrap();
    other.resume("never.paused").await.unwrap();
    queues_become(&other, &[("a", [0; 3], true), ("c", [0; 3], true)]).await;
}

async fn a_purge_cancels_what_waits_and_leaves_running_tasks_and_other_queues(fx: Fixture) {
    let runtime = fx.without_repair().await;
    let (handler, mut attempts) = by_hand();
    let worker = runtime.worker().register(handler.clone()).concurrency(1).lease(LONG_LEASE);
    let _worker = worker.start().await.unwrap();
    let running = runtime.submit(Job(0)).await.unwrap();
    let attempt = attempts.next().await;
    let mut waiting = accepted(runtime.submit_many((1..600).map(Job)).await);
    waiting.push(runtime.submit(Job(600)).delay(HOUR).await.unwrap());
    let other = runtime.submit_json("other", json(1)).await.unwrap();

    assert_eq!(fx.runtime().await.purge(Job::NAME).await.unwrap(), 600);
    for handle in waiting {
        let task = handle.status().await.unwrap();
        assert_eq!(
            (task.state(), task.errors()[0].kind),
            (TaskState::Canceled, FailureKind::Purged)
        );
    }
    attempt.finish(Ok(7));
    assert_eq!(soon(running.result()).await.unwrap(), 7);
    let _with_repair = serve(&fx.runtime().await, handler).await;
    attempts.none_within(6 * INTERVAL).await;
    assert_eq!(other.status().await.unwrap().state(), TaskState::Submitted);
    queues_become(&runtime, &[("other", [1, 0, 0], false)]).await;
}

async fn a_task_submitted_during_a_purge_runs(fx: Fixture) {
    let (purger, runtime) = (fx.without_repair().await, fx.without_repair().await);
    let before = runtime.submit(Job(1)).await.unwrap();
    let faults = purger.faults.clone();
    purger.faults.set(move |call| {
        if call.method == Method::Purge {
            faults.freeze();
        }
        Fault::None
    });
    let meanwhile = async {
        eventually("the purge to begin", async || purger.faults.count(Method::Purge) == 1).await;
        let during = runtime.submit(Job(2)).await.unwrap();
        purger.faults.thaw();
        during
    };
    let (purged, during) = tokio::join!(purger.purge(Job::NAME), meanwhile);
    assert_eq!(purged.unwrap(), 1);

    let _worker = serve(&runtime, double).await;
    assert_eq!(soon(during.result()).await.unwrap(), 4);
    assert!(matches!(before.result().await, Err(Error::Canceled { reason: Some(_), .. })));
}

async fn a_purge_that_fails_midway_loses_no_task(fx: Fixture) {
    let process = fx.faulty().await;
    let handle = process.submit(Job(1)).await.unwrap();
    inject_once(&process.faults, Method::ScanUnfinished, Fault::Fail(ErrorKind::Unauthorized));
    process.purge(Job::NAME).await.unwrap_err();

    let _worker = serve(&process, double).await;
    assert_eq!(soon(handle.result()).await.unwrap(), 2);
    drained(&process).await;
}

async fn a_purge_counts_a_task_whose_write_lost_its_reply(fx: Fixture) {
    let process = fx.without_repair().await;
    accepted(process.submit_many((0..3).map(Job)).await);
    inject_once(&process.faults, Method::Update, Fault::LoseReply);
    assert_eq!(process.purge(Job::NAME).await.unwrap(), 3);
}

cases! {
    queues_count_what_is_ready_running_and_delayed,
    a_pause_holds_for_present_and_future_workers_until_it_is_undone,
    pauses_of_different_queues_at_once_all_hold,
    a_purge_cancels_what_waits_and_leaves_running_tasks_and_other_queues,
    a_task_submitted_during_a_purge_runs,
    a_purge_that_fails_midway_loses_no_task,
    a_purge_counts_a_task_whose_write_lost_its_reply,
}
