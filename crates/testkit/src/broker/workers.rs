//! What a subscription hands out.

use std::collections::HashSet;
use std::time::Duration;

use taskplane_core::broker::{Demand, Lease, Subscribe};
use taskplane_core::{Bytes, Priority};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::rig::*;

pub async fn a_worker_gets_the_queues_that_it_serves_and_no_others(fixture: Fixture) {
    let (broker, [a, other]) = (fixture.start().await, names(["a", "a.b"]));
    let others = [broker.put(to_global()).await, broker.put(to(&other)).await];
    let ids = broker.fill(&a, 5).await;
    let mut worker = broker.worker(&[&a]).await;
    let deliveries = worker.exactly(5).await;
    assert_eq!((ids_of(&deliveries), from(&a, &deliveries)), (ids, 5));
    worker.gets_nothing(&Demand::new(5), QUIET).await;
    assert_eq!(broker.drain(None).await, others);
}

pub async fn a_worker_of_the_global_queue_gets_that_first(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let named = broker.fill(&a, 3).await;
    let global = broker.fill_like(to_global(), 3).await;
    broker.counts_to(None, 6).await;
    let mut worker =
        broker.serve(edit(serving(&[&a], HOUR), |request| request.global = true)).await;
    let deliveries = worker.exactly(6).await;
    assert_eq!(ids_of(&deliveries), [global, named].concat());
    assert_eq!(deliveries[0].queue, None);
    let (delivery, late) = tokio::join!(worker.one(), broker.put(to_global()));
    assert_eq!(delivery.invocation, late);
}

pub async fn a_lease_call_does_not_wait_to_fill_its_demand(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let id = broker.put(to(&a)).await;
    let deliveries = broker.worker(&[&a]).await.lease(&Demand::new(usize::MAX)).await;
    assert_eq!((ids_of(&deliveries), deliveries[0].count), (vec![id], 1));
}

pub async fn a_subscription_has_the_lease_time_that_it_chose_or_the_brokers(fixture: Fixture) {
    let (broker, [a, b]) = (fixture.start().await, names(["a", "b"]));
    assert_eq!(broker.serve(serving(&[&a], SHORT_LEASE)).await.0.lease_time(), SHORT_LEASE);
    let mut worker = broker.serve(Subscribe::new([b.clone()])).await;
    assert!(!worker.0.lease_time().is_zero());
    let id = broker.put(to(&b)).await;
    assert_eq!(worker.one().await.invocation, id);
}

pub async fn caps_limit_single_queues_and_zero_leaves_one_alone(fixture: Fixture) {
    let (broker, [shut, slow, free]) = (fixture.start().await, names(["shut", "slow", "free"]));
    let held_back = broker.fill(&shut, 3).await;
    let open = [broker.fill(&slow, 9).await, broker.fill(&free, 9).await].concat();
    let mut worker = broker.worker(&[&shut, &slow, &free]).await;
    let caps = [(shut.clone(), 0), (slow.clone(), 2), (free.clone(), 100)];
    let demand = edit(Demand::new(6), |demand| demand.caps.extend(caps));
    let mut taken = Vec::new();
    while taken.len() < open.len() {
        taken.extend(ids_of(&worker.lease(&demand).await));
    }
    assert_eq!(sorted(taken), open);
    worker.gets_nothing(&demand, QUIET).await;
    assert_eq!(sorted(ids_of(&worker.exactly(3).await)), held_back);
}

pub async fn an_idle_worker_holds_little_and_hands_it_back(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let routed = broker.fill(&a, 800).await;
    let mut idle = broker.worker(&[&a]).await;
    let mut taken = vec![idle.one().await];
    sleep(QUIET).await;
    let stats = broker.stats_of(&a).await;
    assert!(stats.leased <= 300, "one was asked for: {stats:?}");
    taken.extend(broker.worker(&[&a]).await.exactly(799).await);
    assert_eq!(sorted(ids_of(&taken)), routed);
    idle.close().await;
}

