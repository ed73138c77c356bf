use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use taskplane_broker_jetstream::StreamRetentionConfig::Interest;
use taskplane_broker_jetstream::{ConnectOptions, Connection, JetStreamBroker, Storage};
use taskplane_core::broker::{Demand, Subscribe};
use taskplane_core::{Broker, CancellationToken, ErrorKind, Priority, Timestamp};
use taskplane_nats_harness::{Proxy, Server};
use taskplane_testkit::eventually;
use tokio::time::timeout;

use crate::support::*;

const PULLS: &str = "$JS.API.CONSUMER.MSG.NEXT.";

/// A broker behind the proxy that soon gives up on a request.
async fn impatient(site: &Site, proxy: &Proxy) -> JetStreamBroker {
    let options = ConnectOptions::new(proxy.url()).request_timeout(Duration::from_secs(2));
    let connection = Connection::connect(options).await.unwrap();
    JetStreamBroker::open(connection, site.config.clone()).await.unwrap()
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_worker_recreates_consumers_that_are_deleted_under_it() {
    let site = Site::shared();
    let broker = site.open().await;
    let mut worker = Worker::of(&broker).await;
    let unacknowledged = put(&broker, job_of("ada")).await;
    worker.lease(1).await;
    worker.gets_nothing().await;
    site.delete_consumers().await;
    assert_eq!(worker.work(1).await, [unacknowledged]);

    // This time no pull stands on the lane, so the worker learns of it from its next one.
    site.comes_to_hold(0).await;
    site.delete_consumers().await;
    site.publish("ready.jobs.normal.0", include_bytes!("golden/plain.v1").as_slice()).await;
    assert_eq!(worker.work(1).await[0].dispatch(), 3);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_backlog_whose_consumer_was_deleted_is_still_counted_and_found() {
    let site = Site::shared();
    let id = put(&site.open().await, job_with(|route| route.priority = Priority::Low)).await;
    site.delete_consumers().await;
    let broker = site.open().await;
    let stats = broker.stats(None).await.unwrap();
    assert_eq!((stats[0].ready, stats[0].lanes.len()), (1, 1));
    assert_eq!(Worker::of(&broker).await.work(1).await, [id]);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_publish_that_the_stream_refuses_is_an_error_for_that_route_alone() {
    let site = Site::shared();
    let broker = site.open().await;
    let mut config = site.stream_info().await["config"].take();
    config["max_msg_size"] = 500.into();
    site.api("STREAM.UPDATE", "", config).await;
    let routes = [job(), job_with(|route| route.hint = Some(vec![0; 1_000].into())), job()];
    let results = broker.route_batch(routes.to_vec()).await;
    let kinds: Vec<_> = results.into_iter().map(|result| result.map_err(|it| it.kind())).collect();
    assert_eq!(kinds, [Ok(()), Err(ErrorKind::TooLarge), Ok(())]);
    assert_eq!(drain(&broker).await, [routes[0].invocation, routes[2].invocation]);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn full_storage_refuses_a_route_and_loses_nothing() {
    let server = Server::builder().store_limit(200_000).start();
    let broker = Site::at(server.url()).open().await;
    let mut accepted = Vec::new();
    let error = loop {
        let route = job_with(|route| route.hint = Some(vec![0; 10_000].into()));
        match broker.route(route.clone()).await {
            Ok(()) => accepted.push(route.invocation),
            Err(error) => break error,
        }
        assert!(accepted.len() < 100);
    };
    assert_eq!(error.kind(), ErrorKind::Full, "{error}");
    assert_eq!(drain(&broker).await, accepted);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_route_is_in_doubt_only_if_its_own_publish_went_unanswered() {
    let site = Site::shared();
    site.open().await;
    let proxy = Proxy::start(&site.url);
    let broker = impatient(&site, &proxy).await;
    put(&broker, job()).await;
    proxy.swallow_replies();
    let new_lane = job_with(|route| route.priority = Priority::Low);
    let (known, unknown) = tokio::join!(
        broker.route_batch((0..1_000).map(|_| job()).collect()),
        broker.route(new_lane)
    );
    assert_eq!(unknown.unwrap_err().kind(), ErrorKind::Unavailable);
    let kinds: Vec<_> = known.into_iter().map(|result| result.unwrap_err().kind()).collect();
    let in_doubt = kinds.iter().filter(|&&kind| kind == ErrorKind::OutcomeUnknown).count();
    assert!(kinds.len() == 1_000 && (1..1_000).contains(&in_doubt));
    site.comes_to_hold(1 + in_doubt as u64).await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_pull_whose_delivery_was_lost_is_sent_again() {
    let site = Site::shared();
    let proxy = Proxy::start(&site.url);
    let producer = site.open().await;
    let mut worker = Worker::of(&Site { url: proxy.url(), ..site.clone() }.open().await).await;
    let first = put(&producer, job()).await;
    assert_eq!(worker.work(1).await, [first]);
    let standing = async || {
        worker.gets_nothing().await;
        let name = format!(".{}", site.consumers().await[0]);
        site.api("CONSUMER.INFO", &name, Value::Null).await["num_waiting"] == 1
    };
    eventually("a pull to stand", standing).await;
    proxy.swallow_replies();
    put(&producer, job()).await;
    comes_to_count(&producer, [0, 1, 0]).await;
    eventually("the proxy to have seen it", async || proxy.swallowed() > 0).await;
    proxy.restore();
    put(&producer, job()).await;
    worker.work(1).await;
}

/// So it goes in a cluster while another process makes the same consumer.
#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_request_about_consumers_that_no_server_answers_is_sent_again() {
    join_all(["INFO", "CREATE", "LIST"].map(async |verb| {
        let site = Site::shared();
        let proxy = Proxy::start(&site.url);
        let broker = Site { url: proxy.url(), ..site }.open().await;
        let requests = format!("$JS.API.CONSUMER.{verb}.");
        proxy.lose(&requests, 1);
        put(&broker, job()).await;
        eventually("a count", async || broker.count_invocations(None).await.unwrap() == 1).await;
        assert!(proxy.count(&requests) > 1, "{verb}");
    }))
    .await;
}

/// So it goes in a cluster that has named a consumer's leader and does not route to it yet.
#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_pull_that_no_consumer_hears_is_sent_again_until_the_request_timeout() {
    let site = Site::shared();
    let producer = site.open().await;
    let proxy = Proxy::start(&site.url);
    let broker = impatient(&site, &proxy).await;

    let id = put(&producer, job()).await;
    proxy.misroute(PULLS, usize::MAX);
    let error = soon(broker.retrieve_invocation(None)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("no responders"), "{error}");
    proxy.misroute(PULLS, 2);
    assert_eq!(broker.retrieve_invocation(None).await.unwrap(), Some(id));

    let id = put(&producer, job()).await;
    proxy.misroute(PULLS, 2);
    assert_eq!(Worker::of(&broker).await.work(1).await, [id]);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_consumer_that_has_yet_to_count_a_route_is_asked_again() {
    let site = Site::shared();
    let proxy = Proxy::start(&site.url);
    let broker = Site { url: proxy.url(), ..site.clone() }.open().await;
    // An idle queue's consumer gives the same "no messages" as one that is behind.
    broker.subscribe(Subscribe::new(["idle".parse().unwrap()])).await.unwrap();
    let idle = format!("{PULLS}{}.{}", site.stream(), site.consumers().await[0]);

    let id = put(&broker, job()).await;
    proxy.redirect(PULLS, 2, &idle);
    assert_eq!(broker.retrieve_invocation(None).await.unwrap(), Some(id));

    put(&broker, job()).await;
    proxy.redirect(PULLS, 2, &idle);
    broker.purge(None).await.unwrap();
    site.comes_to_hold(0).await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_consumer_is_not_believed_to_have_more_ready_than_the_stream_holds() {
    let (site, empty) = (Site::shared(), Site::shared());
    let proxy = Proxy::start(&site.url);
    let broker = Site { url: proxy.url(), ..site }.open().await;
    put(&broker, job()).await;
    comes_to_count(&broker, [1, 0, 0]).await;

    empty.open().await;
    for request in ["$JS.API.STREAM.INFO.", "$JS.API.STREAM.MSG.GET."] {
        proxy.redirect(request, usize::MAX, &format!("{request}{}", empty.stream()));
        assert_eq!(counts(&broker).await, [0, 0, 0], "{request}");
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_consumer_that_is_paused_on_the_server_is_named_as_the_cause() {
    let site = Site::shared();
    let broker = site.open().await;
    put(&broker, job()).await;
    let consumer = format!(".{}", site.consumers().await[0]);
    site.api("CONSUMER.PAUSE", &consumer, json!({ "pause_until": Timestamp::now() + HOUR })).await;
    for result in [broker.retrieve_invocation(None).await.map(drop), broker.purge(None).await] {
        assert!(result.unwrap_err().to_string().contains("is paused on the server"));
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn under_interest_nothing_is_routed_until_every_groups_consumer_listens() {
    join_all(["workers", "other"].map(async |deaf| {
        let site = Site::shared().keeping(Interest);
        let other = site.in_group("other").open().await;
        Worker::of(&other).await.subscription.close().await.unwrap();
        let proxy = Proxy::start(&site.url);
        let broker = impatient(&site, &proxy).await;
        let pulls = format!("{PULLS}{}.{deaf}_", site.stream());

        proxy.misroute(&pulls, usize::MAX);
        let error = soon(broker.route(job())).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{deaf}: {error}");
        proxy.misroute(&pulls, 2);
        let id = put(&broker, job()).await;
        assert_eq!([drain(&broker).await, drain(&other).await], [[id], [id]], "{deaf}");
    }))
    .await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_worker_that_was_cut_off_finds_the_lanes_opened_meanwhile() {
    let site = Site::shared();
    let proxy = Proxy::start(&site.url);
    let mut worker = Worker::of(&Site { url: proxy.url(), ..site.clone() }.open().await).await;
    worker.gets_nothing().await;
    proxy.cut();
    let id = put(&site.open().await, job_of("ada")).await;
    proxy.restore();
    assert_eq!(worker.work(1).await, [id]);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_waiting_worker_a_waiter_and_delayed_messages_outlive_a_server_restart() {
    let mut server = Server::start();
    let proxy = Proxy::start(&server.url());
    let broker = Site::at(proxy.url()).open().await;
    let (mut worker, demand, never) =
        (Worker::of(&broker).await, Demand::new(1), CancellationToken::new());
    let (mut lease, mut waiter) =
        (worker.subscription.lease(&demand), broker.wait_for_work(&never));
    assert!(
        timeout(QUIET, &mut lease).await.is_err() && timeout(QUIET, &mut waiter).await.is_err()
    );
    put(&broker, job_in(HOUR)).await;
    let delayed = job_in(Duration::from_secs(2));
    put(&broker, delayed.clone()).await;

    // Otherwise a server that is slow to die could make the delivery.
    proxy.cut();
    server.restart();
    proxy.restore();
    assert_eq!(soon(lease).await.unwrap()[0].invocation, delayed.invocation);
    assert!(Some(Timestamp::now()) >= delayed.not_before);
    assert_eq!(counts(&broker).await, [0, 1, 1]);
    put(&broker, job_with(|route| route.queue = None)).await;
    assert!(soon(waiter).await);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_stream_in_memory_is_made_anew_after_a_restart_with_new_message_numbers() {
    let mut server = Server::start();
    let site = Site::at(server.url()).with(|config| config.with_storage(Storage::Memory));
    let broker = site.open().await;
    let mut worker = Worker::of(&broker).await;
    put(&broker, job()).await;
    let before = worker.lease(1).await.remove(0);
    server.restart();
    let id = put_at_last(&broker, job()).await;
    let after = worker.lease(1).await.remove(0);
    assert_eq!(after.invocation, id);
    assert_ne!(after.message, before.message);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_worker_is_told_when_its_stream_has_become_one_that_it_cannot_use() {
    let site = Site::shared();
    let mut worker = Worker::of(&site.open().await).await;
    site.api("STREAM.DELETE", "", Value::Null).await;
    site.keeping(UNLIMITED).open().await;
    assert_refused(
        soon(worker.subscription.lease(&Demand::new(1))).await,
        &["Limits", "WorkQueue"],
    );
}
