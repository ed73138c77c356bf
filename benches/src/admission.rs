//! A loaded snapshot plane, and lookups in it.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use taskplane_snapshot_plane::{
    Admission, ApiKey, Denial, Grant, InMemorySnapshotSource, Principal, RateLimit, SignedDuration,
    SnapshotAdmin, SnapshotManager, SnapshotManagerConfig, SnapshotManagerHandle, SnapshotMap,
    TrackedPrincipals,
};
use tokio::runtime::{Builder, Runtime};

/// How many principals the lookups go round.
pub const PRINCIPALS: usize = 512;

/// Long enough that nothing is refreshed during a measurement.
const HOUR: Duration = Duration::from_secs(3600);

/// A runtime that keeps the manager on the calling thread.
pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

/// A source of `count` principals, each with a name pattern, both limits and one of the keys.
pub async fn source(count: usize) -> (Arc<InMemorySnapshotSource>, Vec<(Principal, ApiKey)>) {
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
pub async fn load(source: Arc<InMemorySnapshotSource>) -> SnapshotManagerHandle {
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

/// Looks `count` principals up, and reads one field of each.
pub async fn lookups(count: usize) -> Result<Duration> {
    go_round(count, |admission, who| Ok(admission.revoked_through(who))).await
}

/// Admits `count` callers. Beside the lookup, that reads the clock to check each one's expiry.
pub async fn admissions(count: usize) -> Result<Duration> {
    go_round(count, Admission::admit).await
}

async fn go_round<T>(
    count: usize,
    call: impl Fn(&Admission, &Principal) -> Result<T, Denial>,
) -> Result<Duration> {
    let (source, principals) = source(PRINCIPALS).await;
    let admission = load(source).await.admission();
    principals.iter().try_for_each(|(principal, _)| admission.admit(principal).map(drop))?;
    let started = Instant::now();
    for (principal, _) in principals.iter().cycle().take(count) {
        black_box(call(&admission, black_box(principal))?);
    }
    Ok(started.elapsed())
}
