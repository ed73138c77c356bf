//! What the queues hold, going by their consumers.
//!
//! A consumer's count of its pending messages can be too low. If the stream holds nothing but those,
//! and one is deleted just as someone asks for the count, NATS takes that message off twice. The
//! error stays, so the stream is asked instead wherever that is cheap.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_nats::jetstream::stream::RetentionPolicy;
use futures_util::{StreamExt, TryStreamExt, stream};
use taskplane_core::broker::{LaneStats, QueueStats};
use taskplane_core::{BackendError, InvocationId, Principal, TaskName, Timestamp};

use crate::backend::{Backend, unavailable, without_doubt};
use crate::consumers::survey::{AT_ONCE, ConsumerInfo, NO_CONSUMER};
use crate::format::envelope::Envelope;
use crate::format::lane::{Lane, Owner, Parked, Queue};
use crate::format::layout::{consumer_name, keeper_name, queue_key};

/// In a lane that is delivering, whatever is handed back goes out again within this time.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// Listing this many subjects costs the server about as much as a look-up for one consumer.
const SUBJECTS_PER_LOOKUP: u64 = 100;

/// How far this group has come in one lane.
#[derive(Debug, Default)]
struct Progress {
    ready: u64,
    leased: u64,
    /// Every message up to this sequence has been delivered.
    delivered: u64,
    /// Every message up to this sequence has been acknowledged.
    acknowledged: u64,
}

impl Backend {
    pub(crate) async fn stats(
        &self,
        only: Option<&Queue>,
    ) -> Result<Vec<QueueStats>, BackendError> {
        let state = self.stream_state(&self.layout.ready_filter(only)).await?;
        let (stock, mut lanes) = (self.stock_of(&state), BTreeMap::new());
        // A lane has no consumer if it was deleted, or if this group has yet to replay it.
        if self.policy() != RetentionPolicy::Interest {
            let untouched = |(lane, ready)| (lane, Progress { ready, ..Progress::default() });
            lanes.extend(stock.clone().into_iter().map(untouched));
        }
        let (mut queues, mut parked) = (BTreeMap::new(), Vec::new());
        for info in self.consumers_in(only).await? {
            if info.is_leaderless(&state) {
                return Err(unavailable(format!("the consumer {} has no leader", info.name)));
            }
            let filter = &info.config.filter_subject;
            if let Some((lane, _)) = self.layout.parse_lane(filter)
                && info.name == consumer_name(&self.config.group, &lane)
            {
                // A message that is delivered before the server has counted it can stay in the
                // count until a pull next reads to the end of the lane. So the count is capped
                // here, and dropped below if the lane has no message left to deliver.
                let ready = info.num_pending.min(stock.get(&lane).copied().unwrap_or(0));
                lanes.insert(lane, Progress::new(ready, &info));
            } else if let Some((kind, queue)) = self.layout.parse_parked(filter)
                && info.name == keeper_name(kind, &queue)
            {
                parked.push((kind, queue, info.num_pending));
            }
        }
        let counted = stream::iter(parked).map(|(kind, queue, pending)| async move {
            let count = self.count_parked(kind, &queue, pending).await?;
            Ok::<_, BackendError>((kind, queue, count))
        });
        for (kind, queue, count) in counted.buffered(AT_ONCE).try_collect::<Vec<_>>().await? {
            match kind {
                _ if count == 0 => {}
                Parked::Delayed => entry(&mut queues, queue).delayed = count,
                Parked::Held => entry(&mut queues, queue).held = count,
            }
        }
        let stock = &stock;
        let timed = stream::iter(lanes).map(|(lane, mut progress)| async move {
            let stock = stock.get(&lane).copied().unwrap_or(0);
            progress.ready = self.count_ready(&lane, &progress, stock).await?;
            let times = self.lane_times(&lane, &progress).await?;
            Ok::<_, BackendError>((lane, progress, times))
        });
        let mut principals = BTreeMap::<Lane, Vec<u64>>::new();
        for (lane, owner) in state.subjects.keys().filter_map(|it| self.layout.parse_lane(it)) {
            let principal = owner.map_or_else(|| Principal::default().fingerprint(), |it| it.0);
            principals.entry(lane).or_default().push(principal);
        }
        for (lane, progress, times) in timed.buffered(AT_ONCE).try_collect::<Vec<_>>().await? {
            if progress.ready + progress.leased == 0 {
                continue;
            }
            let principals = principals.remove(&lane).unwrap_or_default();
            let queue = entry(&mut queues, lane.queue);
            let by_principal = queue.lanes_by_principal.get_or_insert_default();
            principals.into_iter().for_each(|it| by_principal.entry(it).or_default().extend(times));
            if times.as_ref().is_some_and(|times| times.oldest_ready.is_some()) {
                queue.ready += progress.ready;
            }
            queue.leased += progress.leased;
            queue.lanes.extend(times);
        }
        Ok(queues.into_values().collect())
    }

    /// Each parked message has a subject of its own, so a few are counted by listing those.
    async fn count_parked(
        &self,
        kind: Parked,
        queue: &Queue,
        pending: u64,
    ) -> Result<u64, BackendError> {
        if pending > SUBJECTS_PER_LOOKUP {
            return Ok(pending);
        }
        let state = self.stream_state(&self.layout.parked_filter(kind, Some(queue))).await?;
        Ok(state.subjects.len() as u64)
    }

