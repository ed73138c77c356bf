use std::time::Duration;

use async_nats::connection::State;
use futures_util::StreamExt;
use taskplane_core::ErrorKind::{OutcomeUnknown, Unavailable};
use taskplane_nats_harness::{self as harness, Proxy, Server};
use taskplane_nats_support::Published::Stored;
use taskplane_nats_support::{ConnectOptions, Connection};

use crate::{assert_fails, connect, created, fresh_stream, soon, until, write};

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_write_whose_reply_is_lost_has_an_unknown_outcome() {
    let direct = connect(&harness::url()).await;
    let stream = created(&direct, fresh_stream()).await;
    let proxy = Proxy::start(&harness::url());
    let options = ConnectOptions::new(proxy.url()).request_timeout(Duration::from_millis(300));
    let nats = Connection::connect(options).await.unwrap();

    proxy.swallow_replies();
    assert_fails(write(&nats, &stream, "a").await, OutcomeUnknown, "did not answer");
    until(async || direct.message_at(&stream.name, 1).await.unwrap().is_some()).await;
    assert_fails(nats.message_at(&stream.name, 1).await, Unavailable, "did not answer");
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_write_refused_while_disconnected_never_lands() {
    let proxy = Proxy::start(&harness::url());
    let nats = connect(&proxy.url()).await;
    let stream = created(&nats, fresh_stream()).await;
    let mut disruptions = nats.disruptions();

    proxy.cut();
    until(async || nats.client().connection_state() == State::Disconnected).await;
    assert_fails(write(&nats, &stream, "a").await, Unavailable, "not connected");
    assert!(!disruptions.has_changed().unwrap());

    proxy.restore();
    soon(disruptions.changed()).await.unwrap();
    assert_eq!(write(&nats, &stream, "b").await.unwrap(), Stored { sequence: 1 });
    assert!(!nats.disruptions().has_changed().unwrap());
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn both_kinds_of_connection_report_a_restart_and_carry_on() {
    let mut server = Server::start();
    let ours = connect(&server.url()).await;
    let client = async_nats::connect(server.url()).await.unwrap();
    let theirs = Connection::from_client(client).await.unwrap();
    let stream = created(&ours, fresh_stream()).await;
    assert_eq!(write(&ours, &stream, "a").await.unwrap(), Stored { sequence: 1 });
    let watched = [(&ours, ours.disruptions(), 2), (&theirs, theirs.disruptions(), 3)];

    server.restart();
    for (nats, mut disruptions, sequence) in watched {
        soon(disruptions.changed()).await.unwrap();
        assert_eq!(write(nats, &stream, "a").await.unwrap(), Stored { sequence });
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_message_dropped_for_a_slow_subscriber_is_a_disruption() {
    let nats = connect(&harness::url()).await;
    let disruptions = nats.disruptions();
    let inbox = nats.client().new_inbox();
    let mut unread = nats.client().subscribe(inbox.clone()).await.unwrap();
    until(async || {
        for _ in 0..10_000 {
            nats.client().publish(inbox.clone(), "".into()).await.unwrap();
        }
        disruptions.has_changed().unwrap()
    })
    .await;
    assert!(unread.next().await.is_some());
    assert_eq!(nats.client().statistics().connects.load(std::sync::atomic::Ordering::Relaxed), 1);
}
