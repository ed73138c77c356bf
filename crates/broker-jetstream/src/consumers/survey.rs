//! Asking the server which consumers and lanes there are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use taskplane_core::{BackendError, Timestamp};
use taskplane_nats_support::ApiError;
use tokio::time::sleep;

use crate::backend::{Backend, unavailable, without_doubt};
use crate::format::lane::{Lane, Queue};
use crate::format::layout::{ConsumerName, queue_key};

pub(crate) const NO_CONSUMER: u32 = 10014;
/// How many requests one call has under way.
pub(crate) const AT_ONCE: usize = 16;

#[derive(Debug, Deserialize)]
pub(crate) struct ConsumerInfo {
    pub name: String,
    pub config: ConsumerConfig,
    pub delivered: Position,
    pub ack_floor: Position,
    pub num_pending: u64,
    pub num_ack_pending: u64,
    /// How many pulls wait for a message.
    #[serde(default)]
    num_waiting: u64,
    #[serde(default)]
    created: Timestamp,
    /// The time of the answer, by the server's clock.
    #[serde(default)]
    ts: Timestamp,
    /// Set by an operator, on the server.
    #[serde(default)]
    pub paused: bool,
    cluster: Option<ClusterInfo>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ConsumerConfig {
    pub filter_subject: String,
    pub ack_wait: u64,
    pub max_batch: Option<NonZeroUsize>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Position {
    pub consumer_seq: u64,
    pub stream_seq: u64,
    last_active: Option<Timestamp>,
}

#[derive(Debug, Deserialize)]
struct ClusterInfo {
    leader: Option<String>,
}

/// Without a leader any replica answers, with whatever it has. One that is still setting a consumer
/// up answers even beside the leader, with zeros and no word of the cluster.
fn is_leaderless(cluster: Option<&ClusterInfo>, replicated: bool) -> bool {
    cluster.map_or(replicated, |cluster| cluster.leader.is_none())
}

impl ConsumerInfo {
    /// Whether the counts may be anything.
    pub(crate) fn is_leaderless(&self, stream: &StreamState) -> bool {
        is_leaderless(self.cluster.as_ref(), stream.replicated)
    }

    /// Whether nobody waits on the consumer, and it has delivered nothing for so long. An operator's
    /// pause counts as use, since it would be lost with the consumer.
    pub(crate) fn is_idle_for(&self, time: Duration) -> bool {
        let is_used = self.num_waiting + self.num_ack_pending > 0 || self.paused;
        !is_used && self.time_since_delivery() >= time
    }

    /// A consumer that has delivered nothing counts from its creation.
    pub(crate) fn time_since_delivery(&self) -> Duration {
        let since = self.delivered.last_active.unwrap_or(self.created);
        self.ts.duration_since(since).try_into().unwrap_or_default()
    }
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct StreamState {
    pub last_seq: u64,
    pub messages: u64,
    /// How many subjects hold a message, whatever the filter.
    #[serde(default)]
    pub num_subjects: u64,
    #[serde(default)]
    pub consumer_count: u64,
    /// How many messages each subject holds.
    #[serde(default)]
    pub subjects: BTreeMap<String, u64>,
    #[serde(skip)]
    pub replicated: bool,
}

impl Backend {
    /// Makes a request about consumers that is safe to repeat, and repeats it if the answer is late.
    /// While a new consumer gets its leader, each server may leave the answer to another.
    pub(crate) async fn insist<F: Future>(&self, request: impl Fn() -> F) -> F::Output {
        let again = async {
            sleep(self.connection.request_timeout() / 4).await;
            request().await
        };
        tokio::select! {
            biased;
            answer = request() => answer,
            answer = again => answer,
        }
    }

    pub(crate) async fn consumer_info(&self, name: &str) -> Result<ConsumerInfo, ApiError> {
        let subject = format!("CONSUMER.INFO.{}.{name}", self.layout.stream);
        self.insist(|| self.connection.api(&subject, &())).await
    }

    pub(crate) async fn consumer_names(&self) -> Result<Vec<String>, BackendError> {
        self.list("NAMES").await
    }

    pub(crate) async fn consumer_infos(&self) -> Result<Vec<ConsumerInfo>, BackendError> {
        self.list("LIST").await
    }

    async fn list<T: DeserializeOwned>(&self, verb: &str) -> Result<Vec<T>, BackendError> {
        #[derive(Deserialize)]
        struct Page<T> {
            total: usize,
            consumers: Option<Vec<T>>,
            #[serde(default)]
            missing: Vec<String>,
        }

        let (subject, mut all) = (format!("CONSUMER.{verb}.{}", self.layout.stream), Vec::new());
        loop {
            let request = json!({ "offset": all.len() });
            let page = self.insist(|| self.ask_stream::<Page<T>>(&subject, &request)).await?;
            let Some(page) = page else { return Ok(Vec::new()) };
            if let Some(name) = page.missing.first() {
                return Err(unavailable(format!("the consumer {name} does not answer")));
            }
            let before = all.len();
            all.extend(page.consumers.into_iter().flatten());
            if all.len() >= page.total || all.len() == before {
                return Ok(all);
            }
        }
    }

    /// The stream's last sequence, and its subjects that match `filter`.
    pub(crate) async fn stream_state(&self, filter: &str) -> Result<StreamState, BackendError> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(default)]
            total: usize,
            state: StreamState,
            config: Config,
            cluster: Option<ClusterInfo>,
            ts: Timestamp,
        }
        #[derive(Deserialize)]
        struct Config {
            num_replicas: u32,
        }

        let subject = format!("STREAM.INFO.{}", self.layout.stream);
        let mut all = StreamState::default();
        loop {
            let before = all.subjects.len();
            let request = json!({ "subjects_filter": filter, "offset": before });
            let asked = Timestamp::now();
            let Some(page) = self.ask_stream::<Page>(&subject, &request).await? else {
                return Ok(all);
            };
            all.replicated = page.config.num_replicas > 1;
            if all.replicated && is_leaderless(page.cluster.as_ref(), true) {
                return Err(unavailable(format!(
                    "the stream {} has no leader",
                    self.layout.stream
                )));
            }
            self.nak_pause.set_clock(asked, page.ts, Timestamp::now());
            all.last_seq = page.state.last_seq;
            all.messages = page.state.messages;
            all.num_subjects = page.state.num_subjects;
            all.consumer_count = page.state.consumer_count;
            all.subjects.extend(page.state.subjects);
            if all.subjects.len() >= page.total || all.subjects.len() == before {
                return Ok(all);
            }
        }
    }