pub async fn closing_hands_back_the_prefetch_and_leaves_deliveries_leased(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let routed = broker.fill(&a, 20).await;
    let mut first = broker.worker(&[&a]).await;
    let mut taken = first.exactly(2).await;
    broker.ack(&taken[0]).await.unwrap();
    first.close().await;
    let mut second = broker.worker(&[&a]).await;
    taken.extend(second.exactly(18).await);
    assert_eq!(sorted(ids_of(&taken)), routed);
    second.gets_nothing(&Demand::new(1), QUIET).await;
    assert_eq!(broker.extend(&taken[1]).await.unwrap(), Lease::Held);
    broker.ack_all(&taken[1..]).await;
    broker.settles_at(&a, [0, 0, 0]).await;
}

pub async fn dropping_lease_calls_loses_no_invocation(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let mut worker = broker.worker(&[&a]).await;
    let produce = async {
        let mut routed = Vec::new();
        for _ in 0..50 {
            routed.extend(broker.fill(&a, 3).await);
            sleep(Duration::from_millis(2)).await;
        }
        routed
    };
    let consume = async {
        let (mut rng, demand, mut taken) = (fastrand::Rng::with_seed(1), Demand::new(2), vec![]);
        // Patience grows while nothing comes, so that a slow broker gets its chance.
        let mut patience = 1;
        while taken.len() < 150 {
            let wait = Duration::from_millis(rng.u64(0..patience));
            match timeout(wait, worker.0.lease(&demand)).await {
                Ok(deliveries) => {
                    taken.extend(ids_of(&deliveries.unwrap()));
                    patience = 1;
                }
                Err(_) => patience += 1,
            }
        }
        taken
    };
    let (taken, routed) = tokio::join!(soon("every invocation", consume), produce);
    assert_eq!(sorted(taken), routed);
}

pub async fn racing_workers_get_each_invocation_once(fixture: Fixture) {
    let (broker, [a, b]) = (fixture.start().await, names(["a", "b"]));
    let (report, mut reports) = mpsc::channel(64);
    let mut workers = tokio::task::JoinSet::new();
    for max in [1, 3, 20] {
        let (mut worker, broker, report) =
            (broker.worker(&[&a, &b]).await, broker.clone(), report.clone());
        workers.spawn(async move {
            while let Ok(deliveries) = worker.0.lease(&Demand::new(max)).await {
                broker.ack_all(&deliveries).await;
                report.send(ids_of(&deliveries)).await.unwrap();
            }
        });
    }
    let routed = [broker.fill(&a, 300).await, broker.fill(&b, 300).await].concat();
    let mut taken = Vec::new();
    while taken.len() < routed.len() {
        taken.extend(soon("every invocation", reports.recv()).await.unwrap());
    }
    assert_eq!(sorted(taken), routed);
    broker.settles_at(&a, [0, 0, 0]).await;
    broker.settles_at(&b, [0, 0, 0]).await;
}

pub async fn every_routed_message_has_a_number_of_its_own(fixture: Fixture) {
    let (broker, [a, b]) = (fixture.start().await, names(["a", "b"]));
    let twice = to(&a);
    let low = edit(to(&b), |route| route.priority = Priority::Low);
    let mut awaited = HashSet::new();
    for route in [twice.clone(), twice, to(&a), to(&b), low] {
        awaited.insert(broker.put(route).await);
    }
    let (mut worker, mut numbers) = (broker.worker(&[&a, &b]).await, HashSet::new());
    while !awaited.is_empty() {
        let delivery = worker.one().await;
        assert!(numbers.insert(delivery.message), "{delivery:?} repeats a number");
        awaited.remove(&delivery.invocation);
    }
}

pub async fn a_hint_arrives_unchanged_or_not_at_all(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let mut worker = broker.worker(&[&a]).await;
    for hint in [Some((0..=255).cycle().take(3_000).collect::<Bytes>()), None] {
        let id = broker.put(edit(to(&a), |route| route.hint.clone_from(&hint))).await;
        let delivery = worker.one().await;
        assert_eq!(delivery.invocation, id);
        assert!(delivery.hint.is_none() || delivery.hint == hint, "{delivery:?}");
    }
}
