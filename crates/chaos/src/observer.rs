//! The supervisor's own view of the cluster, by a connection that no relay cuts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Deserialize;
use taskplane::Runtime;
use taskplane::jetstream::{ConnectOptions, Connection, Namespace};
use taskplane_nats_harness::Cluster;

use crate::plan::{Plan, backlog};

/// How long a cluster with all its nodes up may take to serve again, on the slowest machine.
const RECOVERY: Duration = Duration::from_secs(240);
const PAUSE: Duration = Duration::from_millis(300);

/// The streams, by the ends of their names.
pub(crate) const STORE: &str = "store";
pub(crate) const QUEUES: &str = "queues";

pub(crate) struct Observer {
    pub(crate) runtime: Runtime,
    nats: Connection,
    tokio: tokio::runtime::Runtime,
}

/// What the streams hold.
#[derive(Default, Deserialize)]
pub(crate) struct Usage {
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    pub(crate) consumer_count: u64,
}

#[derive(Deserialize)]
struct StreamInfo {
    state: Usage,
    cluster: Option<Replicas>,
}

#[derive(Deserialize)]
struct Replicas {
    leader: Option<String>,
}

impl Observer {
    /// Waits for the cluster, and creates the streams.
    pub(crate) fn connect(cluster: &Cluster, plan: &Plan) -> Result<Self> {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let open = async || {
            let nats = Connection::connect(ConnectOptions::new(cluster.url())).await?;
            Ok((plan.open(nats.clone()).await?, nats))
        };
        let (runtime, nats) = tokio.block_on(eventually("the cluster to form", open))?;
        Ok(Self { runtime, nats, tokio })
    }

    /// Repeats `call` until it succeeds, or the cluster has had all the time that it could need.
    pub(crate) fn wait_for<T>(&self, what: &str, call: impl AsyncFn() -> Result<T>) -> Result<T> {
        self.tokio.block_on(eventually(what, call))
    }

    /// The name of the node that leads a stream, once one does.
    pub(crate) fn leader(&self, stream: &str) -> Result<String> {
        self.wait_for(&format!("a leader of the stream `{stream}`"), async || {
            self.info(stream).await?.cluster.and_then(|it| it.leader).context("it has none")
        })
    }

    pub(crate) fn usage(&self) -> Result<Usage> {
        let mut total = Usage::default();
        for stream in [STORE, QUEUES] {
            let info = self.wait_for("a stream's state", async || self.info(stream).await)?;
            total.messages += info.state.messages;
            total.bytes += info.state.bytes;
            total.consumer_count += info.state.consumer_count;
        }
        Ok(total)
    }

    pub(crate) fn backlog(&self) -> Result<u64> {
        self.wait_for("the state of the queues", async || Ok(backlog(&self.runtime).await?))
    }

    async fn info(&self, stream: &str) -> Result<StreamInfo> {
        let request = format!("STREAM.INFO.{}", Namespace::default().stream(stream));
        Ok(self.nats.api(&request, &()).await?)
    }
}

async fn eventually<T>(what: &str, call: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + RECOVERY;
    loop {
        match call().await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(PAUSE).await,
            answer => return answer.with_context(|| format!("waited {RECOVERY:?} for {what}")),
        }
    }
}
