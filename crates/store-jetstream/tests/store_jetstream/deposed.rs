//! Reads that a deposed leader answers, while writes already reach its successor.
//!
//! A partition that heals leaves a cluster so, because the connections between two servers recover
//! one by one. That cannot be had at will, so a stand-in answers from what the stream once held.

use futures_util::StreamExt;
use futures_util::future::join_all;
use serde_json::{Value, json};
use taskplane_core::store::{Commit, EventRead, ReadEvents};
use taskplane_core::{Input, TaskState, TaskStore, Timestamp};
use taskplane_nats_harness::{Cluster, Proxy};
use taskplane_store_jetstream::JetStreamStoreConfig;
use taskplane_testkit::eventually;

use crate::support::*;

/// More than any call would make if it merely read again.
const STALE_READS: usize = 5;

/// One store, as a process beside the successor sees it, and one beside the deposed leader.
struct Healing {
    current: Store,
    misled: Store,
    proxy: Proxy,
    stand_in: String,
}

impl Healing {
    async fn new(cluster: &Cluster, config: JetStreamStoreConfig) -> Self {
        let (config, proxy) = (config.with_replicas(3), Proxy::start(&cluster.node_url(0)));
        let current = Store::at(cluster.node_url(0), config.clone()).await;
        let misled = Store::at(proxy.url(), config).await;
        let stand_in = current.config.namespace.subject("deposed");
        Self { current, misled, proxy, stand_in }
    }

    /// Asked for a subject's latest message, the stand-in knows of nothing written from now on.
    async fn depose(&self) {
        let nats = self.current.nats.clone();
        let mut requests = nats.client().subscribe(self.stand_in.clone()).await.unwrap();
        let get = format!("STREAM.MSG.GET.{}", self.current.stream());
        let mut held = Vec::new();
        for message in self.current.messages().await {
            let reply: Value = nats.api(&get, &json!({ "seq": message.sequence })).await.unwrap();
            held.push((message.subject, reply));
        }
        tokio::spawn(async move {
            let (client, leader) = (nats.client(), format!("$JS.API.{get}"));
            let nothing = json!({ "error": { "code": 404, "err_code": 10037 } });
            while let Some(request) = requests.next().await {
                let query: Value = serde_json::from_slice(&request.payload).unwrap();
                let inbox = request.reply.unwrap();
                let Some(filter) = query["last_by_subj"].as_str() else {
                    client
                        .publish_with_reply(leader.clone(), inbox, request.payload)
                        .await
                        .unwrap();
                    continue;
                };
                let last = held.iter().rfind(|(subject, _)| match filter.strip_suffix('>') {
                    Some(prefix) => subject.starts_with(prefix),
                    None => subject == filter,
                });
                let reply = last.map_or(&nothing, |(_, reply)| reply).to_string();
                client.publish(inbox, reply.into()).await.unwrap();
            }
        });
    }

    /// The store whose next reads go to the stand-in.
    fn misled(&self) -> &Store {
        self.misled_after(0)
    }

    /// As [`misled`](Self::misled), once the successor has answered this many.
    fn misled_after(&self, spared: usize) -> &Store {
        self.proxy.redirect_after(spared, "$JS.API.STREAM.MSG.GET.", STALE_READS, &self.stand_in);
        &self.misled
    }
}

/// The positions of the events that a read gives, and of the log's last.
async fn positions(store: &Store, request: ReadEvents) -> (Vec<u64>, u64) {
    match store.read_events(&request).await.unwrap() {
        EventRead::Events(batch) => (batch.events.iter().map(|e| e.seq).collect(), batch.last_seq),
        other => panic!("expected events, got {other:?}"),
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_deposed_leader_makes_no_task_or_event_go_missing() {
    let cluster = Cluster::start();
    let healing = Healing::new(&cluster, config()).await;
    let store = &healing.current;
    let (waiting, running) = (store.add(task()).await, store.running().await);
    healing.depose().await;

    let new = store.add(task()).await;
    assert_eq!(healing.misled().state(id(&new)).await, Some(TaskState::Submitted));
    assert_eq!(positions(healing.misled(), ReadEvents::new(id(&new), 0)).await, (vec![1], 1));

    // A reader resumes beyond the end of the log that the stand-in has.
    let started = store.start(&waiting).await;
    store.emit(&started, 0).await.applied().unwrap();
    assert_eq!(positions(healing.misled(), ReadEvents::new(id(&started), 2)).await, (vec![3], 3));

    // The head is the latest, and the record that is read next is not.
    let read = positions(healing.misled_after(1), ReadEvents::new(id(&started), 1)).await;
    assert_eq!(read, (vec![2, 3], 3));

    // The head is the latest, and the slot that is read next is still empty.
    for n in 0..2 {
        store.emit(&running, n).await.applied().unwrap();
    }
    let read = positions(healing.misled_after(1), ReadEvents::new(id(&running), 2)).await;
    assert_eq!(read, (vec![3, 4], 4));
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_deposed_leader_makes_no_running_attempt_count_as_superseded() {
    let cluster = Cluster::start();
    let healing = Healing::new(&cluster, config()).await;
    let store = &healing.current;
    let waiting = [store.add(task()).await, store.add(task()).await];
    healing.depose().await;

    let emitting = store.start(&waiting[0]).await;
    assert_eq!(healing.misled().emit(&emitting, 0).await, Commit::Applied(3));

    // An event that it has not heard of makes the update look at the head.
    let ending = store.start(&waiting[1]).await;
    store.emit(&ending, 0).await.applied().unwrap();
    let commit = healing.misled().try_apply(&ending, complete()).await.unwrap();
    assert!(matches!(commit, Commit::Applied(_)), "{commit:?}");
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_deposed_leader_keeps_no_key_from_being_released() {
    let cluster = Cluster::start();
    let healing = Healing::new(&cluster, config()).await;
    let store = &healing.current;
    let claim = async |key| store.add(keyed(key)).await.record().key_claim().unwrap();
    let earlier = claim("reused").await;
    healing.depose().await;

    assert!(store.release_idempotency_key(&earlier).await.unwrap());
    for key in ["new", "reused"] {
        let claim = claim(key).await;
        assert!(healing.misled().release_idempotency_key(&claim).await.unwrap(), "{key}");
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_deposed_leader_keeps_no_expired_task_from_being_swept() {
    let cluster = Cluster::start();
    let healing = Healing::new(&cluster, config().with_task_ttl(SECOND)).await;
    let store = &healing.current;
    healing.depose().await;

    let task = store.talkative(1).await;
    store.apply(&task, complete()).await;
    let ended = store.messages().await.pop().unwrap().time;
    eventually("the task to be due", async || {
        let now: Timestamp = store.stream_info().await["ts"].as_str().unwrap().parse().unwrap();
        now >= ended + SECOND
    })
    .await;
    assert_eq!(healing.misled().run_eviction().await.unwrap(), 1);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn what_is_really_missing_is_confirmed_to_many_who_ask_at_once() {
    let cluster = Cluster::start();
    let store = Store::at(cluster.url(), config().with_replicas(3)).await;
    let (unknown, canceled) = (task().id, store.running().await);
    store.apply(&canceled, Input::Cancel).await;

    let askers = (0..100).map(async |_| {
        assert_eq!(store.state(unknown).await, None);
        assert_eq!(positions(&store, ReadEvents::new(id(&canceled), 9)).await, (vec![], 3));
    });
    join_all(askers).await;
    assert_eq!(store.emit(&canceled, 0).await, Commit::Superseded);
}
