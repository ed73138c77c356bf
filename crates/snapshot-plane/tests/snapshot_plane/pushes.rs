//! Subscriptions, and pushes that race with fetches.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use taskplane_core::async_trait;
use taskplane_snapshot_plane::{
    BackendError, Denial, Principal, Push, Pushes, Readiness, Resolution, SnapshotManager,
    SnapshotManagerConfig, SnapshotMap, SnapshotSource,
};
use tokio::time::sleep;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn the_manager_subscribes_before_it_loads() {
    let source = Source::with(&[("a", Row::Live(1))]);
    source.fault(Call::Subscribe, Fault::Slow(BACKOFF));
    let manager = source.start(all(&["a"])).await;
    assert_eq!(source.script().calls.len(), 1);
    sleep(BACKOFF).await;
    assert_eq!((manager.admit("a"), source.count(&fetch("a"))), (Ok(1), 1));
}

#[tokio::test(start_paused = true)]
async fn catching_up_ends_with_the_generation_that_is_waited_for() {
    let source = Source::with(&[("a", Row::Live(1))]);
    let manager = source.start(all(&[])).await;
    let (admission, a) = (manager.admission(), who("a"));
    admission.caught_up(&a, 1).await;
    let waiting = tokio::spawn(async move { admission.caught_up(&a, 3).await });
    for (generation, has_ended) in [(2, false), (4, true)] {
        source.push("a", Row::Live(generation)).await;
        settle().await;
        assert_eq!(waiting.is_finished(), has_ended);
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_never_opens_does_not_prevent_the_load() {
    let source = Source::with(&[("a", Row::Live(1))]);
    source.fault(Call::Subscribe, Fault::Hang);
    let manager = source.start(fixed(&["a"])).await;
    sleep(FETCH_TIMEOUT).await;
    assert_eq!(manager.admit("a"), Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_revocation_applies_during_a_start_up_that_a_failing_principal_never_lets_end() {
    for fault in [Fault::Fail, Fault::Hang] {
        let source = Source::with(&[("b", Row::Live(1))]);
        source.fault(fetch("a"), fault);
        let manager = source.start(fixed(&["a", "b"])).await;
        assert_eq!(manager.admit("b"), Ok(1));
        source.push("b", Row::Revoked(2)).await;
        assert!(!manager.readiness().is_ready());
        assert_eq!(manager.admit("b"), Err(Denial::Revoked));
    }
}

#[tokio::test(start_paused = true)]
async fn a_push_applies_in_the_middle_of_a_sweep_that_holds_every_slot() {
    let source = Source::with(&[("a", Row::Live(1)), ("b", Row::Live(1)), ("z", Row::Live(1))]);
    let config = SnapshotManagerConfig { max_concurrent_fetches: 1, ..all(&[]) };
    let manager = source.start(config).await;
    source.script().outage = Some(Fault::Slow(BACKOFF));
    manager.refresh_now();
    settle().await;
    source.push("z", Row::Revoked(2)).await;
    assert_eq!((manager.admit("z"), source.count(&fetch("z"))), (Err(Denial::Revoked), 1));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_that_a_push_overtook_does_not_undo_it() {
    let cases = [
        (Row::Live(1), Row::Revoked(2), Err(Denial::Revoked)),
        (Row::Live(1), Row::Live(2), Ok(2)),
        (Row::Live(1), Row::Absent, Err(Denial::Unknown)),
        (Row::Absent, Row::Live(2), Ok(2)),
        (Row::Absent, Row::Revoked(2), Err(Denial::Revoked)),
        (Row::Revoked(1), Row::Live(2), Ok(2)),
        // When the push is the stale one, the fetch still counts.
        (Row::Revoked(3), Row::Live(2), Err(Denial::Revoked)),
        (Row::Live(3), Row::Live(2), Ok(3)),
    ];
    for (fetched, pushed, expected) in cases {
        let source = Source::with(&[("a", fetched.clone())]);
        source.fault(fetch("a"), Fault::Slow(BACKOFF));
        let manager = source.start(fixed(&["a"])).await;
        source.push("a", pushed.clone()).await;
        sleep(BACKOFF).await;
        assert_eq!(source.script().in_flight, 0);
        assert_eq!(manager.admit("a"), expected, "fetched {fetched:?}, pushed {pushed:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn stale_pushes_do_not_put_off_the_fetch_that_finds_a_revocation() {
    let source = Source::with(&[("a", Row::Live(1))]);
    let manager = source.start(fixed(&["a"])).await;
    source.set("a", Row::Revoked(2));
    for _ in 0..10 {
        source.push("a", Row::Live(1)).await;
        sleep(REFRESH / 10).await;
    }
    assert_eq!(manager.admit("a"), Err(Denial::Revoked));
}

#[tokio::test(start_paused = true)]
async fn a_lagged_subscription_causes_a_full_refetch() {
    let source = Source::with(&[("a", Row::Live(1)), ("b", Row::Revoked(1))]);
    let manager = source.start(all(&[])).await;
    source.set("a", Row::Revoked(2));
    source.set("b", Row::Live(2));
    source.set("c", Row::Live(3));
    source.send(Push::Lagged).await;
    let decisions = ["a", "b", "c"].map(|name| manager.admit(name));
    assert_eq!(decisions, [Err(Denial::Revoked), Ok(2), Ok(3)]);
    assert_eq!(manager.stats().subscription_gaps, 1);
}

#[tokio::test(start_paused = true)]
async fn a_closed_subscription_is_reopened_while_polling_carries_on() {
    let source = Source::with(&[("a", Row::Live(1)), ("b", Row::Revoked(1))]);
    let manager = source.start(fixed(&["a", "b"])).await;
    source.fault(Call::Subscribe, Fault::Fail);
    source.script().subscriber = None;
    source.set("a", Row::Live(2));
    source.set("b", Row::Live(2));
    sleep(REFRESH).await;
    assert_eq!((manager.admit("a"), manager.admit("b")), (Ok(2), Err(Denial::Revoked)));

    source.heal();
    sleep(BACKOFF).await;
    assert_eq!(manager.admit("b"), Ok(2), "reopening fetches what was missed");
    source.push("a", Row::Revoked(3)).await;
    assert_eq!(manager.admit("a"), Err(Denial::Revoked));
}

#[tokio::test(start_paused = true)]
async fn fixed_ignores_pushes_about_other_principals() {
    let source = Source::with(&[("a", Row::Live(1))]);
    let manager = source.start(fixed(&["a"])).await;
    source.push("other", Row::Live(1)).await;
    assert_eq!((manager.admit("other"), manager.stats().tracked), (Err(Denial::Unknown), 1));
}

/// Knows nobody, and subscribes with the given stream.
struct Pushing(fn() -> Pushes);

#[async_trait]
impl SnapshotSource for Pushing {
    async fn snapshot(&self, _: &Principal) -> Result<Resolution, BackendError> {
        Ok(Resolution::Unknown)
    }

    async fn principals(&self) -> Result<Vec<Principal>, BackendError> {
        Ok(vec![])
    }

    async fn subscribe(&self) -> Result<Pushes, BackendError> {
        Ok(self.0())
    }
}

#[tokio::test]
async fn an_endless_flood_of_pushes_starves_neither_fetches_nor_shutdown() {
    let flood = || stream::repeat(Push::Changed(who("other"), Resolution::Unknown)).boxed();
    let manager =
        SnapshotManager::spawn(fixed(&["a"]), Arc::new(Pushing(flood)), SnapshotMap::new());
    let manager = manager.unwrap();
    assert_eq!(manager.loaded().await, Readiness::Ready);
    manager.shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_panics_counts_as_closed() {
    let panics = || stream::repeat_with(|| panic!("as the test asked")).boxed();
    let manager =
        SnapshotManager::spawn(fixed(&["a"]), Arc::new(Pushing(panics)), SnapshotMap::new());
    let manager = manager.unwrap();
    sleep(BACKOFF).await;
    assert_eq!((manager.readiness(), manager.stats().subscription_gaps), (Readiness::Ready, 2));
}
