//! What becomes of a delivery: acknowledged, extended, handed back or expired.

use taskplane_core::broker::{Delivery, Demand, Lease};
use tokio::time::{Instant, timeout};

use super::rig::*;

#[track_caller]
fn assert_delivered_again(first: &Delivery, again: &Delivery) {
    let identity = |it: &Delivery| (it.invocation, it.queue.clone(), it.message);
    assert_eq!(identity(again), identity(first));
    assert!(again.count > first.count, "delivery {} follows {}", again.count, first.count);
}

pub async fn a_leased_invocation_goes_to_nobody_else(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    broker.put(to(&a)).await;
    let mut holder = broker.worker(&[&a]).await;
    holder.one().await;
    assert_eq!(broker.next(Some(&a)).await, None);
    broker.worker(&[&a]).await.gets_nothing(&Demand::new(1), QUIET).await;
    broker.counts_to(Some(&a), 0).await;
}

pub async fn what_is_acknowledged_or_retrieved_is_gone_for_good(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let ids = broker.fill(&a, 2).await;
    assert_eq!(broker.next(Some(&a)).await, Some(ids[0]));
    let start = Instant::now();
    let mut worker = broker.serve(serving(&[&a], SHORT_LEASE)).await;
    let delivery = worker.one().await;
    broker.ack(&delivery).await.unwrap();
    worker.close().await;
    if start.elapsed() >= SHORT_LEASE {
        // The machine stalled, and an acknowledgement that is late promises nothing.
        return;
    }
    broker.ack(&delivery).await.unwrap();
    broker.worker(&[&a]).await.gets_nothing(&Demand::new(1), SHORT_LEASE + QUIET).await;
    broker.settles_at(&a, [0, 0, 0]).await;
}

pub async fn an_expired_lease_is_delivered_again_on_its_queue_and_not_early(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let mut worker = broker.serve(serving(&[&a], SHORT_LEASE)).await;
    let start = Instant::now();
    broker.put(to(&a)).await;
    let first = worker.one().await;
    let second = worker.one().await;
    assert!(start.elapsed() + SKEW >= SHORT_LEASE, "it came again after {:?}", start.elapsed());
    assert_delivered_again(&first, &second);
    assert_delivered_again(&second, &worker.one().await);
}

pub async fn all_that_a_vanished_worker_held_goes_to_another(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let routed = broker.fill(&a, 20).await;
    let mut vanishing = broker.serve(serving(&[&a], SHORT_LEASE)).await;
    let stale = vanishing.one().await;
    drop(vanishing);
    let deliveries = broker.worker(&[&a]).await.exactly(20).await;
    assert_eq!(sorted(ids_of(&deliveries)), routed);
    // Either answer will do, but coming too late is no error.
    let _: Lease = broker.extend(&stale).await.unwrap();
    broker.ack_all(&deliveries).await;
    broker.settles_at(&a, [0, 0, 0]).await;
}

pub async fn extending_keeps_a_lease_and_stopping_lets_it_expire(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let mut holder = broker.serve(serving(&[&a], SHORT_LEASE)).await;
    let mut renewed = Instant::now();
    broker.put(to(&a)).await;
    let delivery = holder.one().await;
    holder.close().await;
    let (mut rival, demand) = (broker.worker(&[&a]).await, Demand::new(1));
    let mut taken_over = rival.0.lease(&demand);
    for _ in 0..12 {
        let sent = Instant::now();
        let lease = broker.extend(&delivery).await.unwrap();
        // If the machine stalled for a whole lease, losing it is right.
        if renewed.elapsed() + SKEW >= SHORT_LEASE {
            break;
        }
        assert_eq!(lease, Lease::Held);
        renewed = sent;
        if let Ok(again) = timeout(SHORT_LEASE / 5, &mut taken_over).await {
            assert!(renewed.elapsed() + SKEW >= SHORT_LEASE, "lost while extended: {again:?}");
            return;
        }
    }
    assert_delivered_again(&delivery, &soon("the lease to expire", taken_over).await.unwrap()[0]);
}

pub async fn each_subscription_leases_for_its_own_time(fixture: Fixture) {
    for leases in [[HOUR, SHORT_LEASE], [SHORT_LEASE, HOUR]] {
        let (broker, [a]) = (fixture.start().await, names(["a"]));
        let first = broker.serve(serving(&[&a], leases[0])).await;
        let second = broker.serve(serving(&[&a], leases[1])).await;
        let (mut long, mut short) =
            if leases[0] == HOUR { (first, second) } else { (second, first) };
        broker.put(to(&a)).await;
        long.one().await;
        long.close().await;
        broker.put(to(&a)).await;
        let brief = short.one().await;
        short.close().await;
        let mut rival = broker.worker(&[&a]).await;
        assert_delivered_again(&brief, &rival.one().await);
        rival.gets_nothing(&Demand::new(1), QUIET).await;
    }
}

pub async fn a_released_delivery_comes_again_without_waiting_for_its_lease(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    broker.put(to(&a)).await;
    let mut holder = broker.worker(&[&a]).await;
    let first = holder.one().await;
    broker.release(&first).await.unwrap();
    let second = holder.one().await;
    assert_delivered_again(&first, &second);
    holder.close().await;

    let (mut rival, demand) = (broker.worker(&[&a]).await, Demand::new(1));
    let mut waiting = rival.0.lease(&demand);
    assert!(waits(&mut waiting).await);
    broker.release(&second).await.unwrap();
    assert_delivered_again(&second, &soon("the released invocation", waiting).await.unwrap()[0]);
}

pub async fn purging_leaves_what_is_leased_with_its_holder(fixture: Fixture) {
    let [a] = names(["a"]);
    for scope in [Some(&a), None] {
        let broker = fixture.start().await;
        broker.fill(&a, 2).await;
        let mut holder = broker.worker(&[&a]).await;
        let held = holder.exactly(2).await;
        holder.close().await;
        broker.fill(&a, 5).await;
        broker.purge(scope).await.unwrap();
        broker.settles_at(&a, [0, 2, 0]).await;
        assert_eq!(broker.extend(&held[0]).await.unwrap(), Lease::Held);
        broker.ack(&held[0]).await.unwrap();
        broker.release(&held[1]).await.unwrap();
        let mut next = broker.worker(&[&a]).await;
        assert_delivered_again(&held[1], &next.one().await);
        next.gets_nothing(&Demand::new(1), QUIET).await;
    }
}
