//! Faults of the nodes of the cluster.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use taskplane_history::{Job, Recorder};
use taskplane_nats_harness::Cluster;
use tokio::time::timeout;

use super::{Nats, QUEUES, STORE, UNLIMITED, settings};
use crate::observer::Observer;
use crate::plan::LIFETIME;
use crate::schedule::{Counts, Schedule};
use crate::target::padding;

const BURST: usize = 300;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    /// A stream's leader loses the other nodes, and keeps its clients.
    IsolateLeader,
    RestartInTurn,
    /// As in an upgrade: each node shuts down cleanly, once the one before it has caught up.
    RollingRestart,
    RestartAll,
    /// After a burst of large tasks all nodes crash, crash again once they have recovered, and stay
    /// down while those tasks expire. The second recovery is the one that brings removed messages back.
    CrashTwice,
    /// The account's limit drops to three quarters of what it stores. Tasks that expire make room again.
    FullStorage,
}

pub(super) fn inject(schedule: Schedule, nats: &mut Nats, recorder: &Recorder) -> Result<Counts> {
    use Fault::*;
    let seconds = Duration::from_secs;
    let kinds = [
        KillLeader,
        IsolateLeader,
        RestartInTurn,
        RollingRestart,
        RestartAll,
        CrashTwice,
        FullStorage,
    ];
    schedule.run(&kinds, |fault, schedule| {
        let stream = if schedule.rng.bool() { STORE } else { QUEUES };
        let name = nats.leader(stream)?;
        let cluster = &mut nats.cluster;
        let leader = cluster.node_named(&name);
        match fault {
            KillLeader => {
                schedule.announce(fault, &format!("{name}, of the {stream}"));
                cluster.kill(leader);
                schedule.hold(seconds(1)..seconds(8));
                cluster.restart(leader);
            }
            IsolateLeader => {
                schedule.announce(fault, &format!("{name}, of the {stream}"));
                cluster.isolate(leader);
                // Long enough for the others to elect a leader, while this one may still claim to be.
                schedule.hold(seconds(6)..seconds(15));
                cluster.rejoin(leader);
            }
            RestartInTurn => {
                schedule.announce(fault, &format!("from {name}"));
                for turn in 0..Cluster::SIZE {
                    cluster.restart((leader + turn) % Cluster::SIZE);
                    schedule.hold(seconds(1)..seconds(3));
                }
            }
            RollingRestart => {
                schedule.announce(fault, &format!("from {name}"));
                for node in (0..Cluster::SIZE).map(|turn| (leader + turn) % Cluster::SIZE) {
                    nats.cluster.stop(node);
                    nats.cluster.restart(node);
                    [STORE, QUEUES].iter().try_for_each(|it| nats.wait_for_replicas(it))?;
                }
            }
            FullStorage => {
                // The server takes a limit of 0 for none at all.
                let limit = (nats.stored()? * 3 / 4).max(1);
                schedule.announce(fault, &format!("at {limit} bytes"));
                nats.cluster.reload(&settings(limit));
                padding::submit_until(&nats.observer, recorder, padding::found_no_room)?;
                schedule.hold(seconds(1)..seconds(8));
                nats.cluster.reload(&settings(UNLIMITED));
            }
            RestartAll => {
                schedule.announce(fault, "");
                cluster.restart_all();
            }
            CrashTwice => {
                fill_blocks(&nats.observer, recorder);
                schedule.announce(fault, "");
                cluster.restart_all();
                schedule.hold(seconds(1)..seconds(2));
                (0..Cluster::SIZE).for_each(|node| cluster.kill(node));
                schedule.hold(LIFETIME..LIFETIME + seconds(2));
                cluster.restart_all();
            }
        }
        [STORE, QUEUES].iter().try_for_each(|stream| nats.leader(stream).map(drop))
    })
}

/// Runs enough large tasks to fill some of the server's blocks, however slow the load is. It
/// waits for them for at most a lifetime, after which the first would be expiring.
fn fill_blocks(observer: &Observer, recorder: &Recorder) {
    let run = async |_| {
        if let Some(task) = padding::submit(observer, recorder).await.task() {
            observer.runtime.handle::<Job>(task).finished().await.ok();
        }
    };
    let burst = stream::iter(0..BURST).for_each_concurrent(padding::AT_ONCE, run);
    observer.block_on(async { timeout(LIFETIME, burst).await.ok() });
}
