//! The back end under test. The rest of the harness knows it only through this module.

mod nats;
mod padding;
mod postgres;
mod sqlite;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use taskplane::{Error, Runtime, WorkerBuilder};
use taskplane_history::{Entry, Recorder};
use taskplane_nats_harness::Relay;

pub(crate) use padding::found_no_room;
pub(crate) use sqlite::WriteLock;

use crate::disk::Disk;
use crate::observer::Observer;
use crate::schedule::{Counts, Schedule};
use crate::series::Tolerance;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, clap::ValueEnum)]
pub(crate) enum BackendKind {
    /// JetStream, on a cluster of three nodes.
    #[default]
    Nats,
    /// One PostgreSQL server.
    Postgres,
    /// One file that all processes share.
    Sqlite,
}

impl BackendKind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Nats => "nats",
            Self::Postgres => "postgres",
            Self::Sqlite => "sqlite",
        }
    }

    /// Sets up an empty back end. An SQL database that is on a `disk` has the fault that fills it.
    pub(crate) fn start(self, folder: &Path, disk: Option<Disk>) -> Result<Box<dyn Target>> {
        Ok(match self {
            Self::Nats => Box::new(nats::Nats::start(folder)?),
            Self::Postgres => Box::new(postgres::Postgres::start(folder, disk)?),
            Self::Sqlite => Box::new(sqlite::Sqlite::start(folder, disk)?),
        })
    }

    /// Opens the runtime of one client process, at the address of its [`Link`].
    pub(crate) async fn open(self, address: &str, recorder: &Recorder) -> Result<Runtime, Error> {
        match self {
            Self::Nats => nats::open(address, recorder).await,
            Self::Postgres => postgres::open(address, Some(recorder)).await,
            Self::Sqlite => sqlite::open(Path::new(address), Some(recorder)).await,
        }
    }

    /// Gives the worker of a client process its handlers.
    pub(crate) fn register(
        self,
        address: &str,
        recorder: &Recorder,
        worker: WorkerBuilder,
    ) -> WorkerBuilder {
        match self {
            Self::Nats | Self::Sqlite => recorder.register(worker),
            Self::Postgres => postgres::register(address, recorder, worker),
        }
    }
}

/// A running back end, as the supervising process sees it. Dropping it stops its servers.
pub(crate) trait Target {
    /// The supervisor's own runtime on it.
    fn observer(&self) -> &Observer;

    /// A new way to reach it, for one client.
    fn link(&self) -> Link;

    /// The lock that a client holds while it writes, if clients write to the storage themselves.
    fn write_lock(&self) -> Option<Arc<WriteLock>> {
        None
    }

    /// Whether a run has a fault that drops its replies to a client, and lets the requests through.
    fn can_lose_replies(&self) -> bool {
        false
    }

    /// The [rows](Entry::Row) that handlers have written in their own transactions.
    fn rows(&self) -> Result<Vec<Entry>> {
        Ok(Vec::new())
    }

    /// Injects the back end's own faults until the schedule ends, and leaves it in working order.
    fn inject_faults(&mut self, schedule: Schedule, recorder: &Recorder) -> Result<Counts>;

    /// What it stores now. The answer has the same measures each time. Counts leave out the items of
    /// the groups `ops-*`: the workers' heartbeats and the queues' history are kept for a week.
    fn usage(&self) -> Result<Vec<Measure>>;

    /// How many rows or messages hold a large payload, result or step, or a part of one. They are counted
    /// in the storage itself, whether or not a task names them.
    fn large_values(&self) -> Result<u64>;

    /// How many more rows or messages there are than an empty namespace keeps for good.
    fn leftovers(&self) -> Result<u64>;

    /// Runs the storage's own check for damage, if it has one.
    fn check_integrity(&self) -> Result<()> {
        Ok(())
    }

    /// Copies the logs of its servers, or its file, to the run's folder.
    fn save_logs(&self) -> Result<()> {
        Ok(())
    }
}

/// How one client reaches the back end.
pub(crate) struct Link {
    /// For [`BackendKind::open`].
    pub(crate) address: String,
    /// They carry all of the client's traffic. There are none if it uses no network.
    pub(crate) relays: Vec<Relay>,
}

/// One figure that a soak expects to level off.
pub(crate) struct Measure {
    pub(crate) name: &'static str,
    pub(crate) value: u64,
    pub(crate) tolerance: Tolerance,
}
