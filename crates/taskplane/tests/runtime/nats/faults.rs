//! Servers that are wrong, full, restarted or tampered with.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use taskplane::jetstream::{
    ConnectOptions, Connection, JetStreamBroker, JetStreamBrokerConfig, StreamRetentionConfig,
    async_nats,
};
use taskplane::memory::InMemoryTaskStore;
use taskplane::{Context, Error, ErrorKind, EventItem, Json, Runtime, TaskError, TaskState};
use taskplane_nats_harness::{OldServer, Server, namespace, url};
use taskplane_testkit::eventually;
use tokio::sync::watch;

use super::{connect, queue_stream};
use crate::rig::{Job, double, json, soon};

#[track_caller]
fn assert_backend<T: std::fmt::Debug>(answer: Result<T, Error>, kind: ErrorKind, says: &str) {
    match answer {
        Err(Error::Backend(error)) if error.kind() == kind && error.to_string().contains(says) => {}
        other => panic!("expected {kind:?} saying {says:?}, but got {other:?}"),
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn connect_names_what_is_wrong_with_the_server() {
    let plain = Server::builder().without_jetstream().start();
    assert_backend(Runtime::connect(plain.url()).await, ErrorKind::Configuration, "JetStream");

    let old = OldServer::start();
    assert_backend(Runtime::connect(old.url()).await, ErrorKind::Configuration, "2.12");

    let mut guarded = Server::builder().token("right").start();
    let with = |token| ConnectOptions::new(guarded.url()).token(token);
    assert_backend(Runtime::connect(with("wrong")).await, ErrorKind::Unauthorized, "credentials");
    Runtime::connect(with("right")).await.unwrap().ping().await.unwrap();

    guarded.kill();
    assert_backend(Runtime::connect(guarded.url()).await, ErrorKind::Unavailable, "127.0.0.1");
}

#[tokio::test]
async fn placement_is_checked_before_anything_connects() {
    let misplaced = Runtime::builder().namespace("billing").build().await;
    assert!(matches!(misplaced, Err(Error::Invalid(e)) if e.to_string().contains("connect")));
    let misnamed = Runtime::builder().namespace("a b").connect("not a url").await;
    assert!(matches!(misnamed, Err(Error::Invalid(e)) if e.what() == "namespace"));
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_runtime_refuses_a_queue_stream_with_another_retention_policy() {
    let (nats, namespace) = (Connection::connect(url()).await.unwrap(), namespace());
    let config = JetStreamBrokerConfig::default()
        .with_namespace(namespace.parse().unwrap())
        .with_retention(StreamRetentionConfig::Interest);
    JetStreamBroker::open(nats.clone(), config).await.unwrap();

    let runtime = Runtime::builder().namespace(&namespace).connect_with(nats).await;
    assert_backend(runtime, ErrorKind::Configuration, "retention");
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_live_runtime_keeps_one_with_another_store_off_its_queues() {
    let namespace = namespace();
    let _live = connect(&url(), &namespace).await;
    let other = Runtime::builder().namespace(&namespace).store(Arc::new(InMemoryTaskStore::new()));
    assert_backend(other.connect(url()).await, ErrorKind::Configuration, "store");
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_runtime_works_on_the_caller_s_own_client() {
    let nats = Connection::from_client(async_nats::connect(url()).await.unwrap()).await.unwrap();
    let runtime = Runtime::builder().namespace(namespace()).connect_with(nats).await.unwrap();
    let _worker = runtime.worker().register(double).start().await.unwrap();
    assert_eq!(soon(runtime.submit(Job(4)).await.unwrap().result()).await.unwrap(), 8);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn full_storage_refuses_submits_and_keeps_what_it_accepted() {
    let server = Server::builder().store_limit(2 << 20).start();
    let runtime = Runtime::connect(server.url()).await.unwrap();
    let payload = Json::encode(&"x".repeat(100_000)).unwrap();
    let mut accepted = Vec::new();
    let refusal = loop {
        match runtime.submit_json("big", payload.clone()).await {
            Ok(handle) if accepted.len() < 100 => accepted.push(handle),
            other => break other,
        }
    };
    // If the record was the last thing to fit, there is no room to reject it either.
    let refusal = refusal.map_err(|error| match error {
        Error::OutcomeUnknown { source, .. } => Error::Backend(source),
        error => error,
    });
    assert_backend(refusal, ErrorKind::Full, "storage is full");
    assert!(!accepted.is_empty());
    for handle in accepted {
        assert_eq!(handle.status().await.unwrap().state(), TaskState::Submitted);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_worker_whose_consumer_is_deleted_makes_it_again_and_carries_on() {
    let server = Server::start();
    let (runtime, nats) = (Runtime::connect(server.url()), Connection::connect(server.url()));
    let (runtime, nats) = (runtime.await.unwrap(), nats.await.unwrap());
    let _worker = runtime.worker().register(double).start().await.unwrap();
    let stream = nats.jetstream().get_stream(queue_stream(&nats, "taskplane").await).await.unwrap();

    for round in 0..2 {
        for name in stream.consumer_names().try_collect::<Vec<_>>().await.unwrap() {
            stream.delete_consumer(&name).await.unwrap();
        }
        let handle = runtime.submit(Job(round)).await.unwrap();
        assert_eq!(soon(handle.result()).await.unwrap(), round * 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_server_restart_under_load_loses_no_task_and_no_follower() {
    let mut server = Server::start();
    let (producer, consumer) = (Runtime::connect(server.url()), Runtime::connect(server.url()));
    let (producer, consumer) = (producer.await.unwrap(), consumer.await.unwrap());
    let (finish, finished) = watch::channel(false);
    let chatter = move |_, cx: Context| {
        let finished = finished.clone();
        async move {
            while !*finished.borrow() {
                cx.emit(&"tick").await?;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Ok::<_, TaskError>(json(0))
        }
    };
    let worker = consumer.worker().register(double).register_json("chatter", chatter);
    let _worker = worker.lease(Duration::from_secs(2)).start().await.unwrap();

    let mut events = producer.submit_json("chatter", json(0)).await.unwrap().events();
    let follower = tokio::spawn(async move {
        let (mut position, mut last) = (0, None);
        while let Some(item) = events.next().await {
            match item.unwrap() {
                EventItem::Event(event) => {
                    assert_eq!(event.seq, position + 1);
                    (position, last) = (event.seq, Some(event.kind));
                }
                EventItem::Gap(gap) => position = gap.last,
            }
        }
        last
    });
    let (accept, accepted) = watch::channel(Vec::new());
    let load = tokio::spawn(async move {
        for number in 0.. {
            // What was refused or left in doubt during the outage was never promised.
            if let Ok(handle) = producer.submit(Job(number)).await {
                accept.send_modify(|handles| handles.push((number, handle)));
            }
        }
    });

    for _ in 0..2 {
        let goal = accepted.borrow().len() + 200;
        eventually("more submits", async || accepted.borrow().len() >= goal).await;
        server = tokio::task::spawn_blocking(move || (server.restart(), server).1).await.unwrap();
    }
    let goal = accepted.borrow().len() + 50;
    eventually("submits after the restarts", async || accepted.borrow().len() >= goal).await;
    load.abort();
    finish.send(true).unwrap();

    let handles = accepted.borrow().clone();
    for (number, handle) in handles {
        assert_eq!(soon(handle.result()).await.unwrap(), number * 2);
    }
    assert_eq!(soon(follower).await.unwrap(), Some(taskplane::EventKind::Completed));
}
