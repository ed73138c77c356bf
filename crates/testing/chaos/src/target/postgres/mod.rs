//! One PostgreSQL server.

mod faults;
mod rows;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use taskplane::postgres::{PostgresBackend, PostgresConfig};
use taskplane::{Error, LargeValue, Runtime};
use taskplane_history::{Entry, Recorder};
use taskplane_postgres_harness::{Proxy, Server};

pub(super) use rows::register;

use super::{Link, Measure, Target};
use crate::disk::Disk;
use crate::observer::Observer;
use crate::plan::{self, LEASE};
use crate::schedule::{Counts, Schedule};
use crate::series::STORAGE;

pub(super) struct Postgres {
    observer: Observer,
    server: Server,
    disk: Option<Disk>,
    folder: PathBuf,
    /// How many rows there were before the first task.
    permanent_rows: u64,
}

pub(super) async fn open(url: &str, recorder: Option<&Recorder>) -> Result<Runtime, Error> {
    let backend = PostgresBackend::open(PostgresConfig::from_url(url)?.with_lease(LEASE)).await?;
    plan::runtime(Arc::new(backend), recorder).lifetimes(plan::lifetimes()).build().await
}

impl Postgres {
    /// Starts the server, and creates the tables.
    pub(super) fn start(folder: &Path, disk: Option<Disk>) -> Result<Self> {
        let server = Server::start();
        let (observer, ()) = Observer::connect("the schema to be made", async || {
            Ok((open(&server.url(), None).await?, ()))
        })?;
        rows::create_table(&server);
        let permanent_rows = count_rows(&server)?;
        Ok(Self { observer, server, disk, folder: folder.to_owned(), permanent_rows })
    }
}

impl Target for Postgres {
    fn observer(&self) -> &Observer {
        &self.observer
    }

    fn link(&self) -> Link {
        let proxy = Proxy::start(&self.server.url());
        Link { address: proxy.url(), relays: vec![proxy] }
    }

    fn can_lose_replies(&self) -> bool {
        true
    }

    fn rows(&self) -> Result<Vec<Entry>> {
        rows::read(&self.server)
    }

    fn inject_faults(&mut self, schedule: Schedule, recorder: &Recorder) -> Result<Counts> {
        faults::inject(schedule, self, recorder)
    }

    fn usage(&self) -> Result<Vec<Measure>> {
        Ok(vec![Measure { name: "rows", value: count_rows(&self.server)?, tolerance: STORAGE }])
    }

    fn large_values(&self) -> Result<u64> {
        let count = format!(
            "SELECT (SELECT count(*) FROM taskplane.large_values) \
             + (SELECT count(*) FROM taskplane.journal WHERE length(entry) > {})",
            LargeValue::THRESHOLD
        );
        Ok(self.server.sql(&count).parse()?)
    }

    fn leftovers(&self) -> Result<u64> {
        Ok(count_rows(&self.server)?.saturating_sub(self.permanent_rows))
    }

    fn save_logs(&self) -> Result<()> {
        Ok(std::fs::write(self.folder.join("postgres.log"), self.server.log())?)
    }
}

/// The rows of all the namespace's tables but the list of the latest changes, which never empties, and
/// the items of the groups `ops-*`.
fn count_rows(server: &Server) -> Result<u64> {
    let counts = server.sql(
        "SELECT string_agg(format('(SELECT count(*) FROM %I.%I)', schemaname, tablename), ' + ') \
         FROM pg_tables WHERE schemaname = 'taskplane' AND tablename <> 'changes'",
    );
    let ops = "SELECT count(*) FROM taskplane.items WHERE item_group LIKE 'ops-%'";
    Ok(server.sql(&format!("SELECT {counts} - ({ops})")).parse()?)
}
