//! What another program that shares the file, or its disk, can do to it.

use std::time::Duration;

use anyhow::{Context, Result};
use taskplane_history::Recorder;

use super::Sqlite;
use crate::plan::LEASE;
use crate::schedule::{Counts, Schedule};
use crate::target::padding;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// A transaction holds the write lock, so that no client can write or renew a lease.
    LongWrite,
    /// A reader keeps its snapshot, so that the write-ahead log cannot be reused and grows.
    LongRead,
    /// The disk has no room. It comes with a `LongRead`, so that even the log's old room is of no use.
    FullStorage,
}

pub(super) fn inject(schedule: Schedule, sqlite: &Sqlite, recorder: &Recorder) -> Result<Counts> {
    let Sqlite { observer, connection, disk, .. } = sqlite;
    let mut kinds = vec![Fault::LongWrite, Fault::LongRead];
    kinds.extend(disk.as_ref().map(|_| Fault::FullStorage));
    schedule.run(&kinds, |fault, schedule| {
        connection.execute_batch(match fault {
            Fault::LongWrite => "BEGIN IMMEDIATE",
            Fault::LongRead | Fault::FullStorage => "BEGIN",
        })?;
        // A transaction takes its snapshot at its first read.
        connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
        schedule.announce(fault, "");
        let length = Duration::from_secs(1)..2 * LEASE;
        match fault {
            Fault::LongWrite | Fault::LongRead => schedule.hold(length),
            Fault::FullStorage => {
                // The log grows first, until its next write needs new room.
                schedule.hold(Duration::ZERO..LEASE);
                disk.as_ref().context("there is no disk")?.while_full(|| {
                    padding::submit_until(observer, recorder, padding::found_no_room)?;
                    schedule.hold(length);
                    Ok(())
                })?;
            }
        }
        Ok(connection.execute_batch("ROLLBACK")?)
    })
}
