//! One SQLite file that all processes share.

mod faults;
mod write_lock;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use taskplane::sqlite::rusqlite::Connection;
use taskplane::sqlite::{SqliteBackend, SqliteConfig};
use taskplane::{Error, LargeValue, Runtime};
use taskplane_history::Recorder;

pub(crate) use write_lock::WriteLock;

use super::{Link, Measure, Target};
use crate::disk::Disk;
use crate::observer::{Observer, RECOVERY};
use crate::plan::{self, LEASE};
use crate::schedule::{Counts, Schedule};
use crate::series::{STORAGE, WAL_KIB};

const FILE: &str = "tasks.db";

pub(super) struct Sqlite {
    observer: Observer,
    /// The supervisor's own, as another program would have.
    connection: Connection,
    path: PathBuf,
    disk: Option<Disk>,
    folder: PathBuf,
    /// How many rows there were before the first task.
    permanent_rows: u64,
    /// It must be dropped after the connections, and fields drop in order.
    write_lock: Arc<WriteLock>,
}

pub(super) async fn open(path: &Path, recorder: Option<&Recorder>) -> Result<Runtime, Error> {
    let backend = SqliteBackend::open(SqliteConfig::new(path).with_lease(LEASE)).await?;
    plan::runtime(Arc::new(backend), recorder).lifetimes(plan::lifetimes()).build().await
}

impl Sqlite {
    /// Creates the database.
    pub(super) fn start(folder: &Path, disk: Option<Disk>) -> Result<Self> {
        let path = disk.as_ref().map_or(folder, Disk::folder).join(FILE);
        let (observer, ()) =
            Observer::connect("the database to open", async || Ok((open(&path, None).await?, ())))?;
        let connection = Connection::open(&path)?;
        connection.busy_timeout(RECOVERY)?;
        let permanent_rows = count_rows(&connection)?;
        let write_lock = Arc::new(WriteLock::of(&path)?);
        Ok(Self {
            observer,
            connection,
            path,
            disk,
            folder: folder.to_owned(),
            permanent_rows,
            write_lock,
        })
    }
}

impl Target for Sqlite {
    fn observer(&self) -> &Observer {
        &self.observer
    }

    fn link(&self) -> Link {
        Link { address: self.path.display().to_string(), relays: Vec::new() }
    }

    fn write_lock(&self) -> Option<Arc<WriteLock>> {
        Some(self.write_lock.clone())
    }

    fn inject_faults(&mut self, schedule: Schedule, recorder: &Recorder) -> Result<Counts> {
        faults::inject(schedule, self, recorder)
    }

    fn usage(&self) -> Result<Vec<Measure>> {
        let used = "SELECT (page_count - freelist_count) * page_size \
                    FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let (used, rows) = (number(&self.connection, used)?, count_rows(&self.connection)?);
        let wal = std::fs::metadata(self.path.with_extension("db-wal"))?.len();
        Ok(vec![
            Measure { name: "stored KiB", value: used / 1024, tolerance: STORAGE },
            Measure { name: "rows", value: rows, tolerance: STORAGE },
            Measure { name: "WAL KiB", value: wal / 1024, tolerance: WAL_KIB },
        ])
    }

    fn large_values(&self) -> Result<u64> {
        let count = format!(
            "SELECT (SELECT count(*) FROM taskplane_large_values) \
             + (SELECT count(*) FROM taskplane_journal WHERE length(entry) > {})",
            LargeValue::THRESHOLD
        );
        number(&self.connection, &count)
    }

    fn leftovers(&self) -> Result<u64> {
        Ok(count_rows(&self.connection)?.saturating_sub(self.permanent_rows))
    }

    fn check_integrity(&self) -> Result<()> {
        // A new connection has no cached pages that could hide damage in the file.
        check_integrity(&Connection::open(&self.path)?)?;
        println!("PRAGMA integrity_check: ok");
        Ok(())
    }

    fn save_logs(&self) -> Result<()> {
        if self.disk.is_some() {
            for file in [FILE.to_owned(), format!("{FILE}-wal")] {
                std::fs::copy(self.path.with_file_name(&file), self.folder.join(&file))?;
            }
        }
        Ok(())
    }
}

fn check_integrity(connection: &Connection) -> Result<()> {
    let found = texts(connection, "PRAGMA integrity_check")?;
    ensure!(found == ["ok"], "the database is damaged: {}", found.join("; "));
    Ok(())
}

/// The rows of all tables but the list of the latest transactions, which never empties, and the items
/// of the groups `ops-*`.
fn count_rows(connection: &Connection) -> Result<u64> {
    let tables =
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'taskplane_writes'";
    let tables = texts(connection, tables)?;
    let counts = Vec::from_iter(tables.iter().map(|it| format!("(SELECT count(*) FROM \"{it}\")")));
    let ops = "SELECT count(*) FROM taskplane_items WHERE item_group LIKE 'ops-%'";
    number(connection, &format!("SELECT {} - ({ops})", counts.join(" + ")))
}

fn number(connection: &Connection, query: &str) -> Result<u64> {
    Ok(connection.query_row(query, [], |row| row.get::<_, i64>(0))?.try_into()?)
}

fn texts(connection: &Connection, query: &str) -> Result<Vec<String>> {
    let mut query = connection.prepare(query)?;
    let texts = query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    Ok(texts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_that_disagrees_with_its_table_fails_the_integrity_check() {
        let connection = Connection::open_in_memory().unwrap();
        let create = "CREATE TABLE t (a, b); CREATE INDEX i ON t (a); INSERT INTO t VALUES (1, 2)";
        connection.execute_batch(create).unwrap();
        check_integrity(&connection).unwrap();

        let damage = "PRAGMA writable_schema = ON;
                      UPDATE sqlite_schema SET sql = 'CREATE INDEX i ON t (b)' WHERE name = 'i';
                      PRAGMA writable_schema = RESET";
        connection.execute_batch(damage).unwrap();
        let error = check_integrity(&connection).unwrap_err().to_string();
        assert!(error.contains("missing from index i"), "{error}");
    }
}
