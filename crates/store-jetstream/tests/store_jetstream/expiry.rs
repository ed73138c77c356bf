//! What goes with time, and what is left of it.

use taskplane_core::store::{Commit, TaskFilter};
use taskplane_core::{Input, TaskState, TaskStore};
use taskplane_nats_harness::Server;
use taskplane_testkit::eventually;

use crate::support::*;

fn short_lived() -> taskplane_store_jetstream::JetStreamStoreConfig {
    config().with_task_ttl(SECOND).with_failed_task_ttl(SECOND).with_idempotency_key_ttl(SECOND)
}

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
async fn a_stale_worker_cannot_revive_a_task_whose_ttl_has_passed_unswept() {
    let store = Store::new(short_lived()).await;
    let worker = Store::new(store.config.clone()).await;
    let running = worker.talkative(1).await;
    store.apply(&running, Input::Cancel).await;
    let later = store.apply(&store.running().await, complete()).await;
    eventually("a later task to expire", async || store.state(id(&later)).await.is_none()).await;

    assert!(worker.try_apply(&running, complete()).await.unwrap().applied().is_none());
    assert_eq!(worker.emit(&running, 1).await.applied(), None);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn no_expired_or_deleted_task_reappears_after_the_server_is_killed() {
    let mut server = Server::start();
    let store = Store::at(server.url(), short_lived()).await;
    // It keeps the server from dropping the whole file.
    let waiting = store.add(task()).await;
    for events in [0, 3] {
        store.apply(&store.talkative(events).await, complete()).await;
        assert!(store.delete(id(&store.talkative(events).await)).await.unwrap());
    }
    eventually("the finished tasks to expire", async || {
        store.run_eviction().await.unwrap();
        store.messages().await.len() == 1
    })
    .await;

    server.restart();
    store.recovered().await;
    assert_eq!(store.listed(TaskFilter::default()).await, [id(&waiting)]);
    assert_eq!(store.messages().await.len(), 1);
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
async fn a_sweep_goes_by_the_ttl_that_a_task_ended_with() {
    let hasty = Store::new(short_lived()).await;
    let patient = Store::new(hasty.config.clone().with_task_ttl(3600 * SECOND)).await;
    let kept = patient.apply(&patient.talkative(1).await, complete()).await;
    let behind_it = hasty.apply(&hasty.talkative(1).await, complete()).await;
    let mut evicted = 0;
    eventually("the later task to expire", async || {
        evicted += hasty.run_eviction().await.unwrap();
        hasty.state(id(&behind_it)).await.is_none()
    })
    .await;
    assert_eq!((evicted, hasty.state(id(&kept)).await), (1, Some(TaskState::Completed)));
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn no_ttl_is_too_long_for_the_server() {
    for ttl in [None, Some(std::time::Duration::MAX)] {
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
async fn a_sweep_removes_a_record_that_a_crashing_server_failed_to_replace() {
    let store = Store::new(config()).await;
    let running = store.running().await;
    let working = store.messages().await.remove(0).payload;
    store.apply(&running, complete()).await;
    let completed = store.messages().await.remove(0).payload;
    store.delete(id(&running)).await.unwrap();
    // Without the roll-up header, these leave what such a crash leaves.
    store.put_raw(&record_subject(&running), working).await;
    store.put_raw(&record_subject(&running), completed.clone()).await;
    assert_eq!(store.messages().await.len(), 2);

    store.run_eviction().await.unwrap();
    let left: Vec<_> = store.messages().await.into_iter().map(|left| left.payload).collect();
    assert_eq!(left, [completed]);
}
