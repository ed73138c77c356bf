//! One case's data, and any number of pretended processes on it.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use taskplane::memory::{InMemoryTaskStore, MemBroker, TaskStoreConfig};
use taskplane::{Broker, Runtime, RuntimeBuilder, TaskStore};
use taskplane_testkit::{Faults, FaultyBroker, FaultyStore, StoreSettings};

/// The lease of a worker that chooses none.
pub(crate) const LEASE: Duration = Duration::from_secs(1);

/// The maintenance interval. A task counts as lost after three.
pub(crate) const INTERVAL: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Memory,
}

/// A store and a broker that no other case sees.
pub(crate) struct Fixture {
    store: Kind,
    broker: Kind,
    /// The store's limits. Set them before the first process starts.
    pub(crate) limits: StoreSettings,
    memory_store: OnceLock<Arc<InMemoryTaskStore>>,
    memory_broker: MemBroker,
}

/// A runtime whose every call to store and broker passes through its own [`Faults`].
pub(crate) struct Process {
    runtime: Runtime,
    pub(crate) faults: Faults,
}

impl Deref for Process {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}

impl Fixture {
    pub(crate) fn new(store: Kind, broker: Kind) -> Self {
        Self {
            store,
            broker,
            limits: StoreSettings::default(),
            memory_store: OnceLock::new(),
            memory_broker: MemBroker::new().with_lease(LEASE),
        }
    }

    /// Starts a process.
    pub(crate) async fn runtime(&self) -> Runtime {
        self.builder().await.build().await.unwrap()
    }

    /// For a process with settings of its own.
    pub(crate) async fn builder(&self) -> RuntimeBuilder {
        let builder = Runtime::builder().maintenance_interval(INTERVAL);
        builder.store(self.store().await).broker(self.broker().await)
    }

    /// Starts a process whose calls can be counted, failed or frozen.
    pub(crate) async fn faulty(&self) -> Process {
        self.faulty_with(|builder| builder).await
    }

    /// [`faulty`](Self::faulty), with settings of its own.
    pub(crate) async fn faulty_with(
        &self,
        configure: impl FnOnce(RuntimeBuilder) -> RuntimeBuilder,
    ) -> Process {
        let faults = Faults::new();
        let builder = Runtime::builder()
            .maintenance_interval(INTERVAL)
            .store(Arc::new(FaultyStore::new(self.store().await, faults.clone())))
            .broker(Arc::new(FaultyBroker::new(self.broker().await, faults.clone())));
        Process { runtime: configure(builder).build().await.unwrap(), faults }
    }

    /// The store, for going behind the runtime's back.
    pub(crate) async fn store(&self) -> Arc<dyn TaskStore> {
        match self.store {
            Kind::Memory => self.memory_store.get_or_init(|| memory_store(&self.limits)).clone(),
        }
    }

    /// The broker, for going behind the runtime's back.
    pub(crate) async fn broker(&self) -> Arc<dyn Broker> {
        match self.broker {
            Kind::Memory => Arc::new(self.memory_broker.clone()),
        }
    }
}

fn memory_store(limits: &StoreSettings) -> Arc<InMemoryTaskStore> {
    let config = TaskStoreConfig::default()
        .with_max_capacity(None)
        .with_task_ttl(Some(limits.task_ttl))
        .with_idempotency_key_ttl(Some(limits.key_ttl))
        .with_max_events_per_task(Some(limits.max_events_per_task))
        .with_max_page_size(limits.max_page_size);
    Arc::new(InMemoryTaskStore::with_config(config))
}
