//! What `validate` and `spawn` refuse.

use std::time::Duration;

use taskplane_snapshot_plane::{
    Readiness, SignedDuration, SnapshotManager, SnapshotManagerConfig as Config,
    SnapshotManagerConfigError as Error, SnapshotMap,
};
use tokio::time::sleep;

use crate::rig::*;

#[test]
fn a_time_or_count_that_is_not_positive_is_refused_by_name() {
    let negative = SignedDuration::from_nanos(-1);
    let cases = [
        ("refresh_interval", Config { refresh_interval: Duration::ZERO, ..all(&[]) }),
        ("unknown_ttl", Config { unknown_ttl: SignedDuration::ZERO, ..all(&[]) }),
        ("unknown_ttl", Config { unknown_ttl: negative, ..all(&[]) }),
        ("revoked_ttl", Config { revoked_ttl: SignedDuration::ZERO, ..all(&[]) }),
        ("revoked_ttl", Config { revoked_ttl: negative, ..all(&[]) }),
        ("retry_backoff", Config { retry_backoff: Duration::ZERO, ..all(&[]) }),
        ("max_concurrent_fetches", Config { max_concurrent_fetches: 0, ..all(&[]) }),
        ("fetch_timeout", Config { fetch_timeout: Duration::ZERO, ..all(&[]) }),
        ("enumeration_timeout", Config { enumeration_timeout: Duration::ZERO, ..fixed(&[]) }),
    ];
    for (field, config) in cases {
        let error = config.validate().unwrap_err();
        assert!(matches!(error, Error::NotPositive { field: named, .. } if named == field));
        assert!(error.to_string().contains(field));
    }
    assert_eq!(all(&["a", "b"]).validate(), Ok(()));
}

#[test]
fn a_principal_repeated_in_the_list_or_the_seed_is_refused_by_name() {
    for config in [fixed(&["a", "twin", "b", "twin"]), all(&["twin", "twin"])] {
        let error = config.validate().unwrap_err();
        assert_eq!(error, Error::RepeatedPrincipal(who("twin")));
        assert!(error.to_string().contains("twin"));
    }
}

#[test]
fn the_first_fault_is_the_one_reported() {
    let config = Config { retry_backoff: Duration::ZERO, max_concurrent_fetches: 0, ..all(&[]) };
    assert!(matches!(config.validate(), Err(Error::NotPositive { field: "retry_backoff", .. })));
}

#[tokio::test(start_paused = true)]
async fn spawn_validates_before_it_starts_anything() {
    let source = Source::with(&[]);
    let config = Config { fetch_timeout: Duration::ZERO, ..fixed(&["a"]) };
    let refused = SnapshotManager::spawn(config, source.clone(), SnapshotMap::new());
    assert!(matches!(refused, Err(Error::NotPositive { field: "fetch_timeout", .. })));
    sleep(REFRESH).await;
    assert!(source.script().calls.is_empty());
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn spawn_refuses_a_fixed_list_that_does_not_fit_the_map() {
    let source = Source::with(&[]);
    let map = || SnapshotMap::new().with_generation_capacity(2);
    let refused = SnapshotManager::spawn(fixed(&["a", "b", "c"]), source.clone(), map());
    assert!(matches!(refused, Err(Error::OverCapacity { listed: 3, capacity: 2, .. })));
    assert_eq!(source.start_on(fixed(&["a", "b"]), map()).await.readiness(), Readiness::Ready);
}

#[tokio::test(start_paused = true)]
async fn the_largest_values_mean_never_rather_than_overflow() {
    let config = Config {
        refresh_interval: Duration::MAX,
        unknown_ttl: SignedDuration::MAX,
        revoked_ttl: SignedDuration::MAX,
        retry_backoff: Duration::MAX,
        max_concurrent_fetches: usize::MAX,
        fetch_timeout: Duration::MAX,
        enumeration_timeout: Duration::MAX,
        ..all(&[])
    };
    let rows =
        [("a", Row::Live(1)), ("b", Row::Revoked(1)), ("c", Row::Absent), ("d", Row::Absent)];
    let source = Source::with(&rows);
    source.fault(fetch("d"), Fault::Fail);
    let manager = source.start(config).await;
    sleep(REVOKED_TTL).await;
    assert_eq!((manager.readiness(), manager.stats().fetches), (Readiness::Ready, 4));
}
