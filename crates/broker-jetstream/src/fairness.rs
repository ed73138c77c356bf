//! Keeps a [`Census`] fresh enough to choose lanes by, at a small cost per task.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use taskplane_core::BackendError;
use tokio::time::Instant;

use crate::backend::Backend;
use crate::census::Census;
use crate::lane::{LANES, Lane, Owner};
use crate::memo::Memo;

/// A census is taken again once the stream has grown by so many messages. The producer whose
/// message gets a multiple of this as its sequence tells the others.
pub(crate) const GROWTH: u64 = 128;
/// It also ages, since nobody tells of the messages that the server moves into lanes when due.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Fairness {
    /// The highest sequence heard of.
    latest: AtomicU64,
    count: Memo<(), Arc<Count>>,
    /// Lets only one of the callers that find a count stale discard it.
    current: Mutex<Option<Arc<Count>>>,
}

struct Count {
    census: Mutex<Census>,
    good_below: u64,
    good_until: Instant,
}

impl Fairness {
    pub(crate) fn saw(&self, sequence: u64) {
        self.latest.fetch_max(sequence, Relaxed);
    }

    pub(crate) fn forget(&self) {
        self.count.clear();
    }

    fn discard_if_stale(&self) {
        let latest = self.latest.load(Relaxed);
        let stale = |count: &mut Arc<Count>| {
            latest >= count.good_below || Instant::now() >= count.good_until
        };
        let mut current = self.current.lock();
        if current.take_if(stale).is_some() {
            self.forget();
        }
    }
}

impl Backend {
    /// The lane beside `base` for a named principal's next message.
    pub(crate) async fn lane_for(
        self: &Arc<Self>,
        base: &Lane,
        owner: Owner,
        delayed: bool,
    ) -> Result<Lane, BackendError> {
        self.fairness.discard_if_stale();
        let start = || self.connection.spawn(self.clone().take_census());
        let count = self.fairness.count.get(&(), start).await?;
        let mut census = count.census.lock();
        if delayed {
            // What lanes will hold by then is unknown, so principals spread over them.
            let home = 1 + (owner.0 % u64::from(LANES - 1)) as u8;
            return Ok(base.with_number(census.choose(base, owner, home)));
        }
        let lane = base.with_number(census.choose(base, owner, 1));
        census.add(&lane, owner, 1);
        Ok(lane)
    }

    async fn take_census(self: Arc<Self>) -> Result<Arc<Count>, BackendError> {
        let state = self.stream_state(&self.layout.owned_filter()).await?;
        let mut census = Census::default();
        for (subject, &held) in &state.subjects {
            if let Some((lane, Some(owner))) = self.layout.parse_lane(subject) {
                census.add(&lane, owner, held);
            }
        }
        // A count of many principals is dear, so it has to last for more tasks.
        let growth = GROWTH.max(state.subjects.len() as u64 / 4);
        let good_below = state.last_seq + growth;
        let good_until = Instant::now() + FRESH * (growth / GROWTH).min(30) as u32;
        let count = Arc::new(Count { census: Mutex::new(census), good_below, good_until });
        // Not `saw`: in a recreated stream the sequence starts again.
        self.fairness.latest.store(state.last_seq, Relaxed);
        *self.fairness.current.lock() = Some(count.clone());
        Ok(count)
    }
}
