//! Faults of producers, workers and followers.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use taskplane_nats_harness::Relay;

use crate::client::Role;
use crate::fleet::{Fleet, Member};
use crate::observer::RECOVERY;
use crate::plan::LEASE;
use crate::schedule::{Counts, Schedule};
use crate::target::WriteLock;

const SECOND: Duration = Duration::from_secs(1);
/// Shorter than most transactions.
const LOCK_POLL: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillWorker,
    KillProducer,
    KillFollower,
    /// As in a deploy: its successor starts, and it has a short time to finish or hand back its tasks.
    ReplaceWorker,
    /// For longer than its leases, so that it wakes superseded.
    PauseWorker,
    PauseProducer,
    /// Its connection falls silent, and then is closed with all that was under way.
    CutClient,
    /// Its connection falls silent, and then all that was under way arrives late.
    StallClient,
    /// Its requests take effect, and their replies are dropped. Then its connections are closed.
    LoseReplies,
    /// A client dies inside a write transaction.
    KillLockHolder,
    /// A client is frozen inside a write transaction, for longer than everybody's leases.
    PauseLockHolder,
}

pub(crate) fn inject(
    schedule: Schedule,
    fleet: &mut Fleet,
    write_lock: Option<&WriteLock>,
    can_lose_replies: bool,
) -> Result<Counts> {
    use Fault::*;
    let mut kinds =
        vec![KillWorker, KillProducer, KillFollower, ReplaceWorker, PauseWorker, PauseProducer];
    if fleet.members.iter().all(|member| !member.link.relays.is_empty()) {
        kinds.extend([CutClient, StallClient]);
    }
    kinds.extend(can_lose_replies.then_some(LoseReplies));
    if write_lock.is_some() {
        kinds.extend([KillLockHolder, PauseLockHolder]);
    }
    schedule.run(&kinds, |fault, schedule| {
        fleet.replace_exited()?;
        let mut candidates: Vec<_> = (0..fleet.members.len()).collect();
        candidates.retain(|&index| fault.applies_to(&fleet.members[index]));
        let victim = match (fault, write_lock) {
            (KillLockHolder | PauseLockHolder, Some(lock)) => {
                freeze_lock_holder(fleet, &candidates, lock)?
            }
            _ => schedule.rng.choice(candidates).context("the fleet lacks a role")?,
        };
        schedule.announce(fault, fleet.members[victim].name());
        fault.apply(schedule, fleet, victim)
    })
}

/// Freezes the first of the `candidates` that is caught with the lock, and answers which it is.
fn freeze_lock_holder(fleet: &Fleet, candidates: &[usize], lock: &WriteLock) -> Result<usize> {
    let began = Instant::now();
    while began.elapsed() < RECOVERY {
        let holder = lock.holder()?;
        if let Some(&index) = candidates.iter().find(|&&it| Some(fleet.members[it].pid()) == holder)
        {
            fleet.members[index].freeze()?;
            // It may have committed before the signal arrived.
            if lock.holder()? == holder {
                return Ok(index);
            }
            fleet.members[index].resume()?;
        }
        sleep(LOCK_POLL);
    }
    bail!("no client was caught with the write lock in {RECOVERY:?}")
}

impl Fault {
    fn applies_to(self, member: &Member) -> bool {
        use Fault::*;
        match self {
            KillWorker | KillProducer | KillFollower | KillLockHolder | ReplaceWorker
                if member.never_killed =>
            {
                false
            }
            KillWorker | ReplaceWorker | PauseWorker | LoseReplies => member.role == Role::Worker,
            KillProducer | PauseProducer => member.role == Role::Producer,
            KillFollower => member.role == Role::Follower,
            CutClient | StallClient | KillLockHolder | PauseLockHolder => true,
        }
    }

    fn apply(self, schedule: &mut Schedule, fleet: &mut Fleet, victim: usize) -> Result<()> {
        use Fault::*;
        let member = &fleet.members[victim];
        let relays = &member.link.relays;
        match self {
            KillWorker | KillProducer | KillFollower | KillLockHolder => {
                fleet.kill(victim)?;
                schedule.hold(Duration::ZERO..SECOND);
                fleet.replace(victim)?;
            }
            ReplaceWorker => fleet.replace_cleanly(victim)?,
            PauseWorker | PauseProducer | PauseLockHolder => {
                member.freeze()?;
                schedule.hold(LEASE..2 * LEASE);
                member.resume()?;
            }
            CutClient => {
                relays.iter().for_each(Relay::stall);
                schedule.hold(Duration::ZERO..SECOND);
                relays.iter().for_each(Relay::cut);
                schedule.hold(SECOND..2 * LEASE);
                relays.iter().for_each(Relay::restore);
            }
            LoseReplies => {
                relays.iter().for_each(Relay::swallow_replies);
                schedule.hold(SECOND / 2..2 * SECOND);
                relays.iter().for_each(Relay::restore);
            }
            StallClient => {
                relays.iter().for_each(Relay::stall);
                schedule.hold(SECOND..2 * LEASE);
                relays.iter().for_each(Relay::restore);
            }
        }
        Ok(())
    }
}
