//! Reaching a namespace on a NATS server, and creating it only when a command means to.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Deserialize;
use taskplane::Runtime;
use taskplane::admission::Admission;
use taskplane::jetstream::async_nats::jetstream::stream::{Info, RetentionPolicy, StorageType};
use taskplane::jetstream::{
    Connection, JetStreamBroker, JetStreamBrokerConfig, JetStreamSnapshotConfig,
    JetStreamSnapshotSource, JetStreamStoreConfig, JetStreamTaskStore, Namespace, Storage,
    StreamRetentionConfig,
};
use tokio::time::{Instant, sleep};

use crate::output::note;

const ELECTION: Duration = Duration::from_secs(30);

/// One of a namespace's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Tasks,
    Queues,
    Principals,
}

impl Part {
    fn stream(self, namespace: &Namespace) -> String {
        match self {
            Self::Tasks => namespace.stream("store"),
            Self::Queues => namespace.stream("queues"),
            Self::Principals => format!("KV_{}", namespace.stream("snapshots")),
        }
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Tasks => "tasks",
            Self::Queues => "queues",
            Self::Principals => "principals",
        }
    }
}

/// A namespace on a server, with its streams as they were on connecting.
#[derive(Debug)]
pub(crate) struct Deployment {
    pub(crate) connection: Connection,
    pub(crate) namespace: Namespace,
    replicas: usize,
    group: Option<String>,
    tasks: Option<Info>,
    queues: Option<Info>,
    principals: Option<Info>,
}

impl Deployment {
    /// Looks at the namespace, and creates nothing.
    pub(crate) async fn survey(
        connection: Connection,
        namespace: Namespace,
        replicas: Option<u8>,
        group: Option<String>,
    ) -> Result<Self> {
        let find = |part: Part| find_stream(&connection, part.stream(&namespace));
        let (tasks, queues, principals) =
            tokio::try_join!(find(Part::Tasks), find(Part::Queues), find(Part::Principals))?;
        let existing = [&tasks, &queues, &principals].into_iter().flatten().next();
        let existing = existing.map(|stream| stream.config.num_replicas);
        let replicas = replicas.map(usize::from).or(existing).unwrap_or(1);
        Ok(Self { connection, namespace, replicas, group, tasks, queues, principals })
    }

    pub(crate) fn stream(&self, part: Part) -> Option<&Info> {
        match part {
            Part::Tasks => self.tasks.as_ref(),
            Part::Queues => self.queues.as_ref(),
            Part::Principals => self.principals.as_ref(),
        }
    }

    /// Fails unless the namespace has `part`.
    pub(crate) async fn require(self, part: Part) -> Result<Self> {
        match self.absence(part).await {
            Some(absence) => bail!(absence),
            None => Ok(self),
        }
    }

    /// For commands that list: says so, and gives `None`, if the namespace lacks `part`.
    pub(crate) async fn unless_absent(self, part: Part) -> Option<Self> {
        let absence = self.absence(part).await;
        absence.inspect(|absence| note!("{absence}")).is_none().then_some(self)
    }

    /// Says that `part` is missing, if it is, with the namespaces that the user may have meant.
    pub(crate) async fn absence(&self, part: Part) -> Option<String> {
        if self.stream(part).is_some() {
            return None;
        }
        let absence = format!("namespace `{}` has never had {}", self.namespace, part.noun());
        Some(match self.other_namespaces().await.join(", ") {
            others if others.is_empty() => absence,
            others => format!("{absence}; others on this server include {others}"),
        })
    }

    /// A hint only, so a failure to list gives none.
    async fn other_namespaces(&self) -> Vec<String> {
        #[derive(Deserialize)]
        struct Names {
            streams: Option<Vec<String>>,
        }
        let names = self.connection.api::<Names>("STREAM.NAMES", &()).await;
        let names = names.ok().and_then(|names| names.streams).unwrap_or_default();
        let namespaces =
            names.iter().filter_map(|name| name.strip_prefix("TP_")?.strip_suffix("__store"));
        let others = namespaces.filter(|&name| name != self.namespace.as_str());
        others.take(5).map(str::to_owned).collect()
    }

    /// Opens the runtime with the storage and retention that its streams have. Streams that are
    /// missing are created, with a word about it.
    pub(crate) async fn runtime(&self, admission: Option<Admission>) -> Result<Runtime> {
        let (store, broker) = tokio::try_join!(
            JetStreamTaskStore::open(self.connection.clone(), self.store_config()),
            JetStreamBroker::open(self.connection.clone(), self.broker_config()),
        )?;
        self.note_creation(Part::Tasks);
        let mut builder = Runtime::builder().store(Arc::new(store)).broker(Arc::new(broker));
        if let Some(admission) = admission {
            builder = builder.admission(admission);
        }
        Ok(builder.build().await?)
    }

    /// Opens the principals' bucket, and creates it if it is missing.
    pub(crate) async fn principals(&self) -> Result<JetStreamSnapshotSource> {
        let config = JetStreamSnapshotConfig::default()
            .with_namespace(self.namespace.clone())
            .with_replicas(self.replicas_of(Part::Principals));
        let source = JetStreamSnapshotSource::open(self.connection.clone(), config).await?;
        self.note_creation(Part::Principals);
        Ok(source)
    }

    fn note_creation(&self, part: Part) {
        if self.stream(part).is_none() {
            note!("set up namespace `{}` for {}", self.namespace, part.noun());
        }
    }

    fn store_config(&self) -> JetStreamStoreConfig {
        JetStreamStoreConfig::default()
            .with_namespace(self.namespace.clone())
            .with_replicas(self.replicas_of(Part::Tasks))
            .with_storage(self.storage_of(Part::Tasks))
    }

    fn broker_config(&self) -> JetStreamBrokerConfig {
        let retention = match self.queues.as_ref().map(|stream| stream.config.retention) {
            Some(RetentionPolicy::Interest) => StreamRetentionConfig::Interest,
            Some(RetentionPolicy::Limits) => {
                StreamRetentionConfig::Limits { max_age: None, max_messages: None, max_bytes: None }
            }
            _ => StreamRetentionConfig::default(),
        };
        let config = JetStreamBrokerConfig::default()
            .with_namespace(self.namespace.clone())
            .with_replicas(self.replicas_of(Part::Queues))
            .with_storage(self.storage_of(Part::Queues))
            .with_retention(retention);
        self.group.iter().fold(config, JetStreamBrokerConfig::with_group)
    }

    fn replicas_of(&self, part: Part) -> usize {
        self.stream(part).map_or(self.replicas, |stream| stream.config.num_replicas)
    }

    fn storage_of(&self, part: Part) -> Storage {
        match self.stream(part).map(|stream| stream.config.storage) {
            Some(StorageType::Memory) => Storage::Memory,
            _ => Storage::File,
        }
    }
}

/// Waits for a cluster that is electing a leader, as opening a back end does.
pub(crate) async fn find_stream(connection: &Connection, name: String) -> Result<Option<Info>> {
    let deadline = Instant::now() + ELECTION;
    loop {
        let error = match connection.api(&format!("STREAM.INFO.{name}"), &()).await {
            Ok(info) => return Ok(Some(info)),
            Err(error) if error.is_no_stream() => return Ok(None),
            Err(error) => error.of_read(),
        };
        if !error.is_retryable() || Instant::now() > deadline {
            return Err(error.into());
        }
        sleep(Duration::from_millis(250)).await;
    }
}
