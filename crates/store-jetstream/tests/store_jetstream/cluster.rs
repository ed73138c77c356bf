//! Three replicas, where writes can be in flight and a replica can lag.

use futures_util::StreamExt;
use futures_util::future::join_all;
use taskplane_core::store::{Commit, StoredTask, TaskFilter, Watch};
use taskplane_core::{Event, EventKind, Input, TaskState, TaskStore};
use taskplane_nats_harness::Cluster;
use taskplane_testkit::store::{controls, events, following, keys, listing, records};

use crate::support::*;

/// One store as three processes see it, each through another node. The leader's is the first.
async fn through_each_node(cluster: &Cluster) -> Vec<Store> {
    let config = config().with_replicas(3).with_max_events_per_task(None);
    let leader = leader(cluster, &Store::at(cluster.url(), config.clone()).await).await;
    let nodes =
        (0..Cluster::SIZE).map(|offset| cluster.node_url((leader + offset) % Cluster::SIZE));
    join_all(nodes.map(|url| Store::at(url, config.clone()))).await
}

async fn leader(cluster: &Cluster, store: &Store) -> usize {
    cluster.node_named(store.stream_info().await["cluster"]["leader"].as_str().unwrap())
}

/// Emits rising numbers until it is refused. Answers the number confirmed at each position.
async fn emit_until_refused(store: Store, task: StoredTask, from: u64) -> Vec<(u64, u64)> {
    let mut confirmed = Vec::new();
    for n in from.. {
        match store.emit(&task, n).await {
            Commit::Applied(position) => confirmed.push((position, n)),
            Commit::Superseded => break,
            Commit::Gone => panic!("the task is gone"),
        }
    }
    confirmed
}

/// Two processes emit without pause while a third supersedes their attempt, and then the next.
async fn race_appends_with_updates(stores: &[Store], round: usize) {
    let store = |n: usize| stores[(round + n) % stores.len()].clone();
    let mut task = store(0).add(task()).await;
    let followers = [0, 1].map(|n| tokio::spawn(store(n).follow(id(&task)).collect::<Vec<_>>()));
    let mut emitters = Vec::new();
    for (attempt, end) in [(1, fail_with(1, 2, "again")), (2, Input::Cancel)] {
        task = store(0).start(&task).await;
        let mut appended = store(0).watch(Watch::events(id(&task))).await.unwrap();
        for n in [1, 2] {
            let from = (attempt * 10 + n as u64) * 1_000_000;
            emitters.push(tokio::spawn(emit_until_refused(store(n), task.clone(), from)));
        }
        appended.next().await;
        task = store(0).apply(&task, end).await;
    }

    let confirmed = join_all(emitters).await.into_iter().flat_map(Result::unwrap);
    let mut confirmed: Vec<_> = confirmed.collect();
    confirmed.sort_unstable();
    let log: Vec<Event> = store(2).follow(id(&task)).collect().await;
    let emitted = log.iter().filter(|event| event.kind == EventKind::Emitted);
    let logged = emitted.map(|event| (event.seq, event.data.as_ref().unwrap().decode().unwrap()));
    assert_eq!(logged.collect::<Vec<_>>(), confirmed);

    let mut running = None;
    for (event, position) in log.iter().zip(1..) {
        assert_eq!(event.seq, position);
        match event.kind {
            EventKind::Emitted => assert_eq!(Some(event.attempt), running, "at {position}"),
            kind => running = (kind == EventKind::Started).then_some(event.attempt),
        }
    }
    assert_eq!(log.last().unwrap().kind, EventKind::Canceled);
    for follower in followers {
        assert_eq!(follower.await.unwrap(), log);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs NATS: run cargo xtask test"]
async fn appends_that_race_updates_on_three_replicas_give_every_reader_one_log() {
    let cluster = Cluster::start();
    let stores = through_each_node(&cluster).await;
    for round in 0..15 {
        within_a_minute(race_appends_with_updates(&stores, round)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs NATS: run cargo xtask test"]
async fn lists_and_scans_through_a_lagging_replica_see_every_confirmed_write() {
    let cluster = Cluster::start();
    let stores = through_each_node(&cluster).await;
    let (writer, reader) = (&stores[0], &stores[1]);
    let lagging = (leader(&cluster, writer).await + 1) % Cluster::SIZE;
    for _ in 0..5 {
        let (finished, deleted) = (writer.running().await, writer.running().await);
        cluster.pause(lagging);
        // Large records take the replica a while to catch up with.
        let mut ballast = Vec::new();
        for _ in 0..8 {
            let mut large = task();
            (large.name, large.payload) = ("large".parse().unwrap(), text(100_000));
            ballast.push(id(&writer.add(large).await));
        }
        writer.apply(&finished, complete()).await;
        writer.delete(id(&deleted)).await.unwrap();
        let added = writer.add(task()).await;
        cluster.resume(lagging);

        let small = TaskFilter::default().with_name(task().name);
        let working = in_state(TaskState::Working);
        let (listed, scanned, counted) =
            tokio::join!(reader.listed(small), reader.unfinished(), reader.count(&working));
        assert_eq!(listed, [id(&added), id(&finished)]);
        assert_eq!((scanned.last(), counted.unwrap()), (Some(&id(&added)), 0));
        for id in ballast.into_iter().chain(listed) {
            writer.delete(id).await.unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_watcher_is_woken_after_the_leader_is_lost_though_its_own_connection_stays_up() {
    let mut cluster = Cluster::start();
    let stores = through_each_node(&cluster).await;
    let store = &stores[1];
    let mut changes = store.watch(Watch::record(task().id)).await.unwrap();

    let leader = leader(&cluster, store).await;
    cluster.kill(leader);
    // Nothing has been written, but the leader could have died between a write and announcing it.
    assert_eq!(within_a_minute(changes.next()).await, Some(()));
}

#[test]
#[ignore = "needs NATS: run cargo xtask test"]
fn the_races_of_the_conformance_suite_hold_on_three_replicas() {
    let cluster = Cluster::start();
    let fixture = async |settings| open_for_suite(&cluster.url(), 3, settings).await;
    taskplane_testkit::run_case(async {
        records::one_of_many_racing_updates_wins(&fixture).await;
        records::data_as_large_as_the_store_admits_is_kept(&fixture).await;
        keys::a_hundred_racing_creates_on_one_key_make_one_task(&fixture).await;
        keys::racing_sends_of_one_create_all_answer_its_task(&fixture).await;
        events::a_handler_that_emits_without_pause_cannot_starve_a_cancel(&fixture).await;
        following::a_follower_racing_a_short_log_is_told_of_every_position(&fixture).await;
        listing::a_scan_beside_writers_passes_over_no_task(&fixture).await;
        controls::one_of_many_racing_control_writes_wins(&fixture).await;
    });
}
