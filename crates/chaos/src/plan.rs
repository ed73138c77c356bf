//! What all processes of a run agree on.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use taskplane::jetstream::{
    Connection, JetStreamBroker, JetStreamBrokerConfig, JetStreamStoreConfig, JetStreamTaskStore,
};
use taskplane::{Error, Runtime};
use taskplane_nats_harness::Cluster;

/// Short, so that a pause outlasts it and a run of a minute sees many takeovers.
pub(crate) const LEASE: Duration = Duration::from_secs(4);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(3);
/// The checker needs tasks and keys to outlive the run.
const LONG_TTL: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) seed: u64,
    /// The most tasks a second that the producers submit together.
    pub(crate) rate: u32,
    /// How long finished tasks and keys are kept, if they are to expire during the run.
    pub(crate) ttl: Option<Duration>,
}

impl Plan {
    pub(crate) async fn open(&self, nats: Connection) -> Result<Runtime, Error> {
        let ttl = self.ttl.unwrap_or(LONG_TTL);
        let store = JetStreamStoreConfig::default()
            .with_replicas(Cluster::SIZE)
            .with_task_ttl(ttl)
            .with_failed_task_ttl(ttl)
            .with_idempotency_key_ttl(ttl);
        let broker =
            JetStreamBrokerConfig::default().with_replicas(Cluster::SIZE).with_lease(LEASE);
        Runtime::builder()
            .store(Arc::new(JetStreamTaskStore::open(nats.clone(), store).await?))
            .broker(Arc::new(JetStreamBroker::open(nats, broker).await?))
            .maintenance_interval(MAINTENANCE_INTERVAL)
            .build()
            .await
    }
}

/// How many invocations the broker holds.
pub(crate) async fn backlog(runtime: &Runtime) -> Result<u64, Error> {
    let queues = runtime.queues().await?;
    Ok(queues.iter().map(|queue| queue.ready + queue.running + queue.delayed).sum())
}
