//! Subscribers hear of every change.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use taskplane_core::Clock;
use taskplane_snapshot_plane::{
    ApiKey, Denial, Push, Pushes, Readiness, Resolution, SignedDuration, SnapshotAdmin,
    SnapshotManager, SnapshotManagerConfig, SnapshotMap, SnapshotSource, TrackedPrincipals,
};

use super::{SourceFixture, VALIDITY, numbered, who};
use crate::eventually;

async fn next_change(subscription: &mut Pushes, name: &str) -> Resolution {
    match subscription.next().await {
        Some(Push::Changed(principal, resolution)) if principal == who(name) => resolution,
        other => panic!("a change to `{name}` should be pushed, not {other:?}"),
    }
}

pub async fn every_subscriber_is_pushed_each_change_in_order(fixture: impl SourceFixture) {
    let (source, a) = (fixture.open(VALIDITY).await, who("A b.c"));
    source.grant(&who("earlier"), numbered(0)).await.unwrap();
    let subscriptions = [source.subscribe().await.unwrap(), source.subscribe().await.unwrap()];
    let granted = source.grant(&a, numbered(1)).await.unwrap();
    let generation = source.revoke(&a).await.unwrap();
    source.forget(&a).await.unwrap();

    for mut pushes in subscriptions {
        let Resolution::Present(snapshot) = next_change(&mut pushes, "A b.c").await else {
            panic!("the grant should be pushed first");
        };
        assert_eq!((snapshot.generation, snapshot.grant), (granted, numbered(1)));
        assert!(snapshot.valid_until > Clock::system().after(VALIDITY / 2));
        assert_eq!(next_change(&mut pushes, "A b.c").await, Resolution::Revoked { generation });
        assert_eq!(next_change(&mut pushes, "A b.c").await, Resolution::Unknown);
    }
}

pub async fn a_subscriber_that_falls_behind_gets_every_change_or_is_told_that_it_lagged(
    fixture: impl SourceFixture,
) {
    const CHANGES: usize = 1_500;
    let source = fixture.open(VALIDITY).await;
    let mut pushes = source.subscribe().await.unwrap();
    for n in 0..CHANGES {
        source.grant(&who("a"), numbered(n)).await.unwrap();
    }
    for n in 0..CHANGES {
        match pushes.next().await {
            Some(Push::Lagged) => return,
            Some(Push::Changed(_, Resolution::Present(next))) if next.grant == numbered(n) => {}
            other => panic!("change {n} was skipped without a word, for {other:?}"),
        }
    }
}

pub async fn a_manager_follows_the_source_by_its_pushes(fixture: impl SourceFixture) {
    let (source, a, b) = (Arc::new(fixture.open(VALIDITY).await), who("a"), who("b"));
    source.grant(&a, numbered(1)).await.unwrap();
    let config = SnapshotManagerConfig {
        principals: TrackedPrincipals::All { seed: vec![] },
        refresh_interval: VALIDITY,
        unknown_ttl: SignedDuration::from_hours(1),
        revoked_ttl: SignedDuration::from_hours(1),
        retry_backoff: Duration::from_millis(100),
        max_concurrent_fetches: 8,
        fetch_timeout: Duration::from_secs(60),
        enumeration_timeout: Duration::from_secs(60),
    };
    let manager = SnapshotManager::spawn(config, source.clone(), SnapshotMap::new()).unwrap();
    assert_eq!(manager.loaded().await, Readiness::Ready);
    let admission = manager.admission();

    let key = ApiKey::generate(&b);
    source.grant(&b, numbered(1).with_key(&key)).await.unwrap();
    eventually("the new key", async || admission.authenticate(key.expose()).is_ok()).await;
    source.revoke(&a).await.unwrap();
    eventually("the revocation", async || admission.admit(&a) == Err(Denial::Revoked)).await;
    source.reinstate(&a).await.unwrap();
    eventually("the reinstatement", async || admission.admit(&a).is_ok()).await;
    source.forget(&b).await.unwrap();
    eventually("the absence", async || admission.admit(&b) == Err(Denial::Unknown)).await;
    assert_eq!(admission.revoked_through(&b), None);
}
