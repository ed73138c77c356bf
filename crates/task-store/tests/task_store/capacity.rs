use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use taskplane_core::IdempotencyClaim::{Claimed, Replay};
use taskplane_core::store::{Created, EventRead, ReadEvents, Watch};
use taskplane_core::{BackendError, ErrorKind, Input, TaskStore};
use taskplane_task_store::InMemoryTaskStore;

use crate::steps::*;

fn holding(capacity: usize) -> InMemoryTaskStore {
    store(|config| config.with_max_capacity(Some(capacity)))
}

#[track_caller]
fn assert_full<T: std::fmt::Debug>(outcome: Result<T, BackendError>, way_out: &str) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Full);
    assert!(error.is_retryable() && error.to_string().contains(way_out), "{error}");
}

#[tokio::test(start_paused = true)]
async fn terminal_tasks_make_way_in_the_order_in_which_they_ended() {
    let store = holding(40);
    let mut ids = store.put_many(40, running).await;
    ids.reverse();
    for (id, ending) in ids.iter().zip(
        [Input::Cancel, Input::Complete { attempt: 1, result: "1".parse().unwrap() }]
            .iter()
            .cycle(),
    ) {
        store.apply(*id, ending).await;
    }
    for evicted in 1..=40 {
        if evicted % 2 == 0 {
            store.put(running()).await;
        } else {
            assert!(store.add(waiting()).await.is_ok());
        }
        assert_eq!(store.held().await[..40 - evicted], ids[evicted..]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_only_terminal_task_is_evicted_though_it_is_the_newest_of_5000() {
    let store = holding(5000);
    let unfinished = store.put_many(4999, running).await;
    let newest = store.put(ended()).await;
    store.put(running()).await;
    assert!(!store.has(newest).await);
    // A terminal newcomer to a store full of running tasks is itself the one to go.
    assert!(!store.has(store.put(ended()).await).await);
    for id in unfinished {
        assert!(store.has(id).await);
    }
}

#[tokio::test(start_paused = true)]
async fn save_evicts_the_oldest_unfinished_task_last_which_can_be_saved_again() {
    let store = holding(3);
    let (first, second) = (store.put(waiting()).await, running());
    store.put(second.clone()).await;
    let third = store.put(waiting()).await;
    store.apply(first, &START).await;
    let fourth = store.put(waiting()).await;
    assert!(!store.has(second.id()).await);
    assert_eq!(store.held().await, [third, first, fourth]);
    store.put(second.clone()).await;
    assert_eq!(store.held().await, [first, fourth, second.id()]);
}

#[tokio::test(start_paused = true)]
async fn create_refuses_rather_than_evict_unfinished_work_and_claims_no_key() {
    let store =
        store(|config| config.with_max_capacity(Some(2)).with_max_idempotency_keys(Some(1)));
    let ids = store.put_many(2, waiting).await;
    assert_full(store.add(waiting()).await, "max_capacity");
    assert_full(store.add(keyed("key")).await, "max_capacity");
    assert_eq!(store.held().await, ids);
    store.apply(ids[1], &Input::Cancel).await;
    assert!(matches!(store.add(keyed("key")).await, Ok(Created::New(_))));
}

#[tokio::test(start_paused = true)]
async fn a_create_that_replays_or_is_resent_succeeds_in_a_full_store_and_evicts_nothing() {
    let store =
        store(|config| config.with_max_capacity(Some(2)).with_max_idempotency_keys(Some(1)));
    let (plain, holder) = (waiting(), keyed("key"));
    for _ in 0..2 {
        for record in [&plain, &holder] {
            assert!(matches!(store.add(record.clone()).await, Ok(Created::New(_))));
        }
    }
    assert!(matches!(store.add(keyed("key")).await, Ok(Created::Replay(id)) if id == holder.id()));
    store.apply(holder.id(), &Input::Cancel).await;
    assert!(matches!(store.add(keyed("key")).await, Ok(Created::Replay(_))));
    assert_eq!(store.held().await, [plain.id(), holder.id()]);
}

#[tokio::test(start_paused = true)]
async fn eviction_takes_the_log_wakes_watchers_and_leaves_the_key() {
    let store = holding(1);
    let record = keyed("key");
    let id = record.id();
    assert!(store.add(record).await.is_ok());
    store.apply(id, &Input::Cancel).await;
    let mut changes = store.watch(Watch::record(id)).await.unwrap();
    store.put(waiting()).await;
    assert_eq!(changes.next().now_or_never(), Some(Some(())));
    assert_eq!(store.read_events(&ReadEvents::new(id, 0)).await.unwrap(), EventRead::NoSuchTask);
    assert_eq!(store.claim("key").await.unwrap(), Replay(id));
}

#[tokio::test(start_paused = true)]
async fn a_capacity_of_zero_holds_nothing_and_none_holds_everything() {
    let nothing = holding(0);
    assert!(!nothing.has(nothing.put(running()).await).await);
    assert_full(nothing.add(waiting()).await, "max_capacity");

    let everything = store(|config| config.with_max_capacity(None));
    everything.put_many(10_001, ended).await;
    assert_eq!(everything.total().await, 10_001);
}

#[tokio::test(start_paused = true)]
async fn at_the_key_limit_a_new_claim_is_refused_and_no_live_key_is_dropped() {
    let store = store(|config| config.with_max_idempotency_keys(Some(2)).with_eviction_interval(0));
    let (first, second) = (bid("first"), bid("second"));
    store.claim_idempotency_key(&first).await.unwrap();
    store.claim_idempotency_key(&second).await.unwrap();
    assert_full(store.claim("third").await, "max_idempotency_keys");
    assert_full(store.add(keyed("third")).await, "max_idempotency_keys");
    assert_eq!(store.total().await, 0);
    assert_eq!(store.claim("first").await.unwrap(), Replay(first.task));

    // Release and expiry both make room, with no sweep.
    assert!(store.release_idempotency_key(&second).await.unwrap());
    assert_eq!(store.claim("third").await.unwrap(), Claimed);
    tokio::time::advance(24 * HOUR).await;
    for key in ["fourth", "third"] {
        assert_eq!(store.claim(key).await.unwrap(), Claimed);
    }
    assert_full(store.claim("fifth").await, "max_idempotency_keys");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_creates_fill_the_store_exactly() {
    let store = Arc::new(holding(500));
    store.put_many(300, ended).await;
    let racers = (0..4).map(|_| {
        let store = Arc::clone(&store);
        tokio::spawn(async move {
            let mut accepted = 0;
            while store.add(waiting()).await.is_ok() {
                accepted += 1;
            }
            accepted
        })
    });
    assert_eq!(join_all(racers).await.into_iter().map(Result::unwrap).sum::<u64>(), 500);
    assert_eq!(store.total().await, 500);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_saves_deletes_and_sweeps_leak_no_slot() {
    let store = Arc::new(store(|config| {
        config.with_max_capacity(Some(3)).with_task_ttl(Some(TICK)).with_eviction_interval(2)
    }));
    let racers = (0..4).map(|_| {
        let store = Arc::clone(&store);
        tokio::spawn(async move {
            for round in 0..2000 {
                let record = running();
                store.put(record.clone()).await;
                match round % 3 {
                    0 => _ = store.delete(record.id()).await.unwrap(),
                    1 => _ = store.put(after(&record, &Input::Cancel)).await,
                    _ => assert!(store.held().await.len() <= 3),
                }
            }
        })
    });
    join_all(racers).await.into_iter().for_each(Result::unwrap);
    let last = store.put_many(3, waiting).await;
    assert_eq!(store.held().await, last);
    assert_full(store.add(waiting()).await, "max_capacity");
}