    /// `None` if the stream is gone, and so holds nothing until the next use makes it anew.
    pub(crate) async fn ask_stream<T: DeserializeOwned>(
        &self,
        subject: &str,
        request: &serde_json::Value,
    ) -> Result<Option<T>, BackendError> {
        match self.connection.api(subject, request).await {
            Err(error) if error.is_no_stream() => Ok(None),
            answer => answer.map(Some).map_err(without_doubt),
        }
    }

    /// How many messages the stream holds in each lane of one queue or of all, whoever has
    /// received them, and the state that says so.
    pub(crate) async fn stocked_lanes(
        &self,
        queue: Option<&Queue>,
    ) -> Result<(BTreeMap<Lane, u64>, StreamState), BackendError> {
        let state = self.stream_state(&self.layout.ready_filter(queue)).await?;
        Ok((self.stock_of(&state), state))
    }

    pub(crate) fn stock_of(&self, state: &StreamState) -> BTreeMap<Lane, u64> {
        let mut lanes = BTreeMap::new();
        for (subject, count) in &state.subjects {
            if let Some((lane, _)) = self.layout.parse_lane(subject) {
                *lanes.entry(lane).or_default() += count;
            }
        }
        lanes
    }

    /// The lanes of these queues that hold a message, or have a consumer of any group.
    pub(crate) async fn lanes_of(&self, queues: &[Queue]) -> Result<Vec<Lane>, BackendError> {
        let by_key: HashMap<_, _> = queues.iter().map(|queue| (queue_key(queue), queue)).collect();
        let names = self.consumer_names().await?;
        let (stocked, _) = self.stocked_lanes(queues.first().filter(|_| queues.len() == 1)).await?;
        let lanes: BTreeSet<_> = names
            .iter()
            .filter_map(|name| ConsumerName::parse(name))
            .filter_map(|name| Some(name.lane_in(by_key.get(name.queue_key)?)))
            .chain(stocked.into_keys().filter(|lane| queues.contains(&lane.queue)))
            .collect();
        Ok(lanes.into_iter().collect())
    }

    /// As [`lanes_of`](Self::lanes_of), for all queues.
    pub(crate) async fn every_lane(&self) -> Result<Vec<Lane>, BackendError> {
        let infos = self.consumer_infos().await?;
        let (stocked, _) = self.stocked_lanes(None).await?;
        let lanes: BTreeSet<_> = infos
            .iter()
            .filter_map(|info| Some(self.layout.parse_lane(&info.config.filter_subject)?.0))
            .chain(stocked.into_keys())
            .collect();
        Ok(lanes.into_iter().collect())
    }

    /// A group other than this broker's that has a consumer in the namespace.
    pub(crate) async fn other_group(&self) -> Result<Option<String>, BackendError> {
        let names = self.consumer_names().await?;
        let mut groups = names.iter().filter_map(|name| Some(ConsumerName::parse(name)?.group));
        Ok(groups.find(|&group| group != self.config.group).map(str::to_owned))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_zeros_of_a_replica_that_is_setting_a_consumer_up_are_not_believed() {
        let zero = json!({ "consumer_seq": 0, "stream_seq": 0 });
        let answer = json!({
            "name": "c", "config": {}, "delivered": zero, "ack_floor": zero,
            "num_pending": 0, "num_ack_pending": 0,
        });
        let info = ConsumerInfo::deserialize(answer).unwrap();
        assert!(info.is_leaderless(&StreamState { replicated: true, ..StreamState::default() }));
        assert!(!info.is_leaderless(&StreamState::default()));
    }
}
