//! JetStream, on a cluster of three nodes.

mod faults;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use taskplane::jetstream::{
    Connection, JetStreamBroker, JetStreamBrokerConfig, JetStreamStoreConfig, JetStreamTaskStore,
    Namespace,
};
use taskplane::{Error, Runtime};
use taskplane_history::Recorder;
use taskplane_nats_harness::{Cluster, Relay, Server, ServerBuilder};
use taskplane_pair::Pair;

use super::{Link, Measure, Target};
use crate::observer::Observer;
use crate::plan::{self, LEASE, LIFETIME};
use crate::schedule::{Counts, Schedule};
use crate::series::{CONSUMERS, STORAGE};

/// The streams, by the ends of their names.
const STORE: &str = "store";
const QUEUES: &str = "queues";
const VALUES: &str = "values";
/// What the streams keep for good: the records of retention, limits and repair, and the store's barrier.
const PERMANENT_MESSAGES: u64 = 4;
const UNLIMITED: i64 = -1;

pub(super) struct Nats {
    /// The observer's, which passes through no relay.
    connection: Connection,
    observer: Observer,
    cluster: Cluster,
    folder: PathBuf,
}

#[derive(Deserialize)]
struct StreamInfo {
    state: StreamState,
    cluster: Option<Replicas>,
}

#[derive(Default, Deserialize)]
struct StreamState {
    messages: u64,
    bytes: u64,
    consumer_count: u64,
    /// How many messages each subject has, of those that were asked for.
    #[serde(default)]
    subjects: HashMap<String, u64>,
}

#[derive(Deserialize)]
struct Replicas {
    leader: Option<String>,
    /// The others.
    #[serde(default)]
    replicas: Vec<Replica>,
}

#[derive(Deserialize)]
struct Replica {
    current: bool,
}

#[derive(Deserialize)]
struct Account {
    storage: i64,
}

/// The settings of a node whose account may store `bytes`.
fn settings(bytes: i64) -> ServerBuilder {
    Server::builder().account_limits(&format!("max_file: {bytes}"))
}

pub(super) async fn open(url: &str, recorder: &Recorder) -> Result<Runtime, Error> {
    open_on(Connection::connect(url).await?, Some(recorder)).await
}

async fn open_on(connection: Connection, recorder: Option<&Recorder>) -> Result<Runtime, Error> {
    let store = JetStreamStoreConfig::default()
        .with_replicas(Cluster::SIZE)
        .with_task_ttl(LIFETIME)
        .with_failed_task_ttl(LIFETIME)
        .with_idempotency_key_ttl(LIFETIME);
    let store = JetStreamTaskStore::open(connection.clone(), store).await?;
    let broker = JetStreamBrokerConfig::default().with_replicas(Cluster::SIZE).with_lease(LEASE);
    let broker = JetStreamBroker::open(connection, broker).await?;
    plan::runtime(Arc::new(Pair::new(Arc::new(store), Arc::new(broker))), recorder).build().await
}

impl Nats {
    /// Starts the cluster, waits for it, and creates the streams.
    pub(super) fn start(folder: &Path) -> Result<Self> {
        let cluster = Cluster::start_with(&settings(UNLIMITED));
        let connected = Observer::connect("the cluster to form", async || {
            let connection = Connection::connect(cluster.url()).await?;
            Ok((open_on(connection.clone(), None).await?, connection))
        });
        if connected.is_err() {
            save_logs(&cluster, folder)?;
        }
        let (observer, connection) = connected?;
        Ok(Self { connection, observer, cluster, folder: folder.to_owned() })
    }

    /// The name of the node that leads a stream, once one does.
    fn leader(&self, stream: &str) -> Result<String> {
        self.observer.wait_for(&format!("a leader of the stream `{stream}`"), async || {
            self.info(stream).await?.cluster.and_then(|it| it.leader).context("it has none")
        })
    }

    fn wait_for_replicas(&self, stream: &str) -> Result<()> {
        self.observer.wait_for(&format!("the replicas of the stream `{stream}`"), async || {
            let others = self.info(stream).await?.cluster.map(|it| it.replicas).unwrap_or_default();
            let current = others.iter().filter(|it| it.current).count();
            ensure!(current == Cluster::SIZE - 1, "{current} have caught up with the leader");
            Ok(())
        })
    }

    /// How many bytes count towards the account's limit.
    fn stored(&self) -> Result<i64> {
        self.observer.wait_for("the state of the account", async || {
            Ok(self.connection.api::<Account>("INFO", &()).await?.storage)
        })
    }

    async fn totals(&self) -> Result<StreamState> {
        let mut total = self.parts().await?;
        for stream in [STORE, QUEUES] {
            let state = self.info(stream).await?.state;
            total.messages += state.messages;
            total.bytes += state.bytes;
            total.consumer_count += state.consumer_count;
        }
        Ok(total)
    }

    /// The stream of large values, without its barrier. Every other message there is a part of one.
    async fn parts(&self) -> Result<StreamState> {
        let namespace = Namespace::default();
        let request = format!("STREAM.INFO.{}", namespace.stream(VALUES));
        let barrier = json!({ "subjects_filter": namespace.subject(&format!("{VALUES}.barrier")) });
        let mut state = match self.connection.api::<StreamInfo>(&request, &barrier).await {
            // The first large value makes it.
            Err(error) if error.is_no_stream() => StreamState::default(),
            info => info?.state,
        };
        state.messages = state.messages.saturating_sub(state.subjects.values().sum());
        Ok(state)
    }

    async fn info(&self, stream: &str) -> Result<StreamInfo> {
        let request = format!("STREAM.INFO.{}", Namespace::default().stream(stream));
        Ok(self.connection.api(&request, &()).await?)
    }
}

impl Target for Nats {
    fn observer(&self) -> &Observer {
        &self.observer
    }

    fn link(&self) -> Link {
        let relay = |node| Relay::start(&self.cluster.node_url(node));
        let relays: Vec<_> = (0..Cluster::SIZE).map(relay).collect();
        Link { address: relays.iter().map(Relay::url).collect::<Vec<_>>().join(","), relays }
    }

    fn inject_faults(&mut self, schedule: Schedule, recorder: &Recorder) -> Result<Counts> {
        faults::inject(schedule, self, recorder)
    }

    fn usage(&self) -> Result<Vec<Measure>> {
        let total =
            self.observer.wait_for("the state of the streams", async || self.totals().await)?;
        Ok(vec![
            Measure { name: "stored KiB", value: total.bytes / 1024, tolerance: STORAGE },
            Measure { name: "messages", value: total.messages, tolerance: STORAGE },
            Measure { name: "consumers", value: total.consumer_count, tolerance: CONSUMERS },
        ])
    }

    fn large_values(&self) -> Result<u64> {
        self.observer
            .wait_for("the parts of large values", async || Ok(self.parts().await?.messages))
    }

    fn leftovers(&self) -> Result<u64> {
        let total =
            self.observer.wait_for("the state of the streams", async || self.totals().await)?;
        Ok(total.messages.saturating_sub(PERMANENT_MESSAGES))
    }

    fn save_logs(&self) -> Result<()> {
        save_logs(&self.cluster, &self.folder)
    }
}

fn save_logs(cluster: &Cluster, folder: &Path) -> Result<()> {
    for node in 0..Cluster::SIZE {
        std::fs::write(folder.join(format!("n{node}.log")), cluster.log(node))?;
    }
    Ok(())
}
