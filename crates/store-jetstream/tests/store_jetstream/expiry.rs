//! What goes with time, and what is left of it.

use std::time::Duration;

use futures_util::future::ready;
use futures_util::{StreamExt, stream};
use taskplane_core::store::{Commit, Lifetimes, TaskFilter};
use taskplane_core::{Input, TaskState, TaskStore};
use taskplane_testkit::eventually;

use crate::support::*;

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn failed_tasks_outlive_completed_ones() {
    let store = Store::new(config().with_task_ttl(SECOND)).await;
    let mut failed = Vec::new();
    for events in [0, 3] {
        failed.insert(0, id(&store.apply(&store.talkative(events).await, fail()).await));
        store.apply(&store.talkative(events).await, complete()).await;
    }
    eventually("the completed tasks to expire", async || {
        store.run_eviction().await.unwrap();
        store.listed(in_state(TaskState::Completed)).await.is_empty()
    })
    .await;
    assert_eq!(store.listed(TaskFilter::default()).await, failed);
    assert_eq!(store.listed(in_state(TaskState::Failed)).await, failed);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn expired_tasks_leave_the_stream_empty_and_no_stale_writer_brings_one_back() {
    let store = Store::new(short_lived()).await;
    // The worker remembers where each log ended, and does not see the tasks end.
    let worker = Store::new(store.config.clone()).await;
    let mut stale = vec![worker.start(&worker.add(keyed("key")).await).await];
    store.apply(&stale[0], complete()).await;
    for events in [0, 3] {
        for end in [complete(), fail(), Input::Cancel] {
            let running = worker.talkative(events).await;
            store.apply(&running, end).await;
            stale.push(running);
        }
    }
    let mut retried = store.add(task()).await;
    for attempt in 1..=20 {
        retried = store.apply(&store.start(&retried).await, fail_with(attempt, 20, "again")).await;
    }

    store.sweep_until_empty().await;
    for running in &stale {
        assert!(matches!(worker.try_apply(running, complete()).await, Ok(Commit::Gone)));
        assert_eq!(worker.emit(running, 0).await, Commit::Gone);
    }
    assert_eq!(store.count(&TaskFilter::default()).await.unwrap(), 0);
    store.sweep_until_empty().await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_process_that_dies_at_any_step_of_ending_or_deleting_a_task_leaves_nothing_for_good() {
    let lossy = Lossy::new(short_lived()).await;
    let (store, doomed, mut unfinished) = (&lossy.direct, &lossy.proxied, Vec::new());
    for (events, deleting) in [(0, false), (0, true), (3, false), (3, true)] {
        for last_request in 0.. {
            let running = store.talkative(events).await;
            let call = async {
                match deleting {
                    true => drop(doomed.delete(id(&running)).await.unwrap()),
                    false => drop(doomed.apply(&running, fail()).await),
                }
            };
            let survived = lossy.dying(last_request, call).await.is_some();
            if store.state(id(&running)).await == Some(TaskState::Working) {
                assert!(!store.listed(in_state(TaskState::Failed)).await.contains(&id(&running)));
                unfinished.push((running, events));
            }
            if survived {
                break;
            }
        }
    }
    assert!(unfinished.len() >= 4, "the writers should have died early, too");

    // Their entries come due, and the sweep must spare them.
    let witness = store.apply(&store.talkative(1).await, fail()).await;
    eventually("a later task to expire", async || {
        store.run_eviction().await.unwrap();
        store.state(id(&witness)).await.is_none()
    })
    .await;
    for (running, events) in &unfinished {
        assert_eq!(store.emit(running, 0).await, Commit::Applied(events + 3));
        store.apply(running, complete()).await;
    }
    store.sweep_until_empty().await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn lifetimes_belong_to_the_namespace_and_only_a_config_that_sets_one_changes_it() {
    let plain = Store::new(config()).await;
    let day = Duration::from_hours(24);
    let defaults = plain.lifetimes().await.unwrap();
    assert_eq!(
        (defaults.finished, defaults.failed, defaults.keys),
        (Some(day), Some(7 * day), Some(day))
    );

    Store::new(plain.config.clone().with_task_ttl(SECOND)).await;
    Store::new(plain.config.clone().with_failed_task_ttl(None)).await;
    let expected = Lifetimes::default().with_finished(SECOND).with_failed(None);
    assert_eq!(Store::new(plain.config.clone()).await.lifetimes().await.unwrap(), expected);

    // The process that was there before the change finishes the task, and sweeps.
    plain.apply(&plain.running().await, complete()).await;
    plain.sweep_until_empty().await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_prune_that_dies_after_any_request_loses_nothing_and_the_next_one_finishes() {
    let survives = async |last_request| {
        let lossy = Lossy::new(config()).await;
        let store = &lossy.direct;
        let (waiting, running) = (store.add(keyed("waiting")).await, store.talkative(1).await);
        let done =
            store.apply(&store.start(&store.add(keyed("done")).await).await, complete()).await;
        store.apply(&store.talkative(1).await, fail()).await;
        let survived = lossy.dying(last_request, lossy.proxied.prune(Duration::ZERO)).await;

        assert_eq!(store.unfinished().await, [id(&waiting), id(&running)]);
        store.prune(Duration::ZERO).await.unwrap();
        assert_eq!(store.listed(TaskFilter::default()).await, [id(&running), id(&waiting)]);
        assert_eq!(store.holder_of("done").await, id(&done));
        assert_eq!(store.holder_of("waiting").await, id(&waiting));
        assert_eq!(store.emit(&running, 1).await, Commit::Applied(4));
        store.start(&waiting).await;
        survived.is_some()
    };
    let deaths = stream::iter(0..).map(survives).buffered(32).take_while(|&it| ready(!it)).count();
    assert!(deaths.await > 20, "it should take many requests");
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn tasks_are_removed_though_every_pass_over_the_stream_is_cut_short() {
    const WAITING: usize = 5_000;
    let Lossy { direct: store, proxied, proxy } = Lossy::new(config()).await;
    let first = store.apply(&store.running().await, complete()).await;
    stream::iter(0..WAITING).map(|_| store.add(task())).buffer_unordered(64).count().await;
    let last = store.apply(&store.running().await, complete()).await;

    // The stream is 20 batches long.
    for _ in 0..2 {
        proxy.redirect_after(18, "$JS.API.DIRECT.GET.", usize::MAX, "nowhere");
        proxied.prune(Duration::ZERO).await.unwrap_err();
    }
    assert_eq!(store.state(id(&first)).await, None);

    assert_eq!(store.prune(Duration::ZERO).await.unwrap(), 1);
    assert_eq!(store.state(id(&last)).await, None);
    assert_eq!(store.unfinished().await.len(), WAITING);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_sweep_that_dies_keeps_no_other_from_sweeping() {
    let lossy = Lossy::new(short_lived()).await;
    let store = &lossy.direct;
    store.apply(&store.talkative(1).await, complete()).await;
    let retention = store.subject("retention");
    lossy.proxy.reset_counts();
    eventually("a sweep to die during its turn", async || {
        let turn_taken = eventually("the turn", async || lossy.proxy.count(&retention) > 0);
        tokio::select! {
            () = turn_taken => true,
            swept = lossy.proxied.run_eviction() => swept.map(|_| false).unwrap(),
        }
    })
    .await;
    assert_eq!(store.count(&TaskFilter::default()).await.unwrap(), 1);
    store.sweep_until_empty().await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_key_that_has_expired_with_its_task_is_reused_without_a_tombstone() {
    let store = Store::new(config().with_idempotency_key_ttl(SECOND)).await;
    store.apply(&store.add(keyed("key")).await, Input::Cancel).await;
    tokio::time::sleep(SECOND).await;
    assert_eq!(store.prune(Duration::ZERO).await.unwrap(), 1);
    store.add(keyed("key")).await;
    assert_eq!(store.messages().await.len(), 2, "only the key and the task");
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn tasks_expire_though_a_duplicate_cannot_be_removed() {
    let Lossy { direct, proxied, proxy } = Lossy::new(short_lived()).await;
    let done = id(&direct.apply(&direct.running().await, complete()).await);
    for _ in 0..2 {
        direct.put_raw("c.flag", r#"{"v":2}"#).await;
    }
    tokio::time::sleep(2 * SECOND).await;
    // The task's purge passes, and every later one fails.
    proxy.redirect_after(1, "$JS.API.STREAM.PURGE.", usize::MAX, "nowhere");
    assert_eq!(proxied.run_eviction().await.unwrap(), 1);
    assert_eq!((direct.state(done).await, direct.messages().await.len()), (None, 2));
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn no_lifetime_is_too_long() {
    for ttl in [None, Some(Duration::MAX)] {
        let config = config().with_task_ttl(ttl).with_failed_task_ttl(ttl);
        let store =
            Store::new(config.with_idempotency_key_ttl(ttl).with_max_events_per_task(None)).await;
        let quiet = store.apply(&store.start(&store.add(keyed("key")).await).await, fail()).await;
        let talkative = store.apply(&store.talkative(3).await, fail()).await;
        assert_eq!(store.run_eviction().await.unwrap(), 0);
        assert_eq!(store.listed(in_state(TaskState::Failed)).await, [id(&talkative), id(&quiet)]);
        assert!(store.release_idempotency_key(&quiet.record().key_claim().unwrap()).await.unwrap());
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_record_that_a_crashing_server_failed_to_replace_is_never_seen_and_is_swept() {
    let store = Store::new(config()).await;
    let running = store.running().await;
    let working = store.messages().await.remove(0).payload;
    store.apply(&running, complete()).await;
    let completed = store.messages().await.remove(0).payload;
    // Without the roll-up header, these leave what such a crash leaves.
    store.put_raw(&record_subject(&running), working).await;
    store.put_raw(&record_subject(&running), completed.clone()).await;
    assert_eq!(store.messages().await.len(), 3);
    assert_eq!(store.listed(TaskFilter::default()).await, [id(&running)]);
    assert_eq!(store.count(&TaskFilter::default()).await.unwrap(), 1);
    assert_eq!(store.unfinished().await, []);

    store.run_eviction().await.unwrap();
    let left: Vec<_> = store.messages().await.into_iter().map(|left| left.payload).collect();
    assert_eq!(left, [completed]);
}
