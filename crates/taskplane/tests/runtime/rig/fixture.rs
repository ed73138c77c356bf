//! One case's data, and any number of pretended processes on it.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use taskplane::memory::{InMemoryTaskStore, MemBroker, TaskStoreConfig};
use taskplane::{Broker, Runtime, RuntimeBuilder, TaskStore};
use taskplane_testkit::{Faults, FaultyBroker, FaultyStore, StoreSettings};

/// The lease of a worker that chooses none: in memory, and after [`Fixture::use_short_leases`].
pub(crate) const LEASE: Duration = Duration::from_secs(1);

/// For cases that load the machine, and are not about leases.
pub(crate) const LONG_LEASE: Duration = Duration::from_secs(60);

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// The maintenance interval. A task counts as lost after three.
pub(crate) const INTERVAL: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Memory,
    #[cfg(feature = "jetstream")]
    JetStream,
}

/// A store and a broker that no other case sees.
pub(crate) struct Fixture {
    store: Kind,
    broker: Kind,
    /// The store's limits. Set them before the first process starts.
    pub(crate) limits: StoreSettings,
    short_leases: bool,
    memory_store: OnceLock<Arc<InMemoryTaskStore>>,
    memory_broker: MemBroker,
    #[cfg(feature = "jetstream")]
    pub(crate) nats: super::jetstream::Nats,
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
            short_leases: false,
            memory_store: OnceLock::new(),
            memory_broker: MemBroker::new().with_lease(LEASE),
            #[cfg(feature = "jetstream")]
            nats: Default::default(),
        }
    }

    /// The same kinds of back end and the same leases, with no data.
    pub(crate) fn fresh(&self) -> Self {
        Self { short_leases: self.short_leases, ..Self::new(self.store, self.broker) }
    }

    /// Gives a server's leases the length of [`LEASE`], for a case that waits for one to run out.
    /// The others keep the default, so that a busy server costs them no lease.
    pub(crate) fn use_short_leases(&mut self) {
        self.short_leases = true;
    }

    /// One of two counts or times, for a case that has to be smaller on a server.
    pub(crate) fn scale<T>(&self, in_memory: T, on_a_server: T) -> T {
        if (self.store, self.broker) == (Kind::Memory, Kind::Memory) {
            in_memory
        } else {
            on_a_server
        }
    }

    /// What to add to a bound on time. Paused time is exact, and real time proves little.
    pub(crate) fn slack(&self) -> Duration {
        self.scale(Duration::from_millis(5), Duration::from_secs(30))
    }

    /// Moves a case that would burden the shared server to one of its own.
    pub(crate) fn use_own_server(&mut self) {
        #[cfg(feature = "jetstream")]
        if self.broker == Kind::JetStream {
            self.nats.server = Some(taskplane_nats_harness::Server::start());
        }
    }

    /// Kills the case's own server, if it has one, and starts it again.
    pub(crate) fn restart_server(&mut self) {
        #[cfg(feature = "jetstream")]
        if let Some(server) = &mut self.nats.server {
            server.restart();
        }
    }

    /// Makes [`requests`](Self::requests) count what later processes send to the server.
    pub(crate) fn use_proxy(&mut self) {
        #[cfg(feature = "jetstream")]
        if self.broker == Kind::JetStream {
            self.nats.proxy = Some(taskplane_nats_harness::Proxy::start(&self.nats.url()));
        }
    }

    /// How many requests have passed the proxy. Without one, how many calls `process` has made.
    pub(crate) fn requests(&self, process: &Process) -> usize {
        #[cfg(feature = "jetstream")]
        if let Some(proxy) = &self.nats.proxy {
            return proxy.count("");
        }
        process.faults.calls().last().map_or(0, |call| call.index + 1)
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

    /// [`faulty`](Self::faulty), with no background work, so that repair hides no mistake. It
    /// outwaits a server that a flood has slowed down.
    pub(crate) async fn without_repair(&self) -> Process {
        self.faulty_with(|builder| builder.maintenance_interval(HOUR).patience(LONG_LEASE)).await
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
            #[cfg(feature = "jetstream")]
            Kind::JetStream => self.nats.store(&self.limits).await,
        }
    }

    /// The broker, for going behind the runtime's back.
    pub(crate) async fn broker(&self) -> Arc<dyn Broker> {
        match self.broker {
            Kind::Memory => Arc::new(self.memory_broker.clone()),
            #[cfg(feature = "jetstream")]
            Kind::JetStream => self.nats.broker(self.short_leases.then_some(LEASE)).await,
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
