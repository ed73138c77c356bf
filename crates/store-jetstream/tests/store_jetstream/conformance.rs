//! The conformance suite.

use taskplane_nats_harness::{namespace, url};
use taskplane_store_jetstream::{Connection, JetStreamStoreConfig, JetStreamTaskStore};
use taskplane_testkit::{StoreSettings, store_suite};

async fn open(url: &str, replicas: usize, settings: StoreSettings) -> JetStreamTaskStore {
    let config = JetStreamStoreConfig::default()
        .with_namespace(namespace().parse().unwrap())
        .with_replicas(replicas)
        .with_task_ttl(settings.task_ttl)
        .with_idempotency_key_ttl(settings.key_ttl)
        .with_max_events_per_task(settings.max_events_per_task)
        .with_max_page_size(settings.max_page_size);
    JetStreamTaskStore::open(Connection::connect(url).await.unwrap(), config).await.unwrap()
}

mod one_server {
    use super::*;

    async fn fixture(settings: StoreSettings) -> JetStreamTaskStore {
        open(&url(), 1, settings).await
    }

    store_suite!(
        #[ignore = "needs NATS: run cargo xtask test"]
        fixture
    );
}
