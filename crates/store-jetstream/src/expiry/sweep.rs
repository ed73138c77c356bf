//! One pass of expiry: what is due, whose turn it is, and the order of the steps.
//!
//! Each step can be repeated, and can run in several processes at once. Taking turns only saves work.

use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use taskplane_core::store::Lifetimes;
use taskplane_core::{BackendError, ErrorKind, Timestamp};

use crate::JetStreamTaskStore;
use crate::expiry::Kind;
use crate::expiry::retention::{Retention, Snapshot, TRUSTED_FOR};
use crate::parts::upload::abandoned_after;
use crate::stream::{Leadership, State, elapsed};

pub(crate) const BATCH_SIZE: usize = 256;
pub(crate) const CONCURRENT_REQUESTS: usize = 32;

/// The floor follows this far behind the latest records, or less if a lifetime is shorter. A scan
/// passes over no finished task below it.
const FLOOR_LAG: Duration = Duration::from_mins(5);
/// Raising the floor reads every survivor, so many survivors make it rarer.
const FLOOR_PAUSE_PER_SURVIVOR: Duration = Duration::from_millis(2);

/// A sweep begins once something is overdue by a hundredth of its lifetime, or by this much. So a
/// steady load makes for a few large sweeps, however many processes ask for one.
const LONGEST_DELAY: Duration = Duration::from_mins(1);

/// How long a sweep that has died keeps the others waiting, at most.
const LONGEST_TURN: Duration = Duration::from_secs(30);

/// How often to search for messages that have come back: after a sign of a restart, and without.
const SEARCH_AFTER_RESTART: Duration = Duration::from_mins(1);
const SEARCH_ANYWAY: Duration = Duration::from_hours(24);

/// What this process remembers between sweeps, so that an idle one needs only two requests.
pub(crate) struct SweepMemory(Mutex<Memory>);

struct Memory {
    /// For each kind, no message that is left to visit is older than this.
    oldest: [Timestamp; Kind::ALL.len()],
    /// The same for the records above the floor.
    oldest_above_floor: Timestamp,
    /// The same for the markers of writes with parts.
    oldest_marker: Timestamp,
    server: (u64, Leadership),
    /// When the server was last found to have changed.
    restarted_at: Timestamp,
    /// When this process last tried to remove duplicates.
    deduplicated_at: Timestamp,
}

impl SweepMemory {
    pub(crate) fn new(connects: u64, state: &State) -> Self {
        let (oldest, oldest_above_floor, restarted_at, deduplicated_at) = Default::default();
        let server = (connects, state.leadership.clone());
        Self(Mutex::new(Memory {
            oldest,
            oldest_above_floor,
            oldest_marker: Timestamp::default(),
            server,
            restarted_at,
            deduplicated_at,
        }))
    }
}

pub(crate) struct Sweep<'a> {
    pub(crate) store: &'a JetStreamTaskStore,
    /// The stream when the sweep began. Its time decides what is due.
    pub(crate) state: State,
    pub(crate) snapshot: Snapshot,
    /// Counts the tasks removed, also by a sweep that fails and is tried again.
    pub(crate) removed: &'a AtomicU64,
    /// When this sweep last wrote that it is under way, if it has taken the turn.
    turn: Option<Instant>,
    /// From when every process knows the floor in `snapshot`.
    floor_known_at: Instant,
}

impl JetStreamTaskStore {
    pub(crate) async fn sweep(&self, removed: &AtomicU64) -> Result<(), BackendError> {
        let mut sweep = Sweep::begin(self, removed).await?;
        if sweep.is_anothers_turn() {
            return Ok(());
        }
        let mut due = Vec::new();
        for kind in Kind::ALL {
            if sweep.is_due(kind).await? {
                due.push(kind);
            }
        }
        let (raise, search) = (sweep.is_floor_due().await?, sweep.is_search_due());
        let duplicates = sweep.duplicates_due().await?;
        let abandoned = sweep.is_marker_due().await?;
        let is_idle = due.is_empty() && !raise && !search && duplicates == 0 && !abandoned;
        if is_idle || !sweep.take_turn().await? {
            return Ok(());
        }
        // Each makes room, so neither waits for the other to succeed.
        let tidied =
            if abandoned { Box::pin(sweep.remove_abandoned_parts()).await } else { Ok(()) };
        let swept = sweep.run(&due, raise, search, duplicates).await;
        swept.and(tidied).and(sweep.end_turn().await)
    }