    /// If none of the `stock` of messages in a lane has been delivered, all of it is ready.
    async fn count_ready(
        &self,
        lane: &Lane,
        progress: &Progress,
        stock: u64,
    ) -> Result<u64, BackendError> {
        if progress.leased > 0 || progress.ready >= stock {
            return Ok(progress.ready);
        }
        let filter = self.layout.lane_filter(lane);
        let first = self.connection.next_message(&self.layout.stream, 1, &filter).await?;
        let is_untouched = first.is_some_and(|first| first.sequence > progress.delivered);
        Ok(if is_untouched { stock } else { progress.ready })
    }

    /// What is unacknowledged in those of the queue's lanes that have delivered nothing of late. The
    /// server does not tell which of it has been handed back.
    pub(crate) async fn stalled_leases(
        &self,
        queue: &Queue,
    ) -> Result<Vec<InvocationId>, BackendError> {
        let mut stalled = Vec::new();
        // Such a stream also holds what has been acknowledged.
        if self.policy() == RetentionPolicy::Limits {
            return Ok(stalled);
        }
        for info in self.consumers_in(Some(queue)).await? {
            if info.time_since_delivery() < STALLED_AFTER {
                continue;
            }
            let (mut from, mut left) =
                (info.ack_floor.stream_seq + 1, info.num_ack_pending as usize);
            while left > 0 {
                let mut batch = self.browse(&info.config.filter_subject, from, left).await?;
                batch.retain(|stored| stored.sequence <= info.delivered.stream_seq);
                let Some(last) = batch.last() else { break };
                (from, left) = (last.sequence + 1, left - batch.len());
                stalled.extend(batch.iter().filter_map(|stored| stored.invocation));
            }
        }
        Ok(stalled)
    }

    /// The named queues in which a named principal has a message.
    pub(crate) async fn queues_of(&self, owner: Owner) -> Result<Vec<TaskName>, BackendError> {
        let state = self.stream_state(&self.layout.owned_filter(Some(owner))).await?;
        let mut queues: BTreeSet<_> =
            self.stock_of(&state).into_keys().map(|lane| lane.queue).collect();
        // Each parked message has a subject, so a list of those can be very long.
        if state.num_subjects > SUBJECTS_PER_LOOKUP * state.consumer_count {
            queues.extend(self.look_up_parked_queues(owner).await?);
        } else {
            for kind in Parked::ALL {
                let filter = self.layout.owned_parked_filter(kind, None, owner);
                let subjects = self.stream_state(&filter).await?.subjects.into_keys();
                queues.extend(subjects.filter_map(|it| Some(self.layout.parse_parked(&it)?.1)));
            }
        }
        Ok(queues.into_iter().flatten().collect())
    }

    /// Looks for a parked message of the principal in each queue that has had any.
    async fn look_up_parked_queues(&self, owner: Owner) -> Result<Vec<Queue>, BackendError> {
        let infos = self.consumer_infos().await?;
        let queues: Vec<_> = infos
            .iter()
            .filter_map(|info| self.layout.parse_parked(&info.config.filter_subject))
            .collect();
        let found = stream::iter(queues).map(|(kind, queue)| async move {
            let filter = self.layout.owned_parked_filter(kind, Some(&queue), owner);
            let message = self.connection.next_message(&self.layout.stream, 1, &filter).await?;
            Ok::<_, BackendError>(message.map(|_| queue))
        });
        let found: Vec<_> = found.buffered(AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn consumers_in(&self, only: Option<&Queue>) -> Result<Vec<ConsumerInfo>, BackendError> {
        let Some(queue) = only else { return self.consumer_infos().await };
        let (mut names, key) = (self.consumer_names().await?, queue_key(queue));
        names.retain(|name| name.contains(&key));
        let infos = stream::iter(names).map(|name| async move {
            match self.consumer_info(&name).await {
                Err(error) if error.code() == Some(NO_CONSUMER) => Ok(None),
                info => info.map(Some).map_err(without_doubt),
            }
        });
        let infos: Vec<_> = infos.buffered(AT_ONCE).try_collect().await?;
        Ok(infos.into_iter().flatten().collect())
    }

    /// `None` if the lane has been emptied since its progress was read.
    async fn lane_times(
        &self,
        lane: &Lane,
        progress: &Progress,
    ) -> Result<Option<LaneStats>, BackendError> {
        let ready = match progress.ready {
            0 => None,
            _ => self.ready_since(lane, progress.delivered).await?,
        };
        let leased = match progress.leased {
            0 => None,
            _ => self.ready_since(lane, progress.acknowledged).await?,
        };
        let outstanding = ready.into_iter().chain(leased).min();
        Ok(outstanding.map(|outstanding| LaneStats::new(lane.priority(), ready, outstanding)))
    }

    /// When the lane's first message after the sequence `after` became ready.
    async fn ready_since(
        &self,
        lane: &Lane,
        after: u64,
    ) -> Result<Option<Timestamp>, BackendError> {
        let filter = self.layout.lane_filter(lane);
        let message = self.connection.next_message(&self.layout.stream, after + 1, &filter).await?;
        Ok(message.map(|message| {
            let due = Envelope::decode(&message.payload).ok().and_then(|envelope| envelope.due);
            due.map_or(message.time, |due| due.min(message.time))
        }))
    }
}

impl Progress {
    fn new(ready: u64, info: &ConsumerInfo) -> Self {
        Self {
            ready,
            leased: info.num_ack_pending,
            delivered: info.delivered.stream_seq,
            acknowledged: info.ack_floor.stream_seq,
        }
    }
}

fn entry(queues: &mut BTreeMap<Queue, QueueStats>, queue: Queue) -> &mut QueueStats {
    queues.entry(queue).or_insert_with_key(|queue| QueueStats::new(queue.clone()))
}
