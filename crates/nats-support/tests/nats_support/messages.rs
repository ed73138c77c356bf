use async_nats::HeaderMap;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use bytes::Bytes;
use taskplane_core::ErrorKind::{Full, InvalidRequest, TooLarge, Unavailable};
use taskplane_nats_harness::{self as harness, Proxy, Server};
use taskplane_nats_support::Published::{Stored, WrongLastSequence};
use taskplane_nats_support::{Message, escape};

use crate::{assert_fails, connect, created, expecting, fresh_stream, header, subject, write};

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_message_is_written_and_read_back_with_one_request_each() {
    let proxy = Proxy::start(&harness::url());
    let nats = connect(&proxy.url()).await;
    let stream = created(&nats, fresh_stream()).await;
    let (to, payload) =
        (subject(&stream, &escape("a b.>")), Bytes::from_static(b"\0\xff\r\nPUB x 1"));
    proxy.reset_counts();

    let published = nats.publish(to.clone(), header("Due", "12:30"), payload.clone()).await;
    assert_eq!(published.unwrap(), Stored { sequence: 1 });
    let message = nats.last_message(&stream.name, &to).await.unwrap().unwrap();
    assert_eq!((&message.subject, message.sequence, &message.payload), (&to, 1, &payload));
    assert_eq!(message.headers, header("Due", "12:30"));
    let from_leader = format!("$JS.API.STREAM.MSG.GET.{}", stream.name);
    assert_eq!(proxy.published(), [(to, 1), (from_leader, 1)].into());
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn reads_find_the_last_the_numbered_and_the_next_message() {
    let nats = connect(&harness::url()).await;
    let stream = created(&nats, fresh_stream()).await;
    for token in ["a", "b", "a"] {
        let _ = write(&nats, &stream, token).await.unwrap();
    }
    let (name, a) = (&stream.name, subject(&stream, "a"));
    let sequence = |read: Result<Option<Message>, _>| read.unwrap().map(|found| found.sequence);

    assert_eq!(sequence(nats.last_message(name, &a).await), Some(3));
    assert_eq!(sequence(nats.last_message(name, &subject(&stream, "c")).await), None);
    for (at, exact, next) in
        [(0, None, Some(1)), (2, Some(2), Some(3)), (3, Some(3), Some(3)), (4, None, None)]
    {
        assert_eq!(sequence(nats.message_at(name, at).await), exact);
        assert_eq!(sequence(nats.next_message(name, at, &a).await), next);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_missing_stream_is_unavailable_rather_than_empty() {
    let nats = connect(&harness::url()).await;
    let stream = fresh_stream();
    assert_fails(write(&nats, &stream, "a").await, Unavailable, "stream is missing");
    assert_fails(nats.message_at(&stream.name, 1).await, Unavailable, "stream not found");
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_conditional_write_lands_only_on_the_expected_sequence() {
    let nats = connect(&harness::url()).await;
    let to = subject(&created(&nats, fresh_stream()).await, "a");
    for (expected, verdict) in
        [(0, Stored { sequence: 1 }), (0, WrongLastSequence), (1, Stored { sequence: 2 })]
    {
        let published = nats.publish(to.clone(), expecting(expected), Bytes::new()).await;
        assert_eq!(published.unwrap(), verdict);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_repeated_message_id_gives_the_first_sequence() {
    let nats = connect(&harness::url()).await;
    let to = subject(&created(&nats, fresh_stream()).await, "a");
    for _ in 0..2 {
        let published = nats.publish(to.clone(), header("Nats-Msg-Id", 7), Bytes::new()).await;
        assert_eq!(published.unwrap(), Stored { sequence: 1 });
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn what_would_make_the_server_hang_up_is_never_sent() {
    let server = Server::builder().max_payload(4096).start();
    let proxy = Proxy::start(&server.url());
    let nats = connect(&proxy.url()).await;
    let stream = created(&nats, fresh_stream()).await;
    let (to, largest) = (subject(&stream, "a"), Bytes::from(vec![0; nats.max_payload()]));

    assert_fails(nats.publish(to.clone(), expecting(0), largest.clone()).await, TooLarge, "4096");
    assert_fails(write(&nats, &stream, &"a".repeat(5000)).await, TooLarge, "subject");
    assert_fails(write(&nats, &stream, "a b").await, InvalidRequest, "not a NATS subject");
    assert_eq!(nats.publish(to, HeaderMap::new(), largest).await.unwrap(), Stored { sequence: 1 });
    assert_eq!(proxy.count("taskplane."), 1);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_stream_at_its_limit_is_full() {
    let nats = connect(&harness::url()).await;
    let config = Config { max_messages: 1, discard: DiscardPolicy::New, ..fresh_stream() };
    let stream = created(&nats, config).await;
    assert_eq!(write(&nats, &stream, "a").await.unwrap(), Stored { sequence: 1 });
    assert_fails(write(&nats, &stream, "b").await, Full, "storage is full");
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_server_out_of_storage_is_full_and_keeps_exactly_what_it_confirmed() {
    let server = Server::builder().store_limit(1 << 20).start();
    let nats = connect(&server.url()).await;
    let stream = created(&nats, fresh_stream()).await;
    let to = subject(&stream, "a");
    let mut confirmed = 0;
    let refused = loop {
        match nats.publish(to.clone(), HeaderMap::new(), vec![0; 100_000].into()).await {
            Ok(_) if confirmed < 100 => confirmed += 1,
            other => break other,
        }
    };
    assert_fails(refused, Full, "storage is full");
    assert_eq!(nats.last_message(&stream.name, &to).await.unwrap().unwrap().sequence, confirmed);
}