    pub(crate) async fn prune_tasks(
        &self,
        older_than: Duration,
        removed: &AtomicU64,
    ) -> Result<(), BackendError> {
        let mut sweep = Sweep::begin(self, removed).await?;
        let kinds = [Kind::Finished, Kind::Failed];
        // What is below the floor goes first, which makes room for the writes that raise it.
        for kind in kinds {
            sweep.remove(kind, |_| Some(older_than)).await?;
        }
        sweep.raise_floor().await?;
        for kind in kinds {
            sweep.remove(kind, |_| Some(older_than)).await?;
        }
        Ok(())
    }
}

impl<'a> Sweep<'a> {
    pub(crate) async fn begin(
        store: &'a JetStreamTaskStore,
        removed: &'a AtomicU64,
    ) -> Result<Self, BackendError> {
        let state = store.stream.state().await?;
        let snapshot = store.retention.read().await?;
        let age = snapshot.written_at.map_or(Duration::ZERO, |at| elapsed(at, state.now));
        let floor_known_at = Instant::now() + TRUSTED_FOR.saturating_sub(age);
        Ok(Self { store, state, snapshot, removed, turn: None, floor_known_at })
    }

    async fn run(
        &mut self,
        due: &[Kind],
        raise: bool,
        search: bool,
        duplicates: u64,
    ) -> Result<(), BackendError> {
        self.remove_expired(due).await?;
        if raise {
            self.raise_floor().await?;
            self.remove_expired(&[Kind::Finished, Kind::Failed]).await?;
        }
        if search {
            self.remove_returned().await?;
        }
        if duplicates > 0 {
            self.store.sweeps.0.lock().deduplicated_at = self.state.now;
            if let Err(error) = self.remove_duplicates(duplicates).await {
                tracing::warn!(%error, "cannot remove replaced messages yet; readers ignore them");
            }
        }
        Ok(())
    }

    async fn remove_expired(&mut self, kinds: &[Kind]) -> Result<(), BackendError> {
        for &kind in kinds {
            self.remove(kind, |lifetimes| kind.due_after(lifetimes)).await?;
        }
        Ok(())
    }

    /// Waits until no process can have an older floor than this sweep's.
    pub(crate) async fn wait_until_floor_is_known(&self) {
        tokio::time::sleep(self.floor_known_at - Instant::now()).await;
    }

    pub(crate) fn lifetimes(&self) -> Lifetimes {
        self.snapshot.record.lifetimes()
    }

    /// `limit`, or a task's lifetime if that is shorter.
    pub(crate) fn at_most(&self, limit: Duration) -> Duration {
        let Lifetimes { finished, failed, .. } = self.lifetimes();
        finished.into_iter().chain(failed).fold(limit, Duration::min)
    }

    pub(crate) fn age(&self, time: Timestamp) -> Duration {
        elapsed(time, self.state.now)
    }

    async fn is_due(&self, kind: Kind) -> Result<bool, BackendError> {
        let Some(age) = kind.due_after(&self.lifetimes()) else { return Ok(false) };
        let age = age.saturating_add(LONGEST_DELAY.min(age / 100));
        let memory = &self.store.sweeps.0;
        if self.age(memory.lock().oldest[kind as usize]) < age {
            return Ok(false);
        }
        let (filter, rest) = (kind.filter(&self.store.subjects), self.rest_of(kind));
        let first = self.store.stream.next(&filter, *rest.start()).await?;
        memory.lock().oldest[kind as usize] = first.as_ref().map_or(self.state.now, |it| it.time);
        Ok(first.is_some_and(|first| rest.contains(&first.sequence) && self.age(first.time) >= age))
    }

