//! A loaded snapshot plane, for the benchmarks of it.

use std::sync::Arc;
use std::time::Duration;

use taskplane_snapshot_plane::{
    ApiKey, Grant, InMemorySnapshotSource, Principal, RateLimit, SignedDuration, SnapshotAdmin,
    SnapshotManager, SnapshotManagerConfig, SnapshotManagerHandle, SnapshotMap, TrackedPrincipals,
};
use tokio::runtime::{Builder, Runtime};

/// Long enough that nothing is refreshed during a measurement.
const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

/// A source of `count` principals, each with a name pattern, both limits and one of the keys.
pub(crate) async fn source(
    count: usize,
) -> (Arc<InMemorySnapshotSource>, Vec<(Principal, ApiKey)>) {
    let source = InMemorySnapshotSource::new(HOUR);
    let grant = Grant::new()
        .allow("mail.*".parse().unwrap())
        .with_rate(RateLimit::per_second(100_000_000).unwrap())
        .with_max_payload_bytes(65_536);
    let mut principals = Vec::new();
    for n in 0..count {
        let principal = format!("tenant-{n}").parse().unwrap();
        let key = ApiKey::generate(&principal);
        source.grant(&principal, grant.clone().with_key(&key)).await.unwrap();
        principals.push((principal, key));
    }
    (Arc::new(source), principals)
}

/// A manager that has fetched every principal of `source`.
pub(crate) async fn load(source: Arc<InMemorySnapshotSource>) -> SnapshotManagerHandle {
    let config = SnapshotManagerConfig {
        principals: TrackedPrincipals::All { seed: vec![] },
        refresh_interval: HOUR,
        unknown_ttl: SignedDuration::from_secs(5),
        revoked_ttl: SignedDuration::from_secs(60),
        retry_backoff: Duration::from_secs(1),
        max_concurrent_fetches: 64,
        fetch_timeout: HOUR,
        enumeration_timeout: HOUR,
    };
    let manager = SnapshotManager::spawn(config, source, SnapshotMap::new()).unwrap();
    assert!(manager.loaded().await.is_ready());
    manager
}
