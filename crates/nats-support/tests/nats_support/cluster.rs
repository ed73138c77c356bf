use std::time::Duration;

use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use futures_util::future::join_all;
use taskplane_core::ErrorKind;
use taskplane_nats_harness::{Cluster, Proxy, Server};
use taskplane_nats_support::Published::{Stored, WrongLastSequence};
use taskplane_nats_support::{ConnectOptions, Connection};

use crate::streams::race_to_create;
use crate::{connect, created, expecting, fresh_stream, subject, until, write};

fn replicated() -> Config {
    Config { num_replicas: Cluster::SIZE, ..fresh_stream() }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn twenty_clients_get_one_stream_from_a_cluster_that_is_still_electing() {
    let cluster = Cluster::start();
    race_to_create(&cluster.url(), &replicated()).await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_new_stream_takes_writes_as_soon_as_it_is_set_up() {
    const CLIENTS: usize = 60;
    let cluster = Cluster::start();
    let nodes =
        join_all((0..Cluster::SIZE).map(async |n| connect(&cluster.node_url(n)).await)).await;
    // The cluster elects its own leader first.
    created(&nodes[0], replicated()).await;
    join_all((0..10).map(async |round| {
        let stream = replicated();
        // They come one by one, so that some ask just as the stream gets its leader.
        let verdicts =
            join_all(nodes.iter().cycle().take(CLIENTS).zip(0..).map(async |(nats, turn)| {
                tokio::time::sleep(Duration::from_millis(150 * round + 2 * turn)).await;
                nats.ensure_stream(stream.clone()).await.unwrap();
                write(nats, &stream, "first").await.unwrap()
            }))
            .await;
        // Setting up has stored nothing of its own.
        assert!((1..=CLIENTS as u64).all(|sequence| verdicts.contains(&Stored { sequence })));
    }))
    .await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn setting_up_waits_until_a_new_stream_hears_its_subjects() {
    let cluster = Cluster::start();
    let (proxy, stream) = (Proxy::start(&cluster.node_url(0)), replicated());
    let nats = connect(&proxy.url()).await;
    proxy.misroute(&subject(&stream, ""), 2);
    nats.ensure_stream(stream.clone()).await.unwrap();
    assert_eq!(write(&nats, &stream, "first").await.unwrap(), Stored { sequence: 1 });
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn an_account_that_may_not_write_to_a_new_stream_can_still_open_it() {
    let settings = Server::builder().config(
        r#"authorization { users: [
            { user: owner, password: s3cret }
            { user: reader, password: s3cret, permissions: { publish: "$JS.API.>" } }
        ] }"#,
    );
    let cluster = Cluster::start_with(&settings);
    let url = |user| cluster.node_url(0).replace("://", &format!("://{user}:s3cret@"));
    let stream = created(&connect(&url("owner")).await, replicated()).await;
    let reader = Connection::connect(ConnectOptions::new(url("reader"))).await.unwrap();
    assert_eq!(reader.ensure_stream(stream.clone()).await.unwrap().config.name, stream.name);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn of_writes_racing_on_a_cluster_one_wins_and_the_losers_can_read_it() {
    let cluster = Cluster::start();
    let nats = connect(&cluster.url()).await;
    let stream = created(&nats, replicated()).await;
    for round in 1..=20 {
        let to = subject(&stream, &round.to_string());
        let verdicts = join_all((0..8).map(async |_| {
            let verdict = nats.publish(to.clone(), expecting(0), Bytes::new()).await.unwrap();
            assert!(nats.last_message(&stream.name, &to).await.unwrap().is_some());
            verdict
        }));
        let mut verdicts = verdicts.await;
        verdicts.retain(|verdict| *verdict != WrongLastSequence);
        assert_eq!(verdicts, [Stored { sequence: round }]);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn no_write_that_was_refused_while_the_leader_was_lost_is_stored() {
    let mut cluster = Cluster::start();
    let stream = replicated();
    let info = connect(&cluster.url()).await.ensure_stream(stream.clone()).await.unwrap();
    let leader = cluster.node_named(&info.cluster.unwrap().leader.unwrap());
    let follower = (leader + 1) % Cluster::SIZE;
    let options = ConnectOptions::new(cluster.node_url(follower));
    let nats = Connection::connect(options).await.unwrap();

    // A frozen leader takes a write and never answers; a dead one takes none.
    cluster.pause(leader);
    if let Err(error) = write(&nats, &stream, "frozen").await {
        assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
    }
    cluster.resume(leader);
    cluster.kill(leader);

    let (mut attempts, mut refused) = (0, Vec::new());
    until(async || {
        attempts += 1;
        let result = write(&nats, &stream, &attempts.to_string()).await;
        if result.as_ref().is_err_and(|error| error.kind() != ErrorKind::OutcomeUnknown) {
            refused.push(subject(&stream, &attempts.to_string()));
        }
        result.is_ok()
    })
    .await;

    cluster.restart(leader);
    for to in refused {
        let read = async || nats.last_message(&stream.name, &to).await;
        until(async || read().await.inspect(|found| assert!(found.is_none())).is_ok()).await;
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_leader_that_is_cut_off_confirms_no_write_until_it_rejoins() {
    let cluster = Cluster::start();
    let stream = replicated();
    let info = connect(&cluster.url()).await.ensure_stream(stream.clone()).await.unwrap();
    let leader = cluster.node_named(&info.cluster.unwrap().leader.unwrap());
    let alone = connect(&cluster.node_url(leader)).await;
    let with_majority = connect(&cluster.node_url((leader + 1) % Cluster::SIZE)).await;

    cluster.isolate(leader);
    assert!(write(&alone, &stream, "alone").await.is_err());
    until(async || write(&with_majority, &stream, "majority").await.is_ok()).await;
    // Its clients still reach it.
    alone.client().flush().await.unwrap();

    cluster.rejoin(leader);
    until(async || write(&alone, &stream, "rejoined").await.is_ok()).await;
}