    async fn is_floor_due(&self) -> Result<bool, BackendError> {
        let (floor, lag) = (&self.snapshot.record.floor, self.at_most(FLOOR_LAG));
        let pause = FLOOR_PAUSE_PER_SURVIVOR * u32::try_from(floor.survivors).unwrap_or(u32::MAX);
        let memory = &self.store.sweeps.0;
        if self.age(floor.raised_at) < pause || self.age(memory.lock().oldest_above_floor) < lag {
            return Ok(false);
        }
        let filter = self.store.subjects.all_records();
        let first = self.store.stream.next(&filter, floor.sequence + 1).await?;
        let oldest = first.map_or(self.state.now, |first| first.time);
        memory.lock().oldest_above_floor = oldest;
        Ok(self.age(oldest) >= lag)
    }

    async fn is_marker_due(&self) -> Result<bool, BackendError> {
        let (age, memory) = (abandoned_after(&self.lifetimes()), &self.store.sweeps.0);
        if self.age(memory.lock().oldest_marker) < age {
            return Ok(false);
        }
        let first = self.store.stream.next(&self.store.subjects.all_markers(), 1).await?;
        let oldest = first.map_or(self.state.now, |first| first.time);
        memory.lock().oldest_marker = oldest;
        Ok(self.age(oldest) >= age)
    }

    async fn duplicates_due(&self) -> Result<u64, BackendError> {
        let tried_at = self.store.sweeps.0.lock().deduplicated_at;
        if self.age(tried_at) < self.at_most(SEARCH_AFTER_RESTART) {
            return Ok(0);
        }
        self.store.stream.count_duplicates(&self.state).await
    }

    fn is_search_due(&self) -> bool {
        let server = (self.store.stream.connects(), self.state.leadership.clone());
        let mut memory = self.store.sweeps.0.lock();
        if memory.server != server {
            (memory.server, memory.restarted_at) = (server, self.state.now);
        }
        let searched_at = self.snapshot.record.searched_at;
        let restarted = memory.restarted_at > searched_at;
        let pause = if restarted { self.at_most(SEARCH_AFTER_RESTART) } else { SEARCH_ANYWAY };
        self.age(searched_at) >= pause
    }

    fn turn_length(&self) -> Duration {
        self.at_most(LONGEST_TURN).max(TRUSTED_FOR)
    }

    fn is_anothers_turn(&self) -> bool {
        let is_recent = |written_at| self.age(written_at) < self.turn_length();
        self.snapshot.record.sweeping && self.snapshot.written_at.is_some_and(is_recent)
    }

    /// False if another process was quicker. Full storage stops no sweep, since it makes room.
    async fn take_turn(&mut self) -> Result<bool, BackendError> {
        match self.store.retention.try_update(&self.snapshot, |it| it.sweeping = true).await {
            Ok(Some(snapshot)) => {
                (self.snapshot, self.turn) = (snapshot, Some(Instant::now()));
                Ok(true)
            }
            Ok(None) => Ok(false),
            Err(error) if error.kind() == ErrorKind::Full => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Shows that this sweep is still alive, if it has not written for a while.
    pub(crate) async fn keep_turn(&mut self) -> Result<(), BackendError> {
        if self.turn.is_some_and(|written| written.elapsed() > self.turn_length() / 3) {
            self.update(|_| true).await?;
        }
        Ok(())
    }

    async fn end_turn(&mut self) -> Result<(), BackendError> {
        match self.turn.take() {
            Some(_) => self.update(|record| std::mem::take(&mut record.sweeping)).await,
            None => Ok(()),
        }
    }

    /// Changes the retention record, unless `change` answers false.
    pub(crate) async fn update(
        &mut self,
        change: impl Fn(&mut Retention) -> bool,
    ) -> Result<(), BackendError> {
        let snapshot = self.store.retention.update(change).await?;
        if snapshot.record.floor != self.snapshot.record.floor {
            self.floor_known_at = Instant::now() + TRUSTED_FOR;
        }
        self.snapshot = snapshot;
        self.turn = self.turn.map(|_| Instant::now());
        Ok(())
    }
}
