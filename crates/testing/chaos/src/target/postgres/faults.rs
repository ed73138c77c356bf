//! Faults of the server.

use std::time::Duration;

use anyhow::{Context, Result};
use taskplane_history::Recorder;

use super::Postgres;
use crate::plan::LEASE;
use crate::schedule::{Counts, Schedule};
use crate::target::padding;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// All its processes die, and it comes back after up to two leases.
    KillServer,
    /// It ends every session, whatever that is doing, three times over.
    EndSessions,
    /// Its disk has no room. It may crash for that, and fail to recover until there is some.
    FullStorage,
}

pub(super) fn inject(
    schedule: Schedule,
    postgres: &mut Postgres,
    recorder: &Recorder,
) -> Result<Counts> {
    let Postgres { observer, server, disk, .. } = postgres;
    let mut kinds = vec![Fault::KillServer, Fault::EndSessions];
    kinds.extend(disk.as_ref().map(|_| Fault::FullStorage));
    schedule.run(&kinds, |fault, schedule| {
        schedule.announce(fault, "");
        match fault {
            Fault::KillServer => {
                server.kill();
                schedule.hold(Duration::ZERO..2 * LEASE);
                server.restart();
            }
            Fault::EndSessions => {
                for _ in 0..3 {
                    server.sql(
                        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                         WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
                    );
                    schedule.hold(Duration::ZERO..Duration::from_secs(1));
                }
            }
            Fault::FullStorage => {
                disk.as_ref().context("there is no disk")?.while_full(|| {
                    // A server that has crashed for want of room does not say so.
                    padding::submit_until(observer, recorder, |answer| answer.task().is_none())?;
                    schedule.hold(Duration::from_secs(1)..2 * LEASE);
                    Ok(())
                })?;
                server.revive();
            }
        }
        Ok(())
    })
}
