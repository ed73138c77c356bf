use futures_util::FutureExt;
use taskplane_core::IdempotencyClaim::{Claimed, Replay};
use taskplane_core::{Input, TaskStore};
use taskplane_task_store::InMemoryTaskStore;
use tokio::time::advance;

use crate::steps::*;

#[tokio::test(start_paused = true)]
async fn a_task_goes_once_it_has_been_terminal_for_longer_than_the_ttl() {
    let store = InMemoryTaskStore::new();
    let (unfinished, task) = (store.put(waiting()).await, store.put(running()).await);
    advance(100 * HOUR).await;
    store.apply(task, &Input::Cancel).await;
    advance(HOUR).await;
    assert_eq!(store.run_eviction().await.unwrap(), 0);
    advance(TICK).await;
    assert!(store.has(task).await, "it stays until a sweep");
    assert_eq!(store.run_eviction().await.unwrap(), 1);
    assert_eq!(store.held().await, [unfinished]);
}

#[tokio::test(start_paused = true)]
async fn every_nth_write_of_any_kind_sweeps() {
    let store = store(|config| config.with_eviction_interval(5));
    for round in 0..3 {
        let old = store.put(ended()).await;
        advance(2 * HOUR).await;
        let record = waiting();
        assert!(store.add(record.clone()).await.is_ok());
        store.apply(record.id(), &START).await;
        store.emit(record.id(), 2).await;
        assert!(store.has(old).await, "round {round}");
        store.claim("key").await.unwrap();
        assert!(!store.has(old).await, "round {round}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_interval_of_zero_leaves_sweeping_to_run_eviction() {
    let store = store(|config| config.with_eviction_interval(0));
    let old = store.put(ended()).await;
    advance(2 * HOUR).await;
    store.put_many(200, waiting).await;
    assert!(store.has(old).await);
    assert_eq!(store.run_eviction().await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_mass_expiry_is_spread_over_the_following_writes() {
    let store = store(|config| config.with_eviction_interval(3000));
    store.put_many(2999, ended).await;
    advance(2 * HOUR).await;
    let mut left = 2999;
    for written in 1..=12 {
        store.put(waiting()).await;
        let now_left = store.total().await - written;
        assert!((1..=256).contains(&(left - now_left)), "one write removed {}", left - now_left);
        left = now_left;
    }
    assert_eq!(left, 0);
}

#[tokio::test(start_paused = true)]
async fn run_eviction_removes_all_that_has_expired_and_lets_others_run_meanwhile() {
    let store = store(|config| config.with_eviction_interval(0));
    store.put_many(1000, ended).await;
    for n in 0..2000 {
        store.claim(&n.to_string()).await.unwrap();
    }
    advance(25 * HOUR).await;
    store.put(ended()).await;
    store.claim("fresh").await.unwrap();
    let mut sweep = store.run_eviction();
    assert!(sweep.as_mut().now_or_never().is_none());
    assert_eq!(sweep.await.unwrap(), 1000);
    assert_eq!(format!("{store:?}"), "InMemoryTaskStore { tasks: 1, keys: 1, .. }");
}

#[tokio::test(start_paused = true)]
async fn a_key_is_held_for_its_ttl_from_the_claim_whatever_replays() {
    let store = InMemoryTaskStore::new();
    let first = bid("key");
    store.claim_idempotency_key(&first).await.unwrap();
    advance(24 * HOUR - TICK).await;
    assert_eq!(store.claim("key").await.unwrap(), Replay(first.task));
    advance(TICK).await;
    assert_eq!(store.claim("key").await.unwrap(), Claimed);
}

#[tokio::test(start_paused = true)]
async fn the_expiry_of_an_earlier_claim_does_not_take_a_later_one() {
    let store = InMemoryTaskStore::new();
    let (first, second) = (bid("key"), bid("key"));
    store.claim_idempotency_key(&first).await.unwrap();
    advance(12 * HOUR).await;
    assert!(store.release_idempotency_key(&first).await.unwrap());
    store.claim_idempotency_key(&second).await.unwrap();
    advance(13 * HOUR).await;
    store.run_eviction().await.unwrap();
    assert_eq!(store.claim("key").await.unwrap(), Replay(second.task));
}
