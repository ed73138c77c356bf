//! The conformance suites.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use taskplane_core::Backend;
use taskplane_core::store::Lifetimes;
use taskplane_postgres::{PostgresBackend, PostgresConfig, PostgresSnapshotSource};
use taskplane_postgres_harness::{fresh_namespace, uncrowded_database};
use taskplane_testkit::source::two_sources::TwoSources;
use taskplane_testkit::{BackendFixture, BackendSettings};

fn fresh_config() -> PostgresConfig {
    PostgresConfig::from_url(&uncrowded_database()).unwrap().with_namespace(fresh_namespace())
}

struct OnPostgres {
    config: PostgresConfig,
    is_new: Mutex<bool>,
}

impl Default for OnPostgres {
    fn default() -> Self {
        Self { config: fresh_config(), is_new: Mutex::new(true) }
    }
}

impl BackendFixture for OnPostgres {
    const COSTLY_NAMESPACES: bool = true;

    async fn open(&self, settings: &BackendSettings) -> Arc<dyn Backend> {
        let BackendSettings { lease, store, .. } = settings;
        let config = (self.config.clone().with_lease(*lease))
            .with_max_events_per_task(store.max_events_per_task)
            .with_max_page_size(store.max_page_size);
        let backend = PostgresBackend::open(config).await.unwrap();
        if std::mem::take(&mut *self.is_new.lock()) {
            let lifetimes = Lifetimes::default().with_keys(store.key_ttl);
            let lifetimes = lifetimes.with_finished(store.task_ttl).with_failed(store.task_ttl);
            backend.set_lifetimes(lifetimes).await.unwrap();
        }
        Arc::new(backend)
    }
}

mod backend {
    taskplane_testkit::backend_suite!(
        #[ignore = "needs PostgreSQL: run cargo xtask test"]
        super::OnPostgres
    );
}

mod store_contract {
    taskplane_testkit::__backend_as_store_suite!(
        #[ignore = "needs PostgreSQL: run cargo xtask test"]
        super::OnPostgres
    );
}

async fn sources(validity: Duration) -> TwoSources<PostgresSnapshotSource, ()> {
    let config = fresh_config();
    let open = async || {
        let backend = PostgresBackend::open(config.clone()).await.unwrap();
        PostgresSnapshotSource::new(&backend).with_validity(validity)
    };
    TwoSources { writer: open().await, reader: open().await, data: () }
}

mod source {
    taskplane_testkit::source_suite!(
        #[ignore = "needs PostgreSQL: run cargo xtask test"]
        super::sources
    );
}
