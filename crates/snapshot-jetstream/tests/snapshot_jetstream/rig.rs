//! Sources in fresh namespaces, and the bucket as other NATS clients see it.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::kv::Store;
use taskplane_snapshot_jetstream::{Connection, JetStreamSnapshotConfig, JetStreamSnapshotSource};
use taskplane_snapshot_plane::{
    Principal, SignedDuration, SnapshotManager, SnapshotManagerConfig, SnapshotManagerHandle,
    SnapshotMap, TrackedPrincipals,
};

pub(crate) const NEVER: Duration = Duration::from_secs(3600);

pub(crate) fn who(name: &str) -> Principal {
    name.parse().unwrap()
}

pub(crate) fn config() -> JetStreamSnapshotConfig {
    let namespace = taskplane_nats_harness::namespace().parse().unwrap();
    JetStreamSnapshotConfig::default().with_namespace(namespace)
}

pub(crate) fn bucket_name(config: &JetStreamSnapshotConfig) -> String {
    format!("TP_{}__snapshots", config.namespace)
}

pub(crate) async fn open(
    url: &str,
    config: &JetStreamSnapshotConfig,
) -> (JetStreamSnapshotSource, Connection) {
    let connection = Connection::connect(url).await.unwrap();
    (JetStreamSnapshotSource::open(connection.clone(), config.clone()).await.unwrap(), connection)
}

pub(crate) async fn bucket(connection: &Connection, config: &JetStreamSnapshotConfig) -> Store {
    connection.jetstream().get_key_value(bucket_name(config)).await.unwrap()
}

/// A manager that has loaded, and that polls everything every `interval`.
pub(crate) async fn manage(
    source: &JetStreamSnapshotSource,
    interval: Duration,
) -> SnapshotManagerHandle {
    let config = SnapshotManagerConfig {
        principals: TrackedPrincipals::All { seed: vec![] },
        refresh_interval: interval,
        unknown_ttl: SignedDuration::try_from(interval).unwrap(),
        revoked_ttl: SignedDuration::try_from(interval).unwrap(),
        retry_backoff: Duration::from_millis(50),
        max_concurrent_fetches: 8,
        fetch_timeout: Duration::from_secs(60),
        enumeration_timeout: Duration::from_secs(60),
    };
    let manager = SnapshotManager::spawn(config, Arc::new(source.clone()), SnapshotMap::new());
    let manager = manager.unwrap();
    tokio::time::timeout(Duration::from_secs(60), manager.loaded()).await.unwrap();
    manager
}
