//! A source that does as each test tells it, and a manager on top.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use taskplane_core::{ErrorKind, async_trait};
use taskplane_snapshot_plane::{
    BackendError, Clock, Denial, Grant, Principal, Push, Pushes, Resolution, SignedDuration,
    Snapshot, SnapshotManager, SnapshotManagerConfig, SnapshotManagerHandle, SnapshotMap,
    SnapshotSource, TrackedPrincipals,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

// All far enough apart that a timer which used the wrong one would show.
pub(crate) const BACKOFF: Duration = Duration::from_secs(1);
pub(crate) const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const ENUMERATION_TIMEOUT: Duration = Duration::from_secs(7);
pub(crate) const UNKNOWN_TTL: Duration = Duration::from_secs(10);
pub(crate) const REFRESH: Duration = Duration::from_secs(30);
pub(crate) const VALIDITY: Duration = Duration::from_secs(100);
pub(crate) const REVOKED_TTL: Duration = Duration::from_secs(300);
pub(crate) const TICK: Duration = Duration::from_millis(1);

pub(crate) fn who(name: &str) -> Principal {
    name.parse().unwrap()
}

pub(crate) fn fixed(names: &[&str]) -> SnapshotManagerConfig {
    config(TrackedPrincipals::Fixed(names.iter().copied().map(who).collect()))
}

pub(crate) fn all(seed: &[&str]) -> SnapshotManagerConfig {
    config(TrackedPrincipals::All { seed: seed.iter().copied().map(who).collect() })
}

fn config(principals: TrackedPrincipals) -> SnapshotManagerConfig {
    SnapshotManagerConfig {
        principals,
        refresh_interval: REFRESH,
        unknown_ttl: SignedDuration::try_from(UNKNOWN_TTL).unwrap(),
        revoked_ttl: SignedDuration::try_from(REVOKED_TTL).unwrap(),
        retry_backoff: BACKOFF,
        max_concurrent_fetches: 4,
        fetch_timeout: FETCH_TIMEOUT,
        enumeration_timeout: ENUMERATION_TIMEOUT,
    }
}

/// Lets the manager do all that it can without waiting.
pub(crate) async fn settle() {
    sleep(TICK).await;
}

/// What the source says of a principal.
#[derive(Clone, Debug)]
pub(crate) enum Row {
    Live(u64),
    Granted(u64, Grant),
    Revoked(u64),
    Absent,
}

impl Row {
    fn resolve(self) -> Resolution {
        match self {
            Self::Live(generation) => Self::Granted(generation, Grant::new().allow_all()).resolve(),
            Self::Granted(generation, grant) => Resolution::Present(Snapshot::new(
                generation,
                Clock::system().after(VALIDITY),
                grant,
            )),
            Self::Revoked(generation) => Resolution::Revoked { generation },
            Self::Absent => Resolution::Unknown,
        }
    }
}

/// How a call goes wrong.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Fail,
    Hang,
    Panic,
    /// The answer is read at once and arrives this much later.
    Slow(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Call {
    Subscribe,
    Enumerate,
    Fetch(Principal),
}

pub(crate) fn fetch(name: &str) -> Call {
    Call::Fetch(who(name))
}

#[derive(Default)]
pub(crate) struct Script {
    rows: BTreeMap<Principal, Row>,
    faults: BTreeMap<Call, Fault>,
    /// For the calls that have no fault of their own.
    pub(crate) outage: Option<Fault>,
    pub(crate) subscriber: Option<mpsc::UnboundedSender<Push>>,
    pub(crate) calls: Vec<(Call, Instant)>,
    pub(crate) in_flight: usize,
    pub(crate) most_in_flight: usize,
    /// The highest tombstone that a fetch has returned.
    pub(crate) delivered_tombstone: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Source(Mutex<Script>);

impl Source {
    pub(crate) fn with(rows: &[(&str, Row)]) -> Arc<Self> {
        let source = Arc::new(Self::default());
        rows.iter().for_each(|(name, row)| source.set(name, row.clone()));
        source
    }

    pub(crate) fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock()
    }

    /// Changes a row without a push. An `Absent` row is still enumerated.
    pub(crate) fn set(&self, name: &str, row: Row) {
        self.script().rows.insert(who(name), row);
    }

    pub(crate) fn delete(&self, name: &str) {
        self.script().rows.remove(&who(name));
    }

    pub(crate) fn fault(&self, call: Call, fault: Fault) {
        self.script().faults.insert(call, fault);
    }

    pub(crate) fn heal(&self) {
        let mut script = self.script();
        script.faults.clear();
        script.outage = None;
    }

    /// Pushes without changing the row, and lets the manager take it.
    pub(crate) async fn push(&self, name: &str, row: Row) {
        self.send(Push::Changed(who(name), row.resolve())).await;
    }

    pub(crate) async fn send(&self, push: Push) {
        self.script().subscriber.as_ref().expect("a subscriber").send(push).unwrap();
        settle().await;
    }

    pub(crate) fn count(&self, call: &Call) -> usize {
        self.script().calls.iter().filter(|(made, _)| made == call).count()
    }

    /// The times between successive calls.
    pub(crate) fn gaps(&self, call: &Call) -> Vec<Duration> {
        let script = self.script();
        let times: Vec<_> = script.calls.iter().filter(|(made, _)| made == call).collect();
        times.windows(2).map(|pair| pair[1].1 - pair[0].1).collect()
    }

    pub(crate) async fn start(self: &Arc<Self>, config: SnapshotManagerConfig) -> Manager {
        self.start_on(config, SnapshotMap::new()).await
    }

    pub(crate) async fn start_on(
        self: &Arc<Self>,
        config: SnapshotManagerConfig,
        map: SnapshotMap,
    ) -> Manager {
        let handle = SnapshotManager::spawn(config, self.clone(), map).unwrap();
        settle().await;
        Manager(handle)
    }

    async fn serve(&self, call: Call) -> Result<(), BackendError> {
        let fault = {
            let mut script = self.script();
            script.calls.push((call.clone(), Instant::now()));
            script.faults.get(&call).copied().or(script.outage)
        };
        match fault {
            Some(Fault::Fail) => return Err(BackendError::new(ErrorKind::Unavailable, "down")),
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Panic) => panic!("the source panics, as the test asked"),
            Some(Fault::Slow(delay)) => sleep(delay).await,
            None => {}
        }
        Ok(())
    }
}

struct InFlight<'a>(&'a Source);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.script().in_flight -= 1;
    }
}

