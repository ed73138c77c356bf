//! Waiting for work, with no wake-up lost.

use futures_util::future::{join_all, select_all};
use taskplane_core::CancellationToken;
use taskplane_core::broker::Demand;
use tokio::time::sleep;

use super::rig::*;
use crate::eventually;

pub async fn waiting_returns_at_once_while_work_is_ready(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    for route in [to_global(), to(&a)] {
        let id = broker.put(route).await;
        for _ in 0..3 {
            assert!(soon("work", broker.wait_for_work(&CancellationToken::new())).await);
        }
        assert_eq!(broker.next(None).await, Some(id));
    }
}

pub async fn a_waiter_sleeps_until_work_is_routed(fixture: Fixture) {
    for route in [to_global(), to(&names(["go::new"])[0])] {
        let (broker, never) = (fixture.start().await, CancellationToken::new());
        let mut waiter = broker.wait_for_work(&never);
        assert!(waits(&mut waiter).await);
        broker.put(route).await;
        assert!(soon("the wake-up", waiter).await);
    }
}

pub async fn a_cancelled_waiter_answers_false(fixture: Fixture) {
    let (broker, cancel) = (fixture.start().await, CancellationToken::new());
    let mut waiter = broker.wait_for_work(&cancel);
    assert!(waits(&mut waiter).await);
    cancel.cancel();
    assert!(!soon("the waiter to give up", waiter).await);
    assert!(!soon("a later waiter to give up", broker.wait_for_work(&cancel)).await);
}

pub async fn what_is_leased_or_delayed_is_no_work_to_wake_for(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    broker.put(to(&a)).await;
    broker.worker(&[&a]).await.one().await;
    broker.put(due_at(&a, now() + HOUR)).await;
    broker.settles_at(&a, [0, 1, 1]).await;
    assert!(waits(broker.wait_for_work(&CancellationToken::new())).await);
}

pub async fn one_routed_invocation_wakes_one_waiter(fixture: Fixture) {
    // A waiter that was still on its way to sleep rightly finds the work too, and nothing tells
    // when it has arrived. A broker that wakes them all does so in every round.
    eventually("a round in which only one waiter wakes", async || {
        let (broker, never) = (fixture.start().await, CancellationToken::new());
        let mut waiters = select_all((0..3).map(|_| broker.wait_for_work(&never)));
        assert!(waits(&mut waiters).await);
        broker.put(to_global()).await;
        let (work, _, others) = soon("a wake-up", waiters).await;
        assert!(work);
        waits(select_all(others)).await
    })
    .await;
}

pub async fn a_burst_wakes_as_many_waiters_as_it_has_invocations(fixture: Fixture) {
    let (broker, never) = (fixture.start().await, CancellationToken::new());
    let mut waiters = join_all((0..8).map(|_| broker.wait_for_work(&never)));
    assert!(waits(&mut waiters).await);
    broker.route_invocations(&new_ids(8)).await.unwrap();
    assert_eq!(soon("eight wake-ups", waiters).await, [true; 8]);
}

pub async fn a_dropped_waiter_passes_its_wake_up_on(fixture: Fixture) {
    for dropped in 0..2 {
        let (broker, never) = (fixture.start().await, CancellationToken::new());
        let mut waiters = vec![broker.wait_for_work(&never), broker.wait_for_work(&never)];
        assert!(waits(select_all(&mut waiters)).await);
        broker.put(to_global()).await;
        drop(waiters.remove(dropped));
        assert!(soon("the other waiter to wake", waiters.remove(0)).await);
    }
}

pub async fn no_wake_up_is_lost_when_routing_races_with_waiting(fixture: Fixture) {
    let (broker, never) = (fixture.start().await, CancellationToken::new());
    for _ in 0..100 {
        let producer = broker.clone();
        let routed = tokio::spawn(async move { producer.put(to_global()).await });
        let taken = soon("the routed invocation", async {
            loop {
                assert!(broker.wait_for_work(&never).await);
                if let Some(id) = broker.next(None).await {
                    break id;
                }
            }
        });
        assert_eq!(taken.await, routed.await.unwrap());
    }
}

pub async fn a_worker_that_cannot_take_an_invocation_does_not_swallow_it(fixture: Fixture) {
    let (broker, [a, b]) = (fixture.start().await, names(["a", "b"]));
    let (mut stranger, mut capped) = (broker.worker(&[&b]).await, broker.worker(&[&a, &b]).await);
    let mut worker = broker.worker(&[&a]).await;
    let any = Demand::new(1);
    let not_a = edit(Demand::new(1), |demand| demand.caps.extend([(a.clone(), 0)]));
    let route_later = async {
        sleep(QUIET).await;
        broker.put(to(&a)).await
    };
    tokio::select! {
        biased;
        wrong = stranger.0.lease(&any) => panic!("a worker of another queue got {wrong:?}"),
        wrong = capped.0.lease(&not_a) => panic!("a worker with no room got {wrong:?}"),
        (delivery, id) = async { tokio::join!(worker.one(), route_later) } => {
            assert_eq!(delivery.invocation, id);
        }
    }
}

pub async fn a_dropped_lease_call_leaves_its_work_to_another_worker(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let (mut quitter, mut worker) = (broker.worker(&[&a]).await, broker.worker(&[&a]).await);
    let demand = Demand::new(1);
    let (mut dropped, mut kept) = (quitter.0.lease(&demand), worker.0.lease(&demand));
    assert!(waits(&mut dropped).await && waits(&mut kept).await);
    let id = broker.put(to(&a)).await;
    drop(dropped);
    assert_eq!(ids_of(&soon("the other worker's delivery", kept).await.unwrap()), [id]);
}