#[async_trait]
impl SnapshotSource for Source {
    async fn snapshot(&self, principal: &Principal) -> Result<Resolution, BackendError> {
        let answer = {
            let mut script = self.script();
            script.in_flight += 1;
            script.most_in_flight = script.most_in_flight.max(script.in_flight);
            script.rows.get(principal).cloned().unwrap_or(Row::Absent).resolve()
        };
        let _in_flight = InFlight(self);
        self.serve(Call::Fetch(principal.clone())).await?;
        if let Resolution::Revoked { generation } = answer {
            let mut script = self.script();
            script.delivered_tombstone = script.delivered_tombstone.max(Some(generation));
        }
        Ok(answer)
    }

    async fn principals(&self) -> Result<Vec<Principal>, BackendError> {
        let answer = self.script().rows.keys().cloned().collect();
        self.serve(Call::Enumerate).await.map(|()| answer)
    }

    async fn subscribe(&self) -> Result<Pushes, BackendError> {
        self.serve(Call::Subscribe).await?;
        let (sender, mut receiver) = mpsc::unbounded_channel();
        self.script().subscriber = Some(sender);
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }
}

pub(crate) struct Manager(SnapshotManagerHandle);

impl Manager {
    /// The generation that admits the principal.
    pub(crate) fn admit(&self, name: &str) -> Result<u64, Denial> {
        self.admission().admit(&who(name)).map(|admitted| admitted.generation())
    }
}

impl std::ops::Deref for Manager {
    type Target = SnapshotManagerHandle;

    fn deref(&self) -> &SnapshotManagerHandle {
        &self.0
    }
}

/// Asserts that there are several gaps, each a little under `bound`, and not all the same.
#[track_caller]
pub(crate) fn assert_jittered_below(gaps: &[Duration], bound: Duration) {
    assert!(gaps.len() >= 8, "too few calls to tell: {gaps:?}");
    assert!(gaps.iter().all(|gap| (bound * 3 / 4..bound).contains(gap)), "{gaps:?} vs {bound:?}");
    assert!(gaps.iter().any(|gap| *gap != gaps[0]), "no jitter: {gaps:?}");
}
